"""`dl4py.finetune`: a new head for the user's labels, and then the rest of the model."""

import copy
import os
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.data import DataSet, ImageFolder, ImagePreprocessor
from dl4py.data.dataset import Batches
from dl4py.errors import ConfigurationError, UnsupportedError, option
from dl4py.evaluation import RegressionEvaluation
from dl4py.formats import checked_target
from dl4py.formats.dl4j.images import adopt_java_loader, warn_of_other_pixels
from dl4py.jobs.datasets import UserData, for_finetuning
from dl4py.jobs.feature_cache import with_cached_base
from dl4py.jobs.head import find_cut, find_cuts, with_new_head
from dl4py.jobs.labelled import LabelledData
from dl4py.jobs.messages import Tell, note, say
from dl4py.jobs.models import (
    AnyModel,
    Source,
    from_rank_zero,
    opened,
    with_free_batch,
    with_free_steps,
    with_stored_size,
)
from dl4py.jobs.padding import heeds_masks
from dl4py.jobs.preprocessing import (
    choices_for,
    choose,
    end_in_label_units,
    for_training,
    store_label_scaling,
)
from dl4py.jobs.probe import solve_head
from dl4py.jobs.rates import default_rate, peak_rate, schedule
from dl4py.jobs.run_folder import RunFolder
from dl4py.jobs.targets import Target, find_target
from dl4py.listeners import EarlyStoppingListener
from dl4py.listeners.checkpoints import suffix_for
from dl4py.nn.statistics import refresh_statistics
from dl4py.nn.transfer import TransferLearning
from dl4py.pipeline.features import ReadOptions
from dl4py.tensors import checked_precision
from dl4py.train import Adam, TrainingListener
from dl4py.train.distributed.group import is_rank_zero
from dl4py.train.schedules import check_range

