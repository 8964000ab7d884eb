"""A scan's body as arithmetic on one unit, between matmuls that mix the units."""

import functools
import operator
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple, TypeAlias

from dl4py.compiler.autodiff import differentiate
from dl4py.compiler.decompose import decompose
from dl4py.compiler.fusion import scalar_rule
from dl4py.compiler.native import is_dense_tensor
from dl4py.compiler.rewriting import nodes_of, number
from dl4py.graph import Constant, Function, Graph, Node, Placeholder, Type, Value
from dl4py.graph.walks import descendants
from dl4py.kernels.formula import Formula, Term
from dl4py.kernels.language import Vec, floats
from dl4py.kernels.recurrence import Cell
from dl4py.kernels.scalar import is_costly
from dl4py.ops.control import Scan
from dl4py.ops.elementwise import Cast, Clip, Elementwise, Where
from dl4py.ops.indexing import Concat, Slice, Split, slice_axis
from dl4py.ops.linalg import Linear, MatMul, linear
from dl4py.ops.passthrough import EnsureShape, Identity, LoosenShape, StopGradient, Watch
from dl4py.ops.shape import Expand, Reshape, Unsqueeze, expand, reshape

Blocks: TypeAlias = tuple[Value, ...]
"""A row, as a scalar for each of its blocks."""

_ELEMENTWISE = Elementwise | Where | Clip | Cast
_MOST_MATMULS = 4
_MOST_NODES = 150


class NoCell(Exception):
    """The body does something that the kernel cannot."""


class Operand(NamedTuple):
    value: Value
    """[time, batch, row] if it varies, and else [1, batch, row]. The batch may be 1 too."""
    varies: bool
    is_uniform: bool
    """Its row has one element, for all units."""
    blocks: Blocks


class Matmul(NamedTuple):
    left: Blocks
    weights: Value
    result: Blocks


class Adjoint(NamedTuple):
    """The cell of the backward pass.

    Its states are the gradients of the states, and then the sums for the operands that do not vary.
    Its operands are the gradients of the scan's outputs, and then what it `reads`.
    """

    cell: Cell
    reads: tuple[int, ...]
    """Among the forward operands and sequences."""
    for_operands: tuple[range, ...]
    """Which of its states and sequences are each one's gradient, side by side."""


