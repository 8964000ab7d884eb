"""Ops that work on each element alone. A new function is one row here."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import DataError, ShapeError
from dl4py.graph import Shape, Trait, Type, Value
from dl4py.graph.types import broadcast, same_dtype
from dl4py.graph.usage import Form, Usage
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct

_FORMS: dict[str, Form] = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "sqrt": "root",
    "rsqrt": "root",
}

_BFLOAT16_SAFE = {
    *("add", "sub", "mul", "maximum", "elu", "erf_gelu", "hard_swish", "mish", "relu", "relu6"),
    *("selu", "sigmoid", "swish", "tanh", "tanh_gelu"),
}


class Row(NamedTuple):
    kernel: Callable[..., Tensor]
    reference: Any
    """None if only a `vjp` rule emits the op. It has no sample then, and no file holds it."""
    domain: tuple[float, float] | type[int] = (-2.0, 2.0)
    """Where the samples are drawn from: a range of floats, `bool` or `int`."""
    result: str | None = None
    """The output's element type, where it is not the input's."""
    vjp: Callable[..., Any] | None = None
    """From the output's gradient, the output and the operands. At a kink it is PyTorch's."""

    def sample(self, *shape: int) -> Array:
        if isinstance(self.domain, tuple):
            return distinct(*shape, low=self.domain[0], high=self.domain[1])
        if self.domain is bool:
            return distinct(*shape) > 0
        return distinct(*shape, low=1, high=20).astype("int32")


def _on_unsigned(row: Row, *operands: Tensor) -> Tensor:
    dtype = getattr(torch, row.result) if row.result else operands[0].dtype
    signed = [x.long() for x in operands]
    result = row.kernel(*signed).to(dtype)
    if operands[0].dtype is torch.uint64 and any((x < 0).any() for x in signed):
        # No signed type holds these, so NumPy computes them on the host.
        exact = np.asarray(row.reference(*(x.numpy(force=True) for x in operands)))
        return torch.as_tensor(exact, device=result.device).to(dtype)
    return result


WITHOUT_KERNELS = {torch.uint16, torch.uint32, torch.uint64}
"""PyTorch stores and casts these, and does little else with them."""
POSITIVE = (0.1, 3.0)
UNIT = (-0.9, 0.9)
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_UNARY: dict[str, Row] = {}
_BINARY: dict[str, Row] = {}
_ON_SIZES: dict[str, Callable[[int, int], int | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "minimum": min,
    "maximum": max,
    "floor_div": lambda a, b: a // b if b else None,
    "floor_mod": lambda a, b: a % b if b else None,
}


def _held_by(dtype: str, values: Shape | None) -> Shape | None:
    """Tracked values, unless they overflow this type. A symbol is taken to fit 32 bits."""
    if values is None or not dtype.startswith("int"):
        return None
    limits, numbers = np.iinfo(dtype), (2**31 - 1 if isinstance(x, str) else x or 0 for x in values)
    return values if all(limits.min <= number <= limits.max for number in numbers) else None


class Elementwise(Primitive):
    """The function of this name in its class's table."""

    name: str

    table: ClassVar[dict[str, Row]]

    @property
    def label(self) -> str:
        return self.name

    @property
    def usage(self) -> Usage:
        return Usage(_FORMS.get(self.name))

    @property
    def traits(self) -> Trait:
        is_safe = self.name in _BFLOAT16_SAFE
        return Trait.POINTWISE | Trait.BFLOAT16_SAFE if is_safe else Trait.POINTWISE

    def run(self, *operands: Tensor) -> Tensor:
        row = self.table[self.name]
        if operands[0].dtype in WITHOUT_KERNELS:
            return _on_unsigned(row, *operands)
        return row.kernel(*operands)

    def has_vjp(self, *operands: Value) -> bool:
        return self.table[self.name].vjp is not None

    def vjp(self, grad: Value, y: Value, *operands: Value) -> tuple[Value, ...]:
        rule: Any = self.table[self.name].vjp
        return found if isinstance(found := rule(grad, y, *operands), tuple) else (found,)

    def reference(self, *operands: Array) -> Any:
        return self.table[self.name].reference(*operands)


