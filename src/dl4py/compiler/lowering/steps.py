"""Goes through a function's nodes, and keeps track of where each value is."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dl4py.compiler.fusion import Fused
from dl4py.compiler.lowering import control
from dl4py.compiler.lowering.table import CONDITIONS, RULES
from dl4py.compiler.native import Anchor, Native, is_capturable, is_dense_tensor
from dl4py.compiler.patterns.random import NextKey, RandomSlot
from dl4py.compiler.rewriting import Uses, number
from dl4py.graph import Constant, Function, Node, Op, RandomState, Trait, Type, Value, Variable
from dl4py.kernels.assembly import Assembly, Call, Slot, emit, hoisted
from dl4py.kernels.buffer import Buffer, Held, empty, last
from dl4py.kernels.epilogue import Epilogue, Rows
from dl4py.kernels.formula import COPY
from dl4py.kernels.loops import copy, evaluate
from dl4py.kernels.nests import order_of
from dl4py.ops.indexing import Concat, Pad
from dl4py.tensors import to_tensor

Kernels: TypeAlias = Callable[[Node], Callable[..., Any]]
"""Gives PyTorch's kernel for a node."""

_SMALL = 4096
_MOST_HOISTED = 1 << 20  # elements, unless the inputs have as many


class Lowering:
    def __init__(
        self,
        assembly: Assembly,
        variables: Mapping[str, Tensor],
        kernels: Kernels,
        random: RandomSlot,
        passes: control.Passes,
    ) -> None:
        self._assembly, self._variables, self._kernels = assembly, variables, kernels
        self._random, self.passes = random, passes
        self.places: dict[Value | None, Any] = {None: None}
        self.changing: set[str] = set()
        """The variables that training writes to after each run."""
        self._loaded: dict[Value, Buffer] = {}
        self._joined: dict[Node, Buffer] = {}

    def lower(self, nodes: Sequence[Node], results: Sequence[Value]) -> Iterator[Value]:
        """Gives each value as soon as it has its place."""
        self._uses = Uses(nodes, results)
        for node in nodes:
            if node.outputs[0] not in self.places:
                self._assembly.owner = node
                found = self._lowered(node)
                self.places |= zip(
                    node.outputs, found if type(found) is tuple else [found], strict=True
                )
            yield from node.outputs

    def buffer(self, x: Value) -> Buffer:
        """What a call has left in a slot is copied, once."""
        if isinstance(place := self.places[x], Buffer):
            return place
        if x not in self._loaded:
            self._loaded[x] = hoisted(_loaded, place, x.type)
        return self._loaded[x]

    def stored(self, arguments: Sequence[Value | Buffer | Slot]) -> control.Stored:
        return {
            n: x.producer
            if isinstance(x, Value) and isinstance(x.producer.op, Constant | Variable)
            else None
            for n, x in enumerate(arguments)
            if (self.places[x] if isinstance(x, Value) else x).key
        }

    def inlined(
        self, body: Function, arguments: Sequence[Value | Buffer | Slot], differentiated: int = 0
    ) -> list[Any]:
        """Adds its steps, and gives the places of its results."""
        given = [
            self._loaded.get(x, self.places[x]) if isinstance(x, Value) else x for x in arguments
        ]
        function = self.passes.optimized(body, self.stored(arguments), differentiated)
        assembly = self._assembly
        outside, assembly.in_body = (assembly.owner, assembly.in_body), True
        inner = Lowering(assembly, self._variables, self._kernels, self._random, self.passes)
        inner.places |= zip(function.parameter_values, given, strict=True)
        results = function.result_values
        deque(inner.lower(function.graph.nodes, results), 0)
        assembly.owner, assembly.in_body = outside
        return [inner.buffer(x) if is_dense_tensor(x) else inner.places[x] for x in results]

    def _lowered(self, node: Node) -> Any:
        op, y = node.op, node.outputs[0]
        if (found := control.lowered(self, node)) is not None:
            return found
        match op:
            case Constant(array):
                # Each plan makes its own small constants, and shares the large ones with the graph.
                key = array.tobytes() if array.size <= _SMALL else _Identity(array)
                return _held(y, Held(to_tensor(array, y.dtype), (y.dtype, array.shape, key)))
            case Variable(name):
                tensor = self._variables[name]
                return _held(
                    y, Held(tensor, None if name in self.changing else _Identity(tensor), True)
                )
            case RandomState():
                return self._random
            case Fused() | Anchor():
                return self._fused(node)
            case NextKey():
                return op.lower(node, self._random)
            case Native():
                return self._by_rule(node, op.lower)
        if not self._suits_kernels(node):
            return self._called(node)
        if isinstance(op, Concat):
            return self._concatenated(node)
        return self._by_rule(node, functools.partial(RULES[type(op)], op))

    def _suits_kernels(self, node: Node) -> bool:
        op = node.op
        sizes = [x for n in op.integer_inputs if (x := node.inputs[n])]
        inputs = [x for n, x in enumerate(node.inputs) if x and n not in op.integer_inputs]
        if type(op) not in (*RULES, Concat) or not all(
            map(is_dense_tensor, (*inputs, *node.outputs))
        ):
            return False
        if type(op) in CONDITIONS and not CONDITIONS[type(op)](node):
            return False
        if isinstance(op, Pad) and op.fill and "int" in inputs[0].dtype:
            return False
        # A view of much that PyTorch made is left to it: the next op may be PyTorch's too.
        is_at_hand = any(
            isinstance(self.places[x], Buffer) or math.prod(x.type.sizes) <= _SMALL for x in inputs
        )
        return is_at_hand and all(isinstance(x.producer.op, Constant) for x in sizes)

    def _by_rule(self, node: Node, rule: Callable[..., Any]) -> Any:
        inputs = [
            x and (_listed(x) if n in node.op.integer_inputs else self.buffer(x))
            for n, x in enumerate(node.inputs)
        ]
        return _hoisted(node, node.op, functools.partial(rule, node), inputs)

    def _fused(self, node: Node) -> tuple[Buffer, ...]:
        op: Any = node.op
        anchor: Any = node if isinstance(op, Anchor) else op.anchor
        count = len(anchor.inputs) if anchor else 0
        inputs = [
            k if x and n >= count and (k := number(x)) is not None else x and self.buffer(x)
            for n, x in enumerate(node.inputs)
        ]

        def launch(*operands: Any) -> tuple[Buffer, ...]:
            if not anchor:
                order = order_of(operands, op.shape)
                outputs = [self._new(x, order, is_stored) for x in node.outputs]
                stored, sums = outputs[: len(outputs) - op.sums], outputs[len(outputs) - op.sums :]
                evaluate(op.formula, op.shape, operands, stored, op.along, sums)
                return tuple(outputs)
            axis = anchor.op.columns
            outputs = [self._new(x, last(axis, x.rank), is_stored, axis) for x in node.outputs]
            formula = COPY if anchor is node else op.formula
            epilogue = Epilogue.of(outputs, axis, formula, operands[count:])
            anchor.op.multiply(anchor, epilogue, *operands[:count])
            return tuple(outputs)

        key = op if anchor is node else (replace(op, anchor=None), anchor and anchor.op)
        is_stored = all(x.key for x in inputs if isinstance(x, Buffer))
        found: tuple[Buffer, ...] = _hoisted(node, key, launch, inputs)
        return found

    def _new(
        self, x: Value, order: Sequence[int], is_stored: bool, columns: int | None = None
    ) -> Buffer:
        """A value that is only concatenated is written straight to its place."""
        match self._uses[x]:
            case [Node(Concat()) as join] if not is_stored and all(
                map(is_dense_tensor, join.inputs)
            ):
                part = self._parts(join, order)[join.inputs.index(x)]
                if columns is None or Rows.viewing(part, columns):
                    return part
        return empty(*x.type.sizes, order=order, dtype=x.dtype)

    def _parts(self, node: Node, order: Sequence[int]) -> list[Buffer]:
        op: Any = node.op
        [y], axis = node.outputs, op.axis % node.outputs[0].rank
        if node not in self._joined:
            self._joined[node] = empty(*y.type.sizes, order=order, dtype=y.dtype)
        sizes = [x.type.sizes[axis] for x in node.inputs if x]
        bounds = zip(accumulate(sizes, initial=0), sizes, strict=False)
        return [self._joined[node][*[slice(None)] * axis, a : a + n] for a, n in bounds]

    def _concatenated(self, node: Node) -> Any:
        def join(*parts: Buffer) -> Buffer:
            largest = max(parts, key=lambda x: x.size)
            for x, target in zip(parts, self._parts(node, largest.order), strict=True):
                if x.storage is not target.storage:
                    copy(x, target)
            return self._joined[node]

        parts = [self.buffer(x) for x in node.inputs if x]
        if node in self._joined:
            return join(*parts)
        return _as_one(parts, node) or _hoisted(node, node.op, join, parts)

    def _called(self, node: Node) -> Any:
        operands = [self.places[x] for x in node.inputs]
        for n in node.op.integer_inputs:
            if x := node.inputs[n]:
                operands[n] = (
                    _listed(x)
                    if isinstance(x.producer.op, Constant)
                    else _call("tolist", Tensor.tolist, operands[n])
                )
        if any(x.type.is_list for x in node.outputs):  # it would keep views of the arena
            operands = [
                _call("clone", torch.clone, x) if isinstance(x, Buffer) else x for x in operands
            ]

        def call(*operands: Any) -> tuple[Slot, ...]:
            slots = tuple(Slot(_likely_order(node, x, operands)) for x in node.outputs)
            emit(Call(node.op.label, self._kernels(node), operands, slots))
            return slots

        is_pure = Trait.CAPTURABLE in node.op.traits and all(x.type.is_static for x in node.outputs)
        if not is_pure or (self._assembly.in_body and not is_capturable(node)):
            return call(*operands)  # what may refuse its data runs only if it is reached
        return _hoisted(node, node.op, call, operands)


