"""From image files to the arrays that a model takes."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from dl4py.errors import ConfigurationError, DataError, located

ImageSource: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[Any]

_OVERSAMPLING = 2
"""A JPEG that is decoded small keeps this many pixels across for each one of the result."""
_WHITE_IS_ZERO = 0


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

    def __post_init__(self) -> None:
        for name, choices in (
            ("color", ("RGB", "BGR", "L")),
            ("format", ("NCHW", "NHWC")),
            ("interpolation", ("nearest", "bilinear", "bicubic")),
        ):
            if (found := getattr(self, name)) not in choices:
                raise ConfigurationError(f"{name} must be one of {choices}, found {found!r}")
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
            image = _opaque(_8_bit(opened, source if isinstance(source, Image.Image) else opened))
        mode = "L" if self.color == "L" else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        image = self._cut_out(image, window) if window else self._resized(image)
        image = ImageOps.mirror(image) if mirrored else image
        # NumPy is slow along an axis of three, so each line of pixels is one row here.
        lines = target.reshape(self.height, -1)
        lines[:] = np.frombuffer(image.tobytes("raw", self.color), "uint8").reshape(lines.shape)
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

    def _cut_out(self, image: Image.Image, window: Window) -> Image.Image:
        width, height = float(image.width), float(image.height)
        if self.crop_fraction is not None:
            zoom = min(width / self.width, height / self.height) * min(self.crop_fraction, 1)
            width, height = self.width * zoom, self.height * zoom
        width, height = (
            min(width * window.width, image.width),
            min(height * window.height, image.height),
        )
        left, top = window.x * (image.width - width), window.y * (image.height - height)
        box = left, top, min(left + width, image.width), min(top + height, image.height)
        return image.resize((self.width, self.height), self._resampling, box)

    @property
    def _resampling(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def _resized(self, image: Image.Image) -> Image.Image:
        if self.crop_fraction is None:
            return image.resize((self.width, self.height), self._resampling)
        # Rounded as torchvision does, since that is how the published accuracies were measured.
        width, height = (int(side / self.crop_fraction) for side in (self.width, self.height))
        if image.width * height > width * image.height:
            width = height * image.width // image.height
        else:
            height = width * image.height // image.width
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        box = left, top, left + self.width, top + self.height
        return image.resize((width, height), self._resampling).crop(box)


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
        grey[pixels == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _opaque(image: Image.Image) -> Image.Image:
    """Pillow's own conversion shows what transparency hides."""
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
