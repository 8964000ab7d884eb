"""Finds the scans that are recurrent cells, and the order in which their sequences lie."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dl4py.compiler.native import is_dense_tensor
from dl4py.compiler.patterns.control import with_a_gradient
from dl4py.compiler.patterns.matmul import Gemm
from dl4py.compiler.patterns.recurrent.cells import NoCell, Step
from dl4py.compiler.patterns.recurrent.native import Recurrence
from dl4py.compiler.patterns.table import KEPT_WHOLE, pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Value
from dl4py.kernels.recurrence import pays
from dl4py.ops.control import Scan
from dl4py.ops.elementwise import Binary, Elementwise, Where
from dl4py.ops.indexing import Concat, Slice, flip
from dl4py.ops.linalg import Linear
from dl4py.ops.recurrent import LSTM, StepsWithin
from dl4py.ops.shape import Reshape, Transpose, Unsqueeze, transpose


def _runs_best_here(op: LSTM, inputs: Sequence[Any]) -> bool:
    """Any other cell is a scan already, as PyTorch has no kernel for it."""
    fits = all(not x or (x.dtype == "float32" and is_dense_tensor(x)) for x in inputs)
    return fits and op.has_usual_cell and (any(inputs[6:]) or pays(*inputs[4].shape))


KEPT_WHOLE[LSTM] = _runs_best_here


@pattern(LSTM)
def lstm_as_a_scan(node: Node, _: Uses) -> Sequence[Value] | None:
    op: Any = node.op
    return op.step_by_step(*node.inputs) if _runs_best_here(op, node.inputs) else None


@pattern(StepsWithin)
def lengths_as_a_mask(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(StepsWithin() as op, [Value() as x, Value() as lengths]) if is_dense_tensor(x):
            return op.decompose(x, lengths) if lengths.dtype in ("int32", "int64") else None
    return None


@pattern(Scan)
def recurrent_cell(node: Node, uses: Uses) -> Sequence[Value] | None:
    op: Any = node.op
    try:
        step = Step(node, op, uses.trainable)
        cell, adjoint = step.cells()
    except NoCell:
        return with_a_gradient(node, uses)
    sources = [_projection(x.value, uses) if x.varies else (x.value, None) for x in step.operands]
    varying = (pair[0] for pair, x in zip(sources, step.operands, strict=True) if x.varies)
    largest = max(varying, key=lambda x: x.type.sizes[1:])
    view = _View.of(largest)
    time_axis, is_reversed = int(_is_batch_first(largest)), view.axes[0] in view.flipped

    def turned(x: Value, flips: bool) -> Value:
        """From the scan's order to that in memory."""
        return (
            _View.of(x).then((1, 0, 2) if time_axis else (0, 1, 2), {0} if flips else set()).value()
        )

    operands = [
        project(turned(x, is_reversed)) if project else turned(x, False) for x, project in sources
    ]
    shown = len(node.outputs) - op.states
    native = Recurrence(
        cell, largest.type.sizes[0], time_axis, (is_reversed,), shown, adjoint, bool(adjoint)
    )
    found = native.outputs(*node.inputs[: op.states], *operands, *(x.weights for x in step.matmuls))
    steps = [transpose(x, (1, 0, 2)) if time_axis else x for x in found[op.states :][:shown]]
    return *found[: op.states], *(flip(x, 0) if is_reversed else x for x in steps)


def _is_batch_first(x: Value) -> bool:
    """How a [time, batch, row] will lie in memory, by what it is rearranged or computed from."""
    axes = [0, 1]
    while True:
        op, sizes = x.producer.op, x.type.sizes
        inputs = [y for y in x.producer.inputs if y and is_dense_tensor(y)]
        if isinstance(op, Transpose):
            axes = [op.permutation[n] for n in axes]
        elif isinstance(op, Reshape | Unsqueeze) and is_dense_tensor(x.producer.inputs[0]):
            own = inputs[0].type.sizes
            places = {(math.prod(own[:n]), size): n for n, size in enumerate(own)}
            if not all((math.prod(sizes[:n]), sizes[n]) in places for n in axes):
                break
            axes = [places[math.prod(sizes[:n]), sizes[n]] for n in axes]
        elif isinstance(op, Slice | Concat | Elementwise | Where):
            inputs = [y for y in inputs if y.rank == x.rank and y.dtype == x.dtype]
            inputs.sort(key=lambda y: -math.prod(y.type.sizes))
        else:
            break
        if not inputs:
            break
        x = inputs[0]
    return axes[0] > axes[1]


def _projection(x: Value, uses: Uses) -> tuple[Value, Callable[[Value], Value]]:
    """A sequence as a function of another, step by step. It holds for the steps in any order."""
    match x.producer:
        case _ if len(uses[x]) > 1:
            pass
        case Node(Transpose((1, 0, 2)), [Value() as y]):
            source, project = _projection(y, uses)
            return transpose(source, (1, 0, 2)), project
        case Node(Gemm() | Linear() | Binary("add") as op, [Value() as y, Value() as w, *bias]):
            if y.rank == 3 and w.rank == (1 if isinstance(op, Binary) else 2):
                source, project = _projection(y, uses)
                return source, lambda z: op(project(z), w, *bias)
    return x, lambda z: z


@pattern(Slice)
def flipped_back(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(_, [Value() as x, *_], _, [y]) if axes := _flipped_axes(node):
            view = _View.of(x)
            return _View.of(y).value() if view.flipped & {view.axes[n] for n in axes} else None
    return None


def _flipped_axes(node: Node) -> set[int]:
    """If that is all that it does."""
    match node:
        case Node(Slice() as op, [Value() as x, *bounds], _, [y]):
            if is_dense_tensor(x) and y.shape == x.shape:
                ranges = op.ranges(x, *filter(None, bounds)) or ()
                return {axis for axis, picked in enumerate(ranges) if picked.step < 0}
    return set()


class _View(NamedTuple):
    """A value as another, which is flipped along some axes and then transposed."""

    source: Value
    axes: tuple[int, ...]
    flipped: frozenset[int] = frozenset()

    @classmethod
    def of(cls, x: Value) -> "_View":
        match x.producer:
            case Node(Transpose(axes), [Value() as y]):
                return cls.of(y).then(axes, set())
            case Node(_, [Value() as y, *_]) if flipped := _flipped_axes(x.producer):
                return cls.of(y).then(range(x.rank), flipped)
        return cls(x, tuple(range(x.rank)))

    def then(self, axes: Sequence[int], flipped: set[int]) -> "_View":
        own = self.flipped ^ {self.axes[n] for n in flipped}
        return _View(self.source, tuple(self.axes[n] for n in axes), own)

    def value(self) -> Value:
        x = self.source
        for axis in sorted(self.flipped):
            x = flip(x, axis)
        return transpose(x, self.axes)
