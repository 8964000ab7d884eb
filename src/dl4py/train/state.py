"""All that training adds to a model's parameters. With those, it resumes a run to the same bits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from dl4py.forking import new_lock
from dl4py.train.position import Position
from dl4py.train.schedules import Clock


class StateLock:
    """Keeps other threads from reading a model in the middle of an update.

    The loop holds `mutex` only while it writes parameters and state: never while it reads data,
    computes gradients or calls a listener. So any of these may wait for a thread that saves.
    """

    def __init__(self) -> None:
        self.mutex = new_lock()
        self.settle: Callable[[], None] | None = None
        """Set by a loop whose counters trail its updates, to bring them level."""

    @contextmanager
    def whole_step(self) -> Iterator[None]:
        """Inside, the model stays as one step has left it."""
        with self.mutex:
            if self.settle:
                self.settle()
            yield

    def __reduce__(self) -> tuple[Any, ...]:
        return StateLock, ()


@dataclass(eq=False)
class TrainingState:
    """A copy or a pickle of it shares nothing with it."""

    seed: int
    clock: Clock = field(default_factory=Clock)
    updater: dict[str, tuple[Tensor, ...]] = field(default_factory=dict)
    """The optimizer's state by variable, shaped like it. One that is missing is in its initial
    state. To change it, assign another dict."""
    position: Position = field(default_factory=Position)
    stop_requested: bool = False
    is_replicated: bool = False
    """Other ranks have trained the same model."""
    files: set[int] = field(default_factory=set)
    """The fingerprints of the file that the model was loaded from, and of its checkpoints since."""
    lock: StateLock = field(default_factory=StateLock)

    def __post_init__(self) -> None:
        self.seed %= 2**64  # Java's seeds are signed

    def __getstate__(self) -> dict[str, Any]:
        # A pickled view would carry its whole block along, and come back detached from it.
        updater = {name: tuple(x.clone() for x in parts) for name, parts in self.updater.items()}
        own = {"updater": updater, "position": copy(self.position), "files": set(self.files)}
        return vars(self) | own | {"lock": StateLock()}
