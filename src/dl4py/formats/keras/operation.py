"""Vertices that compute on arrays as Keras lays them out: `keras.ops` and TensorFlow's ops."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.formats.keras import functions
from dl4py.formats.keras.nodes import Tensor, mapped, tensors
from dl4py.formats.keras.stored import Json
from dl4py.graph import Value
from dl4py.nn.layers.vertices import AnyLayoutVertex
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal

_INPUT = "__input__"


@dataclass(frozen=True, kw_only=True)
class ArrayVertex(AnyLayoutVertex):
    arguments: str
    """JSON of the positional and the named ones, in which markers stand for the inputs."""

    takes_integers = True
    any_layouts = True

    def compute(self, *inputs: Value) -> Any:
        raise NotImplementedError

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        results = self.compute(*(x.to_array() for x in inputs))
        arrays = list(results) if isinstance(results, list | tuple) else [results]
        if not arrays or not all(isinstance(array, Value) for array in arrays):
            raise ConfigurationError(f"expected its function to give a value, found {results!r}")
        first, *others = (_signal(array, inputs[0]) for array in arrays)
        scope.further_outputs.extend(others)
        return first


def _signal(array: Value, source: Signal) -> Signal:
    """An array of the input's shape keeps its layout, and so need not be moved."""
    keeps_layout = array.shape[1:] == source.to_array().shape[1:]
    return Signal.from_array(array, source.channels_last if keeps_layout else None)


@dataclass(frozen=True, kw_only=True)
class Operation(ArrayVertex):
    function: str
    """Such as "keras.ops.Mean", "tf.math.reduce_mean" or, for a graph's node, "tf.raw_ops.Mean"."""

    def compute(self, *inputs: Value) -> Any:
        return functions.call(self.function, *with_inputs(self.arguments, inputs))


def as_data(args: list[Any], kwargs: Json) -> tuple[str, list[Tensor]]:
    """The arguments as an ArrayVertex holds them, and its inputs."""
    inputs = list(dict.fromkeys(tensors([args, kwargs])))
    if not inputs:
        raise UnsupportedError("on constants alone")
    return json.dumps(mapped([args, kwargs], lambda x: {_INPUT: inputs.index(x)})), inputs


def with_inputs(arguments: str, inputs: Sequence[Value]) -> tuple[list[Any], Json]:
    def decoded(stored: Json) -> Any:
        match stored:
            case {"__input__": index}:
                return inputs[index]
            case {"class_name": "__numpy__" | "__tensor__", "config": config}:
                return np.array(config["value"], config["dtype"])
            case {"class_name": "__slice__", "config": bounds}:
                return bounds
            case {"class_name": "__ellipsis__"}:
                return ...
            case {"start": start, "stop": stop, "step": step} if len(stored) == 3:
                return slice(start, stop, step)
        return stored

    args, kwargs = json.loads(arguments, object_hook=decoded)
    return args, kwargs
