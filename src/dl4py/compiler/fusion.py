"""Groups element-wise ops, broadcasts and reductions into loops, and into the epilogues of matmuls.

Nodes are visited from the last to the first, and join the group of the first node that reads them.
So a value is computed where it is needed, and the derivative of an activation stays in the backward
pass. A group runs in the place of its last node, which must come before all that read from it.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dl4py.compiler.native import Anchor, Pointwise, is_dense_tensor
from dl4py.compiler.rewriting import Uses, nodes_of
from dl4py.graph import Constant, Function, Node, Op, Value
from dl4py.kernels.formula import Formula, Reduction, ScalarRule, Term
from dl4py.kernels.scalar import RULES
from dl4py.ops.elementwise import Binary, Cast, Unary, Where
from dl4py.ops.reduction import Reduce

LEAST_FUSED = 4096
"""Below so many elements a launch for each op costs next to nothing, and needs no new kernel."""
_MOST_NODES = 40
_EXACT_INTEGERS = 2**24

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Fused(Op):
    """A formula over `shape`. With an anchor, that is its first input, and takes the node's first."""

    name: str
    formula: Formula
    shape: tuple[int, ...]
    along: Axes = ()
    sums: int = 0
    """So many of the last outputs are added up over axes that make no row."""
    anchor: Node | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        return self.name


def scalar_rule(node: Node) -> ScalarRule | Reduction | None:
    if not all(map(is_dense_tensor, (*node.inputs, y := node.outputs[0]))) or "int" in y.dtype:
        return None
    inputs: Sequence[Any] = node.inputs
    match node.op:
        case Pointwise():
            return type(node.op).rule
        case Cast(dtype):
            return RULES["identity" if dtype == "float32" else "is_nonzero"]
        case Reduce("sum" | "max" as kind, _, True) if y.dtype == "float32":
            return Reduction[kind.upper()]
        case Binary() if "int" in inputs[0].dtype:  # rounding them to floats keeps this comparison
            return RULES.get(node.op.label) if any(map(_is_small, inputs)) else None
        case Unary() | Binary() | Where():
            is_arithmetic_on_bools = inputs[-1].dtype == y.dtype == "bool" and not (
                node.op.label.startswith("logical") or isinstance(node.op, Where)
            )
            is_fit = "int" not in inputs[0].dtype and not is_arithmetic_on_bools
            return RULES.get(node.op.label) if is_fit else None
    return None


def _is_small(x: Value) -> bool:
    op = x.producer.op
    return (
        isinstance(op, Constant)
        and -_EXACT_INTEGERS < op.array.min() <= op.array.max() < _EXACT_INTEGERS
    )


def number(x: Value) -> float | None:
    op = x.producer.op
    return float(op.array.item()) if isinstance(op, Constant) and op.array.size == 1 else None


class _Domain(NamedTuple):
    shape: tuple[int, ...]
    along: Axes = ()
    """The axes that make a row, if reductions along them are read inside the group."""


@dataclass(eq=False)
class _Group:
    nodes: list[Node]
    domain: _Domain
    place: int
    anchor: Node | None = None


def fuse(function: Function, stored: Container[Value | None]) -> None:
    """In place. What follows from `stored` values alone is kept apart, so that it can be hoisted."""
    nodes = nodes_of(function)
    fuser = _Fuser(nodes, [function.graph[name] for name in function.results], stored)
    function.graph.nodes = [*fuser.fused()]


