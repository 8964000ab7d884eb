"""Module paths, from the names that exporters give to nodes and tensors."""

import re

from dl4py.graph.scopes import enclosing

# Name scopes that TensorFlow's own functions open inside a layer's.
_INSIDE_A_LAYER = re.compile(
    r"/(batchnorm|cond|einsum|embedding_lookup|moments|Tensordot|while|(Stateful)?PartitionedCall)"
    r"(_\d+)?/.*"
)
_AROUND_A_MODEL = re.compile(r"^(Func/|(Stateful)?PartitionedCall(_\d+)?/)+")
# What exporters call a weight whose own name they have lost.
_GENERATED = re.compile(r"^(onnx::|val_\d+$|\d+$)|/ReadVariableOp|/(Const|(Const_)?\d+)(:0)?$")


def is_generated(name: str) -> bool:
    return bool(_GENERATED.search(name))


def scope_of_node(name: str) -> str:
    """TensorFlow's "model/dense/Tensordot/MatMul" is in "model/dense"."""
    return _INSIDE_A_LAYER.sub("/", _AROUND_A_MODEL.sub("", name)).rpartition("/")[0]


def scope_of_tensor(name: str) -> str:
    """That of "fc.weight" or "dense/kernel". It is empty if the name does not tell."""
    if is_generated(name):
        return ""
    if "/" in name:
        return scope_of_node(name)
    return enclosing(name) if "." in name else ""
