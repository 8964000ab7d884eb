"""`dl4py finetune`."""

import math
import zlib
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.cli.datasets import Labelled, Reading, for_finetuning
from dl4py.cli.graphs import free_batch_size
from dl4py.cli.head import find_cut, solve_head, with_new_head
from dl4py.cli.messages import tell
from dl4py.cli.runs import RunFolder, say
from dl4py.data.dataset import Batches
from dl4py.errors import UnsupportedError
from dl4py.formats import checked_target, save
from dl4py.nn.network import Network
from dl4py.nn.statistics import refresh_statistics
from dl4py.nn.transfer import TransferLearning
from dl4py.runtime.tensors import checked_precision
from dl4py.samediff import SameDiff
from dl4py.sources import load
from dl4py.train import Adam, CosineSchedule, RampSchedule, Schedule, TrainingListener
from dl4py.train.schedules import check_range
from dl4py.train.team import is_leader

_STATISTICS_EXAMPLES = 256
_HEAD_EXAMPLES = 2048


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float | None
    cut: str | None
    freeze: str | None
    held_out: float
    seed: int
    reading: Reading


def run(
    source: str, data: Path, out: Path, recipe: Recipe, device: str, precision: str, *, resume: bool
) -> None:
    target, precision = checked_target(out), checked_precision(precision)
    check_range("--learning-rate", recipe.learning_rate or 0)
    model = load(source, device=device)
    if isinstance(model, SameDiff):
        if target.suffix.lower() == ".zip":
            raise UnsupportedError(f"{source} holds a graph, so {out} must end in .fb or .onnx")
        free_batch_size(model)
    labelled = for_finetuning(model, data, recipe.reading)
    training, held_out = labelled.split(recipe.held_out, recipe.seed)
    noun = "pictures" if data.is_dir() else "examples"
    counts = f"{len(training)} {noun} to train on, {len(held_out or ())} held out"
    say(f"{len(labelled.class_names or ())} classes; {counts}")

    rate = _fitting_rate(model) if recipe.learning_rate is None else recipe.learning_rate
    batches = training.batches(recipe.batch_size)
    validation = held_out.batches(recipe.batch_size) if held_out else None
    statistics = _FreshStatistics(batches, recipe)
    folder = RunFolder(target, _settings(source, labelled, recipe))
    resumed = folder.resume(device) if resume else None
    if not (tuned := resumed):
        tuned = _prepared(model, training, recipe, rate, statistics)
        folder.begin(tuned)
    tuned.precision = precision
    with folder.kept_until_done():
        best = folder.best_keeper(tuned)
        if validation and not resumed:
            best._consider(tuned, tuned._validate(validation).score)
        listeners = [statistics, *folder.savers, *([best] if validation else [])]
        tuned.fit(
            batches, until_epoch=recipe.epochs, validation_data=validation, listeners=listeners
        )
        tuned.set_learning_rate(rate / 10)  # the schedule has run out
        save(tuned, out)
    if (epoch := tuned.epoch_count) < recipe.epochs:
        kept = f"epoch {epoch}" if epoch else "the new head alone"
        say(f"Keeping {kept}, which scored best on the held-out {noun}")
    if validation and is_leader():
        print(f"Held out. {tuned.evaluate(validation).stats()}", flush=True)
    if tuned.preprocessor and target.suffix.lower() == ".onnx" and is_leader():
        kind = type(tuned.preprocessor).__name__
        advice = "To put it in, save a .fb and convert that with --preprocessing"
        tell("warning", f"{out} leaves out the model's {kind}. {advice}")
    say(f"Saved {out}")


def _settings(source: str, labelled: Labelled, recipe: Recipe) -> dict[str, Any]:
    flags = asdict(recipe)
    flags |= flags.pop("reading")
    return {
        "MODEL": Path(source).name,
        **{f"--{name.replace('_', '-')}": value for name, value in flags.items()},
        "the classes": labelled.class_names,
        "the number of examples": len(labelled),
        "the labels' checksum": zlib.crc32(np.asarray(labelled.data.labels).tobytes()),
    }


def _prepared(
    model: Network | SameDiff,
    training: Labelled,
    recipe: Recipe,
    rate: float,
    statistics: "_FreshStatistics",
) -> Network | SameDiff:
    """The model with a new head that already fits, and with its schedules."""
    cut = recipe.cut or find_cut(model)
    transfer, features = with_new_head(model, cut, len(training.class_names or ()))
    tuned: Network | SameDiff = _rebuilt(transfer, isinstance(model, Network), recipe)
    tuned.class_names, tuned.preprocessor = training.class_names, training.preprocessor
    tuned.feature_names = tuned.feature_names or training.feature_names
    say(f"New head on {cut!r}; learning rate {rate:.2g}")
    statistics.refresh(tuned)
    sample = training.sample(_HEAD_EXAMPLES, recipe.seed)
    solve_head(tuned, features, sample.batches(recipe.batch_size))
    [head], iterations = tuned.outputs, recipe.epochs * statistics.iterations_per_epoch
    tuned.set_learning_rate(_rise_and_fall(rate, iterations))
    head_rate = min(rate, _fitting_rate(tuned, f"{head}_W"))
    tuned.set_learning_rate(_rise_and_fall(head_rate, iterations), head)
    return tuned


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


def _rise_and_fall(peak: float, iterations: int) -> Schedule:
    """A short warm-up, while Adam's estimates are poor, and then half a cosine."""
    return RampSchedule(CosineSchedule(peak, iterations), math.ceil(iterations / 10))


class _FreshStatistics(TrainingListener):
    """Batch norm's running averages trail the weights by more steps than a small folder gives."""

    def __init__(self, batches: Batches, recipe: Recipe) -> None:
        self._batches, self._recipe = batches, recipe
        self.iterations_per_epoch = batches.count or 1

    def iteration_done(self, model: Any, score: float) -> None:
        if model.iteration_count % self.iterations_per_epoch == 0:
            self.refresh(model)

    def refresh(self, model: Network | SameDiff) -> None:
        if isinstance(model, SameDiff):
            return  # an imported batch norm goes on using the statistics that it came with
        count = -(-_STATISTICS_EXAMPLES // self._recipe.batch_size)
        shares = self._batches.epoch(
            np.random.default_rng([self._recipe.seed, model.iteration_count])
        )
        refresh_statistics(model, (data.features for data, _ in islice(shares, count) if data))
