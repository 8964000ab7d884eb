"""Lets listeners watch each op of a run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dl4py.graph import Node, Value
from dl4py.ops.passthrough import Watch
from dl4py.tensors import to_numpy, to_tensor


class OpExecution:
    """One run of one op. Its arrays are copies, made when they are asked for."""

    def __init__(self, node: Node, inputs: Sequence[Any]) -> None:
        self._node, self._inputs = node, inputs
        self._outputs: list[Tensor] = []

    @property
    def name(self) -> str:
        """That of the first variable that the op makes."""
        return self._node.outputs[0].name

    @property
    def op(self) -> str:
        return self._node.op.label

    @property
    def origin(self) -> str:
        """The line, layer or part of a file that made the op."""
        return str(self._node.origin)

    @property
    def arguments(self) -> dict[str, Any]:
        return self._node.op.arguments

    @property
    def input_names(self) -> list[str]:
        return [_name(value) for value in self._node.inputs if value and value.type.is_tensor]

    @property
    def output_names(self) -> list[str]:
        return [self._node.outputs[position].name for position in self._positions]

    @property
    def inputs(self) -> list[NDArray[Any]]:
        return _arrays(self._node.inputs, self._inputs)

    @property
    def outputs(self) -> list[NDArray[Any]]:
        """Empty until the op has run."""
        return _arrays(self._node.outputs, self._outputs)

    @property
    def _positions(self) -> list[int]:
        """Where `outputs` stand among all that the op gives: a list of tensors is no array."""
        return [i for i, value in enumerate(self._node.outputs) if value.type.is_tensor]

    def _replace_output(self, position: int, array: NDArray[Any]) -> None:
        dtype, device = self._node.outputs[position].dtype, self._outputs[position].device
        self._outputs[position] = to_tensor(array, dtype, device)


def _arrays(values: Sequence[Value | None], contents: Sequence[Any]) -> list[NDArray[Any]]:
    return [
        to_numpy(x) if isinstance(x, Tensor) else np.array(x, value.dtype)
        for value, x in zip(values, contents, strict=False)
        if value and value.type.is_tensor
    ]


def _name(value: Value) -> str:
    match value.producer:
        case Node(Watch(), [Value() as watched]):
            return watched.name
    return value.name


class OpListener:
    """Override what you need. While one listens, ops run as written: unfused, and slower."""

    def before_op(self, execution: OpExecution) -> None:
        pass

    def after_op(self, execution: OpExecution) -> None:
        pass

    def after_run(self) -> None:
        """After the last op of an `output` call or of a forward pass, or after one that failed."""


LISTENERS: ContextVar[tuple[OpListener, ...]] = ContextVar("listeners", default=())


def observed_by(listeners: Iterable[object]) -> AbstractContextManager[None]:
    """Report every run inside to the OpListeners among `listeners`."""
    added = [one for one in listeners if isinstance(one, OpListener)]
    return _listening(added) if added else nullcontext()


@contextmanager
def _listening(added: Sequence[OpListener]) -> Iterator[None]:
    token = LISTENERS.set((*LISTENERS.get(), *added))
    try:
        yield
    finally:
        LISTENERS.reset(token)


def reporting(kernel: Callable[..., Any], node: Node, device: torch.device) -> Callable[..., Any]:
    def run(*inputs: Any) -> Any:
        listeners, execution = LISTENERS.get(), OpExecution(node, inputs)
        for listener in listeners:
            listener.before_op(execution)
        result = kernel(*inputs)
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # or the op's time would be booked to a later one
        execution._outputs = [*result] if isinstance(result, tuple) else [result]
        for listener in reversed(listeners):
            listener.after_op(execution)
        return tuple(execution._outputs)

    return run
