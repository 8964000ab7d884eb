"""What a CUDA graph is to a GPU: the kernels of one call, to be run again on the same memory."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dl4py.kernels.compiling import LAUNCHES
from dl4py.kernels.recording import ALLOCATORS

T = TypeVar("T")

_STEERING = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
}
"""After such a kernel, the same Python may call other kernels, or find a tensor's shape changed."""


class Tape(TorchDispatchMode):
    """It listens below autograd, where both passes are plain kernels."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Any] = []
        self.is_repeatable = True
        self._memory: list[object] = []  # our kernels know it only by its addresses

    @classmethod
    def of(cls, compute: Callable[[], T]) -> tuple[Self, T]:
        """The kernels of `compute`, PyTorch's and ours, and the tensors that they fill."""
        token = LAUNCHES.set((tape := cls()).calls)
        try:
            with tape:
                return tape, compute()
        finally:
            LAUNCHES.reset(token)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # arranging to be skipped would import it, which takes seconds

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(op, *args, **kwargs or {})
        self._memory.append(results := call())
        self.is_repeatable &= _STEERING.isdisjoint(op.tags)
        if not (op.is_view or op.overloadpacket.__name__ in ALLOCATORS):
            is_in_place = any(x.alias_info for x in op._schema.returns) or results is None
            self.calls.append(call if is_in_place else partial(_fill, results, call))
        return results

    def replay(self) -> None:
        with torch.no_grad():
            for call in self.calls:
                call()


def _fill(results: Any, call: Callable[[], Any]) -> None:
    if isinstance(results, Tensor):
        results.copy_(call())
    else:
        for old, new in zip(results, call(), strict=True):
            if old is not None:
                old.copy_(new)
