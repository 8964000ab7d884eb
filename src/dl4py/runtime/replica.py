"""How one of several processes that train together takes part in a run."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Protocol

from torch import Tensor


class Replica(Protocol):
    def seed(self, shared: int) -> int:
        """This process's own, so that its examples get dropout masks of their own."""

    def watch(self, trainable: Mapping[str, Tensor]) -> None:
        """It may hook their gradients, which are about to be computed."""


REPLICA: ContextVar[Replica | None] = ContextVar("replica", default=None)
