"""The fields of a FlatNode that say which op it is, to and from an op."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from dl4py.errors import UnsupportedError
from dl4py.formats.flatbuffers import arrays, properties
from dl4py.formats.flatbuffers.java_limits import LOADABLE, is_unreadable
from dl4py.formats.flatbuffers.op_json import UnknownOp
from dl4py.formats.flatbuffers.tables import Table
from dl4py.graph import Type
from dl4py.library.arguments import Positional
from dl4py.library.dtypes import BY_JAVA_NAME, DATA_TYPES, dtype_of_code
from dl4py.library.table import LEGACY, OPS, Legacy, Named, NamedOp

CUSTOM, LOGIC = 21, 119
_FAMILY_NAMES = """
    TRANSFORM_FLOAT TRANSFORM_SAME TRANSFORM_BOOL TRANSFORM_STRICT TRANSFORM_ANY REDUCE_FLOAT
    REDUCE_SAME REDUCE_LONG REDUCE_BOOL INDEX_REDUCE SCALAR SCALAR_BOOL BROADCAST BROADCAST_BOOL
    PAIRWISE PAIRWISE_BOOL REDUCE_3 SUMMARYSTATS SHAPE AGGREGATION RANDOM
"""
_FAMILIES = dict(enumerate(_FAMILY_NAMES.split()))
_OP_TYPES = {family: code for code, family in _FAMILIES.items()}
_ALL_AXES = 2**31 - 1
_LISTS = ("extraInteger", "extraParams", "extraBools", "extraTypes")
_IN_PROPERTIES = {"keep_dims": "keepDims", "bias_corrected": "biasCorrected"}
_JAVA_NAMES = {"zeros_as": "zeroslike", "random_normal": "randomnormal"}
# By number, the scalar ops that repeat their scalar as a property and as an extra parameter.
_SCALAR_FIELDS = {31: "pow", 32: "pow", 35: "alpha", 37: "set", 38: "base", 41: "cutoff"}
_WORD = 2**64 - 1


@cache
def _hash_table() -> list[int]:
    x, table = 0x544B2FBACAAF1684, []
    for _ in range(256):
        for _ in range(31):
            x ^= x >> 7
            x ^= x << 11 & _WORD
            x ^= x >> 10
        table.append(x)
    return table


@cache
def op_hash(name: str) -> int:
    """The number by which Java finds the class of one of libnd4j's ops."""
    h = 0xBB40E64DA205B064
    for byte in name.encode("utf-16-le"):
        h = (h * 7664345821815920749 & _WORD) ^ _hash_table()[byte]
    return h - (h >> 63 << 64)


def read_op(node: Table, stream: str) -> Named:
    """`stream` is for an op that draws random numbers."""
    if node["opType"] != CUSTOM:
        record, arguments = _read_legacy(node)
    elif found := OPS.get(node["opName"]):
        *lists, codes = (node.get(key) or () for key in _LISTS)
        record, given = found, Positional(*lists, d_args=[*map(dtype_of_code, codes)])  # type: ignore[misc]
        arguments = record.schema.decode(given)
    else:
        raise UnknownOp(node["opName"])
    return record.bound(arguments, stream if record.takes_context else "")


def _read_legacy(node: Table) -> tuple[NamedOp, dict[str, Any]]:
    family = _FAMILIES.get(node["opType"], f"type {node['opType']}")
    if not (record := LEGACY.get(Legacy(family, node["opNum"]))):
        raise UnknownOp(f"{node['opName']} ({family} {node['opNum']})")
    fields, keywords = properties.from_tables(node.get("properties")), record.schema.keywords
    if fields.get("isComplex"):
        raise UnsupportedError(f"{record.name} of all pairs (isComplex) is not supported")
    integers = [axis for axis in node.get("dimensions") or () if axis != _ALL_AXES]
    if family == "RANDOM" and "shape" in keywords:
        integers = fields.get("shape") or []
    numbers = node.get("extraParams") or []
    if node.get("scalar"):
        numbers = [arrays.from_table(node["scalar"]).item()]
    flags = (node.get("extraBools") or [])[:1]
    arguments = record.schema.decode(Positional(integers, numbers, flags))
    for keyword, field in _IN_PROPERTIES.items():
        if keyword in keywords and fields.get(field) is not None:
            arguments[keyword] = fields[field]
    if family == "RANDOM" and "dtype" in keywords and fields.get("dataType"):
        arguments["dtype"] = BY_JAVA_NAME[fields["dataType"]]
    return record, arguments


