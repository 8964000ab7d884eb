"""The tables of ND4J's schema, and a FlatGraph to and from plain dicts."""

import struct
from functools import cache
from typing import Any, TypeAlias

import flatbuffers
import numpy as np
from flatbuffers import number_types

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError

Table: TypeAlias = dict[str, Any]
"""A field that is absent reads as 0 if it is a number, and otherwise as None."""
VARIABLE, CONSTANT, ARRAY, PLACEHOLDER = range(4)
"""The values of a variable's `variabletype`."""

# For each field its id and its type: a struct code, "string", "bytes", a table, or a [vector].
_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "Graph": {
        "variables": (1, "[Variable]"),
        "nodes": (2, "[Node]"),
        "configuration": (4, "Configuration"),
        "placeholders": (5, "[string]"),
        "lossVariables": (6, "[string]"),
        "trainingConfig": (7, "string"),
        "updaterState": (8, "[UpdaterState]"),
        "dl4py": (100, "string"),  # far beyond ND4J's fields, so Java passes over it
        "dl4pyUpdaterState": (101, "[UpdaterState]"),  # where Java could not use it
    },
    "Variable": {
        "id": (0, "Pair"),
        "name": (1, "string"),
        "dtype": (2, "b"),
        "shape": (3, "[q]"),
        "ndarray": (4, "Array"),
        "variabletype": (6, "b"),
        "controlDeps": (7, "[string]"),
    },
    "Node": {
        "id": (0, "i"),
        "name": (1, "string"),
        "opType": (2, "b"),
        "opNum": (3, "q"),
        "properties": (4, "[Property]"),
        "inputPaired": (6, "[Pair]"),
        "output": (7, "[i]"),
        "extraParams": (8, "[d]"),
        "extraInteger": (9, "[q]"),
        "extraBools": (10, "[?]"),
        "dimensions": (11, "[i]"),
        "outputNames": (15, "[string]"),
        "opName": (16, "string"),
        "outputTypes": (17, "[b]"),
        "scalar": (18, "Array"),
        "controlDeps": (19, "[string]"),
        "varControlDeps": (20, "[string]"),
        "extraTypes": (22, "[b]"),
        "extraStrings": (23, "[string]"),
    },
    "Array": {"shape": (0, "[q]"), "buffer": (1, "bytes"), "dtype": (2, "b"), "order": (3, "b")},
    "Property": {
        "name": (0, "string"),
        "i": (1, "[i]"),
        "l": (2, "[q]"),
        "d": (3, "[d]"),
        "a": (4, "[Array]"),
        "b": (5, "[?]"),
        "s": (6, "[string]"),
        "shape": (7, "[i]"),
    },
    "Pair": {"first": (0, "i"), "second": (1, "i")},
    "UpdaterState": {"name": (0, "string"), "keys": (1, "[string]"), "values": (2, "[Array]")},
    "Configuration": {"outputMode": (3, "b")},
}
_NUMBERS = {"b": number_types.Int8Flags, "i": number_types.Int32Flags, "q": number_types.Int64Flags}
_SLOTS = {name: 1 + max(id for id, _ in fields.values()) for name, fields in _SCHEMA.items()}
_ABSENT: dict[str, Table] = {
    name: {field: 0 if type in _NUMBERS else None for field, (_, type) in fields.items()}
    for name, fields in _SCHEMA.items()
}
_FORMATS = {code: struct.Struct(f"<{code}") for code in "bHiIqd?"}
_COUNTED = {"[Node]": "nodes", "[Variable]": "variables"}
_MAX_REUSE = 2  # how often, on average, a file may point to each byte that is not in a string


def could_start(start: bytes) -> bool:
    """The format has no signature. A file starts with the offset of its root, which is near."""
    root = int.from_bytes(start[:4], "little")
    return len(start) >= 8 and 8 <= root < 1024 and root % 4 == 0


