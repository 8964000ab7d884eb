"""Sequences that run in pieces, with the recurrent state carried from each to the next."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from dl4py.errors import DataError, ShapeError, UnsupportedError
from dl4py.nn.assembly import Assembly, labels_name
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import Layer, Wrapper
from dl4py.nn.layers.bidirectional import (
    Bidirectional,
    GravesBidirectionalLSTM,
    KerasBidirectional,
    Stepping,
)
from dl4py.nn.runner import Call, Runner
from dl4py.nn.scope import CARRIED_IN, CARRIED_OUT
from dl4py.ops.record import Array
from dl4py.runtime import Gradients, Part, to_numpy
from dl4py.tensors import to_tensor

_NEXT_STEP = "/next_step"


def truncated_bptt(
    runner: Runner, whole: Call, length: int, carried: Mapping[str, Tensor], part: Part
) -> Iterator[Gradients]:
    """One iteration for each piece. State passes on to the next piece; its gradient does not.

    A piece's `outputs` are the `carried` with which the next would start. The last has none.
    """
    assembly = runner.assembly
    types = dict(assembly.configuration.inputs)
    for name, objective in assembly.objectives.items():
        types[labels_name(name)] = types[name] = objective.logits.type
    axes = {name: _time_axis(type) for name, type in types.items() if type.rank == 3}
    if axes.keys().isdisjoint(assembly.objectives):
        raise UnsupportedError("truncated BPTT needs labels for each time step. Unset tbptt_length")
    timed = {name: x.shape[axes[name]] for name, x in whole.feeds.items() if name in axes}
    if len(set(timed.values())) > 1:
        raise DataError(f"truncated BPTT needs sequences of one length, found {timed}")
    steps = max(timed.values())
    if timed.keys().isdisjoint(assembly.configuration.inputs):  # indices, for an embedding
        axes |= {name: 1 for name, x in whole.feeds.items() if x.shape[1:] == (steps,)}

    def piece(name: str, array: Array, start: int) -> Array:
        if name not in axes:
            return array
        axis = axes[name] if array.ndim == 3 else 1
        return array[(slice(None),) * axis + (slice(start, start + length),)]

    state = {name: to_numpy(x) for name, x in carried.items()}
    if not 0 <= (first := int(state.pop(_NEXT_STEP, 0))) < steps:  # these are other sequences
        first, state = 0, {}
    for start in range(first, steps, length):
        feeds = {name: piece(name, x, start) for name, x in whole.feeds.items()}
        masks = {name: piece(name, x, start) for name, x in whole.masks.items()}
        call = Call(feeds | state, masks, True)
        found = runner.gradients(call, assembly.scores, _carried(assembly), part=part)
        state = _next_state(found.outputs)
        following = state | {_NEXT_STEP: np.array(end)} if (end := start + length) < steps else {}
        yield found._replace(outputs={k: to_tensor(x, "float64") for k, x in following.items()})
        del found  # its memory serves the next piece


def time_step(
    runner: Runner, call: Call, state: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The outputs and the next state. Rows stand for a single step, and then give rows."""
    assembly, feeds = runner.assembly, dict(call.feeds)
    configuration = assembly.configuration
    for name, vertex in configuration.vertices.items():
        if _is_bidirectional(vertex.layer):
            raise UnsupportedError(f"layer {name!r} reads ahead, so it cannot go step by step")
    single_step = False
    for name, type in configuration.inputs.items():
        if name in feeds and type.rank == 3 and feeds[name].ndim == 2:
            feeds[name], single_step = np.expand_dims(feeds[name], _time_axis(type)), True
    for earlier in state.values():
        if len(earlier) != (count := len(next(iter(feeds.values())))):
            raise ShapeError(
                f"the stored state is for {len(earlier)} examples, found {count}. "
                "Call rnn_clear_previous_state() before starting other sequences"
            )
    carried = _carried(assembly)
    found = runner.run(
        Call(feeds | dict(state), call.masks, True), [*configuration.outputs, *carried]
    )
    outputs = {name: to_numpy(found[name]) for name in configuration.outputs}
    for name, output in outputs.items():
        if single_step and output.ndim == 3:
            outputs[name] = output.take(-1, _time_axis(assembly.types[name].output))
    return outputs, _next_state({name: found[name] for name in carried})


def _time_axis(type: InputType) -> int:
    return 1 if type.channels_last else 2


def _carried(assembly: Assembly) -> list[str]:
    return [name for name in assembly.graph.values if name.endswith(CARRIED_OUT)]


def _next_state(outputs: Mapping[str, Any]) -> dict[str, Array]:
    return {name.removesuffix(CARRIED_OUT) + CARRIED_IN: to_numpy(x) for name, x in outputs.items()}


def _is_bidirectional(layer: Layer) -> bool:
    if isinstance(layer, Bidirectional | GravesBidirectionalLSTM | KerasBidirectional):
        return True
    if isinstance(layer, Stepping) and layer.go_backwards:
        return True
    return isinstance(layer, Wrapper) and _is_bidirectional(layer.layer)
