"""Builds the graph that a configuration describes, inferring sizes and preprocessors on the way."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Graph, Origin, Type, Value
from dl4py.nn.configuration import Configuration, Vertex
from dl4py.nn.input_type import InputType, batch_of, is_channels_last
from dl4py.nn.layer import Layer, Wrapper, receiver, setting, unwrapped, with_settings
from dl4py.nn.layers.dense import ActivationLayer
from dl4py.nn.losses import over_outputs
from dl4py.nn.preprocessors import RnnToFeedForwardPreProcessor, automatic_preprocessor
from dl4py.nn.scope import PRETRAIN_LOSS, Objective, Parameter, Scope
from dl4py.nn.signal import Signal
from dl4py.ops.shape import squeeze
from dl4py.train.class_weights import CLASS_WEIGHTS
from dl4py.train.rules import UpdateRule

SCORE, BATCH_SIZE, PRETRAIN_SCORE = "/score", "/batch_size", "/pretrain_score"
_START = "/start"


def mask_name(name: str) -> str:
    """Of the placeholder for the mask of an input, or of an output's labels."""
    return f"{name}/mask"


def labels_name(output: str) -> str:
    return f"{output}/labels"


def score_name(output: str) -> str:
    return f"{output}/loss/score"


def counted_name(output: str) -> str:
    """The mask that a loss of Keras's heeds, as a labels mask."""
    return f"{output}/loss/mask"


def count_name(output: str) -> str:
    """Of the number of positions that an output's loss is averaged over, if it is."""
    return f"{output}/loss/count"


class Types(NamedTuple):
    """What one vertex's layer takes, after any preprocessor, and gives."""

    inputs: tuple[InputType, ...]
    output: InputType


