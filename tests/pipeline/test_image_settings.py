"""The scaling, the size and the channel order come from the model, or are asked for."""

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from support.archives import as_java_writes
from support.onnx_text import loaded

import dl4py
from dl4py import DataError, nn
from dl4py.data import ImagePreProcessingScaler, ImagePreprocessor, NormalizerStandardize
from dl4py.jobs.feeds import read_feeds
from dl4py.pipeline.images import UnknownPixels, candidates, image_preprocessor

L = keras.layers
PHOTO = Image.fromarray(load_sample_image("china.jpg")).crop((100, 100, 231, 197))
RED = Image.new("RGB", (9, 7), "red")


def conv(kernel=3, **settings):
    return nn.ConvolutionLayer(n_out=2, kernel_size=kernel, **settings)


POOL = nn.SubsamplingLayer(kernel_size=2, stride=2)


def from_java(folder, layers, size=(16, 16), normalizer=None, format="NCHW"):
    """A zip with only what DL4J writes."""
    type = nn.InputType.convolutional(*size, 3, format=format)
    network = nn.MultiLayerNetwork([*layers, nn.OutputLayer(n_out=2)], input_type=type)
    network.preprocessor = normalizer
    dl4py.save(network, folder / "ours.zip", preprocessing=False)
    return dl4py.load(as_java_writes(network, folder / "m.zip"))


@pytest.mark.parametrize(
    ("layers", "size"),
    [
        ([conv(), POOL], (16, 16)),
        ([conv(), POOL, conv(), POOL], (16, 32)),
        ([conv(5), POOL, conv(5), POOL], (28, 64)),
        ([conv(), POOL, conv(), POOL], (28, 28)),
        ([conv(stride=2, convolution_mode="same")] * 3, (64, 224)),
        ([conv((1, 4))], (13, 301)),
    ],
)
@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
def test_a_dl4j_zip_gives_its_size_its_scaling_and_bgr(layers, size, format, tmp_path):
    model = from_java(tmp_path, layers, size, ImagePreProcessingScaler(-1, 1), format)
    found = image_preprocessor(model)
    assert (found.height, found.width, found.antialias, found.rounded) == (*size, False, True)
    x = found(RED)
    np.testing.assert_allclose(x.mean((2, 3) if format == "NCHW" else (1, 2)), [[-1, -1, 1]])
    assert model.output(x).shape == (1, 2)


def test_a_dl4j_zip_without_a_normaliser_asks_and_still_gets_bgr(tmp_path):
    model = from_java(tmp_path, [conv(), POOL])
    with pytest.raises(
        UnknownPixels, match=r"how its pixels were scaled in training\. Pass pixels="
    ):
        image_preprocessor(model)
    assert image_preprocessor(model, "unit")(RED)[0, :, 0, 0].tolist() == [0, 0, 1]
    assert next(iter(candidates(model))) == "pixels='unit'"
    assert image_preprocessor(dl4py.load(tmp_path / "ours.zip"), "unit").color == "RGB"


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
def test_a_check_can_be_fed_a_size_that_fits(format, tmp_path):
    model = from_java(tmp_path, [conv(), POOL], (16, 24), format=format)
    expected = (3, 16, 24) if format == "NCHW" else (16, 24, 3)
    assert read_feeds(model, ["input"], None)["input"].shape[1:] == expected


def test_a_size_that_the_layers_leave_open_is_asked_for(tmp_path):
    model = from_java(tmp_path, [conv(), POOL, conv(), POOL], (40, 40), ImagePreProcessingScaler())
    with pytest.raises(UnknownPixels, match=r"fit 38 to 41 and 38 to 41\)\. Pass size=") as error:
        image_preprocessor(model)
    assert error.value.missing == ("size",)
    assert list(candidates(model)) == ["size=(40, 40)"]
    assert image_preprocessor(model, size=(39, 41)).width == 41
    with pytest.raises(dl4py.Dl4pyError, match=r"size=\(224, 224\): "):
        image_preprocessor(model, size=(224, 224))


