"""How each core op is lowered, for tensors that buffers can hold."""

from collections.abc import Callable
from typing import Any, TypeVar

from dl4py.graph import Node, Op

_R = TypeVar("_R", bound=Callable[..., Any])

RULES: dict[type[Op], Callable[..., Any]] = {}
"""As `Native.lower`, with the op in front. Its integer inputs are constants, and come as lists."""
CONDITIONS: dict[type[Op], Callable[[Node], bool]] = {}
"""For the rules that take only some of an op's nodes."""


def lowers(*classes: type[Op], when: Callable[[Node], bool] | None = None) -> Callable[[_R], _R]:
    def enter(rule: _R) -> _R:
        RULES.update(dict.fromkeys(classes, rule))
        CONDITIONS.update(dict.fromkeys(classes, when) if when else ())
        return rule

    return enter
