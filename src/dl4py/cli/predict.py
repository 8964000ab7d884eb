"""`dl4py predict`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.display.text import printable
from dl4py.pipeline.answers import Answers, Classes
from dl4py.pipeline.features import ReadOptions
from dl4py.pipeline.prediction import Predictor, answers, results


def run(
    model: Predictor, inputs: Sequence[Path], *, top: int, options: ReadOptions, as_json: bool
) -> None:
    """Chunk by chunk, so that a long run shows its answers as they come."""
    chunks = (answers(model, [result]) for result in results(model, inputs, options))
    records = (record for chunk in chunks for record in _records(model, chunk, top))
    if as_json:
        print(json.dumps(json.loads(json.dumps([*records]), parse_constant=_as_null), indent=2))
    else:
        for record in records:
            _show(record)


def _as_null(constant: str) -> None:
    """JSON has no NaN or infinity."""


def _records(model: Predictor, chunk: Answers, top: int) -> Iterator[dict[str, Any]]:
    values, names = chunk.values, model.class_names
    for row, input in enumerate(chunk.inputs):
        if isinstance(values, dict):
            yield {"input": input, "output": {key: x[row].tolist() for key, x in values.items()}}
            continue
        record = {"input": input, "output": values[row].tolist()}
        classes = next(iter(chunk._classes.values()), None)
        if classes and (names or not classes.is_multi_label):
            record |= _about_classes(chunk, classes, row, top)
        elif names and values.shape[1:] == (len(names),):
            record["values"] = dict(zip(names, record["output"], strict=True))
        if classes and _is_one_distribution(values, classes):
            del record["output"]
        yield record


def _is_one_distribution(values: Any, classes: Classes) -> bool:
    """Whether the ranked classes say all that the output does."""
    is_same = classes.probabilities is values or values[0].size == 1
    return is_same and classes.probabilities.ndim == 2 and not classes.is_multi_label


def _about_classes(chunk: Answers, classes: Classes, row: int, top: int) -> dict[str, Any]:
    scores, labels = classes.probabilities[row], chunk.labels[row]
    if scores.ndim > 1:
        return {"labels": labels.tolist()}
    names, count = classes.class_names, max(top, len(labels or ()) if classes.is_multi_label else 0)
    best = np.argsort(-scores, kind="stable")[:count]
    ranked = {"predictions": [{"label": names[i], "probability": float(scores[i])} for i in best]}
    return ranked | ({"labels": labels} if classes.is_multi_label else {})


def _show(record: dict[str, Any]) -> None:
    print(printable(record["input"]))
    if "predictions" in record:
        lines = [f"{x['probability']:7.2%}  {x['label']}" for x in record["predictions"]]
    elif "values" in record:
        lines = [f"{name}  {value:.7g}" for name, value in record["values"].items()]
    elif "labels" in record:
        lines = [_summary(record["labels"])]
    else:
        lines = [str(record["output"])]
    print("\n".join(f"  {printable(line)}" for line in lines))


def _summary(labels: list[Any]) -> str:
    """Each step's class, or each class's share of the pixels."""
    if (array := np.array(labels, object)).ndim == 1 or not isinstance(array.flat[0], str):
        return ", ".join(str(label) for label in labels if label is not None)
    shares = Counter(array.flat).most_common()
    return ", ".join(f"{count / array.size:.1%} {label}" for label, count in shares)
