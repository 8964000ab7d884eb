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
from dl4py.errors import DataError, Dl4pyError, ValidationError, option
from dl4py.files import replacing
from dl4py.formats import checked_target, save
from dl4py.formats.flatbuffers import read_stages
from dl4py.formats.flatbuffers.preprocessing import as_java_loads
from dl4py.jobs.feeds import Feeds
from dl4py.jobs.messages import as_if_at
from dl4py.jobs.models import AnyModel, Source, opened
from dl4py.jobs.raw_path import RawPath, in_levels
from dl4py.ops.record import Array
from dl4py.pipeline.features import ReadOptions
from dl4py.pipeline.graph import raw_name
from dl4py.pipeline.images import image_preprocessor
from dl4py.sources import load
from dl4py.train.schedules import check_range

_FLOATS = {"tensor(float16)": "float16", "tensor(float)": "float32", "tensor(double)": "float64"}
_MAX_PIXEL_GAP = 0.3
"""In levels of 255, on average. Rounding to bytes moves a pixel by 0.25."""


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


class _Run(NamedTuple):
    """What a file made of the raw feeds."""

    runtime: str
    features: Mapping[str, Array]
    """What its first layers got, at least where that is images."""
    answers: Mapping[str, Array]


def convert(
    model: Source,
    out: str | os.PathLike[str],
    *,
    input: Feeds | None = None,
    eps: float = 1e-3,
    strict: bool = False,
    preprocessing: bool | None = None,
    pixels: str | None = None,
    size: int | tuple[int, int] | str | None = None,
    device: str | None = None,
) -> Check:
    """Save a model as `.onnx`, `.zip` or `.fb`, and check that the file gives the same results.

    `model` is a loaded model, or whatever `load` takes. Source and file go from raw input to the
    labels' units: from seeded numbers or images, or from `input`, which is an array, a dict of
    them, or a `.npy`, `.npz` or image file. If an output differs by more than `eps` of its largest
    value, a ValidationError is raised and nothing is written. The result holds the `differences`
    by output, and the `runtime` that ran the file.

    `strict` and `preprocessing` are those of `save`. `pixels` and `size` say how the file is to
    read images, where the model does not know.
    """
    check_range("eps", eps)
    target, source = checked_target(out), opened(model, device)
    if (options := ReadOptions(pixels=pixels, size=size)) != ReadOptions():
        source = copy.copy(source)
        source.preprocessor = image_preprocessor(source, pixels, options.size)
    write = partial(save, source, strict=strict, preprocessing=preprocessing)
    # Beside the target, since the system's temporary folder may be too small.
    with tempfile.TemporaryDirectory(prefix=".converting", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with as_if_at(target, draft):
            write(draft)
            check = _checked(draft, source, input, preprocessing, eps)
        if [*Path(folder).iterdir()] == [draft]:
            with draft.open("rb") as checked, replacing(target) as file:
                shutil.copyfileobj(checked, file)
        else:  # `save` knows how to replace several files at once
            with warnings.catch_warnings(action="ignore"):
                write(target)
    return check


def _checked(
    path: Path, model: AnyModel, given: Feeds | None, preprocessing: bool | None, eps: float
) -> Check:
    if model.precision != "float32":  # as a file computes
        model = copy.copy(model)
        model.precision = "float32"
    source = RawPath(model, preprocessing, path.suffix.lower() != ".onnx")
    outputs = model._prediction_outputs()
    raw, expected = _trial(source, given, outputs)
    features = source.features(raw)
    if path.suffix.lower() == ".onnx" and importlib.util.find_spec("onnxruntime"):
        run = _in_onnx_runtime(path, raw, outputs, [*source.images])
    else:
        run = _in_dl4py(path, raw, outputs, preprocessing, model.device)
    # Resizers round a few pixels differently. So images are compared first, and then the source
    # goes on from the file's, which leaves all of `eps` for the model.
    for name, how in source.images.items():
        _check_pixels(name, run, features[name], how)
        features[name] = run.features[name]
    again = source.answers(features, outputs)
    if source.images:
        expected = source.answers(features, outputs)
    random = [name for name in outputs if _error(again[name], expected[name])]
    errors = {
        name: _error(*_rescaled(source, name, run.answers[name], expected[name]))
        for name in outputs
        if name not in random
    }
    for name, error in sorted(errors.items(), key=lambda item: -item[1]):
        if error > eps:
            raise ValidationError(
                f"in {run.runtime}, the output {name!r} differs from the source's by {error:.3g} "
                f"of its largest value, which is above {option('eps', eps)}. Nothing was written"
            )
    return Check(run.runtime, errors, random)


def _trial(
    source: RawPath, given: Feeds | None, outputs: Sequence[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Raw feeds that the source takes, and what it gives for them."""

    def tried(raw: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        return raw, source.answers(source.features(raw), outputs)

    feeds = source.feeds(given)
    if given is not None:
        return tried(feeds)
    try:
        with suppress(DataError):
            return tried(feeds)
        # An embedding takes whole numbers only.
        return tried({name: x.round() if x.dtype.kind == "f" else x for name, x in feeds.items()})
    except Dl4pyError as error:
        raise DataError(
            f"the model does not run on seeded numbers: {error}. Pass some with {option('input')}"
        ) from None


def _in_dl4py(
    path: Path,
    raw: Mapping[str, Array],
    outputs: Sequence[str],
    preprocessing: bool | None,
    device: str,
) -> _Run:
    with warnings.catch_warnings(action="ignore"):
        converted = load(path, device=device)
    try:
        steps = RawPath(converted, preprocessing, path.suffix.lower() != ".onnx")
        if path.suffix.lower() == ".fb" and (stages := read_stages(path.read_bytes())):
            return _through_stages(*stages, converted, raw, outputs, steps.images)
        features = steps.features({x: raw[x] for x in converted.inputs if x in raw})
        return _Run("dl4py", features, steps.answers(features, outputs))
    except Dl4pyError as error:
        raise ValidationError(f"the result does not take what the source does: {error}") from error


def _through_stages(
    stages: AnyModel,
    scaled: Mapping[str, str],
    model: AnyModel,
    raw: Mapping[str, Array],
    outputs: Sequence[str],
    images: Mapping[str, ImagePreprocessor],
) -> _Run:
    """The nodes that Java runs around a `.fb`'s model, from what its readers give."""
    features = {name: raw[name] for name in model.inputs if name in raw}
    feeds = {name: x for name, x in features.items() if name in stages.inputs}  # masks
    staged = [name for name in features if raw_name(name) in stages.inputs]
    for name in staged:
        x, dims = raw[name], stages._graph[raw_name(name)].type.dims
        feeds[raw_name(name)] = as_java_loads(x, dims) if name in images else x
    features |= stages.output(feeds, staged) if staged else {}
    answers = model.output(features, outputs)
    if scaled:
        answers |= stages.output({key: answers[name] for name, key in scaled.items()}, [*scaled])
    return _Run("dl4py", features, answers)


def _in_onnx_runtime(
    path: Path, raw: Mapping[str, Array], outputs: Sequence[str], images: Sequence[str]
) -> _Run:
    runtime = importlib.import_module("onnxruntime")
    from dl4py.formats.onnx.preprocessing import preprocessing_model  # slow to import

    feeds = {raw_name(name): x for name, x in raw.items()} | dict(raw)

    def run(model: Path | bytes, names: Sequence[str]) -> dict[str, Array]:
        session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
        arrays = session.run(names, {x.name: _fed(feeds[x.name], x) for x in session.get_inputs()})
        return dict(zip(names, arrays, strict=True))

    try:
        features = run(preprocessing_model(path, images), images) if images else {}
        return _Run("ONNX Runtime", features, run(path, outputs))
    except Exception as error:  # its errors have no base of their own
        raise ValidationError(f"ONNX Runtime cannot run the result: {error}") from error


def _check_pixels(name: str, run: _Run, expected: Array, how: ImagePreprocessor) -> None:
    gaps = np.array(math.inf)
    if (found := run.features[name]).shape == expected.shape:
        gaps = np.abs(in_levels(how, found) - in_levels(how, expected))
    if not gaps.mean() <= _MAX_PIXEL_GAP:
        raise ValidationError(
            f"in {run.runtime}, the pixels that reach {name!r} differ from the source's by up to "
            f"{gaps.max():.3g} of 255 levels, and by {gaps.mean():.3g} on average, which is more "
            "than rounding. Nothing was written"
        )


def _rescaled(source: RawPath, name: str, found: Array, expected: Array) -> tuple[Array, Array]:
    """Both on the model's own scale, where a large mean of the labels cannot hide an error."""
    if not (scaler := source.label_scaler(name)) or found.shape != expected.shape:
        return found, expected
    is_rounding = np.abs(found - expected) <= 2 * np.spacing(np.abs(found))
    found = np.where(is_rounding, expected, found)
    return tuple(scaler.transform_labels({name: y})[name] for y in (found, expected))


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
