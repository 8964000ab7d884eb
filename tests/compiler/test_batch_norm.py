"""Batch norm and what follows it, against the interpreter in float64."""

import numpy as np
import pytest
from support.oracle import check, needs_kernels, normal

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.kernels import streaming
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.elementwise import Clip, Unary
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.normalization import BatchNorm, BatchNormTraining
from dl4py.ops.window import Window
from dl4py.runtime import Executor, Variables

pytestmark = needs_kernels

RELU, SWISH = Unary("relu"), Unary("swish")


def parameters(channels, by_batch=True):
    names = ["gamma", "beta"] + ([] if by_batch else ["mean", "variance"])
    found = {name: normal(channels, seed=seed) for seed, name in enumerate(names, 1)}
    return found if by_batch else found | {"variance": found["variance"] ** 2 + 0.5}


def normalized(x, norm, activation=None):
    op = BatchNorm(1e-3) if "mean" in norm else BatchNormTraining(1e-3)
    y = op.outputs(x, *norm.values())[0]
    return activation(y) if activation else y


@pytest.mark.parametrize(
    "shape", [(3, 19, 23, 17), (5, 3, 4, 7), (137, 70), (3, 18, 101), (2, 5, 3, 1, 7), (4, 1, 1, 3)]
)
@pytest.mark.parametrize("by_batch", [False, True])
def test_any_rank(shape, by_batch):
    arrays = parameters(shape[1], by_batch)
    ran = check(lambda x, **norm: normalized(x, norm, RELU), x=normal(*shape), **arrays)
    assert "PyTorch" not in ran
    assert ("Moments" in ran) == by_batch


@pytest.mark.parametrize(
    "activation", [None, Clip(0, 6), *map(Unary, ["swish", "hard_swish", "erf_gelu", "tanh_gelu"])]
)
def test_activations(activation):
    arrays = {"x": normal(3, 19, 13, 7), "gamma": normal(19) * 4, "beta": normal(19, seed=1)}
    assert "PyTorch" not in check(lambda x, **norm: normalized(x, norm, activation), **arrays)


def test_a_clip_passes_no_gradient_at_its_bounds():
    def build(x, gamma, beta, zeros, ones):
        return ops.clip(BatchNorm(0.0)(x, gamma, beta, zeros, ones), 0, 6)

    zeros, x = np.zeros(19, "float32"), (normal(3, 19, 13, 7) * 4).round()
    vectors = {"gamma": zeros + 2, "beta": zeros, "zeros": zeros, "ones": zeros + 1}
    check(build, ["zeros", "ones"], x=x, **vectors)


@pytest.mark.parametrize("activation", [RELU, SWISH])
def test_a_residual(activation):
    def build(x, residual, **norm):
        return activation(normalized(x, norm) + residual)

    shape = 3, 19, 13, 7
    check(build, x=normal(*shape), residual=normal(*shape, seed=1), **parameters(19))


def test_a_mean_that_dwarfs_the_spread():
    x = normal(7, 11, 31, 29) + 1e4
    x[:, :, 0, 0] -= 300  # as zero padding would make a corner stand out
    # A float32 mean of 10⁴ is itself only good to 5·10⁻⁴.
    check(lambda x, **norm: normalized(x, norm, SWISH), tolerance=5e-4, x=x, **parameters(11))
    graph = Graph()
    outputs = BatchNormTraining(0.0).outputs(graph.placeholder("x", Type.of(x)), *[normal(11)] * 2)
    found = Executor(graph, Variables()).run({"x": x}, [outputs[2].name])
    np.testing.assert_allclose(*found.values(), x.astype(float).var((0, 2, 3)), rtol=1e-4)


def test_squeeze_and_excite():
    def build(x):
        return ops.sigmoid(ops.reduce("mean", x, (2, 3), keep_dims=True)) * x

    assert "PyTorch" not in check(build, x=normal(3, 21, 29, 23))


@pytest.mark.parametrize(
    ("shape", "mean", "activation", "by_batch"),
    [
        ((3, 21, 29, 23), 0, SWISH, True),
        ((1, 21, 29, 23), 0, None, True),
        ((5, 70, 2, 3), 100, SWISH, False),
        ((3, 21, 67), 100, RELU, True),
    ],
)
def test_squeeze_and_excite_after_a_batch_norm(shape, mean, activation, by_batch):
    def build(x, w, **norm):
        y = normalized(x, norm, activation)
        return y * ops.sigmoid(w * ops.reduce("mean", y, range(2, y.rank), keep_dims=True))

    norm = parameters(shape[1], by_batch)
    norm |= {} if by_batch else {"mean": norm["mean"] + mean}
    x, w = normal(*shape) + mean, normal(shape[1], *[1] * len(shape[2:]))
    assert "PyTorch" not in check(build, tolerance=1e-4 if mean else 1e-5, x=x, w=w, **norm)


