"""The table of rules, and the graph that applies them.

A rule takes a core op and its inputs. It may use other core ops, which are lowered in turn, and
raises UnsupportedError for a case that Java would not compute correctly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dl4py.compiler.simplify.planner import expansion, needed_nodes
from dl4py.errors import Dl4pyError, UnsupportedError
from dl4py.formats.flatbuffers import java_limits, nodes
from dl4py.graph import (
    Constant,
    Function,
    Graph,
    Macro,
    Node,
    Op,
    Operand,
    Placeholder,
    RandomState,
    UnknownRank,
    Value,
)
from dl4py.graph.types import RANDOM_STATE
from dl4py.library.samples import F
from dl4py.library.table import Named, find
from dl4py.ops.control import If, While
from dl4py.ops.record import Composite

RULES: dict[type[Op], Callable[..., Value | Sequence[Value]]] = {}
"""A Composite without a rule is decomposed."""

REFUSED = {
    "the writer spells it as a frame": "If While",
    "Java's loops neither stack outputs nor differentiate": "Unfold Backward",
    "it runs Python code": "HostCall",
    "only a compiled backward pass has it": "erf_gelu_derivative tanh_gelu_derivative",
    "Java's tensor arrays are not written": """
        NewList ListLength ListItemShape ResizeList WriteList ReadList SplitIntoList ConcatList
        ListOf InsertInList EraseFromList CutIntoList JoinList
        """,
    "ND4J has no such op": """
        CumulativeLogSumExp Fourier ScatterElements SearchSorted SoftNonMaxSuppression
        ReverseUnmasked erfinv ndtri bessel_i0e bessel_i1e
        """,
    "ND4J's op gives other results, or cannot be loaded": """
        CTCLoss MaxPoolWithArgmax NonMaxSuppression NonZero TopK UnsortedTopK digamma
        """,
    "ND4J's ops cover only some of its cases": """
        Bitcast MatrixFunction ScatterND Special Unique shift_left shift_right
        """,
}
"""The core ops and element-wise functions that have no rule, by the reason."""

_COMPUTED_TYPES = ("float32", "float64", "int32", "int64", "bool")
_FOR_ANY_TYPE = ("cast", "identity", "shape_of")


def lowers(*classes: type[Op]) -> Callable[[F], F]:
    def enter(rule: F) -> F:
        RULES.update(dict.fromkeys(classes, rule))
        return rule

    return enter


def call(name: str, *inputs: Operand, **arguments: Any) -> Value:
    """The first output of one of ND4J's ops."""
    return call_for_all(name, *inputs, **arguments)[0]


def call_for_all(name: str, *inputs: Operand, **arguments: Any) -> tuple[Value, ...]:
    graph = next(x.graph for x in inputs if isinstance(x, Value))
    return find(name).apply(graph, *inputs, **arguments)


def require(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"Java needs {what}")


@dataclass(frozen=True)
class Lowered:
    """Named ops that compute the outputs of one node."""

    inputs: dict[Value, Value]
    """For the values that stand for the node's inputs, those inputs."""
    nodes: list[Node]
    """Constants, named ops, Ifs and Whiles, in order."""
    outputs: Sequence[Value]


def lowered(node: Node) -> Lowered | None:
    """For all feeds that the node's types admit. None if there is no rule, or too little known."""
    graph = _LoweringGraph()
    copies = {x: _stand_in(x, graph) for x in node.inputs if x}
    inputs = [x and copies[x] for x in node.inputs]
    try:
        outputs = graph.apply(node.op, *inputs)
        needed = needed_nodes(graph, outputs, given=inputs)
        for each in needed:
            _check(each)
        require(all(x.type.is_tensor for x in outputs), "tensors")
    except (Dl4pyError, UnknownRank, OverflowError):  # the last: a number that its type lacks
        return None
    return Lowered({copy: x for x, copy in copies.items()}, needed, outputs)


def _stand_in(x: Value, graph: Graph) -> Value:
    if x.type == RANDOM_STATE:
        return graph.random_state()
    return graph.apply(op if isinstance(op := x.producer.op, Constant) else Placeholder(x.type))[0]


def inlined(function: Function, arguments: Sequence[Value]) -> list[Value]:
    """The function's results, computed in the graph of its arguments."""
    source, graph = function.graph, arguments[0].graph
    copies: dict[Value | None, Value] = {
        source[name]: x for name, x in zip(function.parameters, arguments, strict=True)
    }
    constants = {id(x.producer.op.array): x for x in arguments if type(x.producer.op) is Constant}
    results = [source[name] for name in function.results]
    for node in needed_nodes(source, results, given=copies):
        if isinstance(node.op, Constant) and id(node.op.array) in constants:
            copies[node.outputs[0]] = constants[id(node.op.array)]  # so that it is stored once
        else:
            made = graph.apply(node.op, *map(copies.get, node.inputs))
            copies.update(zip(node.outputs, made, strict=True))
    return [copies[x] for x in results]


def _expanded(macro: Macro, inputs: Sequence[Value | None]) -> list[Value]:
    """The planner folds what is constant in it, which its other parts may need to know."""
    require(given := [x for x in inputs if x], "an input")
    known: list[Any] = [x and getattr(x.producer.op, "array", x.type) for x in inputs]
    core = expansion(macro, known)
    require(not any(isinstance(x.op, Macro) for x in core.graph.nodes), "to know more")
    return inlined(core, given)


class _LoweringGraph(Graph):
    def apply(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        if isinstance(op, Named | Constant | Placeholder | RandomState | If | While):
            return super().apply(op, *operands)
        inputs = self.as_values(operands)
        if rule := RULES.get(type(op)):
            results = rule(op, *inputs)
        elif isinstance(op, Macro):
            results = _expanded(op, inputs)
        elif isinstance(op, Composite):
            results = op.decompose(*inputs)
        else:
            raise UnsupportedError(f"Java has no {op.label}")
        return (results,) if isinstance(results, Value) else tuple(results)


def _check(node: Node) -> None:
    tensors = [x for x in (*node.inputs, *node.outputs) if x and x.type != RANDOM_STATE]
    require(not any(x.type.is_list for x in tensors), "tensors")
    require(all(0 not in (x.type.dims or ()) for x in tensors), "arrays with elements")
    require(all(x.dtype not in java_limits.UNREADABLE_TYPES for x in tensors), "other types")
    if isinstance(op := node.op, Named):
        types = [x.type for x in tensors[: -len(node.outputs)]]
        is_usual = all(x.dtype in _COMPUTED_TYPES for x in tensors)
        require(is_usual or op.name in _FOR_ANY_TYPE, "other types")
        require(nodes.write_op(op, [x.name for x in tensors], types), f"another {op.name}")
        require(not java_limits.other_result(op, types), f"another {op.name}")
