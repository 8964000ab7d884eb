"""Ops, values, nodes and the graph that holds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dl4py.errors import ConfigurationError, ShapeError, located, unknown_name
from dl4py.graph.origin import Origin
from dl4py.graph.traits import Trait
from dl4py.graph.types import RANDOM_STATE, Shape, Type, UnknownRank
from dl4py.graph.usage import PLAIN, Role, Usage

Operand: TypeAlias = "Value | float | Sequence[int] | NDArray[Any] | None"
"""An op's input: a value, a constant, or None for an optional input that is left out."""


class Op:
    """One operation with its attributes. Subclasses are frozen dataclasses.

    Calling an op on values adds a node to their graph.
    """

    registry: ClassVar[dict[str, type[Op]]] = {}
    integer_inputs: ClassVar[tuple[int, ...]] = ()
    """Positions of the inputs that `run` takes as Python integers: shapes, pads, bounds."""
    batch_inputs: ClassVar[tuple[int, ...]] = ()
    """Positions of the inputs whose first axis holds examples, which it does not mix."""

    def __init_subclass__(cls) -> None:
        Op.registry[cls.__name__] = cls

    @property
    def label(self) -> str:
        return type(self).__name__

    @property
    def arguments(self) -> dict[str, Any]:
        """Its attributes, for people to read."""
        return {key: value for key, value in vars(self).items() if key not in ("name", "bodies")}

    @property
    def traits(self) -> Trait:
        return Trait.NONE

    def keeps_apart(self, position: int, axis: int, *inputs: Any) -> bool:
        """Whether it does not mix the entries along an axis of one input, given the input types."""
        if Trait.ALONG_AXIS in self.traits:
            return position == 0 and inputs[0].axis(vars(self)["axis"]) != axis
        return Trait.ROWWISE in self.traits or (position in self.batch_inputs and axis == 0)

    @property
    def usage(self) -> Usage:
        """Which of its inputs are parameters, and what part it can play in a layer."""
        return PLAIN

    def infer(self, *args: Any, **kwargs: Any) -> Type | tuple[Type, ...]:
        """The output types for these input types, or a ShapeError."""
        raise NotImplementedError

    def infer_from(self, inputs: Sequence[Value | None]) -> Type | tuple[Type, ...]:
        return self.infer(*(value and value.type for value in inputs))

    def infer_unranked(self, *types: Any) -> Type | tuple[Type, ...]:
        """The output types where `infer` met an input of unknown rank."""
        return Type(types[0].dtype, None)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """The outputs for these input tensors, which it must not write to."""
        raise NotImplementedError

    def vjp(self, *args: Any, **kwargs: Any) -> Sequence[Value | None]:
        """The inputs' gradients as ops, from the output's gradient, the output and the inputs.

        With several outputs the first two are tuples, with None for a gradient that does not exist.
        All sizes are known. A gradient may keep the shape that its input was broadcast to, and
        those that nobody needs are dropped. Without this rule, PyTorch's autograd is asked.
        """
        raise NotImplementedError

    def has_vjp(self, *inputs: Any) -> bool:
        return type(self).vjp is not Op.vjp

    def __call__(self, *operands: Operand) -> Value:
        [output] = self.outputs(*operands)
        return output

    def outputs(self, *operands: Operand) -> tuple[Value, ...]:
        """Like a call, for an op with several outputs."""
        first = next(operand for operand in operands if isinstance(operand, Value))
        return first.graph.active.apply(self, *operands)


@dataclass(frozen=True)
class Placeholder(Op):
    """A value that the caller feeds."""

    type: Type
    is_hint: bool = False
    """The shape is what the feed is expected to have, but any other is taken too."""

    def infer(self) -> Type:
        return self.type


@dataclass(frozen=True)
class Variable(Op):
    """A value that the model stores under `name`."""

    name: str
    type: Type
    _: KW_ONLY
    role: Role | None = None
    scope: str = ""
    """The layer or module that it belongs to, such as "encoder.layer.3.attention"."""
    in_batch_norm: bool = False

    def infer(self) -> Type:
        return self.type


@dataclass(frozen=True, eq=False)
class Constant(Op):
    array: NDArray[Any]

    def infer(self) -> Type:
        return Type.of(self.array)


