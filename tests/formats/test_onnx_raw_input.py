"""ONNX files go from raw input to the labels' units, and reopen as the model that was saved."""

import json

import numpy as np
import onnx
import PIL
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from support.onnx_writing import run_file, session_of

import dl4py
from dl4py import data, nn
from dl4py.data import ImagePreprocessor, NormalizerMinMaxScaler, NormalizerStandardize
from dl4py.errors import ConfigurationError, PortabilityWarning, ShapeError, UnsupportedError
from dl4py.pipeline.images import image_preprocessor
from dl4py.train import Sgd, TrainingConfig

RNG = np.random.default_rng(0)
X = RNG.normal([5, -300, 0.1], [2, 90, 0.01], (11, 3)).astype("float32")
Y = RNG.normal([200, -4], [30, 0.5], (11, 2)).astype("float32")
PHOTO = load_sample_image("china.jpg")
PHOTOS = [PHOTO, PHOTO[200:233, 300:321], PHOTO[100:401, 11:74], PHOTO[:1, :1], PHOTO[150:174, :40]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def inputs_of(path):
    return [(x.name, x.type, x.shape) for x in session_of(path).get_inputs()]


def regression(input_type=None, normalizer=None):
    layers = [
        nn.DenseLayer(n_out=4, activation="tanh", name="hidden"),
        nn.OutputLayer(n_out=2, activation="identity", loss="mse", name="out"),
    ]
    net = nn.MultiLayerNetwork(layers, input_type=input_type or nn.InputType.feed_forward(3))
    net.preprocessor = normalizer or NormalizerStandardize(fit_label=True).fit(X, Y)
    return net


def classifier(input_type, preprocessor):
    layers = [nn.ConvolutionLayer(n_out=2, kernel_size=2), nn.OutputLayer(n_out=3)]
    net = nn.MultiLayerNetwork(layers, input_type=input_type)
    net.preprocessor = preprocessor
    return net


def copying(preprocessor):
    """A graph that gives what it is fed."""
    sd = dl4py.SameDiff()
    sd.identity(sd.placeholder("x", (None, *preprocessor(PHOTOS[1]).shape[1:])), name="y")
    sd.preprocessor = preprocessor
    return sd


@pytest.mark.parametrize(
    ("normalizer", "scaler"),
    [
        (NormalizerStandardize(fit_label=True), StandardScaler),
        (NormalizerMinMaxScaler(-1, 2, fit_label=True), lambda: MinMaxScaler((-1, 2))),
    ],
)
def test_rows_go_from_raw_units_to_the_labels(path, normalizer, scaler):
    net = regression(normalizer=normalizer.fit(X, Y))
    net.feature_names = ["a", "b", "c"]
    expected = scaler().fit(Y).inverse_transform(net.output(scaler().fit_transform(X)))
    dl4py.save(net, path)
    assert inputs_of(path) == [("raw_input", "tensor(float)", ["batch", 3])]
    for _ in range(3):  # nothing is doubled
        assert_close(*run_file(path, {"raw_input": X}), expected)
        again = dl4py.load(path)
        assert (again.inputs, again.outputs, again.feature_names) == (["input"], ["out"], [*"abc"])
        assert repr(again.preprocessor) == repr(net.preprocessor)
        assert_close(again.output(X), net.output(X))
        assert_close(again.predict(X).values, expected)
        assert [x for x in again.variables if "hidden_" in x] == ["hidden_W", "hidden_b"]
        dl4py.save(again, path)


def test_without_preprocessing_the_graph_is_bare_and_dl4py_still_knows_the_normaliser(path):
    dl4py.save(net := regression(), path, preprocessing=False)
    assert_close(*run_file(path, {"input": X}), net.output(X))
    assert_close(dl4py.load(path).preprocessor(X), net.preprocessor(X))


@pytest.mark.parametrize("by_column", [False, True])
def test_a_table_stays_one_where_its_rows_are_folded_into_images(path, by_column):
    rows = RNG.normal(np.arange(12), 3, (7, 12)).astype("float32")
    fitted = rows if by_column else rows.reshape(7, 1, 3, 4)
    net = classifier(nn.InputType.convolutional(3, 4, 1), NormalizerStandardize().fit(fitted))
    net.feature_names = None if by_column else [f"pixel{i}" for i in range(12)]
    dl4py.convert(net, path)
    assert inputs_of(path) == [("raw_input", "tensor(float)", ["batch", 12])]
    scaled = StandardScaler().fit_transform(rows.reshape(-1, 12 if by_column else 1))
    assert_close(*run_file(path, {"raw_input": rows}), net.output(scaled.reshape(7, 1, 3, 4)))


def test_several_inputs_and_outputs_each_go_their_own_way(path):
    sd = dl4py.SameDiff()
    total = sd.placeholder("a", (None, 3)) + sd.placeholder("b", (None, 3))
    sd.set_outputs(sd.nn.tanh(total, name="y"), sd.math.square(total, name="z"))
    sd.preprocessor = data.MultiNormalizerHybrid(
        inputs={"b": NormalizerStandardize()}, outputs={"y": NormalizerMinMaxScaler()}
    ).fit({"a": X, "b": X}, {"y": X, "z": X})
    total = X[::-1] / 300 + StandardScaler().fit_transform(X)
    for model in sd, path:
        dl4py.convert(model, path)
        y, z = run_file(path, {"a": X[::-1] / 300, "raw_b": X})
        assert_close(y, MinMaxScaler().fit(X).inverse_transform(np.tanh(total)))
        assert_close(z, total**2)


@pytest.mark.parametrize("format", ["NCW", "NWC"])
def test_masked_steps_are_zeroed_also_after_saving_again(path, format):
    layers = [nn.Convolution1DLayer(n_out=2, kernel_size=3, convolution_mode="same")]
    layers += [nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3, format=format))
    x, mask = RNG.normal(9, 2, (4, 3, 3)).astype("float32"), np.tri(4, 3, dtype="float32")
    net.preprocessor = NormalizerStandardize().fit(x)
    for model in net, path:
        dl4py.convert(model, path)
        [found] = run_file(path, {"raw_input": x, "input/mask": mask})
        assert_close(found, net.output(net.preprocessor(x, mask), features_mask=mask))
        assert_close(*run_file(path, {"raw_input": x}), net.output(net.preprocessor(x)))


