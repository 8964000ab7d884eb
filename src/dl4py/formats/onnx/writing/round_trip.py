"""Writes an op that came from ONNX as it was, where only the data could tell how to expand it."""

import numpy as np
from onnx import defs, helper, numpy_helper, shape_inference
from onnx.checker import ValidationError

from dl4py.formats.importing.rules import Imported
from dl4py.formats.onnx import definitions
from dl4py.formats.onnx.element_types import CODES
from dl4py.formats.onnx.writing.kernels import OPSET
from dl4py.formats.onnx.writing.native import natives
from dl4py.graph import Constant, Op, Value

_UNCHANGED_SINCE = {
    **dict.fromkeys(["CumSum", "Pad", "Slice", "Tile"], 11),
    **dict.fromkeys(["Resize", "Squeeze", "Unsqueeze"], 13),
    **dict.fromkeys(["Col2Im", "Split"], 18),
}
"""Later opsets only add types and options to these, and ONNX Runtime computes what we do."""


def as_it_was(op: Op, inputs: tuple[Value | None, ...]) -> tuple[Value, ...] | None:
    if not isinstance(op, Imported) or op.framework != "onnx" or op.rule.is_custom:
        return None
    if op.opset < _UNCHANGED_SINCE.get(op.op_type, np.inf):
        return None
    schema = defs.get_schema(op.op_type, OPSET)
    if not op.arguments.keys() <= schema.attributes.keys():
        return None
    given = {f"x{i}": x for i, x in enumerate(inputs) if x}
    names = [f"x{i}" if x else "" for i, x in enumerate(inputs)]
    outputs = [f"y{i}" for i in range(op.output_count or 1)]
    try:
        inferred = shape_inference.infer_node_outputs(
            schema,
            helper.make_node(op.op_type, names, outputs, **op.arguments),
            {
                key: helper.make_tensor_type_proto(CODES[x.dtype], x.type.dims)
                for key, x in given.items()
            },
            {
                key: numpy_helper.from_array(x.producer.op.array)
                for key, x in given.items()
                if isinstance(x.producer.op, Constant)
            },
        )
    except (shape_inference.InferenceError, ValidationError):
        return None
    types = [definitions.type_of(inferred[name]) for name in outputs]
    return natives(op.op_type, inputs, types, **op.arguments)
