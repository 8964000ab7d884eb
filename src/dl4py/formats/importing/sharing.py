"""Undoes what exporters do to shared weights: they merge equal ones, and copy tied ones.

Tensors that were trained apart are never equal. So a value that several layers read is really
shared, unless it is still the zeros or ones that it started as, or the bias of different weights.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from dl4py import limits
from dl4py.formats.importing.formulas import is_uniform
from dl4py.graph import Constant, Graph, Value
from dl4py.ops.record import Array
from dl4py.ops.shape import Transpose
from dl4py.train.roles import Use

Merging: TypeAlias = Literal["nothing", "uniform values", "biases too", "anything"]
"""Which different parameters may have become one constant of the graph."""

_KEYS = {"bias": "bias", "norm_shift": "bias", "statistic": "statistic"}


def by_value(uses: Iterable[Use]) -> dict[Value, list[Use]]:
    found = defaultdict(list)
    for use in uses:
        found[use.edge.value].append(use)
    return found


def untie(uses: Sequence[Use], merging: Merging) -> None:
    """Gives each layer a constant of its own, where several read one by accident."""
    shared = {value: own for value, own in by_value(uses).items() if len(own) > 1}
    # Biases come last, as they go by their weights.
    for value in sorted(shared, key=lambda x: any(use.weight for use in shared[x])):
        own, layers = shared[value], defaultdict[Hashable, list[Use]](list)
        is_bias = merging == "biases too" and all(use.weight for use in own)
        if merging == "anything" or is_bias or is_uniform(array_of(value)):
            for use in own:
                layers[_layer(use)].append(use)
            _, *others = sorted(layers.values(), key=lambda x: _claim(x[0]), reverse=True)
            for group in others:
                _give_a_copy(value, group)
    for graph in {value.graph for value in shared}:
        graph.nodes.sort(key=lambda node: bool(node.inputs))  # the copies came last


def tie_embeddings(uses: Sequence[Use], graph: Graph) -> list[Use]:
    """Makes an output layer read the table that it holds a copy of. Returns the remaining uses."""
    stored = {
        value: {use.role for use in own}
        for value, own in by_value(uses).items()
        if value.graph is graph and value.rank == 2 and not is_uniform(array_of(value))
    }
    tables = {_fingerprint(array_of(x)): x for x, roles in stored.items() if "embedding" in roles}
    copies = set()
    for value in (x for x, roles in stored.items() if tables and roles == {"weight"}):
        for order in (0, 1), (1, 0):
            array = array_of(value).transpose(order)
            if (table := tables.get(_fingerprint(array))) and np.array_equal(
                array, array_of(table)
            ):
                value.producer.op, value.producer.inputs = Transpose(order), (table,)
                copies.add(value.producer)
                break
    if copies:
        graph.nodes.sort(key=lambda node: 1 if node in copies else 2 * bool(node.inputs))
    return [use for use in uses if use.edge.value.producer not in copies]


def _layer(use: Use) -> Hashable:
    """The same for every call of one layer."""
    if use.weight:
        return use.weight.edge.value
    return use.role, use.consumer.origin.scope or use.consumer.origin


def _claim(use: Use) -> tuple[bool, bool]:
    """The layer with the best claim keeps the constant, and so its name."""
    return (
        use.consumer.origin.scope == use.edge.value.producer.origin.scope,
        use.role != "statistic",
    )


def _give_a_copy(value: Value, uses: Sequence[Use]) -> None:
    graph, array, first = value.graph, array_of(value), uses[0]
    limits.spend("extra_bytes", array.nbytes, f"a copy of {value.name!r} for each of its layers")
    scope = first.consumer.origin.scope
    name = f"{scope}.{_KEYS.get(first.role, 'weight')}" if scope else value.name
    name = graph.free_name(name)
    with graph.scope("~", replace(value.producer.origin, name=name, scope=scope)):
        copy = graph.rename(graph.constant(array), name)
    for node, position in (use.edge for use in uses):
        node.inputs = (*node.inputs[:position], copy, *node.inputs[position + 1 :])


def array_of(constant: Value) -> Array:
    assert isinstance(constant.producer.op, Constant)
    return constant.producer.op.array


def _fingerprint(matrix: Array) -> Hashable:
    """Equal for equal matrices, and cheap."""
    return matrix.dtype, matrix.shape, matrix[-1].tobytes(), matrix[:, -1].tobytes()