class Assembly:
    """A network's graph for one set of masks, given by input or output name with their ranks.

    A graph without masks has no trace of them, and so pays nothing for them.
    """

    def __init__(
        self,
        source: Configuration,
        masks: Mapping[str, int] = {},
        *,
        class_weights: int | None = None,
        refit: bool = False,
    ) -> None:
        """With `refit`, inferred sizes replace the layers' own instead of having to match them.

        `class_weights` is the number of those that will be fed.
        """
        self.graph = Graph()
        self._parameters: dict[str, Parameter] = {}
        self.objectives: dict[str, Objective] = {}
        self.types: dict[str, Types] = {}
        self._source, self._masks, self._refit = source, masks, refit
        self._signals = {name: self._input(name, type) for name, type in source.inputs.items()}
        first_input = self.graph[next(iter(source.inputs))]
        self._batch_size = ops.named(ops.gather(ops.shape_of(first_input), 0, axis=0), BATCH_SIZE)
        # By rank, the latest layout: the one to go back to after rows or a raw reshape.
        self._layouts = {type.rank: type.channels_last for type in source.inputs.values()}
        vertices = {name: self.add(name, vertex) for name, vertex in source.vertices.items()}
        self.configuration = replace(source, vertices=vertices)
        """The source with everything inferred filled in."""
        self._add_score(class_weights)

    @classmethod
    def of_inputs(cls, inputs: Mapping[str, InputType], dtype: str) -> Self:
        """One to `add` to, for whoever must know each vertex's shape to choose the next."""
        start = {_START: Vertex(ActivationLayer(activation="identity"), (next(iter(inputs)),))}
        return cls(Configuration(inputs=inputs, vertices=start, outputs=(_START,), dtype=dtype))

    @property
    def parameters(self) -> list[Parameter]:
        return list(self._parameters.values())

    @property
    def rules(self) -> dict[str, UpdateRule]:
        return {x.name: x.rule for x in self._parameters.values() if x.trainable}

    @property
    def scores(self) -> list[str]:
        """The names of the terms of SCORE, one for each output with a loss."""
        return [*map(score_name, self.objectives)]

    def signal(self, name: str) -> Signal:
        return self._signals[name]

    def add(self, name: str, vertex: Vertex) -> Vertex:
        """Build one more vertex, and return it with everything inferred filled in."""
        kind = type(unwrapped(vertex.layer)).__name__
        with self.graph.scope(name, Origin("layer", name, kind, scope=name)):
            return self._add(name, vertex)

    def _input(self, name: str, type: InputType) -> Signal:
        array = self.graph.placeholder(name, batch_of(type, self._source.dtype))
        return Signal.from_array(array, type.channels_last, self._mask(name, type))

    def _mask(self, name: str, of: InputType) -> Value | None:
        if name not in self._masks:
            return None
        free = (None,) * (self._masks[name] - 1)
        known = of.space if of.rank == 3 and len(free) == 1 else free
        return self.graph.placeholder(mask_name(name), Type(self._source.dtype, ("batch", *known)))

    def _add(self, name: str, vertex: Vertex) -> Vertex:
        inputs = [self._signals[source] for source in vertex.inputs]
        layer = with_settings(vertex.layer, self._source.defaults, overwrite=False)
        _check_input_count(layer, len(inputs))
        if not unwrapped(layer).takes_integers:
            inputs = [self._as_floats(x) for x in inputs]
        preprocessor, rank = vertex.preprocessor, receiver(layer).input_rank
        given = self._source.inputs.get(vertex.inputs[0]) or inputs[0].type
        if given.rank == 2 and isinstance(preprocessor, RnnToFeedForwardPreProcessor):
            preprocessor = None  # DL4J adds this idle one after global pooling over time
        if preprocessor and self._refit:
            preprocessor = preprocessor.fitted(given)
        if not preprocessor and rank and given.rank != rank:
            rnn_format = setting(layer, "data_format") or ("NWC" if self._layouts.get(3) else "NCW")
            preprocessor = automatic_preprocessor(given, rank, rnn_format)
        if preprocessor:
            inputs = [preprocessor.apply(x, self._batch_size) for x in inputs]
            if rank and inputs[0].rank != rank:
                raise ShapeError(
                    f"it takes {rank} axes, but its preprocessor gives {inputs[0].rank}"
                )
        inputs = self._in_one_layout(inputs, layer)
        if receiver(layer).infers_n_in and unwrapped(layer).infers_n_in:
            inputs[0] = self._sized(inputs[0], setting(layer, "n_in"))
            layer = with_settings(layer, {"n_in": inputs[0].type.size})
        first = inputs[0].type
        format = None if inputs[0].channels_last is None else first.format
        layer = with_settings(layer, {"data_format": format})
        layer = layer.fitted(*(x.type for x in inputs))

        scope = Scope(self.graph, self._source.dtype, name, layer)
        output = scope.build(layer, *inputs)
        # Later layers go on from the named value, so that it can be fed and differentiated for.
        through = Signal.from_array(ops.named(output.to_array(), name), output.channels_last)
        self._signals[name] = replace(
            output, value=through.value, further=tuple(scope.further_outputs)
        )
        self.types[name] = Types(tuple(x.type for x in inputs), output.type)
        for parameter in scope.parameters:  # a shared one is frozen if any of its uses is
            first_use = self._parameters.setdefault(parameter.name, parameter)
            if first_use.trainable and not parameter.trainable:
                self._parameters[parameter.name] = replace(first_use, trainable=False)
        if total := self.graph.values.get(name + PRETRAIN_LOSS):
            ops.named(self._per_example(total), name + PRETRAIN_SCORE)
        if scope.objectives and name in self._source.outputs:
            [self.objectives[name]] = scope.objectives
        return Vertex(scope.settled_layer(), vertex.inputs, preprocessor)

    def _as_floats(self, x: Signal) -> Signal:
        dtype = self._source.dtype
        return x if x.value.dtype == dtype else replace(x, value=ops.cast(x.value, dtype))

    def _in_one_layout(self, inputs: list[Signal], layer: Layer) -> list[Signal]:
        """Settle the layout of raw arrays, and refuse to combine or misread declared ones."""
        if unwrapped(layer).any_layouts:
            return inputs
        rank, wanted = inputs[0].rank, getattr(receiver(layer), "data_format", None)
        layouts = {x.channels_last for x in inputs if x.rank > 2 and x.channels_last is not None}
        if wanted and rank > 2 and not (self._refit and layouts):
            layouts.add(is_channels_last(wanted, len(wanted)))
        if len(layouts) > 1:
            found = " and ".join(dict.fromkeys(x.type.format or "rows" for x in inputs))
            raise ShapeError(f"expected {wanted or 'one layout'} for its input, found {found}")
        if not layouts and receiver(layer).is_element_wise:
            return inputs  # it does not care, so a later layer decides
        layout = self._layouts[rank] = layouts.pop() if layouts else self._layouts.get(rank, False)
        return [
            replace(x, value=Signal.from_array(x.value, layout).value, channels_last=layout)
            if x.channels_last is None
            else x
            for x in inputs
        ]

    def _sized(self, x: Signal, n_in: int | None) -> Signal:
        if n_in and x.type.size is None:
            return x.like(ops.ensure_shape(x.value, (None, n_in, *x.type.space)))
        if n_in and x.size != n_in and not self._refit:
            raise ShapeError(f"n_in is {n_in}, but its input has {x.size} features or channels")
        return x

    def _add_score(self, class_weights: int | None = None) -> None:
        if class_weights:
            self.graph.placeholder(CLASS_WEIGHTS, Type(self._source.dtype, (class_weights,)))
        scores = []
        for name, objective in self.objectives.items():
            with self.graph.scope(f"{name}/loss", Origin("loss", name, scope=name)):
                scores.append(ops.named(self._score(name, objective), score_name(name)))
        if scores:
            ops.named(sum(scores[1:], scores[0]), SCORE)

    def _score(self, name: str, objective: Objective) -> Value:
        loss, logits, activation, features_mask = objective
        shape = (self.graph[name].shape[0], *loss.labels_type(logits.type).shape)
        array = self.graph.placeholder(labels_name(name), Type(self._source.dtype, shape))
        labels = Signal.from_array(array, logits.channels_last, self._mask(name, logits.type))
        mask: Value | None
        if labels.mask and labels.mask.rank == labels.rank:  # one entry for each output
            mask = Signal.from_array(labels.mask, logits.channels_last).value
        else:
            mask = labels.mask and labels.broadcast_mask()
        # Keras heeds both masks. In DL4J the labels' replaces the features'.
        mask = _product(mask, features_mask) if loss._averages_positions else mask or features_mask
        if mask and features_mask and loss._averages_positions:
            is_by_step = mask.shape[1] == 1
            counted = squeeze(mask, 1) if is_by_step else logits.like(mask).to_array()
            ops.named(counted, counted_name(name))
        by_class = self.graph.values.get(CLASS_WEIGHTS)
        weights = _product(mask, by_class and _weights_of(labels, by_class))
        total = loss.total(labels.value, logits.value, activation, weights)
        if not loss._averages_positions:
            return self._per_example(total)
        count = ops.named(_unmasked_positions(labels.value, mask), count_name(name))
        return total / ops.clip(count, 1)

    def _per_example(self, total: Value) -> Value:
        return total / ops.cast(self._batch_size, total.dtype) if self._source.mini_batch else total


def _product(a: Value | None, b: Value | None) -> Value | None:
    return a * b if a and b else a or b


def _weights_of(labels: Signal, by_class: Value) -> Value:
    y = labels.value
    shares = ops.concat([1 - y, y], axis=1) if labels.size == 1 else y
    return over_outputs(shares * ops.per_channel(by_class, shares))


def _unmasked_positions(labels: Value, mask: Value | None) -> Value:
    """Of all examples' steps or pixels, those at which any output counts."""
    batch, _, *space = ops.sizes(labels)
    present = ops.full([batch, 1, *space], 1.0, like=labels)
    if mask:
        present *= ops.reduce("max", ops.sign(ops.absolute(mask)), [1], keep_dims=True)
    return ops.reduce("sum", present)


def _check_input_count(layer: Layer, count: int) -> None:
    while isinstance(layer, Wrapper) and not layer.adds_inputs:
        layer = layer.layer
    try:
        inspect.signature(layer.build).bind("scope", *range(count))
    except TypeError:
        raise ConfigurationError(
            f"it cannot take {count} inputs. To join several, put a MergeVertex before it"
        ) from None
