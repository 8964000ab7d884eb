"""Recurrent cells against the interpreter in float64: values and gradients, on odd shapes."""

import numpy as np
import pytest
import torch
from support.oracle import check, executor, needs_kernels, normal

from dl4py import nn, ops
from dl4py.nn.activations import activation_function
from dl4py.ops.gated import GRU
from dl4py.ops.recurrent import recur

pytestmark = needs_kernels


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def operands(batch, time, features, units, masked=False, gates=4, **others):
    rng = np.random.default_rng([batch, time, features, units])
    arrays = {
        "x": rng.normal(size=(batch, time, features)),
        "w": rng.normal(size=(features, gates * units)) / features**0.5,
        "r": rng.normal(size=(units, gates * units)) / units**0.5,
        "b": rng.normal(size=gates * units),
        "h": rng.normal(size=(batch, units)),
    }
    if gates == 4:
        arrays["c"] = rng.normal(size=(batch, units))
    if masked:
        arrays["mask"] = rng.choice([0, 0, 0.5, 1, 1], (batch, time))
    arrays |= {name: rng.normal(size=shape) / 2 for name, shape in others.items()}
    # The kernels must not assume C's order.
    return {name: x.astype("float32", order="F") for name, x in arrays.items()}


def joined(steps, *last):
    return ops.concat([steps, *(ops.unsqueeze(x, 1) for x in last)], 1)


def lstm(op=None, results=joined):
    def build(x, w, r, b, h, c, mask=None, peepholes=None):
        return results(*(op or ops.LSTM()).outputs(x, w, r, b, h, c, mask, peepholes))

    return build


def check_kernel(build, arrays, **options):
    ran = check(build, **arrays, **options)
    assert "recurrence" in ran
    assert "PyTorch" not in ran
    return ran


@pytest.mark.parametrize(
    "shape", [(2, 9, 5, 3), (9, 4, 7, 13), (16, 3, 2, 8), (11, 6, 19, 37), (101, 2, 3, 29)]
)
def test_sizes(shape):
    check_kernel(lstm(), operands(*shape))


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 5, 2, 3), (3, 1, 2, 3), (3, 4, 2, 1)])
def test_unit_axes(shape):
    check_kernel(lstm(), operands(*shape, masked=True))


@pytest.mark.parametrize("holds", [False, True])
def test_masks(holds):
    check_kernel(lstm(ops.LSTM(hold_masked=holds)), operands(5, 7, 3, 13, masked=True))


def test_peepholes():
    check_kernel(lstm(), operands(5, 7, 3, 13, peepholes=(3, 13)))


@pytest.mark.parametrize(
    ("candidate", "gate", "output"),
    [
        ("softsign", "hardsigmoid", "softsign"),
        ("relu", "sigmoid", "identity"),
        pytest.param("swish", "softsign", "tanh", marks=pytest.mark.sweep),
        pytest.param("sigmoid", "tanh", "swish", marks=pytest.mark.sweep),
        pytest.param("rectifiedtanh", "sigmoid", nn.ActivationReLU(max=1), marks=pytest.mark.sweep),
    ],
)
def test_activations_and_a_clipped_cell(candidate, gate, output):
    candidate, gate, output = map(activation_function, (candidate, gate, output))
    op = ops.LSTM(candidate, gate, True, output, cell_clip=1)
    check_kernel(lstm(op), operands(5, 7, 3, 13, masked=True, peepholes=(3, 13)))


def test_an_activation_that_mixes_the_units_runs_step_by_step():
    op = ops.LSTM(activation_function("softmax"))
    assert "recurrence" not in check(lstm(op), **operands(2, 4, 3, 5))


def test_a_mask_that_broadcasts():
    arrays = operands(2, 4, 3, 5) | {"mask": np.array([[1, 0, 1, 1]], "float32")}
    check_kernel(lstm(ops.LSTM(hold_masked=True)), arrays)


def test_large_means_saturate_the_gates():
    arrays = operands(5, 7, 3, 13)
    arrays["x"] += 100
    arrays["c"] += 100
    # The gates' inputs, of some hundreds, are themselves only good to 3·10⁻⁵.
    check_kernel(lstm(), arrays, tolerance=1e-4)