def write_op(op: Named, names: Sequence[str], types: Sequence[Type]) -> Table | None:
    """For inputs of these names and types. None if Java cannot take it."""
    record = op.record
    if record.origin == "dl4py" or is_unreadable(op, types):
        return None
    if record.legacy and record.legacy[0] in LOADABLE:
        return _write_legacy(op, types)
    if record.origin == "legacy":
        return None
    given = record.schema.encode(op.arguments)
    fields = properties.of_arguments(op.name, given)
    if op.name == "lstmLayer":
        fields |= _initial_state(op, names)
    lists = *given[:3], [DATA_TYPES[name].code for name in given.d_args]
    return {
        "opType": CUSTOM,
        "opNum": op_hash(op.name),
        "opName": _JAVA_NAMES.get(op.name, op.name),
        "properties": properties.to_tables(fields),
        **{key: values or None for key, values in zip(_LISTS, lists, strict=True)},
    }


def _initial_state(op: Named, names: Sequence[str]) -> dict[str, str]:
    """Java takes both initial states from "cLast". Without it, it refuses to differentiate."""
    given = op.arguments
    start = 3 + given["has_bias"] + given["has_lengths"]
    has_both = given["has_initial_h"] and given["has_initial_c"]
    return {"cLast": names[start]} if has_both and names[start] == names[start + 1] else {}


def _write_legacy(op: Named, types: Sequence[Type]) -> Table | None:
    (family, number), arguments = op.record.legacy[0], op.arguments
    if any(value for keyword, value in arguments.items() if keyword.startswith("old_")):
        return None  # only libnd4j's op of this name takes those
    fields: dict[str, Any] = {
        field: bool(arguments[keyword])
        for keyword, field in _IN_PROPERTIES.items()
        if keyword in arguments
    }
    plain = {keyword: None for keyword in arguments if keyword in _IN_PROPERTIES}
    integers, numbers, *_ = op.record.schema.encode(arguments | plain)
    node: Table = {"opType": _OP_TYPES[family], "opNum": number, "opName": op.name}
    if family == "RANDOM" and "shape" in arguments:
        fields |= {"shape": {"l": integers, "shape": [len(integers)]}}
        fields |= {"dataType": DATA_TYPES[arguments["dtype"]].java_name}
    elif family == "RANDOM":
        if not types[0].is_static:
            return None  # Java takes the output's shape from the property
        fields |= {"shape": {"l": types[0].sizes, "shape": [types[0].rank]}}
        fields |= {"dataType": DATA_TYPES[types[0].dtype].java_name}
    elif family.startswith("SCALAR"):
        scalar, dtype = np.array(numbers[0] if numbers else 0), types[0].dtype
        if "float" not in dtype and scalar != scalar.astype(dtype):
            return None
        node["scalar"] = arrays.to_table(scalar.astype(dtype))
        field = _SCALAR_FIELDS.get(number)
        fields, numbers = ({field: float(scalar)}, numbers) if field else ({}, [])
    elif "keep_dims" in arguments:
        node |= {"dimensions": integers, "extraBools": [fields["keepDims"], True]}
        numbers = [*numbers, 0.0, 0.0][: max(len(numbers), 2)] if family == "REDUCE_3" else numbers
    return node | {"extraParams": numbers or None, "properties": properties.to_tables(fields)}
