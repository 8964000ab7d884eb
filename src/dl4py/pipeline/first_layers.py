"""What a model's graph shows of the images that it was built for: their size and their range."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from dl4py.compiler.simplify.planner import plan
from dl4py.data.arrays import Array
from dl4py.errors import DataError, Dl4pyError
from dl4py.graph import Function, Node, Type, Value
from dl4py.graph.walks import ancestry, descendants
from dl4py.ops.resampling import Resampling
from dl4py.pipeline.interface import ModelInterface
from dl4py.runtime import Executor
from dl4py.tensors import to_numpy

USUAL_SIDE = 224

_MOVES = {"Identity", "EnsureShape", "Cast", "Transpose", "Reshape", "Unsqueeze"}
_MOVES |= {"Gather", "Slice", "Split", "Concat", "Resize"}
_AFFINE = {"add", "sub", "mul", "div", "BatchNorm"}
_MEANS = 16, 240
"""A mean in this range is subtracted only from pixels in 0…255."""
_LEAST_MEAN_IN_DEVIATIONS = 0.9
_LONGEST_SIDE, _LONGEST_STRIDE = 4096, 64


@dataclass(frozen=True)
class ImageInput:
    model: ModelInterface
    name: str
    sides: tuple[int | None, int | None]
    """The height and the width, where they are fixed."""
    channels: int
    channels_last: bool

    @property
    def dtype(self) -> str:
        return self.model._graph[self.name].dtype

    def check(self, height: int, width: int) -> None:
        """Raise what running on images of this size would."""
        if self.sides[0] not in (None, height) or self.sides[1] not in (None, width):
            sides = " × ".join(str(side or "any") for side in self.sides)
            raise DataError(f"the model takes images of {sides} pixels, and no others")
        if None in self.sides:
            self._plan(height, width, self.model._prediction_outputs())

    def planned(self, height: int, width: int, results: Sequence[str] = ()) -> Function | None:
        """A plan has the same ops for every framework, and all sizes. None if those do not fit."""
        try:
            return self._plan(height, width, results or self.model._prediction_outputs())
        except Dl4pyError:
            return None

    def fits_first_convolution(self) -> bool:
        """Whether the first convolution takes these channels."""
        graph = self.model._graph
        fed = descendants(graph.nodes, [graph[self.name]])
        for node in graph.nodes:
            weights = (x for x in node.inputs if x and x not in fed and x.type.is_float)
            if fed.intersection(node.inputs) and any(len(x.type.dims or ()) == 4 for x in weights):
                return bool(self.planned(USUAL_SIDE, USUAL_SIDE, [node.outputs[0].name]))
        return False

    def _plan(self, height: int, width: int, results: Sequence[str]) -> Function:
        type = (graph := self.model._graph)[self.name].type
        batch, *example = type.dims or ()
        if len(example) == 3:  # or else it is flat, and so has all its sizes
            sizes = height, width, self.channels
            example = [*(sizes if self.channels_last else (sizes[2], *sizes[:2]))]
        feed = Type(type.dtype, (batch if isinstance(batch, int) else 1, *example))
        return plan(graph, {self.name: feed}, results, training=False, keep_sources=True)


def zero_of_raw_pixels(image: ImageInput, height: int, width: int) -> Array | None:
    """The colour that the first layers turn into 0, if they prove that pixels are in 0…255."""
    if not (planned := image.planned(height, width)):
        return None
    for most in None, 1:  # a norm may follow the scaling
        nodes, ends = _affine_start(planned, most)
        if not ends or not any(node.op.label in _AFFINE for node in nodes):
            return None
        if found := _zero_and_gain(image, planned, ends, height * width):
            zero, gain = found
            is_mean = ((_MEANS[0] < zero) & (zero < _MEANS[1])).all()
            # Colours that were centred by Caffe's means have a mean below their deviation.
            is_centred = image.channels == 3 and zero.min() * gain < _LEAST_MEAN_IN_DEVIATIONS
            is_unit = np.isclose(gain, 1 / 255, 0.03) and abs(zero).max() < 1
            if is_unit or (is_mean and not is_centred):
                return zero
    return None


def _zero_and_gain(
    image: ImageInput, planned: Function, ends: Sequence[str], area: int
) -> tuple[Array, float] | None:
    """Of the affine map from a colour to the values `ends`."""
    [name], [type] = planned.parameters, planned.parameter_types
    start = plan(planned.graph, {name: type}, ends, training=False, optimize=False)
    executor = Executor(start.graph, image.model._variables, optimize=False)

    def response(color: Array) -> Array:
        pixels = np.zeros((type.sizes[0], *_unfolded(image, area)), type.dtype)
        pixels += color.reshape(1, -1) if image.channels_last else color.reshape(-1, 1)
        found = executor.run({name: pixels.reshape(type.sizes)}, start.results)
        return np.concatenate([to_numpy(x).astype(float).ravel() for x in found.values()])

    black = response(np.zeros(image.channels))
    gains = np.stack([response(255 * x) - black for x in np.eye(image.channels)], axis=1) / 255
    if not np.isfinite(gains).all() or not (gain := abs(gains.sum(1)).max()):
        return None
    return np.linalg.lstsq(gains, -black)[0], gain


def _unfolded(image: ImageInput, pixels: int) -> tuple[int, int]:
    return (pixels, image.channels) if image.channels_last else (image.channels, pixels)


def resizing(image: ImageInput) -> tuple[tuple[int, int], dict[str, Any] | None] | None:
    """The size that the first layers give every image, and any settings that resize as they do."""
    found = []
    for side in 251, 317:  # primes, so that no factor makes one size of both
        planned = image.planned(side, side)
        nodes = _affine_start(planned)[0] if planned else []
        if not (node := next((x for x in nodes if x.op.label == "Resize"), None)):
            return None
        axes = zip(cast(Value, node.inputs[0]).shape, node.outputs[0].shape, strict=True)
        found.append([new for old, new in axes if old == side])
    match found[0], _as_settings(cast(Any, node).op.resampling):
        case [int(height), int(width)], settings if found[0] == found[1]:
            return (height, width), settings
    return None


def _as_settings(how: Resampling) -> dict[str, Any] | None:
    """Pillow's antialiased filters are these but for its rounding to bytes."""
    pillow = {"antialias": True, "rounded": True}
    match how.mode, how.coordinates, how.antialias:
        case "linear", "half_pixel" | "pytorch_half_pixel", bool(antialias):
            return {"antialias": antialias, "rounded": antialias}
        case "cubic", "half_pixel", True if how.cubic_coefficient == -0.5:
            return {"interpolation": "bicubic", **pillow}
        case "nearest", "tf_half_pixel_for_nn", _:
            return {"interpolation": "nearest", **pillow}
    return None


