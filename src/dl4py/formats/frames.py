"""Builds a graph from nodes in any order, with dataflow frames turned into While and If.

TensorFlow 1 and SameDiff spell control flow with five ops. A loop variable goes
Enter → Merge → Switch, and from there either to Exit or through the body and NextIteration back to
the Merge. A branch begins at Switches on its predicate and ends at Merges.

Every value lies in a region: the top level, a loop or a branch. A node lies in the innermost region
of its inputs, so it may read outer values without an Enter or a Switch, as SameDiff's nodes do.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dl4py import limits, ops
from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.flat_nodes import FlatNode, by_output, in_running_order
from dl4py.formats.importing.sizes import Outline, check_inlined
from dl4py.graph import Graph, Origin, Value


def build(graph: Graph, nodes: Sequence[FlatNode]) -> None:
    """Add the nodes, as nearly in their order as they can run in.

    Values at the top level keep their names. Of a loop or a branch, only what its results need
    is added.
    """
    structure = _Structure(nodes)
    units = structure.top_level()
    structure.check_size(units)
    structure.emit(graph, units, ChainMap())


@dataclass(eq=False)
class _Region:
    parent: _Region | None = None
    predicate: str | None = None
    """Of a branch, which runs if that equals `side`."""
    side: bool = False

    def enclosing(self) -> Iterator[_Region]:
        region: _Region | None = self
        while region:
            yield region
            region = region.parent

    def check_depth(self) -> None:
        limits.check("nesting", len([*self.enclosing()]) - 1, "the depth of its loops and branches")


@dataclass(eq=False)
class _Loop:
    name: str
    region: _Region = field(default_factory=_Region)
    predicate: str = ""
    enters: list[FlatNode] = field(default_factory=list)
    variables: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each Merge's value: what it starts as, and what it becomes."""
    exits: dict[str, str] = field(default_factory=dict)
    """For each Exit's value: its Merge's."""


@dataclass(eq=False)
class _Conditional:
    name: str
    then: _Region
    otherwise: _Region
    merges: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each Merge's value: what the two branches give."""
    is_read: bool = False


_Unit: TypeAlias = FlatNode | _Loop | _Conditional


class _Block(NamedTuple):
    units: list[_Unit]
    results: list[str]
    free: list[str]
    """What it reads from outside."""