def test_a_held_step_hides_its_input():
    arrays = operands(5, 7, 3, 13, masked=True)
    spoilt = arrays | {"x": np.where(arrays["mask"][..., None], arrays["x"], np.nan)}
    build = lstm(ops.LSTM(hold_masked=True))
    clean, found = (executor(build, x, "float32").run({}, ["y"]) for x in (arrays, spoilt))
    np.testing.assert_array_equal(found["y"], clean["y"])


@pytest.mark.parametrize(("trainable", "result"), [("r", 2), ("h", 1), ("x", 0)])
def test_one_result_and_one_gradient(trainable, result):
    arrays = operands(5, 7, 3, 13)
    build = lstm(results=lambda *found: found[result])
    check_kernel(build, arrays, fixed=arrays.keys() - {trainable})


@pytest.mark.parametrize("count", [2, 7])
def test_any_number_of_threads(count, threads):
    threads(count)
    check_kernel(lstm(), operands(11, 35, 19, 37))


@pytest.mark.parametrize("masked", [False, True])
def test_many_threads_leave_large_weights_to_pytorch_if_it_can_run_them(masked, threads):
    threads(3)
    assert ("recurrence" in check(lstm(), **operands(2, 3, 5, 259, masked))) == masked


@pytest.mark.parametrize("reset_after", [False, True])
@pytest.mark.parametrize("is_plain", [False, True])
def test_gru(reset_after, is_plain):
    def build(x, w, r, b, h, state_bias=None, mask=None, noise=None):
        return joined(*GRU(reset_after=reset_after).outputs(x, w, r, b, state_bias, h, mask, noise))

    extras = {} if is_plain else {"masked": True, "state_bias": 39, "noise": (5, 13)}
    check_kernel(build, operands(5, 7, 3, 13, gates=3, **extras))


def simple(x, w, r, b, h, mask=None):
    def cell(projected, h):
        return [ops.tanh(projected + h @ r)]

    return recur(cell, [h], ops.linear(x, w, b), mask, hold=True)


def test_a_simple_cell():
    check_kernel(lambda **given: joined(*simple(**given)), operands(5, 7, 3, 13, gates=1))


@pytest.mark.parametrize("activation", ["tanh", "softmax"])
def test_what_only_an_unused_state_reads_gets_no_gradient(activation):
    def build(x, w, r, b, h, other):
        def cell(projected, h, aside, overwritten):
            return [activation_function(activation)(projected + h @ r), h @ other + aside, h]

        return recur(cell, [h, h, h], ops.linear(x, w, b), None, hold=True)[0]

    check(build, **operands(5, 7, 3, 13, gates=1, other=(13, 13)))


def test_a_cell_that_joins_its_input_and_its_state():
    def build(x, w, r, b, h):
        def cell(x_t, h):
            return [ops.tanh(ops.concat([x_t, h], 1) @ ops.concat([w, r], 0) + b)]

        return joined(*recur(cell, [h], x, None, hold=True))

    check_kernel(build, operands(5, 7, 3, 13, gates=1))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_both_directions(order, count, threads):
    def build(x, w, r, b, h, mask, back):
        x = ops.transpose(x, order)
        there = simple(x, w, r, b, h, mask)
        steps, last = simple(ops.flip(x, 1), w, back, b, h, ops.flip(mask, 1))
        return ops.concat([joined(*there), joined(ops.flip(steps, 1), last)], 2)

    threads(count)
    arrays = operands(11, 35, 19, 37, masked=True, gates=1, back=(37, 37))
    arrays["back"] /= 4
    check_kernel(build, arrays | {"x": arrays["x"].transpose(order).copy()})


def test_a_direction_that_reads_the_other_waits_for_it():
    def build(x, w, r, b, h):
        steps, _ = simple(x, w, r, b, h)
        return simple(ops.flip(steps, 1), w, r, b, h)[0]

    check_kernel(build, operands(5, 7, 13, 13, gates=1))


def test_no_gradient_passes_a_stop_inside_a_cell():
    def build(xs, h, w):
        def step(h, x):
            return [ops.tanh(ops.stop_gradient(h) @ w + x) + h] * 2

        return ops.scan(step, [h], [xs])[1]

    check(build, xs=normal(5, 3, 4), h=normal(3, 4), w=normal(4, 4))
