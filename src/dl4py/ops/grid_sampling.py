"""Reading a [batch, channel, *space] tensor between its cells."""

import itertools
import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Type, Value, known_size
from dl4py.graph.types import unify
from dl4py.ops.elementwise import (
    absolute,
    cast,
    clip,
    equal,
    floor,
    floor_mod,
    minimum,
    round_to_even,
    where,
)
from dl4py.ops.indexing import gather
from dl4py.ops.ranges import positions
from dl4py.ops.record import Array, Composite, Sample, Samples, distinct
from dl4py.ops.shape import move_axis, reshape, size, unsqueeze

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
Outside: TypeAlias = Literal["zeros", "border", "reflection"]

_CUBIC = -0.75


class GridSample(Composite):
    """The grid is [batch, *new space, axes]: positions from -1 to 1, the last axis first."""

    mode: Interpolation = "linear"
    outside: Outside = "zeros"
    align_corners: bool = False
    """-1 and 1 are the centres of the outer cells, and not their edges."""

    def infer(self, x: Type, grid: Type) -> Type:
        if x.rank < 3 or not grid.admits((*[None] * (x.rank - 1), x.rank - 2)):
            raise ShapeError("expected a grid of the input's rank, with one position for each axis")
        if not grid.is_float or (x.dtype != grid.dtype and self.mode != "nearest"):
            raise ShapeError(f"expected floats of one type, found {x.dtype} and {grid.dtype}")
        batch = unify(x.shape[0], grid.shape[0], "the batch sizes of input and grid")
        return x.with_shape(batch, x.shape[1], *grid.shape[1:-1])

    def has_kernel(self, *types: Type | None) -> bool:
        # torch reflects before it rounds, and so breaks ties for "nearest" the other way.
        ranks = {"nearest": (), "linear": (4, 5), "cubic": (4,)}[self.mode]
        return all(x and x.dims is not None and x.rank in ranks for x in types)

    def run(self, x: Tensor, grid: Tensor) -> Tensor:
        return F.grid_sample(x, grid, f"bi{self.mode}", self.outside, self.align_corners)

    def decompose(self, x: Value, grid: Value) -> Value:
        space = [known_size(x, axis) for axis in range(2, x.rank)]
        axes = [
            [(*self._cell(at, n), weight) for at, weight in self._taps(gather(grid, -1 - i, -1), n)]
            for i, n in enumerate(space)
        ]
        cells = reshape(move_axis(x, 1, -1), [size(x, 0) * math.prod(space), size(x, 1)])
        terms = []
        for taps in itertools.product(*axes):
            row = positions(taps[0][0], 0)
            for n, (index, _, _) in zip(space, taps, strict=True):
                row = row * n + index
            term = gather(cells, row, 0)
            for _, inside, weight in taps:
                term = where(unsqueeze(inside, -1), term, np.zeros((), x.dtype)) if inside else term
                term = term * unsqueeze(weight, -1) if weight else term
            terms.append(term)
        return move_axis(sum(terms[1:], terms[0]), -1, 1)

    def _position(self, unit: Any, n: int) -> Any:
        return (unit + 1) / 2 * (n - 1) if self.align_corners else ((unit + 1) * n - 1) / 2

    def _period(self, n: int) -> int:
        return max(2 * (n - self.align_corners), 1)

    def _taps(self, unit: Value, n: int) -> list[tuple[Value, Value | None]]:
        """Whole positions, which may lie outside, and their weights."""
        position = self._position(unit, n)
        if self.mode == "nearest":
            return [(round_to_even(position), None)]
        low = floor(position)
        t = position - low
        if self.mode == "linear":
            return [(low, 1 - t), (low + 1, t)]
        weights = _far(1 + t), _near(t), _near(1 - t), _far(2 - t)
        return [(low + step, weight) for step, weight in enumerate(weights, -1)]

    def _cell(self, at: Value, n: int) -> tuple[Value, Value | None]:
        """The cell that stands for a whole position, and whether it counts."""
        if self.outside == "reflection":
            at = floor_mod(at, period := self._period(n))
            at = absolute(minimum(at, period - (not self.align_corners) - at))
        nearest = clip(at, 0, n - 1)
        inside = equal(nearest, at) if self.outside == "zeros" else None
        return clip(cast(nearest, "int64"), 0, n - 1), inside  # again, for a NaN

    def reference(self, x: Array, grid: Array) -> Any:
        y = np.moveaxis(x, 1, -1).reshape(len(x), 1, *x.shape[2:], -1)
        for axis, n in enumerate(x.shape[2:]):
            position = self._position(grid[..., -1 - axis].reshape(len(x), -1, 1), n)
            reach = math.ceil(abs(position).max()) + 2
            fill = "reflect" if self.align_corners else "symmetric"
            mode: Any = {"zeros": "constant", "border": "edge", "reflection": fill}[self.outside]
            d = abs(position - np.arange(-reach, n + reach))
            cubic = np.select([d < 1, d < 2], [_near(d), _far(d)])
            weights = {"nearest": d < 0.5, "linear": (1 - d).clip(0), "cubic": cubic}[self.mode]
            matrix = weights @ np.pad(np.eye(n), [(reach, reach), (0, 0)], mode)
            y = np.einsum("bpn,bpn...->bp...", matrix, y)
        return np.moveaxis(y.reshape(*grid.shape[:-1], -1), -1, 1)

    @classmethod
    def samples(cls) -> Samples:
        image, grid = distinct(2, 3, 4, 5), distinct(2, 2, 3, 2)
        for mode, outside in itertools.product(get_args(Interpolation), get_args(Outside)):
            yield Sample(cls(mode, outside, outside == "border"), image, grid)
        yield Sample(cls("cubic", "reflection", True), image[:, :, 0], distinct(2, 4, 1))
        yield Sample(cls(), distinct(1, 2, 3, 4, 2), distinct(1, 2, 1, 3, 3) / 2)
        yield Sample(cls(), image, distinct(2, 2, 3, 3), rejected="one position for each axis")


def _near(distance: Any) -> Any:
    return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1


def _far(distance: Any) -> Any:
    return _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
