"""Colour spaces, and changes of contrast, hue and saturation. A hue runs from 0 to 1."""

import colorsys
from collections.abc import Sequence

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.graph.types import clash
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.reducing import quotient
from dl4py.library.windows import floats
from dl4py.ops.elementwise import floor

_IMAGES = distinct(2, 4, 5, 3, low=0, high=1)
_PLANES = distinct(2, 3, 5, low=0, high=1)
_TIES = np.array(
    [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0, 0]], "float32"
)

# TensorFlow's constants: a row for each channel of the result.
_LUMA = 0.299, 0.587, 0.114
_LINEAR_MAPS: dict[str, Sequence[Sequence[float]]] = {
    "rgb_to_yiq": [
        _LUMA,
        (0.59590059, -0.27455667, -0.32134392),
        (0.2115, -0.52273617, 0.31119955),
    ],
    "yiq_to_rgb": [
        (1, 0.95598634, 0.6208248),
        (1, -0.27201283, -0.64720424),
        (1, -1.10674021, 1.70423049),
    ],
    "rgb_to_yuv": [
        _LUMA,
        (-0.14714119, -0.28886916, 0.43601035),
        (0.61497538, -0.51496512, -0.10001026),
    ],
    "yuv_to_rgb": [(1, 0, 1.13988303), (1, -0.394642334, -0.58062185), (1, 2.03206185, 0)],
}
_GRAY = 0.2989, 0.587, 0.114


def _check_colors(images: Value, axis: int) -> None:
    floats(images)
    if clash(count := images.shape[images.type.axis(axis)], 3):
        raise ShapeError(f"expected 3 channels on axis {axis}, found {count}")


def _channels(images: Value, axis: int) -> list[Value]:
    """Each keeps its axis."""
    _check_colors(images, axis)
    return [ops.slice_axis(images, axis, i, i + 1) for i in range(3)]


def _amount(name: str, images: Value, given: Value | None, argument: float | None) -> Value:
    """A number that comes either as an input or as an argument."""
    if (given is None) == (argument is None):
        raise ConfigurationError(f"expected the {name} once: as an input or in t_args")
    if given is None:
        return images.graph.active.constant(argument, images.dtype)
    return ops.reshape(ops.cast(given, images.dtype), [])


def _add_linear_map(name: str, rows: Sequence[Sequence[float]]) -> None:
    @named(name, doc="{} colours as {}.".format(*name.upper().split("_TO_")))
    @sd_method(f"image.{name}(images)")
    @sample(_IMAGES)
    @sample(_PLANES, axis=1)
    @sample(_PLANES, rejected="expected 3 channels on axis -1, found 5")
    def rule(images: Value, *, axis: int = -1) -> Value:
        _check_colors(images, axis)
        mixed = ops.move_axis(images, axis, -1) @ np.array(rows, images.dtype).T.copy()
        return ops.move_axis(mixed, -1, axis)


for _name, _rows in _LINEAR_MAPS.items():
    _add_linear_map(_name, _rows)


@named("rgb_to_grs")
@sample(_IMAGES)
@sample(_PLANES, axis=1)
@sample((_IMAGES * 255).astype("uint8"))
def rgb_to_grs(images: Value, *, axis: int = -1) -> Value:
    """RGB colours as one channel of gray. Integers are rounded toward zero."""
    channels = _channels(images if images.type.is_float else ops.cast(images, "float32"), axis)
    red, green, blue = (x * weight for x, weight in zip(channels, _GRAY, strict=True))
    return ops.cast(red + green + blue, images.dtype)


def _wrapped(hue: Value) -> Value:
    return hue - floor(hue)


def _hsv(red: Value, green: Value, blue: Value) -> tuple[Value, Value, Value]:
    value = ops.maximum(red, ops.maximum(green, blue))
    chroma = value - ops.minimum(red, ops.minimum(green, blue))
    sixths = quotient(red - green, chroma) + 4
    sixths = ops.where(ops.equal(green, value), quotient(blue - red, chroma) + 2, sixths)
    sixths = ops.where(ops.equal(red, value), quotient(green - blue, chroma), sixths)
    return _wrapped(sixths / 6), quotient(chroma, value), value