def test_a_model_for_any_size_gets_none_by_itself(tmp_path):
    model = from_java(tmp_path, [conv(40), nn.GlobalPoolingLayer()], (64, 64))
    with pytest.raises(UnknownPixels, match=r"Pass pixels=.*, and size=") as error:
        image_preprocessor(model)
    assert error.value.missing == ("pixels", "size")
    assert [x.height for x in candidates(model, pixels="raw").values()] == [224, 96]
    assert len(candidates(model, size=(50, 60))) == 5
    assert list(candidates(model, "raw", (50, 60))) == [""]


@pytest.mark.parametrize("unit", [1, 255])
def test_a_normaliser_shows_the_range_that_it_was_fitted_to(unit, tmp_path):
    x = np.asarray(PHOTO.crop((0, 0, 16, 16)))[None, ..., ::-1].transpose(0, 3, 1, 2) / unit
    normalizer = NormalizerStandardize().fit(x)
    found = image_preprocessor(from_java(tmp_path, [conv()], normalizer=normalizer))
    np.testing.assert_allclose(found(PHOTO.crop((0, 0, 16, 16))), normalizer(x), atol=1e-3)


def test_options_overrule_a_stored_preprocessor_as_far_as_the_model_allows():
    type = nn.InputType.convolutional(6, 9, 3)
    model = nn.MultiLayerNetwork([nn.OutputLayer(n_out=2)], input_type=type)
    model.preprocessor = ImagePreprocessor(height=6, width=9, color="BGR", mean=(1, 2, 3))
    assert image_preprocessor(model) is model.preprocessor
    assert image_preprocessor(model, "signed")(RED)[0, :, 0, 0].tolist() == [1, -1, -1]
    with pytest.raises(DataError, match=r"size=\(9, 6\): the model takes images of 6 × 9"):
        image_preprocessor(model, size=(9, 6))
    with pytest.raises(dl4py.ConfigurationError, match="height, width"):
        image_preprocessor(model, size=224)


def from_keras(folder, start, shape=(12, 10, 3)):
    keras.utils.set_random_seed(0)
    x = keras.Input(shape)
    model = keras.Model(x, L.GlobalMaxPooling2D()(L.Conv2D(4, 3)(start(x))))
    model.save(folder / "m.keras")
    return model, dl4py.load(folder / "m.keras")


def nested(*layers):
    return keras.Sequential([keras.Sequential(layers)])


def norm(means):
    def start(x):
        y = (layer := L.BatchNormalization())(x)
        layer.set_weights([np.ones(3), np.zeros(3), np.array(means), np.full(3, 60**2)])
        return y

    return start


PROOFS = {
    "unit": lambda x: L.Rescaling(1 / 255)(x),
    "signed": keras.applications.mobilenet_v2.preprocess_input,
    "caffe": keras.applications.vgg16.preprocess_input,
    "adapted": lambda x: L.Normalization(mean=[120, 110, 90], variance=[3e3, 4e3, 5e3])(x),
    "norm": norm([120, 110, 90]),
    "before a norm": lambda x: L.BatchNormalization()(L.Rescaling(1 / 255)(x)),
    "nested": lambda x: nested(L.RandomFlip(), L.RandomZoom(0.1), L.Rescaling(1 / 127.5, -1))(x),
}


@pytest.mark.parametrize("name", PROOFS)
def test_a_keras_model_that_scales_for_itself_gets_its_loaders_pixels(name, tmp_path):
    source, model = from_keras(tmp_path, PROOFS[name])
    (tmp_path / "photos").mkdir()
    PHOTO.save(path := tmp_path / "photos/0.png")
    [x] = keras.utils.image_dataset_from_directory(path.parent, None, image_size=(12, 10))
    found = model.output(image_preprocessor(model)(path))
    np.testing.assert_allclose(found, source(x, training=False), rtol=1e-4, atol=1e-4)


