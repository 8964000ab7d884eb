"""How a model reads images: what it knows of that, and what it has to be told."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from dl4py.data import ImagePreprocessor
from dl4py.errors import DataError, unknown_name
from dl4py.pipeline.structure import Structure

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIXELS: dict[str, dict[str, Any]] = {
    "raw": {},
    "unit": {"scale": 1 / 255},
    "signed": {"scale": 2 / 255, "mean": [1]},
    "imagenet": {"scale": 1 / 255, "mean": IMAGENET_MEAN, "std": IMAGENET_STD},
    "caffe": {"color": "BGR", "mean": (103.939, 116.779, 123.68)},
}
LOADERS: dict[str, dict[str, Any]] = {
    "pillow": {"antialias": True, "rounded": True, "transparency": "drop"},
    "keras": {"antialias": False, "rounded": False, "transparency": "drop"},
    "dl4j": {"antialias": False, "rounded": True, "transparency": "drop"},
}


class ImageType(NamedTuple):
    height: int | None
    width: int | None
    channels: int | None
    format: Literal["NCHW", "NHWC"]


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
    if isinstance(found := model.preprocessor, ImagePreprocessor):
        if pixels:
            color: Any = "L" if found.color == "L" else "RGB"
            found = replace(
                replace(found, color=color, scale=1, mean=[0], std=[1]), **PIXELS[pixels]
            )
        if size:
            found = replace(found, height=size[0], width=size[1])
    else:
        found = _inferred(model, pixels, size)
    if loader:
        found = replace(found, crop_fraction=None, interpolation="bilinear", **LOADERS[loader])
    return found


def candidates(
    model: Structure,
    size: tuple[int, int] | None = None,
    *,
    pixels: str | None = None,
    loader: str | None = None,
) -> dict[str, ImagePreprocessor]:
    """What is worth trying where `image_preprocessor` cannot know, under the flags that give it."""
    type = image_type(model)
    size = size or (type.height or 224, type.width or 224)
    names = [pixels] if pixels else list(PIXELS)[: 3 if type.channels == 1 else None]
    return {f"--pixels {x}": image_preprocessor(model, x, size, loader=loader) for x in names}


def _inferred(
    model: Structure, pixels: str | None, size: tuple[int, int] | None
) -> ImagePreprocessor:
    type = image_type(model)
    if type.channels == 1 and pixels in ("imagenet", "caffe"):
        raise DataError(f"--pixels {pixels} is for colour, and the model takes grey images")
    height, width = size or (type.height or 224, type.width or 224)
    settings: dict[str, Any] = {"color": "L" if type.channels == 1 else "RGB"}
    if pixels:
        settings |= PIXELS[pixels]
    elif model.preprocessor:
        settings |= _as_settings(model.preprocessor, 1 if type.channels == 1 else 3)
    return ImagePreprocessor(height=height, width=width, format=type.format, **settings)


def _as_settings(normalizer: Callable[[Any], Any], channels: int) -> dict[str, Any]:
    """A DL4J normaliser scales and shifts each channel. DL4J's image loader feeds it BGR."""
    black, white = normalizer(np.multiply.outer([0.0, 255.0], np.ones(channels)))
    std = 255 / (white - black)
    return {"color": "BGR" if channels == 3 else "L", "mean": -black * std, "std": std}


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
    if declared := model._layer_types().get(name):
        if declared.image:
            return ImageType._make((*declared.image, "NCHW"))
        sizes = *declared.space, declared.size
        return ImageType._make((*sizes, declared.format)) if declared.rank == 4 else None
    dims: Any = [x if isinstance(x, int) else None for x in model._graph[name].type.dims or ()]
    if len(dims) != 4:
        return None
    first, last = ((size not in (1, 3), size is None, size or 0) for size in (dims[1], dims[3]))
    if first == last or not (first[0] or last[0]):
        return None
    if first < last:
        return ImageType(dims[2], dims[3], dims[1], "NCHW")
    return ImageType(dims[1], dims[2], dims[3], "NHWC")
