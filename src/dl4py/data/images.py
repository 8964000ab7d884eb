"""From image files to the arrays that a model takes."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from dl4py.data.decoding import ImageSource, decoded
from dl4py.data.resizing import Taps, bilinear, taps
from dl4py.errors import ConfigurationError, DataError

LOADERS: dict[str, dict[str, Any]] = {
    name: {
        "crop_fraction": None,
        "interpolation": "bilinear",
        "antialias": antialias,
        "rounded": rounded,
        "transparency": "drop",
    }
    for name, antialias, rounded in (
        ("pillow", True, True),  # torchvision, timm and transformers
        ("keras", False, False),  # image_dataset_from_directory
        ("dl4j", False, True),  # NativeImageLoader
    )
}
"""The settings under which an ImagePreprocessor decodes and resizes as each framework does."""

_OVERSAMPLING = 2
"""A JPEG that is decoded small keeps this many pixels across for each one of the result."""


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
    """With "contrast", an image lies on white, or on black if most of what shows is nearly white.
    "drop" leaves out the alpha channel, as other loaders do, unless that alone holds the shape:
    then it is "contrast". A stored model without this field has "white"."""

    def __post_init__(self) -> None:
        for name in "height", "width":
            if not isinstance(side := getattr(self, name), Integral) or side < 1:
                raise ConfigurationError(f"{name} must be a number of pixels, found {side!r}")
            object.__setattr__(self, name, int(side))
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
        mode, enough = "L" if self.color == "L" else "RGB", self._enough_pixels(window)
        image = decoded(source, mode, self.transparency, enough)
        # NumPy is slow along an axis of three, so each line of pixels is one row here.
        lines = target.reshape(self.height, -1)
        fits = not (window or self.crop_fraction) and image.size == (self.width, self.height)
        resize = self._filtered if self.antialias or fits else self._sampled
        lines[:] = resize(image, window, mirrored)
        for apply, values, neutral in (
            (np.multiply, [self.scale], 1),
            (np.subtract, self.mean, 0),
            (np.divide, self.std, 1),
        ):
            if set(values) != {neutral}:
                line = np.tile(np.array(values, "float32"), lines.shape[1] // len(values))
                apply(lines, line, out=lines)

    def _enough_pixels(self, window: Window | None) -> int | None:
        if not window:
            return None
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
        width = min(width * window.width, image.width)
        height = min(height * window.height, image.height)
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
