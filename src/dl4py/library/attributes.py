"""Groups of attributes that several rules share, such as those of a sliding window."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Attributes:
    """A subclass is a frozen dataclass. As a rule's keyword, it stands for each of its fields."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


def flattened(rule: Callable[..., T]) -> Callable[..., T]:
    """The rule as a file calls it: with a keyword for each field, in the place of each group."""
    groups = {
        name: (kind, inspect.signature(kind).parameters)
        for name, kind in inspect.get_annotations(rule).items()
        if type(kind) is type and issubclass(kind, Attributes)
    }
    if not groups:
        return rule

    @wraps(rule)
    def call(*inputs: Any, **given: Any) -> T:
        for name, (kind, fields) in groups.items():
            given[name] = kind(**{key: given.pop(key) for key in fields if key in given})
        return rule(*inputs, **given)

    signature, parameters = inspect.signature(rule), list[inspect.Parameter]()
    for name, parameter in signature.parameters.items():
        parameters += groups[name][1].values() if name in groups else [parameter]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call
