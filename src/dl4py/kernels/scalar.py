"""What each element-wise op does to a vector register. An op with a row here fuses with any other.

Rows have the names of their ops. They are within 8 ulps of the exact result, and keep to IEEE 754
at infinity and NaN. Like PyTorch's, GELU's left tail has only a small absolute error, and a sigmoid
is 0 where it would be subnormal. A bool is 0.0 or 1.0.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from dl4py.kernels.approximation import ROUNDER, Real, fitted, piecewise, polynomial
from dl4py.kernels.language import Doubles, Mask, Vec, choose, clamp, floats

_LN_2 = math.log(2)
_LN_2_HIGH = float(np.float32(_LN_2))
_LEAST_NORMAL = 2.0**-126
_TURNS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9
"""2²⁰⁴/2π."""
_GELU_FLAT = 5.8

_EXPM1, _FAST_EXPM1 = (
    fitted(lambda r: math.expm1(r) / r, -_LN_2 / 2, _LN_2 / 2 + 1e-6, degree) for degree in (5, 4)
)


def _odd(function: Real, reach: float, degree: int) -> Callable[[Vec], Vec]:
    """An odd function whose derivative at 0 is 1, from −reach to reach."""
    rest = fitted(lambda s: (function(s**0.5) / s**0.5 - 1) / s, 0, reach**2, degree)
    return lambda x: x * polynomial(x * x, [1, *rest])


_small_atanh = _odd(math.atanh, 0.173, 2)
_small_tanh = _odd(math.tanh, 0.5, 3)
_small_sin = _odd(math.sin, math.pi / 2, 4)


def fast_exp(x: Vec) -> Vec:
    """It overflows a little early, and stops at the least normal float."""
    return bounded_exp(clamp(x, -87.3, 88.7))


def bounded_exp(x: Vec) -> Vec:
    """2ⁿ·eʳ for a small r, where that is a normal float."""
    biased = x.fma(1 / _LN_2, ROUNDER + 127)
    r = (biased - (ROUNDER + 127)).fma(-_LN_2, x)
    return polynomial(r, [1, *_FAST_EXPM1]) * biased.shift_bits(23)


def exp(x: Vec) -> Vec:
    vanishes = x < -104  # computed, these would be subnormal on the way, which is slow
    x = choose(vanishes, 0, clamp(x, high=89))
    n = x.fma(1 / _LN_2, ROUNDER) - ROUNDER
    r = n.fma(_LN_2_HIGH - _LN_2, n.fma(-_LN_2_HIGH, x))
    return choose(vanishes, 0, polynomial(r, [1, *_EXPM1]).ldexp(n))


def expm1(x: Vec) -> Vec:
    return choose(abs(x) < _LN_2 / 2, x * polynomial(x, _EXPM1), exp(x) - 1)


def _near_one(x: Vec) -> tuple[Vec, Vec]:
    """m and e, for x = m·2ᵉ with m from √½ to √2."""
    is_subnormal = x < _LEAST_NORMAL
    m, e = choose(is_subnormal, x * 2.0**24, x).frexp()
    is_large = m > math.sqrt(2)
    return choose(is_large, m * 0.5, m), e + is_large.to_floats() - 24 * is_subnormal.to_floats()


def _any_log(x: Vec, finite: Vec) -> Vec:
    """A logarithm of x, from what it is where that is finite."""
    irregular = choose(x.equals(0), -math.inf, choose(x < 0, math.nan, x))
    return choose((x > 0) & (x < math.inf), finite, irregular)


def log(x: Vec) -> Vec:
    m, e = _near_one(x)
    return _any_log(x, e * _LN_2 + 2 * _small_atanh((m - 1) / (m + 1)))


def log1p(x: Vec) -> Vec:
    """Goldberg's correction for what 1 + x rounds away."""
    u = 1 + x
    return choose(u.equals(1) | u.equals(math.inf), x, log(u) * (x / (u - 1)))


def _wide_log2(x: Vec) -> Doubles:
    m, e = (part.widened() for part in _near_one(x))
    s = (m - 1) / (m + 1)
    square = s * s
    series = functools.reduce(lambda y, n: (y + 1 / n) * square, (9, 7, 5, 3), square * (1 / 11))
    return (series + 1) * s * (2 / _LN_2) + e


