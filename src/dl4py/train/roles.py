"""Finds what a graph's stored values are, from how its ops use them.

A value is a parameter if it reaches an input that an op declares as one, or if it shifts or scales
what parameters have computed. So shapes, scalars such as an epsilon, and the normalisation of the
input are none.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from dl4py.graph import Graph, Node, Role, Value, Variable
from dl4py.graph.expansion import expanded
from dl4py.graph.usage import PLAIN, Usage
from dl4py.graph.walks import past_identities, placeholders
from dl4py.ops.control import ControlFlow, Scan, Unfold, While

Evidence: TypeAlias = Literal["declared", "scale", "shift", "shift of a matmul"]
"""Why an input may be a parameter: its op says so, or it multiplies or is added."""
Accepts: TypeAlias = Callable[[Value, Evidence], bool]
"""Whether a value is stored, and its elements could be a parameter's."""

_NAMED_AS_LEARNED = re.compile(
    r"(^|[./_])(weight|bias|gamma|beta|gain)(_\d+)?($|/|:)", re.IGNORECASE
)
"""A file stores a module's parameters and its buffers alike, and only their names differ."""
_OPERANDS = {"add": 2, "multiply": 2, "subtract": 1, "divide": 1, "adjust": 1}
"""How many may be parameters. What is subtracted or divided by is a statistic."""


class Edge(NamedTuple):
    node: Node
    position: int

    @property
    def value(self) -> Value:
        value = self.node.inputs[self.position]
        assert value
        return value

    def connect(self, value: Value) -> None:
        inputs = self.node.inputs
        self.node.inputs = (*inputs[: self.position], value, *inputs[self.position + 1 :])


@dataclass(eq=False)
class Use:
    edge: Edge
    """Where the stored value is read, perhaps by a transpose on its way to the `consumer`."""
    consumer: Node
    role: Role
    in_batch_norm: bool = False
    weight: "Use | None" = None
    """Of a bias: the weight whose result it shifts."""


def uses_of(graph: Graph, accepts: Accepts, outputs: Iterable[Value] = ()) -> list[Use]:
    """In running order. What brings one of the `outputs` back to its units is a statistic."""
    search = _Search(accepts)
    search.fed.update(placeholders(graph.nodes))
    search.visit(graph)
    readers = Counter(x for node in graph.nodes for x in node.inputs)
    for output in outputs:
        has_mean = False  # without one, a scale may as well be a learned gain
        while not readers[output] and (source := search.affine_source(output)):
            use = search.rescalings.get(output.producer)
            if use and _NAMED_AS_LEARNED.search(use.edge.value.name):
                break
            if use and (has_mean := has_mean or use.role != "norm_scale"):
                use.role, use.in_batch_norm = "statistic", False
            readers[output := source] -= 1
    return [*search.uses.values()]


def uses_of_variables(graph: Graph) -> dict[str, Use]:
    """The first use of each, by name. Macros that declare nothing are looked into."""
    core, copies = Graph(), dict[Value | None, Value | None]({None: None})
    for node in graph.nodes:
        add = expanded if node.op.usage is PLAIN else Graph.repeat
        outputs = add(core, node, [copies[x] for x in node.inputs])
        copies.update(zip(node.outputs, outputs, strict=False))
    uses = uses_of(core, lambda x, _: isinstance(x.producer.op, Variable))
    return {op.name: x for x in uses[::-1] if isinstance(op := x.edge.value.producer.op, Variable)}


class _Affine(NamedTuple):
    """Where a value came from, before it was rearranged, scaled and shifted."""

    source: Literal["other", "linear", "norm", "batch_norm"] = "other"
    weight: Use | None = None
    scale: Use | None = None
    """One that no shift has followed yet."""
    is_shifted: bool = False


