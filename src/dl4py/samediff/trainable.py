"""The part of SameDiff that differentiates and trains a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.data.arrays import is_arrays
from dl4py.data.dataset import Arrays, Batches, Data, DataSet
from dl4py.errors import ConfigurationError, DataError, ShapeError, UnsupportedError, unknown_name
from dl4py.graph import Variable
from dl4py.graph.walks import placeholders
from dl4py.ops.record import Array
from dl4py.runtime import Executor, Gradients, OpListener, Part, Variables, observed_by, to_numpy
from dl4py.samediff.batches import Feeder
from dl4py.samediff.builder import Builder
from dl4py.samediff.input_shapes import set_input_shapes
from dl4py.samediff.loss_reductions import reductions_of
from dl4py.samediff.modes import Suspended
from dl4py.samediff.variable import SDVariable
from dl4py.train.class_weights import CLASS_WEIGHTS
from dl4py.train.config import TrainingConfig, at_rate
from dl4py.train.controls import Controls, Policy
from dl4py.train.model import Model
from dl4py.train.parts import Reductions
from dl4py.train.rules import UpdateRule
from dl4py.train.schedules import Rate, check_range, current
from dl4py.train.trainer import Trainer
from dl4py.train.updaters import RateUpdater

Key = SDVariable | str


class TrainableGraph(Builder, Model):
    def __init__(self, *, seed: int = 0, device: str = "cpu", precision: str = "float32") -> None:
        """`seed` decides shuffling, and what random ops draw."""
        Builder.__init__(self, Variables(device, precision))
        Model.__init__(self, Trainer(self._variables, {}, seed))
        self._losses: list[str] = []
        self._outputs: list[str] | None = None
        self._config: TrainingConfig | None = None
        self._rates: dict[str, Rate] = {}
        """Of the variables whose learning rate is not the configuration's."""
        self._runs = 0
        self._cached_executor: Executor | None = None
        self._cached_feeder: Feeder | None = None

    @property
    def inputs(self) -> list[str]:
        """The placeholders."""
        return [x.name for x in placeholders(self._graph.nodes)]

    @property
    def outputs(self) -> list[str]:
        """Those given to `set_outputs`, or else the results of ops that no op takes."""
        if self._outputs is not None:
            return list(self._outputs)
        taken = {value for node in self._graph.nodes for value in node.inputs}
        taken.update(self._graph.updates.values())
        nodes = (x for x in self._graph.nodes if x.inputs and not isinstance(x.op, Suspended))
        results = (value for node in nodes for value in node.outputs)
        return [value.name for value in results if value not in taken]

    def set_outputs(self, *variables: Key) -> None:
        self._outputs = self._names(variables)
        self._cached_feeder = None

    @property
    def loss_variables(self) -> list[str]:
        return list(self._losses)

    def set_loss_variables(self, *variables: Key) -> None:
        """Training lowers the sum of all their elements. Nothing is divided by the batch size."""
        self._losses = list(dict.fromkeys(self._floats(variables, "be a loss")))
        self._cached_feeder = None

    @property
    def training_config(self) -> TrainingConfig | None:
        """Setting one keeps the counters and, where the updater is of the same class, its state."""
        return self._config

    @training_config.setter
    def training_config(self, config: TrainingConfig | None) -> None:
        if config is not None:
            if not isinstance(config, TrainingConfig):
                raise ConfigurationError(f"expected a TrainingConfig, found {config!r}")
            for name in config._placeholders():
                if self[name].kind != "placeholder":
                    raise unknown_name("placeholder", name, self.inputs)
            self._names(filter(None, [config.predictions]))
        state, before = self.training_state, self._updater_classes()
        self._set_policy(Policy(config._controls()) if config else Policy())
        self._config, self._rates = config, {}
        kept = dict(before.items() & self._updater_classes().items())
        state.updater = {name: x for name, x in state.updater.items() if name in kept}

    def calculate_gradients(
        self,
        feeds: Mapping[str, ArrayLike],
        variables: Key | Sequence[Key] | None = None,
        *,
        listeners: Iterable[OpListener] = (),
    ) -> dict[str, Array]:
        """The derivatives of the sum of the loss variables, as the next training step has them.

        They are for any named variables, or for the trainable ones. Where the loss does not depend
        on one, they are zero. Regularisation is left out.
        """
        given = self._trainable() if variables is None else variables
        names = list(dict.fromkeys(self._floats(given, "have a gradient")))
        with observed_by([*self._listeners, *listeners]):
            losses, step = self._required_losses(), self.iteration_count
            found = self._executor.gradients(
                self._feeds(feeds), losses, names, names, seed=self.training_state.seed, step=step
            )
        zeros = {
            name: x.new_zeros(x.shape)
            for name, x in found.outputs.items()
            if name not in found.gradients
        }
        return {name: to_numpy((found.gradients | zeros)[name]) for name in names}

    def param_table(self) -> dict[str, Array]:
        """Copies of the stored variables by name, those that are frozen included."""
        with self.training_state.lock.whole_step():
            return {name: to_numpy(tensor) for name, tensor in self._variables.items()}

    def set_param(self, name: str, value: ArrayLike) -> None:
        self[name].set_array(value)

    def get_learning_rate(self, layer: str) -> float | None:
        """The rate of a variable, or of the first in a name scope; None if it has none."""
        name = self._trainable_under(layer)[0]
        updater = self._policy.applied(self._rules([name]), self._parameters())[name].updater
        has_rate = isinstance(updater, RateUpdater)
        return current(updater.learning_rate, self.training_state.clock) if has_rate else None  # type: ignore[attr-defined]

    def set_learning_rate(self, rate: Rate, layer: str | None = None) -> None:
        """Set a number or a schedule for all variables, or for one, an added layer or a scope."""
        config = self._required_config()
        check_range("a learning rate", rate, scheduled=True)
        names = self._trainable() if layer is None else self._trainable_under(layer)
        updaters = [x.updater for x in self._rules(names).values()] or [config.updater]
        if not any(isinstance(x, RateUpdater) for x in updaters):
            raise ConfigurationError(f"{type(updaters[0]).__name__} has no learning rate")
        if layer is None:
            self._config, self._rates = config._at_rate(rate), {}
            self._policy = Policy(self._config._controls())
        else:
            self._rates |= dict.fromkeys(names, rate)
        self._cached_feeder = None

    @property
    def _executor(self) -> Executor:
        if not self._cached_executor:
            self._cached_executor = Executor(self._graph, self._variables)
            self._cached_feeder = None  # it may have changed the memory order of variables
        return self._cached_executor

    @property
    def _feeder(self) -> Feeder:
        """Made anew, with the trainer's rules, after anything that they rely on has changed."""
        graph = self._executor.graph
        if not self._cached_feeder or self._cached_feeder.node_count != len(graph.nodes):
            config, losses = self._required_config(), self._required_losses()
            rules = self._rules(self._trainable(reaching=losses))
            if any(x.ascends and x.regularization for x in rules.values()):
                raise UnsupportedError("with minimize=False, DL4J's penalties make weights grow")
            self._set_rules(rules)
            self._cached_feeder = Feeder(graph, config, losses, self.outputs)
        return self._cached_feeder

    def _with_input_shapes(self, shapes: Mapping[str, Sequence[int | None]]) -> Self:
        """The graph itself, changed."""
        set_input_shapes(self, shapes)
        return self

    def _batches(self, x: Data, y: Arrays | None, batch_size: int) -> Batches:
        if y is None and is_arrays(x) and not self._required_config().labels:
            y = {}
        return super()._batches(x, y, batch_size)

    @property
    def _is_scored(self) -> bool:
        return bool(self._config and self._losses)

    def _class_count(self) -> int | None:
        return self._feeder.class_count if self._is_scored else None

    def _check(self, data: DataSet) -> None:
        if self._is_scored:
            self._feeder.check(data)

    def _backpropagate(
        self, batch: DataSet, class_weights: Sequence[float] | None, part: Part
    ) -> Iterator[Gradients]:
        feeder = self._feeder
        executor, feeds = self._executor, feeder.feeds(batch)
        if class_weights is not None:
            feeds[CLASS_WEIGHTS] = feeder.class_weights(feeds, class_weights)
            executor = feeder.weighted_executor(self._variables)
        trainable, step = list(self._trainer.rules), self.iteration_count
        found = executor.gradients(
            feeds, self._losses, trainable, seed=self.training_state.seed, step=step, part=part
        )
        if not found.gradients:
            raise ConfigurationError("nothing is left to train: no variable reaches a loss")
        yield found

    def _reductions(self) -> Reductions:
        feeder, executor = self._feeder, self._executor
        return reductions_of(
            self._graph,
            self._losses,
            lambda batch, names, step: executor.run(feeder.feeds(batch), names, step=step),
        )

    def _loss_names(self) -> list[str]:
        return self._losses

    def _refresh_rules(self) -> None:
        self._cached_feeder = None

    def _set_policy(self, policy: Policy) -> None:
        policy.applied({}, self._parameters())  # to refuse unknown names now
        self._config = self._config and replace(self._config, **vars(policy.controls))
        super()._set_policy(policy)

    def _required_config(self) -> TrainingConfig:
        if not self._config:
            raise ConfigurationError(
                "the graph has no training_config. Set it to "
                "TrainingConfig(updater=..., features=[...], labels=[...]), or add an output layer "
                "with TransferLearning"
            )
        return self._config

    def _made_loss(self, variable: SDVariable) -> None:
        if variable._value.graph is self._graph:  # what a loop or a branch makes is private to it
            self.set_loss_variables(*self._losses, variable)

    def _required_losses(self) -> list[str]:
        if not self._losses:
            raise ConfigurationError(
                "the graph has no loss. Name one with set_loss_variables, or add an output layer "
                "with TransferLearning"
            )
        return self._losses

    def _rules(self, variables: Iterable[str]) -> dict[str, UpdateRule]:
        """As the configuration and `set_learning_rate` give them. The policy comes on top."""
        config = self._required_config()
        parameters = {x.name: x for x in self._parameters()} if config.overrides else {}
        rules = ((name, config._rule(parameters.get(name))) for name in variables)
        return {x: replace(y, updater=at_rate(y.updater, self._rates.get(x))) for x, y in rules}

    def _updater_classes(self) -> dict[str, type]:
        rules = self._rules(self._variables) if self._config else {}
        return {name: type(rule.updater) for name, rule in rules.items()}

    def _trainable(self, reaching: Sequence[str] | None = None) -> list[str]:
        nodes = self._graph.nodes
        if reaching is not None:
            nodes = needed_nodes(self._graph, [*map(self._own, reaching)], training=True)
        stored = (node.op.name for node in nodes if isinstance(node.op, Variable))
        return [name for name in stored if name not in self._frozen]

    def _trainable_under(self, scope: str) -> list[str]:
        trainable = [x for x in self._parameters() if x.trainable]
        if not (names := [x.name for x in trainable if x.is_in(scope)]):
            known = dict.fromkeys(name for x in trainable for name in (x.scope, x.name))
            raise unknown_name("trainable variable, added layer or scope", scope, known)
        return names

    def _names(self, keys: Key | Iterable[Key]) -> list[str]:
        return [self._own(key).name for key in listed(keys)]

    def _floats(self, keys: Key | Iterable[Key], purpose: str) -> list[str]:
        for name in (names := self._names(keys)):
            if not (type := self._graph[name].type).is_float:
                raise ShapeError(f"only floats can {purpose}, but {name!r} is {type}")
        return names

    def _feeds(self, feeds: Mapping[Any, ArrayLike]) -> dict[str, ArrayLike]:
        if not isinstance(feeds, Mapping):
            found = type(feeds).__name__
            raise DataError(f"expected a dict of arrays for {self.inputs}, found {found}")
        return {self._own(key).name: array for key, array in feeds.items()}

    def _edited(self, renamed: tuple[str, str] | None = None) -> None:
        self._cached_executor = None
        if renamed:
            old, new = renamed
            self._losses = [new if x == old else x for x in self._losses]
            self._outputs = self._outputs and [new if x == old else x for x in self._outputs]
            self._config = self._config and self._config._renamed(old, new)
            controls = self._policy.controls
            if new in self._variables and controls != Controls():
                self._set_policy(Policy(controls._following(old, new)._within(self._parameters())))
            settings: list[Any] = [self._rates, self.training_state.updater]
            for table in settings:
                if old in table:
                    table[new] = table.pop(old)

    # Plans are made again rather than pickled.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_executor": None, "_cached_feeder": None}


def listed(keys: Key | Iterable[Key]) -> Sequence[Key]:
    return [keys] if isinstance(keys, Key) or not isinstance(keys, Iterable) else list(keys)