def _rgb(hue: Value, saturation: Value, value: Value) -> list[Value]:
    red, green, blue = (ops.absolute(hue * 6 - centre) for centre in (3, 2, 4))
    pure = (ops.clip(x, 0, 1) for x in (red - 1, 2 - green, 2 - blue))
    return [value * (1 - saturation * (1 - x)) for x in pure]


@named("rgb_to_hsv")
@sd_method("image.rgb_to_hsv(images)")
@sample(_IMAGES)
@sample(_PLANES, axis=1)
@sample(_TIES)
@sample([1, 2, 3], rejected="expected floats")
def rgb_to_hsv(images: Value, *, axis: int = -1) -> Value:
    """RGB colours as hue, saturation and value. The hue runs from 0 to 1."""
    return ops.concat(_hsv(*_channels(images, axis)), axis)


@named("hsv_to_rgb")
@sd_method("image.hsv_to_rgb(images)")
@sample(_IMAGES)
@sample(_PLANES, axis=1)
@sample(_TIES)
@sample(
    [[1.2, 0.5, 0.8], [-0.2, 0.5, 0.8]],
    differs="For a hue outside 0 to 1, ND4J gives channels below 0 or above the value. dl4py "
    "takes the nearer end, red, as TensorFlow does.",
    reference=lambda colors: np.array([colorsys.hsv_to_rgb(0, s, v) for _, s, v in colors]),
)
def hsv_to_rgb(images: Value, *, axis: int = -1) -> Value:
    """Hue, saturation and value as RGB colours."""
    return ops.concat(_rgb(*_channels(images, axis)), axis)


@named("adjust_hue")
@sd_method("image.adjust_hue(images, delta)")
@sample(_IMAGES, delta=0.3)
@sample(_PLANES, -0.7, axis=1)
@sample(_TIES[None], delta=0.5)
@sample(_IMAGES, rejected="expected the delta once")
def adjust_hue(
    images: Value, delta_input: Value | None = None, *, delta: float | None = None, axis: int = -1
) -> Value:
    """Turn the hue of RGB colours. A `delta` of 1 is a full turn."""
    hue, saturation, value = _hsv(*_channels(images, axis))
    turned = _wrapped(hue + _amount("delta", images, delta_input, delta))
    return ops.concat(_rgb(turned, saturation, value), axis)


@named("adjust_saturation")
@sd_method("image.adjust_saturation(images, factor)")
@sample(_IMAGES, factor=1.7)
@sample(_PLANES, 0.4, axis=1)
@sample(_TIES[None], factor=-0.5)
def adjust_saturation(
    images: Value, factor_input: Value | None = None, *, factor: float | None = None, axis: int = -1
) -> Value:
    """RGB colours with their saturation multiplied by `factor`, and kept from 0 to 1."""
    hue, saturation, value = _hsv(*_channels(images, axis))
    scaled = ops.clip(saturation * _amount("factor", images, factor_input, factor), 0, 1)
    return ops.concat(_rgb(hue, scaled, value), axis)


def _contrasted(
    images: Value, axes: Sequence[int], given: Value | None, factor: float | None
) -> Value:
    floats(images)
    if images.rank < 3:
        raise ShapeError(f"expected [..., height, width, channels], found {images.type}")
    mean = ops.reduce("mean", images, axes, keep_dims=True)
    return (images - mean) * _amount("factor", images, given, factor) + mean


@named("adjust_contrast")
@sample(_IMAGES, factor=1.7)
@sample(_PLANES, 0.4)
def adjust_contrast(
    images: Value, factor_input: Value | None = None, *, factor: float | None = None
) -> Value:
    """Each channel scaled by `factor` around its mean over the whole batch."""
    return _contrasted(images, range(images.rank - 1), factor_input, factor)


@named("adjust_contrast_v2")
@sd_method("image.adjust_contrast(images, factor)")
@sample(_IMAGES, factor=1.7)
@sample(_PLANES, 0.4)
@sample(_PLANES[0], factor=2, rejected="found float64[3, 5]")
def adjust_contrast_v2(
    images: Value, factor_input: Value | None = None, *, factor: float | None = None
) -> Value:
    """Each channel of each image scaled by `factor` around its own mean."""
    return _contrasted(images, (-3, -2), factor_input, factor)
