"""However images come, and whichever file holds the model, its first layer gets the same pixels."""

import json

import keras
import numpy as np
import pytest
from PIL import Image
from support.archives import as_java_writes, entries, rewritten
from support.small_models import run_onnx
from typer.testing import CliRunner

import dl4py
from dl4py import DataError, PortabilityWarning, UnsupportedError, nn
from dl4py.cli.app import app
from dl4py.data import (
    ImageFolder,
    ImagePreProcessingScaler,
    ImagePreprocessor,
    NormalizerMinMaxScaler,
    NormalizerStandardize,
)
from dl4py.errors import Note

RGB = np.random.default_rng(0).integers(256, size=(5, 6, 8, 3), dtype="uint8")
PILLOW = [*map(Image.fromarray, RGB)]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def cnn(preprocessor=None, format="NHWC", size=(6, 8), pools=0):
    pool = nn.SubsamplingLayer(kernel_size=2, stride=2)
    layers = [nn.ConvolutionLayer(n_out=2, kernel_size=3, padding=1), *[pool] * pools]
    type = nn.InputType.convolutional(*size, 3, format=format)
    net = nn.MultiLayerNetwork([*layers, nn.OutputLayer(n_out=3)], input_type=type, seed=0)
    net.preprocessor = preprocessor
    net.fit(laid_out(np.zeros((1, *size, 3)), format), [0], progress=False)
    return net


def laid_out(x, format):
    return x if format == "NHWC" else np.moveaxis(x, -1, 1)


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("kind", [ImagePreProcessingScaler, NormalizerStandardize])
@pytest.mark.filterwarnings("ignore:.*scale along axis 1")
@pytest.mark.parametrize("from_java", [False, True])
def test_a_normaliser_gets_the_channel_order_of_the_models_author(kind, format, from_java):
    x = laid_out(RGB[..., ::-1] if from_java else RGB, format).astype("float32")
    net = cnn(kind(format=format).fit(x) if kind is NormalizerStandardize else kind(), format)
    expected = net.output(net.preprocessor(x))
    net = dl4py.load(as_java_writes(net, "java.zip")) if from_java else net
    dl4py.convert(net, "m.onnx", strict=True)
    for path in "m.fb", "m.zip":
        dl4py.convert(net, path, preprocessing=None if from_java else False)
    assert_close(*run_onnx("m.onnx", {"raw_input": RGB}), expected)
    for model in net, *map(dl4py.load, ["m.onnx", "m.fb", "m.zip"]):
        for raw in PILLOW, RGB, [*RGB], np.moveaxis(RGB, -1, 1):
            assert_close(model.predict(raw).values, expected)
        assert_close(model.predict(RGB[0]).values, expected[:1])


def test_a_released_zip_keeps_giving_its_normaliser_bgr():
    dl4py.save(net := cnn(ImagePreProcessingScaler()), "old.zip", preprocessing=False)
    stored = json.loads(entries("old.zip")["dl4py.json"])
    del stored["image_loader"], stored["image_bgr"]
    dl4py.save(dl4py.load(rewritten("old.zip", {"dl4py.json": stored})), "new.zip", strict=True)
    for path in "old.zip", "new.zip":
        assert_close(dl4py.load(path).predict(PILLOW).values, net.output(RGB[..., ::-1] / 255))


def test_arrays_that_are_no_pixels_stay_floats_in_onnx():
    fields = np.float32(RGB - 500.5)
    net = cnn(NormalizerStandardize(format="NHWC").fit(fields))
    dl4py.save(net, "m.onnx")
    assert_close(*run_onnx("m.onnx", {"raw_input": fields}), net.predict(fields).values)


@pytest.mark.parametrize("kind", [NormalizerStandardize, NormalizerMinMaxScaler])
def test_bytes_reach_a_normaliser_in_the_range_that_it_was_fitted_to(kind):
    net = cnn(kind(format="NHWC").fit(RGB / 255))
    for raw in RGB, PILLOW, RGB / 255:
        assert_close(net.predict(raw).values, net.output(net.preprocessor(RGB / 255)))


def test_bytes_in_a_file_are_not_taken_for_the_first_layers_input():
    net = cnn()
    np.save("x.npy", RGB)
    with pytest.raises(DataError, match="Pass pixels="):
        net.predict("x.npy")
    assert_close(net.predict("x.npy", pixels="unit").values, net.output(RGB / 255))


