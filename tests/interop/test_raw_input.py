"""From the same image file or CSV row, DL4J gives dl4py's answer."""

import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.java_answers import from_fb, from_zip
from support.jvm import JavaError

import dl4py
from dl4py import data, nn, zoo
from dl4py.formats.dl4j.images import adopt_java_loader
from dl4py.train import Adam, Sgd, TrainingConfig

pytestmark = pytest.mark.filterwarnings("error:.*NativeImageLoader")

HEIGHT, WIDTH = 12, 18
AS_JAVA = {"antialias": False, "transparency": "drop"}
IMAGENET = {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Larger and smaller than the model's, wide and tall, in colour and grey."""
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    turned = Image.Exif()
    turned[0x0112] = 6
    for name, shape, options in [
        ("wide.png", (37, 83, 3), {}),
        ("tall.jpg", (61, 29, 3), {}),
        ("small.png", (7, 9, 3), {}),
        ("fitting.bmp", (HEIGHT, WIDTH, 3), {}),
        ("grey.jpg", (30, 41), {}),
        ("turned.jpg", (33, 50, 3), {"exif": turned}),
        ("lossy.webp", (26, 31, 3), {}),
        ("plain.tif", (24, 36, 3), {}),
    ]:
        Image.fromarray(random.integers(0, 256, shape, "uint8")).save(folder / name, **options)
    return sorted(folder.iterdir())


def passing_on(**settings):
    """A network whose answer is the pixels that it was given."""
    images = data.ImagePreprocessor(height=HEIGHT, width=WIDTH, **settings)
    type = nn.InputType.convolutional(HEIGHT, WIDTH, len(images.color), format=images.format)
    graph = nn.GraphBuilder().add_input("input", type)
    graph.add_layer("output", nn.ActivationLayer(activation="identity"), "input")
    network = graph.set_outputs("output").build()
    network.preprocessor = images
    return network


def in_zip(jvm, path, preprocessor, images, **options):
    sizes = preprocessor.height, preprocessor.width, len(preprocessor.color)
    options |= {"sizes": sizes, "channels_last": preprocessor.format == "NHWC"}
    return np.concatenate(from_zip(jvm, path, "photo.jpg", images, **options))


def assert_same_pixels(found, preprocessor, images, off_by_one=0.0):
    """`off_by_one` is the share of pixels that may be rounded the other way."""
    level = preprocessor.scale / min(preprocessor.std)
    levels = np.abs(found - preprocessor(images)) / level
    assert levels.max() < 1.001
    assert np.mean(levels > 0.001) <= off_by_one


@pytest.mark.parametrize(
    ("settings", "java_class"),
    [
        ({"color": "BGR"}, "ImagePreProcessingScaler"),
        ({"color": "BGR", "scale": 2 / 255, "mean": [1]}, "ImagePreProcessingScaler"),
        ({"color": "BGR", **IMAGENET}, "NormalizerStandardize"),
        ({"color": "BGR", "format": "NHWC", **IMAGENET}, "NormalizerStandardize"),
        ({"color": "L", "mean": [33.3], "std": [78.6]}, "NormalizerStandardize"),
    ],
)
def test_a_zip_holds_the_arithmetic(jvm, tmp_path, images, settings, java_class):
    network, path = passing_on(**AS_JAVA, **settings), tmp_path / "model.zip"
    dl4py.save(network, path, strict=True)
    found = in_zip(jvm, path, network.preprocessor, images)
    assert_same_pixels(found, network.preprocessor, images, 0.002 * (settings["color"] == "L"))
    restored = f'ModelSerializer.restoreNormalizerFromFile(new File("{path}"))'
    assert jvm.evaluate(f"((Object) {restored}).getClass().getSimpleName()") == java_class
    assert dl4py.load(path).preprocessor == network.preprocessor


def test_a_normalizer_of_dl4j_stands_for_its_loader_too(jvm, tmp_path, images):
    network, path = passing_on(color="BGR"), tmp_path / "model.zip"
    network.preprocessor = data.ImagePreProcessingScaler()
    dl4py.save(network, path, strict=True)
    found = np.concatenate(from_zip(jvm, path, "photo.jpg", images, sizes=(HEIGHT, WIDTH, 3)))
    for model in network, dl4py.load(path):
        np.testing.assert_allclose(found, model.predict(images).values, atol=1e-6)


def test_the_java_in_the_warning_reads_rgb(jvm, tmp_path, images):
    network, path = passing_on(**AS_JAVA, **IMAGENET), tmp_path / "model.zip"
    with pytest.warns(dl4py.PortabilityWarning) as caught:
        dl4py.save(network, path)
    [extra] = re.findall(r"Loader\(height, width, 3(.*)\)\. ", str(caught[0].message))
    found = in_zip(jvm, path, network.preprocessor, images, loader_extra=extra)
    assert_same_pixels(found, network.preprocessor, images)


@pytest.mark.parametrize(
    "settings",
    [
        {**AS_JAVA, **IMAGENET},
        {**AS_JAVA, "color": "BGR", "format": "NHWC", "mean": (104, 117, 124)},
        {"antialias": False, "rounded": False, "format": "NHWC"},
        {"antialias": False, "crop_fraction": 0.8},
        {"crop_fraction": 0.875, "interpolation": "bicubic", **IMAGENET},
        {"crop_fraction": 0.9, "keep_aspect_ratio": False, "crop_rounding": "down"},
        {"crop_fraction": 1.2, "color": "BGR"},
        {"color": "L", "scale": 1 / 255},
        {"interpolation": "nearest"},
    ],
    ids=str,
)
def test_a_graph_reads_images_in_any_way(jvm, tmp_path, images, settings):
    network, path = passing_on(**settings), tmp_path / "model.fb"
    dl4py.save(network, path, strict=True)
    found = np.concatenate(from_fb(jvm, path, "photo.jpg", images, "raw_input", "output"))
    # Pillow rounds after each axis, and which it takes first depends on its version and the image.
    is_filtered = network.preprocessor.antialias and settings.get("interpolation") != "nearest"
    assert_same_pixels(found, network.preprocessor, images, 0.1 * is_filtered)


@pytest.mark.parametrize("build", [zoo.ResNet18, zoo.EfficientNetB0])
@pytest.mark.filterwarnings("ignore:.*DL4J predicts the same")
def test_the_zoo_is_reordered_for_the_loader(jvm, tmp_path, images, build):
    network, images = build(num_classes=3), images[-1:]
    rgb = replace(network.preprocessor, crop_fraction=None, interpolation="bilinear", **AS_JAVA)
    expected = network.output(rgb(images))
    adopt_java_loader(network, ".zip")
    dl4py.save(network, path := tmp_path / "model.zip")
    found = in_zip(jvm, path, network.preprocessor, images)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def regression(normalizer, format=None):
    """With data in units far from those of the network."""
    random = np.random.default_rng(0)
    x = (random.normal(size=(6, 5, 3) if format else (6, 3)) * [1, 30, 900] + 50).astype("float32")
    x = x.transpose(0, 2, 1) if format == "NCW" else x
    type = nn.InputType.recurrent(3, format=format) if format else nn.InputType.feed_forward(3)
    hidden = nn.LastTimeStep(nn.LSTM(n_out=4)) if format else nn.DenseLayer(n_out=4)
    graph = nn.GraphBuilder(updater=Adam()).add_input("input", type)
    graph.add_layer("hidden", hidden, "input")
    graph.add_layer("output", nn.OutputLayer(n_out=2, activation="identity", loss="mse"), "hidden")
    network = graph.set_outputs("output").build()
    network.preprocessor = normalizer
    normalizer.fit(x, (random.normal(size=(6, 2)) * [200, 3] + 1000).astype("float32"))
    return network, x, normalizer.revert_labels(network.output(normalizer(x)))


@pytest.mark.parametrize("suffix", [".zip", ".fb"])
@pytest.mark.parametrize("format", [None, "NCW", "NWC"])
@pytest.mark.parametrize("kind", [data.NormalizerStandardize, data.NormalizerMinMaxScaler])
def test_csv_files_give_the_labels_units(jvm, tmp_path, kind, format, suffix):
    network, x, expected = regression(kind(fit_label=True), format)
    tables = {None: [x], "NCW": x.swapaxes(1, -1), "NWC": x}[format]
    files = [tmp_path / f"{index}.csv" for index in range(len(tables))]
    for file, rows in zip(files, tables, strict=True):
        np.savetxt(file, rows, delimiter=",", header="a,b,c", comments="")
    path, name = tmp_path / f"model{suffix}", "steps.csv" if format else "rows.csv"
    if suffix == ".zip" and format == "NWC":
        with pytest.warns(dl4py.PortabilityWarning, match="permute"):
            dl4py.save(network, path)
    else:
        dl4py.save(network, path, updater=False)
    if suffix == ".zip":
        found = from_zip(jvm, path, name, files, channels_last=format == "NWC")
    else:
        found = from_fb(
            jvm, path, name, files, "raw_input", "output", channels_last=format == "NWC"
        )
    np.testing.assert_allclose(np.concatenate(found), expected, rtol=1e-5)


def test_a_graph_zeroes_masked_steps_and_leaves_the_mask_alone(jvm, tmp_path):
    sd = dl4py.SameDiff()
    x, mask = sd.placeholder("x:0", (None, 2, 4)), sd.placeholder("mask", (None, 4))
    (x + sd.expand_dims(mask, axis=1)).rename("y:0")
    sd.training_config = TrainingConfig(updater=Adam(), features=["x:0"], features_masks=["mask"])
    raw, real = np.arange(16, dtype="float32").reshape(2, 2, 4), np.tri(2, 4, 1, "float32")
    sd.preprocessor = scaler = data.NormalizerStandardize(fit_label=True).fit(raw, raw * 7)
    dl4py.save(sd, path := tmp_path / "model.fb")
    found = jvm.run_graph(path, {"raw_x:0": raw, "mask": real}, ["y:0"])["y:0"]
    expected = scaler.revert_labels(scaler(raw, real) + real[:, None])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_program_for_scaled_input_fails_until_the_graph_is_saved_without(jvm, tmp_path):
    network, x, _ = regression(data.NormalizerStandardize())
    path, scaled = tmp_path / "model.fb", network.preprocessor(x)
    batch = dl4py.DataSet(scaled, np.zeros((6, 2), "float32"))
    dl4py.save(network, path)
    with pytest.raises(JavaError, match="raw_input"):
        jvm.run_graph(path, {"input": scaled}, ["output"])
    with pytest.raises(JavaError, match="No training configuration"):
        jvm.fit_graph(path, tmp_path / "trained.fb", batch, 1)
    dl4py.save(network, path, preprocessing=False)
    found = jvm.run_graph(path, {"input": scaled}, ["output"])["output"]
    np.testing.assert_allclose(found, network.output(scaled), atol=1e-6)
    jvm.fit_graph(path, tmp_path / "trained.fb", batch, 1)


@pytest.mark.parametrize("fit_label", [False, True])
def test_java_trains_a_graph_on_raw_data(jvm, tmp_path, fit_label):
    network, x, y = regression(data.NormalizerStandardize(fit_label=fit_label))
    network = dl4py.TransferLearning(network).fine_tune_configuration(updater=Sgd(0.1)).build()
    y = (y + 50).astype("float32")
    dl4py.save(network, path := tmp_path / "model.fb", strict=True)
    found = jvm.evaluate(
        f"""var graph = SameDiff.load(new File("{path}"), true);
        graph.setTrainingConfig(org.nd4j.autodiff.samediff.TrainingConfig.builder()
            .updater(new Sgd(0.1)).dataSetFeatureMapping("raw_input")
            .dataSetLabelMapping("{"raw_" * fit_label}output/labels").build());
        graph.fit(new org.nd4j.linalg.dataset.DataSet(arrays[0], arrays[1]));
        return graph.output(Map.of("raw_input", arrays[0]), "output").get("output");""",
        x,
        y,
    )
    before = network.predict(x).values
    network.fit(network.preprocessor(dl4py.DataSet(x, y)), progress=False)
    np.testing.assert_allclose(found, network.predict(x).values, rtol=1e-4, atol=1e-5)
    assert not np.allclose(found, before, rtol=1e-3)


@pytest.mark.parametrize("kind", [data.NormalizerStandardize, data.NormalizerMinMaxScaler])
def test_java_reverts_labels_whose_statistics_are_doubles(jvm, tmp_path, kind):
    network, x, y = regression(kind(fit_label=True))
    network.preprocessor.fit(x.astype(float), y.astype(float) + 0.1)
    np.savetxt(csv := tmp_path / "t.csv", x, delimiter=",", header="a,b,c", comments="")
    dl4py.save(network, path := tmp_path / "model.zip")
    expected = network.predict(x).values
    np.testing.assert_allclose(from_zip(jvm, path, "rows.csv", [csv])[0], expected, rtol=1e-5)
    labels = (model.preprocessor.transform_labels(y) for model in (dl4py.load(path), network))
    np.testing.assert_array_equal(*labels)


def test_a_graph_that_java_saved_again_takes_raw_input(jvm, tmp_path):
    network, x, expected = regression(data.NormalizerStandardize(fit_label=True))
    dl4py.save(network, path := tmp_path / "model.fb", updater=False)
    jvm.evaluate(f'var f = new File("{path}"); SameDiff.load(f, false).save(f, false); return 0;')
    again = dl4py.load(path)
    assert again.preprocessor is None
    np.testing.assert_allclose(
        again.output({"raw_input": x}, ["output"])["output"], expected, rtol=1e-5
    )


@pytest.mark.parametrize(
    "scaler", ["ImagePreProcessingScaler()", "ImagePreProcessingScaler(-1, 1)"]
)
def test_finetuning_keeps_the_normalizer_of_dl4j(jvm, tmp_path, images, scaler):
    source, tuned = tmp_path / "source.zip", tmp_path / "tuned.zip"
    jvm.build(
        f"""new NeuralNetConfiguration.Builder().seed(1).list()
        .layer(new ConvolutionLayer.Builder(3, 3).nOut(4).activation(Activation.TANH).build())
        .layer(new OutputLayer.Builder().nOut(5).build())
        .setInputType(InputType.convolutional({HEIGHT}, {WIDTH}, 3)).build()"""
    ).save(source)
    jvm.evaluate(
        f'ModelSerializer.addNormalizerToModel(new File("{source}"), new {scaler}); return 0;'
    )
    for index, image in enumerate(images):
        (folder := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        (folder / image.name).write_bytes(image.read_bytes())
    model = dl4py.finetune(
        source, tmp_path / "photos", out=tuned, epochs=1, held_out=0, progress=False
    )
    with zipfile.ZipFile(source) as before, zipfile.ZipFile(tuned) as after:
        assert after.read("normalizer.bin") == before.read("normalizer.bin")
    found = in_zip(jvm, tuned, model.preprocessor, images)
    np.testing.assert_allclose(found, model.output(model.preprocessor(images)), atol=1e-5)
