"""What an ONNX file holds besides ops, what is refused, and what is damage."""

import contextlib

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.onnx_text import (
    assert_like_runtime,
    assert_same,
    floats,
    loaded,
    parsed,
    runtime_outputs,
    saved,
)

import dl4py
from dl4py import ops
from dl4py.errors import Dl4pyError, FormatError, ShapeError, UnsupportedError
from dl4py.formats.importing.rules import rules_of
from dl4py.formats.onnx import definitions

SCALING = "g (float[n, 3] x) => (float[] y) <float[3] w = {1, -2, 3}> { y = Mul(x, w) }"
FEEDS = {"x": floats(2, 3)}
SCALED = FEEDS["x"] * [1, -2, 3]


def test_an_initializer_that_is_an_input_can_be_fed(tmp_path):
    model = parsed(SCALING)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3]))
    found = assert_like_runtime(saved(model, tmp_path), FEEDS, FEEDS | {"w": floats(3)})
    assert found.inputs == ["x"]


def test_a_feed_in_place_of_an_initializer_has_the_shapes_that_the_input_declares(tmp_path):
    text = """g (float[n, 3] x, float[n, 3] start) => (float[] y, int64[] sizes)
    <float[1, 3] start = {1, -2, 3}> { y = Concat<axis=0>(start, x) sizes = Shape(y) }"""
    model = dl4py.load(path := saved(parsed(text), tmp_path))
    for feeds in FEEDS, FEEDS | {"start": floats(5, 3)}:
        assert_same(model.output(feeds, model.outputs), runtime_outputs(path, feeds))
    with pytest.raises(ShapeError, match=r"expected  float32\[\?, 3\]"):
        model.output(FEEDS | {"start": floats(2, 4)})


def test_a_newer_ir_version_is_read_only_if_all_its_fields_are_known(tmp_path):
    model = parsed(SCALING)
    model.ir_version = 99
    with pytest.warns(UserWarning, match="IR version 99, and dl4py knows none after"):
        found = dl4py.load(saved(model, tmp_path))
    np.testing.assert_allclose(found.output(FEEDS)["y"], SCALED, 1e-6)
    model.graph.node[0].MergeFromString(b"\xf8\x01\x01")  # the field number 31
    with pytest.raises(UnsupportedError, match=r"IR version 99.*some of its fields"):
        dl4py.load(saved(model, tmp_path))


def test_an_element_type_of_the_future_is_refused_by_its_number(tmp_path):
    model = parsed(SCALING)
    model.graph.initializer[0].data_type = 99
    with pytest.raises(UnsupportedError, match="Mul on the type number 99"):
        dl4py.load(saved(model, tmp_path))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
def test_sparse_initializers(indices, tmp_path):
    model = parsed("g (float[2, 3] x) => (float[] y) { y = Add(x, w) }")
    values, at = onnx.numpy_helper.from_array(floats(2), "w"), np.array(indices)
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(at), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_like_runtime(saved(model, tmp_path), FEEDS)


def test_outputs_that_no_node_computes(tmp_path):
    text = "g (float[n, 3] x) => (float[n, 3] x, int64[2] w) <int64[2] w = {4, 5}> {}"
    assert_like_runtime(saved(parsed(text), tmp_path), FEEDS)


def test_named_sizes_must_agree(tmp_path):
    model = loaded("g (float[n] a, float[n] b) => (float[] y) { y = Add(a, b) }", tmp_path)
    with pytest.raises(ShapeError, match="must agree on n"):
        model.output({"a": floats(3), "b": floats(1)})


def test_stored_4_bit_integers_can_only_be_dequantised(tmp_path):
    def model(node):
        found = parsed(f"g (float scale) => (float[] y) {{ y = {node} }}")
        narrow = np.array([-8, 7, 1], ml_dtypes.int4)
        found.graph.initializer.append(onnx.numpy_helper.from_array(narrow, "w"))
        return saved(found, tmp_path)

    assert_like_runtime(model("DequantizeLinear(w, scale)"), {"scale": np.float32(0.5)})
    with pytest.raises(UnsupportedError, match="Cast on the type int4"):
        dl4py.load(model("Cast<to=1>(w)"))


def with_external_data(folder, location, **entries):
    """Writes the model, and returns it with the bytes that belong in `location`."""
    model = parsed(SCALING)
    [tensor] = model.graph.initializer
    data = onnx.numpy_helper.to_array(tensor).tobytes()
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    return saved(model, folder), data


@pytest.mark.parametrize("entries", [{"offset": 8, "length": 12}, {"offset": 8}])
def test_external_data(entries, tmp_path):
    path, data = with_external_data(tmp_path, "data/weights.bin", **entries)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights.bin").write_bytes(bytes(8) + data + bytes(4))
    assert_like_runtime(path, FEEDS)


@pytest.mark.parametrize("location", ["../outside.bin", "{outside}", "link.bin", "up/outside.bin"])
def test_external_data_outside_the_models_folder_is_not_read(location, tmp_path):
    outside = tmp_path / "outside.bin"
    path, data = with_external_data(tmp_path / "model", location.format(outside=outside))
    outside.write_bytes(data)
    path.with_name("link.bin").symlink_to(outside)
    path.with_name("up").symlink_to(tmp_path)
    with pytest.raises(FormatError, match="must lie under the model's folder"):
        dl4py.load(path)


