"""What .zip and .fb files hold for Java's sake leaves the model as it is.

The JVM's side is in interop/test_raw_input.py.
"""

import json
import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from support.archives import rewritten

import dl4py
from dl4py import data, nn
from dl4py.formats.dl4j.images import adopt_java_loader
from dl4py.train import Adam, TrainingConfig

pytestmark = pytest.mark.filterwarnings("error:.*NativeImageLoader")

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (4, 17, 23, 3), "uint8")
CROPPED = data.ImagePreprocessor(height=6, width=8, crop_fraction=0.8, mean=(9, 50, 200), std=[60])
AS_JAVA = replace(CROPPED, crop_fraction=None, antialias=False, color="BGR")


def cnn(*first, preprocessor=CROPPED):
    network = nn.MultiLayerNetwork(
        [*first, nn.OutputLayer(n_out=2)],
        input_type=nn.InputType.convolutional(6, 8, 3),
        updater=Adam(0.01),
    )
    network.set_params(RANDOM.uniform(-0.2, 0.2, network.num_params()))
    network.preprocessor = preprocessor
    return network


def entry(path, name):
    with zipfile.ZipFile(path) as archive:
        return archive.read(name) if name in archive.namelist() else None


@pytest.mark.parametrize(
    ("preprocessor", "cause"),
    [
        (CROPPED, "Pillow's resize and a crop"),
        (replace(AS_JAVA, crop_fraction=0.9), "with a crop"),
        (replace(AS_JAVA, color="RGB"), "ColorConversionTransform"),
        (replace(AS_JAVA, scale=-1), "Java code must make its own"),
    ],
)
def test_a_zip_says_when_java_would_differ(tmp_path, preprocessor, cause):
    network, path = cnn(preprocessor=preprocessor), tmp_path / "model.zip"
    with pytest.raises(dl4py.UnsupportedError, match=cause):
        dl4py.save(network, path, strict=True)
    assert not path.exists()
    with pytest.warns(dl4py.PortabilityWarning, match=cause):
        dl4py.save(network, path)
    assert dl4py.load(path).preprocessor == preprocessor
    dl4py.save(network, path, strict=True, preprocessing=False)
    assert dl4py.load(path).preprocessor == preprocessor
    assert not entry(path, "normalizer.bin")


def test_preprocessing_that_is_asked_for_is_never_left_out(tmp_path):
    with pytest.raises(dl4py.ConfigurationError, match="no preprocessor"):
        dl4py.save(cnn(preprocessor=None), tmp_path / "model.zip", preprocessing=True)


def test_a_normalizer_that_java_put_in_since_counts(tmp_path):
    ours, other = tmp_path / "ours.zip", tmp_path / "other.zip"
    dl4py.save(cnn(preprocessor=AS_JAVA), ours)
    dl4py.save(cnn(preprocessor=data.ImagePreProcessingScaler(-1, 1)), other)
    rewritten(ours, {"normalizer.bin": entry(other, "normalizer.bin")})
    assert dl4py.load(ours).preprocessor == data.ImagePreProcessingScaler(-1, 1)


@pytest.mark.parametrize(
    ("preprocessor", "version"), [(None, 1), (data.ImagePreProcessingScaler(), 1), (AS_JAVA, 2)]
)
def test_the_version_keeps_out_only_readers_that_would_misread(tmp_path, preprocessor, version):
    dl4py.save(cnn(preprocessor=preprocessor), path := tmp_path / "model.zip")
    assert json.loads(entry(path, "dl4py.json"))["version"] == version


def test_reordering_for_the_loader_keeps_the_answers():
    convolution = nn.ConvolutionLayer(n_out=3, kernel_size=2, activation="tanh")
    network = cnn(nn.BatchNormalization(), nn.ZeroPaddingLayer(padding=1), convolution)
    colors, answers = [], []
    for suffix in ".onnx", ".fb", ".zip":
        adopt_java_loader(network, suffix)
        colors.append((network.preprocessor.color, network.preprocessor.antialias))
        answers.append(network.output(network.preprocessor(PIXELS)))
    assert colors == [("RGB", True), ("RGB", False), ("BGR", False)]
    np.testing.assert_allclose(answers[2], answers[1], atol=1e-6)


def test_a_network_without_a_first_convolution_stays_rgb():
    adopt_java_loader(network := cnn(nn.DenseLayer(n_out=3)), ".zip")
    assert network.preprocessor.color == "RGB"


def regression(input="x", output="y"):
    sd = dl4py.SameDiff(seed=3)
    x, labels = sd.placeholder(input, (None, 3)), sd.placeholder("labels", (None, 2))
    y = sd.nn.dropout(x, keep=0.5) @ sd.var("w", RANDOM.normal(size=(3, 2)).astype("float32"))
    y.rename(output)
    sd.set_loss_variables(sd.mean((y - labels) ** 2))
    sd.set_outputs(output)
    sd.training_config = TrainingConfig(updater=Adam(0.1), features=[input], labels=["labels"])
    rows = dl4py.DataSet(*(RANDOM.normal(50, 9, (8, n)).astype("float32") for n in (3, 2)))
    sd.preprocessor = data.NormalizerStandardize(fit_label=True).fit(rows)
    return sd, sd.preprocessor(rows)


@pytest.mark.parametrize("names", [("x", "y"), ("x:0", "y:0"), ("x", "add")])
@pytest.mark.filterwarnings("ignore:.*(dropout|inference mode)")
def test_a_graph_comes_back_without_its_stages_and_trains_on_to_the_bit(tmp_path, names):
    sd, rows = regression(*names)
    sd.fit(rows, progress=False)
    dl4py.save(sd, path := tmp_path / "model.fb")
    dl4py.save(sd, plain := tmp_path / "plain.fb", preprocessing=False)
    assert b"raw_x" in path.read_bytes()
    assert b"raw_x" not in plain.read_bytes()
    again = dl4py.load(path)
    dl4py.save(again, tmp_path / "again.fb", preprocessing=False)
    dl4py.save(dl4py.load(plain), plain, preprocessing=False)
    assert (tmp_path / "again.fb").read_bytes() == plain.read_bytes()
    for model in sd, again:
        model.fit(rows, epochs=2, progress=False)
    np.testing.assert_array_equal(again["w"].eval(), sd["w"].eval())


def test_a_preprocessor_that_the_graph_cannot_hold_is_saved_beside_it(tmp_path):
    graph, path = cnn().to_samediff(), tmp_path / "model.fb"
    graph.preprocessor = replace(CROPPED, height=7)
    with pytest.raises(dl4py.UnsupportedError, match="Java must preprocess by itself"):
        dl4py.save(graph, path, strict=True)
    with warnings.catch_warnings(action="ignore"):
        dl4py.save(graph, path)
    assert dl4py.load(path).preprocessor == graph.preprocessor
