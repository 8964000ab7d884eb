"""Resizing images, [height, width, channels] or a batch of them, by TensorFlow's definitions."""

import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import scipy

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known, known_size
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.reducing import float_type
from dl4py.ops.record import Array
from dl4py.ops.resampling import Coordinates, Mode, NearestMode, Resampling
from dl4py.ops.resize import Resize
from dl4py.ops.shape import pack

Method: TypeAlias = Literal[
    "bilinear", "nearest", "bicubic", "area", "gaussian", "lanczos3", "lanczos5", "mitchellcubic"
]
_MODES: dict[str, Mode] = {
    "bilinear": "linear",
    "nearest": "nearest",
    "bicubic": "cubic",
    "area": "area",
    "gaussian": "gaussian",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
    "mitchellcubic": "mitchell",
}
_FIRST_METHODS = get_args(Method)[:4]

_IMAGES = distinct(2, 5, 11, 3, low=0, high=1)
_SINGLES = _IMAGES.astype("float32")
_BYTES = (_IMAGES * 255).astype("uint8")
_SIZE = np.array([7, 4], "int32")


def _new_size(images: Value, size: Value | None, listed: tuple[int, ...] = ()) -> Value:
    """The height and width, which come either as an input or as arguments."""
    if images.rank not in (3, 4):
        raise ShapeError(f"expected [height, width, channels] or a batch, found {images.type}")
    if (size is None) == (not listed):
        raise ConfigurationError("expected the height and width once: as an input or in i_args")
    if size is not None and "int" not in size.dtype:
        raise ShapeError(f"the size must be integers, found {size.dtype}")
    return pack(listed, images) if size is None else ops.reshape(ops.cast(size, "int64"), [2])


def _in_proportion(images: Value, size: Value) -> Value:
    """ND4J keeps the height that was asked for, where TensorFlow fits the image into the size."""
    height, old = int(known(size)[0]), [max(known_size(images, axis), 1) for axis in (-3, -2)]
    return pack([height, math.ceil(height / (old[0] / old[1]))], images)


def _resized(images: Value, size: Value, how: Resampling) -> Value:
    return Resize((-3, -2), how)(images, size)


def _by_flags(mode: Mode, align_corners: bool, half_pixel_centers: bool = False) -> Resampling:
    """What TensorFlow's ResizeBilinear and its siblings do for their two flags."""
    if align_corners and half_pixel_centers:
        raise ConfigurationError("align_corners and half_pixel_centers exclude each other")
    coordinates: Coordinates = "align_corners" if align_corners else "asymmetric"
    if half_pixel_centers:
        coordinates = "tf_half_pixel_for_nn" if mode == "nearest" else "half_pixel"
    return Resampling(
        mode,
        coordinates,
        nearest_mode="round_prefer_ceil" if align_corners else "floor",
        cubic_coefficient=-0.5 if half_pixel_centers else -0.75,
        exclude_outside=half_pixel_centers and mode == "cubic",
        arithmetic="tf_resize",
    )


def _zoomed(image: Array, size: Array) -> Any:
    """SciPy's bilinear resizing of one image, with centres at half pixels."""
    factors = [*(size / image.shape[:2]), 1]
    return scipy.ndimage.zoom(image, factors, order=1, mode="nearest", grid_mode=True)


def _twice_as_wide(images: Array) -> Any:
    """Each pixel, and then the cubic with the coefficient -0.75 halfway to the next."""
    halves = scipy.ndimage.correlate1d(images, [0, -3, 19, 19, -3], axis=2, mode="nearest") / 32
    return np.stack([images, halves], 3).reshape(*images.shape[:2], -1, images.shape[3])


