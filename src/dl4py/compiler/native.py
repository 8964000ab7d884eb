"""Ops that exist only between the compiler's passes, and that only our kernels run."""

from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from dl4py.graph import Node, Op, Trait, Value
from dl4py.graph.types import RANDOM_STATE
from dl4py.kernels.buffer import ITEM_BYTES
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.formula import ScalarRule
from dl4py.ops.control import Backward, If, Scan


@dataclass_transform(frozen_default=True)
class Native(Op):
    """A subclass is a frozen dataclass with `infer`, `lower` and, for a gradient, `vjp`."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)  # it stays out of the registry: no file holds one

    def lower(self, *args: Any, **kwargs: Any) -> Any:
        """From the node and its inputs' buffers to its outputs' buffers, by launching kernels.

        Inputs come with any strides, and must not be written to.
        """
        raise NotImplementedError


class Pointwise(Native):
    """An element-wise op. It needs no `lower`, since the fuser takes it."""

    rule: ClassVar[ScalarRule]


class Anchor(Native):
    """A matmul of some kind. The element-wise ops after it become its epilogue."""

    columns: ClassVar[int] = -1
    """The axis of its output that lies last in memory."""

    def multiply(self, node: Node, epilogue: Epilogue, /, *args: Any, **kwargs: Any) -> None:
        """Takes the place of `lower`. The epilogue has the output."""
        raise NotImplementedError


def is_dense_tensor(x: Value | None) -> bool:
    """Whether a buffer can hold it. Kernels trust their sizes, and have no case for no elements."""
    return not x or (x.dtype in ITEM_BYTES and x.type.is_static and 0 not in x.shape)


def can_be_inlined(node: Node) -> bool:
    """Whether a branch or a loop starts from known sizes, and can keep in buffers what it must."""
    op: Any = node.op
    body, inputs = op.bodies[0], [x for x in node.inputs if x]
    if isinstance(op, Scan | Backward):
        inner = *body.parameter_values, *body.result_values
        return all(
            is_dense_tensor(x) or x.type == RANDOM_STATE for x in (*inputs, *inner, *node.outputs)
        )
    condition = inputs[0] if isinstance(op, If) else body.result_values[0]
    tensors = (x for x in inputs if x.type.is_tensor)
    return is_dense_tensor(condition) and all(
        x.dtype in ITEM_BYTES and x.type.is_static for x in tensors
    )


def is_float32(node: Node) -> bool:
    values = *node.inputs, *node.outputs
    return all(not x or (x.dtype == "float32" and is_dense_tensor(x)) for x in values)


def is_capturable(node: Node) -> bool:
    """Whether PyTorch's kernel looks at no element on the host, and so refuses none."""
    op = node.op
    data = (x for n, x in enumerate(node.inputs) if x and n not in op.integer_inputs)
    takes_them = Trait.CAPTURABLE_ON_INTEGERS in op.traits or all(x.type.is_float for x in data)
    return Trait.CAPTURABLE in op.traits and takes_them
