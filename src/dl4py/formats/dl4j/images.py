"""An ImagePreprocessor in Java's terms: DataVec's NativeImageLoader, and then a normaliser."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from dl4py import nn
from dl4py.data import ImagePreProcessingScaler, ImagePreprocessor, NormalizerStandardize
from dl4py.data.decoding import decoded
from dl4py.data.images import LOADERS
from dl4py.data.normalizers import Normalizer
from dl4py.data.scaling import SMALLEST_SPREAD
from dl4py.errors import PortabilityWarning
from dl4py.nn.layer import unwrapped
from dl4py.nn.network import Network
from dl4py.pipeline.images import in_bgr_order

SWAPPED_COLORS = (
    "the model takes RGB, and Java's loader gives BGR unless it is made as new NativeImageLoader("
    "height, width, 3, new ColorConversionTransform(opencv_imgproc.COLOR_BGR2RGB)). If your Java "
    "code does that or prepares the pixels itself, pass preprocessing=False"
)
_SAMPLED_IMAGES = 64
_PER_CHANNEL = (
    nn.ActivationLayer,
    nn.BatchNormalization,
    nn.Cropping2D,
    nn.DropoutLayer,
    nn.FixedNormalization,
    nn.SubsamplingLayer,
    nn.Upsampling2D,
    nn.ZeroPaddingLayer,
)
"""These layers treat each channel alone, and their parameters have one value for each."""


def as_normalizer(images: ImagePreprocessor) -> Normalizer | None:
    """Its arithmetic, for the NCHW pixels that the loader gives. None if it inverts them.

    Java code names the class that it expects, so a plain range such as 0…1 stays a scaler.
    """
    ones = np.ones(len(images.color))
    mean, std = ones * images.mean / images.scale, ones * images.std / images.scale
    if (std <= SMALLEST_SPREAD).any():  # DL4J raises a deviation to that
        return None
    ends = (np.array([[0], [255]]) - mean) / std
    low, high = plain = ends[:, 0].round(2) + 0.0  # which turns −0 into 0
    if low < high and np.allclose(ends.T, plain, rtol=0, atol=1e-7 * (high - low)):
        return ImagePreProcessingScaler(float(low), float(high))
    return NormalizerStandardize(mean=mean.astype("float32"), std=std.astype("float32"))


def resizes_as_java(images: ImagePreprocessor) -> bool:
    """But for rounding: the loader's pixels are bytes."""
    return not images.antialias and images.crop_fraction is None


def loader_difference(images: ImagePreprocessor) -> str:
    """Why `new NativeImageLoader(height, width, channels)` gives other pixels, or else nothing."""
    if not resizes_as_java(images):
        needs = ["Pillow's resize"] * images.antialias + ["a crop"] * bool(images.crop_fraction)
        return (
            f"Java's answers will differ, since the model reads images with {' and '.join(needs)}, "
            "and NativeImageLoader does not. Save a .fb, whose graph does that, or have finetune "
            "write the .zip, which trains on the loader's pixels. If your Java code prepares "
            "the pixels itself, pass preprocessing=False"
        )
    return SWAPPED_COLORS if images.color == "RGB" else ""


def warn_of_other_pixels(paths: Sequence[Path]) -> None:
    """If a sample holds an image that NativeImageLoader decodes otherwise."""
    for path in paths[:: len(paths) // _SAMPLED_IMAGES + 1]:
        with Image.open(path) as image:
            if image.mode.startswith("I"):
                cause = "has 16 bits, which Java does not scale to 0…255"
            elif image.has_transparency_data and _shows_by_alpha(image):
                cause = "shows only by its transparency, which Java drops"
            else:
                continue
        advice = "Give Java opaque images of 8 bits, or its answers will differ"
        warnings.warn(f"{path} {cause}. {advice}", PortabilityWarning, stacklevel=3)
        return


def _shows_by_alpha(image: Image.Image) -> bool:
    dropped = ImageOps.exif_transpose(image).convert("RGBA").convert("RGB")
    return decoded(image, "RGB", "drop").tobytes() != dropped.tobytes()


def adopt_java_loader(model: Any, suffix: str) -> None:
    """Before fine-tuning for a file with this suffix: read images as Java will for that file.

    A .zip cannot reorder the channels, so the weights of an RGB network are reordered for BGR.
    """
    images = model.preprocessor
    if not isinstance(images, ImagePreprocessor) or suffix.lower() not in (".zip", ".fb"):
        return
    images = replace(images, **LOADERS["dl4j"])
    if suffix.lower() == ".zip" and images.color == "RGB" and (axes := _colour_axes(model)):
        parameters = model.param_table()
        for name, axis in axes.items():
            model.set_param(name, np.flip(parameters[name], axis).copy())
        images = in_bgr_order(images)
        model._images = model._images._replace(is_bgr=True)
    model.preprocessor = images


def _colour_axes(network: Network) -> dict[str, int]:
    """The axis of each parameter that runs over the input's channels, if all of them are known."""
    axes: dict[str, int] = {}
    coloured = set(network.inputs)
    for name, vertex in network._configuration.vertices.items():
        if coloured.isdisjoint(vertex.inputs):
            continue
        layer = unwrapped(vertex.layer)
        own = [x for x in network._assembly.parameters if x.vertex == name]
        if type(layer) is nn.ConvolutionLayer:
            axes |= {x.name: 1 for x in own if len(x.shape) == 4}
        elif type(layer) in _PER_CHANNEL and not vertex.preprocessor:
            axes |= {x.name: -1 for x in own}
            coloured.add(name)
        else:
            return {}
    return axes if coloured.isdisjoint(network.outputs) else {}
