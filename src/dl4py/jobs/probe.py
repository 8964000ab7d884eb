"""Linear probes: the new head alone, fitted to the features that it reads."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV

from dl4py.data import DataSet
from dl4py.data.arrays import Array
from dl4py.errors import DataError, Dl4pyError, option
from dl4py.graph.walks import ancestry
from dl4py.jobs.labelled import LabelledData
from dl4py.jobs.models import AnyModel
from dl4py.jobs.targets import Target
from dl4py.pipeline.sequences import answers_channels_last

_INVERSE_PENALTY = 10
_RIDGE_PENALTIES = np.logspace(-3, 3, 13)
_MOST_ROWS = 8192


def solve_head(model: AnyModel, source: str, data: LabelledData, target: Target, size: int) -> None:
    """By logistic or ridge regression.

    A random head would need more steps than a small folder gives, and until then its gradients
    would be noise that damages the trained layers.
    """
    [head] = model.outputs
    features, labels, centre, spread = _features(model, source, data, target, size)
    if target.task == "regression":
        fitted = RidgeCV(_RIDGE_PENALTIES, alpha_per_target=True).fit(features, labels)
        weights, bias = fitted.coef_.reshape(target.width, -1).T, fitted.intercept_
    elif target.task == "classification":
        weights, bias = _logistic(features, labels, target.width)
    else:
        each = [_logistic(features, column.astype(int), 2) for column in labels.T]
        weights, bias = (np.hstack([np.diff(x) for x in part]) for part in zip(*each, strict=True))
    model.set_param(f"{head}_W", weights / spread)
    model.set_param(f"{head}_b", bias - centre @ weights / spread)


def probe_error(
    model: AnyModel, source: str, data: LabelledData, target: Target, size: int
) -> float:
    """The leave-one-out squared error of a ridge regression, which has a closed form."""
    features, labels, *_ = _features(model, source, data, target, size)
    if target.task == "classification":
        labels = labels[:, None] == np.unique(labels)
    return -float(RidgeCV(_RIDGE_PENALTIES).fit(features, labels.astype(float)).best_score_)


def _logistic(features: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """Weights and biases of a softmax. A class that the sample lacks is merely unlikely."""
    weights = np.zeros((features.shape[1], classes))
    bias = np.full(classes, -np.log(len(labels) + 1))
    if len(present := np.unique(labels)) == 1:
        bias[present] = 0
        return weights, bias
    fitted = LogisticRegression(C=_INVERSE_PENALTY, max_iter=500).fit(features, labels)
    halves = [-0.5, 0.5] if len(present) == 2 else 1  # scikit-learn gives the logits' difference
    weights[:, present], bias[present] = fitted.coef_.T * halves, fitted.intercept_ * halves
    return weights, bias


def _features(
    model: AnyModel, source: str, data: LabelledData, target: Target, size: int
) -> tuple[Array, Array, Array, float]:
    """Centred and scaled, in rows; their labels; and the centre and the scale."""
    pairs, averaged = list[tuple[Any, Any]](), 0.0
    for batch in data.batches(size):
        averaged = averaged if pairs else _size_before_pooling(model, source, batch)
        found = model.output([batch], [source])[source]
        pairs.append(
            _steps(model, source, found, batch) if target.per_step else (found, batch.labels)
        )
    features, labels = (np.concatenate(parts) for parts in zip(*pairs, strict=True))
    kept = np.sort(np.random.default_rng(0).permutation(len(features))[:_MOST_ROWS])
    features, labels = (features[kept], labels[kept]) if target.per_step else (features, labels)
    if not np.isfinite(features).all():
        raise DataError(
            f"the model gives NaN or infinity at {source!r} for this data. Check the features "
            "for missing or huge values"
        )
    centre = features.mean(axis=0, dtype=float)
    centred = features - centre
    # Scaled up, rounding errors would get huge weights, and each runtime rounds differently.
    varies = centred.std(axis=0) > 2 * np.finfo(features.dtype).eps * np.fmax(abs(centre), averaged)
    if not varies.any():
        raise DataError(
            f"the model gives the same features at {source!r} for all examples, up to rounding. "
            "Check that the examples differ and how they are scaled, or choose an earlier "
            + option("cut")
        )
    centred *= varies
    # One scale for all features: the penalty then means the same for every model.
    spread = float(np.linalg.norm(centred) / np.sqrt(len(features)))
    return centred / spread, labels, centre, spread


def _steps(model: AnyModel, source: str, features: Array, batch: Any) -> tuple[Array, Array]:
    """A row for each real step. In a graph, `source` is what the head's matmul takes."""
    declared, labels = model._layer_types().get(source), batch.labels
    features = features.swapaxes(1, 2) if declared and not declared.channels_last else features
    if labels.ndim == 3 and not answers_channels_last(model, batch):
        labels = labels.swapaxes(1, 2)
    if features.shape[1] != labels.shape[1]:
        raise DataError(
            f"each step has a label, but the model makes {features.shape[1]} steps of "
            f"{labels.shape[1]}. Choose an earlier {option('cut')}"
        )
    real = np.ones(labels.shape[:2], bool) if batch.labels_mask is None else batch.labels_mask != 0
    return features[real], labels[real]


def _size_before_pooling(model: AnyModel, source: str, batch: DataSet) -> float:
    """An average near 0 has the rounding errors of the larger numbers that went into it."""
    nodes = ancestry(model._graph, [model._graph[source]])
    pool = next((x for x in nodes if x.origin.scope.endswith("head_pool") and x.inputs), None)
    if pool and (maps := pool.inputs[0]):
        with suppress(Dl4pyError):  # a frozen base's cache may hold only the averages
            return float(abs(model.output([batch], [maps.name])[maps.name]).mean(dtype=float))
    return 0.0
