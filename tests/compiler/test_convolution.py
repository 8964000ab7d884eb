"""Convolutions against the interpreter in float64: values and gradients, on odd shapes."""

import inspect
from itertools import starmap

import numpy as np
import pytest
import torch
from support.oracle import check, needs_kernels, normal

from dl4py import ops
from dl4py.kernels import winograd
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.elementwise import Unary
from dl4py.ops.indexing import slice_axis
from dl4py.ops.linalg import Linear
from dl4py.ops.normalization import BatchNorm
from dl4py.ops.pooling import MaxPool
from dl4py.ops.window import Window

pytestmark = needs_kernels


def seeds(quick, count):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.sweep) for n in range(quick, count))]


def random_window(rng, rank=2, dilation=1, least_pad=0):
    size, stride, gaps = (tuple(rng.integers(1, n + 1, rank).tolist()) for n in (5, 3, dilation))
    pads = tuple(map(tuple, rng.integers(least_pad, 4, (rank, 2)).tolist()))
    return Window(size, stride, gaps, [pads, "same", ()][rng.integers(3)])


def random_image(rng, channels, least):
    space = (n + rng.choice([0, 1, 4, 9, 14]) for n in least)
    return normal(rng.integers(1, 4), channels, *space)


def check_layer(op, outputs, x, w):
    ran = check(lambda x, w, b: op(x, w, b), x=x, w=w, b=normal(outputs))
    is_left_out = min(max(op.window.stride), max(op.window.dilation)) > 1
    assert "PyTorch" not in ran or (is_left_out and getattr(op, "groups", 2) > 1)
    return ran


@pytest.mark.parametrize("seed", seeds(6, 80))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng, 1 if seed % 5 == 4 else 2, 3 if seed % 3 == 2 else 1)
    groups = int(rng.choice([2, 3, 4, 6])) if seed % 2 else 1
    inputs, outputs = rng.choice([1, 3, 4, 8, 16, 19, 24, 70], 2).tolist()
    x = random_image(rng, groups * inputs, window.extent)
    w = normal(groups * outputs, inputs, *window.size)
    check_layer(Conv(window, groups), groups * outputs, x, w)


@pytest.mark.parametrize("seed", seeds(4, 80))
def test_transposed_convolutions(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng, 1 if seed % 5 == 4 else 2, 3 if seed % 3 == 2 else 1, -2)
    groups = int(rng.choice([2, 3, 4, 6])) if seed % 2 else 1
    inputs, outputs = (1, 1) if seed % 8 == 7 else rng.choice([1, 3, 8, 19, 40], 2).tolist()
    op = ConvTranspose(window, groups)
    x = random_image(rng, groups * inputs, [max(sum(cut), 0) + 1 for cut in op.cuts])
    check_layer(op, groups * outputs, x, normal(groups * inputs, outputs, *window.size))


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_depthwise_convolutions(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng, 1 if seed % 5 == 4 else 2, 3 if seed % 4 == 3 else 1)
    channels, multiplier = int(rng.choice([2, 5, 16, 43])), 3 if seed % 3 == 2 else 1
    x, w = random_image(rng, channels, window.extent), normal(*window.size, channels, multiplier)
    check_layer(DepthwiseConv(window), channels * multiplier, x, w)


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_groups_of_equal_inputs_and_outputs(seed):
    rng = np.random.default_rng(seed)
    width, groups = [8, 4, 16, 24, 2, 80][seed % 6], int(rng.choice([2, 3, 7]))
    window = random_window(rng, 2, 3 if seed % 5 == 4 else 1)
    x, w = (
        random_image(rng, groups * width, window.extent),
        normal(groups * width, width, *window.size),
    )
    check_layer(Conv(window, groups), groups * width, x, w)


@pytest.mark.parametrize("stride", [1, 3])
def test_a_transposed_depthwise_convolution_that_grows_on_both_sides(stride):
    op = ConvTranspose(Window((3, 4), (stride, stride), padding=((-1, 4), (-2, -1))), 19)
    check_layer(op, 19, normal(2, 19, 5, 7), normal(19, 1, 3, 4))