_STATISTICS_EXAMPLES = 256
_HEAD_EXAMPLES = 2048
_MATRICES = "weight", "embedding"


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
    label: str | int | Sequence[str | int] | None = None,
    regression: bool | None = None,
    sequence: str | int | None = None,
    resume: bool = False,
    pixels: str | None = None,
    size: int | tuple[int, int] | str | None = None,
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
    """Give a model a new head for your labels, train it, and return it.

    `model` is a loaded model, which stays as it is, or whatever `load` takes. `data` is a folder
    with a subfolder of images for each class, a CSV file or a frame with a `label` column, a
    `.npz`, an ImageFolder, a DataSet, or `(x, y)`; several inputs go in a dict by name. It is raw
    data: the model's preprocessor is applied to it, and the result has that and the class names.

    One `label` column holds classes, and several hold 0 or 1 for labels that may occur together.
    With `regression` they are quantities, and `predict` answers in their units. Numbers that look
    like a quantity are classes only with `regression=False`. `sequence` names the column that
    says which rows of a table are the steps of one sequence.

    The head goes on the layer or tensor `cut`, by default where the old one was. `freeze` keeps a
    layer and all before it fixed; all else trains, also what the source had frozen.
    `learning_rate` is Adam's peak rate, by default measured on the model. The share `held_out` is
    not trained on, and chooses the epoch that is kept. If none beats the new head alone, a warning
    says so.

    With `out` the result is also saved, and the run writes checkpoints beside it for `resume`.
    `pixels` says how the model wants images scaled: "raw", "unit", "signed", "imagenet" or "caffe".
    If neither it nor the model says, they are tried. `size` is the images' (height, width).
    `decimal`, `header`, `delimiter`, `encoding` and `ignore` are those of `read_csv`.
    """
    options = ReadOptions(
        label=label,
        pixels=pixels,
        decimal=decimal,
        header=header,
        delimiter=delimiter,
        encoding=encoding,
        ignore=ignore,
        size=size,
        sequence=sequence,
    )
    recipe = Recipe(
        epochs, batch_size, learning_rate, cut, freeze, held_out, seed, regression, options
    )
    tell = say if progress else lambda text: None
    path = None if out is None else checked_target(out)
    precision = precision and checked_precision(precision)
    if resume and not path:
        raise ConfigurationError("resume finds its checkpoints beside `out`. Pass that too")
    source = opened(model, device)
    source = with_free_batch(source, in_place=source is not model)
    source = source if sequence is None else with_free_steps(source)
    if source.preprocessor is None and isinstance(data, DataSet) and data._scaled_by:
        source = copy.copy(source)  # the result must scale raw input as the caller did
        source.preprocessor = copy.copy(data._scaled_by)
    if path and path.suffix.lower() == ".zip" != suffix_for(source):
        raise UnsupportedError(f"the model is a graph, so {out} must end in .fb or .onnx")
    labelled = for_finetuning(
        source, data, options, regression=bool(regression), is_cut=cut is not None
    )
    choices = choices_for(source, labelled, options, isinstance(data, ImageFolder))
    target, labelled = find_target(labelled, regression)
    given, held = labelled.split(held_out, seed)
    tell(f"{target}; {len(given)} {labelled.noun} to train on, {len(held or ())} held out")

    settings = _settings(model, labelled, target, recipe)
    folder = RunFolder(path, settings, target, tell) if path else None
    resumed = folder.resume(source.device) if folder and resume else None
    tuned = resumed or _rebuilt(source, labelled, target, recipe, tell)
    tuned.precision = precision or source.precision
    if resumed:
        parts = with_cached_base(tuned, _fed(tuned, given, held, target), batch_size, tell)
    else:
        tuned.preprocessor = choose(tuned, choices, given, target, batch_size, tell)
        store_label_scaling(tuned, given, target)
        if path and labelled.are_images and not isinstance(data, ImageFolder):
            adopt_java_loader(tuned, path.suffix)
            tuned = with_stored_size(tuned) if path.suffix.lower() == ".fb" else tuned
        if path and path.suffix.lower() != ".onnx" and isinstance(labelled.data, ImageFolder):
            warn_of_other_pixels(labelled.data.paths)
        if isinstance(how := tuned.preprocessor, ImagePreprocessor):
            tell(f"Images are read at {how.height} × {how.width}, as {how.color} in {how.format}")
        if folder:
            folder.try_format(tuned)
        parts = _fed(tuned, given, held, target)
        tuned = _fit_for_small_batches(tuned, parts[0], batch_size)
        parts = with_cached_base(tuned, parts, batch_size, tell)
        _warm_start(tuned, parts[0], target, recipe, tell)
        if folder:
            folder.begin(tuned)
    training = parts[0].batches(batch_size, seed)
    validation = parts[1].batches(batch_size) if held else None
    with folder.kept_until_done() if folder else nullcontext():
        _train(tuned, training, validation, recipe, folder, progress)
        peak = peak_rate(tuned, epochs * (training.count or 1))
        tuned.set_learning_rate(peak / 10)  # the schedule has run out
        end_in_label_units(tuned, target)
        if folder:
            folder.save(tuned)
    _report_choice(tuned, recipe, labelled.noun, tell)
    if held and progress and is_rank_zero():
        errors = RegressionEvaluation(target.names) if target.task == "regression" else None
        batches = held.preprocessed(tuned).batches(batch_size)
        print(f"Held out. {tuned.evaluate(batches, evaluations=errors).stats()}", flush=True)
    if path:
        tell(f"Saved {path}")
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
    regression: bool | None
    options: ReadOptions

    def __post_init__(self) -> None:
        for name, least in ("epochs", 1), ("batch_size", 2), ("seed", 0):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise ConfigurationError(
                    f"{name} must be a whole number of at least {least}, found {value!r}"
                )
        check_range(option("learning_rate"), self.learning_rate or 0)
        check_range(option("held_out"), self.held_out)
        for name in "cut", "freeze":
            if not isinstance(value := getattr(self, name), str | int | None):
                raise ConfigurationError(f"{name} takes one layer or tensor, found {value!r}")


