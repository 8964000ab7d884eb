"""A factor on the loss of each class's examples. The loss's divisor stays as it is."""

from collections.abc import Mapping, Sequence

import numpy as np

from dl4py.errors import DataError
from dl4py.ops.record import Array

CLASS_WEIGHTS = "/class_weights"
"""The name under which they are fed."""


def by_class(class_weights: Sequence[float], classes: int | None) -> Array:
    """`classes` is the width of the output, or None if that is no classifier's."""
    count = classes and max(classes, 2)
    if len(class_weights) != count:
        expected = f"{count} class weights" if count else "a classifier"
        raise DataError(f"expected {expected}, found {len(class_weights)} class weights")
    if isinstance(class_weights, Mapping) and set(class_weights) != set(range(count)):
        raise DataError(f"class weights go by class numbers from 0, found {list(class_weights)}")
    weights = np.array([class_weights[i] for i in range(count)], float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(f"class weights must be finite and not negative, found {weights.tolist()}")
    return weights
