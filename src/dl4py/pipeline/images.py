"""How a model reads images: what it knows of that, and what it has to be told."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias, cast, get_args

import numpy as np

from dl4py.data import ImagePreprocessor
from dl4py.data.images import LOADERS
from dl4py.data.normalizers import FittedNormalizer
from dl4py.errors import ConfigurationError, DataError, located, option, unknown_name
from dl4py.graph import Placeholder
from dl4py.pipeline import first_layers
from dl4py.pipeline.first_layers import USUAL_SIDE, ImageInput
from dl4py.pipeline.structure import Structure

Format: TypeAlias = Literal["NCHW", "NHWC"]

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
_USUAL_SIDES = USUAL_SIDE, 96, 32


class ImageType(NamedTuple):
    height: int | None
    width: int | None
    channels: int | None
    format: Format


class UnknownPixels(DataError):
    """Nothing tells how the model's images are scaled, or how large they are."""

    def __init__(self, message: str, missing: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.missing = missing


def image_preprocessor(
    model: Structure,
    pixels: str | None = None,
    size: tuple[int, int] | None = None,
    *,
    loader: str | None = None,
) -> ImagePreprocessor:
    """The model's own, or the one that follows from it. `size` is (height, width).

    `pixels` and `size` overrule what the model knows, and so does `loader` for the resizing.
    """
    if pixels is not None and pixels not in PIXELS:
        raise unknown_name("scaling of pixels", pixels, PIXELS)
    if size is not None:
        _check_size(model, size)
    if isinstance(found := model.preprocessor, ImagePreprocessor):
        if pixels:
            is_bgr = found.color == "BGR" and model._image_loader == "dl4j"
            found = replace(found, **_scaling(pixels, len(found.color), is_bgr))
        if size:
            found = replace(found, height=size[0], width=size[1])
    else:
        found = _inferred(model, pixels, size)
    return replace(found, **LOADERS[loader]) if loader else found


def candidates(
    model: Structure,
    size: tuple[int, int] | None = None,
    *,
    pixels: str | None = None,
    loader: str | None = None,
) -> dict[str, ImagePreprocessor]:
    """What is worth trying, the likeliest first, under the options that would ask for it.

    Where nothing is unknown, there is one, under "".
    """
    try:
        return {"": image_preprocessor(model, pixels, size, loader=loader)}
    except UnknownPixels as error:
        unknown = error
    scalings, sizes = [pixels], [size]
    if "pixels" in unknown.missing:
        names = [x for x in PIXELS if image_type(model).channels == 3 or x not in _FOR_COLOR]
        likeliest = _LIKELIEST[model._image_loader or "pillow"]
        scalings = [*sorted(names, key=likeliest.__ne__)]
    if "size" in unknown.missing:
        image = _input(model)
        if fitting := first_layers.fitting_sizes(image):
            sizes = [(_roundest(fitting[0]), _roundest(fitting[1]))]
        elif not (sizes := [(n, n) for n in _USUAL_SIDES if image.planned(n, n)]):
            raise unknown
    found = {}
    for tried in sizes:
        for name in scalings:
            spelt = {"pixels": option("pixels", name), "size": _size_option(tried or (0, 0))}
            key = " ".join(spelt[x] for x in unknown.missing)
            found[key] = image_preprocessor(model, name, tried, loader=loader)
    return found


def _inferred(
    model: Structure, pixels: str | None, size: tuple[int, int] | None
) -> ImagePreprocessor:
    type, image, loader = image_type(model), _input(model), model._image_loader or "pillow"
    settings, channels = {"format": type.format, **LOADERS[loader]}, cast(int, type.channels)
    is_bgr, hint = loader == "dl4j", ""
    if not size and type.height and type.width:
        size = type.height, type.width
    elif not size and (resizing := first_layers.resizing(image)):
        size, settings = resizing[0], settings | resizing[1]
    elif not size and (fitting := first_layers.fitting_sizes(image)):
        size = _built_for(*fitting)
        hint = " and ".join(f"{x[0]} to {x[-1]}" for x in fitting)
        hint = f" (its layers fit {hint})"
    if not np.issubdtype(image.dtype, np.floating):
        settings["rounded"] = True

    scaling = None
    if pixels:
        scaling = _scaling(pixels, channels, is_bgr)
    elif model.preprocessor:
        scaling = _of_normalizer(model.preprocessor, channels)
    elif not model._image_fault and (color := _color_of_raw_pixels(image, size)):
        scaling = _scaling("raw", channels, is_bgr or color == "BGR")
    if scaling and size:
        return ImagePreprocessor(height=size[0], width=size[1], **settings | scaling)

    asked = {}
    if not scaling:
        names = [x for x in PIXELS if channels == 3 or x not in _FOR_COLOR]
        choices = f"{option('pixels', names[0])} (or {', '.join(names[1:])})"
        asked["pixels"] = "how its pixels were scaled in training", choices
    if not size:
        asked["size"] = f"how large its images are{hint}", _size_option(("HEIGHT", "WIDTH"))
    unknowns, options = zip(*asked.values(), strict=True)
    why = model._image_fault or f"the model does not say {', nor '.join(unknowns)}"
    raise UnknownPixels(f"{why}. Pass {' and '.join(options)}", tuple(asked))


def scales_raw_pixels(model: Structure) -> bool:
    """Whether the model's own first layers show that it takes pixels in 0…255."""
    type = image_type(model)
    size = (type.height, type.width) if type.height and type.width else None
    return bool(_color_of_raw_pixels(_input(model), size))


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


def _scaling(pixels: str, channels: int, is_bgr: bool) -> dict[str, Any]:
    """ImageNet's statistics go with RGB, and Caffe's with BGR, whoever loads the image."""
    if channels == 1 and pixels in _FOR_COLOR:
        raise DataError(
            f"{option('pixels', pixels)} is for colour, and the model takes grey images"
        )
    color = "L" if channels == 1 else "BGR" if is_bgr and pixels != "imagenet" else "RGB"
    return {"color": color, "scale": 1.0, "mean": [0], "std": [1], **PIXELS[pixels]}


def _of_normalizer(normalizer: Callable[[Any], Any], channels: int) -> dict[str, Any]:
    """A DL4J normaliser scales and shifts each channel. DL4J's image loader feeds it BGR."""
    with located("images need a normaliser with one statistic for each channel"):
        black, white = normalizer(np.multiply.outer([0.0, 255.0], np.ones(channels)))
    std = 255 / (white - black)
    mean = -black * std
    # Statistics within 0…1 are those of pixels in 0…1, as DL4J's MNIST iterators give them.
    is_unit = isinstance(normalizer, FittedNormalizer) and max(*std, *mean) < 1
    color = "BGR" if channels == 3 else "L"
    return {"color": color, "scale": 1 / 255 if is_unit else 1.0, "mean": mean, "std": std}


def _built_for(heights: range, widths: range) -> tuple[int, int] | None:
    """Strides make a few neighbouring sizes fit. The roundest is the one if it is a power of two,
    or if it is at an end, where the windows drop no pixel or pad the least.
    """
    height, width = _roundest(heights), _roundest(widths)
    sides = (height, heights), (width, widths)
    is_clear = all(n in (fitting[0], fitting[-1]) or n.bit_count() == 1 for n, fitting in sides)
    return (height, width) if is_clear else None


def _roundest(sides: range) -> int:
    return max(sides, key=lambda n: n & -n)


def _check_size(model: Structure, size: Any) -> None:
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    if not is_pair or not all(isinstance(n, int | np.integer) and n > 0 for n in size):
        raise ConfigurationError(f"size takes (height, width) in pixels, found {size!r}")
    with located(_size_option(size)):
        _input(model).check(*size)


def _size_option(size: tuple[Any, Any]) -> str:
    spelt = option("size")
    return (
        f"{spelt}({size[0]}, {size[1]})" if spelt.endswith("=") else f"{spelt} {size[0]}x{size[1]}"
    )


def _input(model: Structure) -> ImageInput:
    type = image_type(model)
    [name] = model._feature_inputs()
    is_hint = cast(Placeholder, model._graph[name].producer.op).is_hint
    sides = (None, None) if is_hint else (type.height, type.width)
    return ImageInput(model, name, sides, cast(int, type.channels), type.format == "NHWC")


def image_type(model: Structure) -> ImageType:
    """Of the only input."""
    inputs = model._feature_inputs()
    type = image_type_of(model, inputs[0]) if len(inputs) == 1 else None
    if not type or type.channels not in (1, 3):
        found = ", ".join(str(model._graph[name].type) for name in inputs)
        raise DataError(f"images need a model with one grey or colour image input, found {found}")
    return type


def image_type_of(model: Structure, name: str) -> ImageType | None:
    """Unless it is declared, the channels are the axis of size 1 or 3, or else the smaller end."""
    if model._image_type and [name] == model._feature_inputs():
        return ImageType._make(model._image_type)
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
            for format in get_args(Format)
            if ImageInput(model, name, (None, None), channels, format == "NHWC").enters()
        ]
        return fitting[0] if len(fitting) == 1 else None
    first, last = ((size not in (1, 3), size is None, size or 0) for size in (dims[1], dims[3]))
    if first == last or not (first[0] or last[0]):
        return None
    if first < last:
        return ImageType(dims[2], dims[3], dims[1], "NCHW")
    return ImageType(dims[1], dims[2], dims[3], "NHWC")
