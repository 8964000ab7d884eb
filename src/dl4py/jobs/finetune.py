"""`dl4py.finetune`: a new head for the user's classes, and then the rest of the model."""

import copy
import os
import warnings
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.data.dataset import Batches
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.formats import checked_target, save
from dl4py.jobs.datasets import Labelled, UserData, for_finetuning
from dl4py.jobs.feature_cache import with_cached_base
from dl4py.jobs.head import find_cut, solve_head, with_new_head
from dl4py.jobs.messages import Tell, note, say
from dl4py.jobs.models import AnyModel, Source, free_batch_size, opened, pinned_batch_size
from dl4py.jobs.rates import default_rate, peak_rate, schedule
from dl4py.jobs.run_folder import RunFolder
from dl4py.listeners import EarlyStoppingListener
from dl4py.listeners.checkpoints import suffix_for
from dl4py.nn.statistics import refresh_statistics
from dl4py.nn.transfer import TransferLearning
from dl4py.pipeline.features import Reading, listed
from dl4py.runtime.tensors import checked_precision
from dl4py.train import Adam, TrainingListener
from dl4py.train.distributed.group import ProcessGroup, is_distributed, is_rank_zero
from dl4py.train.schedules import check_range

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
    layer and all before it fixed. `learning_rate` is Adam's peak rate, by default measured on the
    model. The share `held_out` is not trained on, and chooses the epoch that is kept. If none beats
    the new head alone, a warning says so.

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
    parts = [part for part in labelled.split(held_out, seed) if part]
    counts = (
        f"{len(parts[0])} {labelled.noun} to train on, {len(labelled) - len(parts[0])} held out"
    )
    tell(f"{len(labelled.class_names or ())} classes; {counts}")

    folder = RunFolder(target, _settings(model, labelled, recipe), tell) if target else None
    resumed = folder.resume(source.device) if folder and resume else None
    tuned = resumed or _rebuilt(source, labelled, recipe, tell)
    tuned.precision = precision or source.precision
    parts = with_cached_base(tuned, [part.for_model(tuned) for part in parts], batch_size, tell)
    if not resumed:
        _warm_start(tuned, parts[0], recipe, tell)
    if folder and not resumed:
        folder.begin(tuned)
    training = parts[0].batches(batch_size)
    validation = parts[1].batches(batch_size) if parts[1:] else None
    with folder.kept_until_done() if folder else nullcontext():
        _train(tuned, training, validation, recipe, folder, progress)
        peak = peak_rate(tuned, epochs * (training.count or 1))
        tuned.set_learning_rate(peak / 10)  # the schedule has run out
        if target:
            save(tuned, target)
    _report_choice(tuned, recipe, labelled.noun, tell)
    if validation and progress and is_rank_zero():
        print(f"Held out. {tuned.evaluate(validation).stats()}", flush=True)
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
        check_range("--held-out", self.held_out)
        for name in "cut", "freeze":
            if not isinstance(value := getattr(self, name), str | int | None):
                raise ConfigurationError(f"{name} takes one layer or tensor, found {value!r}")


def _with_free_batch(source: Source, device: str | None) -> AnyModel:
    model = opened(source, device)
    if model is source and pinned_batch_size(model):
        model = TransferLearning[Any](model).build()  # the caller's stays as it is
    free_batch_size(model)
    return model


def _settings(source: Source, labelled: Labelled, recipe: Recipe) -> dict[str, Any]:
    flags = asdict(recipe)
    flags |= flags.pop("reading")
    flags["ignore"] = flags["ignore"] or None
    return {
        "MODEL": Path(source).name if isinstance(source, str | os.PathLike) else "a loaded model",
        **{f"--{name.replace('_', '-')}": value for name, value in flags.items()},
        "the classes": labelled.class_names,
        "the number of examples": len(labelled),
        "the labels' checksum": zlib.crc32(np.asarray(labelled.data.labels).tobytes()),
    }


