"""Decides which nodes run as one loop, and which loops are the epilogues of matmuls.

Nodes are visited from the last to the first, and join the group of the first node that reads them.
So a value is computed where it is needed, and the derivative of an activation stays in the backward
pass. A group runs in the place of its last node, which must come before all that read from it.
"""

import math
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dl4py.compiler.native import Anchor
from dl4py.compiler.rewriting import Uses, number
from dl4py.graph import Node, Value
from dl4py.ops.reduction import Reduce
from dl4py.ops.shape import Reshape, Transpose, Unsqueeze

LEAST_FUSED = 4096
"""Below so many elements a launch for each op costs next to nothing, and needs no new kernel."""
_MOST_NODES = 48

Axes = tuple[int, ...]


class Domain(NamedTuple):
    shape: tuple[int, ...]
    along: Axes = ()
    """The axes that make a row, if reductions along them are read inside the group."""

    @property
    def is_small(self) -> bool:
        return math.prod(self.shape) < LEAST_FUSED

    def can_add_up(self, axes: Axes) -> bool:
        """Beside its rows: whole rows, or all of them column by column."""
        across = {axis for axis, n in enumerate(self.shape) if n > 1} - {*self.along}
        return {*axes} >= {*self.along} or {*axes} == across


@dataclass(eq=False)
class Group:
    nodes: list[Node]
    domain: Domain
    place: int
    anchor: Node | None = None


class Grouping:
    def __init__(
        self,
        nodes: Sequence[Node],
        fusible: Collection[Node],
        uses: Uses,
        stored: Container[Value | None],
    ) -> None:
        self._uses, self._stored = uses, stored
        self.places: dict[Node | None, int] = {x: n for n, x in enumerate([*nodes, None])}
        self.groups: dict[Node | None, Group] = {}
        self._rows = _rows(fusible)
        self._deadlines: dict[Node | None, float] = {}
        """Views and small ops hold no group back: they can wait until just before they are read."""
        for node in reversed(nodes):
            if node in fusible:
                self._place(node)
            group = self.groups.get(node)
            if group.domain.is_small if group else type(node.op) in (Reshape, Transpose, Unsqueeze):
                first = min(map(self._position, uses[node.outputs[0]]))
                self._deadlines[node] = math.ceil(first) - 0.5
        for node in fusible:
            if isinstance(node.op, Reduce) and self.groups[node].nodes == [node]:
                self._join_a_sibling(node)
        for node in reversed(nodes):
            if isinstance(node.op, Anchor):
                self._attach(node, node.op)

    def outputs(self, nodes: Sequence[Node]) -> list[Value]:
        members = {*nodes}
        return [x.outputs[0] for x in nodes if not members.issuperset(self._uses[x.outputs[0]])]

    def _position(self, node: Node | None) -> float:
        if node in self._deadlines:
            return self._deadlines[node]
        return group.place if (group := self.groups.get(node)) else self.places[node]

    def _readers(self, nodes: Sequence[Node]) -> set[Node | None]:
        return {user for node in nodes for user in self._uses[node.outputs[0]]} - {*nodes}

    def _place(self, node: Node) -> None:
        self.groups[node] = own = Group([node], _domain(node), self.places[node])
        readers = sorted(self._uses[y := node.outputs[0]], key=self._position)
        for group in dict.fromkeys(map(self.groups.get, readers)):
            if not group:
                break
            domain: Domain | None = own.domain
            if own.nodes == [node] and (
                isinstance(node.op, Reduce) or group.domain.shape != y.shape
            ):
                domain = self._rows.get(y)  # one value for each of the group's rows, or no fit
            if not domain or not self._merge(own, domain, group):
                break
            own = group

    def _join_a_sibling(self, node: Node) -> None:
        """A sum goes with another reader of its input, as a layer norm's gradient for its shift."""
        own = self.groups[node]
        siblings = (self.groups.get(user) for x in inputs_of([node]) for user in self._uses[x])
        for group in dict.fromkeys(siblings) if not own.domain.along else ():
            if group and group is not own and self._merge(own, own.domain, group):
                break

    def _merge(self, own: Group, domain: Domain, group: Group) -> bool:
        nodes, place = own.nodes + group.nodes, max(own.place, group.place)
        joint = Domain(domain.shape, domain.along or group.domain.along)
        if (
            group.domain not in (joint, Domain(joint.shape))
            or joint.is_small
            or len(nodes) > _MOST_NODES
            or len({x.nodes[0].outputs[0] in self._stored for x in (own, group)}) > 1
            or not self._sums_agree(nodes, joint)
            or any(self._position(x) <= place for x in self._readers(nodes))
        ):
            return False
        group.nodes, group.domain, group.place = nodes, joint, place
        self.groups |= dict.fromkeys(own.nodes, group)
        return True

    def _sums_agree(self, nodes: Sequence[Node], domain: Domain) -> bool:
        """Those that do not go along the rows are complete only after the loop."""
        sums = {x: axes for x in nodes if (axes := reduced_axes(x)) not in (None, domain.along)}
        if any(user in nodes for x in sums for user in self._uses[x.outputs[0]]):
            return False
        kinds = {*filter(None, sums.values())}
        return all(map(domain.can_add_up, kinds)) if domain.along else len(kinds) <= 1

    def _attach(self, node: Node, op: Anchor) -> None:
        [y] = node.outputs
        group = self.groups.get(min(self._uses[y], key=self._position))
        if not group or group.anchor or group.domain != Domain(y.type.sizes):
            return
        if group.domain.is_small or y in self._stored:
            return
        members = [x for x in group.nodes if not reduced_axes(x)]
        sums = [x for x in group.nodes if reduced_axes(x)]
        vector = tuple(n if axis == op.columns % y.rank else 1 for axis, n in enumerate(y.shape))
        tensors = [x for x in inputs_of(members) if number(x) is None]
        if (
            y in tensors
            and all(x.dtype == y.dtype for x in (*tensors, *self.outputs(members)))
            and all((1,) * (y.rank - x.rank) + x.shape in (y.shape, vector) for x in tensors)
            # Sums stay behind, which is free only if what they add up is stored anyway.
            and all(
                x in self.outputs(group.nodes) for x in inputs_of(sums) if x.producer in members
            )
        ):
            group.anchor, self.groups[node] = node, group