NO_PROOFS = {
    "nothing": lambda x: x,
    "from 0…1": lambda x: L.Rescaling(2, -1)(x),
    "there and back": lambda x: L.Rescaling(1 / 255)(L.Rescaling(255)(x)),
    "untrained norm": lambda x: L.BatchNormalization()(x),
    "centred": lambda x: L.Normalization(mean=[2, -1, 0], variance=[3e3, 4e3, 5e3])(x),
    "from centred": lambda x: L.Rescaling(0.017)(x),
    "norm of centred": norm([16, -87, -4]),
    "norm of bright and centred": norm([30, 25, 20]),
    "too late": lambda x: L.Rescaling(1 / 255)(L.Conv2D(3, 1)(x)),
    "one branch": lambda x: L.Concatenate()([L.Conv2D(3, 1)(x), L.Rescaling(1 / 255)(x)]),
}


@pytest.mark.parametrize("name", NO_PROOFS)
def test_other_first_layers_prove_nothing(name, tmp_path):
    with pytest.raises(UnknownPixels) as error:
        image_preprocessor(from_keras(tmp_path, NO_PROOFS[name])[1])
    assert error.value.missing == ("pixels",)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 1e-4),
        ({"interpolation": "nearest"}, 1e-6),
        ({"antialias": True}, 1e-2),
        ({"antialias": True, "interpolation": "bicubic"}, 1e-2),
    ],
)
def test_a_resizing_layer_gives_the_size_and_the_filter(settings, tolerance, tmp_path):
    start = nested(L.Resizing(12, 10, **settings), L.Rescaling(1 / 255))
    source, model = from_keras(tmp_path, start, (None, None, 3))
    x = image_preprocessor(model)(PHOTO)
    assert x.shape == (1, 12, 10, 3)
    assert image_preprocessor(model, size=(12, 10)) == image_preprocessor(model)
    expected = source(np.asarray(PHOTO, "float32")[None])
    np.testing.assert_allclose(model.output(x), expected, atol=tolerance)


def test_upsampling_gives_no_size(tmp_path):
    _, model = from_keras(tmp_path, L.UpSampling2D(interpolation="bilinear"), (None, None, 3))
    with pytest.raises(UnknownPixels, match="how large"):
        image_preprocessor(model, "unit")


def graph(folder, input, start, mean="1, 2, 3"):
    text = f"""g ({input} x) => (float[] y) <
        float[3, 1, 1] mean = {{{mean}}}, float most = {{255}}, float[1, 3, 1, 1] w = {{1, 2, 4}}
    > {{ {start} y = Conv(z, w) }}"""
    return loaded(text, folder)


@pytest.mark.parametrize(
    ("input", "start", "mean", "expected"),
    [
        ("float[2, 3, 4, 5]", "z = Div(x, most)", "0, 0, 0", 1),
        ("float[n, 3, 4, 5]", "z = Sub(x, mean)", "124, 117, 104", 255 - 124 - 234 - 416),
        ("float[n, 3, 4, 5]", "z = Sub(x, mean)", "104, 117, 123", 1020 - 104 - 234 - 492),
        ("uint8[n, 4, 5, 3]", "f = Cast<to=1>(x) z = Transpose<perm=[0,3,1,2]>(f)", "0, 0, 0", 255),
    ],
)
def test_arithmetic_at_the_start_of_a_graph(input, start, mean, expected, tmp_path):
    model = graph(tmp_path, input, start, mean)
    found = image_preprocessor(model)
    assert found.antialias
    np.testing.assert_allclose(model.output({"x": found([RED] * 2)})["y"], expected, 1e-6)


def test_a_graph_with_free_channels_has_those_of_its_first_convolution(tmp_path):
    found = image_preprocessor(graph(tmp_path, "float[n, c, h, w]", "z = Relu(x)"), "unit", (4, 5))
    assert found(RED).shape == (1, 3, 4, 5)
