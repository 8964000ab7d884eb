"""ND4J's conditions on elements, which ops take as a number, a value and a tolerance."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from dl4py import ops
from dl4py.errors import ConfigurationError, unknown_name
from dl4py.graph import Value

Condition: TypeAlias = Literal[
    "close",
    "not_close",
    "less",
    "greater",
    "less_equal",
    "greater_equal",
    "abs_less",
    "abs_greater",
    "is_inf",
    "is_nan",
    "equal",
    "not_equal",
    "abs_greater_equal",
    "abs_less_equal",
    "is_finite",
    "not_finite",
]
"""In the order of ND4J's numbers."""

_TESTS: dict[str, Callable[[Value, float | Value, float], Value]] = {
    "close": lambda x, value, eps: ops.less_equal(ops.absolute(x - value), eps),
    "not_close": lambda x, value, eps: ops.greater(ops.absolute(x - value), eps),
    "less": lambda x, value, _: ops.less(x, value),
    "greater": lambda x, value, _: ops.greater(x, value),
    "less_equal": lambda x, value, _: ops.less_equal(x, value),
    "greater_equal": lambda x, value, _: ops.greater_equal(x, value),
    "equal": lambda x, value, _: ops.equal(x, value),
    "not_equal": lambda x, value, _: ops.not_equal(x, value),
    "is_inf": lambda x, *_: ops.equal(ops.absolute(x), math.inf),
    "is_nan": lambda x, *_: ops.not_equal(x, x),
    "is_finite": lambda x, *_: ops.less(ops.absolute(x), math.inf),
    "not_finite": lambda x, *_: ops.logical_not(ops.less(ops.absolute(x), math.inf)),
}


def mode_of(condition: Condition) -> int:
    if condition not in (names := get_args(Condition)):
        raise unknown_name("condition", condition, names)
    return names.index(condition)


def matches(x: Value, mode: int, value: float | Value, eps: float) -> Value:
    """Where the condition with the number `mode` holds."""
    if mode not in range(len(names := get_args(Condition))):
        raise ConfigurationError(f"mode is one of {dict(enumerate(names))}, found {mode}")
    if not x.type.is_float:  # ND4J casts the value to the elements' type
        value = ops.cast(value, "float64") if isinstance(value, Value) else float(math.trunc(value))
        x, eps = ops.cast(x, "float64"), float(math.trunc(eps))
    name = names[mode]
    test = _TESTS[name.removeprefix("abs_")]
    return test(ops.absolute(x) if name.startswith("abs_") else x, value, eps)
