import numpy as np
from support.oracle import needs_kernels, normal
from typer.testing import CliRunner

import dl4py
from dl4py import nn
from dl4py.cli.app import app
from dl4py.debug import profile


def network(**options):
    layers = [nn.DenseLayer(name="hidden", n_in=5, n_out=7), nn.OutputLayer(name="head", n_out=3)]
    return nn.MultiLayerNetwork(layers, seed=1, **options)


@needs_kernels
def test_a_profiled_fit_gives_the_same_weights_and_names_kernels_and_layers():
    plain, timed, data = network(), network(), (normal(8, 5), np.arange(8) % 3)
    plain.fit(*data, batch_size=4, progress=False)
    with profile() as found:
        timed.fit(*data, batch_size=4, progress=False)
    np.testing.assert_array_equal(timed.params(), plain.params())
    assert {"hidden", "head"} <= found.by_layer.keys()
    assert any("Gemm" in name for name in found.by_kernel)
    assert min(found.by_kernel.values()) > 0
    assert np.isclose(sum(found.by_kernel.values()), sum(found.by_layer.values()))


@needs_kernels
def test_it_shows_what_falls_back_to_pytorch():
    sd = dl4py.SameDiff()
    x = sd.placeholder("x", shape=(2, 3))
    y = sd.linalg.cholesky(sd.mmul(x, x, transpose_b=True))
    with profile() as found:
        sd.output({"x": normal(2, 3)}, [y])
    assert any("holesky" in name for name in found.in_pytorch)
    assert found.in_pytorch.keys() < found.by_kernel.keys()


def test_a_plan_that_is_not_compiled_counts_as_pytorchs(monkeypatch):
    monkeypatch.setattr("dl4py.kernels.machine.is_supported", lambda: False)
    with profile() as found:
        assert str(found) == "No model has run."
        network().output(normal(2, 5))
    assert "100% in PyTorch" in str(found)


@needs_kernels
def test_the_command_lists_the_program(tmp_path):
    dl4py.save(network(), path := tmp_path / "model.zip")
    result = CliRunner().invoke(app, ["profile", str(path), "--train", "--program"])
    assert result.exit_code == 0, result.output
    assert all(x in result.output for x in ("forward and backward", "hidden", "GemmWeightGradient"))
