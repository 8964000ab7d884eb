"""A user's NumPy function as an op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import ShapeError, UnsupportedError
from dl4py.graph import Op, Type
from dl4py.tensors import to_numpy, to_tensor, type_of


@dataclass(frozen=True)
class NumpyCall(Op):
    name: str
    function: Callable[..., Any]
    gradient: Callable[..., Any] | None
    """From the inputs and then the outputs' gradients, to the inputs' gradients."""
    results: tuple[Type, ...]

    @property
    def label(self) -> str:
        return self.name

    def infer(self, *inputs: Type) -> tuple[Type, ...]:
        return self.results

    def run(self, *inputs: Tensor) -> Any:
        return _Call.apply(self, *inputs)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: NumpyCall, *inputs: Tensor) -> tuple[Tensor | None, ...]:
        ctx.op = op
        ctx.save_for_backward(*inputs)
        results = op.function(*map(to_numpy, inputs))
        return _tensors(f"op {op.name!r}", results, op.results, inputs[0].device)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        op, inputs = ctx.op, ctx.saved_tensors
        if op.gradient is None:
            raise UnsupportedError(f"op {op.name!r} has no gradient. Give register_op one")
        results = op.gradient(*map(to_numpy, (*inputs, *gradients)))
        what, types = f"the gradient of op {op.name!r}", [*map(type_of, inputs)]
        return None, *_tensors(what, results, types, inputs[0].device, optional=True)


def _tensors(
    what: str, results: Any, types: Sequence[Type], device: torch.device, optional: bool = False
) -> tuple[Tensor | None, ...]:
    arrays = results if isinstance(results, tuple | list) else [results]
    if len(arrays) != len(types):
        raise ShapeError(f"{what} must give {len(types)} arrays, found {len(arrays)}")
    tensors: list[Tensor | None] = []
    for array, type in zip(arrays, types, strict=True):
        if optional and (array is None or not type.is_float):
            tensors.append(None)
            continue
        found = Type.of(np.asarray(array))
        if not type.admits(found.dims) or not np.can_cast(found.dtype, type.dtype, "same_kind"):
            raise ShapeError(f"{what} must give {type}, found {found}")
        tensors.append(to_tensor(np.array(array), type.dtype, device))
    return tuple(tensors)
