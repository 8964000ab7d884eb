"""The classes of `sd.math`, `sd.nn` and the others, with the methods that are not generated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.library.dtypes import DATA_TYPES, dtype_name
from dl4py.library.table import find
from dl4py.samediff.namespaces import converters, generated
from dl4py.samediff.namespaces.namespace import Axes, Input, Integers, Names
from dl4py.samediff.variable import SDVariable, paired


class SDMath(generated.GeneratedMath):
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


class SDNN(generated.GeneratedNN):
    """`sd.nn`: activations, dense layers, normalisation and attention."""

    def softmax_derivative(
        self, x: Input, gradient: Input, axis: int = -1, *, name: str | None = None
    ) -> SDVariable:
        """The gradient of x, given that of its softmax."""
        return self._op("softmax_bp", x, gradient, axis=axis, name=name)

    def dropout(
        self,
        x: Input,
        *,
        keep: float | None = None,
        rate: float | None = None,
        name: str | None = None,
    ) -> SDVariable:
        """In training, zeroes elements at random and scales the others up. Otherwise it is x.

        Give the chance to `keep` an element, as in DL4J, or the `rate` at which they are dropped.
        """
        if rate is None and keep is not None:
            chance = keep
        elif keep is None and rate is not None:
            chance = 1 - rate
        else:
            raise ConfigurationError("dropout takes exactly one of keep and rate")
        if not 0 < chance <= 1:
            found = f"keep={keep}" if rate is None else f"rate={rate}"
            raise ConfigurationError(f"dropout needs 0 < keep ≤ 1 or 0 ≤ rate < 1, found {found}")

        def build(x: Value) -> list[Value]:
            [dropped] = find("dropout_inverted").apply(x.graph.active, x, keep=chance)
            return [ops.by_mode(dropped, x)]

        return self._sd._add("dropout", [x], None if name is None else [name], build)[0]

    def leaky_relu_derivative(
        self, x: Input, alpha: float = 0.01, *, name: str | None = None
    ) -> SDVariable:
        """alpha below zero, and 1 elsewhere."""
        return self._op("leakyreluderivative", x, scalar=alpha, name=name)

    def sigmoid_derivative(
        self, x: Input, gradient: Input, *, name: str | None = None
    ) -> SDVariable:
        """The gradient of x, given that of sigmoid(x)."""
        return self._op("sigmoid_bp", x, gradient, name=name)


class SDCNN(generated.GeneratedCNN):
    """`sd.cnn`: convolution and pooling.

    The mode "valid" pads both sides by `padding`. "same" pads to ceil(size / stride) outputs. As
    in DL4J, the stride is 1 unless it is set, for pooling too.
    """


class SDRNN(generated.GeneratedRNN):
    """`sd.rnn`: recurrent cells and layers.

    Layouts are spelt with N (batch), T (time) and S (features). A clip of 0 is no limit.
    """


class SDLoss(generated.GeneratedLoss):
    """`sd.loss`: loss functions. Each result joins the loss variables, unless made in a loop or a
    branch; `set_loss_variables` replaces them.

    `weights` are one number, or have the rank of the losses and broadcast to them. The `reduction`
    of the weighted losses is "none", "sum", "mean_by_weight" (the sum over that of the weights) or
    "mean_by_nonzero_weight_count", which without weights is the plain mean.
    """

    def _op(
        self, op: str, /, *inputs: Input | None, name: str | None, **arguments: Any
    ) -> SDVariable:
        loss = super()._op(op, *inputs, name=name, **arguments)
        self._sd._made_loss(loss)
        return loss


class SDLinalg(generated.GeneratedLinalg):
    """`sd.linalg`: matmuls, decompositions and solvers.

    Matrices are the last two axes, and any axes before them make a stack. A matrix that must be
    invertible or positive definite, and is not, raises a DataError.
    """

    def batch_mmul(
        self,
        a: Sequence[Input],
        b: Sequence[Input],
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """a[i]·b[i] for two lists of matrices."""
        if len(a) != len(b) or not len(a):
            raise ConfigurationError(f"expected pairs of matrices, found {len(a)} and {len(b)}")
        return self._ops(
            "batched_gemm",
            *(np.ones(len(a)), np.zeros(len(a)), *a, *b),
            names=names,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            sizes=-1,  # so ND4J refuses it, which would multiply C-ordered matrices wrongly
            count=len(a),
        )


class SDImage(generated.GeneratedImage):
    """`sd.image`: resizing, colours and boxes. Images are [batch, height, width, channels]."""


class SDRandom(generated.GeneratedRandom):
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


class SDBitwise(generated.GeneratedBitwise):
    """`sd.bitwise`: ops on the bits of integers."""
