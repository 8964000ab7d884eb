"""A network: a configuration, its parameters by name, and the graphs built from the two."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from dl4py.data.dataset import Arrays, Data, DataSet
from dl4py.data.inference import in_batches
from dl4py.data.normalizers import Features
from dl4py.errors import (
    ConfigurationError,
    DataError,
    ShapeError,
    UnsupportedError,
    check_name,
)
from dl4py.evaluation.outcomes import Outcome, OutputSpec
from dl4py.graph import Graph
from dl4py.nn import flat, recurrence
from dl4py.nn.as_graph import as_samediff
from dl4py.nn.assembly import SCORE, Assembly, labels_name
from dl4py.nn.configuration import Configuration, layer_name, layers_named
from dl4py.nn.input_shapes import with_input_shapes
from dl4py.nn.input_type import InputType, features_by_name
from dl4py.nn.labels import class_axis, classifies, spec
from dl4py.nn.layer import Layer, setting, with_settings
from dl4py.nn.pretraining import Pretraining, pretrainable, replayable
from dl4py.nn.runner import Call, Runner
from dl4py.nn.scope import Parameter
from dl4py.nn.summary import plot, summary
from dl4py.ops.record import Array
from dl4py.pipeline.prediction import Predictor
from dl4py.runtime import Gradients, OpListener, Part, Variables, observed_by, to_numpy
from dl4py.samediff import SameDiff
from dl4py.samediff.targets import output_spec_of, unscored
from dl4py.tensors import to_tensor
from dl4py.train.evaluation import BatchResult
from dl4py.train.history import History
from dl4py.train.model import Model
from dl4py.train.parts import Reductions
from dl4py.train.schedules import Clock, Rate, current
from dl4py.train.trainer import Trainer
from dl4py.train.updaters import RateUpdater, Sgd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N = TypeVar("N", bound="Network")


class Network(Model, Predictor):
    """What MultiLayerNetwork and ComputationGraph share, which is everything but construction."""

    def _initialize(
        self, assembly: Assembly, weights: Mapping[str, ArrayLike], device: str, precision: str
    ) -> None:
        """Parameters that `weights` lacks are drawn, each from a generator of its own."""
        self._variables = Variables(device, precision)
        self._rnn_state: dict[str, Array] = {}
        self._pretrainings: dict[str, Pretraining] = {}
        self._file_entries: dict[str, bytes] = {}
        """Parts of the source file that dl4py does not interpret, to write back."""
        super().__init__(Trainer(self._variables, assembly.rules, assembly.configuration.seed))
        for parameter in assembly.parameters:
            value = weights.get(parameter.name)
            if value is None:
                value = np.broadcast_to(parameter.drawn(self.training_state.seed), parameter.shape)
            self._assign(parameter, value, assembly.configuration.dtype)
        self._runner = Runner(assembly, self._trainer)

    @classmethod
    def _from(
        cls,
        assembly: Assembly,
        weights: Mapping[str, ArrayLike],
        device: str,
        precision: str = "float32",
    ) -> Self:
        network = cls.__new__(cls)
        network._initialize(assembly, weights, device, precision)
        return network

    @property
    def _assembly(self) -> Assembly:
        return self._runner.assembly

    @property
    def _configuration(self) -> Configuration:
        return self._assembly.configuration

    @property
    def inputs(self) -> list[str]:
        return list(self._configuration.inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self._configuration.outputs)

    @property
    def layers(self) -> dict[str, Layer]:
        """Layers and vertices by name, with inferred sizes and the network's defaults filled in."""
        return {name: vertex.layer for name, vertex in self._configuration.vertices.items()}

    def summary(self) -> str:
        """A table of the layers with their shapes and parameter counts."""
        return summary(self._assembly)

    def plot(self, outputs: Sequence[str | int] | None = None) -> Figure:
        """A diagram of the layers, up to the outputs or to the named ones."""
        asked = [outputs] if isinstance(outputs, str) else outputs or self.outputs
        return plot(self._assembly, [layer_name(name, self.layers) for name in asked])

    @overload
    def output(
        self,
        x: Mapping[str, ArrayLike],
        outputs: Sequence[str] | None = None,
        *,
        features_mask: Arrays | None = None,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> dict[str, Array]: ...

    @overload
    def output(
        self,
        x: Data,
        outputs: Sequence[str] | None = None,
        *,
        features_mask: Arrays | None = None,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> Any: ...

    def output(
        self,
        x: Data,
        outputs: Sequence[str] | None = None,
        *,
        features_mask: Arrays | None = None,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> Any:
        """Compute the network's outputs, or the named layers or parameters.

        A dict of feeds, which may also stand in for inner layers, gives a dict. So does naming
        `outputs`. Otherwise an array gives an array, or a list for several outputs. `train` runs
        dropout and batch norm as the next training step would, and changes nothing.

        Whatever `fit` takes goes batch by batch, and so does a large array. A `batch_size` cuts
        any array.
        """
        names = [outputs] if isinstance(outputs, str) else outputs or self.outputs
        everyone = [*self._listeners, *listeners]

        def run(features: Arrays, mask: Arrays | None) -> dict[str, Array]:
            tensors = self._runner.run(self._runner.unlabelled(features, mask), names, train=train)
            return {name: to_numpy(tensor) for name, tensor in tensors.items()}

        def may_cut(features: Arrays, mask: Arrays | None) -> bool:
            if train or any(isinstance(one, OpListener) for one in everyone):
                return False
            return self._runner.keeps_rows_apart(self._runner.unlabelled(features, mask), names)

        with observed_by(everyone):
            arrays, fed_by_name = in_batches(
                run, x, features_mask, batch_size, may_cut, self._as_features
            )
        return arrays if fed_by_name or outputs else _unnamed(arrays)

    def feed_forward(
        self, x: Arrays, *, features_mask: Arrays | None = None, train: bool = False
    ) -> dict[str, Array]:
        """The value of every input and layer, by name."""
        names = [*self.inputs, *self.layers]
        call = self._runner.unlabelled(self._as_features(x), features_mask)
        tensors = self._runner.run(call, names, train=train)
        return {name: to_numpy(tensor) for name, tensor in tensors.items()}

    def rnn_time_step(self, x: Arrays) -> Any:
        """As `output`, but going on from the state that the call before left.

        `x` is a piece of the sequences, or [batch, features] for one step.
        """
        call = self._runner.unlabelled(self._as_features(x), None)
        arrays, self._rnn_state = recurrence.time_step(self._runner, call, self._rnn_state)
        return arrays if isinstance(x, Mapping) else _unnamed(arrays)

    def rnn_clear_previous_state(self) -> None:
        self._rnn_state = {}

    def pretrain(self, x: Arrays | Iterable[Arrays | DataSet], **options: Any) -> History:
        """Train each autoencoder layer in turn, without labels. Takes the options of `fit`."""
        if not (layers := pretrainable(self._runner)):
            raise ConfigurationError("the network has no autoencoder layer that could learn")
        data = x if len(layers) == 1 else replayable(x, self._as_features)
        histories = [self.pretrain_layer(layer, data, **options) for layer in layers]
        scores = [score for history in histories for score in history.scores]
        return History(scores, [score for history in histories for score in history.epoch_scores])

    def pretrain_layer(
        self, layer: str | int, x: Arrays | Iterable[Arrays | DataSet], **options: Any
    ) -> History:
        """`x` is an array, a dict of them, a DataSet, or an iterable of batches of those."""
        name = layer_name(layer, self.layers)
        if name not in self._pretrainings:
            self._pretrainings[name] = Pretraining(self._runner, name, self)
        (pretraining := self._pretrainings[name]).feature_names = self.feature_names
        history = pretraining.fit(cast(Data, x), **options)
        self.feature_names = pretraining.feature_names
        return history

    def score(self, x: Arrays | DataSet, y: Arrays | None = None, *, train: bool = False) -> float:
        """The loss for each example, on average, plus the regularisation penalties."""
        results = self._runner.run(self._labelled(x, y), [SCORE], train=train)
        return float(results[SCORE] + self._trainer.penalty())

    def gradients(self, x: Arrays | DataSet, y: Arrays | None = None) -> dict[str, Array]:
        """The derivative of the loss in `score(x, y, train=True)` for each trainable parameter.

        Penalties are left out. DL4J's `gradient()` holds these times the number of examples.
        """
        found = self._runner.gradients(self._labelled(x, y), [SCORE]).gradients
        return {name: to_numpy(gradient) for name, gradient in found.items()}

    def num_params(self) -> int:
        return sum(parameter.size for parameter in self._assembly.parameters)

    def param_table(self) -> dict[str, Array]:
        """Copies of the parameters, by "layer_key" and in DL4J's shapes."""
        with self.training_state.lock.whole_step():
            return {name: to_numpy(tensor) for name, tensor in self._variables.items()}

    def set_param(self, name: str, value: ArrayLike) -> None:
        parameters = {parameter.name: parameter for parameter in self._assembly.parameters}
        check_name("parameter", name, parameters)
        self._assign(parameters[name], value, self._configuration.dtype)

    def params(self) -> Array:
        """All parameters as one vector, in DL4J's order."""
        parameters, dtype = self._assembly.parameters, self._configuration.dtype
        with self.training_state.lock.whole_step():
            return flat.flatten(parameters, lambda p: to_numpy(self._variables[p.name]), dtype)

    def set_params(self, params: ArrayLike) -> None:
        for name, view in flat.views(self._assembly.parameters, np.asarray(params)).items():
            self._variables.assign(name, view, self._configuration.dtype)

    def updater_state(self) -> Array:
        """The updaters' state as one vector, in DL4J's order."""
        with self.training_state.lock.whole_step():
            state = {
                name: [*map(to_numpy, parts)] for name, parts in self.training_state.updater.items()
            }
        return flat.UpdaterLayout(self._configuration, self._assembly.parameters).flatten(state)

    def set_updater_state(self, state: ArrayLike) -> None:
        layout = flat.UpdaterLayout(self._configuration, self._assembly.parameters)
        self._set_state(layout.unflatten(np.asarray(state)), self.training_state.clock)

    def to_samediff(self) -> SameDiff:
        """A copy as a graph, in which layers and parameters keep their names. It takes no masks.

        An output's labels are fed as "NAME/labels". It has a `training_config`, with the updater
        state, only if all parameters learn alike; otherwise give it one.
        """
        with self.training_state.lock.whole_step():
            return as_samediff(self, self._assembly)

    def get_learning_rate(self, layer: str | int) -> float | None:
        """The rate of the weights of a layer, or of the first in a scope; None if it has none."""
        names, rules = layers_named(layer, self.layers), self._trainer.rules
        for parameter in self._assembly.parameters:
            is_weight = parameter.vertex in names and parameter.role != "bias"
            updater = rules[parameter.name].updater if parameter.trainable else None
            if is_weight and isinstance(updater, RateUpdater):
                return current(updater.learning_rate, self.training_state.clock)
        return None

    def set_learning_rate(self, rate: Rate, layer: str | int | None = None) -> None:
        """Set a number or a schedule for a layer, a scope or all. Counters and state are kept."""
        vertices = dict(self._configuration.vertices)
        for name in vertices if layer is None else layers_named(layer, vertices):
            old = vertices[name].layer
            updaters = {
                "updater": setting(old, "updater") or Sgd(),
                "bias_updater": setting(old, "bias_updater"),
            }
            changes = {
                key: replace(updater, learning_rate=rate)
                for key, updater in updaters.items()
                if isinstance(updater, RateUpdater)
            }
            vertices[name] = replace(vertices[name], layer=with_settings(old, changes))
        # The ops are the same, so the executors and their plans stay.
        self._runner.assembly = Assembly(replace(self._configuration, vertices=vertices))
        self._refresh_rules()

    def _set_state(self, state: Mapping[str, Sequence[Array]], clock: Clock) -> None:
        dtype, device = self._configuration.dtype, self._variables.device
        self.training_state.clock = clock
        self.training_state.updater = {
            name: tuple(to_tensor(x, dtype, device) for x in parts) for name, parts in state.items()
        }

    def _assign(self, parameter: Parameter, value: ArrayLike, dtype: str) -> None:
        if np.shape(value) != parameter.shape:
            raise ShapeError(
                f"parameter {parameter.name!r} has the shape {list(parameter.shape)}, "
                f"found {list(np.shape(value))}"
            )
        self._variables.assign(parameter.name, value, dtype)

    def _labelled(self, x: Arrays | DataSet, y: Arrays | None) -> Call:
        if y is None and not isinstance(x, DataSet):
            raise DataError("the labels are missing. Pass x and y, or a DataSet")
        data = self._as_input(x)
        return self._runner.labelled(
            data if y is None or isinstance(x, DataSet) else DataSet(data, y)
        )

    @property
    def _graph(self) -> Graph:  # type: ignore[override]
        """The one without masks."""
        return self._assembly.graph

    def _prediction_outputs(self) -> list[str]:
        return self.outputs

    def _feature_inputs(self) -> list[str]:
        return self.inputs

    def _output_spec(self, output: str) -> OutputSpec:
        if not (objective := self._assembly.objectives.get(output)):
            axis = class_axis(self._assembly.signal(output).type)
            return output_spec_of(self._graph[output])._replace(axis=axis)
        found = spec(objective)
        is_doubtful = found.activation == "sigmoid" and not found.has_cross_entropy
        if is_doubtful and not (classifies(objective) or self.class_names):  # as an autoencoder's
            return found._replace(activation="identity")
        return found

    def _training_value(self, batch: DataSet, name: str) -> Array:
        call = self._runner.unlabelled(batch.features, batch.features_mask)
        return to_numpy(self._runner.run(call, [name], train=True)[name])

    def _layer_types(self) -> Mapping[str, InputType]:
        results = {name: types.output for name, types in self._assembly.types.items()}
        return {**self._configuration.inputs, **results}

    def _layers_unused_by(self, name: str) -> set[str]:
        return self._configuration.vertices.keys() - self._configuration.ancestors(name)

    def _features(self) -> dict[tuple[str, bool], Features]:
        outputs = {name: self._assembly.signal(name).type for name in self.outputs}
        return features_by_name(self._configuration.inputs, outputs)

    def _class_count(self) -> int | None:
        first, *others = self.outputs
        return None if others else self._assembly.signal(first).type.size

    def _check(self, data: DataSet) -> None:
        if self._assembly.objectives:  # without a loss it can still be evaluated
            self._runner.check(data)

    def _backpropagate(
        self, batch: DataSet, class_weights: Sequence[float] | None, part: Part
    ) -> Iterator[Gradients]:
        if optimizer := self._configuration.unsupported_optimizer:
            raise UnsupportedError(
                f"the network is set to train by {optimizer}, which dl4py lacks. To train it by "
                "gradient descent, give it an updater with TransferLearning.fine_tune_configuration"
            )
        call = self._runner.labelled(batch, class_weights)
        if length := self._configuration.tbptt_length:
            yield from recurrence.truncated_bptt(
                self._runner, call, length, self.training_state.position.carried, part
            )
        else:
            yield self._runner.gradients(call, self._assembly.scores, part=part)

    def _reductions(self) -> Reductions:
        return self._runner.reductions

    @property
    def _averages_examples(self) -> bool:
        losses = (objective.loss for objective in self._assembly.objectives.values())
        is_special = any(x._joins_examples or x._averages_positions for x in losses)
        return self._configuration.mini_batch and not is_special

    def _loss_names(self) -> list[str]:
        return self._assembly.scores

    def _rebuilt(self, kind: type[N], assembly: Assembly) -> N:
        """A copy that trains on from here, with an assembly that has the same parameters."""
        with self.training_state.lock.whole_step():
            network = kind._from(assembly, self.param_table(), self.device, self.precision)
            network._continue_as(self)
        network._file_entries = dict(self._file_entries)
        network._copy_metadata(self)
        return network

    def _with_input_shapes(self, shapes: Mapping[str, Sequence[int | None]]) -> Network:
        return with_input_shapes(self, shapes)

    def _refresh_rules(self) -> None:
        self._set_rules(self._assembly.rules)
        for pretraining in self._pretrainings.values():
            pretraining.follow(self._trainer)

    def _evaluate_batch(self, batch: DataSet) -> BatchResult:
        if not (objectives := self._assembly.objectives):
            outputs = self.output(batch.features, self.outputs, features_mask=batch.features_mask)
            return BatchResult(math.nan, unscored(self, outputs, batch))
        call = self._runner.labelled(batch)
        results, masks = self._runner.run_with_masks(call, [SCORE, *objectives])
        outcomes = {
            name: Outcome(labels, to_numpy(results[name]), masks.get(name), spec(objective))
            for name, objective in objectives.items()
            if (labels := call.feeds[labels_name(name)]).shape == results[name].shape
        }
        return BatchResult(float(results[SCORE] + self._trainer.penalty()), outcomes)

    # Graphs and plans are made again rather than pickled.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": self._configuration, "_pretrainings": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._runner = Runner(Assembly(state["_runner"]), self._trainer)


def _unnamed(outputs: dict[str, Array]) -> Array | list[Array]:
    first, *others = outputs.values()
    return [first, *others] if others else first
