"""Holds the plain settings in a file to the annotations of their fields.

Python would take "false" for true and 0.5 for a size, and fail much later or not at all.
"""

import math
import reprlib
from collections.abc import Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from dl4py.errors import FormatError

_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}  # as Jackson writes them
_WORDS = {bool: "true or false", int: "a whole number", float: "a number"}


@cache
def _kinds(cls: type) -> dict[str, type]:
    """For each field that holds only numbers or flags, alone or in a sequence: the widest."""
    leaves = {name: _leaves(hint) for name, hint in get_type_hints(cls).items()}
    return {
        name: next(kind for kind in (float, int, bool) if kind in found)
        for name, found in leaves.items()
        if found and found <= _WORDS.keys()
    }


def _leaves(hint: Any) -> set[Any]:
    if get_origin(hint) in (Union, UnionType, tuple, Sequence):
        return set().union(*map(_leaves, get_args(hint)))
    return set() if hint in (NoneType, ...) else {hint}


def as_read(cls: type, name: str, value: Any) -> Any:
    if not (kind := _kinds(cls).get(name)) or isinstance(value, np.ndarray | None):
        return value
    if isinstance(value, tuple | list):
        return type(value)(as_read(cls, name, item) for item in value)
    if kind is float and value in ("NaN", *_INFINITIES):
        return _INFINITIES.get(value, value)  # "NaN" stands for a setting that was never made
    if isinstance(value, int) or (isinstance(value, float) and (kind is float or value % 1 == 0)):
        return value
    raise FormatError(
        f"expected {_WORDS[kind]} as {name} of {cls.__name__}, found {reprlib.repr(value)}"
    )


def as_written(cls: type, name: str, value: Any) -> Any:
    if isinstance(value, float) and math.isinf(value) and name in _kinds(cls):
        return next(text for text, number in _INFINITIES.items() if number == value)
    return value
