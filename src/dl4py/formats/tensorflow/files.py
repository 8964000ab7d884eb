"""Parses a GraphDef, binary or text, and tells how to freeze what is not one."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.types_pb2 import DT_RESOURCE

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.tensorflow import SAVED_MODEL_START, decoded, is_text

_NODE_IN_TEXT = re.compile(r"node(?:_def)?[\s:]*+[{<]")

_FREEZE_SAVED_MODEL = """\
it is a SavedModel, and only frozen graphs are read. Freeze it with TensorFlow:

    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
    model = tf.saved_model.load({folder!r})
    frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
    tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)"""

_FREEZE_CHECKPOINT = """\
the graph is not frozen: it has {count} variables, such as {name!r}, whose values are not in the \
file. Freeze it with TensorFlow, putting in the path of your checkpoint and the outputs you want:

    import tensorflow.compat.v1 as tf
    checkpoint, outputs = "model.ckpt", ["output"]
    with tf.Session(graph=tf.Graph()) as session:
        tf.train.import_meta_graph(checkpoint + ".meta").restore(session, checkpoint)
        frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, outputs)
    tf.io.write_graph(frozen, ".", "frozen.pb", as_text=False)

For a tf.function, convert_variables_to_constants_v2 in
tensorflow.python.framework.convert_to_constants freezes its concrete function"""


def graph_def(path: Path) -> Any:
    if path.is_dir():
        raise UnsupportedError(_FREEZE_SAVED_MODEL.format(folder=str(path)))
    content = path.read_bytes()
    text = decoded(content) if is_text(content) else ""
    if content.startswith(SAVED_MODEL_START) or text.startswith(("saved_model", "meta_graphs")):
        raise UnsupportedError(_FREEZE_SAVED_MODEL.format(folder=str(path.parent)))
    # Text is parsed at about a megabyte a second, so it is counted first.
    limits.check("nodes", len(_NODE_IN_TEXT.findall(text)), "the number of nodes")
    try:
        graph = text_format.Parse(text, GraphDef()) if text else GraphDef.FromString(content)
    except (DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
        detail = str(error)[:200]  # it may quote a line of megabytes
        raise FormatError(f"the TensorFlow graph is cut short or damaged ({detail})") from None
    if not graph.node:
        raise FormatError("expected a TensorFlow graph, found no nodes")
    count = len(graph.node) + sum(len(x.node_def) for x in graph.library.function)
    limits.check("nodes", count, "the number of nodes")
    if variables := [node.name for node in graph.node if _is_variable(node)]:
        raise UnsupportedError(_FREEZE_CHECKPOINT.format(count=len(variables), name=variables[0]))
    return graph


def _is_variable(node: Any) -> bool:
    """A function takes its variables as placeholders."""
    if node.op == "Placeholder" and "dtype" in node.attr:
        return bool(node.attr["dtype"].type == DT_RESOURCE)
    return node.op in ("Variable", "VariableV2", "VarHandleOp")
