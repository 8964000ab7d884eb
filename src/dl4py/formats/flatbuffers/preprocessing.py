"""The stages before and after a model in its file: from what Java reads to the labels' units.

They are for Java alone. dl4py has the preprocessor itself, and takes them off again.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from dl4py import ops
from dl4py.data.arrays import Array
from dl4py.data.images import LOADERS, ImagePreprocessor
from dl4py.errors import UnsupportedError
from dl4py.formats.dl4j.codec import Json
from dl4py.formats.dl4j.images import resizes_as_java
from dl4py.formats.flatbuffers.tables import PLACEHOLDER, Table
from dl4py.graph import Graph, Op, Operand, Type, Value
from dl4py.nn.assembly import labels_name
from dl4py.ops.ranges import arange
from dl4py.ops.resize import Resize
from dl4py.pipeline.graph import Preprocessing, raw_name, scaled_pixels
from dl4py.pipeline.resizing import resized
from dl4py.samediff.model import SameDiff
from dl4py.samediff.targets import targets_of


class Stages(NamedTuple):
    """A placeholder that has a name from the model stands for that value."""

    graph: Graph
    inputs: dict[str, Value]
    """What takes the place of each of the model's inputs."""
    outputs: dict[str, Value]
    """The model's outputs in the labels' units."""


def stages(sd: SameDiff, preprocessing: Preprocessing) -> Stages:
    graph, masks = _StageGraph(reserved=sd._graph.values), preprocessing.masks

    def of_model(name: str) -> Value:
        return graph.values.get(name) or graph.placeholder(name, sd._graph[name].type)

    inputs = {}
    for name, step in preprocessing.inputs.items():
        if raw_name(name) in sd._graph.values:
            raise UnsupportedError(f"the name {raw_name(name)!r} is taken")
        type = sd._graph[name].type
        if isinstance(step, ImagePreprocessor):
            inputs[name] = _from_loader(graph, step, name, type)
        else:
            raw = graph.placeholder(raw_name(name), preprocessing.raw_type(name, type))
            mask = of_model(masks[name]) if name in masks else None
            inputs[name] = preprocessing.features(name, raw, type, mask)
    outputs = {name: preprocessing.labels(name, of_model(name)) for name in preprocessing.outputs}
    for name, output in _labels_of(sd, outputs).items():  # so that Java trains on raw labels too
        type = Type(sd._graph[name].dtype, sd._graph[output].type.dims)
        scaling = Preprocessing({name: preprocessing.outputs[output]}, {})
        raw = graph.placeholder(raw_name(name), scaling.raw_type(name, type))
        inputs[name] = scaling.features(name, raw, type, of_labels=True)
    return Stages(graph, inputs, outputs)


def _labels_of(sd: SameDiff, outputs: Collection[str]) -> dict[str, str]:
    """By placeholder, the output that it holds the labels of."""
    found = {labels_name(x): x for x in outputs if labels_name(x) in sd.inputs}
    if config := sd.training_config:
        targets = targets_of(sd._graph, config, sd.loss_variables, sd.outputs)
        found |= {name: x.value.name for name, x in targets.items() if x.value.name in outputs}
    return found


def _from_loader(graph: Graph, images: ImagePreprocessor, name: str, type: Type) -> Value:
    """NativeImageLoader gives NCHW floats in BGR order. The graph resizes unless it can."""
    is_resized = resizes_as_java(images) and images.rounded
    sides = (images.height, images.width) if is_resized else ("raw_height", "raw_width")
    dims = type.shape[0], len(images.color), *sides
    raw = graph.placeholder(raw_name(name), Type("float32", dims))
    # `images` names its order for pixels that come as RGB, and these come reversed.
    color: Any = images.color[::-1]
    images = replace(images, color=color)
    if is_resized:
        return scaled_pixels(images, ops.flip(raw, 1) if images.color == "BGR" else raw, type)
    return scaled_pixels(images, resized(images, ops.move_axis(raw, 1, -1)), type)