def _rebuilt(model: AnyModel, data: Labelled, recipe: Recipe, tell: Tell) -> AnyModel:
    cut = find_cut(model) if recipe.cut is None else recipe.cut
    transfer = with_new_head(model, cut, len(data.class_names or ()))
    updaters: Any = {"updater": Adam(), "bias_updater": None}
    transfer.fine_tune_configuration(**updaters, seed=recipe.seed)
    transfer._editor.controls = replace(transfer._editor.controls, layer_decay=None)
    if recipe.freeze is not None:
        transfer.set_feature_extractor(recipe.freeze)
    tuned: AnyModel = transfer.build()
    tuned.class_names = data.class_names
    tuned.preprocessor = copy.copy(data.preprocessor)  # a normaliser learns the columns' names
    tuned.feature_names = tuned.feature_names or data.feature_names
    tell(f"New head on {cut!r}")
    if recipe.cut is None and cut in model.outputs:
        tell("That is the model's output. If it holds the old classes' scores, give a --cut")
    frozen = [x.name for x in tuned._parameters() if x.role == "weight" and not x.trainable]
    if frozen and recipe.freeze is None:
        note(
            f"the source has frozen weights, such as {frozen[0]!r}, and they stay so. To train "
            "them, start from TransferLearning(model).unfreeze().build()",
            stacklevel=3,
        )
    return tuned


def _warm_start(model: AnyModel, training: Labelled, recipe: Recipe, tell: Tell) -> None:
    """Fit the head alone, and schedule the learning rate."""
    batches, features = training.batches(recipe.batch_size), find_cut(model)
    _FreshStatistics(batches, recipe).refresh(model)
    sample = training.sample(_HEAD_EXAMPLES, recipe.seed)
    solve_head(model, features, sample.batches(recipe.batch_size))
    if (rate := recipe.learning_rate) is None:
        rate = default_rate(model, features, batches, recipe.epochs, recipe.seed)
        if is_distributed():  # processors round differently
            rate = ProcessGroup(model._variables.device).gather(rate)[0]
    tell(f"Learning rate {rate:.2g}")
    schedule(model, rate, recipe.epochs * (batches.count or 1))


def _train(
    model: AnyModel,
    training: Batches,
    validation: Batches | None,
    recipe: Recipe,
    folder: RunFolder | None,
    progress: bool,
) -> None:
    """With `validation` it ends at the best epoch, where the head alone counts as epoch 0."""
    listeners = [_FreshStatistics(training, recipe), *(folder.savers if folder else [])]
    if validation:
        best = EarlyStoppingListener(None, path=folder.path_of_best(model) if folder else None)
        listeners.append(best)
        if not model.training_state.position.best:
            best._consider(model, model._validate(validation).score)
    model.fit(
        training,
        until_epoch=recipe.epochs,
        validation_data=validation,
        listeners=listeners,
        progress=progress,
    )


def _report_choice(model: AnyModel, recipe: Recipe, noun: str, tell: Tell) -> None:
    if (epoch := model.epoch_count) < recipe.epochs:
        kept = f"epoch {epoch}" if epoch else "the new head alone"
        tell(f"Keeping {kept}, which scored best on the held-out {noun}")
    if not epoch:
        note(
            f"training did not beat the new head alone on the held-out {noun}, so the result has "
            "the source's weights under that head. If that is not good enough, try more data, "
            "more --epochs or a lower --learning-rate",
            stacklevel=3,
        )


def _report_saved(model: AnyModel, target: Path, tell: Tell) -> None:
    if model.preprocessor and target.suffix.lower() == ".onnx" and is_rank_zero():
        warnings.warn(
            f"{target} leaves out the model's {type(model.preprocessor).__name__}. To put it in, "
            "save a .fb and convert that with --preprocessing",
            stacklevel=3,
        )
    tell(f"Saved {target}")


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
