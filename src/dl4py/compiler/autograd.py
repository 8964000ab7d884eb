"""Runs of ops that have no derivative rule are differentiated by PyTorch's autograd.

A list's gradient is a list of its items' gradients, with None for those that have none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dl4py.graph import Constant, Function, Graph, Node, Op, Type, Value
from dl4py.ops.lists import TensorList

TAPE = Type("tape", None)
_FLAG = Type("bool", ())
_Tape = tuple[Sequence[Any], Sequence[Any]]


@dataclass(frozen=True)
class Recorded(Op):
    """Runs its one body under autograd. It gives the body's results, and then a tape."""

    bodies: tuple[Function, ...]
    name: str
    inputs: tuple[int, ...]
    """The positions of the inputs whose gradients are wanted."""

    @classmethod
    def replacing(cls, run: Sequence[Node], outputs: Sequence[Value], wanted: set[Value]) -> Node:
        """A node that takes the place of these, and becomes the producer of their `outputs`."""
        body, inputs, copies = Graph(), list[Value](), dict[Value | None, Any]({None: None})
        for node in run:
            for x in node.inputs:
                if x and x not in copies and isinstance(x.producer.op, Constant):
                    [copies[x]] = body.repeat(x.producer, ())
                elif x and x not in copies:
                    copies[x] = body.placeholder(str(len(inputs)), x.type)
                    inputs.append(x)
            made = body.repeat(node, [copies[x] for x in node.inputs])
            copies |= zip(node.outputs, made, strict=True)
        op = cls(
            (Function(body, *(tuple(copies[x].name for x in part) for part in (inputs, outputs))),),
            " + ".join(dict.fromkeys(node.op.label for node in run)),
            tuple(n for n, x in enumerate(inputs) if x in wanted),
        )
        node = Node(op, tuple(inputs), run[0].origin)
        graph = outputs[0].graph
        tape = Value(graph.unique_name("tape"), TAPE, node, graph)
        graph.values[tape.name] = tape
        node.outputs = *outputs, tape
        for x in outputs:
            x.producer = node
        return node

    @property
    def label(self) -> str:
        return self.name

    @property
    def depends_on_data(self) -> bool:
        """Whether branches, loops or lists decide which inputs get a gradient."""
        graph = self.bodies[0].graph
        has_lists = any(x.type.is_list for x in graph.values.values())
        return has_lists or any(hasattr(node.op, "bodies") for node in graph.nodes)

    def infer(self, *_: Type) -> tuple[Type, ...]:
        return *self.bodies[0].result_types, TAPE

    def run(self, body: Callable[..., Sequence[Any]], *given: Any) -> tuple[Any, ...]:
        inputs = [_each(_leaf, x) if n in self.inputs else x for n, x in enumerate(given)]
        with torch.enable_grad():
            results = body(*inputs)
        tape = results, [inputs[n] for n in self.inputs]
        return *(_each(Tensor.detach, x) for x in results), tape


@dataclass(frozen=True)
class Pullback(Op):
    """(tape, a gradient or None for each result, the inputs) → the gradients that are wanted.

    Then comes a flag for each: whether the run reached it. If not, the gradient is zero.
    The tape points into the inputs, so they must last until here.
    """

    name: str
    types: tuple[Type, ...]

    @property
    def label(self) -> str:
        return f"gradient of {self.name}"

    def infer(self, *_: Type | None) -> tuple[Type, ...]:
        return *self.types, *[_FLAG] * len(self.types)

    def run(self, tape: _Tape, *gradients: Any) -> tuple[Any, ...]:
        results, sources = tape
        live = [
            (end, seed)
            for y, grad in zip(results, gradients, strict=False)
            for end, seed in zip(_items(y), _items(grad), strict=False)
            if seed is not None and end.requires_grad
        ]
        leaves = [leaf for x in sources for leaf in _items(x) if leaf is not None]
        found: Sequence[Tensor | None] = [None] * len(leaves)
        if live and leaves:
            ends, seeds = zip(*live, strict=True)
            found = torch.autograd.grad(ends, leaves, seeds, allow_unused=True)
        reached = {id(x): grad for x, grad in zip(leaves, found, strict=True) if grad is not None}

        def gradient(x: Any) -> Any:
            grad = _each(lambda leaf: reached.get(id(leaf)), x)
            return torch.zeros_like(x) if grad is None else grad

        flags = (any(id(leaf) in reached for leaf in _items(x)) for x in sources)
        return *map(gradient, sources), *(_FLAGS[flag] for flag in flags)


@dataclass(frozen=True)
class IfReached(Op):
    """(gradient, flag) → the gradient, or None."""

    def infer(self, gradient: Type, flag: Type) -> Type:
        return gradient

    def run(self, gradient: Any, flag: Tensor) -> Any:
        return gradient if flag else None


@dataclass(frozen=True)
class AddLists(Op):
    def infer(self, *lists: Type) -> Type:
        return lists[0]

    def run(self, *lists: TensorList) -> TensorList:
        rows = zip(*(x.items for x in lists), strict=True)
        terms = ([x for x in row if x is not None] for row in rows)
        return replace(lists[0], items=tuple(sum(x[1:], x[0]) if x else None for x in terms))


_FLAGS = torch.tensor(False, device="cpu"), torch.tensor(True, device="cpu")


def _leaf(x: Tensor) -> Tensor:
    return x.detach().requires_grad_()


def _each(function: Callable[[Tensor], Tensor | None], x: Any) -> Any:
    if isinstance(x, TensorList):
        return replace(x, items=tuple(_each(function, item) for item in x.items))
    return function(x) if isinstance(x, Tensor) else x


def _items(x: Any) -> Sequence[Any]:
    return x.items if isinstance(x, TensorList) else [x]
