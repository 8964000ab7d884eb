"""`dl4py convert`."""

import importlib
import importlib.util
import math
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dl4py.cli.feeds import read_feeds
from dl4py.errors import DataError, Dl4pyError, PortabilityWarning, ValidationError
from dl4py.formats import checked_target, save
from dl4py.ops.record import Array
from dl4py.samediff import SameDiff
from dl4py.samediff.batches import placeholders_of
from dl4py.sources import load


class Options(NamedTuple):
    feeds: Path | None
    eps: float
    strict: bool


def run(source: str, out: Path, options: Options, device: str) -> None:
    target, model = checked_target(out), load(source, device=device)
    outputs = model._predicted({}) if isinstance(model, SameDiff) else model.outputs
    feeds, expected = _trial(model, outputs, options.feeds)
    # Beside the target, so that moving it there cannot fail half-way.
    with tempfile.TemporaryDirectory(prefix=".converting", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with warnings.catch_warnings(
            record=True, action="always", category=PortabilityWarning
        ) as remarks:
            save(model, draft, strict=options.strict)
        runner, found = _result(draft, feeds, outputs, device)
        errors = {name: _error(found[name], expected[name]) for name in outputs}
        worst = max(errors, key=errors.__getitem__)
        if (error := errors[worst]) > options.eps:
            raise ValidationError(
                f"in {runner}, the output {worst!r} differs from the source's by {error:.3g} "
                f"of its largest value, where --eps allows {options.eps:g}. Nothing was written"
            )
        if [*Path(folder).iterdir()] == [draft]:
            draft.replace(target)
        else:  # moving several files would not be atomic
            with warnings.catch_warnings(action="ignore"):
                save(model, target)
    for remark in remarks or ():
        warnings.warn(str(remark.message).replace(str(draft), str(target)), remark.category, 1)
    print(f"Wrote {target}. In {runner}, the largest difference from the source is {error:.3g}")


def _trial(model: Any, outputs: Sequence[str], path: Path | None) -> tuple[dict[str, Array], Any]:
    """Feeds that the source takes, and what it gives for them."""
    inputs = placeholders_of(model._graph, outputs) if isinstance(model, SameDiff) else model.inputs
    feeds = read_feeds(model, inputs, path)
    try:
        try:
            return feeds, model.output(feeds, outputs)
        except DataError:
            if path:
                raise
            feeds = {name: x.round() if x.dtype.kind == "f" else x for name, x in feeds.items()}
            return feeds, model.output(feeds, outputs)  # an embedding takes whole numbers only
    except Dl4pyError as error:
        if path:
            raise
        raise DataError(
            f"the model does not run on seeded numbers: {error}. Pass --input"
        ) from None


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
        arrays = session.run(outputs, {x.name: feeds[x.name] for x in session.get_inputs()})
    except Exception as error:  # its errors have no base of their own
        raise ValidationError(f"ONNX Runtime cannot run the result: {error}") from error
    return "ONNX Runtime", dict(zip(outputs, arrays, strict=True))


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