def test_a_graphs_declared_mask_is_no_feature(path):
    sd, x = dl4py.SameDiff(), RNG.normal(9, 2, (4, 3, 5)).astype("float32")
    steps, real = sd.placeholder("x", (None, 3, None)), sd.placeholder("real", (None, None))
    sd.set_outputs(sd.identity(steps, name="y"), sd.identity(real, name="z"))
    sd.training_config = TrainingConfig(
        updater=Sgd(0.1), features=["x"], features_masks=["real"], labels=[]
    )
    sd.preprocessor, mask = NormalizerStandardize().fit(x), np.tri(4, 5, dtype="float32")
    dl4py.save(sd, path)
    y, z = run_file(path, {"raw_x": x, "real": mask})
    assert_close(y, sd.preprocessor(x, mask))
    assert_close(z, mask)


def test_a_hidden_value_is_never_taken_for_labels(path):
    dl4py.save(net := regression(), path, outputs=["hidden", "out"])
    hidden, out = run_file(path, {"raw_input": X})
    assert np.abs(hidden).max() <= 1
    assert_close(out, net.preprocessor.revert_labels(net.output(net.preprocessor(X))))


@pytest.mark.parametrize(
    ("resizing", "largest", "mean"),
    [
        ({}, 2, 0.02),
        ({"interpolation": "bicubic"}, 3, 0.02),
        ({"interpolation": "nearest"}, 0, 0),
        ({"antialias": False}, 0, 0),
        ({"antialias": False, "rounded": False}, 1e-3, 1e-4),
    ],
)
@pytest.mark.parametrize(
    "geometry",
    [
        {"height": 24, "width": 40, "color": "BGR"},
        {"height": 47, "width": 47, "crop_fraction": 0.875, "format": "NHWC"},
        {"height": 31, "width": 20, "crop_fraction": 0.9, "crop_rounding": "down", "color": "L"},
        {"height": 32, "width": 25, "crop_fraction": 0.8, "keep_aspect_ratio": False},
        {"height": 21, "width": 34, "crop_fraction": 1.15},
    ],
)
def test_photos_of_any_size_are_resized_as_in_dl4py(path, resizing, largest, mean, geometry):
    preprocessor = ImagePreprocessor(**resizing, **geometry)
    dl4py.save(copying(preprocessor), path)
    session = session_of(path)
    found = np.concatenate([session.run(None, {"raw_x": x[None]})[0] for x in PHOTOS])
    gaps = np.abs(found - preprocessor(PHOTOS))
    assert gaps.max() <= largest
    # Older versions order the passes otherwise for tall images.
    assert gaps.mean() <= (mean if int(PIL.__version__.split(".")[0]) >= 13 else 5 * mean)


