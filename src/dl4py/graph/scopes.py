"""Scopes: the path of the layer or module that a parameter or a node belongs to."""

import re


def is_within(scope: str, outer: str) -> bool:
    """Whether `scope` is `outer` or lies inside it. Dots and slashes both part the steps."""
    steps = _steps(outer)
    return bool(steps) and _steps(scope)[: len(steps)] == steps


def enclosing(name: str) -> str:
    """The scope that a name such as "dense/kernel" or "fc.weight" is in, or else the name."""
    return re.sub(r"(?<=.)[./][^./]*$", "", name)


def _steps(scope: str) -> list[str]:
    return re.findall(r"[^./]+", scope)
