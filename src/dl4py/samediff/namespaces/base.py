"""The ops that are methods of SameDiff itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from dl4py.errors import ConfigurationError, ShapeError, check_name
from dl4py.graph.types import format_shape
from dl4py.library.conditions import Condition, mode_of
from dl4py.library.dtypes import DATA_TYPES, dtype_name
from dl4py.library.rules.shapes import C_ORDER
from dl4py.samediff.namespaces import converters
from dl4py.samediff.namespaces.generated import GeneratedBase
from dl4py.samediff.namespaces.namespace import Input, Integers, Names
from dl4py.samediff.variable import SDVariable, paired


class SDBaseOps(GeneratedBase):
    """The ops that are methods of SameDiff itself. None of them changes its input.

    Without an `axis`, a reduction takes all elements. Indices count from 0 and are checked; for
    negative ones, and more, write `x[...]`. Updates that meet at one index all count, in order.
    """

    def reshape(self, x: Input, shape: Integers, *, name: str | None = None) -> SDVariable:
        """The same elements, row by row, in another shape. One size may be -1."""
        if isinstance(shape := self._packed(shape), SDVariable):
            return self._op("reshape", x, shape, sizes=-C_ORDER, name=name)
        return self._op("reshape", x, sizes=(-C_ORDER, *np.ravel(shape)), name=name)

    def flatten(
        self,
        inputs: SDVariable | Sequence[Input],
        order: Literal["c", "f"] = "c",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """The elements of all inputs in one vector, each read by rows ("c") or columns ("f")."""
        check_name("order", order, ("c", "f"))
        listed = [inputs] if isinstance(inputs, SDVariable) else inputs
        return self._op("flatten", *listed, order=ord(order), name=name)

    def permute(self, x: Input, axes: Integers, *, name: str | None = None) -> SDVariable:
        """Axis i of the result is axis `axes[i]` of x."""
        if isinstance(axes := self._packed(axes), SDVariable):
            return self._op("permute", x, axes, name=name)
        return self._op("permute", x, axes=axes, name=name)

    def squeeze(
        self, x: Input, axis: int | Sequence[int], *, name: str | None = None
    ) -> SDVariable:
        """Drop axes of size 1."""
        shape = (x.shape or ()) if isinstance(x, SDVariable) else np.shape(x)
        for each in np.ravel(axis):  # ND4J's op passes over them
            if each in range(-len(shape), len(shape)) and shape[each] not in (1, None):
                raise ShapeError(f"axis {each} of {format_shape(shape)} is not of size 1")
        return self._op("squeeze", x, axes=axis, name=name)

    def concat(
        self, inputs: Sequence[Input], axis: int = 0, *, name: str | None = None
    ) -> SDVariable:
        """Join arrays along an axis that they have."""
        return self._op("concat", *_listed("concat", inputs), axis=axis, name=name)

    def stack(
        self, inputs: Sequence[Input], axis: int = 0, *, name: str | None = None
    ) -> SDVariable:
        """Join arrays of one shape along a new axis."""
        return self._op("stack", *_listed("stack", inputs), axis=axis, name=name)

    def split_v(
        self, x: Input, sizes: Integers, axis: int = 0, *, names: Names = None
    ) -> tuple[SDVariable, ...]:
        """Cut an axis into parts of the given sizes."""
        [count] = (sizes.shape or [None]) if isinstance(sizes, SDVariable) else [len(sizes)]
        return self._ops("split_v", x, self._packed(sizes), axis=axis, count=count, names=names)

    def tile(self, x: Input, repeats: Integers, *, name: str | None = None) -> SDVariable:
        """Repeat the whole array, a number of times along each axis."""
        if isinstance(repeats := self._packed(repeats), SDVariable):
            return self._op("tile", x, repeats, name=name)
        return self._op("tile", x, repeats=repeats, name=name)

    def repeat(
        self, x: Input, repeats: int | Integers, axis: int, *, name: str | None = None
    ) -> SDVariable:
        """Repeat each element along an axis: all equally often, or each its own number of times."""
        if isinstance(repeats := self._packed(repeats), SDVariable):
            return self._op("repeat", x, repeats, repeats_then_axis=axis, name=name)
        return self._op("repeat", x, repeats_then_axis=(*np.ravel(repeats), axis), name=name)

    def create(
        self, shape: Integers, dtype: DTypeLike = "float32", *, name: str | None = None
    ) -> SDVariable:
        """An array of zeros."""
        layout = C_ORDER, DATA_TYPES[dtype_name(dtype)].code
        return self._op(
            "create",
            self._packed(shape),
            order_and_type=layout,
            initialize=True,
            dtype=dtype,
            name=name,
        )

    def fill(
        self,
        shape: Integers,
        value: float | SDVariable,
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """An array that holds one number."""
        shape = self._packed(shape)
        if isinstance(value, SDVariable):
            return self._op("fill", shape, value, dtype=dtype, name=name)
        if isinstance(value, int | np.integer) and abs(value) > 2**53:  # too long for a t_arg
            return self._op("fill", shape, np.asarray(value), dtype=dtype, name=name)
        return self._op("fill", shape, value=value, dtype=dtype, name=name)

    def range(
        self,
        start: float | SDVariable,
        stop: float | SDVariable,
        step: float | SDVariable = 1,
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """Numbers from `start` up to `stop`, which is left out."""
        bounds = start, stop, step
        if any(isinstance(bound, SDVariable) for bound in bounds):
            return self._op("range", *bounds, dtype=dtype, name=name)
        return self._op("range", bounds=bounds, dtype=dtype, name=name)

    def linspace(
        self,
        start: float | SDVariable,
        stop: float | SDVariable,
        count: int | SDVariable,
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """`count` evenly spaced numbers from `start` to `stop`, both included."""
        if not any(isinstance(x, SDVariable) for x in (start, stop, count)):
            return self._op("lin_space", bounds=(start, stop), count=count, dtype=dtype, name=name)
        ends = (x if isinstance(x, SDVariable) else np.asarray(x, float) for x in (start, stop))
        number = count if isinstance(count, SDVariable) else np.asarray(count)
        return self._op("lin_space", *ends, number, dtype=dtype, name=name)

    def replace_where(
        self,
        x: Input,
        replacement: Input,
        condition: Condition,
        value: float = 0.0,
        *,
        epsilon: float = 1e-5,
        name: str | None = None,
    ) -> SDVariable:
        """x, with the replacement wherever `match_condition` holds for it."""
        test = {"value": value, "eps": epsilon, "mode": mode_of(condition)}
        if isinstance(replacement, int | float):
            return self._op("cas", x, number=replacement, name=name, **test)
        return self._op("cas", *paired(x, replacement), name=name, **test)

    def dynamic_stitch(
        self, indices: Sequence[Input], parts: Sequence[Input], *, name: str | None = None
    ) -> SDVariable:
        """One array with the slices of each part at that part's indices."""
        if len(indices) != len(parts):
            raise ConfigurationError(f"found {len(parts)} parts but indices for {len(indices)}")
        return self._op("dynamic_stitch", *map(converters.indices, indices), *parts, name=name)


def _listed(method: str, inputs: Sequence[Input]) -> Sequence[Input]:
    if isinstance(inputs, SDVariable):
        raise ConfigurationError(f"{method} takes a list of variables, found {inputs!r}")
    return inputs