def _as_one(parts: Sequence[Buffer], join: Node) -> Buffer | None:
    """The concatenation as a view, if equal parts follow one another in one storage."""
    op: Any = join.op
    first, strides = parts[0], [*parts[0].strides]
    step = parts[len(parts) > 1].offset - first.offset
    if first.shape[op.axis] == 1:
        strides[op.axis] = step
    follow = all(
        (x.storage, x.shape, x.offset) == (first.storage, first.shape, first.offset + n * step)
        and x.has_strides(strides)
        for n, x in enumerate(parts)
    )
    fits = follow and 0 < step == strides[op.axis] * first.shape[op.axis]
    return first.as_strided(join.outputs[0].type.sizes, strides) if fits else None


def _call(name: str, function: Callable[..., Any], operand: Any) -> Slot:
    emit(Call(name, function, [operand], [slot := Slot()]))
    return slot


def _listed(x: Value) -> Any:
    constant: Any = x.producer.op
    return constant.array.tolist()


def _held(x: Value, source: Held) -> Buffer | Slot:
    return Buffer.like(source.tensor, source) if is_dense_tensor(x) else Slot(source=source)


def _loaded(slot: Slot, type: Type) -> Buffer:
    buffer = empty(*type.sizes, order=slot.order, dtype=type.dtype)
    emit(Call("copy", Tensor.copy_, [buffer, slot]))
    return buffer


