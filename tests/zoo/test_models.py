"""Sizes, addresses and arguments. The numbers are compared with their sources elsewhere."""

from types import SimpleNamespace

import numpy as np
import pytest

import dl4py
from dl4py import ConfigurationError, UnsupportedError, zoo
from dl4py.nn.network import Network
from dl4py.train import Adam

# Keras stores 7 numbers for EfficientNet's scaling of the input, and our two layers store 24.
SCALING = 24 - 7
PUBLISHED = {
    # count_params() of keras.applications
    "EfficientNetB0": 5_330_571 + SCALING,
    "EfficientNetB1": 7_856_239 + SCALING,
    "EfficientNetB2": 9_177_569 + SCALING,
    "EfficientNetB3": 12_320_535 + SCALING,
    "EfficientNetB4": 19_466_823 + SCALING,
    "EfficientNetB5": 30_562_527 + SCALING,
    "EfficientNetB6": 43_265_143 + SCALING,
    "EfficientNetB7": 66_658_687 + SCALING,
    "MobileNetV1": 4_253_864,
    "ResNet50V2": 25_613_800,
    "VGG16": 138_357_544,
    # numParams() of DL4J's zoo
    "LeNet": 1_256_080,
    "TextGenerationLSTM": 850_223,
    "TinyYOLO": 15_867_885,
    "UNet": 31_032_837,
    # timm's parameters, and the statistics of its batch norms
    "ResNet18": 11_689_512 + 9_600,
    "ResNet50": 25_557_032 + 53_120,
}
WITH_WEIGHTS = {"ResNet18", "ResNet50"} | {name for name in PUBLISHED if "Efficient" in name}


@pytest.fixture
def undrawn(monkeypatch):
    """Networks know their layers and shapes, and hold no weights."""

    def initialize(network, assembly, *_):
        network._runner = SimpleNamespace(assembly=assembly)
        network._trainer = SimpleNamespace(variables=SimpleNamespace())

    monkeypatch.setattr(Network, "_initialize", initialize)
    monkeypatch.setattr(Network, "set_param", lambda *_: None)


@pytest.mark.parametrize("name", zoo.__all__)
def test_the_published_parameter_count(name, undrawn):
    if name in ("ResNet18", "ResNet50"):  # their addresses download
        network = getattr(zoo, name)()
    else:
        with pytest.warns(UserWarning, match="no trained weights"):
            network = dl4py.load(f"zoo:{name}")
    assert network.num_params() == PUBLISHED[name]


@pytest.mark.parametrize("name", ["mobilenet-v1", "MobileNet_V1"])
def test_spellings(name, undrawn):
    with pytest.warns(UserWarning, match="its own are random$"):
        assert "conv_dw_13" in dl4py.load(f"zoo:{name}").layers


@pytest.mark.parametrize("name", sorted(PUBLISHED.keys() - WITH_WEIGHTS))
def test_weights_that_do_not_exist_are_refused(name):
    with pytest.raises(UnsupportedError, match=f"no trained weights for {name},"):
        getattr(zoo, name)(pretrained=True)
    with pytest.raises(UnsupportedError, match=f"no trained weights for {name},"):
        dl4py.load(f"zoo:{name}-imagenet")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("TinyYOLO", {"num_classes": 0}, "num_classes must be a positive"),
        ("EfficientNetB0", {"num_classes": 2.5}, "num_classes must be a positive"),
        ("LeNet", {"input_shape": (28, 28)}, r"takes \(channels, height, width\)"),
        ("VGG16", {"input_shape": 224}, r"takes \(height, width, channels\)"),
        ("EfficientNetB1", {"input_shape": (None, None, 3)}, "as whole numbers"),
        ("EfficientNetB0", {"input_shape": (64, 64, 1), "pretrained": True}, "take 3 channels"),
        ("UNet", {"input_shape": (3, 100, 96)}, "multiples of 16"),
        ("MobileNetV1", {"alpha": 0}, "alpha must be at least"),
    ],
)
def test_bad_arguments(name, options, message):
    with pytest.raises(ConfigurationError, match=message):
        getattr(zoo, name)(**options)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("LeNet", (3, 20, 24)), ("VGG16", (32, 64, 1)), ("MobileNetV1", (40, 33, 3))],
)
def test_the_preprocessor_fits_the_input(name, shape, undrawn):
    network = getattr(zoo, name)(input_shape=shape)
    assert network.preprocessor(np.zeros((50, 60, 3), "uint8")).shape == (1, *shape)


def pictures(*shape):
    return np.random.default_rng(0).uniform(size=shape).astype("float32")


def one_object():
    labels = np.zeros((2, 4 + 3, 2, 3), "float32")
    labels[:, :, 1, 2] = 2.1, 1.2, 2.9, 1.7, 0, 1, 0
    return labels


def case(name, x, y, **options):
    return pytest.param(name, x, y, options, id=name)


CHARACTERS = np.eye(5, dtype="float32")[np.arange(62).reshape(2, 31) % 5].transpose(0, 2, 1)
PIXEL_CLASSES = np.eye(3, dtype="float32")[np.zeros((1, 16, 32), int)].transpose(0, 3, 1, 2)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "x", "y", "options"),
    [
        case("LeNet", pictures(2, 1, 28, 28), [0, 2]),
        case(
            "MobileNetV1",
            pictures(3, 40, 64, 3),
            [0, 2, 1],
            alpha=0.25,
            input_shape=(None, None, 3),
        ),
        # The first steps of DL4J's RmsProp overshoot, for longer than this test runs.
        case(
            "TextGenerationLSTM",
            CHARACTERS[..., :-1],
            CHARACTERS[..., 1:],
            num_classes=5,
            updater=Adam(1e-3),
        ),
        case("TinyYOLO", pictures(2, 3, 64, 96), one_object(), input_shape=(3, None, None)),
        case("UNet", pictures(1, 1, 16, 32), PIXEL_CLASSES, input_shape=(1, None, None)),
    ],
)
def test_it_learns(name, x, y, options):
    network = getattr(zoo, name)(**{"num_classes": 3} | options)
    first, *later = network.fit([(x, np.asarray(y))] * 6, progress=False).scores
    assert min(later) < first
