"""Brings TensorFlow 1's control flow, and what freezing lowers to it, into the form of `frames`."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dl4py import limits
from dl4py.errors import FormatError
from dl4py.formats.flat_nodes import Kind
from dl4py.formats.tensorflow.nodes import Body, Node, Tensor

KINDS: dict[str, Kind] = {
    "Enter": "enter",
    "Merge": "merge",
    "Switch": "switch",
    "Exit": "exit",
    "NextIteration": "next_iteration",
    "LoopCond": "alias",
}


def normalize(body: Body) -> None:
    """Afterwards Switches have two sides, and Merges two inputs and one output."""
    for node in body.nodes.values():
        if node.op.removeprefix("Ref") in KINDS:
            node.op = node.op.removeprefix("Ref")
        if node.op == "Merge":  # its inputs come from a chain of branches
            limits.check("nesting", len(node.inputs) - 1, f"the depth that {node.name!r} merges")
    _replace_value_indices(body)
    for node in [x for x in body.nodes.values() if x.op == "Merge"]:
        _merge_in_pairs(body, node)
    origin = origins(body)
    for node in body.nodes.values():
        if node.op == "Switch" and len(node.inputs) == 2:
            node.inputs[1] = origin(node.inputs[1])  # Switches are grouped by this name
    _replace_wide_switches(body)
    _bypass_loops(body)


def origins(body: Body, past_controls: bool = False) -> Callable[[Tensor], Tensor]:
    """Gives the tensor that one is an Identity of. No chain is walked twice."""
    found: dict[Tensor, Tensor] = {}

    def origin(tensor: Tensor) -> Tensor:
        walked = []
        while tensor not in found:  # which also ends a cycle: that is reported later
            walked.append(found.setdefault(tensor, tensor))
            node = body.nodes[tensor.node]
            if node.op == "Identity" and len(node.inputs) == 1:
                tensor = node.inputs[0] if past_controls or not node.after else tensor
        found.update(dict.fromkeys(walked, found[tensor]))
        return found[tensor]

    return origin


def _add(body: Body, name: str, op: str, *inputs: Tensor, **fields: Any) -> Tensor:
    """A node that the file does not have. No name of the file's has a "#"."""
    body.nodes.setdefault(name, Node(name, op, [*inputs], **fields))
    return Tensor(name)


def _integer(body: Body, name: str, value: int, beside: Tensor) -> Tensor:
    """A constant in the loop or the branch of a tensor."""
    pivot = _add(body, f"{name}/pivot", "Identity", beside)
    attributes = {"value": np.array(value, "int32")}
    return _add(body, name, "Const", after=[pivot.node], attributes=attributes)


def _replace(body: Body, replacement: Callable[[Tensor], Tensor]) -> None:
    for node in list(body.nodes.values()):
        node.inputs = [*map(replacement, node.inputs)]
    body.results = [*map(replacement, body.results)]


def _replace_value_indices(body: Body) -> None:
    """A Merge's second output tells which input it took."""

    @cache
    def replacement(tensor: Tensor) -> Tensor:
        if tensor.position != 1 or (merge := body.nodes[tensor.node]).op != "Merge":
            return tensor
        indices = (_integer(body, f"{merge.name}#{i}", i, x) for i, x in enumerate(merge.inputs))
        return _add(body, f"{merge.name}#index", "Merge", *indices)

    _replace(body, replacement)


def _merge_in_pairs(body: Body, merge: Node) -> None:
    if len(merge.inputs) == 1:
        merge.op = "Identity"
    while len(merge.inputs) > 2:
        name = f"{merge.name}#from_{len(merge.inputs) - 2}"
        merge.inputs[-2:] = [_add(body, name, "Merge", *merge.inputs[-2:])]


def _replace_wide_switches(body: Body) -> None:
    """A lowered Case has a Switch with many sides. It becomes a chain of plain ones."""
    sides, origin = dict[Tensor, Tensor](), origins(body)
    for node in [x for x in body.nodes.values() if x.op == "_SwitchN"]:
        count = node.attributes.get("num_outs")
        if len(node.inputs) != 2 or not isinstance(count, int) or not 0 < count <= len(body.nodes):
            raise FormatError(f"node {node.name!r} needs two inputs and a fitting num_outs")
        rest, index = node.inputs[0], origin(node.inputs[1])
        for side in range(count - 1):
            stem = f"{index.node}#{index.position}"
            number = _integer(body, f"{stem}/{side}", side, index)
            predicate = _add(body, f"{stem}/is_{side}", "Equal", index, number)
            rest = _add(body, f"{node.name}#{side}", "Switch", rest, predicate, after=node.after)
            sides[Tensor(node.name, side)] = Tensor(rest.node, 1)
        sides[Tensor(node.name, count - 1)] = rest
        body.nodes[node.name] = Node(node.name, "NoOp")
    _replace(body, lambda tensor: sides.get(tensor, tensor))


def _bypass_loops(body: Body) -> None:
    """A variable that never changes, such as a weight, is to be read from outside its loop.

    `frames` does so if it goes from its Switch straight to its NextIteration, and has no Exit.
    """
    nodes, starts, origin = body.nodes, dict[Tensor, Tensor](), origins(body, past_controls=True)
    for merge in (x for x in nodes.values() if x.op == "Merge"):
        sources = {nodes[x.node].op: nodes[x.node] for x in merge.inputs if nodes[x.node].inputs}
        if sources.keys() == {"Enter", "NextIteration"}:
            step = sources["NextIteration"]
            switch = nodes[(passed := origin(step.inputs[0])).node]
            is_unchanged = passed.position == 1 and Tensor(merge.name) in switch.inputs
            if switch.op == "Switch" and is_unchanged:
                step.inputs[0], starts[Tensor(switch.name)] = passed, sources["Enter"].inputs[0]
    exits = [x for x in nodes.values() if x.op == "Exit" and len(x.inputs) == 1]

    def predicate(exit: Node) -> tuple[Tensor, ...]:
        return tuple(nodes[exit.inputs[0].node].inputs[1:])

    still_ended = {predicate(x) for x in exits if x.inputs[0] not in starts}
    for exit in exits:
        if exit.inputs[0] in starts and predicate(exit) in still_ended:
            exit.op, exit.inputs = "Identity", [starts[exit.inputs[0]]]
