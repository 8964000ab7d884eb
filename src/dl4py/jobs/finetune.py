"""`dl4py.finetune`: a new head for the user's classes, and then the rest of the model."""

import copy
import math
import os
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.data.dataset import Batches
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.formats import checked_target, save
from dl4py.jobs.datasets import Labelled, Reading, UserData, for_finetuning, listed
from dl4py.jobs.head import find_cut, solve_head, with_new_head
from dl4py.jobs.messages import say
from dl4py.jobs.models import AnyModel, Source, free_batch_size, opened, pinned_batch_size
from dl4py.jobs.run_folder import RunFolder
from dl4py.listeners import EarlyStoppingListener
from dl4py.listeners.checkpoints import suffix_for
from dl4py.nn.statistics import refresh_statistics
from dl4py.nn.transfer import TransferLearning
from dl4py.runtime.tensors import checked_precision
from dl4py.train import Adam, CosineSchedule, RampSchedule, Schedule, TrainingListener
from dl4py.train.schedules import check_range
from dl4py.train.team import is_leader

_STATISTICS_EXAMPLES = 256
_HEAD_EXAMPLES = 2048


def finetune(
    model: Source,
    data: UserData,
    *,
    out: str | os.PathLike[str] | None = None,
    epochs: int = 5,
    batch_size: int = 16,
    learning_rate: float | None = None,
    cut: str | None = None,
    freeze: str | None = None,
    held_out: float = 0.2,
    label: str | int | None = None,
    resume: bool = False,
    pixels: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    ignore: str | int | Sequence[str | int] | None = None,
    seed: int = 0,
    device: str | None = None,
    precision: str | None = None,
    progress: bool = True,
) -> Any:
    """Give a model a new head for your classes, train it, and return it.

    `model` is a loaded model, which stays as it is, or whatever `load` takes. `data` is a folder
    with a subfolder of images for each class, a CSV file or a frame with a `label` column, a
    `.npz`, an ImageFolder, a DataSet, or `(x, y)`; several inputs go in a dict by name. It is raw
    data: the model's preprocessor is applied to it, and the result has that and the class names.

    The head goes on the layer or tensor `cut`, by default where the old one was. `freeze` keeps a
    layer and all before it fixed. `learning_rate` is Adam's peak rate. The share `held_out` is not
    trained on, and chooses the epoch that is kept.

    With `out` the result is also saved, and the run writes checkpoints beside it for `resume`.
    `pixels` says how the model wants images scaled, if it does not say so itself: "raw", "unit",
    "signed", "imagenet" or "caffe". `decimal`, `header`, `delimiter`, `encoding` and `ignore` are
    those of `read_csv`. Messages spell these keywords as the command's flags.
    """
    reading = Reading(listed(label), pixels, decimal, header, delimiter, encoding, listed(ignore))
    recipe = Recipe(epochs, batch_size, learning_rate, cut, freeze, held_out, seed, reading)
    tell = say if progress else lambda text: None
    target = None if out is None else checked_target(out)
    precision = precision and checked_precision(precision)
    if resume and not target:
        raise ConfigurationError("resume finds its checkpoints beside `out`. Pass that too")
    source = _with_free_batch(model, device)
    if target and target.suffix.lower() == ".zip" != suffix_for(source):
        raise UnsupportedError(f"the model is a graph, so {out} must end in .fb or .onnx")
    labelled = for_finetuning(source, data, reading)
    training, validation = labelled.split(held_out, seed)
    counts = f"{len(training)} {labelled.noun} to train on, {len(validation or ())} held out"
    tell(f"{len(labelled.class_names or ())} classes; {counts}")

    name = "a loaded model" if not isinstance(model, str | os.PathLike) else Path(model).name
    folder = RunFolder(target, _settings(name, labelled, recipe), tell) if target else None
    rate = _fitting_rate(source) if learning_rate is None else learning_rate
    resumed = folder.resume(source.device) if folder and resume else None
    if not (tuned := resumed):
        tuned = _prepared(source, training, recipe, rate, tell)
        if folder:
            folder.begin(tuned)
    tuned.precision = precision or source.precision
    batches = training.for_model(tuned).batches(batch_size)
    held = validation.for_model(tuned).batches(batch_size) if validation else None
    with folder.kept_until_done() if folder else nullcontext():
        best = EarlyStoppingListener(None, path=folder.path_of_best(tuned) if folder else None)
        if held and not resumed:
            best._consider(tuned, tuned._validate(held).score)
        listeners = [
            _FreshStatistics(batches, recipe),
            *(folder.savers if folder else []),
            *([best] if held else []),
        ]
        tuned.fit(
            batches,
            until_epoch=epochs,
            validation_data=held,
            listeners=listeners,
            progress=progress,
        )
        tuned.set_learning_rate(rate / 10)  # the schedule has run out
        if target:
            save(tuned, target)
    if (epoch := tuned.epoch_count) < epochs:
        kept = f"epoch {epoch}" if epoch else "the new head alone"
        tell(f"Keeping {kept}, which scored best on the held-out {labelled.noun}")
    if held and progress and is_leader():
        print(f"Held out. {tuned.evaluate(held).stats()}", flush=True)
    if target:
        _report_saved(tuned, target, tell)
    return tuned


