"""`sd.random`: arrays that are drawn anew in each run."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from dl4py.samediff.namespaces.generated import GeneratedRandom
from dl4py.samediff.namespaces.namespace import Integers
from dl4py.samediff.variable import SDVariable


class SDRandom(GeneratedRandom):
    """`sd.random`: arrays that are drawn anew in each run."""

    def uniform(
        self,
        shape: Integers,
        low: float = 0.0,
        high: float = 1.0,
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """Uniform in [low, high)."""
        return self._draw("randomuniform", "uniform", shape, dtype, name, low=low, high=high)

    def normal(
        self,
        shape: Integers,
        mean: float = 0.0,
        stddev: float = 1.0,
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """Normally distributed."""
        return self._draw("random_normal", "gaussian", shape, dtype, name, mean=mean, stddev=stddev)

    def bernoulli(
        self,
        shape: Integers,
        p: float = 0.5,
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """Ones with the chance p, and otherwise zeros."""
        return self._draw("random_bernoulli", "bernoulli", shape, dtype, name, p=p)

    def exponential(
        self,
        shape: Integers,
        rate: float = 1.0,
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """Exponentially distributed, with the mean 1 / rate."""
        if isinstance(shape := self._packed(shape), SDVariable):
            return self._op("random_exponential", shape, rate=rate, dtype=dtype, name=name)
        sizes = np.array(shape, "int64")
        return self._op("random_exponential", sizes, rate=rate, sizes=shape, dtype=dtype, name=name)

    def _draw(
        self,
        op: str,
        distribution: str,
        shape: Integers,
        dtype: DTypeLike,
        name: str | None,
        **parameters: float,
    ) -> SDVariable:
        """Java's own methods make a legacy op, whose shape is fixed. `op` takes it as an input."""
        if isinstance(shape := self._packed(shape), SDVariable):
            return self._op(op, shape, dtype=dtype, name=name, **parameters)
        legacy = f"distribution_{distribution}"
        return self._op(legacy, shape=shape, dtype=dtype, name=name, **parameters)