@pytest.mark.parametrize("threads", [2, pytest.param(7, marks=pytest.mark.sweep)])
def test_any_number_of_threads(threads):
    def build(x, stem, square, grouped, depthwise):
        x = Conv(Window((3, 3), (2, 2)))(x, stem, None)
        x = Conv(Window((3, 3)))(x, square, None)
        return DepthwiseConv(Window((3, 3)))(
            Conv(Window((3, 3)), 4)(x, grouped, None), depthwise, None
        )

    shapes = (8, 3, 131, 129), (32, 3, 3, 3), (32, 32, 3, 3), (32, 8, 3, 3), (3, 3, 32, 1)
    arrays = dict(zip(inspect.signature(build).parameters, starmap(normal, shapes), strict=True))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(build, ["x"], **arrays)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("window", "groups", "x", "outputs"),
    [
        (Window((3, 3), (2, 2), padding="same"), 1, (2, 3, 9, 8001), 19),  # spans of a line
        (Window((3, 3), (2, 2), padding=((1, 1), (1, 1))), 43, (1, 688, 5, 75), 688),
        (Window((31,), padding="same"), 21, (2, 21, 700), 21),
        (Window((3, 3), dilation=(6, 12), padding="same"), 35, (2, 35, 5, 29), 35),
        (Window((5, 1), (2, 1), padding="same"), 1, (2, 3, 41, 1), 19),  # a sequence as a column
        (Window((5, 1), padding="same"), 6, (2, 6, 41, 1), 6),
        (Window((8, 8), (8, 8)), 1, (2, 3, 19, 33), 40),  # patches
        (Window((1, 1), (2, 3), padding=((1, 0), (2, 2))), 1, (2, 19, 8, 7), 21),
    ],
)
def test_unusual_layers(window, groups, x, outputs):
    w = normal(outputs, x[1] // groups, *window.size)
    check_layer(Conv(window, groups), outputs, normal(*x), w)


@pytest.mark.parametrize(("size", "channels"), [((3, 2), 3), ((1, 1), 9), ((2, 2), 9)])
def test_inputs_that_are_channels_last_or_slices(size, channels):
    def build(x, w):
        return Conv(Window(size))(
            ops.transpose(slice_axis(x, 3, 0, channels), (0, 3, 1, 2)), w, None
        )

    for extra in 0, 2:
        check(build, x=normal(2, 5, 11, channels + extra), w=normal(7, channels, *size))


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [
        ((5, 37, 13, 10), 43, "same"),
        ((4, 32, 9, 18), 50, ((0, 2), (5, 1))),
        ((5, 45, 47, 33), 33, ()),
    ],
)
@pytest.mark.parametrize(("taps", "mean"), [(3, 100), (5, 100)])
def test_winograd(shape, outputs, padding, taps, mean):
    conv = Conv(Window((taps, taps), padding=padding))
    ran = check_layer(conv, outputs, normal(*shape) + mean, normal(outputs, shape[1], taps, taps))
    assert {"winograd convolution", "transposed winograd convolution"} <= ran


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_winograd_dilated_and_along_one_axis(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    size = [(3, 3), (7,), (3, 1), (1, 5), (6, 1), (4,), (5, 5)][seed % 7]
    dilation = tuple(rng.integers(1, 4, len(size)).tolist())
    pads = tuple(map(tuple, rng.integers(0, 4, (len(size), 2)).tolist()))
    window, (inputs, outputs) = Window(size, (), dilation, pads), rng.integers(32, 70, 2).tolist()
    monkeypatch.setattr(winograd, "pays", lambda *_: True)
    monkeypatch.setattr(winograd.narrow, "suits", lambda *_, **__: seed % 3)
    monkeypatch.setattr(winograd.wide, "_GROUP_FLOATS", 0)  # several groups of pieces
    x = normal(3, inputs, *(n + rng.integers(40) for n in window.extent))
    if seed % 4 == 3:
        op, w = ConvTranspose(window), normal(inputs, outputs, *size)
        x = normal(3, inputs, *(n + 6 for n in x.shape[2:]))
    else:
        op, w = Conv(window), normal(outputs, inputs, *size)
    assert "transposed winograd convolution" in check_layer(op, outputs, x, w)


@pytest.mark.parametrize(("kind", "size"), [(Conv, (3, 3)), (ConvTranspose, (1, 7))])
def test_a_relu_passes_no_gradient_where_the_image_is_blank(kind, size):
    x = normal(3, 33, 19, 17)
    x[:, :, 5:14, 3:13] = x[1, :, :4] = x[2, :20] = 0
    conv, w = kind(Window(size, padding="same")), normal(33, 33, *size)
    ran = check(lambda x, w, b: ops.relu(conv(x, w, b)), x=x, w=w, b=np.zeros(33, "float32"))
    assert "winograd convolution" in ran


@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        (Conv(Window((2, 3), (1, 2))), (2, 5, 17, 29), (12, 5, 2, 3)),
        (Conv(Window((3,)), groups=3), (2, 6, 9), (12, 2, 3)),
        (DepthwiseConv(Window((2, 3))), (2, 12, 7, 9), (2, 3, 12, 1)),
        (ConvTranspose(Window((2, 3), (3, 2))), (2, 5, 7, 9), (5, 12, 2, 3)),
        (Linear(), (7, 5), (5, 12)),
    ],
)
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_batch_norm_is_folded_into_the_weights(op, x, w, has_bias):
    def build(x, w, b, **norm):
        return ops.swish(BatchNorm(1e-3)(op(x, w, b if has_bias else None), *norm.values()))

    names = "b", "gamma", "beta", "mean", "variance"
    vectors = {name: normal(12, seed=seed) for seed, name in enumerate(names)}
    vectors["variance"] = vectors["variance"] ** 2 + 0.5
    ran = check(build, [] if has_bias else ["b"], x=normal(*x), w=normal(*w), **vectors)
    assert not ran & {"PyTorch", "BatchNorm"}


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_max_pooling_makes_a_convolutions_gradients_sparse(seed):
    rng = np.random.default_rng(seed)
    window, (inputs, outputs) = random_window(rng), rng.choice([1, 3, 8, 19, 37], 2).tolist()
    size, stride = (tuple(rng.integers(least, 4, 2).tolist()) for least in (1, 2))
    pool = MaxPool(Window(size, stride, padding="same" if seed % 2 else ()))
    activation = [None, "relu", "relu", "tanh"][seed % 4]

    def build(x, w, b):
        y = Conv(window)(x, w, b)
        return pool(Unary(activation)(y) if activation else y)

    sides = (rng.integers(4, 11, 2) * stride * window.stride + window.size).tolist()
    # Small multiples of a power of two add up exactly, so both sides see the same ties.
    shapes = {"x": (9, inputs, *sides), "w": (outputs, inputs, *window.size), "b": (outputs,)}
    arrays = {name: (normal(*shape) * 2).round() / 16 for name, shape in shapes.items()}
    ran = check(build, ["x"] if seed % 5 == 0 else [], **arrays)
    assert "SparseGradient" in ran


def test_sparse_gradients_after_a_narrow_winograd_convolution():
    def build(x, w):
        return MaxPool(Window((2, 2), (2, 2)))(ops.relu(Conv(Window((5, 5)))(x, w, None)))

    ran = check(build, x=normal(8, 16, 12, 14), w=normal(19, 16, 5, 5))
    assert {"filters", "SparseGradient"} <= ran
