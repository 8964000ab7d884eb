"""The kernels that choose by memory format, on random shapes of which half the sizes are 1."""

import numpy as np
import pytest
from support.onnx_text import floats, loaded
from support.strides import Call, check_gradients

from dl4py import ops
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.window import Window
from dl4py.runtime import Executor

CASES = 16


def sizes(rng, count, other=3):
    return tuple(rng.choice([1, other], count).tolist())


def call_of(function, *inputs):
    return Call(lambda _, *values: [function(*values)], inputs, range(len(inputs)))


def image(rng, channels):
    """Mostly of rank 4, which the fused kernels take."""
    batch, *space = sizes(rng, 1 + rng.choice([1, 2, 2, 2, 3]))
    return rng.normal(size=(batch, channels, *space))


def batch_norm(rng):
    channels = rng.choice([1, 3, 3, 17])
    gamma, beta, mean, variance = rng.uniform(0.5, 2, (4, channels))

    def normalized(x, gamma, beta):
        return ops.BatchNorm(0.1)(x, gamma, beta, *(v.astype(x.dtype) for v in (mean, variance)))

    return call_of(normalized, image(rng, channels), gamma, beta)


def batch_norm_in_training(rng):
    x = image(rng, channels := rng.choice([1, 3, 3, 17]))
    norm = ops.BatchNormTraining(0.1)
    return call_of(lambda *inputs: norm.outputs(*inputs)[0], x, *rng.normal(size=(2, channels)))


def residual_block(rng):
    """One fused kernel."""
    x = image(rng, channels := rng.choice([1, 3, 17]))

    def block(x, residual, gamma, beta):
        return ops.relu(ops.BatchNormTraining(0.1).outputs(x, gamma, beta)[0] + residual)

    return call_of(block, x, rng.normal(size=x.shape), *rng.normal(size=(2, channels)))


def layer_norm(rng):
    """From axis 2, it is what instance norm and group norm are made of."""
    x = image(rng, *sizes(rng, 1))
    axis = int(rng.integers(1, x.ndim))
    return call_of(LayerNorm(0.1, axis), x, *rng.normal(size=(2, *x.shape[axis:])))


def pooling(rng):
    x, pool = image(rng, *sizes(rng, 1)), rng.choice([ops.max_pool, ops.avg_pool])
    window = Window(sizes(rng, x.ndim - 2), sizes(rng, x.ndim - 2, 2), padding="same")
    return call_of(lambda x: pool(x, window), x)


def convolution(rng):
    (inputs, outputs), [groups] = sizes(rng, 2), sizes(rng, 1, 2)
    x = image(rng, inputs * groups)
    window = Window(sizes(rng, x.ndim - 2, 2), padding="same")
    w = rng.normal(size=(outputs * groups, inputs, *window.size))
    return call_of(lambda x, w: ops.conv(x, w, None, window, groups), x, w)


def transposed_convolution(rng):
    (inputs, outputs), [groups] = sizes(rng, 2), sizes(rng, 1, 2)
    x = image(rng, inputs * groups)
    window = Window(sizes(rng, x.ndim - 2, 2))
    op = ConvTranspose(window, groups)
    w = rng.normal(size=(inputs * groups, outputs, *window.size))
    return call_of(lambda x, w: op(x, w, None), x, w)


@pytest.mark.parametrize(
    "draw",
    [
        batch_norm,
        batch_norm_in_training,
        residual_block,
        layer_norm,
        pooling,
        convolution,
        transposed_convolution,
    ],
)
def test_gradients_match_central_differences(draw):
    rng = np.random.default_rng(0)
    for _ in range(CASES):
        check_gradients(draw(rng), rng, layouts=2)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("type", "dtype"), [("float", "float32"), ("double", "float64")])
@pytest.mark.parametrize(
    ("shape", "order"), [((2, 3, 5, 1, 4), [0, 4, 3, 1, 2]), ((2, 3, 1, 4), [0, 3, 2, 1])]
)
def test_betas_gradient_after_a_transpose(shape, order, type, dtype, optimize, tmp_path):
    x, w = floats(*shape, dtype=dtype), floats(np.prod(shape[1:]), 1, dtype=dtype)
    text = f"""
    g ({type}{list(shape)} x, {type}[4] beta, {type}[4] ones, {type}[?, 1] w) => ({type}[] y) {{
        moved = Transpose<perm = {order}>(x)
        normalized = BatchNormalization(moved, ones, beta, ones, ones)
        rows = Flatten(normalized)
        y = MatMul(rows, w)
    }}"""
    model = loaded(text, tmp_path)
    feeds = {"x": x, "beta": np.zeros(4), "ones": np.ones(4), "w": w}
    executor = Executor(model._graph, model._variables, optimize=optimize)
    found = executor.gradients(feeds, "y", ["beta"]).gradients["beta"]
    np.testing.assert_allclose(found.cpu(), len(x) * w.reshape(4, -1).sum(1), rtol=1e-5)
