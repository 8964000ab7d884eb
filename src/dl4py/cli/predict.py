"""`dl4py predict`."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dl4py.data import DataSet
from dl4py.data.folders import find_images
from dl4py.data.normalizers import Normalizer
from dl4py.display.text import printable
from dl4py.errors import DataError, UnsupportedError, located
from dl4py.jobs.models import AnyModel, free_batch_size, pinned_batch_size
from dl4py.pipeline import features
from dl4py.pipeline.images import image_preprocessor

_BATCH_SIZE = 16


def run(
    model: AnyModel,
    inputs: Sequence[Path],
    *,
    top: int,
    reading: features.Reading,
    as_json: bool,
) -> None:
    results, wanted, size = [], model._prediction_outputs(), batch_size_for(model)
    for names, batch in _batches(model, inputs, reading, size):
        with located(names[0]):
            outputs = model.output([batch], wanted)
            if odd := [name for name, x in outputs.items() if x.shape[:1] != (len(names),)]:
                raise UnsupportedError(f"the output {odd[0]!r} has no row for each example")
            outputs = _in_own_units(model, outputs)
        for row, name in enumerate(names):
            results.append(
                {"input": name} | _result(model, {k: v[row] for k, v in outputs.items()}, top)
            )
            if not as_json:
                _show(results[-1])
    if as_json:
        print(json.dumps(json.loads(json.dumps(results), parse_constant=_as_null), indent=2))


def _as_null(constant: str) -> None:
    """JSON has no NaN or infinity."""


def _in_own_units(model: AnyModel, outputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """A normaliser may also have scaled the labels that the model learnt."""
    quantities = {name: x for name, x in outputs.items() if not model._classifies(name)}
    if isinstance(model.preprocessor, Normalizer):
        quantities = model.preprocessor.revert_labels(quantities)
    return outputs | quantities


def batch_size_for(model: AnyModel) -> int:
    """A batch size that an export pinned is freed, unless the model runs as it is."""
    pinned = pinned_batch_size(model)
    if pinned and (pinned == 1 or len(model._feature_inputs()) > 1):
        return pinned
    free_batch_size(model)
    return _BATCH_SIZE


def _batches(
    model: AnyModel, inputs: Sequence[Path], reading: features.Reading, size: int
) -> Iterator[tuple[list[str], DataSet]]:
    preprocessor = functools.cache(lambda: image_preprocessor(model, reading.pixels))
    for path in inputs:
        if path.suffix.lower() in (".npy", ".npz", *features.TABLE_SUFFIXES) and not path.is_dir():
            data = features.unlabelled(model, path, reading)
            for start in range(0, len(data), size):
                with located(str(path)):
                    batch, _ = features.normalized(model, data[start : start + size], reading)
                yield [f"{path}[{start + row}]" for row in range(len(batch))], batch
            continue
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise DataError(f"{path} is a workbook. Save its sheet as CSV")
        if not path.exists():
            raise DataError(f"expected images, a table or arrays at {path}, found nothing")
        with located(str(path)):
            preprocess = preprocessor()
        if not (images := find_images(path) if path.is_dir() else [path]):
            raise DataError(f"the folder {path} holds no images")
        for start in range(0, len(images), size):
            paths = images[start : start + size]
            yield [str(image) for image in paths], DataSet(preprocess(paths), {})


def _result(model: AnyModel, outputs: dict[str, NDArray[Any]], top: int) -> dict[str, Any]:
    (name, scores), *others = outputs.items()
    if others:
        return {"output": {key: value.tolist() for key, value in outputs.items()}}
    if not model._classifies(name) or scores.ndim != 1:
        return {"output": scores.tolist()}
    scores = np.array([1 - scores[0], scores[0]]) if len(scores) == 1 else scores
    labels = model.class_names or [str(label) for label in range(len(scores))]
    if len(labels) != len(scores):
        raise DataError(f"the model has {len(scores)} classes but {len(labels)} class names")
    best = np.argsort(-scores, kind="stable")[:top]
    return {"predictions": [{"label": labels[i], "probability": float(scores[i])} for i in best]}


def _show(result: dict[str, Any]) -> None:
    print(printable(result["input"]))
    for prediction in result.get("predictions", ()):
        print(f"  {prediction['probability']:7.2%}  {printable(prediction['label'])}")
    if "output" in result:
        print(f"  {result['output']}")
