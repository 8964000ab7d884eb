"""Each fused kernel against the plain plan in float64: values and gradients, on odd shapes."""

import numpy as np
import pytest
import torch

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.kernels import machine
from dl4py.kernels.activations import ACTIVATIONS
from dl4py.ops.attention import Attention
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.elementwise import Unary
from dl4py.ops.linalg import Linear
from dl4py.ops.normalization import BatchNorm, BatchNormTraining
from dl4py.ops.pooling import MaxPool
from dl4py.ops.window import Window
from dl4py.runtime import Executor, Variables
from dl4py.runtime.program import Program

pytestmark = pytest.mark.skipif(not machine.is_supported(), reason="no kernels for this processor")


@pytest.fixture
def ran(monkeypatch):
    """The names of the ops and methods in the plans that have run."""
    names, call = set(), Program.__call__

    def recording(self, *arguments, **options):
        for op in (step.node.op for step in self.steps if step.node):
            method = getattr(getattr(op, "folding", op), "method", None)
            names.update({op.label, type(method).__name__})
        return call(self, *arguments, **options)

    monkeypatch.setattr(Program, "__call__", recording)
    return names


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def executor(build, arrays, dtype):
    graph, variables = Graph(), Variables()
    for name, array in arrays.items():
        variables.assign(name, array, dtype)
    y = build(**{name: graph.variable(name, Type(dtype, x.shape)) for name, x in arrays.items()})
    y = ops.named(y, "y")
    ops.named(y * normal(*y.shape, seed=9).astype(dtype), "loss")
    return Executor(graph, variables, optimize=dtype == "float32")


def assert_close(found, expected, what, tolerance):
    scale = expected.abs().max().item()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def check(build, fixed=(), tolerance=1e-5, **arrays):
    fused, plain = (executor(build, arrays, dtype) for dtype in ("float32", "float64"))
    learning = [name for name in arrays if name not in fixed]
    found, expected = (side.gradients({}, "loss", learning, ["y"]) for side in (fused, plain))
    assert_close(fused.run({}, ["y"])["y"], expected.outputs["y"], "inference", tolerance)
    assert_close(found.outputs["y"], expected.outputs["y"], "training", tolerance)
    for name in learning:
        assert_close(found.gradients[name], expected.gradients[name], name, tolerance)


def statistics(channels):
    names = "gamma", "beta", "mean", "variance"
    found = {name: normal(channels, seed=seed) for seed, name in enumerate(names, 1)}
    return found | {"variance": found["variance"] ** 2 + 0.5}


def random_window(rng, largest=5):
    size, stride = (tuple(rng.integers(1, most + 1, 2).tolist()) for most in (largest, 3))
    pads = tuple(map(tuple, rng.integers(0, 4, (2, 2)).tolist()))
    return Window(size, stride, padding=[pads, "same", ()][rng.integers(3)])


@pytest.mark.parametrize("seed", range(24))
def test_convolutions(seed, ran):
    rng = np.random.default_rng(seed)
    window, (inputs, outputs) = random_window(rng), rng.choice([1, 3, 8, 19, 29, 70], 2).tolist()
    x = normal(rng.integers(1, 4), inputs, rng.integers(5, 14), rng.integers(5, 18))
    w = normal(outputs, inputs, *window.size)
    check(lambda x, w, b: Conv(window)(x, w, b), x=x, w=w, b=normal(outputs))
    assert "Direct" in ran


@pytest.mark.parametrize("seed", range(10))
def test_depthwise_convolutions(seed, ran):
    rng = np.random.default_rng(seed)
    window, channels = random_window(rng), int(rng.choice([1, 5, 16, 43]))
    x = normal(rng.integers(1, 4), channels, rng.integers(5, 14), rng.integers(5, 23))
    w = normal(*window.size, channels, 1)
    check(lambda x, w, b: DepthwiseConv(window)(x, w, b), x=x, w=w, b=normal(channels))
    assert "Depthwise" in ran


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [
        ((5, 37, 13, 10), 43, "same"),
        ((4, 32, 9, 18), 50, ((0, 2), (5, 1))),
        ((5, 45, 47, 33), 33, ()),  # more pieces than are transformed at a time
    ],
)
@pytest.mark.parametrize(("taps", "mean"), [(3, 0), (3, 100), (5, 100)])
def test_winograd(shape, outputs, padding, taps, mean, ran):
    conv = Conv(Window((taps, taps), padding=padding))
    x, w = normal(*shape) + mean, normal(outputs, shape[1], taps, taps)
    check(lambda x, w, b: conv(x, w, b), x=x, w=w, b=normal(outputs))
    assert "Winograd" in ran