def decode(data: bytes) -> Table:
    graph: Table = _Decoder(data).value("Graph", 0)
    return graph


class _Decoder:
    """Checks every offset, which the accessors of the flatbuffers package do not."""

    def __init__(self, data: bytes) -> None:
        self._data, self._budget = memoryview(data), _MAX_REUSE * len(data)
        self._layout, self._string = cache(self._read_layout), cache(self._read_string)

    def _span(self, start: int, size: int) -> memoryview:
        self._budget -= size
        if start < 0 or start + size > len(self._data) or self._budget < 0:
            raise FormatError(
                f"the FlatBuffers data is cut short or damaged: it points to {size} bytes "
                f"at {start}, of {len(self._data)}"
            )
        return self._data[start : start + size]

    def _number(self, code: str, start: int) -> int:
        format = _FORMATS[code]
        number: int = format.unpack(self._span(start, format.size))[0]
        return number

    def _numbers(self, code: str, start: int, count: int) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self._span(start, count * _FORMATS[code].size))

    def _read_layout(self, name: str, vtable: int) -> list[tuple[str, str, int]]:
        """The name, type and offset of each field that is present."""
        count = min(max(self._number("H", vtable) // 2 - 2, 0), _SLOTS[name])
        offsets = self._numbers("H", vtable + 4, count)
        fields = _SCHEMA[name].items()
        return [(x, type, offsets[id]) for x, (id, type) in fields if id < count and offsets[id]]

    def _read_string(self, start: int) -> str:
        try:
            return str(self._span(start + 4, self._number("I", start)), "utf-8")
        except UnicodeDecodeError:
            raise FormatError(f"the FlatBuffers data is damaged: no text is at {start}") from None

    def value(self, type: str, position: int) -> Any:
        if type in _NUMBERS:
            return self._number(type, position)
        start = position + self._number("I", position)
        if type in _SCHEMA:
            table = _ABSENT[type].copy()
            for field, kind, offset in self._layout(type, start - self._number("i", start)):
                table[field] = self.value(kind, start + offset)
            return table
        if type == "string":
            return self._string(start)
        count, start = self._number("I", start), start + 4
        if type == "bytes":
            return self._span(start, count)
        if len(item := type[1:-1]) == 1:
            return [*self._numbers(item, start, count)]
        if type in _COUNTED and start + 4 * count <= len(self._data):
            limits.check("nodes", count, f"the number of its {_COUNTED[type]}")
        return [self.value(item, start + 4 * index) for index in range(count)]


def encode(graph: Table) -> bytearray:
    builder = flatbuffers.Builder()
    try:
        builder.Finish(_encoded(builder, "Graph", graph))
    except flatbuffers.builder.BuilderSizeError:
        raise UnsupportedError("a FlatBuffers file cannot be larger than 2 GiB") from None
    data: bytearray = builder.Output()
    return data


def _encoded(builder: Any, type: str, value: Any) -> Any:
    """The offset of anything but a number."""
    if type == "string":
        return builder.CreateSharedString(value) if len(value) < 64 else builder.CreateString(value)
    if type == "bytes":
        builder.Prep(8, len(value))
        return builder.CreateByteVector(bytes(value))
    if type in _SCHEMA:
        fields = [(*_SCHEMA[type][name], x) for name, x in value.items() if x is not None]
        parts = [x if kind in _NUMBERS else _encoded(builder, kind, x) for _, kind, x in fields]
        builder.StartObject(_SLOTS[type])
        for (id, kind, _), part in zip(fields, parts, strict=True):
            if kind in _NUMBERS:
                builder.PrependSlot(_NUMBERS[kind], id, part, 0)
            else:
                builder.PrependUOffsetTRelativeSlot(id, part, 0)
        return builder.EndObject()
    if len(item := type[1:-1]) == 1:
        return builder.CreateNumpyVector(np.array(value, item))
    offsets = [_encoded(builder, item, x) for x in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()
