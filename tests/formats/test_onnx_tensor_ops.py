"""ONNX's general tensor ops against ONNX Runtime, on what ONNX's own cases leave out."""

import numpy as np
import onnx
import pytest
from support.onnx_text import assert_like_runtime, floats, loaded, parsed, saved

import dl4py
from dl4py.errors import DataError, ShapeError

X = floats(3, 4, 5)
WHOLE = (X * 9).astype("int32")
INFINITE = np.array([[-np.inf, np.inf, np.nan], [0.0, -2.5, 0.5]], "float32")
LAST = 2**63 - 1


def ints(*numbers):
    return np.array(numbers, "int64")


def case(opset, node, *inputs):
    """The node's inputs are a, b, c…, and its outputs are those of y, z and w that it names."""
    return pytest.param(opset, node, inputs, id=f"{opset} {node}")


CASES = [
    # Attributes that later became inputs
    case(7, "y = Clip<min=-0.5, max=0.25>(a)", X),
    case(7, "y = Clip<min=0.0>(a)", INFINITE),
    case(7, "y = Pad<pads=[0, 1, 2, 1, 0, 3], value=1.5>(a)", X),
    case(7, 'y = Pad<pads=[0, 1, 2, 1, 0, 3], mode="reflect">(a)', X),
    case(7, "y = Slice<starts=[1, -3], ends=[1000, -1], axes=[2, 0]>(a)", X),
    case(7, "y = Slice<starts=[1, 0], ends=[2, 3]>(a)", X),
    case(7, "y, z = Split<axis=2, split=[1, 4]>(a)", X),
    case(7, "y, z = Split<axis=1>(a)", X),
    case(7, "y = Squeeze<axes=[1]>(a)", X[:1, :1]),
    case(7, "y = Squeeze(a)", X[:1, :, :1]),
    case(7, "y = Unsqueeze<axes=[3, 0]>(a)", X),
    case(7, "y, z = TopK<k=2, axis=1>(a)", X),
    case(9, "y = Scatter<axis=1>(a, b, c)", X[0], ints([4, 0], [1, 2]), floats(2, 2)),
    case(10, "y, z = TopK(a, b)", X, ints(3)),
    *(
        case(11, f"y = Reduce{kind}<axes=[0, -1], keepdims=0>(a)", np.abs(X))
        for kind in [
            "L1",
            "L2",
            "LogSum",
            "LogSumExp",
            "Max",
            "Mean",
            "Min",
            "Prod",
            "Sum",
            "SumSquare",
        ]
    ),
    # Integers
    case(13, "y = ReduceMean<axes=[1]>(a)", WHOLE),
    case(13, "y = ReduceL2<axes=[1]>(a)", WHOLE),
    case(14, "y = Div(a, b)", WHOLE, np.array([3, -2, 5, -7, 1], "int32")),
    case(14, "y = Div(a, b)", *np.array([[2**63 + 7, 9], [3, 2]], "uint64")),
    case(13, "y = Max(a, b)", *np.array([[2**63 + 7, 9], [3, 2**64 - 1]], "uint64")),
    case(15, "y = Pow(a, b)", WHOLE, ints(0, 1, 2, 3, 2)),
    case(15, "y = Pow(a, b)", X, ints(0, -1, 2, 3, 2)),
    case(9, "y = Shrink<bias=1.5, lambd=2.0>(a)", WHOLE),
    case(13, "y = Clip(a, b, c)", WHOLE, np.int32(4), np.int32(-2)),
    case(13, "y = Pad(a, b, c)", ints([1, 2, 3]), ints(1, 0, 0, 2), np.int64(2**60 + 1)),
    # Edges
    case(13, "y = Sign(a)", INFINITE),
    case(13, "y = Clip(a, , b)", INFINITE, np.float32(0.25)),
    case(12, "y = Celu<alpha=0.5>(a)", X * 100),
    case(13, "y = Slice(a, b, c, d, e)", X, *ints([-9, 9], [-LAST, 0], [1, -1], [-1, -2])),
    case(13, "y = Slice(a, b, c)", X, ints(1, -2).astype("int32"), np.full(2, 2**31 - 1, "int32")),
    case(13, "y = Slice(a, b, c, d, e)", X, *ints([-1, 2], [LAST, 2**31 - 1], [1, 2], [-1, -2])),
    case(13, "y = Slice(a, b, c, d, e)", X, *ints([1, 2], [9, -9], [1, 2], [LAST, -LAST])),
    case(13, "y = Reshape(a, b)", X, ints(0, -1, 0, 2)),
    case(13, "y = Flatten<axis=0>(a)", X),
    case(13, "y = Flatten<axis=3>(a)", X),
    case(13, "y = Tile(a, b)", X, ints(2, 0, 3)),
    case(13, "y = Pad(a, b)", X, ints(-1, 2, 0, 1, -3, -1)),
    case(19, 'y = Pad<mode="edge">(a, b, , c)', X, ints(-1, 2, 3, -2), ints(-1, 1)),
    case(19, 'y = Pad<mode="wrap">(a, b)', X, ints(0, 1, 7, 2, 0, 6)),
    case(18, "y, z, w = Split<axis=-1, num_outputs=3>(a)", X),
    case(13, "y, z = Split<axis=1>(a)", X[:, :0]),
    case(13, "y = Gather<axis=1>(a, b)", X, np.zeros((0, 2), "int64")),
    case(13, "y = NonZero(a)", WHOLE[:0]),
    case(18, "y = ReduceMax(a, b)", X[:, :0], ints(1)),
    case(18, "y = ReduceL1<noop_with_empty_axes=1>(a)", X),
    case(13, "y = ArgMin<axis=-2, select_last_index=1>(a)", WHOLE // 9),
    case(14, "y = CumSum<exclusive=1, reverse=1>(a, b)", X, np.int32(-2)),
    case(11, "y = Range(a, b, c)", *np.array([1.5, -2.0, -0.3], "float32")),
    case(11, "y = OneHot<axis=1>(a, b, c)", ints([0, -1, 7], [2, -9, 3]), ints(5), X[0, 0, :2]),
    case(11, "y = Compress<axis=-1>(a, b)", X, np.array([True, False, True])),
    case(11, "y, , z = Unique<axis=1, sorted=0>(a)", ints([3, 1, 3, 0], [0, 2, 0, 1])),
    case(14, "y = Trilu<upper=0>(a, b)", X, np.int64(-1)),
    case(9, "y = EyeLike<k=1, dtype=7>(a)", X[0]),
]


def one_node(opset, node, feeds, stored, dims):
    graph = parsed(f"g () => () {{ {node} }}", opset).graph
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, code, dims(name, x)))
    graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in stored.items())
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[0].output if name)
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize(("opset", "node", "inputs"), CASES)
def test_with_stored_operands_and_with_nothing_known(opset, node, inputs, tmp_path):
    arrays = dict(zip("abcde", map(np.asarray, inputs), strict=False))
    assert_like_runtime(saved(one_node(opset, node, arrays, {}, lambda *_: None), tmp_path), arrays)
    feeds = {"a": arrays.pop("a")}
    model = one_node(opset, node, feeds, arrays, lambda name, x: [*"ijk"][: x.ndim])
    assert_like_runtime(saved(model, tmp_path), feeds)


