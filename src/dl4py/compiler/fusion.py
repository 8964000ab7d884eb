"""Replaces element-wise ops, broadcasts and reductions by a formula for each group of them."""

from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dl4py.compiler.grouping import Axes, Domain, Grouping, inputs_of, reduced_axes
from dl4py.compiler.native import Pointwise, is_dense_tensor
from dl4py.compiler.rewriting import Uses, nodes_of, number
from dl4py.graph import Constant, Function, Node, Op, Value
from dl4py.kernels.formula import Formula, Reduction, ScalarRule, Term
from dl4py.kernels.scalar import RULES
from dl4py.ops.elementwise import Binary, Cast, Unary, Where
from dl4py.ops.reduction import Reduce

_EXACT_INTEGERS = 2**24


@dataclass(frozen=True)
class Fused(Op):
    """A formula over `shape`. An anchor gives its first input, from the node's first inputs."""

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


def fuse(function: Function, stored: Container[Value | None]) -> None:
    """In place. What follows from `stored` values alone is kept apart, to be hoisted."""
    rules = {node: rule for node in nodes_of(function) if (rule := scalar_rule(node)) is not None}
    _share_reductions(function.graph.nodes, rules)
    nodes = nodes_of(function)
    rules = {node: rules[node] for node in nodes if node in rules}
    uses = Uses(nodes, function.result_values)
    grouping = Grouping(nodes, rules, uses, stored)

    def as_node(members: Sequence[Node], domain: Domain, anchor: Node | None = None) -> Node:
        outputs = grouping.outputs([anchor, *members] if anchor else members)
        return _fused({node: rules[node] for node in members}, domain, anchor, outputs)

    def in_place_of(node: Node) -> Iterator[Node]:
        if not (group := grouping.groups.get(node)):
            yield node
        elif group.place == grouping.places[node]:
            members = sorted(group.nodes, key=grouping.places.__getitem__)
            sums = [x for x in members if group.anchor and reduced_axes(x)]
            yield as_node([x for x in members if x not in sums], group.domain, group.anchor)
            if sums:  # an epilogue has none
                yield as_node(sums, group.domain)

    function.graph.nodes = [*_when_ready(new for node in nodes for new in in_place_of(node))]


def _share_reductions(nodes: Sequence[Node], fusible: Container[Node]) -> None:
    """Common subexpression elimination, of reductions alone. Anything else is cheaper to compute
    again than to store. So a backward pass reads the statistics that the forward pass found.
    """
    firsts: dict[Hashable, Value] = {}
    twins: dict[Value | None, Value] = {}
    for node in nodes:
        node.inputs = tuple(
            twins[x] if x and x in twins and reduced_axes(x.producer) else x for x in node.inputs
        )
        y = node.outputs[0]
        if node in fusible:
            twins[y] = firsts.setdefault((node.op, *map(twins.get, node.inputs, node.inputs)), y)
        elif (k := number(y)) is not None:
            twins[y] = firsts.setdefault((y.dtype, y.shape, k.hex()), y)


def _when_ready(nodes: Iterable[Node]) -> Iterator[Node]:
    """In their order, but a node whose input a later group makes follows that group."""
    made: set[Value | None] = {None}
    waiting: dict[Value | None, list[Node]] = {}
    for first in nodes:
        pending = [first]
        while pending:
            node = pending.pop()
            if missing := next((x for x in node.inputs if x not in made), None):
                waiting.setdefault(missing, []).append(node)
                continue
            yield node
            made.update(node.outputs)
            pending += [later for x in node.outputs for later in waiting.pop(x, ())][::-1]


def _fused(
    rules: dict[Node, ScalarRule | Reduction],
    domain: Domain,
    anchor: Node | None,
    outputs: Sequence[Value],
) -> Node:
    nodes, made = [*rules], anchor.outputs if anchor else ()
    inputs = [x for x in inputs_of(nodes) if x not in made]
    numbers: dict[Value | None, int] = {x: n for n, x in enumerate([*made, *inputs])}
    count, terms, summed = len(numbers), dict[Term, int](), []
    for node, rule in rules.items():
        operands, [y] = tuple(numbers[x] for x in node.inputs), node.outputs
        if reduced_axes(node) in (None, domain.along):
            numbers[y] = terms.setdefault(Term(rule, operands), count + len(terms))
        else:
            numbers[y] = operands[0]
            summed.append(y)
    outputs = [x for x in outputs if x not in summed] + summed
    formula = Formula(count, tuple(terms), tuple(numbers[x] for x in outputs))
    name = " + ".join(dict.fromkeys(x.op.label for x in (anchor, *nodes) if x))
    op = Fused(name, formula, *domain, len(summed), anchor)
    given = anchor.inputs if anchor else ()
    return Node(op, (*given, *inputs), (anchor or nodes[-1]).origin, tuple(outputs))