@dataclass(frozen=True, eq=False)
class Default(Constant):
    """Stands for an input that is not fed. A feed may have any shape that `declared` admits."""

    declared: Type


@dataclass(frozen=True)
class RandomState(Op):
    """The source of every random number in one run. It makes random ops pure functions."""

    def infer(self) -> Type:
        return RANDOM_STATE


_Operator: TypeAlias = Callable[["Value", Operand], "Value"]


def _operators(name: str) -> tuple[_Operator, _Operator]:
    """A binary operator and its reflected form. Their op is defined above this package."""

    def apply(left: Operand, right: Operand) -> Value:
        binary: Any = Op.registry["Binary"]
        op: Op = binary(name)
        return op(left, right)

    return lambda self, other: apply(self, other), lambda self, other: apply(other, self)


@dataclass(eq=False, slots=True)
class Value:
    """A tensor that a graph can compute."""

    name: str
    type: Type
    producer: Node = field(repr=False)
    graph: Graph = field(repr=False)

    __array_ufunc__ = None  # `array * value` must reach __rmul__

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("div")
    __pow__ = _operators("pow")[0]

    def __neg__(self) -> Value:
        return self * -1

    def __matmul__(self, other: Operand) -> Value:
        return Op.registry["MatMul"]()(self, other)


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value | None, ...]
    origin: Origin = field(default_factory=Origin)
    outputs: tuple[Value, ...] = field(default=(), repr=False)


