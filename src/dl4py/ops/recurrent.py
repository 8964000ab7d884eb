"""Recurrent cells, run over whole [batch, time, features] sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dl4py.errors import DataError, ShapeError
from dl4py.graph import Type, Value
from dl4py.graph.types import product, same_dtype, unify
from dl4py.ops.control import if_else, scan
from dl4py.ops.elementwise import absolute, cast, clip, equal, less, not_equal, sigmoid, tanh, where
from dl4py.ops.indexing import concat, slice_axis, split
from dl4py.ops.linalg import linear
from dl4py.ops.ranges import arange
from dl4py.ops.record import Array, Composite, Primitive, Sample, Samples, distinct
from dl4py.ops.reduction import reduce
from dl4py.ops.requiring import is_below, require
from dl4py.ops.shape import move_axis, size, unsqueeze


def recur(
    cell: Callable[..., Sequence[Value]],
    state: Sequence[Value],
    x: Value,
    mask: Value | None,
    *,
    hold: bool,
) -> tuple[Value, ...]:
    """Run `cell(x_t, *state) -> state` over time; its first state is its output.

    Returns all outputs and then the last state. A masked step zeroes the state, as in DL4J, or
    with `hold` leaves it as it was, as in Keras.
    """
    count = len(state)

    def step(*values: Value) -> list[Value]:
        before, (x_t, *mask_t) = values[:count], values[count:]
        after = cell(x_t, *before)
        if mask_t and hold:
            present = not_equal(mask_t[0], 0)
            after = [where(present, new, old) for new, old in zip(after, before, strict=True)]
        elif mask_t:
            after = [new * mask_t[0] for new in after]
        return [*after, after[0]]

    sequences = [x, unsqueeze(mask, 2)] if mask else [x]
    *last, outputs = scan(step, state, [move_axis(sequence, 1, 0) for sequence in sequences])
    return move_axis(outputs, 0, 1), *last


def clip_magnitude(x: Value, limit: float) -> Value:
    """A limit of 0 is none."""
    return clip(x, -limit, limit) if limit else x


class LSTM(Composite):
    """(x, W [in, 4·out], R [out, 4·out], b, h, c, mask, peepholes) → (all h, last h, last c).

    The column blocks are input gate, forget gate, candidate, output gate. The mask is
    [batch, time]. The peepholes [3, out] show the cell to the input, forget and output gates.
    """

    activation: Callable[[Value], Value] = tanh
    gate_activation: Callable[[Value], Value] = sigmoid
    hold_masked: bool = False
    output_activation: Callable[[Value], Value] | None = None
    """For the cell on its way to the output, if that differs from the candidate's `activation`."""
    cell_clip: float = 0.0
    """The largest magnitude of the cell; 0 for no limit."""

    batch_inputs = (0, 4, 5, 6)

    def infer(
        self,
        x: Type,
        w: Type,
        r: Type,
        b: Type,
        h: Type,
        c: Type,
        mask: Type | None,
        peepholes: Type | None = None,
    ) -> tuple[Type, Type, Type]:
        if "float" not in same_dtype(x, w, r, b, h, c, mask, peepholes):
            raise ShapeError(f"expected floats, found {x.dtype}. Cast first")
        batch, time, features = x.shape
        if time == 0:
            raise ShapeError("the sequence has no steps")
        unify(features, w.shape[0], "the features of input and weights")
        unify(w.shape[1], product([4, r.shape[0]]), "the gates of W and R")
        if peepholes:
            unify(r.shape[0], peepholes.shape[1], "the units of R and peepholes")
        for state in h, c:
            batch = unify(batch, state.shape[0], "the batch sizes of input and state")
        time = unify(time, mask.shape[1] if mask else None, "the lengths of input and mask")
        state = x.with_shape(batch, r.shape[0])
        return x.with_shape(batch, time, r.shape[0]), state, state

    def infer_unranked(self, *types: Type) -> tuple[Type, ...]:
        return tuple(Type(types[0].dtype, (None,) * rank) for rank in (3, 2, 2))

    def has_kernel(self, *types: Type | None) -> bool:
        return not any(types[6:]) and self.has_usual_cell

    @property
    def has_usual_cell(self) -> bool:
        activations = self.activation, self.gate_activation, self.output_activation or tanh
        return activations == (tanh, sigmoid, tanh) and not self.cell_clip

    def run(
        self, x: Tensor, w: Tensor, r: Tensor, b: Tensor, h: Tensor, c: Tensor, *absent: None
    ) -> tuple[Tensor, Tensor, Tensor]:
        parts = w.T, r.T, b, torch.zeros_like(b)
        flat = torch.cat([part.flatten() for part in parts])  # cuDNN takes them in one buffer
        pieces = flat.split_with_sizes([part.numel() for part in parts])
        weights = [*map(Tensor.view_as, pieces, parts)]
        state = h.unsqueeze(0).contiguous(), c.unsqueeze(0).contiguous()
        keep_for_backward = torch.is_grad_enabled()
        y, h, c = torch.lstm(x, state, weights, True, 1, 0.0, keep_for_backward, False, True)
        return y, h[0], c[0]

    def decompose(
        self,
        x: Value,
        w: Value,
        r: Value,
        b: Value,
        h: Value,
        c: Value,
        mask: Value | None,
        peepholes: Value | None = None,
    ) -> tuple[Value, ...]:
        def step_by_step() -> tuple[Value, ...]:
            return self.step_by_step(x, w, r, b, h, c, mask, peepholes)

        if not mask or peepholes or not self.has_usual_cell:
            return step_by_step()
        if (
            self.hold_masked
        ):  # some exporters always write the lengths, and the kernel takes no mask
            are_whole = equal(reduce("sum", cast(equal(mask, 0), "int64")), 0)
            return if_else(are_whole, lambda: self.outputs(x, w, r, b, h, c, None), step_by_step)

        def zeroed_afterwards() -> list[Value]:
            steps, *last = self.outputs(x, w, r, b, h, c, None)
            return [steps * unsqueeze(mask, 2), *(s * slice_axis(mask, 1, -1) for s in last)]

        # Padding at the end cannot reach a real step, so the kernel may run over it.
        return if_else(_pads_only_the_end(mask), zeroed_afterwards, step_by_step)

    def step_by_step(
        self,
        x: Value,
        w: Value,
        r: Value,
        b: Value,
        h: Value,
        c: Value,
        mask: Value | None,
        peepholes: Value | None = None,
    ) -> tuple[Value, ...]:
        peep_i, peep_f, peep_o = split(peepholes, 3, axis=0) if peepholes else (None,) * 3

        def gate(z: Value, peephole: Value | None, c: Value) -> Value:
            return self.gate_activation(z + peephole * c if peephole else z)

        def cell(projected: Value, h: Value, c: Value) -> tuple[Value, Value]:
            i, f, g, o = split(projected + h @ r, 4, axis=1)
            c = gate(f, peep_f, c) * c + gate(i, peep_i, c) * self.activation(g)
            c = clip_magnitude(c, self.cell_clip)
            return gate(o, peep_o, c) * (self.output_activation or self.activation)(c), c

        return recur(cell, [h, c], linear(x, w, b), mask, hold=self.hold_masked)

    def reference(
        self,
        x: Array,
        w: Array,
        r: Array,
        b: Array,
        h: Array,
        c: Array,
        mask: Array | None,
        peepholes: Array | None = None,
    ) -> Any:
        gate, outputs = scipy.special.expit, []
        peep_i, peep_f, peep_o = (0, 0, 0) if peepholes is None else peepholes
        for t in range(x.shape[1]):
            i, f, g, o = np.split(x[:, t] @ w + h @ r + b, 4, axis=1)
            cell = gate(f + peep_f * c) * c + gate(i + peep_i * c) * np.tanh(g)
            cell = np.clip(cell, -self.cell_clip, self.cell_clip) if self.cell_clip else cell
            output = gate(o + peep_o * cell) * np.tanh(cell)
            present = 1 if mask is None else mask[:, t, None]
            held = (1 - present) * self.hold_masked
            h, c = present * output + held * h, present * cell + held * c
            outputs.append(h)
        return np.stack(outputs, 1), h, c

    @classmethod
    def samples(cls) -> Samples:
        weights = distinct(4, 12) / 2, distinct(3, 12) / 2, distinct(12)
        inputs = distinct(2, 5, 4), *weights, distinct(2, 3), -distinct(2, 3)
        mask = [[1.0, 0, 1, 1, 0], [0, 1, 1, 1, 1]]
        yield Sample(cls(), *inputs, None)
        yield Sample(cls(), *inputs, mask)
        yield Sample(cls(), *inputs, [[1.0, 1, 0, 0, 0], [1, 1, 1, 1, 1]], constant=(6,))
        yield Sample(cls(), *inputs, None, distinct(3, 3))
        yield Sample(cls(cell_clip=0.5), *inputs, None)
        yield Sample(cls(hold_masked=True), *inputs, mask, constant=(6,))
        yield Sample(cls(), distinct(2, 4, 5), *inputs[1:], None, rejected="5 and 4")
        yield Sample(cls(), distinct(2, 0, 4), *inputs[1:], None, rejected="no steps")


