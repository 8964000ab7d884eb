"""The ops that are methods of SameDiff itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from dl4py.errors import ConfigurationError, ShapeError
from dl4py.library.conditions import Condition, mode_of
from dl4py.samediff.namespaces import converters
from dl4py.samediff.namespaces.base_shapes import BaseShapes
from dl4py.samediff.namespaces.namespace import Axes, Input
from dl4py.samediff.variable import SDVariable, paired


class SDBaseOps(BaseShapes):
    """The ops that are methods of SameDiff itself. None of them changes its input.

    Without an `axis`, a reduction takes all elements. Indices count from 0 and are checked; for
    negative ones, and more, write `x[...]`. Updates that meet at one index all count, in order.
    """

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

    def sum(
        self, x: Input, axis: Axes = None, *, keep_dims: bool = False, name: str | None = None
    ) -> SDVariable:
        """The sum."""
        return self._op(
            "reduce_sum", _counted(x), axis=converters.axes(axis), keep_dims=keep_dims, name=name
        )

    def cumsum(
        self,
        x: Input,
        axis: Axes = None,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> SDVariable:
        """Running sums, in the shape of `x`. An `exclusive` one leaves out its own element."""
        return self._op(
            "cumsum",
            _counted(x),
            axis=converters.axes(axis),
            exclusive=exclusive,
            reverse=reverse,
            name=name,
        )

    def slice(self, x: Input, begin: Input, size: Input, *, name: str | None = None) -> SDVariable:
        """The block of this size at `begin`. A size of -1 takes all that is left."""
        inputs, bounds = _as_inputs_or_bounds(begin, size)
        return self._op("slice", x, *inputs, bounds=bounds, name=name)

    def strided_slice(
        self,
        x: Input,
        begin: Input,
        end: Input,
        strides: Input,
        *,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
        name: str | None = None,
    ) -> SDVariable:
        """`x[begin[0]:end[0]:strides[0], begin[1]:end[1]:strides[1], …]`.

        Bit i of a mask makes entry i lose its begin, lose its end, be `...`, be `None`, or be the
        single index `begin[i]`.
        """
        inputs, bounds = _as_inputs_or_bounds(begin, end, strides)
        return self._op(
            "strided_slice",
            x,
            *inputs,
            begin_mask=begin_mask,
            end_mask=end_mask,
            ellipsis_mask=ellipsis_mask,
            new_axis_mask=new_axis_mask,
            shrink_axis_mask=shrink_axis_mask,
            bounds=bounds,
            name=name,
        )

    def confusion_matrix(
        self,
        labels: Input,
        predictions: Input,
        classes: int | None = None,
        *,
        weights: Input | None = None,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> SDVariable:
        """How often each label (row) met each prediction (column), or the sum of their weights.

        Counts are int64, and sums have the type of the weights, unless there is a `dtype`.
        """
        if dtype is None:
            dtype = "int64" if weights is None else getattr(weights, "dtype", "float32")
        inputs = labels, predictions, weights
        return self._op("confusion_matrix", *inputs, classes=classes, dtype=dtype, name=name)

    def unsorted_segment_sum(
        self, x: Input, ids: Input, count: int | SDVariable, *, name: str | None = None
    ) -> SDVariable:
        """The sum of the rows of each id below `count`, or 0 where it has none."""
        return self._unsorted("sum", x, ids, count, name)

    def unsorted_segment_prod(
        self, x: Input, ids: Input, count: int | SDVariable, *, name: str | None = None
    ) -> SDVariable:
        """The product of the rows of each id below `count`, or 1 where it has none."""
        return self._unsorted("prod", x, ids, count, name)

    def unsorted_segment_mean(
        self, x: Input, ids: Input, count: int | SDVariable, *, name: str | None = None
    ) -> SDVariable:
        """The mean of the rows of each id below `count`, or 0 where it has none."""
        return self._unsorted("mean", x, ids, count, name)

    def unsorted_segment_max(
        self, x: Input, ids: Input, count: int | SDVariable, *, name: str | None = None
    ) -> SDVariable:
        """The maximum of the rows of each id below `count`, or else the type's least number."""
        return self._unsorted("max", x, ids, count, name)

    def unsorted_segment_min(
        self, x: Input, ids: Input, count: int | SDVariable, *, name: str | None = None
    ) -> SDVariable:
        """The minimum of the rows of each id below `count`, or else the type's greatest number."""
        return self._unsorted("min", x, ids, count, name)

    def unsorted_segment_sqrt_n(
        self, x: Input, ids: Input, count: int | SDVariable, *, name: str | None = None
    ) -> SDVariable:
        """The sum of the rows of each id below `count`, over the root of their number."""
        return self._unsorted("sqrt_n", x, ids, count, name)

    def dynamic_stitch(
        self, indices: Sequence[Input], parts: Sequence[Input], *, name: str | None = None
    ) -> SDVariable:
        """One array with the slices of each part at that part's indices."""
        if len(indices) != len(parts):
            raise ConfigurationError(f"found {len(parts)} parts but indices for {len(indices)}")
        return self._op("dynamic_stitch", *map(converters.indices, indices), *parts, name=name)

    def _unsorted(
        self, kind: str, x: Input, ids: Input, count: int | SDVariable, name: str | None
    ) -> SDVariable:
        if isinstance(count, SDVariable):
            return self._op(f"unsorted_segment_{kind}", x, ids, count, name=name)
        return self._op(f"unsorted_segment_{kind}", x, ids, count=count, name=name)


def _counted(x: Input) -> Input:
    """ND4J's sum of booleans is a boolean, where NumPy's is a count."""
    if isinstance(x, SDVariable) and x.dtype == "bool":
        raise ShapeError(f"{x.name!r} is bool. To count, cast it first")
    return x


def _as_inputs_or_bounds(*vectors: Input) -> tuple[Sequence[Input], Sequence[int]]:
    """All as inputs if one is a variable, and else all as integer arguments, as Java has them."""
    arrays = [np.ravel(vector) for vector in vectors if not isinstance(vector, SDVariable)]
    if len(arrays) < len(vectors):
        return vectors, ()
    if len(set(lengths := [*map(len, arrays)])) > 1:
        raise ShapeError(f"the bounds must be equally long, found the lengths {lengths}")
    return (), np.concatenate(arrays).tolist()