class Graph:
    """Nodes in an order that they can run in, and their values by name."""

    def __init__(self, parent: Graph | None = None, reserved: Container[str] = ()) -> None:
        """No automatic name is one of the `reserved`."""
        self._reserved = reserved
        self.nodes: list[Node] = []
        self.values: dict[str, Value] = {}
        self.updates: dict[str, Value] = {}
        """What each state variable becomes after a training step."""
        self.parent = parent
        self.captures: dict[Value, Value] = {}
        """For each outer value that this subgraph uses, the placeholder that stands for it."""
        self.open_body: Graph | None = None
        self.inference_only: bool = parent.inference_only if parent else False
        """While set, the nodes that are added behave in training as in inference."""
        self._prefix: str = parent._prefix if parent else ""
        self._origin: Origin = parent._origin if parent else Origin()
        self._name_counts: Counter[str] = Counter()
        self._random_state: Value | None = None

    def __getitem__(self, name: str) -> Value:
        if name not in self.values:
            raise unknown_name("value named", name, self.values)
        return self.values[name]

    @property
    def active(self) -> Graph:
        """Where new nodes go: the innermost subgraph that is being traced, or this graph."""
        return self.open_body.active if self.open_body else self

    @property
    def origin(self) -> Origin:
        """That of the nodes that are added now."""
        return self._origin

    @contextmanager
    def scope(self, name: str, origin: Origin) -> Iterator[None]:
        """Name the values made inside after `name`, and blame their errors on `origin`."""
        outer = self._prefix, self._origin
        self._prefix, self._origin = f"{name}/" if name else "", origin
        try:
            with located(origin):
                yield
        finally:
            self._prefix, self._origin = outer

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        count = len(self.nodes)
        try:
            yield
        except BaseException:
            added = {value for node in self.nodes[count:] for value in node.outputs}
            del self.nodes[count:]
            self.values = {name: x for name, x in self.values.items() if x not in added}
            self.captures = {outer: x for outer, x in self.captures.items() if x not in added}
            self._random_state = None if self._random_state in added else self._random_state
            raise

    def placeholder(self, name: str, type: Type) -> Value:
        return self.rename(self.apply(Placeholder(type))[0], name)

    def variable(self, name: str, type: Type, **traits: Any) -> Value:
        return self.rename(self.apply(Variable(name, type, **traits))[0], name)

    def constant(self, value: Any, dtype: str | None = None) -> Value:
        return self.apply(Constant(np.asarray(value, dtype)))[0]

    def random_state(self) -> Value:
        if self.parent:
            return self.parent.random_state()
        self._random_state = self._random_state or self.apply(RandomState())[0]
        return self._random_state

    def rename(self, value: Value, name: str) -> Value:
        if self.values.setdefault(name, value) is not value:
            raise ConfigurationError(f"the name {name!r} is taken. Choose another")
        if name != value.name:
            del self.values[value.name]
            value.name = name
        return value

    def unique_name(self, label: str) -> str:
        """A name that depends only on the scope and on what the scope already holds."""
        return self.free_name(self._prefix + label)

    def free_name(self, stem: str) -> str:
        """`stem` itself or, if that is taken, with a number after it."""
        while True:
            count = self._name_counts[stem]
            self._name_counts[stem] += 1
            name = f"{stem}_{count}" if count else stem
            if name not in self.values and name not in self._reserved:
                return name

    def apply(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        """Add a node, inferring its output types."""
        inputs = self.as_values(operands)
        named = [(self.unique_name(op.label), type) for type in self.infer(op, inputs)]
        return self._append(Node(op, inputs, self._origin), named)

    def repeat(self, node: Node, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        """Add another graph's node on these inputs, with the types that it has there."""
        named = [(self.unique_name(node.op.label), x.type) for x in node.outputs]
        return self._append(Node(node.op, tuple(inputs), node.origin), named)

    @staticmethod
    def infer(op: Op, inputs: Sequence[Value | None]) -> tuple[Type, ...]:
        types = [value and value.type for value in inputs]
        try:
            inferred = op.infer_from(inputs)
        except UnknownRank:
            inferred = op.infer_unranked(*types)
        except ShapeError as error:
            tensors = (str(type) for type in types if type and type.is_tensor)
            call = f"{op.label}({', '.join(tensors)})"
            raise ShapeError(f"{error}, in {call}") from error
        return inferred if isinstance(inferred, tuple) else (inferred,)

    def infer_again(self) -> None:
        """Bring the types up to date after a node's op was replaced."""
        for node in self.nodes:
            with located(node.origin):
                for value, type in zip(node.outputs, self.infer(node.op, node.inputs), strict=True):
                    value.type = type

    def as_values(self, operands: Sequence[Operand]) -> tuple[Value | None, ...]:
        return tuple(self._input(operand, operands) for operand in operands)

    def own(self, value: Value) -> Value:
        """`value` as this graph sees it: a value of an outer graph becomes a capture."""
        if value.graph is self:
            return value
        if self.parent is None:
            raise ConfigurationError(f"{value.name!r} belongs to another graph")
        outer = self.parent.own(value)
        if outer not in self.captures:
            [self.captures[outer]] = self.apply(Placeholder(outer.type))
        return self.captures[outer]

    def _input(self, operand: Operand, siblings: Iterable[Operand]) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand and self.own(operand)
        if isinstance(operand, np.ndarray):
            return self.constant(operand)
        if isinstance(operand, Sequence):
            return self.constant(operand, "int64")
        # A bare number takes the type of the values beside it.
        dtypes = (s.dtype for s in siblings if isinstance(s, Value) and s.dtype != "bool")
        number = self.constant(operand, next(dtypes, None))
        if number.type.values is not None and number.type.values != (operand,):
            raise ShapeError(f"{operand} is not an {number.dtype}. Cast the other operand first")
        return number

    def _append(self, node: Node, outputs: Iterable[tuple[str, Type]]) -> tuple[Value, ...]:
        node.outputs = tuple(Value(name, type, node, self) for name, type in outputs)
        self.nodes.append(node)
        self.values.update((value.name, value) for value in node.outputs)
        return node.outputs

    # Pickled as a flat list: following the links between nodes would overflow the stack.
    def __getstate__(self) -> tuple[list[Any], dict[str, str]]:
        nodes = [
            (
                node.op,
                [value and value.name for value in node.inputs],
                node.origin,
                [(value.name, value.type) for value in node.outputs],
            )
            for node in self.nodes
        ]
        return nodes, {name: value.name for name, value in self.updates.items()}

    def __setstate__(self, state: tuple[list[Any], dict[str, str]]) -> None:
        Graph.__init__(self)
        nodes, updates = state
        for op, inputs, origin, outputs in nodes:
            node = Node(op, tuple(name and self.values[name] for name in inputs), origin)
            self._append(node, outputs)
            if isinstance(op, RandomState):
                self._random_state = node.outputs[0]
        self.updates = {name: self.values[value] for name, value in updates.items()}
