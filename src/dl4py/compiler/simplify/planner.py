"""Specialises a graph for one set of results, one mode and one set of feed types."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dl4py.compiler.patterns import is_kept_whole
from dl4py.compiler.simplify.counted_loops import NotCounted, as_scan
from dl4py.compiler.simplify.rewrites import rewrites_of
from dl4py.errors import DataError, Dl4pyError
from dl4py.graph import (
    Constant,
    Function,
    Graph,
    Macro,
    Node,
    Op,
    Operand,
    Placeholder,
    Trait,
    Type,
    UnknownRank,
    Value,
)
from dl4py.graph.types import MAX_TRACKED_VALUES, RANDOM_STATE
from dl4py.kernels.scalar import RULES, is_costly
from dl4py.ops.control import ByMode, ControlFlow, If, Unfold, While
from dl4py.ops.elementwise import logical_not
from dl4py.ops.passthrough import StopGradient, Watch, identity
from dl4py.ops.record import Composite
from dl4py.ops.requiring import After, require
from dl4py.tensors import to_numpy, to_tensor

_NEW = "~"  # starts the names of values that only a plan has
_MAX_FOLDED_ELEMENTS = 1 << 20  # a larger constant would cost every cached plan its memory
_MAX_FOLDED_IN_ALL = 1 << 26


@dataclass(frozen=True, eq=False)
class Folded(Constant):
    """A constant that the planner has computed, with the value that it stands for."""

    source: Value


def plan(
    graph: Graph,
    feeds: Mapping[str, Type],
    results: Sequence[str],
    *,
    training: bool,
    watched: Collection[str] = (),
    optimize: bool = True,
    keep_sources: bool = False,
    exporting: bool = False,
    is_body: bool = False,
    compiling: bool = False,
) -> Function:
    """A function from the feeds to the results, with only the nodes that those need.

    Any value may be fed. Shapes are inferred again from the feeds', so a clash is raised here,
    before any arithmetic. Gradients can be taken for the `watched` values. Unless the plan is
    to be optimised, its values keep their names. With `keep_sources`, what is folded is `Folded`.
    With that or `exporting`, the rewrites that only serve our kernels are left out.
    When `compiling`, an op that the compiler has an algorithm for is not taken apart.
    """
    planned = _RewritingGraph(
        training, optimize, keep_sources, exporting or keep_sources, compiling
    )
    copies: dict[Value | None, Value | None] = {None: None}

    def keep(original: Value, copy: Value) -> Value:
        if not optimize:
            copy = planned.rename(
                copy if copy.name.startswith(_NEW) else identity(copy), original.name
            )
        copies[original] = Watch()(copy) if original.name in watched else copy
        return copy

    parameters = [
        keep(graph[name], planned.apply(Placeholder(type))[0]) for name, type in feeds.items()
    ]
    for name, type in feeds.items() if is_body and optimize and not exporting else ():
        if type.values and all(isinstance(x, int) for x in type.values):
            keep(
                graph[name], planned.constant(np.array(type.values).reshape(type.sizes), type.dtype)
            )
    wanted = [graph[name] for name in results]
    nodes = needed_nodes(graph, wanted, given=copies, training=training)
    _check_fed(nodes)
    idle = _idle_stops(nodes, watched) if optimize and not (is_body or exporting) else set()
    for node in nodes:
        inputs = [copies[value] for value in _live_inputs(node, training)]
        with planned.scope("", node.origin):
            is_skipped = isinstance(node.op, ByMode) or node in idle
            outputs = inputs if is_skipped else planned.apply(node.op, *inputs)
        for original, copy in zip(node.outputs, outputs, strict=True):
            if copy and original not in copies:
                keep(original, copy)
    found = [copy for value in wanted if (copy := copies[value])]
    return Function(planned, tuple(x.name for x in parameters), tuple(x.name for x in found))


def expansion(macro: Macro, inputs: Sequence[Type | NDArray[Any] | None]) -> Function:
    """A macro's plan, for inputs of which the arrays are constants. It takes all but the absent."""
    graph = _RewritingGraph(training=False, optimize=True, keep_sources=False, exporting=True)
    parameters, operands = [], list[Operand]()
    for position, x in enumerate(inputs):
        if x is not None:
            type = x if isinstance(x, Type) else Type.of(x)
            parameters.append(graph.placeholder(str(position), type))
        operands.append(parameters[-1] if isinstance(x, Type) else x)
    results = macro.expand(*graph.as_values(operands))
    return Function(graph, tuple(x.name for x in parameters), tuple(x.name for x in results))


