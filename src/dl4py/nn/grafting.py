"""Builds layers on the tensors of a graph that is no network."""

from collections.abc import Mapping
from dataclasses import replace

from dl4py import ops
from dl4py.compiler.simplify.planner import plan
from dl4py.errors import ConfigurationError, Dl4pyError, located
from dl4py.graph import Graph, Origin, Type, Value
from dl4py.graph.walks import ancestry, placeholders
from dl4py.nn.assembly import SCORE, Assembly
from dl4py.nn.configuration import Configuration, Vertex
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import LayerDefaults, unwrapped
from dl4py.nn.signal import Signal


class Graft(Assembly):
    """An assembly whose inputs are tensors of `graph`, and which takes one layer at a time."""

    def __init__(
        self,
        graph: Graph,
        vertices: Mapping[str, Vertex],
        declared: Mapping[str, InputType],
        masks: Mapping[str, str],
        defaults: LayerDefaults,
    ) -> None:
        self.graph, self._parameters, self.objectives, self.types = graph, {}, {}, {}
        self._signals, self._layouts, self._masks, self._refit = {}, {}, {}, False
        self._vertices, self._declared, self._mask_names = vertices, declared, masks
        self._defaults = defaults

    def needs(self, name: str) -> list[str]:
        """The tensors and layers that must be in the graph before this layer."""
        inputs = self._vertices[name].inputs
        return [*inputs, *(self._mask_names[x] for x in inputs if x in self._mask_names)]

    def attach(self, name: str) -> None:
        vertex = self._vertices[name]
        kind = type(unwrapped(vertex.layer)).__name__
        with self.graph.scope(name, Origin("layer", name, kind, scope=name)):
            for tensor in vertex.inputs:
                if tensor not in self._signals:
                    with located(f"its input {tensor!r}"):
                        self._signals[tensor] = self._signal(self.graph[tensor])
            first = self._signals[vertex.inputs[0]]
            self._batch_size = ops.gather(ops.shape_of(first.value), 0, axis=0)
            self._layouts[first.rank] = bool(first.channels_last)
            self._source = Configuration(
                inputs={x: self._signals[x].type for x in vertex.inputs},
                vertices={name: vertex},
                outputs=(name,),
                dtype=first.value.dtype,
                defaults=self._defaults,
            )
            self._add(name, vertex)

    def score(self, output: str) -> Value:
        """The loss of an added output layer, for each example on average."""
        everything, self.objectives = self.objectives, {output: self.objectives[output]}
        self._batch_size = ops.gather(ops.shape_of(self.graph[output]), 0, axis=0)
        self._source = replace(self._source, dtype=self.graph[output].dtype)
        earlier = self.graph.values.get(SCORE)
        if earlier:
            self.graph.rename(earlier, self.graph.unique_name(SCORE))
        self._add_score()
        self.objectives, score = everything, self.graph.rename(self.graph[SCORE], output + SCORE)
        if earlier:
            self.graph.rename(earlier, SCORE)
        return score

    def _signal(self, tensor: Value) -> Signal:
        if not tensor.type.is_float:
            raise ConfigurationError(f"layers take floats, found {tensor.type}")
        if not (type := self._declared.get(tensor.name)):
            dims = shape_of(tensor)
            if dims is None or len(dims) != 2 or dims[1] is None:
                raise ConfigurationError(
                    f"it is {Type(tensor.dtype, dims)}, and not rows of a known width. Say what "
                    f"its axes mean, as in declare({tensor.name!r}, nn.InputType.recurrent(...))"
                )
            type = InputType(dims[1])
        array = ops.ensure_shape(tensor, (None, *type.shape))
        if not (name := self._mask_names.get(tensor.name)):
            return Signal.from_array(array, type.channels_last)
        mask = ops.ensure_shape(self.graph[name], (None, None))
        return Signal.from_array(array, type.channels_last, ops.cast(mask, tensor.dtype))


def shape_of(tensor: Value) -> tuple[int | None, ...] | None:
    """Its shape as far as known. Where inference lost track, plans for two input sizes tell more.

    That is a guess, so whoever relies on it must check it when the graph runs.
    """
    dims = tensor.type.dims
    if dims is not None and all(isinstance(size, int) for size in dims[1:]):
        return tuple(size if isinstance(size, int) else None for size in dims)
    inputs = placeholders(ancestry(tensor.graph, [tensor]))
    found: list[Type] = []
    for batch, side in (2, 96), (3, 160):
        feeds = {x.name: filled(x.type, batch, side) for x in inputs}
        try:
            found += plan(tensor.graph, feeds, [tensor.name], training=False).result_types
        except Dl4pyError:
            found.append(tensor.type)
    dims = found[0].widened(found[1]).dims
    return None if dims is None else tuple(x if isinstance(x, int) else None for x in dims)


def filled(type: Type, batch: int, side: int | None) -> Type:
    """With these sizes in place of the unknown ones."""
    if type.dims is None:
        return type
    sizes = (
        x if isinstance(x, int) else side if axis else batch for axis, x in enumerate(type.dims)
    )
    return type.with_shape(*sizes)
