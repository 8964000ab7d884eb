"""Keras's merging layers, where DL4J's vertices have no equal. They take arrays as they lie."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from dl4py import ops
from dl4py.graph import Value
from dl4py.nn.layers.vertices import COMBINE, AnyLayoutVertex
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal

_COMBINE = COMBINE | {"min": lambda a, b: ops.where(ops.less_equal(a, b), a, b)}


@dataclass(frozen=True, kw_only=True)
class _Merging(AnyLayoutVertex):
    needs_all_steps: bool = False
    """A step is real if it is in all inputs, as in Keras 2, and not if it is in any."""

    any_layouts = True

    def _joined_mask(self, inputs: Sequence[Signal]) -> Value | None:
        masks = [x.mask for x in inputs if x.mask]
        if self.needs_all_steps:
            return reduce(ops.minimum, masks) if masks else None
        return reduce(ops.maximum, masks) if len(masks) == len(inputs) else None


def _masked(array: Value, mask: Value | None) -> Signal:
    if mask is None:
        return Signal.from_array(array, None)
    return replace(Signal.from_array(array, True, mask), keras_masking=True)


@dataclass(frozen=True, kw_only=True)
class Combining(_Merging):
    """An input with fewer axes gets new ones after the batch.

    Unless it `needs_all_steps`, "product", "max" and "min" pass over an input's masked steps.
    """

    op: str

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        rank, mask = max(x.rank for x in inputs), self._joined_mask(inputs)
        arrays = [ops.unsqueeze(x.to_array(), *range(1, 1 + rank - x.rank)) for x in inputs]
        real = [x.mask and ops.unsqueeze(ops.not_equal(x.mask, 0), 2) for x in inputs]
        if self.needs_all_steps or self.op not in ("product", "max", "min"):
            total = reduce(_COMBINE[self.op], arrays)
        elif self.op == "product":
            pairs = zip(real, arrays, strict=True)
            total = reduce(operator.mul, (ops.where(m, x, 1) if m else x for m, x in pairs))
            total = total * ops.unsqueeze(mask, 2) if mask else total
        else:
            total = self._extreme(arrays, real)
        return _masked(total / len(inputs) if self.op == "average" else total, mask)

    def _extreme(self, arrays: list[Value], real: list[Value | None]) -> Value:
        best, has_best = arrays[0], real[0]
        for x, is_real in zip(arrays[1:], real[1:], strict=True):
            x = ops.where(is_real, x, best) if is_real else x
            best = _COMBINE[self.op](ops.where(has_best, best, x) if has_best else best, x)
            has_best = has_best and is_real and ops.logical_or(has_best, is_real)
        return best


@dataclass(frozen=True, kw_only=True)
class Concatenating(_Merging):
    """For masked sequences: along time, their masks are concatenated too."""

    axis: int

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        arrays = [x.to_array() for x in inputs]
        array = ops.concat(arrays, self.axis)
        if self.axis != 1 or not any(x.mask for x in inputs):
            return _masked(array, self._joined_mask(inputs))
        pairs = zip(inputs, arrays, strict=True)
        masks = [x.mask or ops.full(ops.sizes(steps)[:2], 1, like=steps) for x, steps in pairs]
        return _masked(array, ops.concat(masks, 1))


@dataclass(frozen=True, kw_only=True)
class DotProduct(AnyLayoutVertex):
    """For each example, the products along one axis of each input. It ends a mask."""

    axes: Sequence[int]
    normalize: bool = False
    eps: float = 1e-7
    """The least norm that `normalize` divides by."""

    any_layouts = True

    def build(self, scope: Scope, a: Signal, b: Signal) -> Signal:
        batch, kept, matrices = ops.size(a.value, 0), [], []
        for x, axis in zip((a, b), self.axes, strict=True):
            vectors = ops.move_axis(x.to_array(), axis, -1)
            _, *others, size = ops.sizes(vectors)
            if self.normalize:
                squares = ops.reduce("sum", vectors * vectors, [-1], keep_dims=True)
                vectors *= ops.rsqrt(ops.maximum(squares, self.eps**2))
            kept += others
            matrices.append(ops.reshape(vectors, [batch, -1, size]))
        products = matrices[0] @ ops.move_axis(matrices[1], 1, 2)
        return Signal.from_array(ops.reshape(products, [batch, *(kept or [1])]), None)