class _Search:
    def __init__(self, accepts: Accepts) -> None:
        self.fed: set[Value | None] = set()
        """The values that depend on the data."""
        self.learned: set[Value | None] = set()
        """Those of them that also depend on a parameter, and what a batch norm multiplies by."""
        self.uses: dict[Edge, Use] = {}
        self.rescalings: dict[Node, Use] = {}
        """Scales that no norm accounts for, and shifts of what already has one."""
        self._accepts = accepts
        self._resized: set[Value] = set()
        """Values of which the data decides the sizes at most, such as a token for each example."""
        self._affine: dict[Value | None, _Affine] = defaultdict(_Affine)
        self._captures: dict[Value, Edge] = {}
        self._traced: dict[tuple[Evidence, bool], dict[Value, Use | None]] = defaultdict(dict)

    def visit(self, graph: Graph) -> None:
        for node in graph.nodes:
            usage = node.op.usage
            is_fed = not self.fed.isdisjoint(node.inputs)
            if usage.form == "rearrange" and not any(self._is_data(x.value) for x in _floats(node)):
                self._resized.update(node.outputs if _floats(node) else ())
            affine = self._carried(node, usage)
            is_learned = not self.learned.isdisjoint(node.inputs)
            if usage.form == "root" and affine.source == "batch_norm":
                # The ε tells a batch norm on the raw input from the scaling of that input.
                is_learned = _floats(node)[0].value.producer.op.usage.form == "add"
            if is_fed and isinstance(node.op, ControlFlow):
                is_learned = self._visit_bodies(node, node.op)
            elif is_fed:
                if usage.roles or usage.statistics:
                    affine, has_parameters = self._declared(node, usage, affine)
                    is_learned |= has_parameters
                elif is_learned and usage.form == "multiply":
                    affine = self._scaled(node, affine)
                elif is_learned and usage.form in ("add", "subtract"):
                    affine = self._shifted(node, usage, affine)
            self.fed.update(node.outputs if is_fed else ())
            self.learned.update(node.outputs if is_learned else ())
            self._affine.update(dict.fromkeys(node.outputs[:1], affine))

    def affine_source(self, value: Value) -> Value | None:
        """The data that was rearranged, scaled or shifted to give this value."""
        form = value.producer.op.usage.form
        fed = [x.value for x in _floats(value.producer) if self._is_data(x.value)]
        return fed[0] if len(fed) == 1 and (form == "rearrange" or form in _OPERANDS) else None

    def _is_data(self, value: Value) -> bool:
        return value in self.fed and value not in self._resized

    def _carried(self, node: Node, usage: Usage) -> _Affine:
        """What a node's result has from its inputs."""
        values = [x.value for x in _floats(node)]
        given = [self._affine[x] for x in values]
        fed = [self._affine[x] for x in values if self._is_data(x)]
        match usage.form:
            case "root" if not fed and any(x.type.is_static and _size(x) > 1 for x in values):
                return _Affine("batch_norm")  # of stored variances
            case "multiply" | "divide":
                scale = next((x.scale for x in given if x.scale), None)
                if len(fed) > 1:
                    return _Affine("norm", scale=scale)
                if any(x.source == "batch_norm" for x in given):
                    return _Affine("batch_norm", scale=scale)
            case "rearrange" | "adjust" | "invert" if len(given) == 1:
                return given[0]
        return fed[0] if usage.form in _OPERANDS and len(fed) == 1 else _Affine()

    def _declared(self, node: Node, usage: Usage, before: _Affine) -> tuple[_Affine, bool]:
        """What the node's result is, and whether parameters have a part in it."""
        statistics = [x for x in _floats(node) if x.position in usage.statistics]
        for edge in statistics:
            self._trace(edge, "declared", "statistic")
        is_norm = "norm_scale" in usage.roles.values()
        # TensorFlow's layer norm is a batch norm whose statistics are empty.
        is_batch_norm = is_norm and any(x.value.type.dims != (0,) for x in statistics)
        found: dict[Role, Use] = {}
        for edge in _floats(node):
            role = usage.roles.get(edge.position)
            weight = found.get("weight", before.weight) if role == "bias" else None
            if role and (use := self._trace(edge, "declared", role, is_batch_norm, weight)):
                found.setdefault(use.role, use)
        if is_norm:
            return _Affine("batch_norm" if is_batch_norm else "norm"), bool(node.inputs[1:])
        if "weight" in found or "bias" in found:
            return _Affine("linear", found.get("weight"), is_shifted="bias" in found), True
        return _Affine(), bool(found)

    def _scaled(self, node: Node, before: _Affine) -> _Affine:
        in_batch_norm = before.source == "batch_norm"
        uses = [self._trace(x, "scale", "norm_scale", in_batch_norm) for x in _floats(node)]
        scale = next(filter(None, uses), None)
        if scale and before.source in ("linear", "other"):
            self.rescalings[node] = scale
        return before._replace(scale=scale or before.scale)

    def _shifted(self, node: Node, usage: Usage, before: _Affine) -> _Affine:
        edges = _floats(node)
        forms = [x.value.producer.op.usage.form for x in edges]
        evidence: Evidence = "shift of a matmul" if "matmul" in forms else "shift"
        if usage.form == "subtract":
            # A spelled-out layer norm shifts by beta - mean × scale. Beta has a scale's shape.
            if forms[1:] != ["multiply"] or edges[1].value not in self.learned:
                return before
            edges, evidence = edges[:1], "scale"
        in_batch_norm = before.source == "batch_norm"
        role: Role = "norm_shift" if before.scale or in_batch_norm else "bias"
        weight = before.weight if role == "bias" else None
        uses = [self._trace(x, evidence, role, in_batch_norm, weight) for x in edges]
        if not (shift := next(filter(None, uses), None)):
            return before
        if not _is_vector(shift.edge.value):
            if not before.weight or before.is_shifted:
                shift.role = "embedding"  # of positions
        elif before.is_shifted or (before.scale and before.source in ("linear", "other")):
            self.rescalings[node] = shift
            if before.scale and before.source == "linear":  # all that an exporter left of one
                before.scale.in_batch_norm = shift.in_batch_norm = True
        return _Affine("linear" if before.source == "linear" else "other", is_shifted=True)

    def _visit_bodies(self, node: Node, op: ControlFlow) -> bool:
        count = len(self.uses)
        for body in op.bodies:
            start = len(node.inputs) - len(body.parameters)
            for position, name in enumerate(body.parameters):
                parameter, operand = body.graph[name], node.inputs[start + position]
                if operand and operand not in self.fed and not _varies(op, position):
                    self._captures[parameter] = Edge(node, start + position)
                    continue
                self.fed.add(parameter)
                if operand in self.learned:
                    self.learned.add(parameter)
            self.visit(body.graph)
        return len(self.uses) > count or not self.learned.isdisjoint(node.inputs)

    def _trace(
        self,
        root: Edge,
        evidence: Evidence,
        role: Role,
        in_batch_norm: bool = False,
        weight: Use | None = None,
    ) -> Use | None:
        """Notes the stored values that an input is made from, and returns the use of the first."""
        if is_data := self._is_data(root.value) and role != "statistic":
            role, in_batch_norm, weight = "embedding", False, None  # a token that is joined to it
        traced = self._traced[evidence, role == "statistic"]

        def along(edge: Edge) -> Use | None:
            if (value := edge.value).producer.inputs or value in self._captures:
                return traced[value]
            if not (_fits(value, evidence, role, is_data) and self._accepts(value, evidence)):
                return None
            if edge not in self.uses or role == "statistic":
                self.uses[edge] = Use(edge, root.node, role, in_batch_norm, weight)
            return self.uses[edge]

        pending = [root.value]
        while pending:
            if (value := pending.pop()) in traced:
                continue
            parts = self._parts(value, evidence)
            if unvisited := [x.value for x in parts if x.value not in traced]:
                pending += [value, *unvisited]
            else:
                traced[value] = next(filter(None, [*map(along, parts)]), None)
        first = along(root)
        return None if is_data and evidence != "declared" else first

    def _parts(self, value: Value, evidence: Evidence) -> Sequence[Edge]:
        """What a parameter may have come through to be this value."""
        node, form = value.producer, value.producer.op.usage.form
        if value in self._captures:
            return [self._captures[value]]
        if form in ("rearrange", "lookup"):  # a shape or a position may come from the data
            return _floats(node)
        is_scaled_mean = evidence == "shift" and self._affine[value].source == "batch_norm"
        if value in self.fed or is_scaled_mean or form not in _OPERANDS:
            return []
        return [x for x in _floats(node) if x.position < _OPERANDS[form]]


def _floats(node: Node) -> list[Edge]:
    return [Edge(node, position) for position, x in enumerate(node.inputs) if x and x.type.is_float]


def _size(value: Value) -> int:
    return math.prod(value.type.sizes)


def _is_vector(stored: Value) -> bool:
    return _size(stored) == max(stored.type.sizes, default=0)


def _fits(value: Value, evidence: Evidence, role: Role, is_data: bool) -> bool:
    """Whether it has the shape of a parameter, and not of a fixed factor."""
    if not value.type.is_static or not value.rank:
        return False
    if evidence == "declared":
        return value.rank > 1 or role != "embedding" or is_data
    if _size(value) <= 1:  # a bias only where a matmul has one column
        return evidence == "shift of a matmul"
    return evidence != "scale" or _is_vector(value)


def _varies(op: ControlFlow, position: int) -> bool:
    """Whether a parameter of a loop's body differs from one step to the next."""
    if isinstance(op, Scan) and op.states <= position < op.states + op.sequences:
        return True
    step = op.bodies[-1]
    states = (
        op.states if isinstance(op, Scan | Unfold) else len(step.results) * isinstance(op, While)
    )
    if position >= states:
        return False
    return past_identities(step.graph[step.results[position]]).name != step.parameters[position]
