"""How one of several processes that train together takes part in a run."""

from contextvars import ContextVar
from typing import Protocol

from torch import Tensor


class Replica(Protocol):
    def seed(self, shared: int) -> int:
        """This process's own, so that its examples get dropout masks of their own."""

    def arrive(self, name: str, gradient: Tensor | None) -> None:
        """A variable's gradient is complete, while the backward pass goes on."""


REPLICA: ContextVar[Replica | None] = ContextVar("replica", default=None)


def announce(name: str, gradient: Tensor | None) -> None:
    if replica := REPLICA.get():
        replica.arrive(name, gradient)