def test_a_relu_passes_no_gradient_where_the_image_is_blank():
    x = normal(3, 33, 19, 17)
    x[:, :, 5:14, 3:13] = 0
    conv = Conv(Window((3, 3)))
    check(lambda x, w, b: ops.relu(conv(x, w, b)), x=x, w=normal(35, 33, 3, 3), b=np.zeros(35))


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (7, 13, 5), (9, 256, 19), (3, 50, 301, 277), (2, 3, 5, 17, 49), (700, 530, 23)],
)
def test_dense_layers(shape, ran):
    x, w = normal(*shape[:-1]), normal(*shape[-2:])
    check(lambda x, w, b: Linear()(x, w, b), x=x, w=w, b=normal(shape[-1]))
    check(lambda x, w: Linear()(x, ops.transpose(w, (1, 0)), None), x=x, w=w.T.copy())
    assert "Dense" in ran


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name])
def test_a_whole_chain_is_one_kernel(name, ran):
    def build(x, w, r, **norm):
        y = Conv(Window((2, 3), (1, 2)))(x, w, None)
        return Unary(name)(r + BatchNorm(1e-3)(y, *norm.values()))

    arrays = {"x": normal(2, 5, 7, 9), "w": normal(11, 5, 2, 3) / 3, "r": normal(2, 11, 6, 4)}
    fused = executor(build, arrays | statistics(11), "float32")
    fused.run({}, ["y"])
    assert ran - {"NoneType"} == {"Prepared", "FixedProduct", "Direct"}
    check(build, ["mean", "variance"], **arrays, **statistics(11))


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name])
def test_activations_at_the_ends_of_their_range(name):
    x = np.array([0, 1e-20, 1e-3, 0.49, 0.51, 3, 6, 20, 87, 89, 1e4, 1e30, np.nan], "float32")
    arrays = {"x": np.concatenate([x, -x])[:, None], "w": np.ones((1, 1))}
    found, expected = (
        executor(lambda x, w: Unary(name)(Linear()(x, w, None)), arrays, dtype).run({}, ["y"])["y"]
        for dtype in ("float32", "float64")
    )
    floor = 3e-7 if name == "erf_gelu" else 1e-30  # 1 + erf cancels, in PyTorch too
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=floor)


@pytest.mark.parametrize("shape", [(3, 19, 23, 17), (5, 3, 4, 7), (37, 70)])
@pytest.mark.parametrize("name", [None, "relu", "swish"])
@pytest.mark.parametrize("has_residual", [False, True])
def test_batch_norm(shape, name, has_residual, ran):
    def finished(y, r):
        y = y + r if has_residual else y
        return Unary(name)(y) if name else y

    def by_batch(x, r, gamma, beta, **_):
        return finished(BatchNormTraining(1e-3).outputs(x, gamma, beta)[0], r)

    def by_stored(x, r, **norm):
        return finished(BatchNorm(1e-3)(x, *norm.values()), r)

    arrays = {"x": normal(*shape), "r": normal(*shape, seed=1), **statistics(shape[1])}
    for build in by_batch, by_stored:
        check(build, ["mean", "variance", *([] if has_residual else ["r"])], **arrays)
    assert {"Moments", "Normalize", "FixedNormalize"} <= ran


def test_a_mean_that_dwarfs_the_spread():
    x = normal(7, 11, 31, 29) + 1e4
    x[:, :, 0, 0] -= 300  # as zero padding would make a corner stand out

    def build(x, gamma, beta):
        return ops.swish(BatchNormTraining(1e-5).outputs(x, gamma, beta)[0])

    # A float32 mean of 10⁴ is itself only good to 5·10⁻⁴.
    check(build, tolerance=5e-4, x=x, gamma=normal(11), beta=normal(11, seed=1))
    graph = Graph()
    outputs = BatchNormTraining(0.0).outputs(graph.placeholder("x", Type.of(x)), *[normal(11)] * 2)
    found = Executor(graph, Variables()).run({"x": x}, [outputs[2].name])
    np.testing.assert_allclose(*found.values(), x.astype(float).var((0, 2, 3)), rtol=1e-4)


def test_a_value_with_two_users_is_kept():
    def build(x, w):
        y = Linear()(x, w, None)
        return ops.swish(y + y) * y

    check(build, x=normal(3, 5), w=normal(5, 7))


def test_frozen_layers_run_as_in_inference(ran):
    def build(x, w, head):
        y = ops.swish(ops.stop_gradient(Linear()(ops.stop_gradient(x), w, None)))
        return Linear()(y, head, None) + ops.stop_gradient(ops.reduce("sum", head))

    check(build, ["x", "w"], x=normal(3, 5), w=normal(5, 7), head=normal(7, 2))
    ran.clear()
    arrays = {"x": normal(3, 5), "w": normal(5, 7), "head": normal(7, 2)}
    executor(build, arrays, "float32").gradients({}, "loss", ["head"])
    assert "FixedProduct" in ran
    assert "swish" not in ran


def test_pictures_are_scaled_by_colour(ran):
    arrays = {"x": normal(2, 5, 7, 3), "mean": normal(3), "spread": normal(1, 1, 1, 3) + 4}
    check(lambda x, mean, spread: (x - mean) / spread, **arrays)
    assert "ByColour" in ran


