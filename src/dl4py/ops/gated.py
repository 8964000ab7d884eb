"""The gated recurrent unit, run over whole [batch, time, features] sequences."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from dl4py.graph import Type, Value
from dl4py.graph.macro import known_size
from dl4py.graph.types import product, same_dtype, unify
from dl4py.ops.elementwise import sigmoid, tanh
from dl4py.ops.indexing import slice_axis, split
from dl4py.ops.linalg import linear
from dl4py.ops.record import Array, Composite, Sample, Samples, distinct
from dl4py.ops.recurrent import recur


class GRU(Composite):
    """(x, W [in, 3·out], R [out, 3·out], b, Rb, h, mask, noise) → (all h, last h).

    The column blocks are update gate, reset gate, candidate. The mask is [batch, time], and a
    masked step keeps the state. The noise [batch, out] scales h on its way into R.
    """

    activation: Callable[[Value], Value] = tanh
    gate_activation: Callable[[Value], Value] = sigmoid
    reset_after: bool = True
    """The reset gate scales h·R + Rb. Otherwise it scales h."""

    def infer(
        self,
        x: Type,
        w: Type,
        r: Type,
        b: Type | None,
        state_bias: Type | None,
        h: Type,
        mask: Type | None,
        noise: Type | None = None,
    ) -> tuple[Type, Type]:
        same_dtype(x, w, r, b, state_bias, h, noise)
        batch, time, features = x.shape
        unify(features, w.shape[0], "the features of input and weights")
        unify(w.shape[1], product([3, r.shape[0]]), "the gates of W and R")
        batch = unify(batch, h.shape[0], "the batch sizes of input and state")
        time = unify(time, mask.shape[1] if mask else None, "the lengths of input and mask")
        return x.with_shape(batch, time, r.shape[0]), x.with_shape(batch, r.shape[0])

    def infer_unranked(self, *types: Type) -> tuple[Type, ...]:
        return tuple(Type(types[0].dtype, (None,) * rank) for rank in (3, 2))

    def has_kernel(self, *types: Type | None) -> bool:
        return False

    def decompose(
        self,
        x: Value,
        w: Value,
        r: Value,
        b: Value | None,
        state_bias: Value | None,
        h: Value,
        mask: Value | None,
        noise: Value | None = None,
    ) -> tuple[Value, ...]:
        projected, gate = linear(x, w, b), self.gate_activation
        if not self.reset_after:
            end = 2 * known_size(r, 0)
            of_gates, of_candidate = slice_axis(r, 1, stop=end), slice_axis(r, 1, end)
            projected = projected + state_bias if state_bias else projected

        def cell(step: Value, h: Value) -> list[Value]:
            seen, given = h * noise if noise else h, split(step, 3, axis=1)
            if self.reset_after:
                recalled = split(linear(seen, r, state_bias), 3, axis=1)
            else:
                recalled = split(seen @ of_gates, 2, axis=1)
            update, reset = (gate(given[i] + recalled[i]) for i in (0, 1))
            kept = reset * recalled[2] if self.reset_after else (reset * seen) @ of_candidate
            return [update * h + (1 - update) * self.activation(given[2] + kept)]

        return recur(cell, [h], projected, mask, hold=True)

    def reference(
        self,
        x: Array,
        w: Array,
        r: Array,
        b: Array | None,
        state_bias: Array | None,
        h: Array,
        mask: Array | None,
        noise: Array | None = None,
    ) -> Any:
        def recalled(h: Array) -> list[Array]:
            seen = h * (1 if noise is None else noise)
            return np.split(seen @ r + (0 if state_bias is None else state_bias), 3, axis=1)

        outputs = []
        for t in range(x.shape[1]):
            given = np.split(x[:, t] @ w + (0 if b is None else b), 3, axis=1)
            update, reset, _ = scipy.special.expit(np.add(given, recalled(h)))
            kept = reset * recalled(h)[2] if self.reset_after else recalled(reset * h)[2]
            new = update * h + (1 - update) * np.tanh(given[2] + kept)
            h = new if mask is None else np.where(mask[:, t, None], new, h)
            outputs.append(h)
        return np.stack(outputs, 1), h

    @classmethod
    def samples(cls) -> Samples:
        inputs = distinct(2, 5, 4), distinct(4, 9) / 2, distinct(3, 9) / 2
        biases, h = (distinct(9), distinct(9)[::-1] / 2), distinct(2, 3)
        yield Sample(cls(), *inputs, *biases, h, None)
        yield Sample(cls(reset_after=False), *inputs, *biases, h, None)
        yield Sample(cls(), *inputs, None, None, h, None, -h)
        for mask in [[1.0, 0, 1, 1, 0], [0, 1, 1, 1, 1]], [[1.0, 1, 0, 0, 0], [0, 0, 0, 0, 0]]:
            yield Sample(cls(), *inputs, biases[0], None, h, mask, constant=(6,))
        yield Sample(cls(), distinct(2, 4, 5), *inputs[1:], *biases, h, None, rejected="5 and 4")
