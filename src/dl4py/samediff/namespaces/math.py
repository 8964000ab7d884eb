"""`sd.math`: element-wise functions, norms and distances."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from dl4py.library.dtypes import DATA_TYPES, dtype_name
from dl4py.samediff.namespaces import converters
from dl4py.samediff.namespaces.generated import GeneratedMath
from dl4py.samediff.namespaces.namespace import Axes, Input
from dl4py.samediff.variable import SDVariable, paired


class SDMath(GeneratedMath):
    """`sd.math`: element-wise functions, norms and distances.

    Arithmetic on two variables broadcasts, and has the element type of the first, as in ND4J.
    Without an `axis`, a reduction takes all elements. One argument of a distance may be a single
    vector, to compare with each vector of the other.
    """

    def atan2(self, y: Input, x: Input, *, name: str | None = None) -> SDVariable:
        """The angle of the point (x, y), from −π to π."""
        return self._op("tf_atan2", *paired(y, x), name=name)

    def and_(self, x: Input, y: Input, *, name: str | None = None) -> SDVariable:
        """x and y, as booleans. Every number but 0 is true."""
        return self._logical("and", x, y, name)

    def or_(self, x: Input, y: Input, *, name: str | None = None) -> SDVariable:
        """x or y, as booleans. Every number but 0 is true."""
        return self._logical("or", x, y, name)

    def xor(self, x: Input, y: Input, *, name: str | None = None) -> SDVariable:
        """x xor y, as booleans. Every number but 0 is true."""
        return self._logical("xor", x, y, name)

    def _logical(self, op: str, x: Input, y: Input, name: str | None) -> SDVariable:
        # Java's own op for these does not broadcast. libnd4j's does, but is only for booleans.
        dtypes = {
            z.dtype if isinstance(z, SDVariable) else np.asarray(z).dtype.name for z in (x, y)
        }
        return self._op(f"boolean_{op}" if dtypes == {"bool"} else op, x, y, name=name)

    def log(self, x: Input, base: float | None = None, *, name: str | None = None) -> SDVariable:
        """The natural logarithm, or that to a base."""
        if base is None:
            return self._op("log", x, name=name)
        return self._op("log_x", x, scalar=base, name=name)

    def step(self, x: Input, cutoff: float = 0.0, *, name: str | None = None) -> SDVariable:
        """1 where x > cutoff, and 0 elsewhere."""
        return self._op("step", x, scalar=cutoff, name=name)

    def is_max(self, x: Input, axis: Axes = None, *, name: str | None = None) -> SDVariable:
        """True at the first largest element."""
        return self._op("ismax", x, axis=converters.axes(axis), dtype="bool", name=name)

    def eye(
        self,
        rows: int | SDVariable,
        columns: int | SDVariable | None = None,
        batch_shape: Sequence[int] = (),
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> SDVariable:
        """An identity matrix, square by default, for each place in `batch_shape`."""
        sizes = rows, rows if columns is None else columns, *batch_shape
        code = DATA_TYPES[dtype_name(dtype)].code
        if not any(isinstance(size, SDVariable) for size in sizes):
            return self._op("eye", sizes=sizes, type_code=code, name=name)
        inputs = (x if isinstance(x, SDVariable) else np.array([x]) for x in sizes)
        return self._op("eye", *inputs, type_code=code, name=name)
