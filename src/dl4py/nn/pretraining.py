"""Unsupervised training of one layer, as a model of its own for the one training loop."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dl4py.data import DataSet
from dl4py.data.arrays import is_arrays
from dl4py.data.dataset import Arrays, Batches, Data, copied
from dl4py.errors import ConfigurationError
from dl4py.nn.assembly import PRETRAIN_SCORE
from dl4py.nn.runner import Runner
from dl4py.runtime import Gradients, Part, to_numpy
from dl4py.train.evaluation import BatchResult
from dl4py.train.model import Model
from dl4py.train.parts import Reductions
from dl4py.train.trainer import Trainer


def pretrainable(runner: Runner) -> list[str]:
    assembly = runner.assembly
    learning = dict.fromkeys(p.vertex for p in assembly.parameters if p.trainable)
    return [name for name in learning if name + PRETRAIN_SCORE in assembly.graph.values]


def replayable(x: Any, prepare: Callable[[Any], Any]) -> Any:
    """An iterator's batches as a list, for several passes. It may refill one buffer for each."""
    if not isinstance(x, Iterator):
        return x
    return [*map(copied, Batches(x, None, 1, needs_labels=False, prepare=prepare))]


class Pretraining(Model):
    """As in DL4J, it has its own updater state and counters. The layers before it only infer."""

    _needs_labels = False

    def __init__(self, runner: Runner, layer: str, network: Model) -> None:
        if layer not in (choices := pretrainable(runner)):
            raise ConfigurationError(f"layer {layer!r} cannot be pretrained. These can: {choices}")
        assembly = runner.assembly
        self._own = [p.name for p in assembly.parameters if p.vertex == layer and p.trainable]
        trainer = Trainer(
            network._trainer.variables, {}, network.training_state.seed, pretraining=True
        )
        super().__init__(trainer)
        self._layer, self._runner = layer, Runner(assembly, trainer)
        trainer.state.lock = network.training_state.lock  # the parameters are the network's
        self._network = network
        self.follow(network._trainer)

    def follow(self, network: Trainer) -> None:
        rules = {name: network.rules[name] for name in self._own}
        self._trainer.set_rules(rules, network.max_grad_norm)

    def _batches(self, x: Data, y: Arrays | None, batch_size: int) -> Batches:
        return super()._batches(x, {} if is_arrays(x) else y, batch_size)

    def _as_input(self, data: Any) -> Any:
        return self._network._as_features(data)

    def _check(self, data: DataSet) -> None:
        pass  # it has no labels

    def _backpropagate(
        self, batch: DataSet, class_weights: Sequence[float] | None, part: Part
    ) -> Iterator[Gradients]:
        call = self._runner.unlabelled(batch.features, batch.features_mask)
        sources = self._runner.assembly.configuration.vertices[self._layer].inputs
        inputs = {name: to_numpy(x) for name, x in self._runner.run(call, sources).items()}
        call = call._replace(feeds={**call.feeds, **inputs})
        yield self._runner.gradients(
            call, [self._layer + PRETRAIN_SCORE], update_state=False, part=part
        )

    def _reductions(self) -> Reductions:
        return lambda batch: [self._runner.per_example(self._layer, batch)]

    def _evaluate_batch(self, batch: DataSet) -> BatchResult:
        call = self._runner.unlabelled(batch.features, batch.features_mask)
        [score] = self._runner.run(call, [self._layer + PRETRAIN_SCORE]).values()
        return BatchResult(float(score), {})
