"""The gamma function and its relatives. Each has a derivative for its last input only."""

from functools import partial

import scipy

from dl4py import ops
from dl4py.graph import Value
from dl4py.library import distinct, named, sample
from dl4py.library.windows import floats
from dl4py.ops import elementwise, special
from dl4py.ops.requiring import require

_A = distinct(2, 3, low=1.5, high=4)
_X = distinct(2, 3, low=0.2, high=0.9)[::-1]
_CUT_SHORT = "ND4J ends its series too early where x is large; SciPy does not."
_far_out = partial(sample, [20.0], [30.0], constant=(0,), differs=_CUT_SHORT)


@named("lgamma")
@sample(distinct(2, 5, low=-2, high=9))
def lgamma(x: Value) -> Value:
    """log |Γ(x)|."""
    return special.lgamma(floats(x))


@named("digamma")
@sample(distinct(2, 5, low=-2, high=9))
def digamma(x: Value) -> Value:
    """The derivative of log Γ(x)."""
    return special.digamma(floats(x))


@named("polygamma", "polyGamma", "PolyGamma", gives=1)
@sample([0.0, 1.0, 2.0, 3.0], distinct(4, low=0.5, high=3), constant=(0,))
@sample([1.5], [1.0], rejected="a whole number")
def polygamma(n: Value, x: Value) -> Value:
    """The nth derivative of digamma(x)."""
    n = ops.stop_gradient(ops.cast(n, floats(x).dtype))
    is_order = ops.equal(n, ops.absolute(elementwise.floor(n)))
    n = require(n, is_order, "n is not a whole number from 0 on")
    s = ops.maximum(n, 1) + 1  # the branch that is not taken must stay finite
    signed_factorial = (1 - 2 * elementwise.floor_mod(s, 2)) * ops.exp(special.lgamma(s))
    return ops.where(ops.equal(n, 0), special.digamma(x), signed_factorial * special.zeta(s, x))


@named("igamma")
@sample(_A, _X, constant=(0,))
@_far_out(reference=lambda a, x: scipy.special.gammainc(a, x))
def igamma(a: Value, x: Value) -> Value:
    """The regularised lower incomplete gamma function, P(a, x)."""
    return special.igamma(a, x)


@named("igammac")
@sample(_A, _X, constant=(0,))
@_far_out(reference=lambda a, x: scipy.special.gammaincc(a, x))
def igammac(a: Value, x: Value) -> Value:
    """The regularised upper incomplete gamma function, Q(a, x)."""
    return special.igammac(a, x)


@named("zeta", "Zeta")
@sample(_A, _X, constant=(0,))
def zeta(s: Value, q: Value) -> Value:
    """Hurwitz's zeta function: the sum of (q + k)^−s over k from 0 on."""
    return special.zeta(s, q)


@named("betainc", "BetaInc", "betaInc")
@sample(_A, _A[:, ::-1], _X, constant=(0, 1))
def betainc(a: Value, b: Value, x: Value) -> Value:
    """The regularised incomplete beta function."""
    return special.betainc(a, b, x)