class _Fuser:
    def __init__(
        self, nodes: Sequence[Node], results: Sequence[Value], stored: Container[Value | None]
    ) -> None:
        self._nodes, self._uses, self._stored = nodes, Uses(nodes, results), stored
        self._places: dict[Node | None, int] = {x: n for n, x in enumerate([*nodes, None])}
        self._rules = {node: rule for node in nodes if (rule := scalar_rule(node)) is not None}
        self._rows: dict[Value | None, _Domain] = {}
        """For a row's reduction and what is computed from it alone, the rows that it is of."""
        self._groups: dict[Node | None, _Group] = {}
        for node in self._rules:
            self._find_rows(node)
        for node in reversed(self._rules):
            self._place(node)
        for node in reversed(nodes):
            if isinstance(node.op, Anchor):
                self._attach(node, node.op)

    def fused(self) -> Iterator[Node]:
        for place, node in enumerate(self._nodes):
            if not (group := self._groups.get(node)):
                yield node
            elif group.place == place:
                yield from self._as_nodes(group)

    def _find_rows(self, node: Node) -> None:
        y, x = node.outputs[0], node.inputs[0]
        if x and isinstance(node.op, Reduce):
            if _probably_innermost(x.type.sizes, axes := node.op.axes or ()):
                self._rows[y] = _Domain(x.type.sizes, axes)
        elif rows := {
            self._rows[x] for x in node.inputs if x and x.shape == y.shape and x in self._rows
        }:
            self._rows[y] = min(rows)

    def _place(self, node: Node) -> None:
        y, x = node.outputs[0], node.inputs[0]
        domain = _Domain(y.type.sizes)
        if x and isinstance(node.op, Reduce):
            domain = _Domain(x.type.sizes, node.op.axes or () if node.op.kind == "max" else ())
        self._groups[node] = own = _Group([node], domain, self._places[node])
        readers = sorted({*self._uses[y]}, key=self._position)
        for group in dict.fromkeys(self._groups.get(reader) for reader in readers):
            if not group or not self._merge(own, group, node):
                break
            own = group

    def _position(self, node: Node | None) -> int:
        return group.place if (group := self._groups.get(node)) else self._places[node]

    def _merge(self, own: _Group, group: _Group, node: Node) -> bool:
        y, nodes, place = node.outputs[0], own.nodes + group.nodes, max(own.place, group.place)
        domain = own.domain
        if own.nodes == [node] and (y in self._rows or isinstance(node.op, Reduce)):
            domain = self._rows.get(y, _Domain(()))
            domain = own.domain if domain.shape != group.domain.shape == y.shape else domain
            if isinstance(node.op, Reduce) and not domain.along:
                return False
        along = domain.along or group.domain.along
        if (
            domain.shape != group.domain.shape
            or group.domain.along not in ((), along)
            or math.prod(domain.shape) < LEAST_FUSED
            or len(nodes) > _MOST_NODES
            or (y in self._stored) != (group.nodes[0].outputs[0] in self._stored)
            or not self._reductions_agree(nodes, _Domain(domain.shape, along))
            or (
                len(own.nodes) > 1 and any(self._position(x) <= place for x in self._readers(nodes))
            )
        ):
            return False
        group.nodes, group.domain, group.place = nodes, _Domain(domain.shape, along), place
        self._groups |= dict.fromkeys(own.nodes, group)
        return True

    def _reductions_agree(self, nodes: Sequence[Node], domain: _Domain) -> bool:
        """Those that do not go along the rows go across them, and nothing in the group reads them."""
        others = [x for x in nodes if isinstance(x.op, Reduce) and x.op.axes != domain.along]
        across = tuple(
            n for n, size in enumerate(domain.shape) if size > 1 and n not in domain.along
        )
        axes = {x.op.axes for x in others if isinstance(x.op, Reduce)}
        if any(user in nodes for x in others for user in self._uses[x.outputs[0]]):
            return False
        return axes <= {across} if domain.along else len(axes) <= 1

    def _readers(self, nodes: Sequence[Node]) -> set[Node | None]:
        return {user for node in nodes for user in self._uses[node.outputs[0]]} - {*nodes}

    def _attach(self, node: Node, op: Anchor) -> None:
        [y] = node.outputs
        group = self._groups.get(min(self._uses[y], key=self._position))
        if not group or group.anchor or group.domain != _Domain(y.type.sizes):
            return
        if math.prod(y.type.sizes) < LEAST_FUSED or y in self._stored:
            return
        members = [x for x in group.nodes if not isinstance(x.op, Reduce)]
        sums = [x for x in group.nodes if x not in members]
        vector = tuple(n if axis == op.columns % y.rank else 1 for axis, n in enumerate(y.shape))
        fits = all(
            x.dtype == "float32" and (1,) * (y.rank - x.rank) + x.shape in (y.shape, vector)
            for x in _inputs(members)
            if number(x) is None
        )
        # Sums stay behind, which is free only if what they add up is stored anyway.
        summed = [x.producer for x in _inputs(sums) if x.producer in members]
        are_stored = all(self._readers([x]) - {*group.nodes} for x in summed)
        outputs = self._outputs(members)
        if (
            y in _inputs(members)
            and fits
            and are_stored
            and all(x.dtype == y.dtype for x in outputs)
        ):
            group.anchor, self._groups[node] = node, group

    def _outputs(self, nodes: Sequence[Node]) -> list[Value]:
        return [x.outputs[0] for x in nodes if not {*nodes}.issuperset(self._uses[x.outputs[0]])]

    def _as_nodes(self, group: _Group) -> Iterator[Node]:
        nodes = sorted(group.nodes, key=self._places.__getitem__)
        if not group.anchor:
            yield self._as_node(nodes, group.domain, None)
            return
        sums = [x for x in nodes if isinstance(x.op, Reduce)]
        yield self._as_node([x for x in nodes if x not in sums], group.domain, group.anchor)
        if sums:
            yield self._as_node(sums, group.domain, None)

    def _as_node(self, nodes: Sequence[Node], domain: _Domain, anchor: Node | None) -> Node:
        first = [anchor] if anchor else []
        made = [x.outputs[0] for x in first]
        inputs = [x for x in _inputs(nodes) if x not in made]
        numbers: dict[Value | None, int] = {x: n for n, x in enumerate([*made, *inputs])}
        count, terms, summed = len(numbers), list[Term](), []
        for node in nodes:
            operands, [y] = tuple(numbers[x] for x in node.inputs), node.outputs
            if isinstance(node.op, Reduce) and node.op.axes != domain.along:
                numbers[y] = operands[0]
                summed.append(y)
            else:
                numbers[y] = count + len(terms)
                terms.append(Term(self._rules[node], operands))
        outputs = [x for x in self._outputs([*first, *nodes]) if x not in summed] + summed
        formula = Formula(count, tuple(terms), tuple(numbers[x] for x in outputs))
        name = " + ".join(dict.fromkeys(x.op.label for x in (*first, *nodes)))
        op = Fused(name, formula, *domain, len(summed), anchor)
        operands_ = (*(anchor.inputs if anchor else ()), *inputs)
        return Node(op, operands_, (anchor or nodes[-1]).origin, tuple(outputs))


def _inputs(nodes: Iterable[Node]) -> list[Value]:
    made = {x for node in nodes for x in node.outputs}
    return [*dict.fromkeys(x for node in nodes for x in node.inputs if x and x not in made)]


def _probably_innermost(shape: Sequence[int], axes: Axes) -> bool:
    """Layouts are settled later. Images will be channels-last, and all else row-major."""
    trailing = tuple(axis for axis in range(axes[0], len(shape)) if shape[axis] > 1)
    return len(axes) == 1 and axes in (trailing, (1,)) if len(shape) == 4 else axes == trailing