def test_a_grey_model_takes_one_channel_or_three(path):
    dl4py.save(copying(ImagePreprocessor(height=427, width=640, color="L")), path)
    grey = np.asarray(Image.fromarray(PHOTO).convert("L"))
    for image in PHOTO, grey[..., None]:
        np.testing.assert_array_equal(run_file(path, {"raw_x": image[None]})[0][0, 0], grey)


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
def test_an_image_model_takes_bytes_and_reopens_whole(path, format):
    statistics = {"scale": 1 / 255, "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.1)}
    preprocessor = ImagePreprocessor(height=7, width=9, format=format, **statistics)
    net = classifier(nn.InputType.convolutional(7, 9, 3, format=format), preprocessor)
    net.class_names, images = ["ant", "bee", "cat"], np.stack([PHOTO[:7, :9], PHOTO[-7:, -9:]])
    dl4py.save(net, path)
    shape = ["batch", "raw_height", "raw_width", 3]
    assert inputs_of(path) == [("raw_input", "tensor(uint8)", shape)]
    x = (images / 255 - statistics["mean"]) / statistics["std"]
    x = x if format == "NHWC" else x.transpose(0, 3, 1, 2)
    assert_close(*run_file(path, {"raw_input": images}), net.output(x))
    again = dl4py.load(path)
    assert (again.preprocessor, again.class_names) == (preprocessor, net.class_names)
    assert_close(again.output(x), net.output(x))


@pytest.mark.parametrize(
    ("normalizer", "type", "scaled"),
    [
        (data.ImagePreProcessingScaler(-1, 1), "convolutional", lambda x: x / 127.5 - 1),
        (data.ImagePreProcessingScaler(), "convolutional_flat", lambda x: x / 255),
        (data.VGG16ImagePreProcessor(), "convolutional", lambda x: x - [103.939, 116.779, 123.68]),
    ],
)
def test_dl4js_image_normalisers_get_bgr_from_rgb(path, normalizer, type, scaled):
    net, images = classifier(getattr(nn.InputType, type)(5, 6, 3), normalizer), PHOTO[None, :5, :6]
    x = scaled(images[..., ::-1]).transpose(0, 3, 1, 2)
    expected = net.output(x.reshape(1, -1) if "flat" in type else x)
    for model in net, path:
        dl4py.convert(model, path)
        assert_close(*run_file(path, {"raw_input": images}), expected)
        assert dl4py.load(path).preprocessor == normalizer
        assert image_preprocessor(dl4py.load(path)) == image_preprocessor(net)


def edited(path, edit):
    edit((model := onnx.load(path)).graph)
    onnx.save(model, path)


def zero_a_statistic(graph):
    tensor = graph.node[0].attribute[0].t
    tensor.raw_data = np.ones(3, "float32").tobytes()


def read_the_raw_input(graph):
    next(x for x in graph.node if "input" in x.input).input[0] = "raw_input"


def append_a_node(graph):
    graph.node.append(onnx.helper.make_node("Neg", ["out"], ["negated"]))
    graph.output[0].name = "negated"


@pytest.mark.parametrize("edit", [zero_a_statistic, read_the_raw_input, append_a_node])
def test_a_graph_that_a_tool_has_edited_opens_as_it_is(path, edit):
    dl4py.save(regression(), path)
    edited(path, edit)
    plain = dl4py.load(path)
    assert (plain.inputs, plain.preprocessor) == (["raw_input"], None)
    assert_close(plain.output(X), *run_file(path, {"raw_input": X}))
    dl4py.save(plain, path)
    assert dl4py.load(path).preprocessor is None


@pytest.mark.parametrize("resizing", [{}, {"interpolation": "nearest"}, {"antialias": False}])
def test_the_resize_opens_as_a_plain_graph_too(path, resizing):
    preprocessor = ImagePreprocessor(height=9, width=12, crop_fraction=0.8, **resizing)
    dl4py.save(copying(preprocessor), path)
    (model := onnx.load(path)).ClearField("metadata_props")
    onnx.save(model, path)
    np.testing.assert_allclose(dl4py.load(path).output(PHOTO[None]), preprocessor(PHOTO), atol=1)


def test_other_weights_keep_the_preprocessor(path):
    dl4py.save(net := regression(), path)
    edited(path, lambda graph: setattr(graph.initializer[0], "raw_data", bytes(48)))
    assert_close(dl4py.load(path).preprocessor(X), net.preprocessor(X))


def test_an_edited_graph_without_preprocessing_says_what_is_lost(path):
    dl4py.save(regression(), path, preprocessing=False)
    edited(path, append_a_node)
    with pytest.warns(PortabilityWarning, match="edited.*left out"):
        assert dl4py.load(path).preprocessor is None


@pytest.mark.parametrize("text", ["", "[]", '{"digest": 1}'])
def test_a_damaged_record_leaves_the_graph(path, text):
    dl4py.save(regression(), path)
    model = onnx.load(path)
    assert json.loads(model.metadata_props[0].value)["preprocessor"]
    model.metadata_props[0].value = text
    onnx.save(model, path)
    with pytest.warns(PortabilityWarning, match="left out"):
        assert dl4py.load(path).inputs == ["raw_input"]


class Clipping(NormalizerStandardize):
    def __call__(self, x):
        return super().__call__(x).clip(-1, 1)


@pytest.mark.parametrize("code", [np.log1p, Clipping().fit(X)])
def test_code_is_not_dropped_silently(path, code):
    net = regression(normalizer=code)
    with pytest.raises(UnsupportedError, match=r"is code.*preprocessing=False"):
        dl4py.save(net, path)
    assert not path.exists()
    dl4py.convert(net, path, preprocessing=False)
    assert dl4py.load(path).preprocessor is None


def test_a_preprocessor_that_is_missing_or_does_not_fit_is_named(path):
    net = classifier(nn.InputType.convolutional(7, 9, 3), None)
    with pytest.raises(ConfigurationError, match="preprocessor is None"):
        dl4py.save(net, path, preprocessing=True)
    net.preprocessor = ImagePreprocessor(height=7, width=9, color="L")
    with pytest.raises(ShapeError, match="input 'input': the preprocessor gives"):
        dl4py.save(net, path)


def test_batch_norm_keeps_its_decay_and_the_names_of_its_statistics(path):
    norm = nn.BatchNormalization(decay=0.625, use_log_std=False, name="norm")
    model = nn.MultiLayerNetwork([nn.DenseLayer(n_in=3, n_out=4), norm, nn.OutputLayer(n_out=2)])
    for _ in range(2):
        dl4py.save(model, path)
        [node] = [x for x in onnx.load(path).graph.node if x.op_type == "BatchNormalization"]
        assert node.input[3:] == ["norm_mean", "norm_var"]
        assert onnx.helper.get_node_attr_value(node, "momentum") == 0.625
        model = dl4py.load(path)


def test_a_model_without_a_preprocessor_still_reads_images_as_its_source(path):
    dl4py.save(classifier(nn.InputType.convolutional(5, 6, 3), None), path.with_suffix(".zip"))
    dl4py.save(source := dl4py.load(path.with_suffix(".zip")), path)
    assert image_preprocessor(dl4py.load(path), "unit") == image_preprocessor(source, "unit")


def test_a_model_that_scales_pixels_itself_takes_raw_images_on_request(path):
    sd, images = dl4py.SameDiff(), PHOTO[None, :5, :6]
    x = sd.placeholder("x", (None, 3, 5, 6)) / 255
    sd.cnn.conv2d(x, sd.var("w", RNG.normal(size=(2, 2, 3, 4)).astype("float32")), name="y")
    dl4py.save(sd, path)
    assert inputs_of(path)[0][0] == "x"
    dl4py.convert(sd, path, preprocessing=True)
    assert_close(*run_file(path, {"raw_x": images}), sd.output(images.transpose(0, 3, 1, 2)))
    assert dl4py.load(path).preprocessor == image_preprocessor(sd)


def test_a_classifier_of_masked_sequences_reopens_as_one(path):
    layers = [nn.LSTM(n_out=5, name="steps"), nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=4)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3))
    x, mask = RNG.normal(9, 2, (8, 3, 6)).astype("float32"), np.tri(8, 6, dtype="float32")
    net.preprocessor = NormalizerStandardize().fit(x)
    dl4py.save(net, path)
    assert_close(dl4py.load(path).predict(x).probabilities, net.predict(x).probabilities)
    tuned = dl4py.finetune(
        path, (x, np.arange(8) % 2), out=path, held_out=0, epochs=1, progress=False
    )
    assert_close(*run_file(path, {"raw_input": x}), tuned.predict(x).probabilities)
    dl4py.save(net, path, outputs=["steps", *net.outputs], preprocessing=False)
    expected = net.output({"input": x}, ["steps", *net.outputs], features_mask=mask)
    for found, name in zip(run_file(path, {"input": x, "input/mask": mask}), expected, strict=True):
        assert_close(found, expected[name])
