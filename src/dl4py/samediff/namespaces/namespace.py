"""What the namespaces are built on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dl4py.errors import ShapeError
from dl4py.samediff.variable import SDVariable

if TYPE_CHECKING:
    from dl4py.samediff.builder import Builder

Input: TypeAlias = SDVariable | ArrayLike
"""A variable, or a constant. Floats take the type of the variables beside them, and so does a bare
int; arrays and lists of integers stay integers."""
Integers: TypeAlias = Sequence[int | SDVariable] | SDVariable
"""Sizes or axes: numbers and scalar variables, or a variable that holds them all."""
Axes: TypeAlias = int | Sequence[int] | None
"""One axis, several, or None for all."""
PerAxis: TypeAlias = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
Names: TypeAlias = Sequence[str] | None
"""One for each output of an op that has several."""


class Namespace:
    def __init__(self, sd: Builder) -> None:
        self._sd = sd

    def _op(
        self, op: str, /, *inputs: Input | None, name: str | None, **arguments: Any
    ) -> SDVariable:
        """Add the named op. Inputs that are None are left out."""
        [output] = self._sd._apply(op, inputs, arguments, None if name is None else [name])
        return output

    def _packed(self, integers: Integers | int) -> Any:
        """One variable if there is a variable among them, and otherwise the numbers as they are."""
        if not isinstance(integers, Sequence):
            return integers
        if any(x is None for x in integers):
            raise ShapeError(
                f"expected sizes, found {integers}. For one that is unknown, use size_at"
            )
        if not any(isinstance(x, SDVariable) for x in integers):
            return integers
        return self._op("stack", *map(self._int64, integers), name=None)

    def _int64(self, size: int | SDVariable) -> Input:
        if not isinstance(size, SDVariable):
            return np.asarray(size)
        if "int" not in size.dtype:
            raise ShapeError(f"a size must be an integer, found {size!r}")
        return size if size.dtype == "int64" else self._op("cast", size, dtype="int64", name=None)

    def _ops(
        self, op: str, /, *inputs: Input | None, names: Names, **arguments: Any
    ) -> tuple[SDVariable, ...]:
        return self._sd._apply(op, inputs, arguments, names)
