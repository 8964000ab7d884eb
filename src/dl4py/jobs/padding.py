"""Finds what marks the padding of sequences, and whether a model heeds it."""

from typing import Any

import numpy as np

from dl4py.compiler.simplify.planner import plan
from dl4py.errors import ConfigurationError, Dl4pyError, option
from dl4py.jobs.labelled import LabelledData
from dl4py.jobs.messages import note
from dl4py.jobs.models import AnyModel
from dl4py.nn.assembly import Assembly
from dl4py.nn.grafting import filled
from dl4py.nn.network import Network
from dl4py.pipeline.sequences import answers_channels_last
from dl4py.samediff import SameDiff
from dl4py.samediff.batches import placeholders_of

_ZERO_AT_PADDING = "attention_mask", "input_mask"
_STEPS, _LONG = 8, 96


def heeds_masks(model: AnyModel, data: LabelledData) -> bool:
    """Whether the shortest sequence gets the same answer padded and masked as it gets alone."""
    if not model._layer_types():  # a graph takes none
        return False
    shortest = data.take(data.features_mask.sum(1).argmin(keepdims=True))
    table: Any = shortest.data
    try:
        alone, padded = model.output(shortest.batches(1)), model.output(table)
    except Dl4pyError:  # the model refuses masks, or so short a sequence
        return False
    if padded.ndim == 3:
        axis = 1 if answers_channels_last(model, table) else 2
        padded = padded.take(range(alone.shape[axis]), axis)
    return np.allclose(alone, padded, rtol=1e-4, atol=1e-6)


def lost_mask(network: Network, cut: str, is_padded: bool) -> str | None:
    """The last layer with the mask that the sequence `cut` lacks, as Keras's Conv1D ends it."""
    types, configuration = network._layer_types(), network._configuration
    masks = {name: 2 for name in network.inputs if is_padded and types[name].rank == 3}
    if types[cut].rank != 3 or (assembly := Assembly(configuration, masks)).signal(cut).mask:
        return None
    earlier = {*network.inputs, *configuration.ancestors(cut)}
    masked = [x for x in types if x in earlier and types[x].rank == 3 and assembly.signal(x).mask]
    if not masked:
        return None
    graph = network._graph
    feeds = {name: filled(graph[name].type, 2, _LONG) for name in network.inputs}
    results = plan(graph, feeds, names := [masked[-1], cut], training=False).result_types
    before, after = (
        x.sizes[2 - types[y].channels_last] for x, y in zip(results, names, strict=True)
    )
    if before != after:
        raise ConfigurationError(
            f"the mask of the padding ends at {masked[-1]!r}, and {cut!r} has other steps, so it "
            f"cannot be averaged without them. Choose a {option('cut')} at that layer, or after "
            "the model's own pooling"
        )
    return masked[-1]


def padding_mask(model: SameDiff, tokens: str, time_axis: int) -> tuple[str, bool] | None:
    """The input, and its value at the padding: PyTorch's masks are True there, and others 0."""
    types = {x: model._graph[x].type for x in placeholders_of(model._graph, [tokens])}
    masks = [x for x, type in types.items() if "mask" in x.lower() or type.dtype == "bool"]
    masks = [x for x in masks if len(types[x].dims or ()) == 2 and len(types) > 1]
    for mask in sorted(masks, key=lambda x: x not in _ZERO_AT_PADDING):
        if (padding := _tried(model, tokens, time_axis, mask, masks)) is not None:
            return mask, padding
        if mask in _ZERO_AT_PADDING:
            return mask, False
    for mask in masks:
        advice = (
            f"Choose a {option('cut')} after the model's own pooling, or export it with an input "
            "named attention_mask that is 1 at real tokens and 0 at the padding"
        )
        doubt = f"a trial does not show which value of the input {mask!r} marks padding"
        if "pad" in mask.lower():
            raise ConfigurationError(f"{doubt}, so {tokens!r} cannot be averaged. {advice}")
        note(f"{doubt}, so the head averages all steps of {tokens!r}. {advice}", stacklevel=5)
    return None


def _tried(model: SameDiff, tokens: str, axis: int, mask: str, masks: list[str]) -> bool | None:
    """The one value under which the other inputs have no effect on the remaining tokens."""
    graph, rng = model._graph, np.random.default_rng(0)
    batch, steps = filled(graph[mask].type, 2, _STEPS).sizes
    types = {x: filled(graph[x].type, batch, steps) for x in placeholders_of(graph, [tokens])}

    def hides(padded: np.ndarray, padding: bool) -> bool:
        runs: list[dict[str, np.ndarray]] = [{}, {}]
        for name, type in types.items():
            # 0 and 1 are the ids that any table has.
            x = rng.normal(size=type.sizes) if type.is_float else rng.integers(2, size=type.sizes)
            if name in masks:
                x = np.broadcast_to(padded == padding, x.shape) if name == mask else x * 0 + 1
            changed = x.copy()
            if name not in masks and x.shape[axis : axis + 1] == (steps,):
                np.moveaxis(changed, axis, 0)[padded] = 1 - np.moveaxis(x, axis, 0)[padded]
            elif name not in masks and x.shape[1:2] == (steps,):
                changed[:, padded] = 1 - x[:, padded]
            runs[0][name], runs[1][name] = x.astype(type.dtype), changed.astype(type.dtype)
        a, b = (np.moveaxis(model.output(x, [tokens])[tokens], axis, 0) for x in runs)
        return len(a) == steps and np.allclose(a[~padded], b[~padded], atol=1e-6)

    # Some models need the padding at the end. A causal one ignores the end under either value.
    for padded in np.arange(steps) >= steps // 2, np.arange(steps) % 2 == 1:
        try:
            found = [padding for padding in (False, True) if hides(padded, padding)]
        except Dl4pyError:  # the model refuses made-up data
            return None
        if len(found) == 1:
            return found[0]
    return None
