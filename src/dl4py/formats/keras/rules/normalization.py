"""Layers that rescale."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dl4py import limits, nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, rule
from dl4py.formats.keras.settings import EPSILON, numbers
from dl4py.nn.keras.wrappers import OverAxes, TrainedAsInKeras
from dl4py.nn.layer import with_settings
from dl4py.ops.record import Array

_RENORM_STATE = ("moving_stddev", "renorm_mean", "renorm_stddev")


def _over(site: Site, axis: Any, layer: nn.Layer, weights: dict[str, Array]) -> Imported:
    """A layer that works on its features, with Keras's `axis` for those."""
    axes, vectors = site.axes(axis), {key: np.ravel(array) for key, array in weights.items()}
    moves = {key: None for key, array in weights.items() if np.ndim(array) > 1}
    if axes != (site.channel_axis,) or site.rank > 5:
        return Imported(OverAxes(layer, axes), vectors, moves=moves)
    return Imported(with_settings(layer, {"data_format": site.format()}), vectors, moves=moves)


@rule("BatchNormalization", takes_mask=True)
def batch_normalization(
    site: Site,
    *,
    axis: int | list[int],
    momentum: float,
    epsilon: float,
    center: bool,
    scale: bool,
    synchronized: bool = False,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_momentum: float = 0.0,
) -> Imported:
    keys = scale and "gamma", center and "beta", "mean", "var"
    weights = site.named(*keys, *(_RENORM_STATE if renorm else ()))
    # Before Keras 3, images and volumes go to TensorFlow's fused kernel, which corrects the bias.
    is_fusible = site.rank in (4, 5) and site.axes(axis) in ((1,), (site.rank - 1,))
    layer = nn.BatchNormalization(
        decay=momentum,
        eps=epsilon,
        use_log_std=False,
        lock_gamma_beta=not (scale or center),
        unbiased_variance=site.keras_version < (3, 0) and is_fusible and not synchronized,
    )
    imported = _over(site, axis, layer, {key: x for key, x in weights.items() if key in keys})
    if scale == center and not renorm:
        return imported
    fixed = tuple(key for key in ("gamma", "beta") if key not in keys)
    lacks = "batch renormalisation" if renorm else ""
    return replace(imported, layer=TrainedAsInKeras(imported.layer, fixed=fixed, lacks=lacks))


@rule("LayerNormalization", takes_mask=True)
def layer_normalization(
    site: Site, *, axis: Any, epsilon: float, center: bool, scale: bool, rms_scaling: bool = False
) -> Imported:
    scale, center = scale or rms_scaling, center and not rms_scaling
    layer = nn.LayerNormalization(
        eps=epsilon,
        has_gamma=scale,
        has_beta=center,
        statistics="variance" if rms_scaling else "moments",
    )
    return _over(site, axis, layer, site.named(scale and "gamma", center and "beta"))


@rule("RMSNormalization")
def rms_normalization(site: Site, *, axis: Any, epsilon: float) -> Imported:
    if (axes := site.axes(axis)) != tuple(range(site.rank - len(axes), site.rank)):
        raise UnsupportedError(f"axis={axis}")  # Keras lays its scale over the last axes anyway
    layer = nn.LayerNormalization(eps=epsilon, has_beta=False, statistics="rms")
    return _over(site, axis, layer, site.named("gamma"))


@rule("GroupNormalization", takes_mask=True)
def group_normalization(
    site: Site, *, groups: int, axis: int, epsilon: float, center: bool, scale: bool
) -> Imported:
    if axis < -1 or (site.is_masked and site.keras_version < (3, 0)):
        raise UnsupportedError(f"axis={axis}" if axis < -1 else "on a masked input")
    count = site.sizes(site.axes(axis))[0] if groups == -1 else groups
    layer = nn.GroupNormalization(groups=count, eps=epsilon, has_gamma=scale, has_beta=center)
    return _over(site, axis, layer, site.named(scale and "gamma", center and "beta"))


@rule("UnitNormalization", takes_mask=True)
def unit_normalization(site: Site, *, axis: Any) -> Imported:
    eps = 1e-12 if site.keras_version >= (3, 0) else 1e-6
    return Imported(nn.L2NormalizeVertex(site.axes(axis), eps))


@rule("Rescaling", takes_mask=True)
def rescaling(site: Site, *, scale: Any, offset: Any) -> Imported:
    scale, offset = np.broadcast_arrays(numbers(scale), numbers(offset))
    if scale.size == 1:
        return _fixed(site, site.channel_axis, gamma=scale.ravel(), beta=offset.ravel())
    # Keras broadcasts them along the last axes, the batch's at most with a size of 1.
    shape = scale.shape[scale.ndim == site.rank :]
    if scale.size != math.prod(shape):
        raise UnsupportedError("a scale or offset for each example")
    axes = list(range(-len(shape), 0))
    return _fixed(site, axes, gamma=scale.reshape(shape), beta=offset.reshape(shape))


@rule("Normalization", takes_mask=True)
def normalization(
    site: Site, *, axis: Any, mean: Any = None, variance: Any = None, invert: bool = False
) -> Imported:
    if mean is None:
        mean, variance, _ = site.named("mean", "variance", "count").values()
    mean, std = numbers(mean), np.maximum(np.sqrt(numbers(variance)), EPSILON)
    axis = site.channel_axis if axis in (None, []) else axis
    if invert:
        return _fixed(site, axis, gamma=std, beta=mean)
    return _fixed(site, axis, mean=mean, var=std**2)


def _fixed(site: Site, axis: Any, **values: Array) -> Imported:
    shape = site.sizes(site.axes(axis))
    limits.spend_on_table("its statistics", *shape, arrays=len(values))
    arrays = {
        key: np.broadcast_to(x.ravel() if len(shape) == 1 else x, shape)
        for key, x in values.items()
    }
    imported = _over(site, axis, nn.FixedNormalization(), arrays)
    return site.ending_mask(imported) if site.keras_version < (3, 0) else imported
