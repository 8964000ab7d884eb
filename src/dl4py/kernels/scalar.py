"""What each element-wise op does to a vector register. An op with a row here fuses with any other.

Rows have the names of their ops. Like PyTorch's, they are within a few roundings of the exact
result, and keep to IEEE 754 at infinity and NaN. A bool is 0.0 or 1.0.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dl4py.kernels.language import Mask, Vec, choose, clamp, floats

_LN_2 = math.log(2)
_LN_2_HIGH = float(np.float32(_LN_2))
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer, biased, in the lowest bits
_LEAST_NORMAL = 2.0**-126
_ERFC = 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429
"""Abramowitz and Stegun's formula 7.1.26."""


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    result = floats(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@functools.cache
def _fitted(name: str, degree: int) -> list[float]:
    function, domain = {
        "expm1(r) / r": (lambda r: np.expm1(r) / r, (-_LN_2 / 2, _LN_2 / 2 + 1e-6)),
        "tanh": (lambda s: (np.tanh(s**0.5) / s**0.5 - 1) / s, (0, 0.25)),
        "atanh": (lambda s: (np.arctanh(s**0.5) / s**0.5 - 1) / s, (0, 0.03)),
        "erf": (np.vectorize(lambda s: math.erf(s**0.5) / s**0.5), (0, 1)),
    }[name]
    fit: Any = Chebyshev.interpolate(function, degree, domain)
    return [*map(float, fit.convert(kind=Polynomial).coef)]


def fast_exp(x: Vec) -> Vec:
    """It overflows a little early, and stops at the least normal float."""
    return bounded_exp(clamp(x, -87.3, 88.7))


def bounded_exp(x: Vec) -> Vec:
    """2ⁿ·eʳ for a small r, where that is a normal float."""
    biased = x * (1 / _LN_2) + _ROUNDER
    r = x - (biased - _ROUNDER) * _LN_2  # one rounding, since the two are fused
    return _polynomial(r, [1, *_fitted("expm1(r) / r", 4)]) * biased.shift_bits(23)


def exp(x: Vec) -> Vec:
    vanishes = x < -104  # computed, these would be subnormal on the way, which is slow
    x = choose(vanishes, 0, clamp(x, high=89))
    n = (x * (1 / _LN_2)).rounded("roundeven")
    r = x - n * _LN_2_HIGH - n * (_LN_2 - _LN_2_HIGH)
    half = (n * 0.5).rounded("floor")  # 2ⁿ itself may not be a normal float
    first, second = ((k + _ROUNDER).shift_bits(23) for k in (half, n - half))
    return choose(vanishes, 0, _polynomial(r, [1, *_fitted("expm1(r) / r", 5)]) * first * second)


def expm1(x: Vec) -> Vec:
    return choose(abs(x) < _LN_2 / 2, x * _polynomial(x, _fitted("expm1(r) / r", 5)), exp(x) - 1)


def log(x: Vec) -> Vec:
    """e·ln 2 + 2·atanh((m − 1)/(m + 1)), for x = m·2ᵉ with m near 1."""
    is_subnormal = x < _LEAST_NORMAL
    m, e = choose(is_subnormal, x * 2.0**24, x).frexp()
    is_large = m > math.sqrt(2)
    m, e = choose(is_large, m * 0.5, m), e + is_large.to_floats() - 24 * is_subnormal.to_floats()
    s = (m - 1) / (m + 1)
    y = e * _LN_2 + (s + s) * _polynomial(s * s, [1, *_fitted("atanh", 2)])
    irregular = choose(x.equals(0), -math.inf, choose(x < 0, math.nan, x))
    return choose((x > 0) & (x < math.inf), y, irregular)


def log1p(x: Vec) -> Vec:
    """Goldberg's correction for what 1 + x rounds away."""
    u = 1 + x
    return choose(u.equals(1) | u.equals(math.inf), x, log(u) * (x / (u - 1)))


def softplus(x: Vec) -> Vec:
    return clamp(x, 0) + log1p(exp(-abs(x)))


def sigmoid(x: Vec) -> Vec:
    return 1 / (1 + fast_exp(-x))


def swish(x: Vec) -> Vec:
    return x / (1 + fast_exp(-x))


def tanh(x: Vec) -> Vec:
    near_zero = x * _polynomial(x * x, [1, *_fitted("tanh", 3)])
    return choose(abs(x) < 0.5, near_zero, 1 - 2 / (1 + fast_exp(x + x)))


def _normal_tail(x: Vec) -> Vec:
    t = 1 / (1 + abs(x) * (0.3275911 / math.sqrt(2)))
    return t * _polynomial(t, [a / 2 for a in _ERFC]) * fast_exp(x * x * -0.5)


def normal_cdf(x: Vec) -> Vec:
    tail = _normal_tail(x)
    return choose(x < 0, choose(x < -13, 0, tail), 1 - tail)


def erf(x: Vec) -> Vec:
    far = 1 - 2 * _normal_tail(x * math.sqrt(2))
    return choose(abs(x) < 1, x * _polynomial(x * x, _fitted("erf", 6)), choose(x < 0, -far, far))


def tanh_gelu(x: Vec) -> Vec:
    scale = -math.sqrt(8 / math.pi)
    return x / (1 + fast_exp(x * (x * x * (0.044715 * scale) + scale)))


def maximum(a: Vec, b: Vec) -> Vec:
    return choose((a < b) | b.is_nan(), b, a)


def minimum(a: Vec, b: Vec) -> Vec:
    return choose((a > b) | b.is_nan(), b, a)


def _test(condition: Callable[..., Mask]) -> Callable[..., Vec]:
    return lambda *operands: condition(*operands).to_floats()


def _rounding(how: str) -> Callable[..., Vec]:
    return lambda x: x.rounded(how)


_CHEAP: dict[str, Callable[..., Vec]] = {
    "identity": lambda x: x,
    "abs": abs,
    "sign": lambda x: (x > 0).to_floats() - (x < 0).to_floats(),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round_to_even": _rounding("roundeven"),
    "sqrt": Vec.sqrt,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "relu": lambda x: clamp(x, 0),
    "relu6": lambda x: clamp(x, 0, 6),
    "hard_swish": lambda x: x * clamp(x + 3, 0, 6) / 6,
    "softsign": lambda x: x / (1 + abs(x)),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "maximum": maximum,
    "minimum": minimum,
    "Where": lambda condition, a, b: choose(condition > 0, a, b),
    "equal": _test(Vec.equals),
    "not_equal": lambda a, b: choose(a.equals(b), 0, floats(1)),
    "less": _test(operator.lt),
    "less_equal": _test(operator.le),
    "greater": _test(operator.gt),
    "greater_equal": _test(operator.ge),
    "is_nonzero": lambda x: choose(x.equals(0), 0, floats(1)),
    "is_nan": _test(Vec.is_nan),
    "is_inf": _test(lambda x: abs(x).equals(math.inf)),
    "is_finite": _test(lambda x: abs(x) < math.inf),
    "logical_not": _test(lambda x: x.equals(0)),
    "logical_and": _test(lambda a, b: (a > 0) & (b > 0)),
    "logical_or": _test(lambda a, b: (a > 0) | (b > 0)),
    "logical_xor": lambda a, b: abs(a - b),
}
_COSTLY: dict[str, Callable[..., Vec]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "erf": erf,
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: -softplus(-x),
    "softplus": softplus,
    "tanh": tanh,
    "swish": swish,
    "mish": lambda x: x * tanh(softplus(x)),
    "elu": lambda x: choose(x > 0, x, expm1(x)),
    "selu": lambda x: 1.0507009873554805 * choose(x > 0, x, 1.6732632423543772 * expm1(x)),
    "erf_gelu": lambda x: x * normal_cdf(x),
    "tanh_gelu": tanh_gelu,
}
RULES = _CHEAP | _COSTLY


def is_costly(rule: object) -> bool:
    """Whether it is a long chain of instructions, each of which waits for the one before."""
    return rule in _COSTLY.values()
