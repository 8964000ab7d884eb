import struct
import zlib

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


def levels(most, channels=1):
    return np.dstack([(GREY * (most / 255)).round().astype("uint16")] * channels)


def netpbm(magic, most):
    values = levels(most, 3 if magic in ("P3", "P6") else 1)
    text = " ".join(map(str, values.flat)).encode() + b"\n"
    body = text if magic in ("P2", "P3") else values.astype(">u2").tobytes()
    return f"{magic} 9 6 {most}\n".encode() + body


def png(color_type, values, *chunks):
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    header = struct.pack(">IIBBxxx", 9, 6, 16, color_type)
    parts = [b"IHDR" + header, *chunks, b"IDAT" + zlib.compress(lines), b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(values, order="<", bits=16, photometric=1, sample_format=1):
    digits = np.unpackbits(values.astype(">u2").view("uint8")).reshape(6, -1, 16)
    packed = np.packbits(digits[..., -bits:].reshape(6, -1), 1)
    body = (values.astype(f"{order}u2") if bits == 16 else packed).tobytes()
    tags = {256: 9, 257: 6, 258: bits, 262: photometric, 273: 8, 277: values.shape[2]}
    tags |= {279: len(body), 339: sample_format}
    fields = [struct.pack(f"{order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items()]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return b"".join([start, body, struct.pack(f"{order}H", len(tags)), *fields, bytes(4)])


DEEP = {
    **{
        f"{magic} to {most}": netpbm(magic, most)
        for magic in ("P2", "P3", "P5", "P6")
        for most in (256, 1023, 4095, 65535)
    },
    "PNG": png(0, levels(65535)),
    "PNG, colour": png(2, levels(65535, 3)),
    "PNG, alpha": png(4, np.dstack([levels(65535), np.full((6, 9), 65535)])),
    "TIFF": tiff(levels(65535)),
    "TIFF, big-endian": tiff(levels(65535), ">"),
    "TIFF, colour": tiff(levels(65535, 3), photometric=2),
    "TIFF, 12 bits": tiff(levels(4095), bits=12),
    "TIFF, white is zero": tiff(65535 - levels(65535), photometric=0),
}


@pytest.mark.parametrize("form", DEEP)
def test_deep_pixels_are_scaled_by_the_range_of_their_file(form, tmp_path):
    (path := tmp_path / "deep").write_bytes(DEEP[form])
    with Image.open(path) as opened:
        np.testing.assert_equal(AS_IS([path, opened]), [np.dstack([GREY] * 3)] * 2)


def test_a_shallow_pgm_is_scaled_too(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 9 6 15\n" + (GREY // 16).tobytes())
    np.testing.assert_equal(AS_IS(tmp_path / "a.pgm")[0, ..., 0], GREY // 16 * 17)


def test_deep_pixels_may_be_transparent_but_not_signed(tmp_path):
    hidden = b"tRNS" + struct.pack(">H", int(GREY[0, 0]) * 257)
    (tmp_path / "a.png").write_bytes(png(0, levels(65535), hidden))
    expected = np.where(GREY[0, 0] == GREY, 255, GREY)
    np.testing.assert_equal(AS_IS(tmp_path / "a.png")[0, ..., 0], expected)
    (tmp_path / "a.tif").write_bytes(tiff(levels(255), sample_format=2))
    with pytest.raises(DataError, match=r"a\.tif: signed 16-bit pixels"):
        AS_IS(tmp_path / "a.tif")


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
