"""Each `vjp` rule beside PyTorch's autograd, on its op's samples and at the awkward values."""

import numpy as np
import pytest
from support.core_samples import RECORDS
from support.oracle import check, needs_kernels, normal

from dl4py import ops
from dl4py.graph import Graph, Op, Type
from dl4py.ops import lists
from dl4py.ops.elementwise import Elementwise
from dl4py.runtime import Executor, Variables

pytestmark = needs_kernels

KINKS = [0.0, -0.0, 1, -1, -0.5, 0.25, 2, 3, -3, 6]


def built(sample, arrays):
    graph, feeds, inputs = Graph(), {}, []
    for n, x in enumerate(arrays):
        if x is not None and x.dtype.kind == "f":
            feeds[str(n)] = x.astype("float32")
            inputs.append(graph.placeholder(str(n), Type("float32", x.shape)))
        else:
            inputs.append(None if x is None else graph.constant(x))
    return sample.op.outputs(*inputs)[0], feeds


def has_rule(sample):
    if sample.rejected:
        return False
    if not any(x is not None and x.dtype.kind == "f" and x.size for x in sample.inputs):
        return False
    y, _ = built(sample, sample.inputs)
    return y.dtype == "float32" and 0 not in y.shape and sample.op.has_vjp(*y.producer.inputs)


SAMPLES = [x for record in RECORDS if record.vjp is not Op.vjp for x in record.samples()]
each_rule = pytest.mark.parametrize(
    "sample", [*filter(has_rule, SAMPLES)], ids=lambda x: x.op.label
)


def gradients(sample, arrays, seeds=None):
    """Compiled, and by autograd. The output's gradient is drawn from `seeds`."""
    y, feeds = built(sample, arrays)
    seed = normal(*y.shape) if seeds is None else np.resize(np.float32(seeds), y.shape)
    loss, names = (y * np.asarray(seed)).name, [*feeds]
    executors = (Executor(y.graph, Variables(), optimize=flag) for flag in (True, False))
    found, expected = (x.gradients(feeds, loss, names).gradients for x in executors)
    assert found.keys() == expected.keys()
    return [(found[name].numpy(), expected[name].numpy()) for name in found]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=3e-6, equal_nan=True)


def drawn(sample, values, share, seed):
    """The sample's inputs with a share of their floats replaced, so that ties are common too."""
    rng = np.random.default_rng(seed)
    if isinstance(sample.op, Elementwise):
        return np.meshgrid(*[np.array(values, float)] * len(sample.inputs))
    return [
        np.where(rng.random(x.shape) < share, rng.choice(values, x.shape), x)
        if x is not None and x.dtype.kind == "f"
        else x
        for x in sample.inputs
    ]


@each_rule
def test_at_the_samples_and_at_kinks(sample):
    for arrays in sample.inputs, drawn(sample, KINKS, 1, 0), drawn(sample, KINKS[:3], 1, 1):
        for found, expected in gradients(sample, arrays):
            assert_close(found, expected)


@each_rule
def test_at_nan(sample):
    pairs = gradients(sample, drawn(sample, [0.0, 1, np.nan], 0.2, 0))
    for found, expected in pairs + gradients(sample, drawn(sample, KINKS, 0.5, 0), [np.nan, 1, 1]):
        assert_close(found, expected)


@each_rule
def test_at_infinity(sample):
    """Where autograd's order of operations gives NaN, a rule may give the limit."""
    pairs = gradients(sample, drawn(sample, [0.0, 1, -0.5, np.inf, -np.inf], 0.2, 0))
    for found, expected in pairs + gradients(sample, drawn(sample, KINKS, 0.5, 0), [np.inf, 1, 1]):
        assert_close(found[~np.isnan(expected)], expected[~np.isnan(expected)])


@pytest.mark.parametrize("step", [2, 3, 7, -2, -5])
def test_a_strided_slice_has_a_rule(step):
    def build(x):
        return ops.slice_axis(ops.slice_axis(x, 0, 1, step=2), 1, *[1, -1][:: np.sign(step)], step)

    assert "PyTorch" not in check(build, x=normal(6, 13, 3))


def test_a_native_op_may_stand_between_the_ops_on_a_list():
    def build(x, w):
        items = lists.WriteList()(lists.NewList()(x, [3, 5], np.array(2)), np.array(0), x)
        first = lists.ReadList()(items, np.array(0), [3, 5])
        items = lists.WriteList()(items, np.array(1), ops.linear(first, w))
        return ops.reduce("prod", lists.ReadList()(items, [0, 1], [3, 5]), [0])

    assert "Gemm" in check(build, x=normal(3, 5), w=normal(5, 5))


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_branch_that_is_not_taken_gives_no_gradient(is_taken):
    """Not zeros: an updater would move `w` by its momentum, and the root would make NaN of them."""
    graph, feeds = Graph(), {"x": np.float32([0, 4]), "w": np.float32([1, 2]), "if": is_taken}
    x, w = (graph.placeholder(name, Type("float32", (2,))) for name in "xw")
    inner = ops.sqrt(x) * w
    [y] = ops.if_else(graph.placeholder("if", Type("bool", ())), lambda: [inner], lambda: [x])
    found = Executor(graph, Variables()).gradients(feeds, (y + x).name, ["x", "w"]).gradients
    expected = {"x": [np.inf, 1.5], "w": [0, 2]} if is_taken else {"x": [2, 2]}
    assert {name: gradient.tolist() for name, gradient in found.items()} == expected