def _affine_start(planned: Function, most: int | None = None) -> tuple[list[Node], list[str]]:
    """The first nodes, which only move, scale and shift pixels, and what the rest reads of them.

    At `most` so many of them scale or shift.
    """
    graph, source = planned.graph, planned.graph[planned.parameters[0]]
    nodes = ancestry(graph, results := [graph[name] for name in planned.results])
    fed, pixels = descendants(nodes, [source]), {source}
    start, ends = list[Node](), dict[Value, None]()
    for node in nodes:
        operands = [x for x in node.inputs if x and x in fed]
        is_affine = node.op.label in _AFFINE and len(operands) == 1
        is_affine &= sum(x.op.label in _AFFINE for x in start) != most
        is_affine &= node.op.label in ("add", "sub", "mul") or operands == [*node.inputs[:1]]
        if operands and pixels.issuperset(operands) and (is_affine or node.op.label in _MOVES):
            start.append(node)
            pixels.update(node.outputs)
        else:
            ends |= dict.fromkeys(x for x in operands if x in pixels)
    return start, [x.name for x in ends or pixels.intersection(results)]


def fitting_sizes(image: ImageInput) -> tuple[range, range] | None:
    """The heights and widths that give a feature map the sizes which the model insists on.

    A DL4J file holds no input size, but it does hold that of the map which it flattens.
    """
    graph = image.model._graph
    for node in ancestry(graph, map(graph.__getitem__, image.model._prediction_outputs())):
        if node.op.label == "EnsureShape" and (x := node.inputs[0]) and len(x.type.dims or ()) == 4:
            wanted = node.outputs[0].shape
            axes = [i for i in (1, 2, 3) if isinstance(wanted[i], int) and wanted[i] != x.shape[i]]
            if len(axes) == 2:
                break
    else:
        return None

    @functools.cache
    def shape(side: int) -> Any:
        planned = image.planned(side, side, [x.name])
        return planned and planned.result_types[0].shape

    def sides(axis: int) -> range:
        def length(side: int) -> int:  # windows that must fit exactly refuse most sizes
            shapes = map(shape, range(side, side + _LONGEST_STRIDE))
            return next((found[axis] for found in shapes if found), 0)

        every, size = range(_LONGEST_SIDE), cast(int, wanted[axis])
        near = range(
            bisect_left(every, size, 1, key=length), bisect_right(every, size, 1, key=length)
        )
        return range(next((n for n in near if shape(n)), near.stop), near.stop)

    heights, widths = map(sides, axes)
    return (heights, widths) if heights and widths else None
