"""A plan for the CPU, as a native program that takes and gives tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dl4py.compiler.passes import Objective, compile_function
from dl4py.graph import Function
from dl4py.kernels.assembly import Fault
from dl4py.ops.randomness import RandomStreams
from dl4py.runtime.interpreter import Interpreter
from dl4py.runtime.program import Program
from dl4py.runtime.specialized import callout_for
from dl4py.tensors import Variables


class CompiledPlan:
    """Keeps the program alone, so that a model can afford one for each of many shapes.

    That holds the variables' addresses, and so is compiled again if one of them is replaced.
    """

    def __init__(
        self,
        simplified: Callable[[bool], Function],
        variables: Variables,
        strides: Sequence[Sequence[int] | None],
        objective: Objective | None = None,
    ) -> None:
        """`simplified` is told whether its plan is for the compiler."""
        self._simplified, self._variables = simplified, variables
        self._strides, self._objective = strides, objective
        self._latest = self._compiled()

    @property
    def footprint(self) -> int:
        return self._latest[1].footprint

    def __call__(self, *arguments: Tensor, random: RandomStreams) -> list[Any]:
        replacements, program, streams = self._latest
        if replacements != self._variables.replacements:
            _, program, streams = self._latest = self._compiled()
        keys = [torch.from_numpy(random.keys(streams).view("float32"))] if streams else []
        try:
            if not program.table.callouts:
                return program(*arguments, random, *keys)
            with torch.no_grad():
                return program(*arguments, random, *keys)
        except Fault:
            feeds = arguments[: len(self._strides)]
            Interpreter(self._simplified(False), self._variables)(*feeds, random=random.restarted())
            raise

    def _compiled(self) -> tuple[int, Program, Mapping[str, str]]:
        function, variables = self._simplified(True), self._variables
        replacements, kernels = variables.replacements, partial(callout_for, variables=variables)
        compiled = compile_function(function, variables, kernels, self._strides, self._objective)
        return replacements, Program(*compiled[:-1]), compiled.streams