class Step:
    """Reads a `Scan`. What does not depend on the state is computed before it, for all steps."""

    def __init__(self, node: Node, op: Scan, trainable: Container[Value | None]) -> None:
        [body], inputs = op.bodies, list[Any](node.inputs)
        parameters, results = body.parameter_values, body.result_values
        states, nodes = parameters[: op.states], nodes_of(body)
        if not all(
            map(is_dense_tensor, (*inputs, *node.outputs, *(x for n in nodes for x in n.outputs)))
        ):
            raise NoCell
        if (
            len({x.type for x in states}) != 1
            or states[0].rank != 2
            or states[0].dtype != "float32"
        ):
            raise NoCell
        if sum(bool(x.inputs) for x in nodes) > _MOST_NODES:
            raise NoCell
        self._graph, self._outer_graph = Graph(), inputs[0].graph
        (self._batch, self._units), self._time = states[0].type.sizes, inputs[op.states].shape[0]
        self._outer: dict[Value, Value] = dict(zip(parameters, inputs, strict=True))
        self._recurrent = descendants(nodes, states)
        self._varying = descendants(nodes, parameters[op.states :][: op.sequences])
        self._trainable = descendants(nodes, (x for x in parameters if self._outer[x] in trainable))
        self.is_trainable = bool(self._trainable)
        self.operands: list[Operand] = []
        self.matmuls: list[Matmul] = []
        self._watched: dict[Value, Value] = {}
        self._states = self._leaves(op.states)
        self._rows = {x: self._seen([leaf]) for x, leaf in zip(states, self._states, strict=True)}
        self._next = tuple(self._whole_row(x)[0] for x in results[: op.states])
        self._outputs = [*map(self._whole_row, results[op.states :])]
        if len(self.matmuls) > _MOST_MATMULS or not any(x.varies for x in self.operands):
            raise NoCell

    def _leaves(self, count: int, dtype: str = "float32") -> Blocks:
        return tuple(self._graph.apply(Placeholder(Type(dtype, ())))[0] for _ in range(count))

    def _seen(self, leaves: Iterable[Value]) -> Blocks:
        """As the arithmetic takes them, if their gradients may be wanted."""
        return tuple(self._watched.setdefault(x, Watch()(x)) for x in leaves)

    def _count(self, width: int) -> int:
        if width % self._units:
            raise NoCell
        return width // self._units

    def _whole_row(self, x: Value) -> Blocks:
        if x.rank != 2 or x.shape[0] != self._batch or x.dtype != "float32":
            raise NoCell
        self._count(x.type.sizes[1])
        return self._row(x)

    def _row(self, x: Value) -> Blocks:
        if x not in self._rows:
            if x.rank > 2 or (x.rank == 2 and x.shape[0] not in (1, self._batch)):
                raise NoCell
            self._rows[x] = self._read(x)
        return self._rows[x]

    def _read(self, x: Value) -> Blocks:
        op, inputs = x.producer.op, list[Any](x.producer.inputs)
        if number(x) is not None:
            return (self._graph.constant(number(x), x.dtype),)
        if (taken := self._blocks_taken(x)) is not None:
            return self._row(inputs[0])[taken]
        if x not in self._recurrent:
            return self._operand(self._outside(x), x in self._varying, x in self._trainable)
        if isinstance(op, StopGradient) and self.is_trainable:
            raise NoCell  # the formula could not tell which inputs then have no gradient
        if isinstance(op, _ELEMENTWISE):
            return self._mapped(op, *map(self._row, inputs))
        if (
            isinstance(op, Identity | EnsureShape | LoosenShape | Reshape)
            and x.shape[-1:] == inputs[0].shape[-1:]
        ):
            return self._row(inputs[0])
        if isinstance(op, Concat) and op.axis in (1, -1):
            return tuple(chain(*map(self._whole_row, inputs)))
        if isinstance(op, MatMul | Linear) and inputs[1].rank == 2 and self._is_fixed(inputs[1]):
            terms = [*self._products(inputs[0], self._outside(inputs[1]))]
            terms += [self._row(bias) for bias in inputs[2:] if bias]
            return functools.reduce(functools.partial(self._mapped, operator.add), terms)
        raise NoCell

    def _is_fixed(self, x: Value) -> bool:
        return x not in self._recurrent and x not in self._varying

    def _blocks_taken(self, x: Value) -> slice | None:
        """If it is some whole blocks of its first input."""
        match x.producer:
            case Node(Split(axis), [Value() as whole]) if whole.type.axis(axis) == x.rank - 1:
                start = x.producer.outputs.index(x) * x.type.sizes[-1]
            case Node(Slice() as op, [Value() as whole, *bounds]) if (
                x.shape[:-1] == whole.shape[:-1]
            ):
                ranges = op.ranges(whole, *filter(None, bounds))
                if not ranges or any(picked.step != 1 for picked in ranges):
                    return None
                start = ranges[-1].start
            case _:
                return None
        stop, units = start + x.type.sizes[-1], self._units
        is_aligned = not any(n % units for n in (start, stop, whole.type.sizes[-1]))
        return slice(start // units, stop // units) if is_aligned else None

    def _mapped(self, op: Callable[..., Value], *rows: Blocks) -> Blocks:
        length = max(map(len, rows))
        return tuple(map(op, *(row * (length // len(row)) for row in rows)))

    def _operand(self, x: Value, varies: bool, is_trainable: bool) -> Blocks:
        if x.dtype not in ("float32", "bool"):
            raise NoCell
        x = self._ranked(x, varies, 2)
        is_uniform = x.shape[2] == 1
        leaves = self._leaves(1 if is_uniform else self._count(x.type.sizes[2]), x.dtype)
        self.operands.append(Operand(x, varies, is_uniform, leaves))
        return self._seen(leaves) if is_trainable and x.type.is_float else leaves

    def _products(self, left: Value, w: Value) -> Iterator[Blocks]:
        """The terms of left·w. Of [x, h]·w, only h's part must wait for the step before."""
        join = left.producer
        if isinstance(join.op, Concat) and join.op.axis in (1, -1):
            start = 0
            for part in filter(None, join.inputs):
                yield from self._products(
                    part, slice_axis(w, 0, start, start := start + part.type.sizes[-1])
                )
        elif left in self._recurrent:
            row, result = self._whole_row(left), self._leaves(self._count(w.type.sizes[1]))
            self.matmuls.append(Matmul(row, w, result))
            yield self._seen(result)
        else:
            yield self._operand(
                linear(self._outside(left), w), left in self._varying, self.is_trainable
            )

    def _ranked(self, x: Value, varies: bool, rank: int) -> Value:
        """With a time axis, and then so many others."""
        own = x.type.sizes[varies:]
        shape = self._time if varies else 1, *[1] * (rank - len(own)), *own
        return x if x.shape == shape else reshape(x, shape)

    def _outside(self, x: Value) -> Value:
        """What does not depend on the state. If it varies, it gets a time axis in front."""
        if x not in self._outer:
            node, op = x.producer, x.producer.op
            inputs = [y and self._outside(y) for y in node.inputs]
            given: list[Any] = inputs
            if x not in self._varying:
                self._outer |= zip(
                    node.outputs, self._outer_graph.repeat(node, inputs), strict=True
                )
            elif isinstance(op, _ELEMENTWISE | Identity):
                pairs = zip(given, node.inputs, strict=True)
                self._outer[x] = op(
                    *(self._ranked(y, True, x.rank) if z in self._varying else y for y, z in pairs)
                )
            elif isinstance(op, Reshape | Unsqueeze | EnsureShape | LoosenShape):
                self._outer[x] = reshape(given[0], [self._time, *x.type.sizes])
            elif isinstance(op, Expand):
                spread = self._ranked(given[0], True, x.rank)
                self._outer[x] = expand(spread, [self._time, *x.type.sizes])
            elif isinstance(op, MatMul | Linear) and all(
                not y or (self._is_fixed(y) and y.rank == 3 - n)
                for n, y in enumerate(node.inputs)
                if n
            ):
                self._outer[x] = linear(*given)
            else:
                raise NoCell
        return self._outer[x]

    def cells(self) -> tuple[Cell, Adjoint | None]:
        """The scan's outputs are the first sequences of the forward cell."""
        rows = [self._next, *self._outputs, *(x.left for x in self.matmuls)]
        seeds = [self._leaves(len(row)) for row in rows] if self.is_trainable else []
        leaves = [
            self._states,
            *(x.result for x in self.matmuls),
            *(x.blocks for x in self.operands),
        ]
        gradients = self._gradients(rows, seeds, leaves) if seeds else []
        found = iter(self._decomposed([*rows, *gradients]))
        after, outputs, lefts = (
            next(found),
            [next(found) for _ in self._outputs],
            [next(found) for _ in self.matmuls],
        )
        forward = _Draft(
            [*self._states],
            [*after],
            [(x.blocks, x.is_uniform) for x in self.operands],
            outputs,
            [(left, x.result) for left, x in zip(lefts, self.matmuls, strict=True)],
        )
        adjoint = self._adjoint(forward, seeds, [*found]) if seeds else None
        return forward.cell(), adjoint

    def _gradients(
        self, rows: list[Blocks], seeds: list[Blocks], leaves: list[Blocks]
    ) -> list[Blocks]:
        """An empty row for the leaves that need none."""
        loss = functools.reduce(operator.add, map(operator.mul, chain(*seeds), chain(*rows)))
        found = differentiate(loss, [*self._watched.values()], [*chain(*rows)])
        zero, by_leaf = (
            self._graph.constant(0, "float32"),
            dict(zip(self._watched, found, strict=True)),
        )
        return [tuple(by_leaf[x] or zero for x in row if x in by_leaf) for row in leaves]

    def _decomposed(self, rows: list[Blocks]) -> list[Blocks]:
        function = decompose(Function(self._graph, (), tuple(x.name for x in chain(*rows))))
        found = (self._graph[name] for name in function.results)
        return [tuple(next(found) for _ in row) for row in rows]

    def _adjoint(self, forward: "_Draft", seeds: list[Blocks], gradients: list[Blocks]) -> Adjoint:
        """It adds to `forward` the sequences that the backward pass reads."""
        shown, mixed = 1 + len(self._outputs), 1 + len(self.matmuls)
        matmuls = [*zip(gradients[1:mixed], seeds[shown:], strict=True)][::-1]
        backward = _Draft(
            [*seeds[0]], [*gradients[0]], [(x, False) for x in seeds[1:shown]], [], matmuls
        )
        pairs = [*zip(self.operands, gradients[mixed:], strict=True)]
        places = {}
        for n, (x, row) in enumerate(pairs):
            if not x.varies:
                places[n] = range(len(backward.states), len(backward.states) + len(row))
                backward.states += (totals := self._leaves(len(row)))
                backward.after += map(operator.add, totals, row)
        for n, (x, row) in enumerate(pairs):
            if x.varies:
                start = len(backward.states) + backward.written(row) if row else 0
                places[n] = range(start, start + bool(row))
        needed = self._needed(
            chain(backward.after, *backward.sequences), {*chain(*seeds, backward.states)}, forward
        )
        given = {*chain(*(row for row, _ in forward.operands), *forward.sequences)}
        if trace := tuple(x for x in needed if x not in given):
            forward.written(trace)
        readable = [*forward.operands, *((row, False) for row in forward.sequences)]
        reads = tuple(n for n, (row, _) in enumerate(readable) if any(x in needed for x in row))
        backward.operands += [readable[n] for n in reads]
        return Adjoint(backward.cell(), reads, tuple(places[n] for n in range(len(pairs))))

    def _needed(
        self, results: Iterable[Value], seeds: set[Value], forward: "_Draft"
    ) -> dict[Value, None]:
        """What the backward pass reads of the forward one. It computes cheap values again."""
        backward, written = descendants(self._graph.nodes, seeds), {*chain(*forward.sequences)}
        needed, seen, pending = dict[Value, None](), set(seeds), [*results]
        while pending:
            if (x := pending.pop()) in seen or isinstance(x.producer.op, Constant):
                continue
            seen.add(x)
            if x not in backward and (
                x in written or not x.producer.inputs or is_costly(scalar_rule(x.producer))
            ):
                needed[x] = None
            else:
                pending += filter(None, x.producer.inputs)
        return needed


@dataclass
class _Draft:
    """A cell, as values of the graph of scalars."""

    states: list[Value]
    after: list[Value]
    operands: list[tuple[Blocks, bool]]
    """With whether each is uniform."""
    sequences: list[Blocks]
    matmuls: list[tuple[Blocks, Blocks]]
    """The left factor and the result of each."""
    _lefts: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self._lefts = [self.written(left) for left, _ in self.matmuls]

    def written(self, row: Blocks) -> int:
        """The sequence that holds it."""
        if row not in self.sequences:
            self.sequences.append(row)
        return self.sequences.index(row)

    def cell(self) -> Cell:
        results = [row for _, row in self.matmuls]
        inputs = [*chain(self.states, *(row for row, _ in self.operands), *results)]
        numbers, terms = dict(zip(inputs, count())), list[Term]()

        def numbered(x: Value) -> int:
            if x not in numbers:
                constant = number(x)
                rule: Any = scalar_rule(x.producer) if constant is None else _Number(constant.hex())
                if rule is None:
                    raise NoCell
                terms.append(Term(rule, tuple(map(numbered, filter(None, x.producer.inputs)))))
                numbers[x] = len(inputs) + len(terms) - 1
            return numbers[x]

        outputs = tuple(map(numbered, chain(self.after, *self.sequences)))
        return Cell(
            Formula(len(inputs), tuple(terms), outputs),
            len(self.states),
            tuple(0 if is_uniform else len(row) for row, is_uniform in self.operands),
            tuple(map(len, self.sequences)),
            tuple(zip(self._lefts, map(len, results), strict=True)),
        )


class _Number(NamedTuple):
    text: str
    """So that −0.0 differs from 0.0, and NaN equals itself."""

    def __call__(self) -> Vec:
        return floats(float.fromhex(self.text))
