"""dl4py evaluate"""

from pathlib import Path
from typing import Any

import numpy as np

from dl4py.cli.messages import tell
from dl4py.data import ImageFolder
from dl4py.data.sheets import looks_numeric
from dl4py.display.text import printable
from dl4py.errors import ConfigurationError, DataError, check_name, located
from dl4py.evaluation import EvaluationReport, RegressionEvaluation
from dl4py.files import as_path, writable
from dl4py.jobs.datasets import for_evaluation
from dl4py.jobs.labelled import Labelled
from dl4py.jobs.models import AnyModel, free_batch_size
from dl4py.jobs.preprocessing import preprocessor_for
from dl4py.jobs.targets import quantities_named
from dl4py.nn.transfer import TransferLearning
from dl4py.pipeline.features import Reading
from dl4py.sources import load


def run(
    source: str,
    data: Path,
    reading: Reading,
    *,
    regression: bool,
    report: Path | None,
    output: str | None,
    device: str,
    precision: str,
) -> None:
    target = writable(report) if report else None
    if target and target.resolve() in (data.resolve(), as_path(source).resolve()):
        raise ConfigurationError(f"the report would replace {target}. Choose another --report")
    model = load(source, device=device, precision=precision)
    outputs = model._prediction_outputs()
    if output and [output] != outputs:
        check_name("output", output, outputs)
        model, outputs = _with_only(model, output), [output]
    size = _batch_size(model)
    if target and len(outputs) > 1:
        raise ConfigurationError(f"a report is for one of {outputs}. Choose it with --output")
    labelled, regression = _prepared(model, data, reading, regression)
    if outputs[1:] and not isinstance(labelled.labels, dict):
        raise DataError(f"{data} has labels for one of {outputs}. Say which with --output")
    if labelled.class_names and not model.class_names:
        model.class_names = labelled.class_names
        first = ", ".join(labelled.class_names[:5])
        tell("note", f"the model stores no class names, so they begin: {first}")
    names = labelled.label_names if regression or labelled.label_names[1:] else None
    model.class_names = model.class_names or names or None
    page = EvaluationReport(task="regression" if regression else None)
    wanted = page if target else RegressionEvaluation() if regression else None
    with located(str(data)):
        found = model.evaluate(labelled.batches(size), evaluations=wanted)
    if isinstance(found, dict):
        print("\n\n".join(f"{printable(name)}\n{one.stats()}" for name, one in found.items()))
    else:
        print(found.stats())
    if target:
        page.save(
            target,
            title=f"{Path(source).name} on {data.resolve().name}",
            examples=_examples(labelled),
        )
        print(f"Wrote {printable(target)}")


def _batch_size(model: AnyModel) -> int:
    """A batch size that an export pinned is freed, unless the model runs as it is."""
    pinned = model._pinned_batch_size()
    if pinned and (pinned == 1 or len(model._feature_inputs()) > 1):
        return pinned
    free_batch_size(model)
    return 16


def _prepared(model: Any, path: Path, reading: Reading, regression: bool) -> tuple[Labelled, bool]:
    """The data as the model takes it, and whether its labels are known to be quantities."""
    output, *others = model._prediction_outputs()
    sizes = (model._graph[output].type.dims or (None, None))[1:]
    is_single = set(sizes) <= {1} or (len(sizes) == 2 and 1 in sizes)  # for each step
    may_be_quantity = regression or (is_single and len(model.class_names or ()) != 2)
    labelled = for_evaluation(model, path, reading, regression=may_be_quantity)
    names = labelled.class_names
    if names and (regression or (may_be_quantity and all(map(looks_numeric, names)))):
        with located(str(path)):  # folders that are named by their quantity
            labelled = labelled.with_labels(quantities_named(names)[labelled.labels, None], None)
    model.preprocessor = preprocessor_for(model, labelled, reading)
    if labelled.are_sequences:  # in the order of their batches, for the report
        labelled = labelled.take(np.argsort(labelled.features_mask.sum(1), kind="stable"))
    is_scaled = bool(model._label_scaler(output))
    with located(str(path)):
        return labelled.preprocessed(model), regression or (is_scaled and not others)


def _with_only(model: Any, output: str) -> Any:
    """So that the data needs no labels for the other outputs."""
    transfer = TransferLearning(model).set_outputs(output)
    for name in model._layers_unused_by(output):
        transfer.remove_vertex_keep_connections(name)
    return transfer.build()


def _examples(labelled: Labelled) -> Any:
    if isinstance(data := labelled.data, ImageFolder):
        return data.paths
    features: Any = data.features
    is_image = not isinstance(features, dict) and features.ndim == 4
    return features if is_image else [Path(name).name for name in labelled.names]