def _hoisted(node: Node, key: object, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """What is broadcast from small stored values is cheaper to compute than to keep."""
    given = sum(math.prod(x.type.sizes) for x in node.inputs if x and x.type.is_static)
    types = tuple(x.type.without_values() for x in node.outputs)
    if sum(math.prod(x.sizes) for x in types) > max(given, _MOST_HOISTED):
        return function(*inputs)
    return hoisted(function, *inputs, key=(key, types))


def _likely_order(node: Node, y: Value, operands: Sequence[Any]) -> Sequence[int] | None:
    """PyTorch's kernels for images are given channels-last ones. Most others keep the order."""
    if not y.type.is_tensor or y.type.dims is None:
        return None
    if y.rank in (4, 5) and (_takes_images(node.op) or hasattr(node.op, "bodies")):
        return last(1, y.rank)
    alike = (
        x
        for x, value in zip(operands, node.inputs, strict=True)
        if value and value.type.dims == y.shape
    )
    return getattr(next(alike, None), "order", None) if Trait.ROWWISE in node.op.traits else None


def _takes_images(op: Op) -> bool:
    return op.batch_inputs == (0,) or op.usage.channels == 1


class _Identity:
    """A key that keeps its object alive, so that no other can take its address."""

    def __init__(self, held: object) -> None:
        self._held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._held is other._held

    def __hash__(self) -> int:
        return id(self._held)
