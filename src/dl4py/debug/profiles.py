"""Where a compiled program spends its time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dl4py.display.tables import Table
from dl4py.runtime.table import Listed
from dl4py.runtime.timing import STOPWATCH, StepTime, Stopwatch

_INTERPRETER = "every op, in the interpreter"
_NO_LAYER = "(none: the total loss, packing, the update)"
_SHOWN = 15


class Profile:
    """The programs that ran inside `profile`. Times are in seconds, summed over all their runs."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch

    @property
    def by_kernel(self) -> dict[str, float]:
        """For each kernel with the ops that were fused into it, the slowest first."""
        return self._totals(_kernel_name)

    @property
    def by_layer(self) -> dict[str, float]:
        """For each layer or node of a file, forward and backward. A fused kernel counts for one."""
        return self._totals(lambda step: _layer_name(step) or _NO_LAYER)

    @property
    def in_pytorch(self) -> dict[str, float]:
        """The part of `by_kernel` that dl4py has no kernels for."""
        return self._totals(lambda step: "" if step.tasks else _kernel_name(step))

    def program(self) -> str:
        """Every step of every program, in order, with the mean time of a run of it."""
        lines = []
        for number, timed in enumerate(self._stopwatch.programs.values(), 1):
            rows = [
                (
                    f"{1e3 * seconds / max(calls, 1):.3f}",
                    str(step.tasks or ""),
                    _kernel_name(step),
                    str(step.types[-1]) if step.types else "",
                    _layer_name(step),
                )
                for step, calls, seconds in timed.read()
            ]
            lines += [f"Program {number}, in an arena of {timed.arena_size / 1e6:.1f} MB"]
            lines += [
                *Table(("ms", "Tasks", "Kernel", "Output", "Layer"), rows, ">><<<").lines(),
                "",
            ]
        return "\n".join(lines).rstrip()

    def __str__(self) -> str:
        if not (total := sum(self.by_kernel.values())):
            return "No model has run."
        lines = [f"{1e3 * total:.2f} ms, {sum(self.in_pytorch.values()) / total:.0%} in PyTorch"]
        tables = {"Kernel": self.by_kernel, "Layer": self.by_layer, "In PyTorch": self.in_pytorch}
        for title, times in tables.items():
            entries = [*times.items()]
            if rest := entries[_SHOWN:]:
                entries[_SHOWN:] = [(f"{len(rest)} others", sum(seconds for _, seconds in rest))]
            rows = [(f"{1e3 * seconds:.2f}", f"{seconds / total:.1%}", x) for x, seconds in entries]
            lines += ["", *Table(("ms", "Share", title), rows, ">><").lines()] if rows else []
        return "\n".join(lines)

    def _steps(self) -> Iterator[StepTime]:
        for timed in self._stopwatch.programs.values():
            yield from timed.read()

    def _totals(self, name: Callable[[Listed], str]) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for step, calls, seconds in self._steps():
            if calls and name(step):
                totals[name(step)] += seconds
        if self._stopwatch.interpreted:
            totals[_INTERPRETER] = self._stopwatch.interpreted
        return dict(sorted(totals.items(), key=lambda entry: -entry[1]))


def _kernel_name(step: Listed) -> str:
    kernel = step.kernel if step.tasks else f"PyTorch's {step.kernel}"
    return kernel if step.ops in ("", step.kernel) else f"{kernel}: {step.ops}"


def _layer_name(step: Listed) -> str:
    return step.origin.scope or str(step.origin)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time the kernels of whatever this thread runs inside, be it `output`, `predict` or `fit`.

    Unlike an op listener, it sees the programs as they always run: fused, and with no Python.
    """
    token = STOPWATCH.set(stopwatch := Stopwatch())
    try:
        yield Profile(stopwatch)
    finally:
        STOPWATCH.reset(token)
