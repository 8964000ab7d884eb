"""Ops that drop, shuffle or crop their input at random. As in ND4J, they do so in inference too."""

from collections.abc import Callable

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known_shape
from dl4py.graph.types import format_shape
from dl4py.library import Legacy, named, sample, sd_method
from dl4py.library.integers import as_shape, checked_sizes, integers
from dl4py.library.rules.manipulation import broadcast_to
from dl4py.library.rules.random import check_within, drawn_as, follows, one_seed
from dl4py.library.table import Context
from dl4py.ops.indexing import Slice
from dl4py.ops.passthrough import ensure_shape
from dl4py.ops.record import Array

_TWOS = np.full((30, 40), 2.0)
_GRID = np.arange(60.0).reshape(12, 5)


def _keeps(chance: float, kept: float, dropped: float = 0) -> Callable[[Array], bool]:
    def holds(x: Array) -> bool:
        is_kept = np.isclose(x, kept)
        return np.allclose(x[~is_kept], dropped) and follows("bernoulli", chance)(is_kept * 1)

    return holds


def _dropped(
    context: Context,
    x: Value,
    keep: float,
    instead: float = 0.0,
    noise_shape: Value | None = None,
    seed: int = 0,
) -> Value:
    check_within("the chance to keep a value", keep, 0, 1)
    if not x.type.is_float:
        raise ShapeError(f"dropout takes floats, found {x.dtype}")
    shape = as_shape(noise_shape) if noise_shape else ops.shape_of(x)
    noise = context.random("uniform", shape, drawn_as(x.dtype), seed=seed)
    is_kept = ops.less(noise, keep)
    return ops.where(broadcast_to(is_kept, ops.shape_of(x)) if noise_shape else is_kept, x, instead)


@named("dropout")
@sample(_TWOS, seed=1, keep=0.25, holds=_keeps(0.25, 8))
@sample(
    _TWOS,
    [1, 40],
    keep=0.5,
    holds=lambda x: (x == x[0]).all() and _keeps(0.5, 4)(x[0]),
    differs="ND4J fails when it is given a shape for the noise. dl4py follows TensorFlow's "
    "`noise_shape`.",
)
@sample(_TWOS, keep=1.5, rejected="must be in [0, 1]")
def dropout(
    context: Context, x: Value, noise_shape: Value | None = None, *, seed: int = 0, keep: float
) -> Value:
    """Keeps each element with a chance and divides it by that, or else makes it 0."""
    return _dropped(context, x, keep, noise_shape=noise_shape, seed=seed) / (keep or 1)


@named("dropout_bp")
@sample(_TWOS * 5, _TWOS, seed=1, keep=0.25, holds=_keeps(0.25, 8))
@sample(_TWOS, _TWOS, seed=0, keep=0.25, rejected="needs the seed")
def dropout_bp(
    context: Context,
    x: Value,
    gradient: Value,
    noise_shape: Value | None = None,
    *,
    seed: int,
    keep: float,
) -> Value:
    """The backward pass of `dropout` with the same seed."""
    if not seed:
        raise ConfigurationError("it needs the seed of the forward pass, which cannot be 0")
    return dropout(context, ensure_shape(gradient, x.shape), noise_shape, seed=seed, keep=keep)


@named("dropout_unscaled", legacy=[Legacy("RANDOM", 1)], origin="legacy")
@sample(_TWOS, keep=0.25, holds=_keeps(0.25, 2))
def dropout_unscaled(context: Context, x: Value, *, keep: float) -> Value:
    """Keeps each element as it is with a chance, or else makes it 0: Java's `DropOut`."""
    return _dropped(context, x, keep)


@named("dropout_inverted", legacy=[Legacy("RANDOM", 2)], origin="legacy")
@sample(_TWOS, keep=0.25, holds=_keeps(0.25, 8))
def dropout_inverted(context: Context, x: Value, *, keep: float) -> Value:
    """`dropout`, without its seed and the shape of its noise."""
    return dropout(context, x, keep=keep)


@named("alpha_dropout", legacy=[Legacy("RANDOM", 12)], origin="legacy")
@sample(_TWOS, keep=0.25, scale=3, shift=1, floor=-2, holds=_keeps(0.25, 7, -5))
def alpha_dropout(
    context: Context, x: Value, *, keep: float, scale: float, shift: float, floor: float
) -> Value:
    """Keeps each element with a chance or else drops it to `floor`, then scales and shifts all."""
    return _dropped(context, x, keep, floor) * scale + shift


def _is_shuffled(x: Array) -> bool:
    return np.array_equal(x[x[:, 0].argsort()], _GRID) and not np.array_equal(x, _GRID)


@named("random_shuffle")
@sample(_GRID, holds=_is_shuffled)
@sample(_GRID, seeds=(3, 4), holds=_is_shuffled)
def random_shuffle(context: Context, x: Value, *, seeds: tuple[int, ...] = ()) -> Value:
    """The slices along the first axis, in a random order."""
    count = ops.size(x, x.type.axis(0))
    return ops.gather(x, context.random("permutation", [count], "int64", seed=one_seed(seeds)), 0)


def _is_window(x: Array) -> bool:
    row, column = divmod(int(x[0, 0]), 5)
    return np.array_equal(x, _GRID[row : row + 4, column : column + 3])


@named("random_crop")
@sd_method("image.random_crop(x, shape)")
@sample(_GRID, [4, 3], holds=_is_window)
@sample(_GRID, [4, 6], rejected="cannot crop [12, 5] to [4, 6]")
def random_crop(context: Context, x: Value, shape: Value, *, seed: int = 0) -> Value:
    """A window with a size for every axis, at a random place."""
    whole, sizes = known_shape(x), checked_sizes(integers(shape, "sizes"))
    if len(sizes) != len(whole) or np.greater(sizes, whole).any():
        raise ShapeError(f"cannot crop {format_shape(whole)} to {format_shape(sizes)}")
    places = np.subtract(whole, sizes) + 1.0
    starts = ops.cast(context.random("uniform", [x.rank], "float64", seed=seed) * places, "int64")
    window = Slice(tuple(range(x.rank)))(x, starts, starts + sizes, [1] * x.rank)
    return ops.reshape(window, sizes)
