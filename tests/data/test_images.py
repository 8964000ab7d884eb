import numpy as np
import pytest
from PIL import Image
from support.digits import write_digit_folder

from dl4py import DataError
from dl4py.data import ImageFolder, ImagePreprocessor
from dl4py.data.dataset import Batches

GREY = np.random.default_rng(0).integers(256, size=(6, 9), dtype="uint8")
AS_IS = ImagePreprocessor(height=6, width=9, format="NHWC")


def rotated_with_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).rotate(90, expand=True).save(path, exif=exif)


WRITERS = {
    "grey.png": Image.fromarray(GREY).save,
    "rgba.png": Image.fromarray(GREY).convert("RGBA").save,
    "palette.gif": Image.fromarray(GREY).convert("P").save,
    "cmyk.tif": Image.fromarray(GREY).convert("CMYK").save,
    "deep.png": Image.fromarray(GREY.astype("uint16") * 257).save,
    "turned.png": rotated_with_exif,
}


@pytest.mark.parametrize("name", WRITERS)
def test_however_a_picture_is_stored_its_pixels_are_the_same(name, tmp_path):
    WRITERS[name](tmp_path / name)
    np.testing.assert_equal(AS_IS(tmp_path / name), np.dstack([GREY] * 3)[None])


def test_transparency_shows_white():
    assert (AS_IS(Image.new("RGBA", (9, 6), (0, 0, 0, 0))) == 255).all()


def test_scaling_follows_the_channel_order_and_the_format():
    settings = {"color": "BGR", "scale": 0.5, "mean": (1, 2, 3), "std": 2}
    batch = ImagePreprocessor(height=2, width=4, **settings)(
        [Image.new("RGB", (7, 7), (10, 20, 30))] * 5
    )
    assert batch.shape == (5, 3, 2, 4)
    assert batch[0, :, 0, 0].tolist() == [7, 4, 1]


def test_what_is_no_picture_is_named(tmp_path):
    Image.fromarray(GREY).resize((90, 60)).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:700])
    (tmp_path / "text.png").write_text("<html>")
    for name in "cut.jpg", "text.png", "absent.png":
        with pytest.raises(DataError, match=name):
            AS_IS(tmp_path / name)
    with pytest.raises(DataError, match="whole numbers in 0…255"):
        AS_IS(GREY / 255)


def test_folders_pass_over_stray_files_and_split_by_class(tmp_path):
    write_digit_folder(tmp_path, {"b": 1, "a": 0}, slice(10), side=8)
    (tmp_path / "a" / "0.png").rename(tmp_path / "a" / "0.PNG")
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for stray in ".DS_Store", "a/._1.png", "a/Thumbs.db", "b/notes.txt", "labels.csv":
        (tmp_path / stray).write_text("stray")
    folder = ImageFolder(tmp_path, AS_IS)
    training, held_out = folder.split(0.2, seed=0)
    assert (folder.class_names, held_out.labels.tolist()) == (["a", "b"], [0, 0, 1, 1])
    assert sorted(training.paths + held_out.paths) == folder.paths
    assert [len(batch) for batch in Batches(training, None, 5, even=True)] == [4, 4, 4, 4]


def test_splits_are_not_taken_for_classes_and_32_bit_pixels_are_not_guessed_at(tmp_path):
    for split in "training_set", "test_set":
        write_digit_folder(tmp_path / split, {"a": 0, "b": 1}, slice(1))
    with pytest.raises(DataError, match="splits and not classes"):
        ImageFolder(tmp_path, AS_IS)
    Image.fromarray((GREY / 255).astype("float32")).save(tmp_path / "float.tif")
    with pytest.raises(DataError, match=r"float\.tif: 32-bit pixels"):
        AS_IS(tmp_path / "float.tif")