class _Structure:
    def __init__(self, nodes: Sequence[FlatNode]) -> None:
        self._producers = by_output(nodes)
        self._top = _Region()
        self._frames: dict[str, _Loop] = {}
        self._loop_of: dict[FlatNode, _Loop] = {}
        """For its Merges, Switches and Exits."""
        self._branches: dict[tuple[_Region, str, bool], _Region] = {}
        self._latest: dict[_Region, _Conditional] = {}
        self._regions: dict[str, _Region] = {}
        self._aliases: dict[str, str] = {}
        self._units: dict[str, _Unit] = {}
        self._homes: dict[_Unit, tuple[int, _Region]] = {}
        self._bodies: dict[_Unit, tuple[_Block, _Block]] = {}
        self._in_blocks = 0
        self._find_loops(nodes)
        items: list[_Loop | FlatNode] = [*self._frames.values(), *nodes]
        for time, item in enumerate(in_running_order(items, self._needs)):
            if isinstance(item, _Loop):
                item.region.parent = self._innermost(item.name, self._entering(item))
                item.region.check_depth()
            else:
                self._place(item, time)

    def _find_loops(self, nodes: Sequence[FlatNode]) -> None:
        def sources(node: FlatNode) -> dict[str, FlatNode]:
            return {self._producers[name].kind: self._producers[name] for name in node.inputs}

        kinds = defaultdict(list)
        for node in nodes:
            kinds[node.kind].append(node)
        for node in kinds["enter"]:
            self._frames.setdefault(node.frame, _Loop(node.frame)).enters.append(node)
        for node in kinds["merge"]:
            if (found := sources(node)).keys() == {"enter", "next_iteration"}:
                loop = self._loop_of[node] = self._frames[found["enter"].frame]
                start, step = found["enter"].inputs[0], found["next_iteration"].inputs[0]
                loop.variables[node.outputs[0]] = start, step
        for node in kinds["exit"]:
            switch = sources(node).get("switch")
            owner = switch and self._loop_of.get(self._producers[switch.inputs[0]])
            if (
                not switch
                or not owner
                or switch.inputs[0] not in owner.variables
                or node.inputs[0] != switch.outputs[0]
                or owner.predicate not in ("", switch.inputs[1])
            ):
                raise UnsupportedError(f"the Exit {node.name!r} does not end a while loop")
            self._loop_of[node], owner.predicate = owner, switch.inputs[1]
            owner.exits[node.outputs[0]] = switch.inputs[0]
        for node in kinds["switch"]:
            owner = self._loop_of.get(self._producers[node.inputs[0]])
            if owner and node.inputs[0] in owner.variables and node.inputs[1] == owner.predicate:
                self._loop_of[node] = owner

    @staticmethod
    def _entering(loop: _Loop) -> list[str]:
        return [name for node in loop.enters for name in (*node.inputs, *node.after)]

    def _needs(self, item: _Loop | FlatNode) -> list[_Loop | FlatNode]:
        """A loop opens after all that enters it, and its Exits wait for the whole body."""
        if isinstance(item, _Loop):
            return [self._producers[name] for name in self._entering(item)]
        loop, names = self._loop_of.get(item), [*item.inputs, *item.after]
        if item.kind == "enter":
            return [self._frames[item.frame]]
        if loop and item.kind == "merge":
            return [loop]
        if loop and item.kind == "exit":
            first = next(iter(loop.exits))
            is_first = first == item.outputs[0]
            names += [step for _, step in loop.variables.values()] if is_first else [first]
        return [self._producers[name] for name in names]

    def _innermost(self, reader: str, names: Iterable[str]) -> _Region:
        deepest = self._top
        for name in names:
            if isinstance(unit := self._units.get(name), _Conditional):
                unit.is_read = True
            if name not in self._regions:
                raise UnsupportedError(f"{reader!r} takes {name!r}, which only steers control flow")
            if deepest in (region := self._regions[name]).enclosing():
                deepest = region
            elif region not in deepest.enclosing():
                raise UnsupportedError(f"{reader!r} takes values of unrelated loops or branches")
        return deepest

    def _place(self, node: FlatNode, time: int) -> None:
        """Find the region of a node's outputs, and the unit that gives them."""
        loop, first = self._loop_of.get(node), node.outputs[:1]

        def give(names: Iterable[str], unit: _Unit, region: _Region | None) -> None:
            assert region
            self._homes[unit] = time, region
            for name in names:
                self._units[name], self._regions[name] = unit, region

        def forward(name: str, region: _Region) -> None:
            self._aliases[name], self._regions[name] = self._source(node.inputs[0]), region

        if node.kind == "enter":
            forward(first[0], self._frames[node.frame].region)
        elif loop and node.kind == "merge":
            self._regions[first[0]] = loop.region
        elif loop and node.kind == "switch":
            forward(node.outputs[1], loop.region)
        elif loop:
            time = self._homes.get(loop, (time,))[0]  # readers may come between its Exits
            give(first, loop, loop.region.parent)
        elif node.kind == "merge":
            conditional = self._conditional(node)
            give(first, conditional, conditional.then.parent)
        elif node.kind != "next_iteration":
            region = self._innermost(node.name, [*node.inputs, *node.after])
            if node.kind == "op":
                give(node.outputs, node, region)
            elif node.kind == "alias":
                forward(first[0], region)
            else:
                for name, side in zip(node.outputs, (False, True), strict=False):
                    key = region, node.inputs[1], side
                    forward(name, branch := self._branches.setdefault(key, _Region(*key)))
                    branch.check_depth()

    def _conditional(self, merge: FlatNode) -> _Conditional:
        """Merges on one predicate share an If, until something has read what it gives."""
        regions = {name: self._innermost(merge.name, [name]) for name in merge.inputs}
        if_false, if_true = sorted(merge.inputs, key=lambda name: regions[name].side)
        then, otherwise = regions[if_true], regions[if_false]
        if not then.side or self._branches.get((then.parent, then.predicate, False)) != otherwise:  # type: ignore[arg-type]
            raise UnsupportedError(
                f"the Merge {merge.name!r} does not join the two branches of one condition"
            )
        if then not in self._latest or self._latest[then].is_read:
            self._latest[then] = _Conditional(merge.name, then, otherwise)
        self._latest[then].merges[merge.outputs[0]] = if_true, if_false
        return self._latest[then]

    def _source(self, name: str) -> str:
        while name in self._aliases:
            name = self._aliases[name]
        return name

    def top_level(self) -> list[_Unit]:
        for loop in self._frames.values():
            # A variable that never changes and never leaves is an outer value like any other.
            leaving = set(loop.exits.values())
            for name, (start, step) in list(loop.variables.items()):
                while step != name and step in self._aliases:
                    step = self._aliases[step]
                if step == name and name not in leaving:
                    self._aliases[name] = start
                    del loop.variables[name]
        units = (unit for unit, (_, region) in self._homes.items() if region is self._top)
        return sorted(units, key=lambda unit: self._homes[unit][0])

    def _block(self, region: _Region, results: Iterable[str]) -> _Block:
        pending, units, free = [*results], set[_Unit](), []
        results, seen = [*pending], set[str]()
        while pending:
            if (name := self._source(pending.pop())) in seen:
                continue
            seen.add(name)
            if self._regions.get(name) is not region:
                free.append(name)
            elif (unit := self._units.get(name)) and unit not in units:
                units.add(unit)
                pending += self._reads(unit)
        self._in_blocks += len(units)  # branches may share their nodes any number of times
        limits.check("nodes", self._in_blocks, "with its branches inlined, the number of nodes")
        return _Block(sorted(units, key=lambda unit: self._homes[unit][0]), results, free)

    def _blocks(self, unit: _Loop | _Conditional) -> tuple[_Block, _Block]:
        """A loop's condition and step, or the two branches."""
        if unit not in self._bodies:
            if isinstance(unit, _Loop):
                steps = [step for _, step in unit.variables.values()]
                blocks = self._block(unit.region, [unit.predicate]), self._block(unit.region, steps)
            else:
                then, otherwise = zip(*unit.merges.values(), strict=True)
                blocks = self._block(unit.then, then), self._block(unit.otherwise, otherwise)
            self._bodies[unit] = blocks
        return self._bodies[unit]

    def _operands(self, unit: _Unit) -> Sequence[str]:
        if isinstance(unit, _Loop):
            return [start for start, _ in unit.variables.values()]
        return unit.inputs if isinstance(unit, FlatNode) else [unit.then.predicate or ""]

    def _reads(self, unit: _Unit) -> list[str]:
        blocks = () if isinstance(unit, FlatNode) else self._blocks(unit)
        return [*self._operands(unit), *(name for block in blocks for name in block.free)]

    def check_size(self, top_level: list[_Unit]) -> None:
        def outline(owner: _Loop | _Conditional | None) -> Outline[_Loop | _Conditional | None]:
            units = (
                [x for block in self._blocks(owner) for x in block.units] if owner else top_level
            )
            inner = (x for x in units if not isinstance(x, FlatNode))
            return Outline(
                len(units), ((x, limits.LOOP_READS if isinstance(x, _Loop) else 1) for x in inner)
            )

        check_inlined(None, outline, "loops and branches")

    def emit(self, top: Graph, units: Iterable[_Unit], values: ChainMap[str, Value]) -> None:
        graph = top.active
        for unit in units:
            if isinstance(unit, FlatNode) and unit.inline:
                continue
            limits.spend("nodes", 1, "every reading of a loop's body")
            # The scope keeps the names that are made on the way apart from the file's.
            with graph.scope("~", self._origin(unit)):
                operands = [self._value(top, name, values) for name in self._operands(unit)]
                for name, value in self._added(top, unit, operands, values).items():
                    is_new = value.graph is graph and value.name.startswith("~/")
                    values[name] = graph.rename(value if is_new else ops.identity(value), name)

    def _origin(self, unit: _Unit) -> Origin:
        """A loop goes by its first Exit, and a conditional by its first Merge."""
        node = unit
        if not isinstance(node, FlatNode):
            node = self._producers[
                next(iter(node.exits if isinstance(node, _Loop) else node.merges))
            ]
        return node.origin or Origin("node", unit.name)

    def _value(self, top: Graph, name: str, values: ChainMap[str, Value]) -> Value:
        node = self._producers[source := self._source(name)]
        if node.inline and node.add:
            return node.add(top.active)[0]
        if source not in values:
            raise UnsupportedError(f"{name!r} is read outside its loop or branch")
        return values[source]

    def _added(
        self, top: Graph, unit: _Unit, operands: list[Value], values: ChainMap[str, Value]
    ) -> dict[str, Value]:
        def traced(block: _Block, names: Iterable[str] = ()) -> Callable[..., list[Value]]:
            def body(*parameters: Value) -> list[Value]:
                inner = values.new_child(dict(zip(names, parameters, strict=True)))
                self.emit(top, block.units, inner)
                return [self._value(top, name, inner) for name in block.results]

            return body

        if isinstance(unit, FlatNode):
            assert unit.add
            if len(outputs := unit.add(top.active, *operands)) != len(unit.outputs):
                raise FormatError(f"it gives {len(outputs)} values, not {len(unit.outputs)}")
            return dict(zip(unit.outputs, outputs, strict=True))
        if isinstance(unit, _Conditional):
            merged = ops.if_else(operands[0], *map(traced, self._blocks(unit)))
            return dict(zip(unit.merges, merged, strict=True))
        condition, step = (traced(block, unit.variables) for block in self._blocks(unit))
        ends = ops.while_loop(lambda *state: condition(*state)[0], step, operands)
        final = dict(zip(unit.variables, ends, strict=True))
        return {name: final[variable] for name, variable in unit.exits.items()}