def _pads_only_the_end(mask: Value) -> Value:
    """Whether every step that counts has nothing but ones before it."""
    before = concat([slice_axis(mask, 1, 0, 1), slice_axis(mask, 1, 0, -1)], axis=1)
    return equal(reduce("max", absolute(mask * (1 - before))), 0)


class LastUnmasked(Primitive):
    """(x [batch, features, time], mask [batch, time]) → each example's last unmasked step."""

    batch_inputs = (0, 1)

    def infer(self, x: Type, mask: Type) -> Type:
        unify(x.shape[2], mask.shape[1], "the lengths of input and mask")
        return x.with_shape(*x.shape[:2])

    def run(self, x: Tensor, mask: Tensor) -> Tensor:
        lengths = ((mask != 0) * torch.arange(1, mask.shape[1] + 1, device=x.device)).amax(1)
        if not lengths.all():
            raise DataError(
                f"every step of example {int(lengths.argmin())} is masked, so it has no last one. "
                "Leave that example out"
            )
        return x[torch.arange(len(x), device=x.device), :, lengths - 1]

    def reference(self, x: Array, mask: Array) -> Array:
        return np.stack(
            [steps[:, np.flatnonzero(row)[-1]] for steps, row in zip(x, mask, strict=True)]
        )

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3, 5), [[1.0, 0, 1, 1, 0], [0, 1, 0, 0, 1]], constant=(1,))
        yield Sample(cls(), distinct(2, 3, 5), np.ones((2, 3)), rejected="5 and 3")


