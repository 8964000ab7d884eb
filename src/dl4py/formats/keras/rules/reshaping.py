"""Layers that rearrange, pad, crop and resize."""

import math
from typing import Any, get_args

import numpy as np

from dl4py import nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, require, rule
from dl4py.formats.keras.rules.core import identity
from dl4py.library.rules.resize import Method
from dl4py.nn.keras.spatial import Resizing

_PADDING = {3: nn.ZeroPadding1DLayer, 4: nn.ZeroPaddingLayer, 5: nn.ZeroPadding3DLayer}
_CROPPING = {3: nn.Cropping1D, 4: nn.Cropping2D, 5: nn.Cropping3D}
_UPSAMPLING = {3: nn.Upsampling1D, 4: nn.Upsampling2D, 5: nn.Upsampling3D}


@rule("Reshape")
def reshape(site: Site, *, target_shape: list[int]) -> Imported:
    sizes = [size or 0 for size in site.shape[1:]]
    if not target_shape:
        raise UnsupportedError("to one number for each example")
    if -1 in target_shape and not all(sizes):
        return Imported(identity(), preprocessor=nn.ReshapePreprocessor(sizes, target_shape))
    rest = math.prod(sizes) // -math.prod(target_shape)
    return Imported(nn.ReshapeVertex((-1, *(rest if n == -1 else n for n in target_shape))))


@rule("Flatten")
def flatten(site: Site, *, data_format: str = "channels_last") -> Imported:
    if site.rank == 2:
        return Imported(identity())
    sizes = [size or 0 for size in site.shape[1:]]
    if data_format == "channels_first":
        turn = nn.PermutePreprocessor((*range(2, site.rank), 1))
        join = nn.ReshapePreprocessor((*sizes[1:], sizes[0]), [math.prod(sizes) or -1])
        return Imported(identity(), preprocessor=nn.ComposableInputPreProcessor([turn, join]))
    if site.rank != 4 or not all(sizes):
        return reshape(site, target_shape=[-1])
    a, b, c = sizes
    image = (a, b, c, "NHWC") if site.channels_last else (b, c, a, "NCHW")
    return Imported(identity(), preprocessor=nn.CnnToFeedForwardPreProcessor(*image))


@rule("Permute")
def permute(site: Site, *, dims: list[int]) -> Imported:
    return Imported(identity(), preprocessor=nn.PermutePreprocessor(dims))


@rule("RepeatVector")
def repeat_vector(site: Site, *, n: int) -> Imported:
    return Imported(nn.RepeatVector(n=n, output_format="NWC"))


@rule("ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D")
def zero_padding(site: Site, *, padding: Any, data_format: str = "channels_last") -> Imported:
    return Imported(_PADDING[site.rank](padding=padding, data_format=site.format(data_format)))


@rule("Cropping1D", "Cropping2D", "Cropping3D")
def crop(site: Site, *, cropping: Any, data_format: str = "channels_last") -> Imported:
    return Imported(_CROPPING[site.rank](cropping=cropping, data_format=site.format(data_format)))


@rule("UpSampling1D", "UpSampling2D", "UpSampling3D")
def upsampling(
    site: Site, *, size: Any, data_format: str = "channels_last", interpolation: str = "nearest"
) -> Imported:
    format = site.format(data_format)
    if interpolation == "nearest":
        return Imported(_UPSAMPLING[site.rank](size=size, data_format=format))
    method = _method(interpolation)
    return Imported(Resizing(size=tuple(size), is_factor=True, method=method, data_format=format))


@rule("Resizing")
def resizing(
    site: Site,
    *,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    antialias: bool = False,
    data_format: str = "channels_last",
) -> Imported:
    require(rank=(site.rank, 4), fill_mode=(fill_mode, "constant"))
    margins = np.zeros((2, 2), int)
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        old = np.array(site.space(data_format))
        in_proportion = old[::-1] * [height, width] // [width, height]
        if crop_to_aspect_ratio:
            margins = -_halves(old - in_proportion.clip(1, old))
        else:
            margins += (in_proportion - old).clip(0)[:, None] // 2
    layer = Resizing(
        size=(height, width),
        method=_method(interpolation),
        antialias=antialias,
        margins=tuple(margins.ravel().tolist()),
        fill_value=fill_value,
        data_format=site.format(data_format),
    )
    return Imported(layer)


@rule("CenterCrop")
def center_crop(
    site: Site, *, height: int, width: int, data_format: str = "channels_last"
) -> Imported:
    require(rank=(site.rank, 4))
    excess = np.subtract(site.space(data_format), [height, width])
    if excess.min() >= 0:
        return crop(site, cropping=_halves(excess).tolist(), data_format=data_format)
    return resizing(
        site, height=height, width=width, crop_to_aspect_ratio=True, data_format=data_format
    )


def _halves(totals: Any) -> Any:
    return np.stack([totals // 2, totals - totals // 2], axis=1)


def _method(interpolation: Any) -> Any:
    if interpolation not in get_args(Method):
        raise UnsupportedError(f"interpolation={interpolation}")
    return interpolation
