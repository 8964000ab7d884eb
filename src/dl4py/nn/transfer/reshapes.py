"""Which sizes of a reshape must change when an axis of its input does."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dl4py.errors import ShapeError
from dl4py.graph.types import format_shape


class Resized(NamedTuple):
    result: list[int]
    splits: bool
    guess: str
    """How it splits the axis, if there is another way."""


class Reshape(NamedTuple):
    """As it was before the edit."""

    input: Sequence[int]
    result: Sequence[int]
    stated: Sequence[int]
    """What it asks for, with any -1."""

    def resized(self, axis: int, size: int, followed: Sequence[int], last: int | None) -> Resized:
        """Its result once `axis` of the input has `size`.

        The axes `followed` get their sizes from the input's. Where the axis is split, `last` is the
        size of its last part. With None that part takes the change, as classes do beside anchors.
        0 says that an earlier reshape has split it.
        """
        old, parts, units = self.input[axis], *self._parts(axis)
        axes, sizes, guess = [*parts], dict(parts), ""
        # [-1, 1] may be anchors of a single class, or just one more axis.
        has_unit = last != 0 and len(axes) == len(units) == 1 and self.stated[axes[0]] == -1
        if has_unit:
            parts[units[0]] = sizes[units[0]] = 1
            axes += units if last else []
        if last and len(axes) > 1:
            sizes[axes[-1]], old = last, old // parts[axes[-1]] * last
            axes.pop()
        possible = [j for j in axes if parts[j] * size % old == 0]
        if not possible:
            raise ShapeError(
                f"it reshapes {format_shape(self.input)} to {format_shape(self.result)}, which "
                f"cannot hold {size} in place of {self.input[axis]}"
            )
        chosen = next((j for j in possible if j in followed), possible[-1])
        sizes[chosen] = parts[chosen] * size // old
        is_settled = last or chosen in followed or (self.stated[chosen] == -1 and not has_unit)
        if not is_settled and (has_unit or len(possible) > 1):
            before, after = (" × ".join(map(str, x.values())) for x in (parts, sizes))
            guess = f"takes {size} for {after}, as it took {old} for {before}"
        result = [n * sizes.get(j, 1) // parts.get(j, 1) for j, n in enumerate(self.result)]
        return Resized(result, len(parts) > 1, guess)

    def _parts(self, axis: int) -> tuple[dict[int, int], list[int]]:
        """How much of the input's axis each of the result's holds; and those of size 1 after it."""
        shape, result = self.input, self.result
        start = _common_length(shape[:axis], result)
        stop = len(result) - _common_length(shape[:axis:-1], result[start:][::-1])
        stride, parts, units = math.prod(shape[axis + 1 :]), {}, []
        for j in range(start, stop):
            own = math.prod(result[j + 1 :])
            low, high = max(stride, own), min(stride * shape[axis], own * result[j])
            if low < high:
                parts[j] = high // low
            elif result[j] == 1 and own == stride:
                units.append(j)
        if shape[axis] == 1:
            return dict.fromkeys(units[:1], 1), []
        return (parts if math.prod(parts.values()) == shape[axis] else {}), units


def _common_length(a: Sequence[int], b: Sequence[int]) -> int:
    pairs = [*zip(a, b, strict=False)]
    return next((i for i, (x, y) in enumerate(pairs) if x != y), len(pairs))
