"""From image files to the arrays that a model takes."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageOps, ImageStat, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from dl4py.data.resizing import Taps, bilinear, taps
from dl4py.errors import ConfigurationError, DataError, located

ImageSource: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[Any]

_OVERSAMPLING = 2
"""A JPEG that is decoded small keeps this many pixels across for each one of the result."""
_WHITE_IS_ZERO = 0
_FAINT = 32
"""A shape that is within this many levels of its background counts as lost."""


class Window(NamedTuple):
    """A part of an image. Its sides are shares of what the model sees of it otherwise."""

    width: float
    height: float
    x: float
    """From 0, at the left edge of the image, to 1 at the right."""
    y: float


@dataclass(frozen=True, kw_only=True)
class ImagePreprocessor:
    """Resizes images and computes (pixel · scale − mean) / std from pixels in 0…255."""

    height: int
    width: int
    color: Literal["RGB", "BGR", "L"] = "RGB"
    """The channels, in order; "L" is grey."""
    format: Literal["NCHW", "NHWC"] = "NCHW"
    crop_fraction: float | None = None
    """Keep the aspect ratio and cut this much out of the centre. None stretches the image."""
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear"
    scale: float = 1.0
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    antialias: bool = True
    """True is Pillow's resize, whose filter widens as the image shrinks, on bytes. False is for
    "bilinear": pixel i comes from the two nearest to (i + 0.5) · old size / new size − 0.5."""
    rounded: bool = True
    """Whether resized pixels are bytes again, as Pillow's always are. Without `antialias`, True is
    OpenCV's INTER_LINEAR in its fixed-point arithmetic, and False is TensorFlow's in float32."""
    keep_aspect_ratio: bool = True
    """False stretches the image to ⌊side / crop_fraction⌋ before the centre is cut out."""
    crop_rounding: Literal["even", "down"] = "even"
    """Of half an odd margin: torchvision and timm round it to even, transformers rounds it down."""
    transparency: Literal["contrast", "white", "drop"] = "contrast"
    """ "contrast" lays an image on white, or on black if most of what shows is nearly white.
    "drop" leaves out the alpha channel, as other loaders do, unless that alone holds the shape:
    then it is "contrast". A stored model without this field has "white"."""

    def __post_init__(self) -> None:
        for name, choices in (
            ("color", ("RGB", "BGR", "L")),
            ("format", ("NCHW", "NHWC")),
            ("interpolation", ("nearest", "bilinear", "bicubic")),
            ("crop_rounding", ("even", "down")),
            ("transparency", ("contrast", "white", "drop")),
        ):
            if (found := getattr(self, name)) not in choices:
                raise ConfigurationError(f"{name} must be one of {choices}, found {found!r}")
        if not self.antialias and self.interpolation != "bilinear":
            raise ConfigurationError(f"antialias=False is for bilinear, found {self.interpolation}")
        if self.antialias and not self.rounded:
            raise ConfigurationError("rounded=False needs antialias=False")
        for name in "mean", "std":
            values = tuple(map(float, np.ravel(getattr(self, name))))
            if len(values) not in (1, len(self.color)):
                raise ConfigurationError(f"{name} needs one value, or one for each channel")
            object.__setattr__(self, name, values)

    def __call__(self, pictures: ImageSource | Sequence[ImageSource]) -> NDArray[np.float32]:
        """A batch from one or more paths, Pillow images or [height, width, RGB] pixel arrays."""
        single = isinstance(pictures, np.ndarray) and pictures.ndim < 4
        many: Any = pictures
        if single or isinstance(pictures, str | os.PathLike | Image.Image):
            many = [pictures]
        if not len(many):
            raise DataError("there are no images to preprocess")
        batch = self._empty(len(many))
        for target, source in zip(batch, many, strict=True):
            self._fill(target, source)
        return self._laid_out(batch)

    def _empty(self, count: int) -> NDArray[np.float32]:
        return np.empty((count, self.height, self.width, len(self.color)), "float32")

    def _laid_out(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        return batch if self.format == "NHWC" else batch.transpose(0, 3, 1, 2)

    def _fill(
        self,
        target: NDArray[np.float32],
        source: ImageSource,
        window: Window | None = None,
        mirrored: bool = False,
    ) -> None:
        """Write one image's numbers as [height, width, channels]."""
        opened = _as_image(source, self._enough_pixels(window) if window else None)
        with located(str(source) if isinstance(source, str | os.PathLike) else ""):
            image = _8_bit(opened, source if isinstance(source, Image.Image) else opened)
        image = _opaque(image, self.transparency)
        mode = "L" if self.color == "L" else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        # NumPy is slow along an axis of three, so each line of pixels is one row here.
        lines = target.reshape(self.height, -1)
        resize = self._filtered if self.antialias else self._sampled
        lines[:] = resize(image, window, mirrored)
        for apply, values, neutral in (
            (np.multiply, [self.scale], 1),
            (np.subtract, self.mean, 0),
            (np.divide, self.std, 1),
        ):
            if set(values) != {neutral}:
                line = np.tile(np.array(values, "float32"), lines.shape[1] // len(values))
                apply(lines, line, out=lines)

    def _enough_pixels(self, window: Window) -> int:
        side = max(self.width / window.width, self.height / window.height)
        return math.ceil(_OVERSAMPLING * side / (self.crop_fraction or 1))

    def _filtered(self, image: Image.Image, window: Window | None, mirrored: bool) -> NDArray[Any]:
        resampling = Image.Resampling[self.interpolation.upper()]
        if window:
            image = image.resize((self.width, self.height), resampling, self._box(image, window))
        else:
            width, height, left, top = self._resize_and_crop(*image.size)
            image = image.resize((width, height), resampling)
            if self.crop_fraction is not None:
                image = image.crop((left, top, left + self.width, top + self.height))
        image = ImageOps.mirror(image) if mirrored else image
        return np.frombuffer(image.tobytes("raw", self.color), "uint8").reshape(self.height, -1)

    def _sampled(self, image: Image.Image, window: Window | None, mirrored: bool) -> NDArray[Any]:
        if window:
            left, top, right, bottom = self._box(image, window)
            width, height = right - left, bottom - top
        else:
            width, height, left, top = self._resize_and_crop(*image.size)
            x, y = image.width / width, image.height / height
            left, top, width, height = left * x, top * y, self.width * x, self.height * y
        rows = taps(image.height, top, height, self.height)
        columns = taps(image.width, left, width, self.width)
        columns = Taps._make(map(np.flip, columns)) if mirrored else columns
        pixels = np.frombuffer(image.tobytes("raw", self.color), "uint8")
        pixels = pixels.reshape(image.height, image.width, -1)
        return bilinear(pixels, rows, columns, self.rounded)

    def _box(self, image: Image.Image, window: Window) -> tuple[float, float, float, float]:
        share = min(self.crop_fraction or 1, 1)
        width, height = image.width * share, image.height * share
        if self.crop_fraction is not None and self.keep_aspect_ratio:
            zoom = min(image.width / self.width, image.height / self.height) * share
            width, height = self.width * zoom, self.height * zoom
        width, height = (
            min(width * window.width, image.width),
            min(height * window.height, image.height),
        )
        left, top = window.x * (image.width - width), window.y * (image.height - height)
        return left, top, min(left + width, image.width), min(top + height, image.height)

    def _resize_and_crop(self, image_width: int, image_height: int) -> tuple[int, int, int, int]:
        """(width, height) to resize an image to, and (left, top) of the part that is kept."""
        if self.crop_fraction is None:
            return self.width, self.height, 0, 0
        # Rounded as torchvision does, since that is how the published accuracies were measured.
        width, height = (int(side / self.crop_fraction) for side in (self.width, self.height))
        if self.keep_aspect_ratio and image_width * height > width * image_height:
            width = height * image_width // image_height
        elif self.keep_aspect_ratio:
            height = width * image_height // image_width
        whole = round if self.crop_rounding == "even" else math.floor
        return width, height, whole((width - self.width) / 2), whole((height - self.height) / 2)


def _as_image(source: ImageSource, enough: int | None) -> Image.Image:
    """A JPEG is decoded at a half, a quarter or an eighth if that leaves sides of `enough`."""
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
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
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
