"""A network's structure and settings: the source of truth, from which its graph is built."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dl4py.errors import ConfigurationError, check_name, located
from dl4py.graph.scopes import is_within
from dl4py.nn.input_type import InputType, is_channels_last
from dl4py.nn.layer import GraphVertex, Layer, LayerDefaults, receiver, setting, unwrapped
from dl4py.nn.preprocessors import (
    FeedForwardToRnnPreProcessor,
    InputPreProcessor,
    RnnToFeedForwardPreProcessor,
)

DTYPES = ("float16", "float32", "float64")


@dataclass(frozen=True)
class Vertex:
    """A layer in its place."""

    layer: Layer
    inputs: tuple[str, ...]
    preprocessor: InputPreProcessor | None = None


@dataclass(frozen=True, kw_only=True)
class Configuration:
    inputs: Mapping[str, InputType]
    vertices: Mapping[str, Vertex]
    """Each after its inputs. This order is also that of the flat parameter vector."""
    outputs: tuple[str, ...]
    seed: int = 0
    dtype: str = "float32"
    defaults: LayerDefaults = field(default_factory=LayerDefaults)
    """Already in the layers; kept for those that transfer learning adds."""
    tbptt_length: int | None = None
    """Train sequences in pieces of this many steps."""
    mini_batch: bool = True
    """Whether score and gradient are divided by the number of examples."""
    unsupported_optimizer: str | None = None
    """What a file trains by, if that is not gradient descent."""
    kept_keys: Mapping[str, Any] = field(default_factory=dict)
    """Settings of a file that change no number here, to write back."""

    def __post_init__(self) -> None:
        if self.tbptt_length is not None and self.tbptt_length < 1:
            raise ConfigurationError(f"tbptt_length must be at least 1, found {self.tbptt_length}")
        check_name("dtype", self.dtype, DTYPES)
        for name in self.defaults:
            check_name("setting", name, LayerDefaults.__annotations__)
        if not self.inputs or not self.outputs:
            raise ConfigurationError("a network needs an input, a layer and an output")
        for name in self.outputs:
            check_name("layer to output named", name, self.vertices)

    @property
    def is_chain(self) -> bool:
        """Whether a MultiLayerNetwork could hold it."""
        names = [*self.inputs, *self.vertices]
        return self.outputs == (names[-1],) and all(
            vertex.inputs == (previous,) and not isinstance(unwrapped(vertex.layer), GraphVertex)
            for previous, vertex in zip(names, self.vertices.values(), strict=False)
        )

    def ancestors(self, *names: str) -> set[str]:
        """These vertices and all that they are computed from."""
        found = set(names)
        for name, vertex in reversed(list(self.vertices.items())):
            if name in found:
                found.update(vertex.inputs)
        return found & self.vertices.keys()

    def descendants(self, *names: str) -> set[str]:
        """These vertices and all that are computed from them."""
        found = set(names)
        for name, vertex in self.vertices.items():
            if not found.isdisjoint(vertex.inputs):
                found.add(name)
        return found & self.vertices.keys()


def layer_name(layer: str | int, known: Iterable[str]) -> str:
    names = list(known)
    if isinstance(layer, int) and -len(names) <= layer < len(names):
        return names[layer]
    check_name("layer", layer, names)
    return str(layer)


def layers_named(layer: str | int, known: Iterable[str]) -> list[str]:
    """One layer, or else those in a scope."""
    names = list(known)
    is_scope = isinstance(layer, str) and layer not in names
    inside = [name for name in names if is_within(name, str(layer))] if is_scope else []
    return inside or [layer_name(layer, names)]


def in_dl4j_order(inputs: Sequence[str], vertices: Mapping[str, Vertex]) -> dict[str, Vertex]:
    """Sort as DL4J does, since any other order gives parallel branches each other's weights.

    That is breadth first, with a vertex's consumers in the order of a Java HashSet.
    """
    numbers = {name: number for number, name in enumerate([*inputs, *vertices])}
    consumers: dict[str, list[str]] = {name: [] for name in numbers}
    waiting: Counter[str] = Counter()
    for name, vertex in vertices.items():
        with located(f"layer {name!r}"):
            if not vertex.inputs:
                raise ConfigurationError("it has no input. Name the layer that feeds it")
            for source in dict.fromkeys(vertex.inputs):
                check_name("input or layer named", source, numbers)
                consumers[source].append(name)
                waiting[name] += 1
    ordered, ready = {}, deque(inputs)
    while ready:
        name = ready.popleft()
        if name in vertices:
            ordered[name] = vertices[name]
        capacity = 16
        while len(consumers[name]) > 0.75 * capacity:
            capacity *= 2
        for consumer in sorted(consumers[name], key=lambda c: numbers[c] % capacity):
            waiting[consumer] -= 1
            if not waiting[consumer]:
                ready.append(consumer)
    if stuck := [name for name in vertices if name not in ordered]:
        raise ConfigurationError(
            f"these layers are in a cycle or depend on one: {', '.join(stuck)}"
        )
    return ordered


def guess_input_type(name: str, vertices: Mapping[str, Vertex]) -> InputType:
    """What the layers downstream of an input tell of it. DL4J's files do not store its type."""
    size, frontier = None, deque([(name, True)])
    fallback = None  # a layer for any rank says "NHWC" even of sequences, so it is asked last
    consumers, seen = defaultdict(list), set()
    for consumer, vertex in vertices.items():
        for source in dict.fromkeys(vertex.inputs):
            consumers[source].append((consumer, vertex))
    while frontier:
        if (step := frontier.popleft()) in seen:
            continue  # or branches that join again would double the work each time
        seen.add(step)
        source, same_size = step
        for consumer, vertex in consumers[source]:
            layer, told = receiver(vertex.layer), None
            keeps_features = isinstance(
                vertex.preprocessor,
                RnnToFeedForwardPreProcessor | FeedForwardToRnnPreProcessor | None,
            )
            if same_size and keeps_features and unwrapped(layer).infers_n_in:
                size = size or setting(layer, "n_in")
            if vertex.preprocessor:
                told = vertex.preprocessor.takes() or InputType(None)
                if told.size:
                    return told if same_size else replace(told, size=None, image=None)
            elif told := layer.takes():
                return (
                    told
                    if source == name
                    else replace(told, size=size, space=(None,) * len(told.space))
                )
            else:
                format = getattr(layer, "data_format", "")
                channels_last = bool(format) and is_channels_last(format, len(format))
                if layer.input_rank:
                    told = InputType(None, (None,) * (layer.input_rank - 2), channels_last)
                elif channels_last:
                    fallback = fallback or InputType(size, (None,) * (len(format) - 2), True)
            if told and told.rank == 2 and fallback:
                return fallback  # the rows come from pooling
            if told:
                return replace(told, size=size)
            frontier.append((consumer, same_size and layer.keeps_size))
    return fallback or InputType(size)
