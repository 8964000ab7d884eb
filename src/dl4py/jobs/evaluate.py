"""`dl4py.evaluate`: how well a model predicts raw, labelled data in a folder or a file."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.data import ImageFolder
from dl4py.data.columns import plain
from dl4py.data.sheets import looks_numeric
from dl4py.errors import ConfigurationError, DataError, check_name, located, option
from dl4py.evaluation import EvaluationReport, RegressionEvaluation
from dl4py.files import as_path, writable
from dl4py.jobs.datasets import for_evaluation
from dl4py.jobs.labelled import LabelledData
from dl4py.jobs.messages import note
from dl4py.jobs.models import AnyModel, Source, opened, with_free_batch
from dl4py.jobs.preprocessing import preprocessor_for
from dl4py.jobs.targets import targets_from_names
from dl4py.nn.transfer import TransferLearning
from dl4py.pipeline.features import ReadOptions

_BATCH_SIZE = 16


def evaluate(
    model: Source,
    data: str | os.PathLike[str],
    *,
    label: str | int | Sequence[str | int] | None = None,
    regression: bool = False,
    report: str | os.PathLike[str] | None = None,
    output: str | None = None,
    sequence: str | int | None = None,
    pixels: str | None = None,
    size: int | tuple[int, int] | str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    ignore: str | int | Sequence[str | int] | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Any:
    """What `model.evaluate` gives, for a folder of images, a CSV file or a `.npz` in raw units.

    `model` is a loaded model, which stays as it is, or whatever `load` takes. Of several outputs,
    `output` names the one to evaluate. With `report` the result is an EvaluationReport, and is also
    written there as an HTML page. The other options are those of `finetune`.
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
    path, target = as_path(data), writable(as_path(report)) if report else None
    file = as_path(model) if isinstance(model, str | os.PathLike) else None
    if target and target.resolve() in (path.resolve(), file and file.resolve()):
        raise ConfigurationError(
            f"the report would replace {target}. Choose another {option('report')}"
        )
    own, batch_size = _model(model, output, device)
    own.precision, outputs = precision or own.precision, own._prediction_outputs()
    if target and outputs[1:]:
        raise ConfigurationError(
            f"a report is for one of {outputs}. Choose it with {option('output')}"
        )
    labelled, regression = _prepared(own, path, options, regression)
    if outputs[1:] and not isinstance(labelled.labels, dict):
        raise DataError(
            f"{path} has labels for one of {outputs}. Say which with {option('output')}"
        )
    own.class_names = own.class_names or _names_in(labelled, regression)
    page = EvaluationReport(task="regression" if regression else None)
    wanted = page if target else RegressionEvaluation() if regression else None
    with located(str(path)):
        found = own.evaluate(labelled.batches(batch_size), evaluations=wanted)
    if target:
        title = f"{file.name if file else 'The model'} on {path.resolve().name}"
        page.save(target, title=title, examples=_examples(labelled))
    return found


def _model(source: Source, output: str | None, device: str | None) -> tuple[AnyModel, int]:
    """The job's own, and its batch size. One that an export pinned is freed, unless it serves."""
    model = opened(source, device)
    if output and [output] != (outputs := model._prediction_outputs()):
        check_name("output", output, outputs)
        transfer = TransferLearning[Any](model).set_outputs(output)  # the others need no labels
        for name in model._layers_unused_by(output):
            transfer.remove_vertex_keep_connections(name)
        model = transfer.build()
    pinned = model._pinned_batch_size()
    if not (pinned and (pinned == 1 or model._feature_inputs()[1:])):
        model, pinned = with_free_batch(model, in_place=model is not source), None
    return copy.copy(model) if model is source else model, pinned or _BATCH_SIZE


def _prepared(
    model: AnyModel, path: Path, options: ReadOptions, regression: bool
) -> tuple[LabelledData, bool]:
    """The data as the model takes it, and whether its labels are known to be quantities."""
    (output, *others), own = model._prediction_outputs(), model.class_names or []
    is_one_of_several = len(options.label) == 1 and plain(options.label[0]) in map(plain, own)
    if is_one_of_several and own[1:] and model._output_spec(output).activation == "identity":
        raise DataError(f"the model gives {own}. Name each of those columns with {option('label')}")
    sizes = (model._graph[output].type.dims or (None, None))[1:]
    is_single = set(sizes) <= {1} or (len(sizes) == 2 and 1 in sizes)  # for each step
    may_be_quantity = regression or (is_single and len(own) != 2)
    labelled = for_evaluation(model, path, options, regression=may_be_quantity)
    names = labelled.class_names
    if names and (regression or (may_be_quantity and all(map(looks_numeric, names)))):
        with located(str(path)):  # folders that are named by their quantity
            labelled = labelled.with_labels(targets_from_names(names)[labelled.labels, None], None)
    model.preprocessor = preprocessor_for(model, labelled, options)
    if labelled.are_sequences:  # in the order of their batches, for the report
        labelled = labelled.take(np.argsort(labelled.features_mask.sum(1), kind="stable"))
    regression = regression or bool(model._label_scaler(output) and not others)
    with located(str(path)):
        return labelled.preprocessed(model), regression


def _names_in(data: LabelledData, regression: bool) -> list[str] | None:
    """For a model that stores none."""
    if names := data.class_names:
        note(
            f"the model stores no class names, so they begin: {', '.join(names[:5])}", stacklevel=3
        )
        return names
    return data.label_names if data.label_names[0 if regression else 1 :] else None


def _examples(labelled: LabelledData) -> Any:
    if isinstance(data := labelled.data, ImageFolder):
        return data.paths
    features: Any = data.features
    is_image = not isinstance(features, dict) and features.ndim == 4
    return features if is_image else [Path(name).name for name in labelled.names]