def as_java_loads(pixels: Array, dims: Any) -> Array:
    """What NativeImageLoader makes of RGB images, given a raw input's dimensions."""
    sides = zip(dims[2:], pixels.shape[1:3], strict=True)
    height, width = (size if isinstance(size, int) else own for size, own in sides)
    color: Any = "L" if dims[1] == 1 else "BGR"
    return ImagePreprocessor(height=height, width=width, color=color, **LOADERS["dl4j"])(pixels)


class _StageGraph(Graph):
    def apply(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        if not isinstance(op, Resize):
            return super().apply(op, *operands)
        x, sizes = self.as_values(operands)
        assert x
        assert sizes
        return (_filtered(op, x, ops.gather(sizes, 0, 0)),)


def _filtered(op: Resize, x: Value, size: Value) -> Value:
    """Pillow's resize of one axis as a matmul, since a Resize is lowered only for known sizes."""
    [axis] = op.axes
    old = ops.size(x, axis)
    assert isinstance(old, Value)
    step = ops.cast(old, "float64") / ops.cast(size, "float64")
    before, after = (ops.cast(arange(n, x), "float64") + 0.5 for n in (old, size))
    d = ops.absolute(ops.unsqueeze(before, 1) - ops.unsqueeze(after * step, 0))
    d = d / ops.maximum(step, 1)
    if op.resampling.mode == "linear":
        weights = ops.relu(1 - d)
    else:  # Keys's cubic, in a form whose pieces are 0 outside their intervals
        a, near, far = op.resampling.cubic_coefficient, ops.clip(d, 0, 1), ops.clip(d, 1, 2)
        weights = (
            ((a + 2) * near - (a + 3)) * near * near + 1 + a * (far - 1) * (far - 2) * (far - 2)
        )
    weights = ops.cast(weights / ops.reduce("sum", weights, [0], keep_dims=True), x.dtype)
    return ops.move_axis(ops.move_axis(x, axis, -1) @ weights, -1, axis)


def strip(stored: Table, note: Json) -> None:
    """Leave the model's own graph in the tables of a file. `note` is `Extras.stages`."""
    added, shapes = set(note["values"]), note["inputs"]
    stored["variables"] = [x for x in stored["variables"] if x["name"] not in added]
    for variable in stored["variables"]:
        if variable["name"] in shapes:
            variable.update(variabletype=PLACEHOLDER, shape=shapes[variable["name"]])
    added.update(shapes)
    stored["nodes"] = [x for x in stored["nodes"] if added.isdisjoint(x["outputNames"])]
    rename(stored, {scaled: name for name, scaled in note["outputs"].items()})


def keep_only(stored: Table, note: Json) -> None:
    """The opposite of `strip`. What the stages read of the model becomes a placeholder."""
    own = {*note["values"], *note["inputs"]}
    stored["nodes"] = [x for x in stored["nodes"] if not own.isdisjoint(x["outputNames"])]
    read = [id for node in stored["nodes"] for id in node["inputPaired"] or ()]
    stored["variables"] = [
        x if x["name"] in own else x | {"variabletype": PLACEHOLDER, "shape": None}
        for x in stored["variables"]
        if x["name"] in own or x["id"] in read
    ]


def rename(stored: Table, names: Mapping[str, str]) -> None:
    """Nodes refer to their inputs by id. Java ties a node to the variable of its name."""

    def renamed(old: Iterable[str] | None) -> list[str]:
        return [names.get(name, name) for name in old or ()]

    for variable in stored["variables"]:
        variable["name"] = names.get(variable["name"], variable["name"])
    for node in stored["nodes"]:
        node["outputNames"] = renamed(node["outputNames"])
        if ":" not in (name := names.get(node["name"], node["name"])):
            node["name"] = name
    stored["lossVariables"] = renamed(stored["lossVariables"])
