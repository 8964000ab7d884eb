"""Listeners that look at what each op takes and gives."""

from collections.abc import Sequence
from typing import TextIO

from dl4py.display.text import printable
from dl4py.errors import ValidationError
from dl4py.graph import Type
from dl4py.ops.record import Array
from dl4py.runtime import OpExecution, OpListener
from dl4py.train.nonfinite import describe


class ExecDebuggingListener(OpListener):
    """Prints each op and its inputs before it runs, so that the last one shows what failed."""

    def __init__(self, file: TextIO | None = None, *, values: bool = False) -> None:
        """`values` prints the elements too, in place of their range."""
        self._file, self._values = file, values

    def before_op(self, execution: OpExecution) -> None:
        arguments = ", ".join(f"{key}={value}" for key, value in execution.arguments.items())
        print(printable(f"{execution.op}({arguments})  # {execution.origin}"), file=self._file)
        self._print("in ", execution.input_names, execution.inputs)

    def after_op(self, execution: OpExecution) -> None:
        self._print("out", execution.output_names, execution.outputs)

    def _print(self, role: str, names: Sequence[str], arrays: Sequence[Array]) -> None:
        for name, array in zip(names, arrays, strict=True):
            brief = array.size > 1 and not self._values
            content = f"from {array.min()} to {array.max()}" if brief else array
            print(
                f"  {role} {printable(name)}: {Type.of(array)} {content}",
                file=self._file,
                flush=True,
            )


class NonFiniteListener(OpListener):
    """Raises a ValidationError at the first op that gives NaN or infinity."""

    def __init__(self, *, allow_infinity: bool = False) -> None:
        """Some graphs make infinities on purpose, as attention masks do."""
        self._allow_infinity = allow_infinity

    def after_op(self, execution: OpExecution) -> None:
        if found := self._first(execution.output_names, execution.outputs):
            given = self._first(execution.input_names, execution.inputs)
            cause = f"It was given {given}" if given else "Its inputs have no such element"
            raise ValidationError(f"op {execution.op} gave {found}. {cause}")

    def _first(self, names: Sequence[str], arrays: Sequence[Array]) -> str | None:
        for name, array in zip(names, arrays, strict=True):
            if found := describe(name, array, allow_infinity=self._allow_infinity):
                return found
        return None
