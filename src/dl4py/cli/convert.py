"""`dl4py convert`."""

import importlib
import importlib.util
import math
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dl4py.cli.feeds import read_feeds
from dl4py.data.images import ImagePreprocessor
from dl4py.display.text import printable
from dl4py.errors import DataError, Dl4pyError, PortabilityWarning, ValidationError
from dl4py.files import replacing
from dl4py.formats import checked_target, save
from dl4py.ops.record import Array
from dl4py.samediff import SameDiff
from dl4py.samediff.batches import placeholders_of
from dl4py.sources import load

_FLOATS = {"tensor(float16)": "float16", "tensor(float)": "float32", "tensor(double)": "float64"}


class Options(NamedTuple):
    feeds: Path | None
    eps: float
    strict: bool
    preprocessing: bool


class Trial(NamedTuple):
    feeds: dict[str, Array]
    expected: dict[str, Array]
    random: list[str]
    """The outputs that change from run to run."""


def run(source: str, out: Path, options: Options, device: str) -> None:
    target, model = checked_target(out), load(source, device=device)
    write = partial(save, model, strict=options.strict, preprocessing=options.preprocessing)
    # Beside the target, since the system's temporary folder may be too small.
    with tempfile.TemporaryDirectory(prefix=".converting", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with as_if_at(target, draft):
            write(draft)
            verdict = _verdict(draft, _trial(model, options), options.eps, device)
        if [*Path(folder).iterdir()] == [draft]:
            with draft.open("rb") as checked, replacing(target) as file:
                shutil.copyfileobj(checked, file)
        else:  # `save` knows how to replace several files at once
            with warnings.catch_warnings(action="ignore"):
                write(target)
    if model.preprocessor and target.suffix.lower() == ".onnx" and not options.preprocessing:
        kind = type(model.preprocessor).__name__
        warnings.warn(
            f"{target} leaves out the model's {kind}. --preprocessing puts it in", None, 1
        )
    print(printable(f"Wrote {target}. {verdict}"))


@contextmanager
def as_if_at(target: Path, draft: Path) -> Iterator[None]:
    """Errors and warnings name the file that the user asked for."""
    with warnings.catch_warnings(record=True, action="always", category=PortabilityWarning) as seen:
        try:
            yield
        except Dl4pyError as error:
            error.args = (str(error).replace(str(draft), str(target)),)
            raise
    for remark in seen or ():
        warnings.warn(str(remark.message).replace(str(draft), str(target)), remark.category, 1)


def _verdict(path: Path, trial: Trial, eps: float, device: str) -> str:
    runner, found = _result(path, trial.feeds, [*trial.expected], device)
    errors = {
        name: _error(found[name], expected)
        for name, expected in trial.expected.items()
        if name not in trial.random
    }
    for name, error in sorted(errors.items(), key=lambda item: -item[1]):
        if error > eps:
            raise ValidationError(
                f"in {runner}, the output {name!r} differs from the source's by {error:.3g} "
                f"of its largest value, where --eps allows {eps:g}. Nothing was written"
            )
    unchecked = f"{trial.random} are random, so they were run but not compared"
    if not errors:
        return f"In {runner}, {unchecked}"
    checked = f"In {runner}, the largest difference from the source is {max(errors.values()):.3g}"
    return f"{checked}. {unchecked}" if trial.random else checked


def _trial(model: Any, options: Options) -> Trial:
    """Feeds that the source takes, and what it gives for them."""
    is_graph = isinstance(model, SameDiff)
    outputs = model._predicted({}) if is_graph else model.outputs
    inputs = placeholders_of(model._graph, outputs) if is_graph else model.inputs

    def tried(feeds: dict[str, Array]) -> Trial:
        taken = _preprocessed(model.preprocessor, feeds) if options.preprocessing else feeds
        first, second = model.output(taken, outputs), model.output(taken, outputs)
        return Trial(feeds, first, [x for x in outputs if _error(first[x], second[x])])

    feeds = read_feeds(model, inputs, options.feeds)
    if options.feeds:
        return tried(feeds)
    try:
        with suppress(DataError):
            return tried(feeds)
        # An embedding takes whole numbers only.
        return tried({name: x.round() if x.dtype.kind == "f" else x for name, x in feeds.items()})
    except Dl4pyError as error:
        raise DataError(
            f"the model does not run on seeded numbers: {error}. Pass --input"
        ) from None


def _preprocessed(preprocessor: Any, feeds: dict[str, Array]) -> Any:
    """Pictures already have the model's size and layout, so only the arithmetic is left."""
    if not isinstance(preprocessor, ImagePreprocessor):
        return preprocessor(feeds)
    shape = (-1,) if preprocessor.format == "NHWC" else (-1, 1, 1)
    mean, std = np.reshape(preprocessor.mean, shape), np.reshape(preprocessor.std, shape)
    return {name: (x * preprocessor.scale - mean) / std for name, x in feeds.items()}


def _result(
    path: Path, feeds: Mapping[str, Array], outputs: Sequence[str], device: str
) -> tuple[str, Mapping[str, Array]]:
    """Who ran the file, and what came out."""
    if path.suffix.lower() != ".onnx" or not importlib.util.find_spec("onnxruntime"):
        with warnings.catch_warnings(action="ignore"):
            converted = load(path, device=device)
        return "dl4py", converted.output(
            {x: feeds[x] for x in converted.inputs if x in feeds}, outputs
        )
    runtime = importlib.import_module("onnxruntime")
    try:
        session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        arrays = session.run(
            outputs, {x.name: _fed(feeds[x.name], x) for x in session.get_inputs()}
        )
    except Exception as error:  # its errors have no base of their own
        raise ValidationError(f"ONNX Runtime cannot run the result: {error}") from error
    return "ONNX Runtime", dict(zip(outputs, arrays, strict=True))


def _fed(array: Array, declared: Any) -> Array:
    """A file takes floats for a network's integers, and float32 for bfloat16."""
    return array.astype(_FLOATS.get(declared.type, array.dtype), copy=False)


def _error(found: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest value."""
    if found.shape != expected.shape:
        return math.inf
    ours, theirs = found.astype(float), expected.astype(float)
    differs = (found != expected) & ~(np.isnan(ours) & np.isnan(theirs))
    if not differs.any():
        return 0.0
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) or 1
    gap = np.abs(ours[differs] - theirs[differs]).max() / scale
    return float(gap) if "float" in expected.dtype.name and np.isfinite(gap) else math.inf
