"""ND4J's positional arguments, read from and written for the keywords of a rule's signature.

Each keyword takes the next values of the list that its annotation names:

    int, Flag, DTypeCode, Literal[...]    i_args (a Literal by the position of its choice)
    float                                 t_args
    bool                                  b_args
    DType                                 d_args
    Annotated[int, "t"] and the like      the list that is named

`tuple[int, int]` takes two values, and `tuple[int, ...]` all that are left. A keyword with a
default may be missing from the end of its list.
"""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

import numpy as np

from dl4py.errors import ConfigurationError, unknown_name
from dl4py.library.dtypes import DATA_TYPES, dtype_name, dtype_of_code

Flag: TypeAlias = Annotated[bool, "i"]
DType: TypeAlias = Annotated[str, "d"]
DTypeCode: TypeAlias = Annotated[str, "i"]

_REQUIRED = inspect.Parameter.empty


class Positional(NamedTuple):
    i_args: Sequence[int] = ()
    t_args: Sequence[float] = ()
    b_args: Sequence[bool] = ()
    d_args: Sequence[str] = ()


def _whole(value: Any) -> int:
    is_whole_float = isinstance(value, float | np.floating) and float(value).is_integer()
    return int(value) if is_whole_float or isinstance(value, np.bool_) else operator.index(value)


def _truth(value: Any) -> bool:
    return bool(_whole(value))


_NATIVE: dict[str, Callable[[Any], Any]] = {
    "i_args": _whole,
    "t_args": float,
    "b_args": _truth,
    "d_args": dtype_name,
}
_HOME = {int: "i_args", float: "t_args", bool: "b_args", str: "d_args"}


class Keyword(NamedTuple):
    name: str
    default: Any
    list: str
    kind: type
    choices: tuple[Any, ...]
    is_tuple: bool
    length: int | None
    """How many values it takes; None for all that are left."""

    def checked(self, value: Any) -> Any:
        """`value` in the one form that is stored. A single number stands for a whole tuple."""
        if value is None and self.default is None:
            return None
        if not self.is_tuple:
            return self._item(value)
        items = tuple(map(self._item, value if np.ndim(value) else [value] * (self.length or 1)))
        if self.length not in (None, len(items)):
            raise ConfigurationError(f"{self.name} takes {self.length} values, found {value}")
        return items

    def _item(self, value: Any) -> Any:
        if self.choices:
            if value not in self.choices:
                raise unknown_name(self.name, value, map(str, self.choices))
            return value
        try:
            return _NATIVE[_HOME[self.kind]](value)
        except (TypeError, ValueError):
            expected = self.kind.__name__
            raise ConfigurationError(f"{self.name} takes {expected}, found {value!r}") from None

    def decoded(self, values: Sequence[Any]) -> Any:
        if self.choices:
            if not all(0 <= value < len(self.choices) for value in values):
                known = dict(enumerate(self.choices))
                raise ConfigurationError(f"{self.name} is one of {known}, found {values[0]}")
            values = [self.choices[value] for value in values]
        elif self.kind is str and self.list == "i_args":
            values = [*map(dtype_of_code, values)]
        return values if self.is_tuple else values[0]

    def encoded(self, value: Any) -> Sequence[Any]:
        values = value if self.is_tuple else [value]
        if self.choices:
            return [*map(self.choices.index, values)]
        if self.kind is str and self.list == "i_args":
            return [DATA_TYPES[name].code for name in values]
        return [*map(_NATIVE[self.list], values)]


def _keyword(parameter: inspect.Parameter) -> Keyword:
    kind = parameter.annotation
    if get_origin(kind) in (Union, UnionType):
        [kind] = set(get_args(kind)) - {NoneType}
    count: int | None = 1
    if is_tuple := get_origin(kind) is tuple:
        kind, *others = get_args(kind)
        count = None if others == [...] else 1 + len(others)
    named, choices = None, ()
    if get_origin(kind) is Annotated:
        kind, named = get_args(kind)
    if get_origin(kind) is Literal:
        kind, choices = int, get_args(kind)
    if kind not in _HOME:
        raise ConfigurationError(f"annotate {parameter.name} as int, float, bool or a tuple of one")
    home = f"{named}_args" if named else _HOME[kind]
    return Keyword(parameter.name, parameter.default, home, kind, choices, is_tuple, count)


class Schema:
    """The keyword-only parameters of a rule."""

    def __init__(self, signature: inspect.Signature) -> None:
        parameters = (x for x in signature.parameters.values() if x.kind is x.KEYWORD_ONLY)
        self.keywords = {parameter.name: _keyword(parameter) for parameter in parameters}

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every keyword, checked, with the defaults filled in."""
        for name in given.keys() - self.keywords.keys():
            raise unknown_name("argument", name, self.keywords)
        arguments = {}
        for name, keyword in self.keywords.items():
            if (value := given.get(name, keyword.default)) is _REQUIRED:
                raise ConfigurationError(f"the argument {name} is missing")
            arguments[name] = keyword.checked(value)
        return arguments

    def decode(self, positional: Positional) -> dict[str, Any]:
        arguments = {}
        for name, given in positional._asdict().items():
            try:
                rest = [*map(_NATIVE[name], given)]
            except (TypeError, ValueError):
                raise ConfigurationError(f"{name} cannot be {given!r}") from None
            for keyword in self._taking(name):
                count = len(rest) if keyword.length is None else keyword.length
                if not rest and keyword.default is not _REQUIRED:
                    continue
                if len(rest) < count:
                    raise self._miscounted(name, given)
                arguments[keyword.name], rest = keyword.decoded(rest[:count]), rest[count:]
            if rest:
                raise self._miscounted(name, given)
        return self.complete(arguments)

    def encode(self, arguments: Mapping[str, Any]) -> Positional:
        """For complete arguments. Those that are None are left out, so they must come last."""
        lists: dict[str, list[Any]] = {name: [] for name in Positional._fields}
        for name, values in lists.items():
            gap = None
            for keyword in self._taking(name):
                if (value := arguments[keyword.name]) is None:
                    gap = keyword.name
                elif (encoded := keyword.encoded(value)) and gap and value != keyword.default:
                    raise ConfigurationError(f"{keyword.name} cannot be given without {gap}")
                elif not gap:
                    values += encoded
        return Positional(**lists)

    def describe(self, name: str) -> str:
        """One list, as in "kernel×2, [same], [axes…]"."""
        words = []
        for keyword in self._taking(name):
            size = {None: "…", 1: ""}.get(keyword.length, f"×{keyword.length}")
            choices = f" ({'/'.join(map(str, keyword.choices))})" if keyword.choices else ""
            word = keyword.name + size + choices
            words.append(word if keyword.default is _REQUIRED else f"[{word}]")
        return ", ".join(words)

    def _taking(self, name: str) -> list[Keyword]:
        return [keyword for keyword in self.keywords.values() if keyword.list == name]

    def _miscounted(self, name: str, given: Sequence[Any]) -> ConfigurationError:
        expected = f"the {name} {text}" if (text := self.describe(name)) else f"no {name}"
        return ConfigurationError(f"expected {expected}, found {len(given)}: {list(given)}")
