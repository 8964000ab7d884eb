"""Finds where a NaN or an infinity came from, by running its batch again op by op."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dl4py.runtime import Gradients, OpExecution, OpListener, observed_by, to_numpy


def describe(name: str, array: NDArray[Any], *, allow_infinity: bool = False) -> str | None:
    """The first element that is not finite, if there is one."""
    if not (bad := np.isnan(array) if allow_infinity else ~np.isfinite(array)).any():
        return None
    position = np.argwhere(bad)[0].tolist()
    return f"{array[*position]} in {name}{position or ''} ({bad.sum()} of {bad.size} elements)"


def first_cause(steps: Iterator[Gradients]) -> str | None:
    """What spoils the next of `steps`. None if it is sound."""
    tracer = _Tracer()
    with observed_by([tracer]):
        found = next(steps)
    if not found.loss.isfinite():
        return tracer.latest
    if gradient := _first(found.gradients):
        return f"The gradients have {gradient}. {tracer.backward or ''}".strip()
    if statistic := _first(found.updates):
        return f"The running statistics would have {statistic}. {tracer.latest or ''}".strip()
    return None


def _first(tensors: dict[str, Tensor]) -> str | None:
    return next(filter(None, (describe(name, to_numpy(x)) for name, x in tensors.items())), None)


class _Tracer(OpListener):
    """Passes causes on from op to op, so that a harmless infinity, as in a mask, gets no blame."""

    def __init__(self) -> None:
        self.latest: str | None = None
        """The cause of the last value that was not finite."""
        self.backward: str | None = None
        self._causes: dict[str, str] = {}
        self._derivatives: set[Any] = set()

    def after_op(self, execution: OpExecution) -> None:
        op = " of ".join(filter(None, [f"op {execution.op}", execution.origin]))
        # A value that a later op hides, as tanh hides an infinity, can still spoil the gradients.
        blame = f"It came from the derivative of {op}. {self._inherited(execution, op) or ''}"
        self._follow_backward(execution, blame.strip())
        for name, array in zip(execution.output_names, execution.outputs, strict=True):
            self._causes.pop(name, None)  # a loop makes it again
            if made := describe(name, array):
                inherited = self._inherited(execution, op, only_nan=bool(np.isnan(array).any()))
                self.latest = self._causes[name] = (
                    inherited or f"It first appeared when {op} gave {made} from finite inputs."
                )

    def _inherited(self, execution: OpExecution, op: str, *, only_nan: bool = False) -> str | None:
        inputs = list(zip(execution.input_names, execution.inputs, strict=True))
        for allow_infinity in only_nan, False:
            for name, array in inputs:
                if given := describe(name, array, allow_infinity=allow_infinity):
                    return self._causes.get(name, f"It first appeared as {given}, given to {op}.")
        return None

    def _follow_backward(self, execution: OpExecution, blame: str) -> None:
        """The steps of the backward pass that no earlier op has claimed are this one's."""
        pending = [x.grad_fn for x in execution._outputs if isinstance(x, Tensor)]
        while pending:
            if (derivative := pending.pop()) and derivative not in self._derivatives:
                self._derivatives.add(derivative)
                derivative.register_hook(partial(self._differentiated, blame))
                pending += [earlier for earlier, _ in derivative.next_functions]

    def _differentiated(
        self, blame: str, gradients: Sequence[Tensor | None], given: object
    ) -> None:
        if not self.backward and any(x is not None and not x.isfinite().all() for x in gradients):
            self.backward = blame
