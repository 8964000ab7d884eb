"""From a FlatGraph to a SameDiff."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dl4py.errors import FormatError, ShapeError, UnsupportedError
from dl4py.formats import frames
from dl4py.formats.flat_nodes import FlatNode, Kind
from dl4py.formats.flatbuffers import arrays, nodes, op_json, preprocessing, tables, training
from dl4py.formats.flatbuffers.extras import RANDOM_STATE, Extras
from dl4py.formats.flatbuffers.tables import ARRAY, CONSTANT, PLACEHOLDER, VARIABLE, Table
from dl4py.formats.parsing import reading
from dl4py.graph import Constant, Graph, Op, Placeholder, Shape, Type, Value, Variable
from dl4py.library.dtypes import DATA_TYPES, dtype_of_code
from dl4py.library.table import Named, find
from dl4py.samediff.model import SameDiff

FRAME_OPS: dict[Kind, int] = {
    "switch": 30,
    "merge": 60,
    "next_iteration": 80,
    "exit": 90,
    "enter": 100,
}
_KINDS: dict[str, Kind] = {"loop_cond": "alias", **{kind: kind for kind in FRAME_OPS}}

# Java never checks a placeholder's shape, so it may be wrong. Less and less of it is believed.
_BELIEFS: list[Callable[[Shape], Shape | None]] = [
    lambda dims: dims,
    lambda dims: (None,) * len(dims),
    lambda dims: None,
]


def read(data: bytes, device: str) -> SameDiff:
    with reading(""):
        stored = tables.decode(data)
        if stored["variables"] is None or stored["nodes"] is None:
            raise FormatError("expected a SameDiff graph, found data without variables and nodes")
        extras = Extras.parse(stored["dl4py"])
        if extras.stages:
            preprocessing.strip(stored, extras.stages)
        sd = SameDiff(seed=extras.seed, device=device)
        sd._graph = _Reader(stored, extras, sd).graph()
        sd.set_loss_variables(*stored["lossVariables"] or ())
    if (config := extras.training or stored["trainingConfig"]) is not None:
        with reading("the training configuration"):
            training.read_config(sd, config, extras.predictions)
    with reading("dl4py's settings"):
        extras.restore(sd)
    with reading("the updater state"):
        if sd.training_config:
            training.read_state(sd, stored["updaterState"] or stored["dl4pyUpdaterState"] or [])
    return sd


def read_stages(data: bytes) -> tuple[SameDiff, dict[str, str]] | None:
    """Only the nodes that preprocess, as Java finds them; and by output, the value they scale."""
    stored = tables.decode(data)
    if not (note := Extras.parse(stored["dl4py"]).stages):
        return None
    preprocessing.keep_only(stored, note)
    sd = SameDiff()
    sd._graph = _Reader(stored, Extras(), sd).graph()
    return sd, note["outputs"]


def _id(pair: Table) -> tuple[int, int]:
    return pair["first"], pair["second"]


class _Reader:
    def __init__(self, stored: Table, extras: Extras, sd: SameDiff) -> None:
        self._extras, self._sd = extras, sd
        self._scaffolding, self._frozen = set(extras.scaffolding), set(extras.frozen)
        self._variables: dict[str, Table] = {x["name"]: x for x in stored["variables"]}
        self._names = {_id(x["id"]): name for name, x in self._variables.items()}
        if len(self._names) < len(stored["variables"]) or not all(self._variables):
            raise FormatError("expected a name and an id of its own for every variable")
        # As in Java, a node replaces an earlier one of its name.
        self._nodes: list[Table] = [*{x["name"]: x for x in stored["nodes"]}.values()]
        self._first_outputs = {x["name"]: self._outputs(x)[:1] for x in self._nodes}
        for node in self._nodes:  # an output also goes by its node's id, and needs no variable
            for index, name in enumerate(node["outputNames"] or ()):
                self._names.setdefault((node["id"], index), name)
        self._belief = _BELIEFS[0]

    def graph(self) -> Graph:
        position = {name: index for index, name in enumerate(self._variables)}
        flat = _without_counters([*self._ops(), *self._leaves()])
        flat.sort(key=lambda node: position.get(node.outputs[0], -1))
        for node in flat:
            node.origin = self._extras.origin(node.outputs[0])
        errors = []
        for belief in _BELIEFS:
            self._belief, graph = belief, Graph()
            try:
                frames.build(graph, flat)
            except ShapeError as error:
                errors.append(error)
            else:
                return graph
        raise errors[0]

    def _outputs(self, node: Table) -> list[str]:
        names: list[str] = node["outputNames"] or []
        while not node["outputNames"] and (node["id"], len(names)) in self._names:
            names.append(self._names[node["id"], len(names)])
        return names

    def _inputs(self, node: Table) -> list[str]:
        ids = [*map(_id, node["inputPaired"] or ())]
        if dangling := [id for id in ids if id not in self._names]:
            raise FormatError(f"it takes the id {dangling[0]}, which no variable has")
        return [self._names[id] for id in ids]

    def _after(self, *lists: list[str] | None) -> list[str]:
        """A control dependency names a variable or a node."""
        values = []
        for name in (name for names in lists for name in names or ()):
            if name not in self._variables and name not in self._first_outputs:
                raise FormatError(f"it waits for {name!r}, which is no variable and no node")
            values += [name] if name in self._variables else self._first_outputs[name]
        return values

    def _leaves(self) -> Iterator[FlatNode]:
        add_state = lambda graph: [graph.random_state()]  # noqa: E731
        yield FlatNode("the random state", [], [RANDOM_STATE], add=add_state, inline=True)
        for name, variable in self._variables.items():
            if variable["variabletype"] != ARRAY:
                with reading(f"variable {name!r}"):
                    op = self._leaf(name, variable)
                    after = self._after(variable["controlDeps"]) if type(op) is Constant else ()
                add, inline = partial(self._add_leaf, op), name in self._scaffolding
                yield FlatNode(name, [], [name], add=add, after=after, inline=inline)

    def _leaf(self, name: str, variable: Table) -> Op:
        kind = variable["variabletype"]
        if kind == PLACEHOLDER:
            dtype, shape = dtype_of_code(variable["dtype"]), variable["shape"]
            if name in self._extras.placeholders:
                enforced = Type(dtype, op_json.from_json(self._extras.placeholders[name]))
                return Placeholder(op_json.checked_type(enforced))
            dims = None if shape is None else tuple(None if x < 0 else x for x in shape)
            return Placeholder(Type(dtype, dims), is_hint=True)
        if kind not in (VARIABLE, CONSTANT):
            raise UnsupportedError("sequences of arrays are not supported")
        array = arrays.from_table(variable["ndarray"])
        type = Type.of(array).without_values()
        # Java lets a variable be of any type, and trains only the floats.
        if name not in self._frozen and (kind == CONSTANT or not type.is_float):
            return Constant(array)
        self._sd._variables.assign(name, array, type.dtype)
        return Variable(name, type)

    def _add_leaf(self, op: Op, graph: Graph) -> Sequence[Value]:
        if isinstance(op, Placeholder) and op.is_hint and op.type.dims is not None:
            op = replace(op, type=Type(op.type.dtype, self._belief(op.type.dims)))
        return graph.apply(op)

    def _ops(self) -> list[FlatNode]:
        found, unknown = [], defaultdict(list)
        helpers = {name for x in self._extras.originals.values() for name in x.get("helpers", ())}
        for node in self._nodes:
            if not helpers.isdisjoint(self._first_outputs[node["name"]]):
                continue
            with reading(f"node {node['name']!r}"):
                try:
                    found.append(self._op(node))
                except op_json.UnknownOp as error:
                    unknown[str(error)].append(node["name"])
        if unknown:
            listed = (f"{op} ({len(at)}×, as in node {at[0]!r})" for op, at in unknown.items())
            raise UnsupportedError(f"these ops are not supported: {', '.join(sorted(listed))}")
        return found

    def _op(self, node: Table) -> FlatNode:
        flat = FlatNode(node["name"], self._inputs(node), self._outputs(node))
        flat.after = self._after(node["controlDeps"], node["varControlDeps"])
        if not flat.outputs:
            raise op_json.UnknownOp(node["opName"])
        if kind := "alias" if flat.outputs[0] in self._scaffolding else _KINDS.get(node["opName"]):
            flat.kind = kind
            flat.frame = str(node["extraStrings"] or node["extraInteger"])
        elif original := self._extras.originals.get(flat.outputs[0]):
            flat.outputs = original.get("outputs", flat.outputs)
            flat.inputs = [name for name in original["inputs"] if name is not None]
            given = [name is not None for name in original["inputs"]]
            flat.add = partial(_add_original, op_json.read_op(original["op"]), given)
        else:
            op = nodes.read_op(node, stream=f"node {node['name']}")
            declared = [self._variables[x]["dtype"] for x in flat.outputs if x in self._variables]
            is_declared = node["opType"] == nodes.CUSTOM and len(declared) == len(flat.outputs)
            flat.add = partial(_add_named, op, declared if is_declared else None)
        return flat


def _add_original(op: Op, given: Sequence[bool], graph: Graph, *inputs: Value) -> Sequence[Value]:
    rest = iter(inputs)
    outputs = graph.apply(op, *(next(rest) if is_given else None for is_given in given))
    for value in outputs:
        op_json.check_dtype(value.dtype)
    return outputs


def _add_named(op: Named, declared: Any, graph: Graph, *inputs: Value) -> Sequence[Value]:
    op.record.check_input_count(len(inputs))
    if declared and op.name in ("fill", "onehot") and _code(graph, op, inputs) != declared[0]:
        # Java gives these no type argument, and a cast from float32 would have lost digits.
        op = op.record.bound(op.arguments | {"dtype": dtype_of_code(declared[0])})
    outputs = graph.apply(op, *[graph.random_state()] if op.stream else [], *inputs)
    if declared is None or len(declared) != len(outputs):
        return outputs
    # Java has libnd4j write into arrays of the types that the file declares.
    return [
        x
        if DATA_TYPES[x.dtype].code == code
        else find("cast").apply(graph, x, dtype=dtype_of_code(code))[0]
        for x, code in zip(outputs, declared, strict=True)
    ]


def _code(graph: Graph, op: Op, inputs: Sequence[Value]) -> int:
    return DATA_TYPES[graph.infer(op, inputs)[0].dtype].code


def _without_counters(flat: list[FlatNode]) -> list[FlatNode]:
    """Java leaves a counter in each loop that nothing uses: a Merge of itself, and that plus 1."""
    counters = {x.outputs[0] for x in flat if x.kind == "merge" and x.outputs[0] in x.inputs}
    return [node for node in flat if counters.isdisjoint(node.inputs)]