class ReverseUnmasked(Primitive):
    """(x [batch, features, time], mask) → the unmasked steps reversed, and zeros at the others."""

    batch_inputs = (0, 1)

    def infer(self, x: Type, mask: Type) -> Type:
        time = unify(x.shape[2], mask.shape[1], "the lengths of input and mask")
        return x.with_shape(*x.shape[:2], time)

    def run(self, x: Tensor, mask: Tensor) -> Tensor:
        present = mask != 0
        unmasked_first = (~present).argsort(dim=1, stable=True)
        unmasked_later = present.sum(1, keepdim=True) - present.cumsum(1)
        sources = unmasked_first.gather(1, unmasked_later)
        return x.take_along_dim(sources[:, None], 2).where(present[:, None], 0)

    def reference(self, x: Array, mask: Array) -> Array:
        result = np.zeros_like(x)
        for target, steps, row in zip(result, x, mask != 0, strict=True):
            target[:, row] = steps[:, row][:, ::-1]
        return result

    @classmethod
    def samples(cls) -> Samples:
        mask = [[0.0, 1, 0, 1, 0], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]
        yield Sample(cls(), distinct(4, 3, 5), mask, constant=(1,))
        yield Sample(cls(), distinct(2, 3, 5), np.ones((2, 3)), rejected="5 and 3")


class StepsWithin(Composite):
    """(x [batch, time, …], lengths [batch]) → [batch, time], true before each example's length."""

    batch_inputs = (0, 1)

    def infer(self, x: Type, lengths: Type) -> Type:
        if lengths.rank != 1:
            raise ShapeError(f"expected one length for each example, found {lengths}")
        batch = unify(x.shape[0], lengths.shape[0], "the batch sizes of input and lengths")
        return Type("bool", (batch, x.shape[1]))

    def infer_unranked(self, *types: Type) -> Type:
        return Type("bool", (None, None))

    def run(self, x: Tensor, lengths: Tensor) -> Tensor:
        steps, lengths = x.shape[1], lengths.long()
        if len(wrong := lengths[(lengths < 0) | (lengths > steps)]):
            raise DataError(f"expected lengths from 0 to {steps}, found {int(wrong[0])}")
        return torch.arange(steps, device=x.device) < lengths[:, None]

    def decompose(self, x: Value, lengths: Value) -> Value:
        ends, time = unsqueeze(cast(lengths, "int64"), 1), size(x, 1)
        ends = require(ends, is_below(ends, time + 1), "a length is outside the sequence")
        return less(np.arange(time) if isinstance(time, int) else arange(time, x), ends)

    def reference(self, x: Array, lengths: Array) -> Array:
        return np.array([[t < length for t in range(x.shape[1])] for length in lengths])

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(3, 5, 2), [5, 0, 2])
        yield Sample(cls(), distinct(3, 5, 2), [5, 0], rejected="3 and 2")
