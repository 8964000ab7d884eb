"""How each core op is lowered, for tensors that buffers can hold."""

from collections.abc import Callable
from typing import Any, TypeVar

from dl4py.graph import Op

_R = TypeVar("_R", bound=Callable[..., Any])

RULES: dict[type[Op], Callable[..., Any]] = {}
"""As `Native.lower`, with the op in front. Its integer inputs are constants, and come as lists."""


def lowers(*classes: type[Op]) -> Callable[[_R], _R]:
    def enter(rule: _R) -> _R:
        RULES.update(dict.fromkeys(classes, rule))
        return rule

    return enter