@pytest.mark.parametrize("stopped", ["mean", "product"])
def test_squeeze_and_excite_of_which_one_end_has_no_gradient(stopped):
    def build(x, **norm):
        y = normalized(x, norm, SWISH)
        mean = ops.reduce("mean", y, (2, 3), keep_dims=True)
        if stopped == "mean":
            return y * ops.stop_gradient(mean)
        return ops.stop_gradient(y * mean) + mean

    check(build, x=normal(3, 21, 5, 7), **parameters(21))


def test_images_too_large_for_the_cache(monkeypatch):
    monkeypatch.setattr(streaming, "LEAST_STREAMED", 1)

    def build(x, w, taps, **norm):
        y = normalized(Conv(Window((1, 1)), groups=2)(x, w, None), norm, SWISH)
        return ops.relu(DepthwiseConv(Window((3, 3), padding="same"))(y, taps, None))

    for channels in 64, 48, 24:  # the lines of the results are whole, or only some, or none
        weights = {"w": normal(channels, 4, 1, 1), "taps": normal(3, 3, channels, 1)}
        check(build, x=normal(3, 8, 13, 7), **weights, **parameters(channels))


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_images_are_scaled_by_colour(channels):
    vectors = {"mean": normal(channels), "spread": normal(1, 1, 1, channels) + 4}
    ran = check(
        lambda x, mean, spread: (x - mean) / spread, x=normal(2, 35, 37, channels), **vectors
    )
    assert "columns" in ran


@pytest.mark.parametrize(
    ("shape", "groups", "spelling"),
    [
        ((3, 24, 13, 7), 4, "flat"),
        ((1, 18, 5, 1), 9, "flat"),
        ((2, 18, 1, 1), 2, "flat"),
        ((3, 20, 67), 5, "split"),
        ((2, 19, 13, 7), 19, "flat"),
        ((2, 19, 130), 19, "instance"),
    ],
)
def test_group_norm_after_a_convolution(shape, groups, spelling):
    batch, channels, *space = shape
    split = [channels // groups, *space]
    grouped = {"flat": [-1], "split": split, "instance": space}[spelling]

    def build(x, w, b, gamma, beta, factor, term):
        y = ops.reshape(Conv(Window((1,) * len(space)))(x, w, b), [batch, groups, *grouped])
        y = LayerNorm(1e-3, axis=2)(y, None, None)
        y = ops.reshape(y * ops.per_channel(factor, y) + ops.per_channel(term, y), shape)
        return ops.swish(y * ops.per_channel(gamma, y) + ops.per_channel(beta, y))

    w, by_group = normal(channels, 3, *[1] * len(space)), [normal(groups, seed=n) for n in (3, 4)]
    arrays = {"x": normal(batch, 3, *space), "w": w, "b": normal(channels) + 10}
    ran = check(
        build, ["b"], factor=by_group[0], term=by_group[1], **arrays, **parameters(channels)
    )
    assert "Moments" in ran
    assert "PyTorch" not in ran


@pytest.mark.parametrize("shape", [(3, 21, 13, 11), (1, 37, 1, 90)])
@pytest.mark.parametrize("form", ["plain", "normalized", "gate is constant", "gate is given"])
def test_a_gate_joins_the_weights_of_the_next_convolution(shape, form):
    def build(x, w, given, residual, **norm):
        y = x if form == "plain" else normalized(x, norm, SWISH)
        gate = ops.sigmoid(ops.reduce("mean", y, (2, 3), keep_dims=True))
        gate = {"gate is constant": ops.stop_gradient(gate), "gate is given": given}.get(form, gate)
        return Conv(Window((1, 1)))(y * gate, w, None) + residual

    arrays = {"w": normal(19, shape[1], 1, 1), "residual": normal(shape[0], 19, *shape[2:])}
    arrays |= {"x": normal(*shape), "given": normal(*shape[:2], 1, 1)}
    assert "ConvolutionByExample" in check(build, **arrays, **parameters(shape[1]))
