"""A preprocessor's arithmetic as ops ahead of the model."""

import numpy as np
from numpy.typing import ArrayLike

from dl4py import ops
from dl4py.data.images import ImagePreprocessor
from dl4py.data.normalizers import Normalizer
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError
from dl4py.graph import Value


def check_writable(preprocessor: object) -> None:
    if preprocessor is None:
        raise ConfigurationError("preprocessing=True, but the model's preprocessor is None")
    if not isinstance(preprocessor, Normalizer | ImagePreprocessor):
        raise UnsupportedError(
            "only a normaliser or an ImagePreprocessor can be part of the graph, "
            f"found {preprocessor!r}. Save without preprocessing"
        )


def preprocessed(preprocessor: object, name: str, x: Value, mask: Value | None) -> Value:
    if isinstance(preprocessor, ImagePreprocessor):
        axis = -1 if preprocessor.format == "NHWC" else 1
        return _standardized(
            _floats(x) * preprocessor.scale, preprocessor.mean, preprocessor.std, axis
        )
    assert isinstance(preprocessor, Normalizer)
    if not (scaling := preprocessor._scaling(name, of_labels=False)):
        return x
    axis = scaling.axis(x.shape)
    y = _standardized(_floats(x), scaling.offset, scaling.spread, axis)
    if (scaling.low, scaling.high) != (0, 1):
        y = y * float(scaling.high - scaling.low) + float(scaling.low)
    if mask and x.rank == 3 and scaling.zeroes_masked:
        return ops.where(ops.equal(ops.unsqueeze(mask, axis), 0), 0, y)
    return y


def _floats(x: Value) -> Value:
    if not x.type.is_float:
        raise UnsupportedError(f"the preprocessor gives floats, but the model takes {x.dtype}")
    return x


def _standardized(x: Value, offset: ArrayLike, spread: ArrayLike, axis: int) -> Value:
    def along_axis(statistic: ArrayLike) -> np.ndarray:
        values = np.ravel(statistic).astype(x.dtype)
        if values.size == 1:
            return values.reshape(())
        if x.rank < 2 or (isinstance(x.shape[axis], int) and x.shape[axis] != values.size):
            raise ShapeError(f"the preprocessor is for {values.size} features, found {x.type}")
        return values.reshape(-1, *[1] * (x.rank - 1 - x.type.axis(axis)))

    return (x - along_axis(offset)) / along_axis(spread)