class Unary(Elementwise):
    table = _UNARY

    @property
    def is_piecewise_constant(self) -> bool:
        return self.name in ("sign", "floor", "ceil", "round_to_even", "trunc")

    def infer(self, x: Type) -> Type:
        return Type(_UNARY[self.name].result or x.dtype, x.dims)

    @classmethod
    def samples(cls) -> Samples:
        for name, row in _UNARY.items():
            if row.reference:
                yield Sample(cls(name), row.sample(2, 3, 5))


class Binary(Elementwise):
    """A function of two tensors of one element type, with NumPy's broadcasting."""

    table = _BINARY

    def infer(self, a: Type, b: Type) -> Type:
        dtype = same_dtype(a, b)
        if self.name == "div" and "float" not in dtype:
            raise ShapeError(f"div takes floats, found {dtype}. Cast first")
        dims = None if a.dims is None or b.dims is None else broadcast(a.dims, b.dims)
        values = _held_by(dtype, self._tracked(a.values, b.values))
        return Type(_BINARY[self.name].result or dtype, dims, values)

    def _tracked(self, a: Shape | None, b: Shape | None) -> Shape | None:
        if not a or not b or self.name not in _ON_SIZES:
            return None
        count = max(len(a), len(b))
        return tuple(
            _ON_SIZES[self.name](x, y) if isinstance(x, int) and isinstance(y, int) else None
            for x, y in zip(a * (count // len(a)), b * (count // len(b)), strict=True)
        )

    @classmethod
    def samples(cls) -> Samples:
        for name, row in _BINARY.items():
            yield Sample(cls(name), row.sample(2, 1, 5), row.sample(3, 1))
        yield Sample(cls("mul"), [2, 3, 5], 7)
        for name in "sub", "less", "trunc_div":
            yield Sample(cls(name), *np.array([[5, 65535], [7, 2]], "uint16"))
            yield Sample(cls(name), *np.array([[5, 2**63 + 9], [7, 2]], "uint64"))
        yield Sample(cls("add"), distinct(2, 3), distinct(3, 2), rejected="do not broadcast")
        yield Sample(cls("add"), distinct(2), [1, 2], rejected="float64 and int64")


def unary(name: str, *row: Any, vjp: Callable[..., Value] | None = None) -> Unary:
    _UNARY[name] = Row(*row)._replace(vjp=vjp)
    return Unary(name)


def binary(name: str, *row: Any, vjp: Callable[..., tuple[Value, ...]] | None = None) -> Binary:
    _BINARY[name] = Row(*row)._replace(vjp=vjp)
    return Binary(name)


def _comparison(name: str, kernel: Callable[..., Tensor], reference: Callable[..., Any]) -> Binary:
    return binary(name, kernel, reference, (-2.0, 2.0), "bool")


def _division(name: str, kernel: Callable[..., Tensor], reference: Callable[..., Any]) -> Binary:
    def checked(a: Tensor, b: Tensor) -> Tensor:
        if not b.is_floating_point() and not b.all():
            raise DataError("an integer is divided by zero")
        return kernel(a, b)

    return binary(name, checked, reference, POSITIVE)


def _erf_gelu(x: Tensor) -> Tensor:
    # With AVX-512, oneDNN's overflows on the largest floats and turns infinity into NaN.
    return torch.where(x > 10, x, F.gelu(x)) if x.is_cpu else F.gelu(x)


def _hard_swish(x: Tensor) -> Tensor:
    # CUDA's kernel has its sixth in float32.
    return x * F.relu6(x + 3) / 6 if x.is_cuda and x.dtype == torch.float64 else F.hardswish(x)


def _swish_vjp(grad: Value, _: Value, x: Value) -> Value:
    share = sigmoid(x)
    return grad * (share * (1 + x * (1 - share)))


def _hard_swish_vjp(grad: Value, _: Value, x: Value) -> Value:
    return where(less_equal(x, -3), 0, where(greater_equal(x, 3), grad, grad * (x * (1 / 3) + 0.5)))


def _gelu_vjp(name: str, approximate: str) -> Callable[..., Value]:
    """The derivative is an op, since a kernel finds it as cheaply as the function."""

    def kernel(x: Tensor) -> Any:
        return torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate=approximate)

    derivative = unary(f"{name}_derivative", kernel, None)
    return lambda grad, _, x: grad * derivative(x)


def _mish_vjp(grad: Value, _: Value, x: Value) -> Value:
    gate = tanh(softplus(x))
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


def _zero_vjp(grad: Value, *_: Value) -> Value:
    return sign(grad) * 0  # also where the gradient is not finite


def _power_vjp(grad: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    is_flat = logical_and(equal(a, 0), greater_equal(b, 0))
    return where(equal(b, 0), 0, grad * (b * a ** (b - 1))), grad * where(is_flat, 0, y * log(a))


def _maximum_vjp(grad: Value, _: Value, a: Value, b: Value) -> tuple[Value, Value]:
    share = where(equal(a, b), grad * 0.5, grad)
    return where(less(a, b), 0, share), where(less(b, a), 0, share)


absolute = unary("abs", torch.abs, np.abs, vjp=lambda g, y, x: g * sign(x))
exp = unary("exp", torch.exp, np.exp, vjp=lambda g, y, x: g * y)
log = unary("log", torch.log, np.log, POSITIVE, vjp=lambda g, y, x: g / x)
sqrt = unary("sqrt", torch.sqrt, np.sqrt, POSITIVE, vjp=lambda g, y, x: g / (y + y))
rsqrt = unary(
    "rsqrt",
    torch.rsqrt,
    lambda x: 1 / np.sqrt(x),
    POSITIVE,
    vjp=lambda g, y, x: g * -0.5 * (y * y * y),
)
sign: Unary = unary("sign", torch.sign, np.sign, vjp=_zero_vjp)
tanh = unary("tanh", torch.tanh, np.tanh, vjp=lambda g, y, x: g * (1 - y * y))
relu = unary(
    "relu",
    torch.relu,
    lambda x: np.maximum(x, 0),
    vjp=lambda g, y, x: where(less_equal(y, 0), 0, g),
)
sigmoid = unary(
    "sigmoid",
    torch.sigmoid,
    lambda x: scipy.special.expit(x),
    vjp=lambda g, y, x: g * (y * (1 - y)),
)
swish = unary("swish", F.silu, lambda x: x * scipy.special.expit(x), vjp=_swish_vjp)
softplus = unary(
    "softplus", F.softplus, lambda x: np.logaddexp(x, 0), vjp=lambda g, y, x: g * sigmoid(x)
)
softsign = unary(
    "softsign",
    F.softsign,
    lambda x: x / (1 + np.abs(x)),
    vjp=lambda g, y, x: g / (absolute(x) + 1) / (absolute(x) + 1),
)
relu6 = unary(
    "relu6",
    F.relu6,
    lambda x: np.clip(x, 0, 6),
    (-4.0, 9.0),
    vjp=lambda g, y, x: where(greater(y, 0), where(less(y, 6), g, 0), 0),
)
hard_swish = unary(
    "hard_swish",
    _hard_swish,
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    (-5.0, 5.0),
    vjp=_hard_swish_vjp,
)
erf_gelu = unary(
    "erf_gelu", _erf_gelu, lambda x: x * scipy.special.ndtr(x), vjp=_gelu_vjp("erf_gelu", "none")
)
tanh_gelu = unary(
    "tanh_gelu",
    partial(F.gelu, approximate="tanh"),
    lambda x: x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    vjp=_gelu_vjp("tanh_gelu", "tanh"),
)
mish = unary("mish", F.mish, lambda x: x * np.tanh(np.logaddexp(x, 0)), vjp=_mish_vjp)
elu = unary(
    "elu",
    F.elu,
    lambda x: np.where(x > 0, x, np.expm1(x)),
    vjp=lambda g, y, x: where(greater(x, 0), g, g * exp(x)),
)
selu = unary(
    "selu",
    F.selu,
    lambda x: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
    vjp=lambda g, y, x: where(greater(x, 0), g, g * exp(x) * _SELU_ALPHA) * _SELU_SCALE,
)
floor = unary("floor", torch.floor, np.floor, vjp=_zero_vjp)
ceil = unary("ceil", torch.ceil, np.ceil, vjp=_zero_vjp)
round_to_even = unary("round_to_even", torch.round, np.rint, vjp=_zero_vjp)
log1p = unary("log1p", torch.log1p, np.log1p, POSITIVE, vjp=lambda g, y, x: g / (x + 1))
erf = unary(
    "erf",
    torch.erf,
    lambda x: scipy.special.erf(x),
    vjp=lambda g, y, x: g * exp(-(x * x)) * (2 / math.sqrt(math.pi)),
)
erfc = unary(
    "erfc",
    torch.erfc,
    lambda x: scipy.special.erfc(x),
    vjp=lambda g, y, x: g * exp(-(x * x)) * (-2 / math.sqrt(math.pi)),
)
expm1 = unary("expm1", torch.expm1, np.expm1, vjp=lambda g, y, x: g * (y + 1))
log_sigmoid = unary(
    "log_sigmoid", F.logsigmoid, lambda x: -np.logaddexp(-x, 0), vjp=lambda g, y, x: g * sigmoid(-x)
)
trunc = unary("trunc", torch.trunc, np.trunc, vjp=_zero_vjp)
sin = unary("sin", torch.sin, np.sin, vjp=lambda g, y, x: g * cos(x))
cos: Unary = unary("cos", torch.cos, np.cos, vjp=lambda g, y, x: g * -sin(x))
tan = unary("tan", torch.tan, np.tan, UNIT)
asin = unary("asin", torch.asin, np.arcsin, UNIT)
acos = unary("acos", torch.acos, np.arccos, UNIT)
atan = unary("atan", torch.atan, np.arctan)
sinh = unary("sinh", torch.sinh, np.sinh)
cosh = unary("cosh", torch.cosh, np.cosh)
asinh = unary("asinh", torch.asinh, np.arcsinh)
acosh = unary("acosh", torch.acosh, np.arccosh, (1.1, 4.0))
atanh = unary("atanh", torch.atanh, np.arctanh, UNIT)
is_nan = unary("is_nan", torch.isnan, np.isnan, (-2.0, 2.0), "bool")
is_inf = unary("is_inf", torch.isinf, np.isinf, (-2.0, 2.0), "bool")
is_finite = unary("is_finite", torch.isfinite, np.isfinite, (-2.0, 2.0), "bool")
bitwise_not = unary("bitwise_not", torch.bitwise_not, np.invert, int)
logical_not = unary("logical_not", torch.logical_not, np.logical_not, bool)

add = binary("add", torch.add, np.add, vjp=lambda g, y, a, b: (g, g))
sub = binary("sub", torch.sub, np.subtract, vjp=lambda g, y, a, b: (g, -g))
mul = binary("mul", torch.mul, np.multiply, vjp=lambda g, y, a, b: (g * b, g * a))
div = binary("div", torch.div, np.divide, POSITIVE, vjp=lambda g, y, a, b: (g / b, -g * (y / b)))
power = binary("pow", torch.pow, np.power, POSITIVE, vjp=_power_vjp)
maximum = binary("maximum", torch.maximum, np.maximum, vjp=_maximum_vjp)
minimum = binary(
    "minimum", torch.minimum, np.minimum, vjp=lambda g, y, a, b: _maximum_vjp(g, y, b, a)
)
floor_div = _division("floor_div", partial(torch.div, rounding_mode="floor"), np.floor_divide)
floor_mod = _division("floor_mod", torch.remainder, np.remainder)
trunc_div = _division(
    "trunc_div",
    partial(torch.div, rounding_mode="trunc"),
    lambda a, b: a // b if a.dtype.kind == "u" else np.trunc(a / b),
)
trunc_mod = _division("trunc_mod", torch.fmod, np.fmod)
atan2 = binary("atan2", torch.atan2, np.arctan2)
bitwise_and = binary("bitwise_and", torch.bitwise_and, np.bitwise_and, int)
bitwise_or = binary("bitwise_or", torch.bitwise_or, np.bitwise_or, int)
bitwise_xor = binary("bitwise_xor", torch.bitwise_xor, np.bitwise_xor, int)
shift_left = binary("shift_left", torch.bitwise_left_shift, np.left_shift, int)
shift_right = binary("shift_right", torch.bitwise_right_shift, np.right_shift, int)
logical_xor = binary("logical_xor", torch.logical_xor, np.logical_xor, bool)
logical_and = binary("logical_and", torch.logical_and, np.logical_and, bool)
logical_or = binary("logical_or", torch.logical_or, np.logical_or, bool)
equal = _comparison("equal", torch.eq, np.equal)
not_equal = _comparison("not_equal", torch.ne, np.not_equal)
less: Binary = _comparison("less", torch.lt, np.less)
less_equal: Binary = _comparison("less_equal", torch.le, np.less_equal)
greater: Binary = _comparison("greater", torch.gt, np.greater)
greater_equal = _comparison("greater_equal", torch.ge, np.greater_equal)


class Where(Primitive):
    """`a` where the condition holds and `b` elsewhere."""

    traits = Trait.POINTWISE | Trait.CAPTURABLE_ON_INTEGERS
    gives = (1,)

    def infer(self, condition: Type, a: Type, b: Type) -> Type:
        if condition.dtype != "bool":
            raise ShapeError(f"the condition must be bool, found {condition.dtype}")
        return Type(same_dtype(a, b), broadcast(condition.shape, a.shape, b.shape))

    def run(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(condition, a, b)

    def vjp(self, grad: Value, _: Value, condition: Value, *__: Value) -> tuple[Value | None, ...]:
        return None, self(condition, grad, 0), self(condition, 0, grad)

    def reference(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 1, 5) > 0, distinct(3, 5), distinct(3, 1))
        yield Sample(cls(), distinct(2), distinct(2), distinct(2), rejected="must be bool")


class Clip(Primitive):
    low: float | None = None
    high: float | None = None

    def infer(self, x: Type) -> Type:
        return x.without_values()

    @property
    def traits(self) -> Trait:
        is_activation = (self.low, self.high) in ((0, 1), (0, 6))
        return Trait.POINTWISE | Trait.BFLOAT16_SAFE if is_activation else Trait.POINTWISE

    def run(self, x: Tensor) -> Tensor:
        return x.clamp(self.low, self.high)

    def vjp(self, grad: Value, y: Value, _: Value) -> tuple[Value]:
        """Zero at the bounds, as ReLU6's is."""
        grad = grad if self.low is None else where(greater(y, self.low), grad, 0)
        return (grad if self.high is None else where(less(y, self.high), grad, 0),)

    def reference(self, x: Array) -> Any:
        return np.clip(x, self.low, self.high)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(-0.5, 1.0), distinct(2, 3, 5))
        yield Sample(cls(high=0.25), distinct(7))


class Cast(Primitive):
    dtype: str
    usage = Usage("rearrange")
    traits = Trait.POINTWISE | Trait.CAPTURABLE_ON_INTEGERS

    def infer(self, x: Type) -> Type:
        return Type(self.dtype, x.dims, _held_by(self.dtype, x.values))

    def run(self, x: Tensor) -> Tensor:
        return x.to(getattr(torch, self.dtype))

    def vjp(self, grad: Value, _: Value, x: Value) -> tuple[Value]:
        return (cast(grad, x.dtype),)

    def reference(self, x: Array) -> Array:
        return x.astype(self.dtype)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls("int32"), distinct(2, 3) * 4)
        yield Sample(cls("float64"), distinct(2, 3) > 0)
        yield Sample(cls("int64"), np.array([3, -4], "int32"))


where: Where = Where()


def clip(x: Value, low: float | None = None, high: float | None = None) -> Value:
    """x held between `low` and `high`. None leaves that side open."""
    return Clip(low, high)(x)


def cast(x: Value, dtype: str) -> Value:
    """x in another element type."""
    return x if x.dtype == dtype else Cast(dtype)(x)