@dataclass(frozen=True)
class Recipe:
    """The settings that decide the result."""

    epochs: int
    batch_size: int
    learning_rate: float | None
    cut: str | None
    freeze: str | None
    held_out: float
    seed: int
    reading: Reading

    def __post_init__(self) -> None:
        for name, least in ("epochs", 1), ("batch_size", 2), ("seed", 0):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise ConfigurationError(
                    f"{name} must be a whole number of at least {least}, found {value!r}"
                )
        check_range("--learning-rate", self.learning_rate or 0)


def _with_free_batch(source: Source, device: str | None) -> AnyModel:
    model = opened(source, device)
    if model is source and pinned_batch_size(model):
        model = TransferLearning[Any](model).build()  # the caller's stays as it is
    free_batch_size(model)
    return model


def _settings(source: str, labelled: Labelled, recipe: Recipe) -> dict[str, Any]:
    flags = asdict(recipe)
    flags |= flags.pop("reading")
    flags["ignore"] = flags["ignore"] or None
    return {
        "MODEL": source,
        **{f"--{name.replace('_', '-')}": value for name, value in flags.items()},
        "the classes": labelled.class_names,
        "the number of examples": len(labelled),
        "the labels' checksum": zlib.crc32(np.asarray(labelled.data.labels).tobytes()),
    }


def _prepared(
    model: AnyModel, training: Labelled, recipe: Recipe, rate: float, tell: Callable[[str], None]
) -> AnyModel:
    """The model with a new head that already fits, and with its schedules."""
    cut = recipe.cut or find_cut(model)
    transfer, features = with_new_head(model, cut, len(training.class_names or ()))
    updaters: Any = {"updater": Adam(), "bias_updater": None}
    transfer.fine_tune_configuration(**updaters, seed=recipe.seed)
    if recipe.freeze:
        transfer.set_feature_extractor(recipe.freeze)
    tuned: AnyModel = transfer.build()
    tuned.class_names = training.class_names
    tuned.preprocessor = copy.copy(training.preprocessor)  # a normaliser learns the columns' names
    tuned.feature_names = tuned.feature_names or training.feature_names
    tell(f"New head on {cut!r}; learning rate {rate:.2g}")
    training = training.for_model(tuned)
    batches = training.batches(recipe.batch_size)
    _FreshStatistics(batches, recipe).refresh(tuned)
    sample = training.sample(_HEAD_EXAMPLES, recipe.seed)
    solve_head(tuned, features, sample.batches(recipe.batch_size))
    [head], iterations = tuned.outputs, recipe.epochs * (batches.count or 1)
    tuned.set_learning_rate(_rise_and_fall(rate, iterations))
    head_rate = min(rate, _fitting_rate(tuned, f"{head}_W"))
    tuned.set_learning_rate(_rise_and_fall(head_rate, iterations), head)
    return tuned


def _report_saved(model: AnyModel, target: Path, tell: Callable[[str], None]) -> None:
    if model.preprocessor and target.suffix.lower() == ".onnx" and is_leader():
        warnings.warn(
            f"{target} leaves out the model's {type(model.preprocessor).__name__}. To put it in, "
            "save a .fb and convert that with --preprocessing",
            stacklevel=3,
        )
    tell(f"Saved {target}")


def _fitting_rate(model: AnyModel, only: str | None = None) -> float:
    """Adam moves each weight by about the rate, and trained models' weights differ tenfold in size.

    A fixed rate would wreck the features of one model and leave another's unchanged.
    """
    weights = (model._variables[x].double() for x in ([only] if only else model._weight_names()))
    sizes = [float(w.square().mean().sqrt()) for w in weights] or [0.1]
    return float(min(np.median(sizes) / 100, 3e-3))


def _rise_and_fall(peak: float, iterations: int) -> Schedule:
    """A short warm-up, while Adam's estimates are poor, and then half a cosine."""
    return RampSchedule(CosineSchedule(peak, iterations), math.ceil(iterations / 10))


class _FreshStatistics(TrainingListener):
    """Batch norm's running averages trail the weights by more steps than a small folder gives."""

    def __init__(self, batches: Batches, recipe: Recipe) -> None:
        self._batches, self._recipe = batches, recipe

    def iteration_done(self, model: Any, score: float) -> None:
        if model.iteration_count % (self._batches.count or 1) == 0:
            self.refresh(model)

    def refresh(self, model: AnyModel) -> None:
        count = -(-_STATISTICS_EXAMPLES // self._recipe.batch_size)
        shares = self._batches.epoch(
            np.random.default_rng([self._recipe.seed, model.iteration_count])
        )
        refresh_statistics(model, (data for data, _ in islice(shares, count) if data))
