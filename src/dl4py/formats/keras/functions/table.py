"""The table of functions, and what they build with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.importing.rules import Imported, rules_of
from dl4py.formats.keras.nodes import flat
from dl4py.graph import Value
from dl4py.library.samples import F
from dl4py.ops.shape import stack

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def function(keras: str = "", tf: str = "") -> Callable[[F], F]:
    """Enters a function under the classes of `keras.ops`, and the names in TensorFlow, given."""

    def enter(entered: F) -> F:
        FUNCTIONS.update({f"keras.ops.{name}": entered for name in keras.split()})
        FUNCTIONS.update({f"tf.{name}": entered for name in tf.split()})
        return entered

    return enter


def outputs(op_type: str, *operands: Any, **attributes: Any) -> tuple[Value, ...]:
    """Of one of TensorFlow's ops. Operands that are no values are integers, such as axes."""
    rule, beside = rules_of("tensorflow").by_type[op_type], first_value(*operands)
    if refusals := rule.refusals(attributes):
        raise UnsupportedError(f"{op_type} {refusals[0]}")
    if rule.takes_context:
        raise UnsupportedError(f"{op_type}, which draws random numbers")
    op = Imported("tensorflow", op_type, tuple(attributes.items()))
    values = [x if isinstance(x, Value) else value(x, "int32", beside) for x in operands]
    rule.check_call(op, values)
    return op.outputs(*values)


def raw(op_type: str, *operands: Any, **attributes: Any) -> Value:
    return outputs(op_type, *operands, **attributes)[0]


def graph_node(op_type: str, *operands: Any, **stored: Any) -> tuple[Value, ...]:
    """A NodeDef's attributes come as JSON, and its constants as bare numbers."""
    from google.protobuf.json_format import ParseDict  # slow to import
    from tensorboard.compat.proto.attr_value_pb2 import AttrValue

    from dl4py.formats.tensorflow import protos

    named = rules_of("tensorflow").by_type[op_type].keywords
    attributes = {key: protos.attribute(ParseDict(x, AttrValue())) for key, x in stored.items()}
    beside, of_data = first_value(*operands), attributes.get("T", "")

    def typed(constant: Any) -> Value:
        usual = _usual_dtype(constant)
        is_data = of_data and _kind(usual) == _kind(of_data)
        fits = is_data and (
            "float" in usual or np.all(np.array(constant).astype(of_data) == constant)
        )
        return value(constant, of_data if fits else usual, beside)

    kept = {
        key: attribute
        for key, attribute in attributes.items()
        if key in named or not (key == "N" or key.startswith(("T", "_")))
    }
    return outputs(op_type, *(x if isinstance(x, Value) else typed(x) for x in operands), **kept)


def value(x: Any, dtype: str, beside: Value) -> Value:
    """From a value, a constant, or a list that mixes the two."""
    if isinstance(x, Value):
        return x if x.dtype == dtype else ops.cast(x, dtype)
    if isinstance(x, list) and any(isinstance(item, Value) for item in flat(x)):
        return stack([value(item, dtype, beside) for item in x], 0)
    return beside.graph.active.constant(x, dtype)


def alike(*operands: Any, floats: bool = False, beside: Value | None = None) -> list[Value]:
    """In one type, as Keras promotes: floats win, and a bare number takes a tensor's width."""
    leaves = list(flat(list(operands)))
    typed = [str(x.dtype) for x in leaves if isinstance(x, Value | np.ndarray)]
    bare = [_usual_dtype(x) for x in leaves if not isinstance(x, Value | np.ndarray)]
    kind = max(map(_kind, typed + bare + ["float32"] * floats))
    candidates = [x for x in typed if _kind(x) == kind] or [("bool", "int32", "float32")[kind]]
    dtype = str(np.result_type(*candidates))
    return [value(x, dtype, beside or first_value(*operands)) for x in operands]


def _kind(dtype: str) -> int:
    return 2 if "float" in dtype else int("int" in dtype)


def _usual_dtype(constant: Any) -> str:
    return {"b": "bool", "i": "int32"}.get(np.asarray(constant).dtype.kind, "float32")


def first_value(*operands: Any) -> Value:
    for x in flat(list(operands)):
        if isinstance(x, Value):
            return x
    raise UnsupportedError("on constants alone")


def listed(axis: Any) -> list[int]:
    if any(isinstance(x, Value) for x in flat(axis)):
        raise UnsupportedError("with axes or sizes that the model computes")
    return [int(x) for x in np.ravel(axis)]


def converted(x: Value, dtype: str | None) -> Value:
    return x if dtype in (None, x.dtype) else raw("Cast", x, SrcT=x.dtype, DstT=dtype)