def reduced_axes(node: Node) -> Axes | None:
    return node.op.axes if isinstance(node.op, Reduce) else None


def inputs_of(nodes: Sequence[Node]) -> list[Value]:
    made = {x for node in nodes for x in node.outputs}
    return [*dict.fromkeys(x for node in nodes for x in node.inputs if x and x not in made)]


def _domain(node: Node) -> Domain:
    match node:
        case Node(Reduce(kind, tuple(axes)), [Value() as x]):
            return Domain(x.type.sizes, axes if kind == "max" else ())
    return Domain(node.outputs[0].type.sizes)


def _rows(nodes: Iterable[Node]) -> dict[Value | None, Domain]:
    """For a row's reduction and what is computed from it alone, the rows that it is of."""
    rows: dict[Value | None, Domain] = {}
    for node in nodes:
        [y] = node.outputs
        if axes := reduced_axes(node):
            if _probably_innermost(shape := _domain(node).shape, axes):
                rows[y] = Domain(shape, axes)
        elif found := [rows[x] for x in node.inputs if x in rows and x and x.shape == y.shape]:
            rows[y] = min(found)
    return rows


def _probably_innermost(shape: Sequence[int], axes: Axes) -> bool:
    """Layouts are settled later. Images will be channels-last, and all else row-major."""
    trailing = tuple(axis for axis in range(axes[0], len(shape)) if shape[axis] > 1)
    return len(axes) == 1 and axes in (trailing, (1,)) if len(shape) == 4 else axes == trailing
