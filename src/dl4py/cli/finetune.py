"""`dl4py finetune`."""

import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.cli.datasets import Reading, for_finetuning
from dl4py.cli.graphs import free_batch_size
from dl4py.cli.head import find_cut, solve_head, with_new_head
from dl4py.data.dataset import Batches
from dl4py.errors import UnsupportedError
from dl4py.formats import checked_target, save
from dl4py.nn.network import Network
from dl4py.nn.statistics import refresh_statistics
from dl4py.nn.transfer import TransferLearning
from dl4py.samediff import SameDiff
from dl4py.sources import load
from dl4py.train import Adam, History, Schedule, TrainingListener

_STATISTICS_PICTURES = 256
_HEAD_PICTURES = 2048


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float | None
    cut: str | None
    freeze: str | None
    held_out: float
    pixels: str | None
    seed: int


def run(source: str, data: Path, out: Path, recipe: Recipe, device: str) -> None:
    target = checked_target(out)
    model = load(source, device=device)
    if isinstance(model, SameDiff):
        if target.suffix.lower() == ".zip":
            raise UnsupportedError(f"{source} holds a graph, so {out} must end in .fb or .onnx")
        free_batch_size(model)
    labelled = for_finetuning(model, data, Reading(pixels=recipe.pixels))
    training, held_out = labelled.split(recipe.held_out, recipe.seed)
    classes = labelled.class_names or []
    cut = recipe.cut or find_cut(model)
    transfer, features = with_new_head(model, cut, len(classes))
    tuned = _rebuilt(transfer, isinstance(model, Network), recipe)
    tuned.class_names, tuned.preprocessor = classes, labelled.preprocessor
    rate = _fitting_rate(model) if recipe.learning_rate is None else recipe.learning_rate
    counts = f"{len(training)} pictures to train on, {len(held_out or ())} held out"
    print(f"{len(classes)} classes; {counts}")
    print(f"New head on {cut!r}; learning rate {rate:.2g}", flush=True)

    batches = training.batches(recipe.batch_size)
    validation = held_out.batches(recipe.batch_size) if held_out else None
    statistics = _FreshStatistics(batches, recipe)
    statistics.refresh(tuned)
    sample = training.sample(_HEAD_PICTURES, recipe.seed)
    solve_head(tuned, features, sample.batches(recipe.batch_size))
    [head], iterations = tuned.outputs, recipe.epochs * (batches.count or 1)
    tuned.set_learning_rate(_RiseAndFall(rate, iterations))
    tuned.set_learning_rate(
        _RiseAndFall(min(rate, _fitting_rate(tuned, f"{head}_W")), iterations), head
    )
    best = _BestEpoch(tuned, validation)
    tuned.fit(
        batches, epochs=recipe.epochs, validation_data=validation, listeners=[statistics, best]
    )
    tuned.set_learning_rate(rate / 10)  # the schedule has run out, and no file can hold it
    if best.epoch < recipe.epochs:
        for name, tensor in best.variables.items():
            tuned._variables[name].copy_(tensor)
        kept = f"epoch {best.epoch}" if best.epoch else "the new head alone"
        print(f"Keeping {kept}, which scored best on the held-out pictures")
    if validation:
        print(f"Held out. {tuned.evaluate(validation).stats()}")
    save(tuned, out)
    print(f"Saved {out}")


def _rebuilt(transfer: TransferLearning[Any], has_layers: bool, recipe: Recipe) -> Any:
    transfer.fine_tune_configuration(updater=Adam(), seed=recipe.seed)
    if has_layers:
        transfer.fine_tune_configuration(bias_updater=Adam())
    if recipe.freeze:
        transfer.set_feature_extractor(recipe.freeze)
    return transfer.build()


def _fitting_rate(model: Network | SameDiff, only: str | None = None) -> float:
    """Adam moves each weight by about the rate, and trained models' weights differ tenfold in size.

    A fixed rate would wreck the features of one model and leave another's unchanged.
    """
    if isinstance(model, Network):
        names = [x.name for x in model._assembly.parameters if x.role == "weight"]
    else:
        names = [
            name for name, x in model._variables.items() if x.numel() > max(x.shape, default=1)
        ]
    weights = (model._variables[name].double() for name in ([only] if only else names))
    sizes = [float(w.square().mean().sqrt()) for w in weights] or [0.1]
    return float(min(np.median(sizes) / 100, 3e-3))


@dataclass(frozen=True)
class _RiseAndFall(Schedule):
    """A short warm-up, while Adam's estimates are poor, and then half a cosine."""

    peak: float
    iterations: int

    def value_at(self, iteration: int, epoch: int) -> float:
        warm = min((iteration + 1) / math.ceil(self.iterations / 10), 1)
        return self.peak * warm * (1 + math.cos(math.pi * iteration / self.iterations)) / 2


class _FreshStatistics(TrainingListener):
    """Batch norm's running averages trail the weights by more steps than a small folder gives."""

    def __init__(self, batches: Batches, recipe: Recipe) -> None:
        self._batches, self._recipe = batches, recipe

    def iteration_done(self, model: Any, score: float) -> None:
        if model.iteration_count % (self._batches.count or 1) == 0:
            self.refresh(model)

    def refresh(self, model: Network | SameDiff) -> None:
        if isinstance(model, SameDiff):
            return  # an imported batch norm goes on using the statistics that it came with
        count = -(-_STATISTICS_PICTURES // self._recipe.batch_size)
        shares = self._batches.epoch(
            np.random.default_rng([self._recipe.seed, model.iteration_count])
        )
        refresh_statistics(model, (data.features for data, _ in islice(shares, count) if data))


class _BestEpoch(TrainingListener):
    """Remembers the parameters with the best held-out score, those from before training too."""

    def __init__(self, model: Network | SameDiff, validation: Batches | None) -> None:
        score = model._validate(validation)[0] if validation else math.inf
        self._keep(model, score)

    def on_epoch_end(self, model: Any, history: History) -> None:
        if (score := (history.validation_scores or [0.0])[-1]) <= self._score:
            self._keep(model, score)

    def _keep(self, model: Network | SameDiff, score: float) -> None:
        self.epoch, self._score = model.epoch_count, score
        self.variables = {name: tensor.clone() for name, tensor in model._variables.items()}
