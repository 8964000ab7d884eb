"""Dataclasses to and from the JSON that Jackson makes of DL4J's classes.

A field is stored under its name in camel case. The tables in `classes` hold only the exceptions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from json import dumps, loads
from typing import Any, NamedTuple, TypeAlias

from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.dl4j import custom, kinds
from dl4py.nn.layers.frozen import FrozenLayer, FrozenLayerWithBackprop
from dl4py.nn.losses import Loss

Json: TypeAlias = dict[str, Any]

OWN_PACKAGE = "dl4py"
"""For classes that DL4J lacks. As a key, it holds the original of an object that stands in."""


@dataclass(frozen=True)
class InTraining:
    """A difference that leaves predictions as they are."""

    what: str
    """With DL4J as its subject, such as "would train without the weight decay"."""

    def __str__(self) -> str:
        return f"DL4J predicts the same, but {self.what}"


Remark: TypeAlias = str | InTraining


class Field:
    """How one dataclass field lies in its object's JSON."""

    def write(self, value: Any, json: Json) -> None:
        raise NotImplementedError

    def read(self, json: Json) -> Any:
        """None leaves the field at its default."""
        raise NotImplementedError


class Key(Field):
    """A field under one key. `unset` is written for None, and `absent` is read for no key."""

    def __init__(
        self,
        key: str,
        to_json: Callable[[Any], Any] | None = None,
        from_json: Callable[[Any], Any] | None = None,
        *,
        unset: Any = None,
        absent: Any = None,
    ) -> None:
        self.key, self._unset, self._absent = key, unset, absent
        self._to_json, self._from_json = to_json or encode, from_json or decode

    def write(self, value: Any, json: Json) -> None:
        value = self._unset if value is None else value
        json[self.key] = None if value is None else self._to_json(value)

    def read(self, json: Json) -> Any:
        stored = json.get(self.key)
        return self._absent if stored is None else self._from_json(stored)


class Unstored(Field):
    """A field that DL4J does not have, and that is inferred again on loading."""

    def write(self, value: Any, json: Json) -> None:
        pass

    def read(self, json: Json) -> None:
        return None


class JavaClass(NamedTuple):
    cls: type[Any]
    name: str
    fields: Mapping[str, Field]
    extra: Callable[[Any], Json] | None
    """Keys that DL4J needs and that follow from the fields."""
    required: Mapping[str, Any]
    """Keys that dl4py supports at one value only."""
    stand_in: Callable[[Any], Any] | None
    """For a class that DL4J lacks: the nearest object that it has."""
    difference: Remark
    """How that stand-in behaves differently, if it does."""


SHARED_FIELDS: dict[str, Field] = {}
"""Exceptions that hold for a field of this name in any class."""
SUBSTITUTES: dict[type, Callable[[Any], Any]] = {}
"""For a class that DL4J spells in several ways: the equivalent object to write."""
_BY_CLASS: dict[type, JavaClass] = {}
_BY_NAME: dict[str, JavaClass] = {}


def java(
    package: str,
    *classes: type[Any],
    name: str | None = None,
    aliases: tuple[str, ...] = (),
    extra: Callable[[Any], Json] | None = None,
    required: Mapping[str, Any] = {},
    stand_in: Callable[[Any], Any] | None = None,
    difference: Remark = "",
    **keys: str | Field,
) -> None:
    """Register classes under their Java package, with the fields that break the naming rule.

    An alias is another name in the same package, or a full one.
    """
    exceptions = {field: Key(key) if isinstance(key, str) else key for field, key in keys.items()}
    for cls in classes:
        layout = {
            f.name: exceptions.get(f.name) or SHARED_FIELDS.get(f.name) or Key(camel_case(f.name))
            for f in fields(cls)
        }
        record = JavaClass(
            cls, f"{package}.{name or cls.__name__}", layout, extra, required, stand_in, difference
        )
        _BY_CLASS[cls] = record
        others = (alias if alias.startswith("org.") else f"{package}.{alias}" for alias in aliases)
        _BY_NAME.update(dict.fromkeys([record.name, *others], record))


