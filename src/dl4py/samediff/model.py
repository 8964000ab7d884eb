"""The half of SameDiff that runs, differentiates and trains a graph."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import ArrayLike

from dl4py.data.arrays import is_arrays
from dl4py.data.dataset import Arrays, Batches, Data, DataSet
from dl4py.data.inference import in_batches
from dl4py.errors import ConfigurationError, DataError, ShapeError, UnsupportedError, unknown_name
from dl4py.graph import Placeholder, Variable
from dl4py.ops.record import Array
from dl4py.runtime import Executor, Gradients, OpListener, Variables, observed_by, to_numpy
from dl4py.runtime.planner import needed_nodes
from dl4py.runtime.rows import keeps_rows_apart
from dl4py.samediff.batches import Feeder, features_masks, placeholders_of
from dl4py.samediff.builder import Builder
from dl4py.samediff.joined_loss import JoinedLosses
from dl4py.samediff.namespaces.base_arithmetic import BaseArithmetic
from dl4py.samediff.namespaces.base_indexing import BaseIndexing
from dl4py.samediff.namespaces.base_reductions import BaseReductions
from dl4py.samediff.namespaces.base_shapes import BaseShapes
from dl4py.samediff.namespaces.bitwise import SDBitwise
from dl4py.samediff.namespaces.cnn import SDCNN
from dl4py.samediff.namespaces.image import SDImage
from dl4py.samediff.namespaces.linalg import SDLinalg
from dl4py.samediff.namespaces.loss import SDLoss
from dl4py.samediff.namespaces.math import SDMath
from dl4py.samediff.namespaces.nn import SDNN
from dl4py.samediff.namespaces.random import SDRandom
from dl4py.samediff.namespaces.rnn import SDRNN
from dl4py.samediff.summary import plot, summary
from dl4py.samediff.targets import unscored
from dl4py.samediff.variable import SDVariable
from dl4py.train.assessing import Assessment
from dl4py.train.config import TrainingConfig
from dl4py.train.model import Model
from dl4py.train.schedules import Rate, current
from dl4py.train.team import Team
from dl4py.train.trainer import Trainer, UpdateRule
from dl4py.train.updaters import RateUpdater, Updater

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Key = SDVariable | str


class SameDiff(Builder, Model, BaseArithmetic, BaseReductions, BaseShapes, BaseIndexing):
    """A graph of named variables, of which any part can be run, differentiated and trained."""

    def __init__(self, *, seed: int = 0, device: str = "cpu", precision: str = "float32") -> None:
        """`seed` decides shuffling, and what random ops draw."""
        Builder.__init__(self, Variables(device, precision))
        Model.__init__(self, Trainer(self._variables, {}), seed)
        self._losses: list[str] = []
        self._outputs: list[str] | None = None
        self._config: TrainingConfig | None = None
        self._rates: dict[str, Rate] = {}
        """Of the variables whose learning rate is not the configuration's."""
        self._runs = 0
        self._cached_executor: Executor | None = None
        self._cached_feeder: Feeder | None = None

    @property
    def _sd(self) -> Builder:  # type: ignore[override]
        return self

    @property
    def math(self) -> SDMath:
        return SDMath(self)

    @property
    def nn(self) -> SDNN:
        return SDNN(self)

    @property
    def cnn(self) -> SDCNN:
        return SDCNN(self)

    @property
    def rnn(self) -> SDRNN:
        return SDRNN(self)

    @property
    def loss(self) -> SDLoss:
        return SDLoss(self)

    @property
    def linalg(self) -> SDLinalg:
        return SDLinalg(self)

    @property
    def image(self) -> SDImage:
        return SDImage(self)

    @property
    def random(self) -> SDRandom:
        return SDRandom(self)

    @property
    def bitwise(self) -> SDBitwise:
        return SDBitwise(self)

    @property
    def inputs(self) -> list[str]:
        """The placeholders."""
        nodes = self._graph.nodes
        return [node.outputs[0].name for node in nodes if isinstance(node.op, Placeholder)]

    @property
    def outputs(self) -> list[str]:
        """Those given to `set_outputs`, or else the results of ops that no op takes."""
        if self._outputs is not None:
            return list(self._outputs)
        taken = {value for node in self._graph.nodes for value in node.inputs}
        taken.update(self._graph.updates.values())
        results = (value for node in self._graph.nodes if node.inputs for value in node.outputs)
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
        """Setting one keeps the counters and, if the updater is of the same class, its state."""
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
        if not config or not self._config or type(config.updater) is not type(self._config.updater):
            self._trainer.set_state({})
        self._config, self._rates, self._cached_feeder = config, {}, None

    def summary(self) -> str:
        """A table of the variables, with their shapes and the ops that make them."""
        return summary(self.variables, self.outputs, self._losses)

    def plot(self, outputs: Key | Sequence[Key] | None = None) -> "Figure":
        """A picture of the ops, up to the outputs and losses or to the named variables."""
        names = self._names([*self.outputs, *self._losses] if outputs is None else outputs)
        return plot(self._graph, self.variables, names)

    @overload
    def output(
        self,
        x: Mapping[str, ArrayLike],
        outputs: Key | Sequence[Key] | None = None,
        *,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> dict[str, Array]: ...

    @overload
    def output(
        self,
        x: Data,
        outputs: Key | Sequence[Key] | None = None,
        *,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> Any: ...

    def output(
        self,
        x: Data,
        outputs: Key | Sequence[Key] | None = None,
        *,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> Any:
        """Compute the named variables, or the outputs that need no labels, by name.

        Only the feeds that those depend on are needed, and any variable may be fed. A bare array
        feeds the one placeholder that they need, and without `outputs` gives an array, or a list.
        `train` turns dropout on. Random ops draw anew in each call.

        Whatever `fit` takes goes batch by batch, and so does a large array if the graph keeps its
        rows apart. A `batch_size` cuts any array.
        """
        everyone = [*self._listeners, *listeners]

        def call(features: Arrays, mask: Arrays | None) -> tuple[dict[str, ArrayLike], list[str]]:
            names = self._predicted(features) if outputs is None else self._names(outputs)
            return self._output_feeds(features, mask, names), names

        def run(features: Arrays, mask: Arrays | None) -> dict[str, Array]:
            feeds, names = call(features, mask)
            run = self._runs = self._runs + 1  # another thread may count on before this one starts
            found = self._executor.run(feeds, names, training=train, seed=self._seed, step=-run)
            pairs = zip(names if outputs is None else _listed(outputs), names, strict=True)
            return {x if isinstance(x, str) else name: to_numpy(found[name]) for x, name in pairs}

        def may_cut(features: Arrays, mask: Arrays | None) -> bool:
            is_plain = not train and not any(isinstance(one, OpListener) for one in everyone)
            return is_plain and keeps_rows_apart(self._graph, *call(features, mask))

        with observed_by(everyone):
            arrays, fed_by_name = in_batches(run, x, None, batch_size, may_cut, self.feature_names)
        if fed_by_name or outputs is not None:
            return arrays
        first, *others = arrays.values()
        return [first, *others] if others else first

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
            found = self._gradients(self._feeds(feeds), names, names)
        zeros = {
            name: x.new_zeros(x.shape)
            for name, x in found.outputs.items()
            if name not in found.gradients
        }
        return {name: to_numpy((found.gradients | zeros)[name]) for name in names}

    def get_learning_rate(self, layer: str) -> float | None:
        """The rate of a variable, or of the first in a name scope; None if it has none."""
        updater = self._updater(self._trainable_under(layer)[0])
        has_rate = isinstance(updater, RateUpdater)
        return current(updater.learning_rate, self._trainer.clock) if has_rate else None  # type: ignore[attr-defined]

    def set_learning_rate(self, rate: Rate, layer: str | None = None) -> None:
        """Set a number or a schedule for all variables, or for one, an added layer or a scope."""
        config = self._required_config()
        if not isinstance(config.updater, RateUpdater):
            raise ConfigurationError(f"{type(config.updater).__name__} has no learning rate")
        updater = replace(config.updater, learning_rate=rate)
        if layer is None:
            self._config, self._rates = replace(config, updater=updater), {}
        else:
            self._rates |= dict.fromkeys(self._trainable_under(layer), rate)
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
            config = self._required_config()
            regularization, ascends = config._regularization(), not config.minimize
            if regularization and ascends:
                raise UnsupportedError("with minimize=False, DL4J's penalties make weights grow")
            losses = self._required_losses()
            self._trainer.set_rules(
                {
                    name: UpdateRule(self._updater(name), regularization, ascends=ascends)
                    for name in self._trainable(reaching=losses)
                }
            )
            self._cached_feeder = Feeder(graph, config, losses, self.outputs)
        return self._cached_feeder

    def _batches(self, x: Data, y: Arrays | None, batch_size: int) -> Batches:
        if y is None and is_arrays(x) and not self._required_config().labels:
            y = {}
        return super()._batches(x, y, batch_size)

    def _class_count(self) -> int | None:
        return self._feeder.class_count if self._config else None

    def _check(self, data: DataSet) -> None:
        if self._config:
            self._feeder.check(data)

    def _backpropagate(
        self, batch: DataSet, class_weights: Sequence[float] | None
    ) -> Iterator[Gradients]:
        if class_weights is not None:
            raise UnsupportedError("a graph's loss is its own. Give the loss op weights instead")
        found = self._gradients(self._feeder.feeds(batch), list(self._trainer.rules))
        if not found.gradients:
            raise ConfigurationError("nothing is left to train: no variable reaches a loss")
        yield found

    def _loss_weights(self, team: Team) -> JoinedLosses:
        feeder, executor = self._feeder, self._executor
        return JoinedLosses(
            self._graph,
            self._losses,
            lambda batch, names, step: executor.run(feeder.feeds(batch), names, step=step),
            team,
        )

    def _assess(self, batch: DataSet) -> Assessment:
        if not self._config:
            outputs = self.output(batch.features, self.outputs)
            return Assessment(math.nan, unscored(self._graph, outputs, batch))
        feeder = self._feeder
        feeds, names = feeder.feeds(batch), [*self._losses, *feeder.predictions]
        results = self._executor.run(feeds, names, seed=self._seed, step=self.iteration_count)
        score = float(sum(results[name].sum() for name in self._losses) + self._trainer.penalty())
        predictions = {name: to_numpy(results[name]) for name in feeder.predictions}
        return Assessment(score, feeder.outcomes(feeds, predictions))

    def _gradients(
        self, feeds: Mapping[str, ArrayLike], of: Sequence[str], outputs: Sequence[str] = ()
    ) -> Gradients:
        losses, step = self._required_losses(), self.iteration_count
        return self._executor.gradients(feeds, losses, of, outputs, seed=self._seed, step=step)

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
            raise ConfigurationError("the graph has no loss. Name one with set_loss_variables")
        return self._losses

    def _updater(self, variable: str) -> Updater:
        updater: Any = self._required_config().updater
        rate = self._rates.get(variable)
        return updater if rate is None else replace(updater, learning_rate=rate)  # type: ignore[no-any-return]

    def _trainable(self, reaching: Sequence[str] | None = None) -> list[str]:
        nodes = self._graph.nodes
        if reaching is not None:
            nodes = needed_nodes(self._graph, [*map(self._own, reaching)], training=True)
        stored = (node.op.name for node in nodes if isinstance(node.op, Variable))
        return [name for name in stored if name not in self._frozen]

    def _trainable_under(self, scope: str) -> list[str]:
        trainable = self._trainable()
        names = [x for x in trainable if x == scope or x.startswith(f"{scope}/")]
        if not (names := names or [x for x in trainable if x.rpartition("_")[0] == scope]):
            raise unknown_name("trainable variable, added layer or name scope", scope, trainable)
        return names

    def _names(self, keys: Key | Iterable[Key]) -> list[str]:
        return [self._own(key).name for key in _listed(keys)]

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

    def _predicted(self, feeds: Arrays) -> list[str]:
        """The outputs, without those that need labels which are not among the feeds."""
        absent = set(self._config.labels if self._config else ())
        absent -= self._feeds(feeds).keys() if isinstance(feeds, Mapping) else set()
        names = self.outputs
        if absent:
            names = [x for x in names if absent.isdisjoint(placeholders_of(self._graph, [x]))]
            names = names or list(self._feeder.predictions)
        if not names:
            raise ConfigurationError("the graph has no outputs. Name the variables to compute")
        return names

    def _output_feeds(
        self, features: Arrays, mask: Arrays | None, outputs: Sequence[str]
    ) -> dict[str, ArrayLike]:
        masks = {} if mask is None else features_masks(self._required_config(), mask)
        if isinstance(features, Mapping):
            return {**self._feeds(features), **masks}
        return {self._only_input(outputs, masks): features, **masks}

    def _only_input(self, outputs: Sequence[str], fed: Container[str] = ()) -> str:
        needed = [name for name in placeholders_of(self._graph, outputs) if name not in fed]
        if len(needed) != 1:
            raise DataError(f"{outputs} need the inputs {needed}. Pass a dict by those names")
        return needed[0]

    def _edited(self, renamed: tuple[str, str] | None = None) -> None:
        self._cached_executor = None
        if renamed:
            old, new = renamed
            self._losses = [new if x == old else x for x in self._losses]
            self._outputs = self._outputs and [new if x == old else x for x in self._outputs]
            self._config = self._config and self._config._renamed(old, new)
            settings: list[dict[str, Any]] = [self._rates, self._trainer.state]
            for table in settings:
                if old in table:
                    table[new] = table.pop(old)

    # Plans are made again rather than pickled.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_executor": None, "_cached_feeder": None}


def _listed(keys: Key | Iterable[Key]) -> Sequence[Key]:
    return [keys] if isinstance(keys, Key) or not isinstance(keys, Iterable) else list(keys)
