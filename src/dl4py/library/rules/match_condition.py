"""Java's legacy ops that mark or replace the elements that meet a condition."""

from typing import Annotated

import numpy as np

from dl4py import ops
from dl4py.graph import Value
from dl4py.library import Legacy, distinct, named, sample, sd_method
from dl4py.library.conditions import matches, mode_of
from dl4py.library.pairwise import scalar_like

_X = distinct(2, 5)
_ODD = np.array([0.5, -0.5, 0.500001, np.nan, np.inf], "float32")


@named(
    "match_condition_transform", origin="legacy", legacy=[Legacy("TRANSFORM_BOOL", 5)], gives="bool"
)
@sd_method(
    "sd.match_condition(x, condition: Condition, value=0.0, *, epsilon)",
    mode="condition",
    eps="epsilon",
    doc='Where x is "less" than `value`, say, or "close" to it within `epsilon`.',
)
@sample(_X, value=0.5, mode=mode_of("abs_less"), reference=lambda x: abs(x) < 0.5)
@sample(_ODD, value=0.5, mode=mode_of("close"), reference=lambda x: abs(x - 0.5) <= 1e-5)
@sample(_ODD, mode=mode_of("is_nan"), reference=np.isnan)
@sample(_X, mode=16, rejected="mode is one of")
def match_condition(
    x: Value, *, value: float = 0.0, eps: float = 1e-5, mode: Annotated[int, "t"] = 0
) -> Value:
    """Where x meets the condition with the number `mode`."""
    return matches(x, mode, value, eps)


@named("cas", "car", origin="legacy", legacy=[Legacy("TRANSFORM_SAME", 13)])
@sample(
    _X, value=0.5, number=9.0, mode=mode_of("greater"), reference=lambda x: np.where(x > 0.5, 9, x)
)
@sample(_X, 3 - _X, mode=mode_of("less"), reference=lambda x, y: np.where(x < 0, y, x))
def replace_where(
    x: Value,
    replacement: Value | None = None,
    *,
    value: float = 0.0,
    number: float = 0.0,
    eps: float = 1e-5,
    mode: Annotated[int, "t"] = 0,
) -> Value:
    """x, with the replacement, or else the number, wherever x meets the condition."""
    new = scalar_like(x, number) if replacement is None else ops.cast(replacement, x.dtype)
    return ops.where(matches(x, mode, value, eps), new, x)
