"""`dl4py debug`."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from dl4py.debug.imports import ImportDebugListener
from dl4py.debug.recorders import RECORDERS
from dl4py.debug.recordings import Recording
from dl4py.errors import (
    ConfigurationError,
    DataError,
    Dl4pyError,
    UnsupportedError,
    ValidationError,
)
from dl4py.file_types import checked_start
from dl4py.formats import dl4j, flatbuffers, tensorflow
from dl4py.jobs.feeds import read_feeds
from dl4py.jobs.models import AnyModel
from dl4py.ops.record import Array
from dl4py.sources import load, local_path


class Options(NamedTuple):
    feeds: Path | None
    record: Path | None
    eps: float
    isolate: bool


def run(source: str, against: str, options: Options, device: str) -> None:
    if against not in RECORDERS and not Path(against).is_dir():
        raise ConfigurationError(
            f"--against takes {', '.join(RECORDERS)} or a folder, found {against!r}"
        )
    model = load(source, device=device)
    if against not in RECORDERS:
        return _compare(model, Path(against), options)
    if against != (own := _framework_of(source)):
        advice = f"Pass --against {own}" if own else "Pass a folder of recorded arrays"
        raise UnsupportedError(f"{source} is no model for {against}. {advice}")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.record or Path(scratch)).mkdir(parents=True, exist_ok=True)
        _record(
            model,
            local_path(source),
            against,
            read_feeds(model, model.inputs, options.feeds),
            Recording(folder),
        )
        return _compare(model, folder, options)


def _framework_of(source: str) -> str | None:
    """None for the zoo's models and DL4J's."""
    if not (path := local_path(source)).exists():
        return None
    if tensorflow.recognizes(path):
        return "tensorflow"
    if path.is_dir():
        return "keras"
    if (start := checked_start(path, "a model")).startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return None if dl4j.CONFIGURATION in archive.namelist() else "keras"
    if h5py.is_hdf5(path):
        return "keras"
    return None if flatbuffers.could_start(start) else "onnxruntime"


def _record(
    model: AnyModel, path: Path, framework: str, feeds: dict[str, Array], into: Recording
) -> None:
    nodes = [node for node in model._graph.nodes if node.inputs]
    places = {
        x.name: (node.outputs[0].name, i) for node in nodes for i, x in enumerate(node.outputs)
    }
    try:
        found = RECORDERS[framework](path, feeds, list(places))
    except Dl4pyError:
        raise
    except Exception as error:  # each framework has its own kinds
        raise UnsupportedError(f"{framework} cannot run {path}: {error}") from error
    into.write_feeds(feeds)
    for name, array in found.items():
        into.write(*places[name], array)


def _compare(model: Any, folder: Path, options: Options) -> None:
    def listened(**settings: Any) -> ImportDebugListener:
        listener = ImportDebugListener(folder, eps=options.eps, **settings)
        feeds = (
            read_feeds(model, model.inputs, options.feeds)
            if options.feeds
            else listener.feeds(model.inputs)
        )
        if model.inputs and not feeds:
            raise DataError(
                f"{folder} has no __placeholders/<name>__0.npy for {model.inputs}. Pass --input"
            )
        model.output(feeds, listeners=[listener])
        return listener

    if options.isolate:
        listener = listened(isolate=True, on_failure="log")
        if listener.failures:
            raise ValidationError(f"{len(listener.failures)} of {listener.compared} tensors differ")
    else:
        try:
            listener = listened()
        except ValidationError as first:
            try:
                listened(isolate=True)
                verdict = "Given the recorded inputs every op agrees, so this is drift."
            except ValidationError as wrong:
                same = str(wrong).partition("\n")[0] == str(first).partition("\n")[0]
                verdict = "Given the recorded inputs it differs too, so this op is wrong."
                verdict = verdict if same else f"That is drift. Given the recorded inputs: {wrong}"
            raise ValidationError(f"{first}\n{verdict}") from None
    print(f"All {listener.compared} tensors agree to within {options.eps:g}")