def test_external_data_that_is_missing_or_short(tmp_path):
    path, data = with_external_data(tmp_path, "weights.bin", length=12)
    with pytest.raises(FormatError, match=r"'w'.*weights.bin, found no file"):
        dl4py.load(path)
    path.with_name("weights.bin").write_bytes(data[:-1])
    with pytest.raises(FormatError, match=r"expected 12 bytes.*which has 11"):
        dl4py.load(path)


def test_one_error_lists_all_that_is_refused(tmp_path):
    text = """g (float[2] x, string[2] words, seq(float[2]) list, bool go) => (float[] y) {
        a = acme.Frob(x)
        b = acme.Frob(a)
        c = Relu<sharpness=2>(b)
        d = Cast<to=17>(x)
        e = Pad<mode="spiral">(x, x)
        f = Loop(, go, x) <body = step (int64 i, bool on, float[] u) => (bool on, float[] w) {
            v = Concat<axis=0>(u, u)
            w = acme.InLoop(v)
        }>
        y = If(c) <
            then_branch = p () => (float[] g) { g = acme.Then(x) },
            else_branch = q () => (float[] h) { h = acme.Else(x) }
        >
    }"""
    with pytest.raises(UnsupportedError) as caught:
        loaded(text, tmp_path, acme=1)
    assert str(caught.value).splitlines()[1:-1] == [
        "  an input of the type string (1×, as in 'words')",
        "  an input of the type sequence (1×, as in 'list')",
        "  acme.Frob (2×, as in 'a')",
        "  Relu with the attribute sharpness (1×, as in 'c')",
        "  Cast to the type float8e4m3fn (1×, as in 'd')",
        "  Pad with mode='spiral' (1×, as in 'e')",
        "  acme.InLoop (1×, as in 'w')",
        "  acme.Then (1×, as in 'g')",
        "  acme.Else (1×, as in 'h')",
    ]


def test_definitions_that_no_rule_was_written_for_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UnsupportedError, match="Mul as opset 6 defines it"):
        loaded(SCALING, tmp_path, opset=6)
    with pytest.raises(UnsupportedError, match="Mul of opset 999"):
        loaded(SCALING, tmp_path, opset=999)
    monkeypatch.setattr(definitions, "NEWEST_OPSET", 13)
    with pytest.raises(UnsupportedError, match="Mul as opset 14 defines it"):
        loaded(SCALING, tmp_path)


def test_a_users_rule(tmp_path, monkeypatch):
    text = "g (float[n, 3] x) => (float[] y) { a = acme.Gate<alpha=0.5>(x) y = Relu(a) }"
    table = rules_of("onnx").by_type
    for name in "acme.Gate", "Relu":
        monkeypatch.setitem(table, name, None)  # to be restored

    @dl4py.register_import_rule("onnx", "acme.Gate")
    def gate(x, *, alpha=1.0):
        return x * ops.sigmoid(alpha * x)

    dl4py.register_import_rule("onnx", "Relu")(lambda x: -x)
    x = FEEDS["x"]
    found = loaded(text, tmp_path, acme=1).output(FEEDS)["y"]
    np.testing.assert_allclose(found, -x / (1 + np.exp(-0.5 * x)), 1e-6)
    with pytest.raises(UnsupportedError, match=r"acme\.Gate with the attribute beta"):
        loaded(text.replace("alpha", "beta"), tmp_path, acme=1)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(nowhere)", "'nowhere', but nothing before it gives"),
        ("z = Relu(x)", "'y', but nothing before it gives"),
        ("y = Relu(x) y = Tanh(x)", "two tensors have the name 'y'"),
        ("y = Add(x)", "node 'y'.*input size 1"),
        ("y = Concat(x, x)", "node 'y'.*axis"),
        ("y = Flatten<axis=1.5>(x)", "node 'y'.*type"),
        ("y = Constant<value_int=1.5>()", "node 'y'.*value_int to be of the type INT"),
        ("y = Not(x)", "node 'y'.*float"),
        ("y = Transpose<perm=[1, 0]>(x)", "node 'y'.*not an order"),
        ("y = acme.Frob(x)", "imports no opset of the domain 'acme'"),
    ],
)
def test_a_node_that_breaks_the_standard(nodes, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        loaded(f"g (float[2] x) => (float[] y) {{ {nodes} }}", tmp_path)


def test_a_damaged_file_raises_only_our_errors(tmp_path):
    text = """g (float[n, 3] x, bool go) => (float[] y) <float[3] w = {1, -2, 3}> {
        a = Mul(x, w)
        y = If(go) <
            then_branch = p () => (float[] b) { b = Transpose<perm=[1, 0]>(a) },
            else_branch = q () => (float[] c) { c = Constant<value_float=2.0>() }
        >
    }"""
    data, path = parsed(text).SerializeToString(), tmp_path / "damaged.onnx"
    for position in range(1, len(data)):
        path.write_bytes(data[:position])
        with pytest.raises(FormatError):
            dl4py.load(path)
        flipped = data[position] ^ 1 << position % 8
        path.write_bytes(data[:position] + bytes([flipped]) + data[position + 1 :])
        with contextlib.suppress(Dl4pyError):
            dl4py.load(path)
