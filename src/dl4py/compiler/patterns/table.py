"""The rules that choose algorithms."""

from collections.abc import Callable, Sequence
from typing import Any

from dl4py.compiler.rewriting import Rules
from dl4py.graph import Op, Value

pattern = Rules()

KEPT_WHOLE: dict[type[Op], Callable[[Any, Sequence[Value | None]], object]] = {}
"""For a composite op that PyTorch may have no kernel for: whether a pattern will take it."""


def is_kept_whole(op: Op, inputs: Sequence[Value | None]) -> bool:
    return bool(type(op) in KEPT_WHOLE and KEPT_WHOLE[type(op)](op, inputs))
