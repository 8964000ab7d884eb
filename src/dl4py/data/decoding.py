"""From an image as users store it to upright, opaque pixels of 8 bits."""

import functools
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageOps, ImageStat, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from dl4py.errors import DataError, located

ImageSource: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[Any]

_UNREADABLE = OSError, SyntaxError, ValueError, Image.DecompressionBombError
_END_OF_JPEG = b"\xff\xd9"
_WHITE_IS_ZERO = 0
_FAINT = 32
"""A shape that is within this many levels of its background counts as lost."""


def decoded(
    source: ImageSource, mode: str, transparency: str, enough: int | None = None
) -> Image.Image:
    """A JPEG is decoded at a half, a quarter or an eighth if that leaves sides of `enough`."""
    opened = _as_image(source, enough)
    with located(str(source) if isinstance(source, str | os.PathLike) else ""):
        image = _8_bit(opened, source if isinstance(source, Image.Image) else opened)
    image = _opaque(image, transparency)
    return image if image.mode == mode else image.convert(mode)


def check_readable(path: Path) -> None:
    """Raise what decoding would. A JPEG with its end marker, or a PNG whose checksums hold, is
    taken to be whole, which costs a small share of decoding it.
    """
    with suppress(*_UNREADABLE), path.open("rb") as file, Image.open(file) as image:
        if image.format == "PNG":
            image.verify()
            return
        file.seek(-len(_END_OF_JPEG), os.SEEK_END)
        if image.format in ("JPEG", "MPO") and file.read() == _END_OF_JPEG:
            return
    decoded(path, "L", "white", enough=1)


def _as_image(source: ImageSource, enough: int | None) -> Image.Image:
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    if isinstance(source, np.ndarray):
        pixels = np.atleast_3d(source)
        in_range = np.array_equal(pixels, pixels.astype("uint8"))
        if source.ndim < 2 or pixels.shape[2] not in (1, 3, 4) or not in_range:
            raise DataError(
                "expected pixels as [height, width, channels] with whole numbers in 0…255, found "
                f"{source.dtype}{list(source.shape)} from {source.min():g} to {source.max():g}"
            )
        return Image.fromarray(pixels.astype("uint8")[..., 0 if pixels.shape[2] == 1 else slice(4)])
    try:
        with Image.open(source) as image:
            if enough:
                image.draft(None, (enough, enough))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return image
    except UnidentifiedImageError:
        raise DataError(f"{source} is not an image in a format that Pillow reads") from None
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read the image {source}: {cause}") from None


def _8_bit(image: Image.Image, source: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey values. `source` still knows the file's format."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    tiff = getattr(source, "tag_v2", {})
    bits = tiff.get(Tag.BitsPerSample, [16])[0]
    # Pillow stretches a PGM of any maxval above 255 to 16 bits, and holds those in 32.
    if not image.mode.startswith("I;16") and (image.mode, source.format) != ("I", "PPM"):
        kind = "signed 16-bit" if tiff and bits == 16 else "32-bit"
        raise DataError(f"{kind} pixels have no defined range. Save it in 8 or 16 unsigned bits")
    pixels = np.asarray(image)
    grey = (pixels * (255 / (2**bits - 1))).round().astype("uint8")
    if tiff.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if "transparency" in image.info:
        alpha = np.where(pixels == image.info["transparency"], np.uint8(0), np.uint8(255))
        return Image.fromarray(np.dstack([grey, alpha]))
    return Image.fromarray(grey)


def _opaque(image: Image.Image, transparency: str) -> Image.Image:
    if not image.has_transparency_data:
        return image
    image, background = image.convert("RGBA"), "white"
    alpha = image.getchannel("A")
    lowest, highest = cast(tuple[int, int], alpha.getextrema())
    if lowest == 255 or (transparency == "drop" and lowest == highest):
        return image
    if transparency != "white":
        if transparency == "drop":
            hidden = ImageStat.Stat(image, alpha.point(lambda x: 255 * (x == lowest))).median
            if _share_lost(image, alpha, hidden) < 0.9:
                return image
        if _share_lost(image, alpha, [255] * 3) > 0.5:
            background = "black"
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image)


def _share_lost(image: Image.Image, alpha: Image.Image, background: Sequence[int]) -> float:
    """Of what shows of an image, the share that looks like the background."""
    plain = Image.new("RGB", image.size, tuple(background[:3]))
    distance = functools.reduce(
        ImageChops.lighter, ImageChops.difference(image.convert("RGB"), plain).split()
    )
    counts = distance.histogram(alpha)
    return sum(counts[:_FAINT]) / max(sum(counts), 1)
