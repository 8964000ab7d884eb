"""`dl4py.convert`: saves a model in another format, and checks the file."""

from __future__ import annotations

import copy
import importlib
import importlib.util
import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dl4py.data.images import ImagePreprocessor
from dl4py.errors import DataError, Dl4pyError, ValidationError
from dl4py.files import replacing
from dl4py.formats import checked_target, save
from dl4py.jobs.feeds import Feeds, read_feeds
from dl4py.jobs.messages import as_if_at
from dl4py.jobs.models import AnyModel, Source, opened
from dl4py.ops.record import Array
from dl4py.sources import load
from dl4py.train.schedules import check_range

_FLOATS = {"tensor(float16)": "float16", "tensor(float)": "float32", "tensor(double)": "float64"}


class Check(NamedTuple):
    """How a converted file compares with its source."""

    runtime: str
    """What ran the file."""
    differences: dict[str, float]
    """For each output, the largest, as a share of the output's largest value."""
    random: list[str]
    """The outputs that change from run to run, which were not compared."""

    def __str__(self) -> str:
        unchecked = f"{self.random} are random, so they were run but not compared"
        if not self.differences:
            return f"In {self.runtime}, {unchecked}"
        largest = max(self.differences.values())
        checked = f"In {self.runtime}, the largest difference from the source is {largest:.3g}"
        return f"{checked}. {unchecked}" if self.random else checked


class _Trial(NamedTuple):
    feeds: dict[str, Array]
    expected: dict[str, Array]
    random: list[str]


def convert(
    model: Source,
    out: str | os.PathLike[str],
    *,
    input: Feeds | None = None,
    eps: float = 1e-3,
    strict: bool = False,
    preprocessing: bool = False,
    device: str | None = None,
) -> Check:
    """Save a model as `.onnx`, `.zip` or `.fb`, and check that the file gives the same results.

    `model` is a loaded model, or whatever `load` takes. Source and file run on seeded numbers, or
    on `input`: an array, a dict of them, or a `.npy` or `.npz` file. If an output differs by more
    than `eps` of its largest value, a ValidationError is raised and nothing is written. The
    result holds the `differences` by output, and the `runtime` that ran the file.

    `strict` and `preprocessing` are those of `save`.
    """
    check_range("eps", eps)
    target, source = checked_target(out), opened(model, device)
    write = partial(save, source, strict=strict, preprocessing=preprocessing)
    # Beside the target, since the system's temporary folder may be too small.
    with tempfile.TemporaryDirectory(prefix=".converting", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with as_if_at(target, draft):
            write(draft)
            check = _checked(draft, _trial(source, input, preprocessing), eps, source.device)
        if [*Path(folder).iterdir()] == [draft]:
            with draft.open("rb") as checked, replacing(target) as file:
                shutil.copyfileobj(checked, file)
        else:  # `save` knows how to replace several files at once
            with warnings.catch_warnings(action="ignore"):
                write(target)
    if source.preprocessor and target.suffix.lower() == ".onnx" and not preprocessing:
        kind = type(source.preprocessor).__name__
        message = f"{target} leaves out the model's {kind}. --preprocessing puts it in"
        warnings.warn(message, stacklevel=2)
    return check


def _checked(path: Path, trial: _Trial, eps: float, device: str) -> Check:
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
    return Check(runner, errors, trial.random)


def _trial(model: AnyModel, given: Feeds | None, preprocessing: bool) -> _Trial:
    """Feeds that the source takes, and what it gives for them in float32, as a file will."""
    outputs = model._prediction_outputs()
    if model.precision != "float32":
        model = copy.copy(model)
        model.precision = "float32"

    def tried(feeds: dict[str, Array]) -> _Trial:
        taken = _preprocessed(model.preprocessor, feeds) if preprocessing else feeds
        first, second = model.output(taken, outputs), model.output(taken, outputs)
        return _Trial(feeds, first, [x for x in outputs if _error(first[x], second[x])])

    feeds = read_feeds(model, model._feature_inputs(), given)
    if given is not None:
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
    """Images already have the model's size and layout, so only the arithmetic is left."""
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