def test_floats_in_a_file_are_scaled_once():
    net = cnn(ImagePreprocessor(height=6, width=8, format="NHWC", scale=1 / 255))
    for x in RGB.astype("float32"), RGB.astype("int64"), RGB / 255:
        np.save("x.npy", x)
        assert_close(net.predict("x.npy").values, net.output(RGB / 255))
    np.save("x.npy", RGB * 0.99)
    with pytest.raises(DataError, match=r"x\.npy: .*whole numbers"):
        net.predict("x.npy")


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
def test_one_image_gets_one_answer(format):
    own = ImagePreprocessor(height=6, width=8, format=format, scale=1 / 255)
    for net in cnn(own, format), cnn(ImagePreProcessingScaler(), format):
        expected = net.output(laid_out(RGB[:1], format) / 255)
        for image in RGB[0], np.moveaxis(RGB[0], -1, 0), laid_out(RGB, format)[0].astype(float):
            np.save("x.npy", image)
            assert_close(net.predict(image).values, expected)
            assert_close(net.predict("x.npy").values, expected)
        assert len(net.predict(RGB[..., 0])) == 5


def test_a_function_of_arrays_is_not_applied_to_images():
    with pytest.raises(DataError, match="is a function of arrays"):
        cnn(np.sqrt).predict(PILLOW)


def photos(side):
    return np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype="uint8")


@pytest.mark.parametrize(("side", "pools"), [(50, 2), (75, 3), (100, 3), (150, 5), (30, 2)])
def test_of_the_sizes_that_fit_a_dl4j_zip_it_is_the_images_own(side, pools):
    net = cnn(ImagePreProcessingScaler(), "NCHW", (side, side), pools)
    expected = net.output(laid_out(photos(side)[..., ::-1], "NCHW") / 255)
    model = dl4py.load(as_java_writes(net, "java.zip"))
    assert_close(model.predict([*map(Image.fromarray, photos(side))]).values, expected)


def test_a_size_in_doubt_is_asked_for_and_never_saved():
    net = cnn(ImagePreProcessingScaler(), "NCHW", (100, 100), 3)
    x = laid_out(photos(100)[..., ::-1], "NCHW")
    model = dl4py.load(as_java_writes(net, "java.zip"))
    for ask in (
        lambda: model.predict(PILLOW),
        lambda: dl4py.convert(model, "m.onnx"),
        lambda: dl4py.finetune(model, (PILLOW, [0, 1, 0, 1, 0])),
    ):
        with pytest.raises(DataError, match=r"fit 96 to 103 and 96 to 103\)\. Pass size="):
            ask()
    dl4py.convert(model, "m.fb")
    dl4py.convert(model, "bare.onnx", preprocessing=False)
    for path in "m.fb", "bare.onnx":
        with pytest.raises(DataError, match="Pass size="):
            dl4py.load(path).predict(PILLOW)
    result = CliRunner().invoke(app, ["convert", "java.zip", "m.onnx", "--size", "100"])
    assert result.exit_code == 0, result.output
    assert_close(*run_onnx("m.onnx", {"raw_input": photos(100)}), net.output(x / 255))


@pytest.mark.parametrize("name", ["m.zip", "m.fb", "m.onnx"])
def test_a_config_beside_our_own_file_is_not_meant_for_it(name, tmp_path):
    config = {"size": {"height": 6, "width": 8}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    dl4py.save(cnn(), name)
    assert dl4py.load(name).preprocessor is None


def rescaling(size):
    layers = keras.layers
    start = [keras.Input((*size, 3)), layers.Rescaling(1 / 255)]
    keras.Sequential([*start, layers.Conv2D(4, 3), layers.GlobalMaxPooling2D()]).save("m.keras")
    return dl4py.load("m.keras")


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: rescaling((6, 8)), "m.zip"),
        (lambda: rescaling((None, None)), "m.zip"),
        (lambda: rescaling((None, None)), "m.fb"),
        (lambda: cnn(ImagePreProcessingScaler(), "NCHW"), "m.zip"),
    ],
)
def test_a_file_that_wants_rgb_says_so_to_java(make, name):
    model = make()
    with pytest.raises(UnsupportedError, match="ColorConversionTransform"):
        dl4py.save(model, name, strict=True)
    with pytest.warns(PortabilityWarning, match="ColorConversionTransform"):
        dl4py.save(model, name)
    dl4py.save(model, name, strict=True, preprocessing=False)


def test_a_graph_for_java_reads_images_as_the_first_layers_imply(tmp_path):
    model = rescaling((6, 8))
    dl4py.convert(model, "m.fb", strict=True)
    assert f"raw_{model.inputs[0]}".encode() in (tmp_path / "m.fb").read_bytes()
    expected = keras.models.load_model("m.keras")(RGB.astype("float32"))
    assert_close(dl4py.load("m.fb").predict(PILLOW).values, expected)


