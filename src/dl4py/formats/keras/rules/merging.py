"""Layers that join several inputs."""

from typing import Any

import numpy as np

from dl4py import nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, rule
from dl4py.formats.keras.settings import EPSILON
from dl4py.nn.keras.merging import Combining, Concatenating, DotProduct

_OPS = {
    "Add": "add",
    "Subtract": "subtract",
    "Multiply": "product",
    "Average": "average",
    "Maximum": "max",
    "Minimum": "min",
}


def _needs_all_steps(site: Site) -> bool:
    """Keras 2 keeps a step that is real in all inputs, and Keras 3 now one that is in any."""
    if site.is_masked and (3, 0) <= site.keras_version < (3, 7):
        raise UnsupportedError("on a masked input, where Keras's versions differ")
    return site.keras_version < (3, 0)


@rule(*_OPS, takes_mask=True)
def element_wise(site: Site) -> Imported:
    op, ranks = _OPS[site.class_name], set(map(len, site.shapes))
    if site.is_masked and max(ranks) > 3:
        raise UnsupportedError(f"on a masked input and one of rank {max(ranks)}")
    if site.is_masked or len(ranks) > 1 or op == "min":
        return Imported(Combining(op=op, needs_all_steps=_needs_all_steps(site)))
    return Imported(nn.ElementWiseVertex(op))


@rule("Concatenate", takes_mask=True)
def concatenate(site: Site, *, axis: int) -> Imported:
    [axis] = site.axes(axis)
    if site.is_masked:
        return Imported(Concatenating(axis=axis, needs_all_steps=_needs_all_steps(site)))
    return Imported(nn.MergeVertex(merge_axis=axis))


@rule("Dot")
def dot(site: Site, *, axes: Any, normalize: bool) -> Imported:
    eps = EPSILON if site.keras_version >= (3, 0) else 1e-6
    pair = tuple(np.broadcast_to(np.ravel(axes), 2).tolist())
    return Imported(DotProduct(axes=pair, normalize=normalize, eps=eps))