def full_name(name: str) -> str:
    """Of the registered class with this simple name. Any other name stays as it is."""
    return next((known for known in _BY_NAME if known.endswith(f".{name}")), name)


def stand_in_for(value: Any) -> Any:
    """What DL4J will take the object for."""
    record = _BY_CLASS.get(type(value))
    return record.stand_in(value) if record and record.stand_in else value


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


@dataclass
class Remarks:
    """What a JVM will not understand of the objects that were written."""

    unreadable: set[str]
    differences: set[Remark]

    def messages(self, *, strict: bool) -> list[str]:
        """With `strict`, any is an error."""
        unreadable = f"DL4J cannot open the file: it has no {', '.join(sorted(self.unreadable))}"
        messages = [unreadable] * bool(self.unreadable) + sorted(map(str, self.differences))
        if strict and messages:
            causes = "".join(f"\n  {message}" for message in messages)
            raise UnsupportedError(
                f"strict saves only what DL4J runs and trains as dl4py does:{causes}\n"
                f"Leave out strict if the file is {self._use}"
            )
        return messages

    @property
    def _use(self) -> str:
        predicts = not self.unreadable and all(isinstance(x, InTraining) for x in self.differences)
        return "only for inference" if predicts else "for dl4py, or to accept that"


_remarks: ContextVar[Remarks] = ContextVar("remarks")
_enclosing: ContextVar[tuple[Any, ...]] = ContextVar("enclosing", default=())
"""The objects that are being encoded, from the outermost in."""


@contextmanager
def collecting_remarks() -> Iterator[Remarks]:
    token = _remarks.set(remarks := Remarks(set(), set()))
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def remark(difference: Remark) -> None:
    """Have `save` warn that DL4J will act otherwise on what is being written.

    A remark on training is void in a frozen layer.
    """
    if isinstance(difference, InTraining) and _is_frozen(_enclosing.get()):
        return
    if difference and (remarks := _remarks.get(None)):
        remarks.differences.add(difference)


def _is_frozen(enclosing: tuple[Any, ...]) -> bool:
    """Whether the innermost has no part in training. A frozen layer's loss still trains others."""
    around = enclosing[:-1]
    return any(isinstance(x, FrozenLayer | FrozenLayerWithBackprop) for x in around) and not (
        isinstance(enclosing[-1], Loss) or hasattr(enclosing[-1], "loss")
    )


class OwnKey(Key):
    """A setting that DL4J lacks and passes over. It is written only where it is set."""

    def __init__(self, key: str, difference: Remark | None = None) -> None:
        super().__init__(key)
        self._difference = difference

    def write(self, value: Any, json: Json) -> None:
        if value:
            super().write(value, json)
        if value and self._difference:
            remark(self._difference)


def remark_unreadable(what: str) -> None:
    if remarks := _remarks.get(None):
        remarks.unreadable.add(what)


def encode(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, custom.FromJava):
        return _encode_as_stored(value)
    if substitute := SUBSTITUTES.get(type(value)):
        value = substitute(value)
    token = _enclosing.set((*_enclosing.get(), value))
    try:
        return _encode_object(value)
    finally:
        _enclosing.reset(token)


def _encode_object(value: Any) -> Any:
    record = _BY_CLASS.get(type(value)) or _record_of_users(value)
    json, is_ours = {"@class": record.name, **record.required}, record.cls in _BY_CLASS
    for name, field in record.fields.items():
        setting = getattr(value, name)
        field.write(kinds.as_written(record.cls, name, setting) if is_ours else setting, json)
    json |= record.extra(value) if record.extra else {}
    if record.stand_in:
        remark(record.difference)
        return encode(record.stand_in(value)) | {OWN_PACKAGE: json}
    if record.name.startswith(OWN_PACKAGE):
        remark_unreadable(record.cls.__name__)
    return json