def _idle_stops(nodes: Sequence[Node], watched: Collection[str]) -> set[Node]:
    """The StopGradients with no watched value before them. They would keep frozen layers apart."""
    learning: set[Value | None] = set()
    idle = set()
    for node in nodes:
        is_reached = any(x and (x in learning or x.name in watched) for x in node.inputs)
        if not isinstance(node.op, StopGradient):
            learning.update(node.outputs if is_reached else ())
        elif not is_reached:
            idle.add(node)
    return idle


def _check_fed(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if isinstance(node.op, Placeholder):
            [value] = node.outputs
            reader = next((other.origin for other in nodes if value in other.inputs), None)
            need = f"{reader} needs it" if reader else "it is needed"
            made = f" It is {node.origin}." if node.origin else ""
            raise DataError(f"input {value.name!r} was not given, but {need}.{made}")


def needed_nodes(
    graph: Graph,
    results: Sequence[Value],
    given: Collection[Value | None] = (),
    training: bool = False,
) -> list[Node]:
    """The nodes between the `given` values and the results, in order."""
    missing = {value for value in results if value not in given}
    nodes = []
    for node in reversed(graph.nodes):
        if not missing.isdisjoint(node.outputs):
            nodes.append(node)
            missing.update(v for v in _live_inputs(node, training) if v and v not in given)
    return nodes[::-1]


def _live_inputs(node: Node, training: bool) -> Sequence[Value | None]:
    return [node.inputs[0 if training else 1]] if isinstance(node.op, ByMode) else node.inputs


def _rounds_by_kernel(y: Value) -> bool:
    """As exp does, for which PyTorch's kernel and ours differ in the last bit."""
    is_array = y.dtype == "float32" and bool(y.type.dims)
    return is_array and is_costly(RULES.get(y.producer.op.label))


class _RewritingGraph(Graph):
    """Simplifies each node as it is added, those that a rewrite adds included."""

    def __init__(
        self,
        training: bool,
        optimize: bool,
        keep_sources: bool,
        exporting: bool,
        compiling: bool = False,
    ) -> None:
        super().__init__()
        self._exporting, self._compiling = exporting, compiling
        self._training, self._optimize, self._keep_sources = training, optimize, keep_sources
        self._folded_elements = 0
        self._counted: set[Value] = set()
        """The constants that were folded from integers, and so may well end as sizes."""
        self._clashes: list[tuple[Function, Dl4pyError]] = []
        """The bodies of the latest op that do not fit its operands."""

    def apply(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        inputs = self.as_values(operands)
        if self._compiling and is_kept_whole(op, inputs):
            return super().apply(op, *inputs)
        if isinstance(op, Composite) and not op.has_kernel(
            *(x.type if x else None for x in inputs)
        ):
            if self._keep_sources:  # an export may have a node for it
                return super().apply(op, *inputs)
            self.infer(op, inputs)  # its own checks give the clearer message
            parts = op.decompose(*inputs)
            return parts if isinstance(parts, tuple) else (parts,)
        if isinstance(op, ControlFlow):
            return self._control_flow(op, [x for x in inputs if x])
        if isinstance(op, Macro) and self._optimize:
            with suppress(UnknownRank):
                return op.expand(*inputs)
            return super().apply(op, *inputs)  # the data will tell
        if not self._optimize or not inputs:
            return super().apply(op, *inputs)
        for rewrite in rewrites_of(type(op), self._exporting):
            if replacement := rewrite(op, inputs):
                return replacement if isinstance(replacement, tuple) else (replacement,)
        outputs = super().apply(op, *inputs)
        is_counted = any(x and (not x.type.is_float or x in self._counted) for x in inputs)
        if self._compiling and not is_counted and _rounds_by_kernel(outputs[0]):
            return outputs  # hoisted, it has the same bits as if its constants were variables
        arrays = self._folded(outputs[0].producer)
        if arrays is None:
            return outputs
        is_from_sizes = any(x and not isinstance(x.producer.op, Constant) for x in inputs)
        if is_from_sizes or not self._keep_sources:
            constants = tuple(map(self.constant, arrays))
            self._counted.update(constants if is_counted else ())
            return constants
        return tuple(self.apply(Folded(*pair))[0] for pair in zip(arrays, outputs, strict=True))

    def unique_name(self, label: str) -> str:
        return super().unique_name(_NEW + label)

    def _control_flow(self, op: ControlFlow, inputs: Sequence[Value]) -> tuple[Value, ...]:
        simplifies = self._optimize and not self._exporting
        match op, inputs:
            case If(bodies), [Value(producer=Node(Constant(condition))), *_] if self._optimize:
                if simplifies:
                    return self._inlined(bodies[0 if condition else 1], inputs[1:])
                op = If((bodies[0 if condition else 1],) * 2)  # which makes the types exact
        self._clashes.clear()
        planned = op.planned(self._body, [x.type for x in inputs])
        if isinstance(op, If) and self._compiling and len(self._clashes) == 1:
            [(unfit, error)] = self._clashes
            is_first = unfit is op.bodies[1]
            avoids = inputs[0] if is_first else logical_not(inputs[0])
            checked = require(avoids, avoids, str(error))
            found = self._inlined(op.bodies[not is_first], inputs[1:])
            return tuple(After()(x, checked) for x in found)
        if simplifies and isinstance(planned, While | Unfold):
            with suppress(NotCounted, Dl4pyError):  # the error is the run's to raise
                return as_scan(planned, inputs)
        return super().apply(planned, *inputs)

    def _inlined(self, body: Function, arguments: Sequence[Value]) -> tuple[Value, ...]:
        parameters, results = body.parameter_values, body.result_values
        copies: dict[Value | None, Any] = {
            None: None,
            **dict(zip(parameters, arguments, strict=True)),
        }
        for node in needed_nodes(body.graph, results, copies, self._training):
            inputs = [copies[x] for x in _live_inputs(node, self._training)]
            with self.scope("", node.origin):
                outputs = inputs if isinstance(node.op, ByMode) else self.apply(node.op, *inputs)
            copies |= zip(node.outputs, outputs, strict=True)
        return tuple(copies[x] for x in results)

    def _body(self, body: Function, types: Sequence[Type]) -> Function:
        def planned(types: Iterable[Type]) -> Function:
            feeds = dict(zip(body.parameters, types, strict=True))
            return plan(
                body.graph,
                feeds,
                body.results,
                training=self._training,
                optimize=self._optimize,
                keep_sources=self._keep_sources,
                exporting=self._exporting,
                is_body=True,
            )

        # A body that does not fit these operands may be one that they never enter.
        try:
            return planned(types)
        except Dl4pyError as error:
            self._clashes.append((body, error))
        return planned(x if x == RANDOM_STATE else Type(x.dtype, None) for x in types)

    @property
    def _room_to_fold(self) -> int:
        """What is not folded is computed in each run, and freed there. Shapes always fit."""
        is_full = self._folded_elements > _MAX_FOLDED_IN_ALL
        return MAX_TRACKED_VALUES if is_full else _MAX_FOLDED_ELEMENTS

    def _folded(self, node: Node) -> list[NDArray[Any]] | None:
        """The node's outputs, if its types or its constant inputs settle them."""
        types = [value.type for value in node.outputs]
        if Trait.UNFOLDABLE in node.op.traits or any(x.is_list or not x.is_static for x in types):
            return None
        if all(type.values and all(isinstance(v, int) for v in type.values) for type in types):
            return [np.array(type.values, type.dtype).reshape(type.sizes) for type in types]
        if (size := sum(math.prod(type.sizes) for type in types)) > self._room_to_fold:
            return None
        arguments: list[Any] = []
        for position, value in enumerate(node.inputs):
            match value:
                case None:
                    arguments.append(None)
                case Value(producer=Node(Constant(array))):
                    as_integers = position in node.op.integer_inputs
                    arguments.append(
                        array.tolist() if as_integers else to_tensor(array, value.dtype)
                    )
                case _:
                    return None
        self._folded_elements += size
        try:
            result = node.op.run(*arguments)
        except DataError:
            return None  # it is raised if the node runs, which in a branch it may never do
        tensors = result if isinstance(result, tuple) else (result,)
        return [to_numpy(tensor) for tensor in tensors]
