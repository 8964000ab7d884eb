"""Resizing, cropping and recolouring images, and drawing on them."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ShapeError, UnsupportedError
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.graph import Value, known, known_size
from dl4py.library.rules import boxes, colors
from dl4py.library.rules import resize as resize_ops
from dl4py.ops.resampling import Mode, Resampling
from dl4py.ops.resize import Resize

_FILTERS: dict[str, Mode] = {
    "triangle": "linear",
    "keyscubic": "cubic",
    "mitchellcubic": "mitchell",
    "gaussian": "gaussian",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
}


def _singles(x: Value) -> Value:
    return ops.cast(x, "float32")


def _batch(images: Value) -> Value:
    """So that the result has a rank, even where the input has none."""
    return ops.ensure_shape(images, (None,) * 4) if images.type.dims is None else images


def _add_resize(op_type: str, resize: Callable[..., Value], dtype: str | None) -> None:
    @rule(op_type, gives=dtype or 0)
    def resized(
        images: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Value:
        x = ops.cast(_batch(images), dtype or images.dtype)
        return resize(x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)


_add_resize("ResizeBilinear", resize_ops.resize_bilinear, "float32")
_add_resize("ResizeBicubic", resize_ops.resize_bicubic, "float32")
_add_resize("ResizeNearestNeighbor", resize_ops.resize_nearest_neighbor, None)


@rule("ResizeArea", gives="float32")
def resize_area(images: Value, size: Value, *, align_corners: bool = False) -> Value:
    return resize_ops.resize_area(_batch(images), size, align_corners=align_corners)


@rule("ScaleAndTranslate", gives="float32")
def scale_and_translate(
    images: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: Literal[
        "triangle", "keyscubic", "mitchellcubic", "gaussian", "lanczos3", "lanczos5"
    ] = "lanczos3",
    antialias: bool = True,
) -> Value:
    """What `tf.image.resize` emits for these filters. Pixels beyond the scaled image are 0."""
    if known(translation).any():
        raise UnsupportedError("with a translation")
    scales, wanted = known(scale), known(size).tolist()
    if scales.shape != (2,) or not (scales > 0).all():
        raise ShapeError(f"expected two positive scales, found {scales.tolist()}")
    limits.spend_on_table("the positions in its images", sum(map(abs, wanted)), arrays=2)
    covered = [
        int(((np.arange(n, dtype="float32") + 0.5) * (1 / by) <= known_size(images, axis)).sum())
        for axis, n, by in zip((1, 2), wanted, scales, strict=True)
    ]
    how = Resampling(
        _FILTERS[kernel_type],
        cubic_coefficient=-0.5,
        exclude_outside=True,
        antialias=antialias,
        arithmetic="tf_scale_and_translate",
    )
    resized = Resize((1, 2), how, tuple(scales.tolist()))(_singles(images), covered)
    return ops.pad(resized, [*((0, n - k) for n, k in zip(wanted, covered, strict=True)), (0, 0)])


@rule("CropAndResize", gives="float32")
def crop_and_resize(
    images: Value,
    corners: Value,
    owners: Value,
    size: Value,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    x = _singles(_batch(images))
    return boxes.crop_and_resize(
        x, corners, owners, size, method=method, extrapolation_value=extrapolation_value
    )


rule("DrawBoundingBoxes", "DrawBoundingBoxesV2")(boxes.draw_bounding_boxes)


@rule("RGBToHSV")
def rgb_to_hsv(images: Value) -> Value:
    """Where no channel is positive, there is no saturation."""
    hue, saturation, value = ops.split(colors.rgb_to_hsv(images), 3, -1)
    return ops.concat([hue, ops.relu(saturation), value], -1)


@rule("AdjustHue")
def adjust_hue(images: Value, delta: Value) -> Value:
    """Each pixel keeps its least and its largest value, whatever their signs."""
    least = ops.reduce("min", images, [-1], keep_dims=True)
    return colors.adjust_hue(images - least, delta) + least


rule("HSVToRGB")(forward(colors.hsv_to_rgb, "images"))
rule("AdjustSaturation")(forward(colors.adjust_saturation, "images scale"))
rule("AdjustContrastv2")(forward(colors.adjust_contrast_v2, "images factor"))
