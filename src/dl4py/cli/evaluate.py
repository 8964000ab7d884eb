"""dl4py evaluate"""

from pathlib import Path
from typing import Any

from dl4py.cli.messages import tell
from dl4py.data import ImageFolder
from dl4py.display.text import printable
from dl4py.errors import ConfigurationError, DataError, located, unknown_name
from dl4py.evaluation import EvaluationReport
from dl4py.files import as_path, writable
from dl4py.jobs import datasets
from dl4py.jobs.models import free_batch_size, pinned_batch_size
from dl4py.nn.transfer import TransferLearning
from dl4py.pipeline.features import Reading
from dl4py.sources import load


def run(
    source: str,
    data: Path,
    reading: Reading,
    *,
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
        if output not in outputs:
            raise unknown_name("output", output, outputs)
        model, outputs = _with_only(model, output), [output]
    size = _batch_size(model)
    if target and len(outputs) > 1:
        raise ConfigurationError(f"a report is for one of {outputs}. Choose it with --output")
    sizes = (model._graph[outputs[0]].type.dims or (None, None))[1:]
    is_quantity = set(sizes) <= {1} and len(model.class_names or ()) != 2
    labelled = datasets.for_evaluation(model, data, reading, regression=is_quantity)
    if outputs[1:] and not isinstance(labelled.data.labels, dict):
        raise DataError(f"{data} has labels for one of {outputs}. Say which with --output")
    if labelled.class_names and not model.class_names:
        model.class_names = labelled.class_names
        first = ", ".join(labelled.class_names[:5])
        tell("note", f"the model stores no class names, so they begin: {first}")
    if getattr(model.preprocessor, "fit_label", False):
        tell("note", "the model's normaliser scales the labels, so errors are in scaled units")
    page = EvaluationReport()
    with located(str(data)):
        found = model.evaluate(labelled.data, batch_size=size, evaluations=page if target else None)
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


def _batch_size(model: Any) -> int:
    """A batch size that an export pinned is freed, unless the model runs as it is."""
    pinned = pinned_batch_size(model)
    if pinned and (pinned == 1 or len(model._feature_inputs()) > 1):
        return pinned
    free_batch_size(model)
    return 16


def _with_only(model: Any, output: str) -> Any:
    """So that the data needs no labels for the other outputs."""
    transfer = TransferLearning(model).set_outputs(output)
    for name in model._layers_unused_by(output):
        transfer.remove_vertex_keep_connections(name)
    return transfer.build()


def _examples(labelled: datasets.Labelled) -> Any:
    if isinstance(data := labelled.data, ImageFolder):
        return data.paths
    features: Any = data.features
    is_image = not isinstance(features, dict) and features.ndim == 4
    return features if is_image else [Path(name).name for name in labelled.names]
