"""A plan for the CPU, as a native program that takes and gives tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dl4py.compiler.passes import Objective, compile_function
from dl4py.graph import Function
from dl4py.kernels.assembly import Fault
from dl4py.ops.randomness import RandomStreams
from dl4py.runtime.interpreter import Interpreter, kernel_for
from dl4py.runtime.program import Program
from dl4py.tensors import Variables


class CompiledPlan:
    """The program holds the variables' addresses, so it is compiled again if one is replaced."""

    def __init__(
        self,
        function: Function,
        variables: Variables,
        strides: Sequence[Sequence[int] | None],
        objective: Objective | None = None,
    ) -> None:
        self._function, self._variables = function, variables
        self._strides, self._objective = strides, objective
        self._latest: tuple[int, Program] | None = None

    @property
    def program(self) -> Program:
        variables, latest = self._variables, self._latest
        if not latest or latest[0] != variables.replacements:
            count, kernels = variables.replacements, partial(kernel_for, variables=variables)
            compiled = compile_function(
                self._function, variables, kernels, self._strides, self._objective
            )
            latest = self._latest = count, Program(*compiled)
        return latest[1]

    def __call__(self, *arguments: Tensor, random: RandomStreams) -> list[Any]:
        try:
            return self.program(*arguments, random)
        except Fault:
            feeds = arguments[: len(self._function.parameters)]
            with torch.no_grad():
                Interpreter(self._function, self._variables)(*feeds, random=random)
            raise
