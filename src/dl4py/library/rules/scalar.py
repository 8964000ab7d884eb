"""Java's legacy ops on an array and a number, and on an array and a smaller one along some axes."""

from dataclasses import replace

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.graph.types import clash, format_shape
from dl4py.library import Legacy, distinct, named, pairwise, sample
from dl4py.library.pairwise import Pairwise, scalar_like
from dl4py.library.windows import floats
from dl4py.ops import elementwise
from dl4py.ops.record import Array

# Where x equals the number, Java gives it no gradient.
_AT_LEAST = replace(pairwise.MAXIMUM, build=lambda x, y: ops.where(ops.less_equal(x, y), y, x))
_AT_MOST = replace(pairwise.MINIMUM, build=lambda x, y: ops.where(ops.greater_equal(x, y), y, x))
_STEP = Pairwise(
    "1 where x > y and 0 elsewhere",
    lambda x, y: ops.cast(ops.greater(x, y), x.dtype),
    lambda x, y: (x > y).astype(x.dtype),
)
_LOGARITHM = Pairwise(
    "The logarithm of x to the base y",
    lambda x, y: ops.log(floats(x)) / ops.log(y),
    lambda x, y: np.log(x) / np.log(y),
)
_REPLACE_NANS = Pairwise(
    "x, with y for each NaN",
    lambda x, y: ops.where(elementwise.is_nan(x), y, x),
    lambda x, y: np.nan_to_num(x, nan=y),
)
_LEAKY_SLOPE = Pairwise(
    "y where x < 0 and 1 elsewhere",
    lambda x, y: ops.where(ops.less(x, 0), y, 1),
    lambda x, y: np.where(x < 0, y, np.ones_like(x)),
)

_WITH_SCALAR = {
    0: ("add_scalar", pairwise.ADD),
    1: ("sub_scalar", pairwise.SUBTRACT),
    2: ("mul_scalar", pairwise.MULTIPLY),
    3: ("div_scalar", pairwise.DIVIDE),
    4: ("rdiv_scalar", pairwise.REVERSE_DIVIDE),
    5: ("rsub_scalar", pairwise.REVERSE_SUBTRACT),
    6: ("max_scalar", _AT_LEAST),
    13: ("scalar_min", _AT_MOST),
    14: ("set_scalar", pairwise.COPY),
    15: ("mod_scalar", pairwise.MOD),
    17: ("remainder_scalar", pairwise.REMAINDER),
    18: ("fmod_scalar", pairwise.FMOD),
    31: ("pow", pairwise.POWER),
    36: ("leakyreluderivative", _LEAKY_SLOPE),
    37: ("replace_nans", _REPLACE_NANS),
    38: ("log_x", _LOGARITHM),
    41: ("step", _STEP),
}
_ALONG_AXES = {
    0: ("broadcastadd", pairwise.ADD),
    1: ("broadcastsub", pairwise.SUBTRACT),
    2: ("broadcastmul", pairwise.MULTIPLY),
    3: ("broadcastdiv", pairwise.DIVIDE),
    4: ("broadcastrdiv", pairwise.REVERSE_DIVIDE),
    5: ("broadcastrsub", pairwise.REVERSE_SUBTRACT),
    6: ("broadcastcopy", pairwise.COPY),
    7: ("broadcast_pow", pairwise.POWER),
    13: ("broadcast_min", pairwise.MINIMUM),
    14: ("broadcast_max", pairwise.MAXIMUM),
    15: ("broadcast_amin", pairwise.ABS_MINIMUM),
    16: ("broadcast_amax", pairwise.ABS_MAXIMUM),
}
_COMPARISONS = {
    0: ("equals_scalar", "broadcast_equalto", pairwise.EQUAL),
    1: ("greaterthan_scalar", "broadcast_greaterthan", pairwise.GREATER),
    2: ("lessthan_scalar", "broadcast_lessthan", pairwise.LESS),
    3: ("eps_scalar", "broadcast_eps", pairwise.NEARLY_EQUAL),
    4: ("greaterthanorequal_scalar", "broadcast_greaterthanorequal", pairwise.GREATER_EQUAL),
    6: ("notequals_scalar", "broadcast_notequal", pairwise.NOT_EQUAL),
    7: ("and_scalar", "broadcast_and", pairwise.AND),
    8: ("or_scalar", "broadcast_or", pairwise.OR),
    9: ("xor_scalar", "broadcast_xor", pairwise.XOR),
    10: ("not_scalar", "broadcast_not", pairwise.NOT_EQUAL),
    11: ("lessthanorequal_scalar", "broadcast_lessthanorequal", pairwise.LESS_EQUAL),
}


def _example(function: Pairwise, *shape: int) -> Array:
    if function.gives == "bool":
        return np.rint(distinct(*shape, low=-1, high=3)).astype("float32")  # with ties and zeros
    return distinct(*shape, low=0.1 if function in (pairwise.POWER, _LOGARITHM) else -3, high=4)


def _with_scalar(name: str, function: Pairwise, address: Legacy) -> None:
    @named(
        name,
        origin="legacy",
        legacy=[address],
        gives=function.gives,
        doc=f"{function.text}. y is the scalar, in x's type.",
    )
    def rule(x: Value, *, scalar: float) -> Value:
        return function(x, scalar_like(x, scalar))

    examples = [_example(function, 2, 5)]
    if function is _REPLACE_NANS:
        examples.append(np.array([1, np.nan], "float32"))
    for x in examples:
        sample(x, scalar=2.0, reference=lambda x: function.reference(x, 2.0))(rule)


def _along_axes(name: str, function: Pairwise, address: Legacy) -> None:
    x, y = _example(function, 2, 3, 5), _example(function, 2, 5)

    @named(
        name,
        origin="legacy",
        legacy=[address],
        gives=function.gives,
        doc=f"{function.text}. y lies along the given axes of x.",
    )
    @sample(x, y, axes=(0, 2), reference=lambda x, y: function.reference(x, y[:, None]))
    @sample(x, y.T, axes=(0, 2), rejected="expected y to have the sizes [2, 5]")
    def rule(x: Value, y: Value, *, axes: tuple[int, ...]) -> Value:
        return function(x, _aligned(y, x, sorted({x.type.axis(axis) for axis in axes})))


def _aligned(y: Value, x: Value, axes: list[int]) -> Value:
    """Axes of size 1 in y do not count, so that a row serves as a vector."""
    sizes = [x.shape[axis] for axis in axes]
    expected, found = ([size for size in dims if size != 1] for dims in (sizes, y.shape))
    if len(expected) == len(found) and any(map(clash, expected, found)):
        raise ShapeError(f"expected y to have the sizes {format_shape(sizes)}, found {y.type}")
    return ops.reshape(y, [ops.size(x, axis) if axis in axes else 1 for axis in range(x.rank)])


for _number, (_name, _function) in _WITH_SCALAR.items():
    _with_scalar(_name, _function, Legacy("SCALAR", _number))
for _number, (_name, _function) in _ALONG_AXES.items():
    _along_axes(_name, _function, Legacy("BROADCAST", _number))
for _number, (_name, _broadcast_name, _function) in _COMPARISONS.items():
    _with_scalar(_name, _function, Legacy("SCALAR_BOOL", _number))
    _along_axes(_broadcast_name, _function, Legacy("BROADCAST_BOOL", _number))