def power(x: Vec, y: Vec) -> Vec:
    """2^(y·log₂ x). That product may be large, and so is taken in doubles."""
    exact = (log2 := _wide_log2(abs(x))) * y.widened()
    exponent = y * _any_log(abs(x), log2.narrowed())
    n, r = exact.rounded().narrowed(), ((exact - exact.rounded()) * _LN_2).narrowed()
    extreme = choose(exponent < 0, 0, exponent * math.inf)
    size = choose(abs(exponent) < 160, polynomial(r, [1, *_EXPM1]).ldexp(n), extreme)
    size = choose(y.equals(0) | x.equals(1) | (x.equals(-1) & (abs(y) > 0)), 1, size)
    half = y * 0.5
    is_odd = abs(half - half.rounded("roundeven")).equals(0.5)
    is_complex = (x < 0) & (x > -math.inf) & (y.rounded("floor") < y)
    return choose(is_complex, math.nan, choose(is_odd, size.with_sign_of(x), size))


def _turns(x: Vec) -> Doubles:
    """x/2π but for whole turns. A float times 29 bits of 1/2π is exact in a double."""
    wide = x.widened()
    parts = (wide * math.ldexp(_TURNS >> n & 2**29 - 1, n - 204) for n in range(175, 0, -29))
    return functools.reduce(operator.add, (part - part.rounded() for part in parts))


def _sine(turns: Doubles) -> Vec:
    halves = (turns * 2).rounded()
    is_odd = abs((halves * 0.5 - (halves * 0.5).rounded()).narrowed()) > 0
    y = _small_sin(((turns - halves * 0.5) * math.tau).narrowed())
    return choose(is_odd, -y, y)


def softplus(x: Vec) -> Vec:
    return clamp(x, 0) + log1p(exp(-abs(x)))


def sigmoid(x: Vec) -> Vec:
    return 1 / (1 + fast_exp(-x))


def swish(x: Vec) -> Vec:
    return x / (1 + fast_exp(-x))


def tanh(x: Vec) -> Vec:
    return choose(abs(x) < 0.5, _small_tanh(x), 1 - 2 / (1 + fast_exp(x + x)))


def erf(x: Vec) -> Vec:
    return piecewise(math.erf, abs(x), 3.93, 1).with_sign_of(x)


def erfc(x: Vec) -> Vec:
    """e^(−x²) times what varies slowly, which keeps the tail's relative error small."""
    size = clamp(abs(x), high=10.5)
    t, square = 2 / (2 + size), size * size
    rest = t * polynomial(t - 0.5, fitted(_scaled_erfc, 2 / 12.5 - 0.5, 0.5, 10))
    tail = exp(-square) * rest.fma((-size).fma(size, square), rest)
    return choose(x < 0, 2 - tail, tail)


def _scaled_erfc(shifted: float) -> float:
    x = 2 / (t := shifted + 0.5) - 2
    return math.erfc(x) * math.exp(x * x) / t


def _gelu(gate: Real) -> tuple[Callable[[Vec], Vec], Callable[[Vec], Vec]]:
    """x·gate(x) and its derivative, for a gate whose values at x and −x add up to 1."""

    def derivative(x: float, h: float = 1e-5) -> float:
        return gate(x) + x * (gate(x + h) - gate(x - h)) / (2 * h)

    def mirrored(function: Real) -> Callable[[Vec], Vec]:
        def left(size: float) -> float:
            return function(-size)

        def rule(x: Vec) -> Vec:
            tail = piecewise(left, abs(x), _GELU_FLAT, 0)
            return choose(x < 0, tail, 1 - tail)

        return rule

    share = mirrored(gate)
    return lambda x: x * share(x), mirrored(derivative)


erf_gelu, erf_gelu_derivative = _gelu(lambda x: math.erfc(-x / math.sqrt(2)) / 2)
tanh_gelu, tanh_gelu_derivative = _gelu(
    lambda x: 1 / (1 + math.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
)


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
    "hard_swish": lambda x: x * (clamp(x + 3, 0, 6) * (1 / 6)),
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
    "pow": power,
    "sin": lambda x: choose(abs(x) < 1e-4, x, _sine(_turns(x))),
    "cos": lambda x: _sine(_turns(x) + 0.25),
    "erf": erf,
    "erfc": erfc,
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: -softplus(-x),
    "softplus": softplus,
    "tanh": tanh,
    "swish": swish,
    "mish": lambda x: x * tanh(softplus(x)),
    "elu": lambda x: choose(x > 0, x, expm1(x)),
    "selu": lambda x: 1.0507009873554805 * choose(x > 0, x, 1.6732632423543772 * expm1(x)),
    "erf_gelu": erf_gelu,
    "erf_gelu_derivative": erf_gelu_derivative,
    "tanh_gelu": tanh_gelu,
    "tanh_gelu_derivative": tanh_gelu_derivative,
}
RULES = _CHEAP | _COSTLY


def is_costly(rule: object) -> bool:
    """Whether it is a long chain of instructions, each of which waits for the one before."""
    return rule in _COSTLY.values()
