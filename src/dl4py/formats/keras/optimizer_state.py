"""Where a stored optimizer stands: its step, and its slots for each trainable weight."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from dl4py.formats.keras.calls import Call
from dl4py.formats.keras.optimizers import Optimizer
from dl4py.formats.keras.stored import OPTIMIZER_ARRAYS, WEIGHTS, Json, Origin, leaves
from dl4py.formats.keras.weights_by_name import weight_counts
from dl4py.ops.record import Array
from dl4py.train.keras_updaters import KerasRmsProp

_SLOTS_IN_PAIRS = ("Adam", "AdamW", "Adamax", "Nadam", "Adadelta")
_IN_MODEL_ORDER = (2, 1)  # earlier versions sort the weights by name


class OptimizerState(NamedTuple):
    iteration: int
    slots: Mapping[int, list[list[Array]]]
    """By the id of a layer's "config": for each of the updater's arrays, a stand-in for the
    layer's weights, which its import rule rearranges as it does those."""


_FRESH = OptimizerState(0, {})


def state_of(
    model: Json, calls: Iterable[Call], optimizer: Optimizer | None, origin: Origin
) -> OptimizerState:
    arrays = model.get(OPTIMIZER_ARRAYS)
    if not (arrays and optimizer and optimizer.updater) or origin.version < _IN_MODEL_ORDER:
        return _FRESH
    # The step comes first, and may be followed by the rate or by Nadam's product of momenta.
    scalars = [*takewhile(lambda x: not x.ndim, arrays[:2])]
    if scalars and not scalars[0]:
        return _FRESH
    layers = _trained_layers(model, calls)
    shapes = [x.shape for config, count in layers for x in config[WEIGHTS][:count]]
    for start in range(len(scalars), -1, -1):  # a weight may be a scalar too
        if (slots := _slots(arrays[start:], shapes, optimizer)) is not None:
            return OptimizerState(int(arrays[0]) if start else 0, _by_layer(slots, layers))
    warnings.warn(
        "the optimizer's state is for other weights than the trainable ones, so it starts afresh, "
        "as it would in Keras",
        stacklevel=2,
    )
    return _FRESH


def _by_layer(
    slots: list[Sequence[Array]], layers: list[tuple[Json, int]]
) -> dict[int, list[list[Array]]]:
    rests = [*map(iter, slots)]
    return {
        id(config): [[*islice(rest, count), *config[WEIGHTS][count:]] for rest in rests]
        for config, count in layers
    }


def _trained_layers(model: Json, calls: Iterable[Call]) -> list[tuple[Json, int]]:
    """In Keras's order: the "config" of each, and how many of its first weights are trained."""
    frozen = {id(next(leaves(call.layer))["config"]) for call in calls if call.frozen}
    found = {}
    for leaf in leaves(model):
        weights = (config := leaf["config"]).get(WEIGHTS)
        if weights and id(config) not in frozen and config.get("trainable", True):
            trained, untrained = weight_counts(leaf)
            found[id(config)] = config, trained if untrained else len(weights)
    return [*found.values()]


def _slots(
    arrays: Sequence[Array], shapes: list[tuple[int, ...]], optimizer: Optimizer
) -> list[Sequence[Array]] | None:
    """One list for each of the updater's arrays, in its order; None if the shapes do not fit."""
    updater, size = optimizer.updater, len(shapes)
    assert updater
    count = len(updater._initial_state)
    lacks_velocity = isinstance(updater, KerasRmsProp) and updater.centered and not updater.momentum
    count -= lacks_velocity
    slots = [arrays[i * size : (i + 1) * size] for i in range(count)]
    if optimizer.kind in _SLOTS_IN_PAIRS and not optimizer.is_legacy:
        slots[:2] = arrays[: 2 * size : 2], arrays[1 : 2 * size : 2]
    has_others = count and any(x.size > 1 for x in arrays[count * size :])
    if has_others or any([x.shape for x in slot] != shapes for slot in slots):
        return None
    if lacks_velocity:
        slots.insert(1, [*map(np.zeros_like, slots[0])])
    if isinstance(updater, KerasRmsProp):  # Keras has the mean square first
        slots[:2] = slots[:2][::-1]
    return slots
