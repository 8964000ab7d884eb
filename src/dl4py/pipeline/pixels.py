"""Whether arrays are images or a first layer's input. Every job and `predict` ask here."""

import math
import os
from typing import Any

import numpy as np
from PIL import Image

from dl4py.data import ImagePreprocessor
from dl4py.data.arrays import Array
from dl4py.errors import DataError, option
from dl4py.pipeline.features import ReadOptions
from dl4py.pipeline.images import image_type, normalizer_settings, takes_images
from dl4py.pipeline.interface import ModelInterface

_CHANNELS = 1, 3, 4
_SAMPLES = 64


def pixels_of(
    model: ModelInterface, x: Any, options: ReadOptions, *, is_raw: bool = False
) -> Array | None:
    """A batch with its channels last, if it is to be read as images.

    With `is_raw`, it cannot be what an ImagePreprocessor has made of them.
    """
    own = model.preprocessor
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "uif":
        return None
    if isinstance(own, ImagePreprocessor):
        if own.color == "L" and x.shape[1:] == (own.height * own.width,):  # as MNIST's rows
            x = x.reshape(-1, own.height, own.width)
        is_pixels = is_raw or options.pixels or x.dtype == np.uint8 or _is_unscaled(x, own)
        return _channels_last(x) if is_pixels else None
    if options.pixels:
        return _channels_last(x)
    if x.dtype != np.uint8 or (images := _channels_last(x)) is None or not takes_images(model):
        return None
    return None if _fits(model, x) and _takes_bytes(model) else images


def is_one_image(model: ModelInterface, x: object, options: ReadOptions) -> bool:
    """Whether this array lacks the batch's axis. Three axes may also be a batch of grey images."""
    if not isinstance(x, np.ndarray) or x.ndim not in (2, 3) or not takes_images(model):
        return False
    type = image_type(model)
    if x.ndim == 2:
        is_flat = x.shape[1] == (type.height or 0) * (type.width or 0) * (type.channels or 0)
        return not is_flat and pixels_of(model, x[None], options, is_raw=True) is not None
    if type.channels == 1:
        return x.shape[2] in _CHANNELS and x.shape[1:] != (type.height, type.width)
    return x.shape[2] in _CHANNELS or x.shape[0] == 3


def are_images(model: ModelInterface, x: Any, options: ReadOptions) -> bool:
    """A list, whose sizes may differ: of paths, Pillow images or arrays of pixels."""
    if not isinstance(x, list | tuple) or not x:
        return False
    if isinstance(first := x[0], np.ndarray):
        images = pixels_of(model, first[None], options)
        return images is not None and images.shape[1:] == first.shape
    return isinstance(first, str | os.PathLike | Image.Image)


def refuse_image_options(options: ReadOptions) -> None:
    """For data that is no images."""
    if given := "pixels" if options.pixels else options.size and "size":
        raise DataError(
            f"{option(given)} is for image files and uint8 images. Scale other arrays yourself"
        )


def _channels_last(x: Array) -> Array | None:
    if x.ndim == 3 or (x.ndim == 4 and x.shape[3] in _CHANNELS):
        return x
    return np.moveaxis(x, 1, -1) if x.ndim == 4 and x.shape[1] in _CHANNELS else None


def _is_unscaled(x: Array, how: ImagePreprocessor) -> bool:
    """Whether these lie in 0…255, and the preprocessor cannot have given them."""
    if not x.size or (how.scale, {*how.mean}, {*how.std}) == (1, {0}, {1}):
        return False
    sample = x[:: math.ceil(len(x) / _SAMPLES)]
    if not (sample.min() >= 0 and 1 < sample.max() <= 255):
        return False
    highest = np.max((255 * how.scale - np.array(how.mean)) / how.std)
    return bool(sample.max() > 2 * highest or np.array_equal(sample, sample.round()))


def _fits(model: ModelInterface, x: Array) -> bool:
    """Whether these have the shape of the model's only input, or are its rows as images."""
    type = model._graph[model._feature_inputs()[0]].type
    is_flat = type.rank == 2 and x.ndim == 4 and x.shape[1] in (1, 3)
    example = (math.prod(x.shape[1:]),) if is_flat else x.shape[1:]
    return type.admits((None, *example))


def _takes_bytes(model: ModelInterface) -> bool:
    """Whether bytes in the shape of its input are right for it, or its normaliser, as they are."""
    if not model.preprocessor:
        return not model._graph[model._feature_inputs()[0]].type.is_float
    try:
        settings = normalizer_settings(model)
    except DataError:  # it scales each pixel by itself
        return True
    is_swapped = model._images.loader == "dl4j" and settings["color"] == "BGR"
    return settings["scale"] == 1 and not is_swapped
