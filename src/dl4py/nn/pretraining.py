"""Unsupervised training of one layer, as a model of its own for the one training loop."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dl4py.data import DataSet
from dl4py.data.arrays import is_arrays
from dl4py.data.dataset import Share
from dl4py.data.examples import Examples
from dl4py.errors import ConfigurationError
from dl4py.nn.assembly import PRETRAIN_SCORE
from dl4py.nn.runner import Runner
from dl4py.runtime import Gradients, Variables, to_numpy
from dl4py.train.assessing import Assessment
from dl4py.train.model import Model
from dl4py.train.team import Team
from dl4py.train.trainer import Trainer


def pretrainable(runner: Runner) -> list[str]:
    assembly = runner.assembly
    learning = dict.fromkeys(p.vertex for p in assembly.parameters if p.trainable)
    return [name for name in learning if name + PRETRAIN_SCORE in assembly.graph.values]


def unlabelled(x: Any) -> Any:
    """Data for `fit` from features alone: they stand in for the labels, which nothing reads."""
    if is_arrays(x):
        return DataSet(x, x)
    if isinstance(x, DataSet | Examples | tuple):
        return x
    batches = map(unlabelled, x)
    return batches if isinstance(x, Iterator) else list(batches)


class Pretraining(Model):
    """As in DL4J, it has its own updater state and counters. The layers before it only infer."""

    def __init__(self, runner: Runner, layer: str, variables: Variables, seed: int) -> None:
        if layer not in (choices := pretrainable(runner)):
            raise ConfigurationError(f"layer {layer!r} cannot be pretrained. These can: {choices}")
        assembly = runner.assembly
        rules = {p.name: p.rule for p in assembly.parameters if p.vertex == layer and p.trainable}
        super().__init__(Trainer(variables, rules, pretraining=True), seed)
        self._layer, self._runner = layer, Runner(assembly, self._trainer, seed)

    def _check(self, data: DataSet) -> None:
        pass  # it has no labels

    def _backpropagate(
        self, batch: DataSet, class_weights: Sequence[float] | None
    ) -> Iterator[Gradients]:
        call = self._runner.unlabelled(batch.features, batch.features_mask)
        sources = self._runner.assembly.configuration.vertices[self._layer].inputs
        inputs = {name: to_numpy(x) for name, x in self._runner.run(call, sources).items()}
        call = call._replace(feeds={**call.feeds, **inputs})
        yield self._runner.gradients(call, self._layer + PRETRAIN_SCORE, update_state=False)

    def _loss_weights(self, team: Team) -> Callable[[Share], list[float]]:
        return self._runner.part_of_score

    def _assess(self, batch: DataSet) -> Assessment:
        call = self._runner.unlabelled(batch.features, batch.features_mask)
        [score] = self._runner.run(call, [self._layer + PRETRAIN_SCORE]).values()
        return Assessment(float(score), {})