def test_a_keras_model_that_java_saved_again_still_gets_rgb():
    model = rescaling((6, 8))
    again = dl4py.load(as_java_writes(model, "java.zip"))
    assert_close(again.predict(PILLOW, size=(6, 8)).values, model.output(RGB))


@pytest.mark.parametrize("pixels", ["unit", "imagenet"])
def test_pixels_keep_the_order_that_the_weights_were_given_for_java(pixels):
    data = PILLOW * 2, [0, 1] * 5
    dl4py.finetune(cnn(None, "NCHW"), data, out="m.zip", pixels=pixels, epochs=1, held_out=0)
    tuned = dl4py.load("m.zip")
    assert tuned.preprocessor.color == "BGR"
    assert_close(tuned.predict(PILLOW, pixels=pixels).values, tuned.predict(PILLOW).values)


def test_weights_that_were_not_trained_here_get_dl4js_order():
    net = nn.MultiLayerNetwork(
        [nn.OutputLayer(n_out=2)], input_type=nn.InputType.convolutional(6, 8, 3, format="NHWC")
    )
    net.preprocessor = ImagePreProcessingScaler()
    assert_close(net.predict(PILLOW).values, net.output(RGB[..., ::-1] / 255))


@pytest.mark.parametrize("name", ["m.onnx", "m.fb"])
def test_a_flat_network_takes_images_also_as_a_graph(name, tmp_path):
    layers = [nn.DenseLayer(n_out=4), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional_flat(6, 8, 1))
    net.preprocessor = ImagePreProcessingScaler()
    for at, image in enumerate(RGB[..., 0]):
        (tmp_path / f"photos/{at % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{at % 2}/{at}.png")
    dl4py.convert(net, name)
    expected = net.output(RGB[[0, 2, 4, 1, 3], ..., 0].reshape(5, -1) / 255)
    assert_close(dl4py.load(name).predict("photos").values, expected)
    tuned = dl4py.finetune(name, "photos", out=f"tuned-{name}", epochs=1, held_out=0)
    again = dl4py.load(f"tuned-{name}")
    assert_close(again.predict("photos").values, tuned.predict("photos").values)
    folder = ImageFolder("photos", again.image_preprocessor())
    assert again.evaluate(folder).accuracy == tuned.evaluate(folder).accuracy


def test_a_bare_export_keeps_the_size_that_the_layers_fit():
    net = cnn(None, "NCHW", (16, 16), 1)
    dl4py.convert(as_java_writes(net, "java.zip"), "m.onnx")
    found = dl4py.load("m.onnx").image_preprocessor(pixels="unit")
    assert (found.height, found.width, found.color) == (16, 16, "BGR")


def test_convert_takes_what_the_model_does_not_say_and_an_image_to_check():
    PILLOW[0].save("a.png")
    dl4py.convert(net := cnn(), "m.onnx", pixels="signed", input="a.png")
    assert net.preprocessor is None
    assert_close(*run_onnx("m.onnx", {"raw_input": RGB}), net.output(RGB / 127.5 - 1))


def test_scaling_twice_is_noted():
    with pytest.warns(Note, match="scales them twice"):
        rescaling((6, 8)).predict(PILLOW, pixels="unit")


def test_a_model_that_resizes_for_itself_is_tuned_into_a_graph_that_java_opens():
    layers = keras.layers
    start = [keras.Input((None, None, 3)), layers.Resizing(6, 8), layers.Rescaling(1 / 255)]
    end = [layers.Conv2D(4, 3), layers.GlobalMaxPooling2D(), layers.Dense(2, "softmax")]
    keras.Sequential([*start, *end]).save("m.keras")
    tuned = dl4py.finetune("m.keras", (PILLOW * 2, [0, 1] * 5), out="m.fb", epochs=1, held_out=0)
    dl4py.convert(tuned, "m.fb", strict=True)
    assert_close(dl4py.load("m.fb").predict(PILLOW).values, tuned.predict(PILLOW).values)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (RGB[0, ..., 0].astype("uint16") * 257, "16 bits"),
        (np.dstack([RGB[0] * 0, (RGB[0, ..., 0] > 128) * np.uint8(255)]), "transparency"),
    ],
)
def test_finetune_for_java_names_an_image_that_java_reads_otherwise(pixels, cause, tmp_path):
    for at, image in enumerate([*PILLOW[:3], Image.fromarray(pixels)]):
        (tmp_path / f"photos/{at % 2}").mkdir(parents=True, exist_ok=True)
        image.save(f"photos/{at % 2}/{at}.png")
    with pytest.warns(PortabilityWarning, match=rf"3\.png .*{cause}"):
        dl4py.finetune(cnn(), "photos", out="m.zip", pixels="unit", epochs=1, held_out=0)
