"""From the parameters that many methods share to what ND4J's ops take."""

from collections.abc import Sequence

import numpy as np

from dl4py.errors import ConfigurationError
from dl4py.samediff.namespaces.namespace import Axes, Input, PerAxis


def axes(axis: Axes) -> int | Sequence[int]:
    if axis is not None and np.size(axis) == 0:  # NumPy would reduce none of them, and ND4J all
        raise ConfigurationError("axis is empty. Name at least one, or give None for all")
    return () if axis is None else axis


def indices(indices: Input) -> Input:
    """A bare int would take the type of the floats beside it."""
    return np.int64(indices) if type(indices) is int else indices


def padding(padding: PerAxis, mode: str) -> PerAxis:
    if isinstance(padding, str):
        raise ConfigurationError(f"padding takes sizes, found {padding!r}. Use mode={padding!r}")
    if mode in ("same", "causal") and np.any(padding):  # ND4J's ops would ignore it
        raise ConfigurationError(f"the mode {mode!r} decides the padding, found {padding} as well")
    return padding
