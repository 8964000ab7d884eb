import re

import numpy as np
import pytest
from cli.test_commands import dl4py_command
from support.java_graphs import FIXTURES
from support.small_models import onnx_cnn, run_onnx

import dl4py
from dl4py import nn
from dl4py.data import ImagePreprocessor, NormalizerStandardize

pytestmark = pytest.mark.filterwarnings("default::dl4py.errors.PortabilityWarning")


@pytest.fixture
def network(tmp_path):
    layers = [
        nn.EmbeddingSequenceLayer(n_in=5, n_out=4),
        nn.LSTM(n_out=6),
        nn.RnnOutputLayer(n_out=3),
    ]
    network = nn.MultiLayerNetwork(layers)
    dl4py.save(network, tmp_path / "net.zip")
    return network


def test_a_network_goes_to_onnx_runtime(network, tmp_path):
    printed = dl4py_command("convert", tmp_path / "net.zip", tmp_path / "net.onnx").stdout
    assert (
        float(re.search(r"In ONNX Runtime, the largest difference .* is (\S+)", printed)[1]) < 1e-5
    )
    x = np.arange(14, dtype="float32").reshape(2, 7) % 5
    [found] = run_onnx(tmp_path / "net.onnx", {"input": x})
    np.testing.assert_allclose(found, network.output(x), atol=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.onnx", "net.zip"]


@pytest.mark.parametrize("suffix", ["fb", "onnx"])
def test_graphs_convert_without_their_labels(suffix, tmp_path):
    for source in FIXTURES / "mlp.fb", onnx_cnn(tmp_path / "cnn.onnx"):
        assert "Wrote" in dl4py_command("convert", source, tmp_path / f"out.{suffix}").stdout
    assert ".fb" in dl4py_command("convert", source, tmp_path / "out.zip", status=1).output
    assert not (tmp_path / "out.zip").exists()


def test_a_result_that_disagrees_leaves_the_earlier_file(network, tmp_path, monkeypatch):
    def save_another(model, path, **options):
        network.set_param("2_b", network.param_table()["2_b"] + [0, 0.1, 0])
        dl4py.save(network, path, **options)

    monkeypatch.setattr("dl4py.jobs.convert.save", save_another)
    (out := tmp_path / "out.onnx").write_text("earlier")
    assert "'2' differs" in dl4py_command("convert", tmp_path / "net.zip", out, status=1).output
    assert out.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_model_that_takes_no_seeded_numbers_asks_for_an_input(tmp_path):
    sd = dl4py.SameDiff()
    sd.reshape(sd.placeholder("x", (None,)), [7], name="y")
    dl4py.save(sd, source := tmp_path / "in.fb")
    assert "--input" in dl4py_command("convert", source, tmp_path / "out.onnx", status=1).output
    np.save(tmp_path / "x.npy", np.arange(7))
    dl4py_command("convert", source, tmp_path / "out.onnx", "--input", tmp_path / "x.npy")


def test_a_refusal_names_the_file_that_was_asked_for(tmp_path):
    output = dl4py_command("convert", FIXTURES / "mlp.fb", tmp_path / "out.zip", status=1).output
    assert f"cannot save {tmp_path / 'out.zip'}: a graph has no layers" in output


@pytest.mark.parametrize(
    "preprocessor",
    [
        ImagePreprocessor(height=4, width=5, scale=0.5, mean=(1, 2, 3), std=(3, 1, 2)),
        NormalizerStandardize().fit(np.arange(120.0).reshape(2, 3, 4, 5)),
    ],
)
def test_the_preprocessor_goes_into_onnx_unless_it_is_declined(preprocessor, tmp_path):
    layers = [nn.OutputLayer(n_out=2, activation="identity", loss="mse")]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(4, 5, 3))
    net.preprocessor, out = preprocessor, tmp_path / "net.onnx"
    dl4py.save(net, source := tmp_path / "net.zip")
    x = np.arange(120, dtype="float32").reshape(2, 3, 4, 5)
    is_for_images = isinstance(preprocessor, ImagePreprocessor)
    raw = x.transpose(0, 2, 3, 1).astype("uint8") if is_for_images else x
    for flags, feeds in (
        ([], {"raw_input": raw}),
        (["--preprocessing"], {"raw_input": raw}),
        (["--no-preprocessing"], {"input": preprocessor(raw)}),
    ):
        assert "warning" not in dl4py_command("convert", source, out, *flags).output
        np.testing.assert_allclose(*run_onnx(out, feeds), net.output(preprocessor(raw)), rtol=1e-4)


def test_random_outputs_are_not_compared(tmp_path):
    sd = dl4py.SameDiff()
    x = sd.placeholder("x", (2, 3))
    sd.set_outputs((x + sd.random.normal((2, 3))).rename("noisy"), sd.nn.tanh(x))
    dl4py.save(sd, source := tmp_path / "in.fb")
    printed = dl4py_command("convert", source, tmp_path / "out.onnx").stdout
    assert re.search(r"largest difference .*\['noisy'\] are random", printed)


def test_a_bfloat16_input_is_checked_as_float32(tmp_path):
    sd = dl4py.SameDiff()
    sd.nn.relu(sd.placeholder("x", (2, 3), "bfloat16"))
    dl4py.save(sd, source := tmp_path / "in.fb")
    assert "source is 0" in dl4py_command("convert", source, tmp_path / "out.onnx").stdout


def test_a_link_stays_a_link(network, tmp_path):
    (real := tmp_path / "real.onnx").write_text("earlier")
    (link := tmp_path / "link.onnx").symlink_to(real)
    dl4py_command("convert", tmp_path / "net.zip", link)
    assert link.is_symlink()
    assert dl4py.load(real).outputs == network.outputs
