"""Finds the first op of an imported model that leaves its framework's numbers."""

from __future__ import annotations

import os
import sys
from typing import Literal

import numpy as np

from dl4py.debug.recordings import Recording
from dl4py.display.text import printable
from dl4py.errors import DataError, ValidationError, unknown_name
from dl4py.graph import Type
from dl4py.ops.record import Array
from dl4py.runtime import OpExecution, OpListener


class ImportDebugListener(OpListener):
    """Compares each op's outputs with the arrays in `folder`, where it has them.

    Output i of a node is in `<node name>__<i>.npy`. A node also goes by its first output's name,
    and a network's layer by its own.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        check_shapes_only: bool = False,
        eps: float = 1e-5,
        on_failure: Literal["exception", "log"] = "exception",
        log_pass: bool = False,
        isolate: bool = False,
    ) -> None:
        """Floats may differ by `eps` times the recorded array's largest magnitude, or by `eps`.

        With `isolate`, each op gets the recorded inputs in place of ours, so that only a wrong op
        fails, and not those after it or after a slow drift.
        """
        if on_failure.lower() not in ("exception", "log"):
            raise unknown_name("choice for on_failure", on_failure, ["exception", "log"])
        self._recording, self._raises = Recording(folder), on_failure.lower() == "exception"
        self._shapes_only, self._eps = check_shapes_only, eps
        self._log_pass, self._isolate = log_pass, isolate
        self.failures: dict[str, str] = {}
        """The report for each tensor that differed, in the order of their ops."""
        self.compared: int = 0
        """How many tensors had a recording."""

    def feeds(self, inputs: list[str]) -> dict[str, Array]:
        """Those of a model's `inputs` that lie in `__placeholders/<name>__0.npy`."""
        return self._recording.feeds(inputs)

    def after_op(self, execution: OpExecution) -> None:
        outputs = zip(execution._positions, execution.output_names, strict=True)
        for index, (position, name) in enumerate(outputs):
            if (expected := self._recorded(execution, position, name)) is None:
                continue
            self.compared += 1
            actual = execution.outputs[index]
            if problem := self._difference(actual, expected):
                self.failures[name] = report = _report(execution, name, problem)
                if self._raises:
                    raise ValidationError(report)
                print(f"{printable(execution.origin)}: {report}")
            elif self._log_pass:
                print(f"{printable(execution.origin)}: {name!r} agrees")
            if self._isolate:
                execution._replace_output(position, expected)

    def after_run(self) -> None:
        if not self.compared and sys.exception() is None:
            raise DataError(
                f"{self._recording.folder} holds no array for any op that ran. Expected files "
                "named <node name>__<output index>.npy"
            )

    def _recorded(self, execution: OpExecution, position: int, name: str) -> Array | None:
        keys = [(execution.name, position), (name, 0)]
        if (origin := execution._node.origin).kind == "node" and origin.op == execution.op:
            keys.append((origin.name, position))
        return next((x for key in keys if (x := self._recording.read(*key)) is not None), None)

    def _difference(self, actual: Array, expected: Array) -> str | None:
        if actual.shape != expected.shape:
            return f"expected {Type.of(expected)}, found {Type.of(actual)}"
        if self._shapes_only:
            return None
        ours, theirs = actual.astype(float), expected.astype(float)
        allowed = self._eps * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        wrong = ~np.isclose(ours, theirs, 0, allowed, equal_nan=True)
        if not (wrong := wrong if "float" in actual.dtype.name else actual != expected).any():
            return None
        errors = np.zeros(wrong.shape)
        np.subtract(ours, theirs, out=errors, where=wrong)
        worst = [int(i) for i in np.unravel_index(np.argmax(np.abs(errors)), errors.shape)]
        return (
            f"{wrong.sum()} of {wrong.size} elements differ, by up to {abs(errors[*worst]):.3g} "
            f"at {worst}: expected {expected[*worst]!s}, found {actual[*worst]!s}"
        )


def _report(execution: OpExecution, name: str, problem: str) -> str:
    def typed(names: list[str], arrays: list[Array]) -> str:
        return ", ".join(f"{printable(x)} {Type.of(y)}" for x, y in zip(names, arrays, strict=True))

    attributes = ", ".join(f"{key}={value}" for key, value in execution.arguments.items())
    return (
        f"{name!r} differs from the recording\n"
        f"  op       {printable(execution.op)}({printable(attributes)})\n"
        f"  inputs   {typed(execution.input_names, execution.inputs)}\n"
        f"  outputs  {typed(execution.output_names, execution.outputs)}\n"
        f"  error    {problem}"
    )
