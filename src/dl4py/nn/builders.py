"""The two ways to write a network down: as a list of layers, and as a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self, Unpack

from dl4py.errors import ConfigurationError
from dl4py.nn.assembly import Assembly
from dl4py.nn.configuration import Configuration, Vertex, guess_input_type, in_dl4j_order
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import GraphVertex, Layer, LayerDefaults, Wrapper, unwrapped
from dl4py.nn.layers.vertices import MergeVertex
from dl4py.nn.network import Network
from dl4py.nn.preprocessors import InputPreProcessor

CHAIN_INPUT = "input"


class ComputationGraph(Network):
    """A network of any shape. GraphBuilder makes one."""

    def __init__(self) -> None:
        raise TypeError("build a ComputationGraph with nn.GraphBuilder")


class MultiLayerNetwork(Network):
    """A network with one path. A layer without a name goes by its index."""

    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        input_type: InputType | None = None,
        input_preprocessors: Mapping[int, InputPreProcessor] = {},
        seed: int = 0,
        dtype: str = "float32",
        device: str = "cpu",
        precision: str = "float32",
        tbptt_length: int | None = None,
        mini_batch: bool = True,
        **defaults: Unpack[LayerDefaults],
    ) -> None:
        """Without an `input_type`, the first layer needs `n_in`.

        `tbptt_length` trains sequences in pieces of that many steps. `mini_batch=False` sums the
        score over the examples instead of averaging it.
        """
        vertices = chain(layers, input_preprocessors)
        configuration = Configuration(
            inputs={CHAIN_INPUT: input_type or guess_input_type(CHAIN_INPUT, vertices)},
            vertices=vertices,
            outputs=tuple(vertices)[-1:],
            seed=seed,
            dtype=dtype,
            defaults=defaults,
            tbptt_length=tbptt_length,
            mini_batch=mini_batch,
        )
        self._initialize(Assembly(configuration), {}, device, precision)

    def to_computation_graph(self) -> ComputationGraph:
        """A copy as a graph, with the same names, parameters, updater state and counters."""
        graph = self._rebuilt(ComputationGraph, self._assembly)
        graph.add_listeners(*self.listeners)
        return graph


def chain(
    layers: Sequence[Layer], preprocessors: Mapping[int, InputPreProcessor | None]
) -> dict[str, Vertex]:
    vertices: dict[str, Vertex] = {}
    previous = CHAIN_INPUT
    if beyond := preprocessors.keys() - range(len(layers)):
        raise ConfigurationError(f"there is no layer {min(beyond)} to put a preprocessor before")
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer) or isinstance(unwrapped(layer), GraphVertex):
            raise ConfigurationError(
                f"expected a layer at index {index}, found {layer!r}. Vertices need nn.GraphBuilder"
            )
        name = own_name(layer) or str(index)
        _check_free(name, vertices.keys() | {CHAIN_INPUT})
        vertices[name], previous = Vertex(layer, (previous,), preprocessors.get(index)), name
    return vertices


def own_name(layer: Layer) -> str | None:
    return layer.name or (own_name(layer.layer) if isinstance(layer, Wrapper) else None)


def placed(
    name: str, layer: Layer, inputs: Sequence[str], preprocessor: InputPreProcessor | None
) -> dict[str, Vertex]:
    """The vertices for one added layer. As in DL4J, several inputs to a plain layer are merged."""
    if not isinstance(layer, Layer):
        raise ConfigurationError(f"expected a layer or a vertex for {name!r}, found {layer!r}")
    if len(inputs) < 2 or isinstance(unwrapped(layer), GraphVertex):
        return {name: Vertex(layer, tuple(inputs), preprocessor)}
    merge = f"{name}-merge"
    return {
        merge: Vertex(MergeVertex(), tuple(inputs)),
        name: Vertex(layer, (merge,), preprocessor),
    }


def _check_free(name: str, taken: set[str]) -> None:
    if name in taken:
        raise ConfigurationError(f"the name {name!r} is taken. Choose another")


class GraphBuilder:
    """Collects the inputs, layers and outputs of a ComputationGraph, in any order."""

    def __init__(
        self,
        *,
        seed: int = 0,
        dtype: str = "float32",
        device: str = "cpu",
        precision: str = "float32",
        tbptt_length: int | None = None,
        mini_batch: bool = True,
        **defaults: Unpack[LayerDefaults],
    ) -> None:
        """The settings are those of MultiLayerNetwork."""
        self._device, self._precision = device, precision
        self._configure = partial(
            Configuration,
            seed=seed,
            dtype=dtype,
            defaults=defaults,
            tbptt_length=tbptt_length,
            mini_batch=mini_batch,
        )
        self._inputs: dict[str, InputType | None] = {}
        self._vertices: dict[str, Vertex] = {}
        self._outputs: tuple[str, ...] = ()

    def add_input(self, name: str, input_type: InputType | None = None) -> Self:
        _check_free(name, self._inputs.keys() | self._vertices.keys())
        self._inputs[name] = input_type
        return self

    def add_layer(
        self, name: str, layer: Layer, *inputs: str, preprocessor: InputPreProcessor | None = None
    ) -> Self:
        """Add a layer on the inputs, layers or vertices with these names."""
        for key, vertex in placed(name, layer, inputs, preprocessor).items():
            _check_free(key, self._inputs.keys() | self._vertices.keys())
            self._vertices[key] = vertex
        return self

    def add_vertex(self, name: str, vertex: GraphVertex, *inputs: str) -> Self:
        return self.add_layer(name, vertex, *inputs)

    def set_outputs(self, *names: str) -> Self:
        self._outputs = names
        return self

    def build(self) -> ComputationGraph:
        return ComputationGraph._from(self._assemble(), {}, self._device, self._precision)

    def _assemble(self) -> Assembly:
        vertices = in_dl4j_order(list(self._inputs), self._vertices)
        inputs = {
            name: type or guess_input_type(name, vertices) for name, type in self._inputs.items()
        }
        return Assembly(self._configure(inputs=inputs, vertices=vertices, outputs=self._outputs))
