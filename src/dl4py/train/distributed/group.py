"""The processes that train one model together, through torch.distributed."""

import atexit
import itertools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from dl4py.errors import ConfigurationError, DataError, Dl4pyError, FormatError, ShapeError
from dl4py.tensors import outside_inference_mode

T = TypeVar("T")
_IS_ALONE = ContextVar("is_alone", default=False)
_JOINS = itertools.count()
_KINDS = ShapeError, DataError, ConfigurationError, FormatError


def is_rank_zero() -> bool:
    """Whether this process is the one that prints and saves: rank 0, or the only one."""
    if not is_distributed():
        return True
    return dist.get_rank() == 0 if _has_group() else os.environ["RANK"] == "0"


def is_distributed() -> bool:
    return not _IS_ALONE.get() and (dist.get_world_size() > 1 if _has_group() else _is_launched())


@contextmanager
def alone() -> Iterator[None]:
    """Inside, this process acts as if there were no others."""
    token = _IS_ALONE.set(True)
    try:
        yield
    finally:
        _IS_ALONE.reset(token)


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _is_launched() -> bool:
    return (
        "MASTER_ADDR" in os.environ and os.getenv("WORLD_SIZE", "1") != "1" and "RANK" in os.environ
    )


class ProcessGroup:
    """The caller's process group or, if there is none, the one that `torchrun` describes.

    Every process must make the same calls in the same order.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)
        if not _has_group():
            _join("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def gather(self, mine: T) -> list[T]:
        """Everyone's, by rank."""
        gathered: list[Any] = [None] * self.size
        with self._in_contact():
            dist.all_gather_object(gathered, mine)
        return gathered

    def any(self, *flags: bool) -> list[bool]:
        counts = torch.tensor(flags, dtype=torch.int32, device=self.device)
        self.wait(self.start_all_reduce(counts))
        return [count > 0 for count in counts.tolist()]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error inside reaches every rank, so that none is left waiting in a collective.

        The code inside must make no collective call.
        """
        error = None
        try:
            yield
        except Exception as caught:
            error = caught
        with outside_inference_mode():
            if self.any(error is not None)[0]:
                self.fail(error)

    def fail(self, error: Exception | None) -> NoReturn:
        """Raise this rank's error or, if it has none, that of the first rank that has one."""
        kind = next((x for x in _KINDS if isinstance(error, x)), Dl4pyError)
        text = f"rank {self.rank} of {self.size} stopped with {type(error).__name__}: {error}"
        everyones = self.gather(None if error is None else kind(text))
        raise error or next(filter(None, everyones))

    def differing(self, numbers: list[int]) -> list[int]:
        """The positions at which not all ranks have the same number, by one small all-reduce."""
        bounds = torch.tensor([numbers, [-x for x in numbers]], device=self.device)
        with self._in_contact():
            dist.all_reduce(bounds, op=dist.ReduceOp.MAX)
        return [at for at, (most, least) in enumerate(bounds.T.tolist()) if most != -least]

    def start_all_reduce(self, x: Tensor) -> Any:
        """After a `wait` for the result, `x` holds the sum of everyone's."""
        with self._in_contact():
            return dist.all_reduce(x, async_op=True)

    def wait(self, work: Any) -> None:
        with self._in_contact():
            work.wait()

    def broadcast(self, x: Tensor) -> None:
        flat = x.contiguous().view(-1)
        with self._in_contact():
            dist.broadcast(flat.view(torch.uint8), 0)  # gloo lacks some element types
        x.copy_(flat.view(x.shape))

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]  # it may also be a backend that lacks the device
            raise Dl4pyError(
                f"rank {self.rank} of {self.size} lost contact with another process, which has "
                f"probably ended. Start the job again from its last checkpoint ({reason})"
            ) from error


def failing_together(device: torch.device) -> AbstractContextManager[None]:
    """`ProcessGroup.failing_together`, if there are other processes."""
    return ProcessGroup(device).failing_together() if is_distributed() else nullcontext()


def _join(backend: str) -> None:
    # torchrun's store outlives a restart and a destroyed group, and keeps their dead addresses.
    prefix = f"dl4py/{os.getenv('TORCHELASTIC_RESTART_COUNT', '0')}/{next(_JOINS)}"
    try:
        from torch.distributed.rendezvous import rendezvous  # not in every build of PyTorch

        store, rank, size = next(rendezvous("env://"))
        store = dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    except (ImportError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise Dl4pyError(
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but this process cannot join the others "
            f"({reason}). Start it with torchrun, or unset WORLD_SIZE to train alone"
        ) from error
    atexit.register(_leave)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
