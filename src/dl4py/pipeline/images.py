"""How a model reads images: what it knows of that, and what it has to be told."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from dl4py.data import ImagePreProcessingScaler, ImagePreprocessor, VGG16ImagePreProcessor
from dl4py.data.decoding import ImageSource, decoded
from dl4py.data.images import LOADERS
from dl4py.data.normalizers import FittedNormalizer, Normalizer
from dl4py.errors import (
    ConfigurationError,
    DataError,
    Note,
    ShapeError,
    located,
    option,
    unknown_name,
)
from dl4py.graph import Placeholder
from dl4py.pipeline import first_layers
from dl4py.pipeline.first_layers import USUAL_SIDE, ImageInput
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.metadata import ImageType

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIXELS: dict[str, dict[str, Any]] = {
    "raw": {},
    "unit": {"scale": 1 / 255},
    "signed": {"scale": 2 / 255, "mean": [1]},
    "imagenet": {"scale": 1 / 255, "mean": IMAGENET_MEAN, "std": IMAGENET_STD},
    "caffe": {"color": "BGR", "mean": (103.939, 116.779, 123.68)},
}
_FOR_COLOR = "imagenet", "caffe"
_LIKELIEST = {"pillow": "imagenet", "keras": "raw", "dl4j": "unit"}
_TRIAL_SIDES = USUAL_SIDE, 96, 32
_STANDARD_SIDES = 8, 16, 28, 32, 64, 128, 224, 256, 512
_COMMON_SIDES = *_STANDARD_SIDES, 48, 50, 75, 96, 100, 150, 160, 180, 192, 200, 299, 300, 384
_SAMPLED_IMAGES = 8
_LEAST_SPREAD = 16
"""Of statistics that were fitted to pixels in 0…255."""


class UnknownPixels(DataError):
    """Nothing tells how the model's images are scaled, or how large they are."""

    def __init__(self, message: str, missing: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.missing = missing


def image_preprocessor(
    model: ModelInterface,
    pixels: str | None = None,
    size: tuple[int, int] | None = None,
    images: Sequence[ImageSource] = (),
) -> ImagePreprocessor:
    """The model's own, or the one that follows from it. `size` is (height, width).

    `pixels` and `size` overrule what the model knows. `images` may settle an open size.
    """
    if pixels is not None and pixels not in PIXELS:
        raise unknown_name("scaling of pixels", pixels, PIXELS)
    if size is not None:
        _check_size(model, size)
    if not isinstance(found := model.preprocessor, ImagePreprocessor):
        return _inferred(model, pixels, size, images)
    if pixels:
        is_bgr = found.color == "BGR" and model._images.is_bgr
        found = replace(found, **_scaling(pixels, len(found.color), is_bgr))
        found = in_bgr_order(found) if is_bgr and found.color == "RGB" else found
    return replace(found, height=size[0], width=size[1]) if size else found


def candidates(
    model: ModelInterface,
    pixels: str | None = None,
    size: tuple[int, int] | None = None,
    images: Sequence[ImageSource] = (),
) -> dict[str, ImagePreprocessor]:
    """What is worth trying, the likeliest first, under the options that would ask for it.

    Where nothing is unknown, there is one, under "".
    """
    try:
        return {"": image_preprocessor(model, pixels, size, images)}
    except UnknownPixels as error:
        unknown = error
    scalings, sizes = [pixels], [size]
    if "pixels" in unknown.missing:
        likeliest = _LIKELIEST[model._images.loader or "pillow"]
        scalings = [*sorted(_scalings_for(model), key=likeliest.__ne__)]
    if "size" in unknown.missing:
        image = _input(model)
        if fitting := first_layers.fitting_sizes(image):
            # A trial cannot tell neighbouring sizes apart, and Java code has one of them.
            heights, widths = map(_plausible, fitting)
            if heights[1:] or widths[1:]:
                raise unknown
            sizes = [(heights[0], widths[0])]
        elif not (sizes := [(n, n) for n in _TRIAL_SIDES if image.planned(n, n)]):
            raise unknown
    found = {}
    for tried in sizes:
        for name in scalings:
            spelt = {"pixels": option("pixels", name), "size": _size_option(tried or (0, 0))}
            key = " ".join(spelt[x] for x in unknown.missing)
            found[key] = image_preprocessor(model, name, tried, images)
    return found


def _inferred(
    model: ModelInterface,
    pixels: str | None,
    size: tuple[int, int] | None,
    images: Sequence[ImageSource],
) -> ImagePreprocessor:
    type, image, known = image_type(model), _input(model), model._images
    # A normaliser goes into a .zip, behind Java's loader.
    loader = known.loader or ("dl4j" if isinstance(model.preprocessor, Normalizer) else "pillow")
    settings, hint = {"format": type.format, **LOADERS[loader]}, ""
    if type.height and type.width:
        size = size or (type.height, type.width)
    elif (resizing := first_layers.resizing(image)) and resizing[1]:
        size, settings = size or resizing[0], settings | resizing[1]
    elif not size and (fitting := first_layers.fitting_sizes(image)):
        size = _size_among(*fitting, images)
        hint = f" (its layers fit {_ranges(fitting)})"
    elif not size and len(images) and isinstance(images[0], np.ndarray):  # cut to size by the user
        size = _common_size(images)
    elif resizing:
        hint = (
            f" (it resizes them to {resizing[0][0]} × {resizing[0][1]} by a filter that no loader "
            "has, so only their own size gives its exact answers)"
        )
    if not np.issubdtype(image.dtype, np.floating):
        settings["rounded"] = True

    scaling = None
    if pixels:
        scaling = _scaling(pixels, image.channels, known.is_bgr)
        if pixels != "raw" and not model.preprocessor and _color_of_raw_pixels(image, size):
            message = f"the model scales pixels in 0…255 itself, so {option('pixels', pixels)}"
            warnings.warn(f"{message} scales them twice", Note, stacklevel=2)
    elif model.preprocessor:
        scaling = normalizer_settings(model)
    elif not known.fault and (color := _color_of_raw_pixels(image, size)):
        scaling = _scaling("raw", image.channels, known.is_bgr or color == "BGR")
    if scaling and size:
        return ImagePreprocessor(height=size[0], width=size[1], **settings | scaling)

    asked = {}
    if not scaling:
        choices = f"{option('pixels')} with one of {', '.join(_scalings_for(model))}"
        asked["pixels"] = "how its pixels were scaled in training", choices
    if not size:
        asked["size"] = f"how large its images are{hint}", _size_option(("HEIGHT", "WIDTH"))
    unknowns, options = zip(*asked.values(), strict=True)
    why = known.fault or f"the model does not say {', nor '.join(unknowns)}"
    raise UnknownPixels(f"{why}. Pass {', and '.join(options)}", tuple(asked))


def implied_color(model: ModelInterface) -> str | None:
    """The channels of a model whose normaliser or first layers show that its input is pixels."""
    if not takes_images(model) or model.feature_names:
        return None
    type, own, is_bgr = image_type(model), model.preprocessor, model._images.is_bgr
    if own is None:
        size = (type.height, type.width) if type.height and type.width else None
        color = _color_of_raw_pixels(_input(model), size)
        return color and _scaling("raw", type.channels or 3, is_bgr or color == "BGR")["color"]
    with suppress(DataError):
        if isinstance(own, Normalizer):
            color, _, mean, std = normalizer_settings(model).values()
            are_bytes = min(mean) >= 0 and max(mean) <= 255 and _LEAST_SPREAD <= max(std) < 256
            is_fixed = isinstance(own, ImagePreProcessingScaler | VGG16ImagePreProcessor)
            if is_fixed or (is_bgr and color == "BGR") or (are_bytes and is_bgr is not None):
                return str(color)
    return None


def _color_of_raw_pixels(image: ImageInput, size: tuple[int, int] | None) -> str | None:
    """A model that subtracts Caffe's means in Caffe's order takes BGR."""
    if image.dtype == "uint8":
        return "RGB"
    zero = first_layers.zero_of_raw_pixels(image, *size or (USUAL_SIDE, USUAL_SIDE))
    if zero is None:
        return None
    return (
        "BGR" if len(zero) == 3 and np.allclose(zero, PIXELS["caffe"]["mean"], atol=1.5) else "RGB"
    )


def _scaling(pixels: str, channels: int, is_bgr: bool | None) -> dict[str, Any]:
    """ImageNet's statistics go with RGB, and Caffe's with BGR, whoever loads the image."""
    if channels == 1 and pixels in _FOR_COLOR:
        raise DataError(
            f"{option('pixels', pixels)} is for colour, and the model takes grey images"
        )
    color = "L" if channels == 1 else "BGR" if is_bgr and pixels != "imagenet" else "RGB"
    return {"color": color, "scale": 1.0, "mean": [0], "std": [1], **PIXELS[pixels]}


def in_bgr_order(rgb: ImagePreprocessor) -> ImagePreprocessor:
    return replace(rgb, color="BGR", mean=rgb.mean[::-1], std=rgb.std[::-1])


def _scalings_for(model: ModelInterface) -> list[str]:
    return [x for x in PIXELS if image_type(model).channels == 3 or x not in _FOR_COLOR]


def normalizer_settings(model: ModelInterface) -> dict[str, Any]:
    """Those of an ImagePreprocessor that scales and shifts each channel as the normaliser does."""
    normalizer, channels = cast(Any, model.preprocessor), image_type(model).channels or 3
    if not isinstance(normalizer, Normalizer):
        raise DataError(
            f"the preprocessor {normalizer!r} is a function of arrays. For images, set an "
            f"ImagePreprocessor or pass {option('pixels')}"
        )
    with located("images need a normaliser with one statistic for each channel"):
        black, white = normalizer(np.multiply.outer([0.0, 255.0], np.ones(channels)))
    std = 255 / (white - black)
    mean = -black * std
    # Statistics within 0…1 are those of pixels in 0…1, as DL4J's MNIST iterators give them.
    is_unit = isinstance(normalizer, FittedNormalizer) and max(*std, *mean) < 1.001
    is_bgr = model._images.is_bgr is not False or isinstance(normalizer, VGG16ImagePreProcessor)
    color = "L" if channels == 1 else "BGR" if is_bgr else "RGB"
    return {"color": color, "scale": 1 / 255 if is_unit else 1.0, "mean": mean, "std": std}


def _size_among(
    heights: range, widths: range, images: Sequence[ImageSource]
) -> tuple[int, int] | None:
    """Strides make neighbouring sizes fit. It is the images' own, or a standard one unrivalled."""
    if len(heights) == len(widths) == 1:
        return heights[0], widths[0]
    if (own := _common_size(images)) and own[0] in heights and own[1] in widths:
        return own
    match [[n for n in _COMMON_SIDES if n in sides] for sides in (heights, widths)]:
        case [[height], [width]] if height in _STANDARD_SIDES and width in _STANDARD_SIDES:
            return height, width
    return None


def _common_size(images: Sequence[ImageSource]) -> tuple[int, int] | None:
    """(height, width), if a sample of the images has one."""
    found = set()
    for image in images[:: math.ceil(len(images) / _SAMPLED_IMAGES) or 1]:
        found.add(decoded(image, "L", "white").size[::-1])
        if len(found) > 1:
            return None
    return next(iter(found), None)


def _plausible(sides: range) -> list[int]:
    roundest = max(sides, key=lambda n: n & -n)
    return [n for n in sides if n == roundest or n in _COMMON_SIDES or n % 10 == 0]


def _check_size(model: ModelInterface, size: Any) -> None:
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    if not is_pair or not all(isinstance(n, int | np.integer) and n > 0 for n in size):
        raise ConfigurationError(f"size takes (height, width) in pixels, found {size!r}")
    with located(_size_option(size)):
        try:
            _input(model).check(*size)
        except ShapeError:
            if fitting := fitting_sizes(model):
                raise DataError(f"the model's layers fit {_ranges(fitting)}") from None
            raise


def resizes_images(model: ModelInterface) -> bool:
    return takes_images(model) and bool(first_layers.resizing(_input(model)))


def fitting_sizes(model: ModelInterface) -> tuple[range, range] | None:
    return first_layers.fitting_sizes(_input(model))


def _ranges(sides: Sequence[range]) -> str:
    return " and ".join(f"{x[0]} to {x[-1]}" for x in sides)


def _size_option(size: tuple[Any, Any]) -> str:
    spelt = option("size")
    return (
        f"{spelt}({size[0]}, {size[1]})" if spelt.endswith("=") else f"{spelt} {size[0]}x{size[1]}"
    )


def _input(model: ModelInterface) -> ImageInput:
    type = image_type(model)
    [name] = model._feature_inputs()
    is_hint = cast(Placeholder, model._graph[name].producer.op).is_hint
    sides = (None, None) if is_hint else (type.height, type.width)
    return ImageInput(model, name, sides, cast(int, type.channels), type.format == "NHWC")


def takes_images(model: ModelInterface) -> bool:
    with suppress(DataError, ConfigurationError):  # a graph may have no outputs yet
        return bool(image_type(model))
    return False


def image_type(model: ModelInterface) -> ImageType:
    """Of the only input."""
    inputs = model._feature_inputs()
    type = image_type_of(model, inputs[0]) if len(inputs) == 1 else None
    if not type or type.channels not in (1, 3):
        found = ", ".join(str(model._graph[name].type) for name in inputs)
        raise DataError(f"images need a model with one grey or colour image input, found {found}")
    return type


def image_type_of(model: ModelInterface, name: str) -> ImageType | None:
    """Unless it is declared, the channels are the axis of size 1 or 3, or else the smaller end."""
    if model._images.type and [name] == model._feature_inputs():
        return model._images.type
    if declared := model._layer_types().get(name):
        if declared.image:
            return ImageType._make((*declared.image, "NCHW"))
        sizes = *declared.space, declared.size
        return ImageType._make((*sizes, declared.format)) if declared.rank == 4 else None
    dims: Any = [x if isinstance(x, int) else None for x in model._graph[name].type.dims or ()]
    if len(dims) != 4:
        return None
    if dims[1:] == [None] * 3:  # transformers' exports leave even the channels free
        fitting = [
            ImageType(None, None, channels, format)
            for channels in (3, 1)
            for format in ("NCHW", "NHWC")
            if ImageInput(
                model, name, (None, None), channels, format == "NHWC"
            ).fits_first_convolution()
        ]
        return fitting[0] if len(fitting) == 1 else None
    first, last = ((size not in (1, 3), size is None, size or 0) for size in (dims[1], dims[3]))
    if first == last or not (first[0] or last[0]):
        return None
    if first < last:
        return ImageType(dims[2], dims[3], dims[1], "NCHW")
    return ImageType(dims[1], dims[2], dims[3], "NHWC")
