"""From a SameDiff to a FlatGraph, with While and If spelt as frames."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.errors import ShapeError, UnsupportedError, located
from dl4py.formats.dl4j.codec import InTraining, Json, collecting_remarks, remark, remark_unreadable
from dl4py.formats.flat_nodes import Kind
from dl4py.formats.flatbuffers import (
    arrays,
    java_limits,
    nodes,
    op_json,
    preprocessing,
    properties,
    tables,
    training,
)
from dl4py.formats.flatbuffers.extras import RANDOM_STATE, Extras
from dl4py.formats.flatbuffers.lowering import Lowered, lowered
from dl4py.formats.flatbuffers.reader import FRAME_OPS
from dl4py.formats.flatbuffers.tables import ARRAY, CONSTANT, PLACEHOLDER, VARIABLE, Table
from dl4py.graph import (
    Constant,
    Function,
    Node,
    Placeholder,
    RandomState,
    UnknownRank,
    Value,
    Variable,
)
from dl4py.graph.types import LIST_OF
from dl4py.library.dtypes import DATA_TYPES, dtype_name
from dl4py.library.table import Named
from dl4py.ops.control import ByMode, If, While
from dl4py.pipeline.graph import Preprocessing, raw_name
from dl4py.samediff.model import SameDiff
from dl4py.tensors import to_numpy

_IDENTITY = {"opType": nodes.CUSTOM, "opNum": nodes.op_hash("identity"), "opName": "identity"}
_PRIMER = {"opType": nodes.CUSTOM, "opNum": nodes.op_hash("identity_n"), "opName": "identity_n"}


def write(
    sd: SameDiff,
    file: IO[bytes],
    *,
    updater: bool,
    outputs: Sequence[str] | None,
    strict: bool,
    steps: Preprocessing,
) -> list[str]:
    """Returns what a JVM will not understand of the file."""
    with collecting_remarks() as remarks:
        writer = _Writer(sd)
        writer.extras.record(sd, sd._outputs if outputs is None else sd._names(outputs))
        stages, config = _stages(sd, steps), sd.training_config
        # Java's fit would scale the batches of a program for the bare model a second time. So with
        # stages it finds no configuration, and asks for one, which must name the raw inputs.
        if config and stages:
            writer.extras.training = training.write_config(sd, config)
        graph = writer.graph(stages)
        if config:
            graph |= {} if stages else {"trainingConfig": training.write_config(sd, config)}
            graph |= training.write_state(sd, config, for_java=not stages) if updater else {}
            if sd._rates:
                remark(InTraining("would train all variables at one rate"))
            if sd._graph.updates:
                remark(InTraining("would not update the running statistics"))
    messages = remarks.messages(strict=strict)
    file.write(tables.encode(graph))
    return messages


def _stages(sd: SameDiff, steps: Preprocessing) -> preprocessing.Stages | None:
    """A preprocessor that does not fit the graph is no reason to lose the model."""
    if not steps.inputs and not steps.outputs:
        return None
    try:
        return preprocessing.stages(sd, steps)
    except (ShapeError, UnsupportedError, UnknownRank) as error:
        cause = "a rank is unknown" if isinstance(error, UnknownRank) else error
        remark(f"Java must preprocess by itself, since the graph cannot hold that: {cause}")
        return None


class _Wire(NamedTuple):
    """A value as the file has it."""

    name: str
    dtype: str


_Gate: TypeAlias = Callable[[_Wire], _Wire]
"""Leads a value of the top level into a loop or a branch."""

_STATE = _Wire(RANDOM_STATE, "")


class _Writer:
    """Java runs an op as soon as its inputs are there. So all that a body reads, constants too,
    comes through the body's own Switches; in a loop, as a variable that does not change."""

    def __init__(self, sd: SameDiff) -> None:
        self._sd, self.extras = sd, Extras()
        self._variables: dict[str, Table] = {}
        self._nodes: list[Table] = []
        self._taken, self._counts = set(sd._graph.values), Counter[str]()
        self._last_id = 0
        losses = [*map(sd._own, sd.loss_variables)] if sd.training_config else []
        self._training = set(needed_nodes(sd._graph, losses, training=True))
        self._inner = {x.producer for node in self._training for x in node.inputs if x}
        """The nodes of training whose results go on to others."""

    def graph(self, stages: preprocessing.Stages | None) -> Table:
        wires: dict[Value, _Wire] = {}
        for node in self._sd._graph.nodes:
            names = [value.name for value in node.outputs]
            if isinstance(node.op, Placeholder | Variable | Constant):
                wires[node.outputs[0]] = self._leaf(node, names[0])
                self.extras.note_origin(names[0], node.origin)
            else:
                self._op(node, names, wires, None)
        names_in_file = self._add_stages(stages) if stages else {}
        for table in self._nodes:  # only now, since a loop's Merge comes before its input
            table["inputPaired"] = [self._variables[name]["id"] for name in table["inputPaired"]]
        graph = {
            "variables": [*self._variables.values()],
            "nodes": self._nodes,
            "configuration": {"outputMode": 3},
            "placeholders": [
                n for n, x in self._variables.items() if x["variabletype"] == PLACEHOLDER
            ],
            "lossVariables": self._sd.loss_variables,
            "dl4py": self.extras.text(),
        }
        preprocessing.rename(graph, names_in_file)
        return graph

    def _add_stages(self, stages: preprocessing.Stages) -> dict[str, str]:
        """Returns how to rename values, so that the outputs' names go to the labels' units."""
        own, extras, self.extras = set(self._variables), self.extras, Extras()
        shapes = {name: self._variables[name]["shape"] for name in stages.inputs}
        wires: dict[Value, _Wire] = {}
        self._taken.update(map(raw_name, stages.inputs))
        for node in stages.graph.nodes:
            if isinstance(node.op, Placeholder):
                [x] = node.outputs
                wires[x] = _Wire(x.name, x.dtype) if x.name in own else self._leaf(node, x.name)
                continue
            names = [self._fresh(f"pipeline/{value.name}") for value in node.outputs]
            if isinstance(node.op, Constant):
                wires[node.outputs[0]] = self._leaf(node, names[0])
            else:
                self._op(node, names, wires, None)
        for name, value in stages.inputs.items():
            self._node(dict(_IDENTITY), [wires[value]], [_Wire(name, value.dtype)])
        scaled = {name: self._fresh(f"scaled_{name}") for name in stages.outputs}
        renamed = scaled | {wires[value].name: name for name, value in stages.outputs.items()}
        added = [renamed.get(name, name) for name in self._variables if name not in own]
        self.extras, extras.stages = extras, {"inputs": shapes, "outputs": scaled, "values": added}
        return renamed

    def _fresh(self, stem: str) -> str:
        name = stem = stem.replace(":", "_").lstrip("~/")  # Java takes ":1" for an output's number
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def _declare(self, wires: Sequence[_Wire], kind: int, **fields: Any) -> None:
        self._last_id += 1
        for index, (name, dtype) in enumerate(wires):
            self._variables[name] = fields | {
                "id": {"first": self._last_id, "second": index},
                "name": name,
                "dtype": DATA_TYPES[dtype_name(dtype.removeprefix(LIST_OF))].code,
                "variabletype": kind,
            }

    def _leaf(self, node: Node, name: str) -> _Wire:
        op, wire = node.op, _Wire(name, node.outputs[0].dtype)
        if wire.dtype in java_limits.UNREADABLE_TYPES and not isinstance(op, Placeholder):
            remark_unreadable(f"reader for {wire.dtype} arrays")
        if isinstance(op, Placeholder):
            dims = op.type.dims
            shape = None if dims is None else [x if isinstance(x, int) else -1 for x in dims]
            self._declare([wire], PLACEHOLDER, shape=shape)
            if not op.is_hint:
                self.extras.placeholders[name] = dims
        elif isinstance(op, Constant):
            self._declare([wire], CONSTANT, ndarray=arrays.to_table(op.array))
        else:
            frozen, array = name in self._sd._frozen, to_numpy(self._sd._variables[name])
            self._declare([wire], CONSTANT if frozen else VARIABLE, ndarray=arrays.to_table(array))
            self.extras.frozen += [name] * frozen
        return wire

    def _node(self, fields: Table, inputs: Sequence[_Wire], outputs: Sequence[_Wire]) -> None:
        start, name = len(self._variables), outputs[0].name
        self._declare(outputs, ARRAY)
        wiring = {
            "id": self._last_id,
            "name": self._fresh(name) if ":" in name or len(outputs) > 1 else name,
            "inputPaired": [wire.name for wire in inputs],
            "output": range(start, start + len(outputs)),
            "outputNames": [wire.name for wire in outputs],
            "outputTypes": [self._variables[wire.name]["dtype"] for wire in outputs],
        }
        if fields["opName"] in java_limits.NEEDS_PRIMER:
            self._nodes.append(_PRIMER | wiring)
        self._nodes.append(fields | wiring)

    def _op(
        self, node: Node, names: Sequence[str], wires: dict[Value, _Wire], gate: _Gate | None
    ) -> None:
        op, inputs = node.op, [wires[value] for value in node.inputs if value]
        outputs = [_Wire(name, x.dtype) for name, x in zip(names, node.outputs, strict=True)]
        if isinstance(op, RandomState):
            outputs = [_STATE]
        elif isinstance(op, If | While):
            flatten = self._conditional if isinstance(op, If) else self._loop
            flatten(op.bodies, inputs, outputs, gate or (lambda wire: wire))
        else:
            with located(node.origin):
                original = self._translated(node, inputs, outputs, gate)
                if original is not None:
                    given = [value and wires[value].name for value in node.inputs]
                    original |= {"op": op_json.to_json(op), "inputs": given}
                    self.extras.originals[names[0]] = original
        if outputs != [_STATE]:
            self.extras.note_origin(names[0], node.origin)
        wires.update(zip(node.outputs, outputs, strict=True))

    def _translated(
        self, node: Node, inputs: list[_Wire], outputs: list[_Wire], gate: _Gate | None
    ) -> Json | None:
        """Writes the node. Unless it can be read back from that, returns what to note beside it."""
        parts = None if isinstance(node.op, Named | ByMode) else lowered(node)
        # An inner frame would share its Switches with nodes that are no helpers.
        if parts and not (gate and any(isinstance(x.op, If | While) for x in parts.nodes)):
            return self._parts(node, parts, inputs, outputs, gate)
        fields, seen, is_exact = self._as_java_sees(node, inputs, node)
        if gate and not seen:
            remark_unreadable(f"{node.op.label} without inputs in a loop or a branch")
            fields["controlDeps"] = [gate(self._any_constant()).name]
        self._node(fields, seen, outputs)
        return None if is_exact else {}

    def _parts(
        self,
        node: Node,
        parts: Lowered,
        inputs: list[_Wire],
        outputs: list[_Wire],
        gate: _Gate | None,
    ) -> Json:
        """Writes the named ops that stand for a node. Those beside its first output are helpers."""
        given = dict(zip(filter(None, node.inputs), inputs, strict=True))
        wires = {value: given[source] for value, source in parts.inputs.items()}
        results = dict(zip(parts.outputs, outputs, strict=True))
        stem, start = outputs[0].name, len(self._nodes)
        for part in parts.nodes:
            if isinstance(part.op, RandomState):
                wires[part.outputs[0]] = _STATE
            elif isinstance(part.op, Constant):
                wire = self._leaf(part, self._fresh(f"{stem}/constant"))
                self.extras.scaffolding.append(wire.name)
                wires[part.outputs[0]] = gate(wire) if gate else wire
            elif isinstance(part.op, If | While):
                self._op(part, [self._fresh(f"{stem}/exit") for _ in part.outputs], wires, gate)
            else:
                for x in part.outputs:
                    name = results.get(x) if len(part.outputs) == 1 else None
                    wires[x] = name or _Wire(self._fresh(f"{stem}/{part.op.label}"), x.dtype)
                fields, seen, _ = self._as_java_sees(
                    part, [wires[x] for x in part.inputs if x], node
                )
                self._node(fields, seen, [wires[x] for x in part.outputs])
        for value, output in zip(parts.outputs, outputs, strict=True):
            if wires[value] != output:
                self._node(dict(_IDENTITY), [wires[value]], [output])
        helpers = [*{x["outputNames"][0]: None for x in self._nodes[start:]}]
        helpers.remove(stem)
        return {"helpers": helpers, "outputs": [wire.name for wire in outputs]}

    def _any_constant(self) -> _Wire:
        wire = _Wire(self._fresh("pivot"), "bool")
        self._declare([wire], CONSTANT, ndarray=arrays.to_table(np.array(True)))
        self.extras.scaffolding.append(wire.name)
        return wire

    def _as_java_sees(
        self, node: Node, inputs: list[_Wire], whole: Node
    ) -> tuple[Table, list[_Wire], bool]:
        """The node's fields and inputs for Java, and whether the op can be read back from them.

        `whole` is the node of the model that it is, or is a part of.
        """
        op, tensors = node.op, [wire for wire in inputs if wire is not _STATE]
        if isinstance(op, ByMode):
            if node in self._training:
                remark(InTraining("would train in inference mode"))
            return dict(_IDENTITY), tensors[1:], False
        types = [value.type for value in node.inputs if value and value.type.is_tensor]
        names = [wire.name for wire in tensors]
        if isinstance(op, Named) and (fields := nodes.write_op(op, names, types)):
            remark(java_limits.other_result(op, types))
            if whole in self._training and (
                java_limits.has_other_gradient(op, types)
                or (java_limits.ignores_incoming_gradient(op) and whole in self._inner)
            ):
                remark(InTraining(f"may get the gradient of {op.name} wrong"))
            return fields, tensors, not op.stream and nodes.read_op(fields, "") == op
        remark_unreadable(op.label)
        return {"opType": nodes.CUSTOM, "opName": f"dl4py.{op.label}"}, tensors, False

    def _body(self, body: Function, arguments: Sequence[_Wire], gate: _Gate) -> list[_Wire]:
        wires = {body.graph[name]: x for name, x in zip(body.parameters, arguments, strict=True)}
        for node in body.graph.nodes:
            if isinstance(node.op, Placeholder):
                continue
            names = [self._fresh(value.name) for value in node.outputs]
            if isinstance(node.op, Constant):
                self.extras.scaffolding += names
                wires[node.outputs[0]] = gate(self._leaf(node, names[0]))
            else:
                self._op(node, names, wires, gate)
        return [wires[body.graph[name]] for name in body.results]

    def _like(self, wire: _Wire, stem: str) -> _Wire:
        return _Wire(self._fresh(stem), wire.dtype)

    def _logic(self, kind: Kind, inputs: list[_Wire], outputs: list[_Wire], **fields: Any) -> None:
        address = {"opType": nodes.LOGIC, "opNum": FRAME_OPS[kind], "opName": kind}
        self._node(address | fields, inputs, outputs)

    def _predicate(self, condition: _Wire, predicate: _Wire) -> None:
        """A value of its own tells this frame's Switches from others on the same condition."""
        self._node(dict(_IDENTITY), [condition], [predicate])
        self.extras.scaffolding.append(predicate.name)

    def _switch(self, wire: _Wire, predicate: _Wire) -> list[_Wire]:
        sides = [self._like(wire, "switch") for _ in range(2)]
        self._logic("switch", [wire, predicate], sides)
        return sides

    def _conditional(
        self, bodies: Sequence[Function], inputs: list[_Wire], outputs: list[_Wire], outer: _Gate
    ) -> None:
        condition, *captures = inputs
        self._predicate(condition, predicate := self._like(condition, "predicate"))
        switch = cache(lambda x: [x, x] if x is _STATE else self._switch(x, predicate))

        def branch(body: Function, side: bool) -> list[_Wire]:
            arguments = [switch(wire)[side] for wire in captures]
            return self._body(body, arguments, lambda wire: switch(outer(wire))[side])

        results = [*map(branch, bodies, (True, False))]
        for output, *sides in zip(outputs, *results, strict=True):
            self._logic("merge", sides, [output])

    def _loop(
        self, bodies: Sequence[Function], inputs: list[_Wire], outputs: list[_Wire], outer: _Gate
    ) -> None:
        frame, predicate = self._fresh("while"), _Wire(self._fresh("predicate"), "bool")
        entry = {"extraStrings": [frame], "properties": properties.to_tables({"frameName": frame})}

        def enter(start: _Wire) -> _LoopVariable:
            entered, merged, next = (self._like(start, x) for x in ("enter", "merge", "next"))
            self._logic("enter", [start], [entered], **entry)
            self._logic("merge", [entered, next], [merged])
            leaving, staying = self._switch(merged, predicate)
            return _LoopVariable(merged, staying, leaving, next)

        @cache
        def carry(wire: _Wire) -> _LoopVariable:
            if wire is _STATE:
                return _LoopVariable(wire, wire, wire, wire)
            variable = enter(wire)
            self._logic("next_iteration", [variable.in_step], [variable.next])
            return variable

        state = [*map(enter, inputs[: len(outputs)])]
        given = [*state, *map(carry, inputs[len(outputs) :])]
        [condition] = self._body(
            bodies[0], [x.in_condition for x in given], lambda x: carry(outer(x)).in_condition
        )
        self._predicate(condition, predicate)
        steps = self._body(bodies[1], [x.in_step for x in given], lambda x: carry(outer(x)).in_step)
        for variable, step, output in zip(state, steps, outputs, strict=True):
            self._logic("next_iteration", [step], [variable.next])
            self._logic("exit", [variable.leaving], [output])


class _LoopVariable(NamedTuple):
    in_condition: _Wire
    in_step: _Wire
    leaving: _Wire
    next: _Wire
