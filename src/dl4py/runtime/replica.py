"""How one of several processes that train together takes part in a run."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Protocol

from torch import Tensor


class Replica(Protocol):
    def seed(self, shared: int) -> int:
        """This process's own, so that its examples get dropout masks of their own."""

    def total(self, losses: Sequence[Tensor], watched: Mapping[str, Tensor]) -> Tensor:
        """This process's part of the loss. From now on it may hook the gradients of `watched`."""


REPLICA: ContextVar[Replica | None] = ContextVar("replica", default=None)
