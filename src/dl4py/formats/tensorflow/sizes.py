"""Holds a GraphDef against the limits before its nodes are read, which takes far longer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dl4py import limits
from dl4py.formats.importing.sizes import Outline, check_inlined
from dl4py.formats.tensorflow import protos
from dl4py.formats.tensorflow.dataflow import KINDS
from dl4py.formats.tensorflow.functions import FUNCTIONAL

_OUTPUT_COUNTS = {
    "Unpack": "num",
    "Split": "num_split",
    "SplitV": "num_split",
    "DynamicPartition": "num_partitions",
    "_SwitchN": "num_outs",
}
_DEPTH_STEPS = {"Enter": 1, "RefEnter": 1, "Exit": -1, "RefExit": -1}
_BACK_EDGES = ("NextIteration", "RefNextIteration")


def check_size(graph: Any) -> None:
    library = {x.signature.name: x for x in graph.library.function}
    stored = [graph.node, *(x.node_def for x in graph.library.function)]
    limits.check("nodes", sum(map(len, stored)), "the number of nodes")
    filled = sum(protos.padding_bytes(x) for nodes in stored for x in _tensors(nodes))
    limits.check("extra_bytes", filled, "the size of its filled tensors")

    def outline(function: str | None) -> Outline[str | None]:
        nodes = graph.node if function is None else library[function].node_def
        count = 0 if function is None else len(library[function].signature.input_arg)
        calls, depths = Counter[str](), _loop_depths(nodes)
        for node in nodes:
            op = node.op
            times = 1 if op in KINDS else limits.LOOP_READS ** depths.get(node.name, 0)
            count += times
            if op in library:
                calls[op] += times
            elif op in FUNCTIONAL:
                for called in _functions(node.attr.values()):
                    calls[called] += times * (limits.LOOP_READS if op.endswith("While") else 1)
            elif op in _OUTPUT_COUNTS and _OUTPUT_COUNTS[op] in node.attr:
                count += times * abs(node.attr[_OUTPUT_COUNTS[op]].i)
        size = 0 if function is None else sum(map(protos.declared_bytes, _tensors(nodes)))
        return Outline(count, [pair for pair in calls.items() if pair[0] in library], size)

    check_inlined(None, outline, "functions")


def _tensors(nodes: Iterable[Any]) -> Iterator[Any]:
    return (x.attr["value"].tensor for x in nodes if x.op == "Const" and "value" in x.attr)


def _functions(attributes: Iterable[Any]) -> Iterator[str]:
    for value in attributes:
        yield from (x.name for x in (value.func, *value.list.func) if x.name)


def _loop_depths(nodes: Sequence[Any]) -> dict[str, int]:
    """How many of TensorFlow 1's loops lie around each node."""
    steps = {x.name: _DEPTH_STEPS.get(x.op, 0) for x in nodes if x.op not in _BACK_EDGES}
    if 1 not in steps.values():
        return {}
    unread = {x.name: tuple(x.input[:]) for x in nodes if x.name in steps}
    depths: dict[str, int] = {}
    pending: list[tuple[str, list[str] | None]] = [(x, None) for x in reversed(unread)]
    while pending:
        name, sources = pending.pop()
        if sources is not None:  # a cycle counts as 0 here, and is reported when the nodes are read
            around = max([0, *[depths.get(x, 0) for x in sources]])
            depths[name] = max(around + steps[name], 0)
        elif name in unread:
            sources = [x.lstrip("^").partition(":")[0] for x in unread.pop(name)]
            pending += [(name, sources), *[(x, None) for x in sources if x in unread]]
    limits.check("nesting", max(depths.values()), "the depth of its loops")
    return depths
