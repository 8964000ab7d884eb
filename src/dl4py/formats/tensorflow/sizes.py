"""Holds a GraphDef against the limits before its nodes are read, which takes far longer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from dl4py import limits
from dl4py.formats.importing.sizes import Outline, check_inlined
from dl4py.formats.tensorflow import protos
from dl4py.formats.tensorflow.dataflow import KINDS
from dl4py.formats.tensorflow.functions import FUNCTIONAL

_OUTPUT_COUNTS = ("num", "num_split", "num_partitions", "num_outs")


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
            op, attributes = node.op, node.attr
            times = 1 if op in KINDS else limits.LOOP_READS ** depths.get(node.name, 0)
            outputs = [abs(attributes[key].i) for key in attributes if key in _OUTPUT_COUNTS]
            count += times * (1 + sum(outputs))
            if op in library:
                calls[op] += times
            elif op in FUNCTIONAL:
                for called in _functions(attributes.values()):
                    calls[called] += times * (limits.LOOP_READS if op.endswith("While") else 1)
        size = sum(map(protos.declared_bytes, _tensors(nodes)))
        return Outline(count, [pair for pair in calls.items() if pair[0] in library], size)

    check_inlined(None, outline, "functions")


def _tensors(nodes: Iterable[Any]) -> Iterator[Any]:
    return (x.attr["value"].tensor for x in nodes if x.op == "Const" and "value" in x.attr)


def _functions(attributes: Iterable[Any]) -> Iterator[str]:
    for value in attributes:
        yield from (x.name for x in (value.func, *value.list.func) if x.name)


def _loop_depths(nodes: Sequence[Any]) -> dict[str, int]:
    """How many of TensorFlow 1's loops lie around each node."""
    kinds = {x.name: KINDS.get(x.op.removeprefix("Ref")) for x in nodes}
    if "enter" not in kinds.values():
        return {}
    sources = {}
    for node in nodes:
        names = (x.removeprefix("^").partition(":")[0] for x in node.input)
        sources[node.name] = [x for x in names if x in kinds and kinds[x] != "next_iteration"]
    depths: dict[str, int] = {}
    with suppress(CycleError):  # which is reported when the nodes are read
        for name in TopologicalSorter(sources).static_order():
            around = max((depths[x] for x in sources[name]), default=0)
            depths[name] = max(around + (kinds[name] == "enter") - (kinds[name] == "exit"), 0)
    limits.check("nesting", max(depths.values(), default=0), "the depth of its loops")
    return depths
