"""The fused LSTM against the plain plan in float64: values and gradients, on odd shapes."""

import numpy as np
import pytest
import torch

from dl4py import nn, ops
from dl4py.graph import Graph, Type
from dl4py.kernels import machine
from dl4py.nn.activations import activation_function
from dl4py.runtime import Executor, Variables
from dl4py.runtime.fused.recurrent import Recurrence

pytestmark = pytest.mark.skipif(not machine.is_supported(), reason="no kernels for this processor")

RESULTS = "steps", "last_h", "last_c"


@pytest.fixture
def fused(monkeypatch):
    """The cells that the kernel has run."""
    cells, run = [], Recurrence.run

    def recording(self, *inputs):
        cells.append(self.cell)
        return run(self, *inputs)

    monkeypatch.setattr(Recurrence, "run", recording)
    return cells


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def operands(batch, time, features, units, masked=False, peepholes=False):
    rng = np.random.default_rng([batch, time, features, units])
    arrays = {
        "x": rng.normal(size=(batch, time, features)),
        "w": rng.normal(size=(features, 4 * units)) / features**0.5,
        "r": rng.normal(size=(units, 4 * units)) / units**0.5,
        "b": rng.normal(size=4 * units),
        "h": rng.normal(size=(batch, units)),
        "c": rng.normal(size=(batch, units)),
    }
    if masked:
        arrays["mask"] = rng.choice([0, 0, 0.5, 1, 1], (batch, time))
    if peepholes:
        arrays["peepholes"] = rng.normal(size=(3, units)) / 2
    return {name: x.astype("float32") for name, x in arrays.items()}


def executor(run, arrays, dtype):
    graph, variables, rng = Graph(), Variables(), np.random.default_rng(0)
    for name, array in arrays.items():
        variables.assign(name, array.T.copy().T, dtype)  # the kernels must not assume C's order
    values = {name: graph.variable(name, Type(dtype, x.shape)) for name, x in arrays.items()}
    inputs = [values.get(name) for name in ("x", "w", "r", "b", "h", "c", "mask", "peepholes")]
    for name, y in zip(RESULTS, run(*inputs), strict=True):
        factors = rng.normal(size=y.shape).astype("float32").astype(dtype)
        ops.named(ops.named(y, name) * factors, f"{name}_loss")
    return Executor(graph, variables, optimize=dtype == "float32")


def check(run, arrays, learning=None, losses=RESULTS, tolerance=1e-5):
    ours, plain = (executor(run, arrays, dtype) for dtype in ("float32", "float64"))
    call = {}, [f"{name}_loss" for name in losses], learning or [*arrays], RESULTS
    found, expected = ours.gradients(*call), plain.gradients(*call)
    assert found.gradients.keys() == expected.gradients.keys()
    for mine, theirs in (
        (ours.run({}, RESULTS), expected.outputs),
        (found.outputs, expected.outputs),
        (found.gradients, expected.gradients),
    ):
        for name, x in theirs.items():
            limit = tolerance * x.abs().max().item()
            np.testing.assert_allclose(mine[name], x, rtol=0, atol=limit, err_msg=name)


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1, 1), (2, 9, 5, 3), (9, 4, 7, 13), (16, 3, 2, 8), (11, 6, 19, 37), (101, 2, 3, 29)],
)
def test_sizes(shape, fused):
    check(ops.LSTM().outputs, operands(*shape))
    assert fused


@pytest.mark.parametrize(("holds", "peepholes"), [(False, False), (True, False), (False, True)])
def test_masks_and_peepholes(holds, peepholes, fused):
    check(ops.LSTM(hold_masked=holds).outputs, operands(5, 7, 3, 13, True, peepholes))
    assert fused


@pytest.mark.parametrize(
    ("candidate", "gate", "output"),
    [
        ("softsign", "hardsigmoid", "softsign"),
        ("relu", "sigmoid", "identity"),
        pytest.param("swish", "softsign", "tanh", marks=pytest.mark.sweep),
        pytest.param("sigmoid", "tanh", "swish", marks=pytest.mark.sweep),
    ],
)
def test_activations_and_a_clipped_cell(candidate, gate, output, fused):
    candidate, gate, output = map(activation_function, (candidate, gate, output))
    op = ops.LSTM(candidate, gate, True, output, cell_clip=1)
    check(op.outputs, operands(5, 7, 3, 13, masked=True, peepholes=True))
    assert fused


@pytest.mark.parametrize("name", ["softmax", "rectifiedtanh", nn.ActivationReLU(max=1)])
def test_other_activations_run_step_by_step(name, fused):
    check(ops.LSTM(activation_function(name)).outputs, operands(2, 4, 3, 5))
    assert not fused


def test_a_mask_that_broadcasts_runs_step_by_step(fused):
    arrays = operands(2, 4, 3, 5) | {"mask": np.array([[1, 0, 1, 1]], "float32")}
    check(ops.LSTM(hold_masked=True).outputs, arrays)
    assert not fused


def test_large_means_saturate_the_gates(fused):
    arrays = operands(5, 7, 3, 13)
    arrays["x"] += 100
    arrays["c"] += 100
    # The gates' inputs, of some hundreds, are themselves only good to 3·10⁻⁵.
    check(ops.LSTM().outputs, arrays, tolerance=1e-4)
    assert fused


def test_a_held_step_hides_its_input():
    arrays = operands(5, 7, 3, 13, masked=True)
    spoilt = arrays | {"x": np.where(arrays["mask"][..., None], arrays["x"], np.nan)}
    run = ops.LSTM(hold_masked=True).outputs
    clean, found = (executor(run, x, "float32").run({}, RESULTS) for x in (arrays, spoilt))
    np.testing.assert_array_equal(found["steps"], clean["steps"])


@pytest.mark.parametrize(("learning", "loss"), [("r", "last_c"), ("h", "last_h"), ("x", "steps")])
def test_one_result_and_one_gradient(learning, loss):
    check(ops.LSTM().outputs, operands(5, 7, 3, 13), [learning], [loss])


def test_inside_a_branch(fused):
    def run(x, *others):
        either = [lambda x=side: ops.LSTM().outputs(x, *others) for side in (x, -x)]
        return ops.if_else(ops.less(ops.reduce("max", x), 0), *either)

    check(run, operands(5, 7, 3, 13))
    assert fused


@pytest.mark.parametrize("count", [2, 7])
def test_any_number_of_threads(count, threads, fused):
    threads(count)
    check(ops.LSTM().outputs, operands(11, 35, 19, 37))
    assert fused


@pytest.mark.parametrize("masked", [False, True])
def test_many_threads_leave_large_weights_to_pytorch_if_it_can_run_them(masked, threads, fused):
    threads(3)
    check(ops.LSTM().outputs, operands(2, 3, 5, 259, masked))
    assert bool(fused) == masked
