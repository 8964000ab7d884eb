"""The op that runs a cell through time, in one direction or in two at once."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from dl4py.compiler.native import Native
from dl4py.compiler.patterns.matmul import GemmWeightGradient
from dl4py.compiler.patterns.recurrent.cells import Adjoint
from dl4py.compiler.rewriting import nodes_of
from dl4py.graph import Function, Node, Type, Value
from dl4py.graph.walks import descendants
from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.matmul import pack_matrix
from dl4py.kernels.recurrence import Cell, Direction, recur
from dl4py.ops.indexing import concat
from dl4py.ops.shape import full, move_axis, unsqueeze


class Recurrence(Native):
    """(*states, *operands, *weights) → (*last states, *sequences), for each direction in turn.

    Operands and sequences have the axes of time and of the batch, in either order, and then a row.
    """

    cell: Cell
    time: int
    time_axis: int
    reversed: tuple[bool, ...]
    shown: int
    """So many sequences are the outputs of a scan."""
    adjoint: Adjoint | None = None
    keeps_all: bool = False
    """Otherwise the sequences that are not shown last for a step, and are no outputs."""

    def infer(self, state: Type, *_: Type) -> tuple[Type, ...]:
        (batch, units), cell = state.sizes, self.cell
        leading = (batch, self.time) if self.time_axis else (self.time, batch)
        counts = cell.sequences if self.keeps_all else cell.sequences[: self.shown]
        return *[state] * cell.states, *(state.with_shape(*leading, n * units) for n in counts)

    def vjp(self, grads: Any, outputs: Any, *inputs: Value) -> Sequence[Value | None]:
        assert self.adjoint
        cell, (adjoint, reads, for_operands) = self.cell, self.adjoint
        if isinstance(outputs, Value):
            grads, outputs = [grads], [outputs]
        state, operands, weights = self._parted(inputs)
        batch, units = state[0].type.sizes
        zeros, sequences = full([batch, units], 0, state[0]), outputs[cell.states :]
        last = [x or zeros for x in grads[: cell.states]] + [zeros] * (adjoint.states - cell.states)
        seeds = [
            grad or full([1, 1, y.shape[2]], 0, y)
            for grad, y in zip(grads[cell.states :], sequences[: self.shown], strict=False)
        ]
        op = Recurrence(adjoint, self.time, self.time_axis, (not self.reversed[0],), 0, None, True)
        kept = ([*operands, *sequences][n] for n in reads)
        found = op.outputs(*last, *seeds, *kept, *(move_axis(w, 0, 1) for w in weights[::-1]))

        def joined(places: range) -> Value | None:
            parts = [
                x if x.rank == 3 else unsqueeze(x, self.time_axis)
                for x in map(found.__getitem__, places)
            ]
            return concat(parts, 2) if len(parts) > 1 else next(iter(parts), None)

        for_weights = (
            GemmWeightGradient()(sequences[left], found[adjoint.states + right], w)
            for (left, _), (right, _), w in zip(
                cell.matmuls, adjoint.matmuls[::-1], weights, strict=True
            )
        )
        gradients = *found[: cell.states], *map(joined, for_operands), *for_weights
        reached = cell.inputs_of(n for n, grad in enumerate(grads) if grad)
        return [x if n in reached else None for n, x in enumerate(gradients)]

    def _parted(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        end = self.cell.states + len(self.cell.operands)
        return inputs[: self.cell.states], inputs[self.cell.states : end], inputs[end:]

    def lower(self, node: Node, *inputs: Buffer) -> Any:
        cell, count, (batch, units) = self.cell, len(self.reversed), inputs[0].shape
        shapes = [x.type.sizes for x in node.outputs[cell.states : len(node.outputs) // count]]
        # Side by side, the outputs of two directions are already their concatenation.
        shown = [empty(*shape[:2], count, shape[2]) for shape in shapes[: self.shown]]
        directions, outputs, each = [], [], len(inputs) // count
        for n, is_reversed in enumerate(self.reversed):
            state, operands, weights = self._parted(inputs[n * each :][:each])
            outputs.append([x[:, :, n] for x in shown] + [empty(*x) for x in shapes[self.shown :]])
            fleeting = [empty(1, batch, k * units) for k in cell.sequences[len(shapes) :]]
            directions.append(
                Direction(
                    state,
                    [x.transpose(0, self.time_axis) for x in operands],
                    [hoisted(pack_matrix, w) for w in weights],
                    [x.transpose(0, self.time_axis) for x in outputs[n]] + fleeting,
                    is_reversed,
                )
            )
        last = recur(cell, self.time, directions)
        return tuple(x for pair in zip(last, outputs, strict=True) for part in pair for x in part)


def pair_directions(function: Function) -> None:
    """In place. Two directions of one cell become one node, so that each thread needs only one's
    weights, and a batch of one keeps two threads busy."""
    nodes, paired = nodes_of(function), set[Node]()
    for a, b in combinations([x for x in nodes if isinstance(x.op, Recurrence)], 2):
        op: Any = a.op
        if paired & {a, b} or b.op != replace(op, reversed=(not op.reversed[0],)):
            continue
        first, last = sorted(map(nodes.index, (a, b)))
        between = nodes[first + 1 : last]
        later = descendants(between, nodes[first].outputs)
        kinds = {(x.outputs[0].shape, *(y and y.dtype for y in x.inputs)) for x in (a, b)}
        if len(kinds) > 1 or later.intersection(nodes[last].inputs):
            continue
        both = replace(op, reversed=(op.reversed[0], not op.reversed[0]))
        node = Node(both, a.inputs + b.inputs, a.origin, a.outputs + b.outputs)
        for x in node.outputs:
            x.producer = node
        nodes[first : last + 1] = sorted(
            [*between, node], key=lambda x: x is not node and (-1, 1)[x.outputs[0] in later]
        )
        paired |= {a, b}
    function.graph.nodes = nodes
