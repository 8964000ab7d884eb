"""Rearrangements of the spatial axes of a [batch, channel, *space] tensor."""

from collections.abc import Sequence

import numpy as np

from dl4py import limits
from dl4py.graph import Type, Value
from dl4py.graph.macro import known_size
from dl4py.ops.indexing import gather, pad
from dl4py.ops.shape import expand, reshape, sizes, transpose, unsqueeze
from dl4py.ops.window import Window


def upsample(x: Value, factors: Sequence[int]) -> Value:
    """Each cell, repeated along each spatial axis."""
    batch, channels, *space = sizes(x)
    cells = unsqueeze(x, *range(3, 2 * x.rank - 2, 2))
    repeated = expand(cells, [size for factor in factors for size in (1, factor)])
    grown = [n * factor for n, factor in zip(space, factors, strict=True)]
    return reshape(repeated, [batch, channels, *grown])


def patches(x: Value, window: Window, fill: float = 0.0, counts: Sequence[int] = ()) -> Value:
    """[batch, channel, *window, *positions], with as many positions as fit unless `counts` says."""
    rank, space = x.rank, [known_size(x, axis) for axis in range(2, x.rank)]
    counts = counts or Type(x.dtype, window.output_space(x.type)).sizes
    margins = window.margins(space, counts)
    x = pad(x, [(max(before, 0), max(after, 0)) for before, after in margins], fill)
    for axis in reversed(range(len(space))):
        limits.spend_on_table("the indices of its patches", counts[axis], window.size[axis])
        starts = np.arange(counts[axis]) * window.stride[axis] + max(-margins[axis][0], 0)
        offsets = np.arange(window.size[axis]) * window.dilation[axis]
        x = gather(x, offsets[:, None] + starts, axis + 2)
    return transpose(x, (0, 1, *range(2, 2 * rank - 2, 2), *range(3, 2 * rank - 2, 2)))