@named("resize_bilinear", gives=float_type)
@sd_method(
    "image.resize_bilinear(images, size, *, align_corners, half_pixel_centers)",
    doc="Resize to [height, width], linearly. With neither flag, only the top left lines up.",
    inputs="images, converters.if_variable(size)",
    height_and_width="converters.if_number(size, ())",
)
@sample(_IMAGES, _SIZE)
@sample(_IMAGES, height_and_width=(3, 13), align_corners=True)
@sample(_SINGLES, height_and_width=(1, 13), align_corners=True)
@sample(_BYTES[0], _SIZE, half_pixel_centers=True)
@sample(_SINGLES, _SIZE, half_pixel_centers=True)
@sample(_IMAGES, _SIZE, align_corners=True, half_pixel_centers=True, rejected="exclude each other")
@sample(_IMAGES, rejected="as an input or in i_args")
@sample(_IMAGES[0, 0], _SIZE, rejected="or a batch, found float64[11, 3]")
@sample(_IMAGES, [4, 0], rejected="positive sizes")
def resize_bilinear(
    images: Value,
    size: Value | None = None,
    *,
    height_and_width: tuple[int, ...] = (),
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    """Images resized by linear interpolation. Integers become float32."""
    size = _new_size(images, size, height_and_width)
    how = _by_flags("linear", align_corners, half_pixel_centers)
    return _resized(ops.cast(images, float_type(images)), size, how)


@named("resize_nearest_neighbor")
@sample(_IMAGES, _SIZE)
@sample(_BYTES[0], height_and_width=(9, 5), align_corners=True)
@sample(_IMAGES, _SIZE, half_pixel_centers=True)
@sample(distinct(1, 2, 14, 3), [82, 46])  # float32 positions fall just short of whole pixels
def resize_nearest_neighbor(
    images: Value,
    size: Value | None = None,
    *,
    height_and_width: tuple[int, ...] = (),
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    """Images resized by taking the nearest pixel."""
    how = _by_flags("nearest", align_corners, half_pixel_centers)
    return _resized(images, _new_size(images, size, height_and_width), how)


@named("resize_bicubic", gives="float32")
@sd_method("image.resize_bicubic")
@sample(_SINGLES, _SIZE)
@sample(_BYTES[0], _SIZE, align_corners=True)
@sample(_IMAGES, _SIZE, half_pixel_centers=True, constant=(0,))
def resize_bicubic(
    images: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """Resize to [height, width] by cubic interpolation, in float32."""
    how = _by_flags("cubic", align_corners, half_pixel_centers)
    return _resized(ops.cast(images, "float32"), _new_size(images, size), how)


@named("resize_area", gives="float32")
@sample(_SINGLES, _SIZE)
@sample(_BYTES[0], height_and_width=(2, 13), align_corners=True)
@sample(_SINGLES, height_and_width=(1, 3), align_corners=True)
def resize_area(
    images: Value,
    size: Value | None = None,
    *,
    height_and_width: tuple[int, ...] = (),
    align_corners: bool = False,
) -> Value:
    """Images in float32 of which each pixel is the mean of the area that it covers."""
    size = _new_size(images, size, height_and_width)
    return _resized(ops.cast(images, "float32"), size, _by_flags("area", align_corners))


@named("resize_images", gives="float32")
@sample(_SINGLES, _SIZE)
@sample(_SINGLES, _SIZE, size_then_method=1, align_corners=True)
@sample(_SINGLES, _SIZE, 3, preserve_aspect_ratio=True)
@sample(_BYTES, size_then_method=(7, 4))
@sample(
    _SINGLES[0],
    _SIZE,
    differs="For one image without a batch axis, ND4J takes the new size from the wrong axes. "
    "dl4py resizes it as in a batch; SciPy's `zoom` agrees.",
    align_corners=True,
    reference=lambda image, _: scipy.ndimage.zoom(image, (7 / 5, 4 / 11, 1), order=1),
)
@sample(
    _SINGLES,
    size_then_method=(5, 22, 2),
    differs="For the bicubic method ND4J computes nothing and gives zeros. dl4py gives what "
    "`resize_bicubic` gives, as TensorFlow does.",
    reference=_twice_as_wide,
)
@sample(
    _BYTES,
    size_then_method=(10, 11, 1),
    differs="For the nearest method ND4J fails on any type but float32. "
    "dl4py converts the pixels; NumPy's `repeat` agrees.",
    reference=lambda images: images.repeat(2, axis=1).astype("float32"),
)
@sample(_SINGLES, _SIZE, 4, rejected="found [4]")
def resize_images(
    images: Value,
    size: Value | None = None,
    method: Value | None = None,
    *,
    size_then_method: tuple[int, ...] = (),
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
) -> Value:
    """TensorFlow 1's resizing in float32, by method 0 to 3: bilinear, nearest, bicubic or area.

    The i_args hold what the inputs do not.
    """
    count = 2 if size is None else 0
    size = _new_size(images, size, size_then_method[:count])
    codes = [*size_then_method[count:], *(known(method).ravel().tolist() if method else ())] or [0]
    if len(codes) > 1 or codes[0] not in range(len(_FIRST_METHODS)):
        choices = dict(enumerate(_FIRST_METHODS))
        raise ConfigurationError(f"expected one method of {choices}, found {codes}")
    how = _by_flags(_MODES[_FIRST_METHODS[int(codes[0])]], align_corners)
    size = _in_proportion(images, size) if preserve_aspect_ratio else size
    return _resized(ops.cast(images, "float32"), size, how)


@named("image_resize", gives=lambda *_, method, **__: 0 if method == "nearest" else "float32")
@sd_method(
    "image.image_resize(images, size, method='bilinear', *, preserve_aspect_ratio, antialias)"
)
@sample(_BYTES, _SIZE)
@sample(_SINGLES, _SIZE, antialias=True)
@sample(_IMAGES, _SIZE, method="nearest")
@sample(_BYTES, [10, 4], method="nearest", coordinates="asymmetric", nearest_mode="ceil")
@sample(
    _BYTES, [10, 2], method="nearest", coordinates="half_pixel", nearest_mode="round_prefer_ceil"
)
@sample(
    _BYTES, [10, 2], method="nearest", coordinates="asymmetric", nearest_mode="round_prefer_floor"
)
@sample(_SINGLES, _SIZE, method="bicubic")
@sample(_SINGLES, _SIZE, method="bicubic", antialias=True, cubic_coefficient=-0.6)
@sample(_SINGLES, _SIZE, method="bicubic", coordinates="asymmetric", exclude_outside=False)
@sample(_SINGLES, _SIZE, method="bicubic", coordinates="tf_half_pixel_for_nn", cubic_coefficient=-1)
@sample(_SINGLES, _SIZE, method="area")
@sample(_SINGLES, _SIZE, method="gaussian")
@sample(_SINGLES, _SIZE, method="gaussian", antialias=True)
@sample(_SINGLES, _SIZE, method="lanczos3", antialias=True)
@sample(_SINGLES, _SIZE, method="lanczos5")
@sample(_SINGLES, [5, 4], method="mitchellcubic", antialias=True)
@sample(
    _SINGLES[0],
    _SIZE,
    differs="ND4J fails on one image without a batch axis. dl4py takes it, as TensorFlow does.",
    reference=_zoomed,
)
@sample(
    _SINGLES[:1],
    _SIZE,
    preserve_aspect_ratio=True,
    differs="With `preserve_aspect_ratio`, ND4J makes an output of the proportional width, but "
    "fills it for the width that was given, or crashes. dl4py fills it; SciPy's `zoom` agrees.",
    reference=lambda images, _: _zoomed(images[0], np.array([7, 16]))[None],
)
@sample(_SINGLES, _SIZE, coordinates="asymmetric", rejected="only for nearest and bicubic")
def image_resize(
    images: Value,
    size: Value,
    *,
    method: Method = "bilinear",
    coordinates: Literal["asymmetric", "half_pixel", "tf_half_pixel_for_nn"] | None = None,
    nearest_mode: NearestMode = "floor",
    cubic_coefficient: float = -0.5,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    exclude_outside: bool = True,
) -> Value:
    """Resize to [height, width] as TensorFlow 2 does: in float32, but for "nearest".

    `preserve_aspect_ratio` keeps the height in `size`, and replaces the width.
    """
    size = _new_size(images, size)
    is_nearest = method == "nearest"
    is_classic = is_nearest or (method == "bicubic" and not antialias)
    if not is_classic and (coordinates not in (None, "half_pixel") or not exclude_outside):
        raise ConfigurationError(
            "coordinates and exclude_outside are only for nearest and bicubic without antialias"
        )
    how = Resampling(
        _MODES[method],
        coordinates or ("tf_half_pixel_for_nn" if is_nearest else "half_pixel"),
        nearest_mode,
        cubic_coefficient,
        exclude_outside,
        antialias,
        "tf_resize" if is_classic or method == "area" else "tf_scale_and_translate",
    )
    size = _in_proportion(images, size) if preserve_aspect_ratio else size
    return _resized(images if is_nearest else ops.cast(images, "float32"), size, how)
