"""Gives a graph's inputs other shapes, and frees a batch size that an export pinned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.errors import Dl4pyError, ShapeError, UnsupportedError, located, unknown_name
from dl4py.graph import Graph, Type
from dl4py.graph.copying import with_input_types
from dl4py.ops.record import Array
from dl4py.runtime import Executor, to_numpy
from dl4py.runtime.feeds import trial_array
from dl4py.samediff.builder import checked_shape
from dl4py.samediff.free_batch import with_free_batch

if TYPE_CHECKING:
    from dl4py.samediff.trainable import TrainableGraph

_LAST_NODES = 16  # enough to see behind an argmax or a saturated softmax


def set_input_shapes(sd: TrainableGraph, given: Mapping[str, Sequence[int | None]]) -> None:
    shapes, pinned = {}, {}
    for key, shape in given.items():
        if key not in sd or sd[key].kind != "placeholder":
            raise unknown_name("input", key, sd.inputs)
        name, old = sd[key].name, sd[key].shape
        new = shapes[name] = checked_shape(name, shape)
        if old is not None and len(old) != len(new):
            raise ShapeError(f"input {name!r} is {sd._graph[name].type}, found the shape {new}")
        if old and old[0] is not None and new[0] != old[0]:
            pinned[name] = (None, *old[1:])
    if pinned:
        try:
            original, sd._graph = sd._graph, with_free_batch(sd._graph, list(pinned))
            _retype(sd, pinned)
            _check_examples_stay_apart(sd, original, list(pinned))
        except Dl4pyError as error:
            raise UnsupportedError(
                f"the batch size cannot be freed: {error}. Export the model with a free one"
            ) from None
    _retype(sd, shapes)
    sd._edited()


def _retype(sd: TrainableGraph, shapes: Mapping[str, tuple[int | None, ...]]) -> None:
    types = {name: Type(sd._graph[name].dtype, shape) for name, shape in shapes.items()}
    with located("with these input_shapes"):
        sd._graph = with_input_types(sd._graph, types)


def _check_examples_stay_apart(sd: TrainableGraph, original: Graph, freed: Sequence[str]) -> None:
    """A batch of two must give what its halves give alone, or some pinned size was missed."""
    rng, graph = np.random.default_rng(0), sd._graph
    first = {name: trial_array(original[name].type, rng) for name in sd.inputs}
    second = first | {name: trial_array(original[name].type, rng) for name in freed}
    outputs = [name for name in sd.outputs if name not in sd.loss_variables]
    nodes = needed_nodes(graph, [graph[name] for name in outputs])
    last = [x.name for node in nodes[-_LAST_NODES:] for x in node.outputs if x.type.is_float]
    stored = copy(sd._variables)
    stored.precision = "float32"  # or rounding would pass for mixing
    pinned, free = Executor(original, stored), Executor(graph, stored)

    def beside_first(half: Mapping[str, Array]) -> dict[str, Array]:
        feeds = first | {name: np.concatenate([first[name], half[name]]) for name in freed}
        found = free.run(feeds, [*dict.fromkeys(outputs + last)])
        return {name: to_numpy(found[name]) for name in found if graph[name].type.is_tensor}

    apart, together = [pinned.run(x, outputs) for x in (first, second)], beside_first(second)
    mixed = [
        name
        for name in outputs
        if name in together and not _joins(together[name], [to_numpy(x[name]) for x in apart])
    ]
    # Rounding hides a slight mixing above. But with equal shapes, the first half must not change.
    if not any(node.op.label.startswith("DynamicQuantize") for node in nodes):  # one range for all
        twice = beside_first(first)
        mixed += [name for name in last if _mostly_differ(together[name], twice[name])]
    if mixed:
        raise UnsupportedError(
            f"in {mixed[0]!r}, the examples of a larger batch would affect each other"
        )


def _joins(whole: Array, parts: Sequence[Array]) -> bool:
    if whole.ndim != parts[0].ndim:  # a squeeze took the batch axis too
        return whole.shape == (2, *parts[0].shape) and _joins(whole, [x[None] for x in parts])
    grown = [axis for axis, size in enumerate(parts[0].shape) if size != whole.shape[axis]]
    try:
        expected = (np.concatenate(parts, grown[0]) if grown else parts[0]).astype(float)
    except ValueError:  # the data decides the shape
        return False
    noise = 1e-2 * np.nanmax(np.abs(expected), initial=0)
    return whole.shape == expected.shape and not (np.abs(whole - expected) > noise).any()


def _mostly_differ(a: Array, b: Array) -> bool:
    if a.shape != b.shape:
        return False
    return bool((~np.isclose(a, b, rtol=1e-6, atol=0, equal_nan=True)).sum() > a.size / 2)
