"""Images come out as from the loaders of Keras, DL4J and torchvision."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from torchvision import transforms
from torchvision.datasets.folder import pil_loader

from dl4py import ConfigurationError, nd4j
from dl4py.data import ImageFolder, ImagePreprocessor
from dl4py.data.dataset import Batches
from dl4py.data.images import LOADERS

PHOTO = Image.fromarray(load_sample_image("china.jpg")).crop((100, 100, 231, 197))
SIZES = [(16, 21), (70, 100), (97, 131), (200, 140), (1, 300)]


def reader(loader, size, **settings):
    settings = LOADERS[loader] | settings
    return ImagePreprocessor(height=size[0], width=size[1], format="NHWC", **settings)


def shape(color, hidden):
    image = Image.new("RGBA", (30, 20), (*hidden, 0))
    image.paste((*color, 255), (10, 5, 20, 15))
    return image


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    (root / "a").mkdir()
    PHOTO.save(root / "a/0.png")
    PHOTO.convert("L").save(root / "a/1.png")
    PHOTO.convert("P").save(root / "a/2.png")
    shape((255, 255, 255), (0, 0, 0)).save(root / "a/3.png")
    shape((200, 30, 30), (0, 90, 0)).save(root / "a/4.png")
    PHOTO.save(root / "a/5.bmp")
    return root


@pytest.mark.parametrize("size", SIZES)
def test_as_keras_reads_them(root, size):
    options = {"labels": None, "shuffle": False, "verbose": False}
    [expected] = keras.utils.image_dataset_from_directory(root, image_size=size, **options)
    found = reader("keras", size)(sorted(root.glob("a/*")))
    np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize("size", SIZES)
def test_as_torchvision_reads_them(root, size):
    paths = sorted(root.glob("a/*"))
    expected = [transforms.Resize(size)(pil_loader(path)) for path in paths]
    np.testing.assert_equal(reader("pillow", size)(paths), np.stack(expected))


def test_as_dl4j_read_a_photo(corpus):
    expected = nd4j.read_binary(
        corpus / "images/goldenretriever_rgb128_unnormalized_nchw_INDArray.bin"
    )
    found = reader("dl4j", (128, 128))(corpus / "images/goldenretriever.jpg")
    np.testing.assert_equal(found.transpose(0, 3, 1, 2), expected)


@pytest.mark.parametrize("loader", ["keras", "dl4j"])
def test_a_crop_without_antialiasing_is_the_centre_of_the_resized_image(loader):
    cropped = reader(loader, (20, 20), crop_fraction=0.8)
    whole = reader(loader, (25, 33))(PHOTO)
    np.testing.assert_allclose(cropped(PHOTO), whole[:, 2:22, 6:26], atol=1e-2)


@pytest.mark.parametrize("loader", ["keras", "dl4j"])
def test_augmentation_takes_the_same_parts_without_antialiasing(loader, tmp_path):
    across, down = np.meshgrid(np.linspace(0, 255, 90), np.linspace(0, 255, 70))
    (tmp_path / "a").mkdir()
    for number in range(12):
        ramps = np.dstack([across, down, down]).round().astype("uint8")
        Image.fromarray(ramps).save(tmp_path / f"a/{number}.bmp")

    def epoch(loader):
        options = {"flip": True, "crop": 0.3, "class_names": "a"}
        folder = ImageFolder(tmp_path, reader(loader, (40, 30)), **options)
        [share] = Batches(folder, None, 12).epoch(np.random.default_rng(0))
        return share.data.features

    np.testing.assert_allclose(epoch(loader), epoch("pillow"), atol=2)


@pytest.mark.parametrize("transparency", ["contrast", "drop"])
@pytest.mark.parametrize("hidden", [0, 255])
@pytest.mark.parametrize("color", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_no_shape_on_transparency_vanishes(mode, color, hidden, transparency, tmp_path):
    image = shape((color,) * 3, (hidden,) * 3)
    (image.quantize(2) if mode == "P" else image.convert(mode)).save(path := tmp_path / "a.png")
    [found] = reader("pillow", (20, 30), transparency=transparency)(path)
    assert (found[10, 15].tolist(), found[0, 0].tolist()) == ([color] * 3, [255 - color] * 3)


def test_other_shapes_lie_on_white_and_a_stored_model_keeps_white_for_all():
    preprocessor = ImagePreprocessor(height=20, width=30, format="NHWC")
    assert preprocessor(shape((200, 30, 30), (0, 90, 0)))[0, 0, 0].tolist() == [255] * 3
    released = replace(preprocessor, transparency="white")
    assert (released(shape((255, 255, 255), (0, 0, 0))) == 255).all()


@pytest.mark.parametrize(
    "settings", [{"antialias": False, "interpolation": "bicubic"}, {"rounded": False}, {"width": 0}]
)
def test_settings_that_no_loader_has_are_refused(settings):
    with pytest.raises(ConfigurationError, match=next(iter(settings))):
        ImagePreprocessor(**{"height": 4, "width": 4} | settings)