def _settings(
    source: Source, labelled: LabelledData, target: Target, recipe: Recipe
) -> dict[str, Any]:
    flags = asdict(recipe)
    flags |= flags.pop("options")
    flags["ignore"] = flags["ignore"] or None
    return {
        "MODEL": Path(source).name if isinstance(source, str | os.PathLike) else "a loaded model",
        **{f"--{name.replace('_', '-')}": value for name, value in flags.items()},
        "the classes": target.names,
        "the number of examples": len(labelled),
        "the labels' checksum": zlib.crc32(np.asarray(labelled.labels).tobytes()),
    }


def _rebuilt(
    model: AnyModel, data: LabelledData, target: Target, recipe: Recipe, tell: Tell
) -> AnyModel:
    cuts = find_cuts(model) if recipe.cut is None else [recipe.cut]
    mask = None if data.are_sequences else data.features_mask  # those can go without padding
    transfer = with_new_head(model, cuts, target, is_padded=mask is not None and not np.all(mask))
    updaters: Any = {"updater": Adam(), "bias_updater": None}
    transfer.fine_tune_configuration(**updaters, seed=recipe.seed, layer_decay=1)
    frozen = [x.name for x in model._parameters() if x.role in _MATRICES and not x.trainable]
    if frozen:
        transfer.unfreeze()
    if recipe.freeze is not None:
        transfer.set_feature_extractor(recipe.freeze)
    tuned: AnyModel = transfer.build()
    tuned.class_names = None if target.task == "regression" else target.names
    tuned.preprocessor = None
    tuned.feature_names = model.feature_names or data.feature_names
    tell(f"New head on {' and '.join(map(repr, cuts))}")
    if recipe.cut is None and cuts == model.outputs:
        tell(
            f"That is the model's output. If it holds the old classes' scores, give {option('cut')}"
        )
    if frozen and recipe.freeze is None:
        tell(
            f"What the source had frozen, such as {frozen[0]!r}, trains too. See {option('freeze')}"
        )
    return tuned


def _fed(
    model: AnyModel, given: LabelledData, held: LabelledData | None, target: Target
) -> list[LabelledData]:
    """As `fit` takes them. Sequences of any lengths share a batch if the model heeds masks."""
    parts = [for_training(model, part, target) for part in (given, held) if part]
    if parts[0].are_sequences and from_rank_zero(model, heeds_masks(model, parts[0])):
        return [replace(part, unpadded_for=None) for part in parts]
    return parts


def _fit_for_small_batches(model: AnyModel, data: LabelledData, size: int) -> AnyModel:
    """Batch norm is frozen if some lengths are too rare to fill half a batch."""
    if model._graph.updates and data.unpadded_for and min(map(len, data.batches(size))) < size // 2:
        model = TransferLearning[Any](model).fine_tune_configuration(freeze_batch_norm=True).build()
    return model


def _warm_start(
    model: AnyModel, data: LabelledData, target: Target, recipe: Recipe, tell: Tell
) -> None:
    """Fit the head alone, and schedule the learning rate."""
    batches, features = data.batches(recipe.batch_size, recipe.seed), find_cut(model)
    _FreshStatistics(batches, recipe).refresh(model)
    solve_head(model, features, data.sample(_HEAD_EXAMPLES, recipe.seed), target, recipe.batch_size)
    if (rate := recipe.learning_rate) is None:
        probes, epochs = batches, recipe.epochs
        if target.per_step and data.unpadded_for:  # the search joins the batches' features
            lengths = data.features_mask.sum(1).astype(int)
            alike = data.take(np.flatnonzero(lengths == np.bincount(lengths).argmax()))
            probes = alike.batches(recipe.batch_size, recipe.seed)
            epochs = epochs * (batches.count or 1) // (probes.count or 1)
        rate = from_rank_zero(model, default_rate(model, features, probes, epochs, recipe.seed))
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
        best = folder.early_stopping(model) if folder else EarlyStoppingListener(None)
        listeners.append(best)
        if not model.training_state.position.best:
            best.consider(model, model._validate(validation).score)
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
            f"more {option('epochs')} or a lower {option('learning_rate')}",
            stacklevel=3,
        )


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