def decode(json: Any) -> Any:
    if isinstance(json, list):
        return tuple(decode(item) for item in json)
    if not isinstance(json, dict):
        return json
    json = json.get(OWN_PACKAGE, json)
    if "@class" not in json:
        raise FormatError(f'expected an object with "@class", found the keys {list(json)[:5]}')
    record = _BY_NAME.get(json["@class"])
    if found := custom.given_for(json["@class"], is_built_in=bool(record)):
        name, given = found
        return _decode_custom(json | {"@class": name}, given)
    if not record:
        raise custom.unknown_class(json["@class"])
    for key, value in record.required.items():
        if json.get(key) not in (None, value):
            raise UnsupportedError(f"{key} = {json[key]} is not supported in {record.cls.__name__}")
    settings = _read_fields(record.fields, json)
    return record.cls(**{key: kinds.as_read(record.cls, key, x) for key, x in settings.items()})


def _read_fields(layout: Mapping[str, Field], json: Json) -> dict[str, Any]:
    values = {name: field.read(json) for name, field in layout.items()}
    return {name: value for name, value in values.items() if value is not None}


def _custom_layout(cls: type) -> dict[str, Field]:
    """The naming rule, with the exceptions of the nearest registered base class."""
    inherited = next((_BY_CLASS[base].fields for base in cls.__mro__ if base in _BY_CLASS), {})
    return {
        name: inherited.get(name) or SHARED_FIELDS.get(name) or Key(camel_case(name), None, _data)
        for name in custom.field_names(cls)
    }


def _data(json: Any) -> Any:
    """As `decode`, but a user's field may also hold plain maps."""
    if isinstance(json, list):
        return tuple(_data(item) for item in json)
    if isinstance(json, dict) and "@class" not in json:
        return {key: _data(item) for key, item in json.items()}
    return decode(json)


def _record_of_users(value: Any) -> JavaClass:
    if not custom.is_users(cls := type(value)):
        raise UnsupportedError(f"{cls.__name__} is not a class that a file can hold")
    custom.check_all_in_fields(value)
    name = f"{custom.PYTHON_PACKAGE}.{cls.__name__}"
    return JavaClass(cls, name, _custom_layout(cls), None, {}, None, "")


def _decode_custom(json: Json, given: Any) -> Any:
    if isinstance(given, type):
        value = given(**_read_fields(_custom_layout(given), json))
    else:
        value = (
            given if isinstance(given, str) or custom.extends_dl4py(type(given)) else given(json)
        )
        if isinstance(value, str):  # the name of a built-in activation or loss
            return value
        if not custom.extends_dl4py(type(value)):
            raise UnsupportedError(f"the function for {json['@class']} returned {value!r}")
        # The updater, n_in and the like come from the file unless the object has its own.
        unset = {
            name: field
            for name, field in _custom_layout(type(value)).items()
            if name in SHARED_FIELDS and getattr(value, name) is None
        }
        if settings := _read_fields(unset, json):
            value = replace(value, **settings)
    if json["@class"].startswith(f"{custom.PYTHON_PACKAGE}."):
        return value
    return custom.with_origin(value, custom.Origin(dumps(json), dumps(_storable_fields(value))))


def _encode_as_stored(value: custom.FromJava) -> Json:
    """The JSON that it was read from, with any edits since."""
    stored, as_read = map(loads, value._origin)
    edits = {k: new for k, new in _storable_fields(value).items() if new != as_read.get(k)}
    return {**stored, **edits}


def _storable_fields(value: Any) -> Json:
    json: Json = {}
    for name, field in _custom_layout(type(value)).items():
        with suppress(UnsupportedError):  # code, which the Java class has its own version of
            field.write(getattr(value, name), json)
    return json