def test_a_split_has_as_many_parts_as_outputs_named_or_not(tmp_path):
    model = parsed("g (float[3, 4, 5] x) => (float[] y) { y, z = Split<axis=1>(x) }", 13)
    model.graph.node[0].output[1] = ""
    found = dl4py.load(saved(model, tmp_path)).output({"x": X})["y"]
    np.testing.assert_array_equal(found, X[:, :2])


def test_shape_arithmetic_keeps_named_sizes(tmp_path):
    text = f"""g (float[batch, time, 12] x) => (float[] y) {{
        sizes = Shape<end=2>(x)
        heads = Constant<value_ints=[3, 4]>()
        shape = Concat<axis=0>(sizes, heads)
        split = Reshape(x, shape)
        starts = Constant<value_ints=[0, 1]>()
        ends = Constant<value_ints=[{LAST}, 3]>()
        axes = Constant<value_ints=[1, 3]>()
        cut = Slice(split, starts, ends, axes)
        merged = Constant<value_ints=[0, 0, -1]>()
        y = Reshape(cut, merged)
    }}"""
    feeds = [{"x": floats(*shape, 12)} for shape in [(2, 5), (1, 7)]]
    model = assert_like_runtime(saved(parsed(text), tmp_path), *feeds)
    assert model._graph["y"].shape == ("batch", "time", 6)


def test_sizes_that_the_data_decides(tmp_path):
    text = """g (float[n] x) => (float[] most, float[] rows)
    <float zero = {0}, int64[2] shape = {0, 1}> {
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        most = ReduceMax(kept)
        rows = Reshape(kept, shape)
    }"""
    assert_like_runtime(
        saved(parsed(text), tmp_path), {"x": floats(9)}, {"x": -np.ones(3, "float32")}
    )


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormal<shape=[50, 80], mean=2.0, scale=3.0, seed=1.5>()", 2, 3),
        ("RandomNormalLike<dtype=11>(x)", 0, 1),
        ("RandomUniform<shape=[50, 80], low=-1.0, high=5.0>()", 2, 3**0.5),
        ("RandomUniformLike(x)", 0.5, 12**-0.5),
        ("Bernoulli<dtype=6>(x)", 0.2, 0.4),
        ("Multinomial<sample_size=80>(x)", 39.5, 80 / 12**0.5),
    ],
)
def test_random_ops_follow_their_distributions(node, mean, deviation, tmp_path):
    model = loaded(f"g (float[n, 80] x) => (float[] y) {{ y = {node} }}", tmp_path)
    first, second = (model.output({"x": np.full((50, 80), 0.2)}, "y")["y"] for _ in range(2))
    assert first.shape == (50, 80)
    assert first.dtype == model["y"].dtype
    assert not np.array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=deviation / 15)


@pytest.mark.parametrize(
    ("node", "b", "error", "message"),
    [
        ("y = Gather(a, b)", [3], DataError, "index 3"),
        ("y, z = Split(a, b)", [1, 1], ShapeError, "add up to 3"),
        ("y = Unsqueeze(a, b)", [1, -4], ShapeError, "twice"),
        ("y = Pad(a, b)", [1, 1], ShapeError, "2 pads for each of 3 axes"),
        ("y = Reshape(a, b)", [3, 4, 5, 0], ShapeError, "cannot reshape"),
    ],
)
def test_operands_that_do_not_fit_name_the_node(node, b, error, message, tmp_path):
    model = loaded(f"g (float[3, 4, 5] a, int64[n] b) => (float[] y) {{ {node} }}", tmp_path)
    with pytest.raises(error, match=f"node 'y'.*{message}"):
        model.output({"a": X, "b": b})
