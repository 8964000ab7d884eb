"""Saving networks and graphs as ONNX. ONNX Runtime runs the files."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support.onnx_writing import session_of

import dl4py
from dl4py import nn
from dl4py.data import NormalizerStandardize
from dl4py.errors import PortabilityWarning, UnsupportedError
from dl4py.formats.onnx.writing import storing
from dl4py.formats.onnx.writing.kernels import KERNELS, OPSET
from dl4py.samediff import SameDiff

RNG = np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def saved(model, path, **options):
    dl4py.save(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    return session_of(path)


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def floats(*shape):
    return RNG.normal(size=shape).astype("float32")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


def dense(n_in=5):
    layers = [
        nn.DenseLayer(n_out=300, activation="tanh", name="hidden"),
        nn.OutputLayer(n_out=3, name="out"),
    ]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(n_in))


def recurrent():
    layers = [nn.LSTM(n_out=6), nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=3)]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(4))


def convolutional(format, dtype="float32"):
    layers = [
        nn.ConvolutionLayer(n_out=4, kernel_size=3, activation="relu"),
        nn.ConvolutionLayer(n_out=5, kernel_size=2, activation="swish"),
        nn.GlobalPoolingLayer(),
        nn.OutputLayer(n_out=2),
    ]
    input_type = nn.InputType.convolutional(7, 9, 3, format=format)
    return nn.MultiLayerNetwork(layers, input_type=input_type, dtype=dtype)


def test_names_the_batch_axis_and_class_names(path):
    model = dense()
    model.class_names = ["ant", "bée", "cat"]
    session = saved(model, path, outputs=["hidden", "out"])
    assert [(x.name, x.shape) for x in session.get_inputs()] == [(*model.inputs, ["batch", 5])]
    assert [x.name for x in session.get_outputs()] == ["hidden", "out"]
    for x in floats(1, 5), floats(7, 5):
        assert_close(session.run(["out"], {model.inputs[0]: x})[0], model.output(x))
    assert dl4py.load(path).class_names == model.class_names


@pytest.mark.parametrize("preprocessing", [False, True])
def test_a_mask_may_be_given_or_left_out(path, preprocessing):
    model = recurrent()
    model.preprocessor = NormalizerStandardize().fit(floats(9, 4, 5) + 2)
    prepare = model.preprocessor if preprocessing else lambda x, mask: x
    session, [name] = saved(model, path, preprocessing=preprocessing), model.inputs
    fed = f"raw_{name}" if preprocessing else name
    assert [x.name for x in session.get_inputs()] == [fed]
    for x in floats(3, 4, 7), floats(2, 4, 5):
        assert_close(session.run(None, {fed: x})[0], model.output(prepare(x, None)))
        mask = np.tri(len(x), x.shape[2], 1, "float32")
        [found] = session.run(None, {fed: x, f"{name}/mask": mask})
        assert_close(found, model.output(prepare(x, mask), features_mask=mask))
    again = dl4py.load(path)
    assert_close(again.output(prepare(x, None)), model.output(prepare(x, None)))
    assert_close(*again.output({name: prepare(x, mask), f"{name}/mask": mask}).values(), found)


def test_a_type_without_a_kernel_is_computed_in_float32_with_one_warning(path):
    model, x = convolutional("NCHW", "float64"), RNG.normal(size=(2, 3, 7, 9))
    with pytest.raises(UnsupportedError, match="no float64 Conv"):
        dl4py.save(model, path, strict=True)
    assert not path.exists()
    with pytest.warns(PortabilityWarning, match="no float64 Conv") as caught:
        session = saved(model, path)
    assert len(caught) == 1
    assert_close(session.run(None, {model.inputs[0]: x})[0], model.output(x))


def test_large_models_keep_their_arrays_beside_the_file(path, monkeypatch):
    monkeypatch.setattr(storing, "MAX_FILE_BYTES", 5000)
    model, x = dense(), floats(2, 5)
    assert_close(saved(model, path).run(None, {model.inputs[0]: x})[0], model.output(x))
    assert sorted(x.name for x in path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 5000
    assert_close(dl4py.load(path).output(x), model.output(x))


def test_ops_on_constants_stay_and_unneeded_inputs_go(path):
    sd = SameDiff()
    x, _ = sd.placeholder("x", (None, 3)), sd.placeholder("unused", (2,))
    y = x + sd.math.exp(sd.constant("c", floats(3)))
    session = saved(sd, path, outputs=[y.name])
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert op_types(path) == ["Exp", "Add"]


def test_all_refusals_are_listed_and_no_file_is_left(path):
    sd = SameDiff()
    x = sd.placeholder("x", (3, 3))
    y = sd.linalg.eig(x)[0] + sd.random.binomial((3, 2), 5, 0.5)
    with pytest.raises(UnsupportedError, match=r"(?s)eig.*no binomial distribution"):
        dl4py.save(sd, path, outputs=[y.name])
    assert not list(path.parent.iterdir())


def test_an_index_that_dl4py_refuses_fails_in_the_file(path):
    layers = [nn.EmbeddingLayer(n_out=4, n_in=6), nn.OutputLayer(n_out=2)]
    model = nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(1))
    session, x = saved(model, path), np.array([[5], [0]], "float32")
    assert_close(session.run(None, {model.inputs[0]: x})[0], model.output(x))
    with pytest.raises(Exception, match="expected whole indices from 0 to 5"):
        session.run(None, {model.inputs[0]: x - 1})


def test_onnx_runtime_has_the_kernels_that_the_writer_counts_on():
    names, found = {"float32": "float", "float64": "double"}, set()
    for kernel in onnxruntime.capi._pybind_state.get_all_opkernel_def():
        if not kernel.domain and kernel.version_range[0] <= OPSET <= kernel.version_range[1]:
            found |= {(kernel.op_name, x) for xs in kernel.type_constraints.values() for x in xs}
    wanted = {(op, f"tensor({names.get(x, x)})") for op in KERNELS for x in KERNELS[op]}
    assert {op for op, _ in wanted - found} <= {"Mish", "NonMaxSuppression"}  # listed without types


def test_an_onnx_op_that_needs_the_data_is_written_as_it_was(path):
    text = """<ir_version: 8, opset_import: ["": 13]>
        model (float[n, 3] x, int64[4] pads) => (float[?, ?] y)
        { wide = Pad(x, pads) y = Relu(wide) }"""
    onnx.save(onnx.parser.parse_model(text), source := path.with_name("source.onnx"))
    model, feeds = dl4py.load(source), {"x": floats(2, 3), "pads": np.array([1, 0, 2, 3])}
    assert_close(saved(model, path).run(None, feeds)[0], model.output(feeds)["y"])