def test_squeeze_and_excite(ran):
    def build(x):
        return ops.sigmoid(ops.reduce("mean", x, (2, 3), keep_dims=True)) * x

    check(build, x=normal(3, 21, 29, 23))
    assert {"SpatialMean", "Gate"} <= ran


@pytest.mark.parametrize(
    ("shape", "mean", "tolerance"), [((3, 21, 29, 23), 0, 1e-5), ((5, 70, 2, 3), 100, 1e-4)]
)
@pytest.mark.parametrize("name", [None, "relu", "swish"])
@pytest.mark.parametrize("by_batch", [False, True])
def test_squeeze_and_excite_after_a_batch_norm(shape, mean, tolerance, name, by_batch, ran):
    def build(x, w, gamma, beta, **stored):
        norm = BatchNormTraining(1e-3) if by_batch else BatchNorm(1e-3)
        y = norm.outputs(x, gamma, beta, *([] if by_batch else stored.values()))[0]
        y = Unary(name)(y) if name else y
        return y * ops.sigmoid(w * ops.reduce("mean", y, (2, 3), keep_dims=True))

    norm = statistics(shape[1])
    norm["mean"] += mean
    x, w = normal(*shape) + mean, normal(shape[1], 1, 1)
    check(build, ["mean", "variance"], tolerance, x=x, w=w, **norm)
    assert {"Squeeze", "Excite"} <= ran


@pytest.mark.parametrize("stopped", ["mean", "product"])
def test_squeeze_and_excite_of_which_one_end_has_no_gradient(stopped, ran):
    def build(x, gamma, beta):
        y = ops.swish(BatchNormTraining(1e-3).outputs(x, gamma, beta)[0])
        mean = ops.reduce("mean", y, (2, 3), keep_dims=True)
        if stopped == "mean":
            return y * ops.stop_gradient(mean)
        return ops.stop_gradient(y * mean) + mean

    check(build, x=normal(3, 21, 5, 7), gamma=normal(21), beta=normal(21, seed=1))
    assert "Excite" in ran


@pytest.mark.parametrize("seed", range(8))
def test_max_pooling_gives_ties_to_the_first(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng, 3)
    pool = MaxPool(Window(window.size, window.stride, padding="same" if seed % 2 else ()))
    check(lambda x: pool(x), x=normal(2, 13, 9, 11).round())


@pytest.mark.parametrize("seed", range(16))
def test_max_pooling_makes_a_convolutions_gradients_sparse(seed, ran):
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
    check(build, ["x"] if seed % 5 == 0 else [], **arrays)
    assert "PooledProduct" in ran


@pytest.mark.parametrize(
    ("queries", "keys", "key_size", "size"), [(1, 1, 1, 1), (7, 37, 5, 19), (300, 64, 33, 72)]
)
@pytest.mark.parametrize("mean", [0, 30])
def test_attention(queries, keys, key_size, size, mean, ran):
    def build(q, k, v, bias=None):
        return Attention(0.3)(
            ops.transpose(q, (0, 2, 1, 3)), k, ops.transpose(v, (0, 1, 3, 2)), bias
        )

    q, k = normal(2, queries, 3, key_size), normal(2, 3, keys, key_size) + mean
    arrays = {"q": q, "k": k, "v": normal(2, 3, size, keys)}
    hidden = np.where(normal(2, 1, queries, keys) > 0, 0, -np.inf)
    hidden[1, 0, 0] = -np.inf
    for bias in {}, {"bias": normal(3, 1, keys)}, {"bias": hidden}:
        found, expected = (
            executor(build, arrays | bias, dtype).run({}, ["y"])["y"]
            for dtype in ("float32", "float64")
        )
        assert_close(found, expected, "attention", 1e-5 * (1 + mean / 5))
    assert "FixedAttention" in ran


def test_prepared_weights_are_shared_and_follow_their_variables():
    graph, variables = Graph(), Variables()
    variables.assign("w", w := normal(5, 3), "float32")
    x = graph.placeholder("x", Type("float32", (None, 5)))
    y = Linear()(x, graph.variable("w", Type.of(w)) * 2, None).name
    model = Executor(graph, variables)
    for rows, factor in (4, 1), (7, 3), (4, -2):
        variables.assign("w", w * factor, "float32")
        found = model.run({"x": normal(rows, 5)}, [y])[y]
        np.testing.assert_allclose(found, normal(rows, 5) @ w * 2 * factor, atol=1e-5)


@pytest.mark.parametrize("threads", [2, 7])
def test_any_number_of_threads(threads):
    def build(x, w, d, gamma, beta):
        y = DepthwiseConv(Window((3, 3), padding="same"))(Conv(Window((3, 3)))(x, w, None), d, None)
        return BatchNormTraining(1e-3).outputs(y, gamma, beta)[0]

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        norm = {"gamma": normal(35), "beta": normal(35, seed=1)}
        check(build, x=normal(3, 33, 29, 31), w=normal(35, 33, 3, 3), d=normal(3, 3, 35, 1), **norm)
    finally:
        torch.set_num_threads(before)
