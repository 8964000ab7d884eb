"""Runs a planned function op by op on PyTorch's kernels, and under its autograd if that is on.

It is the oracle for the compiler, what op listeners watch, and how other devices run a plan.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from dl4py.compiler.autograd import Pullback, Recorded
from dl4py.compiler.simplify.planner import expansion, needed_nodes
from dl4py.errors import Dl4pyError, ShapeError, UnsupportedError, located
from dl4py.graph import (
    Constant,
    Function,
    Macro,
    Node,
    Op,
    Origin,
    RandomState,
    Type,
    Value,
    Variable,
)
from dl4py.graph.macro import NotKnownYet
from dl4py.graph.types import RANDOM_STATE
from dl4py.graph.walks import placeholders
from dl4py.ops.control import ControlFlow
from dl4py.ops.host import HostCall
from dl4py.ops.lists import TensorList
from dl4py.ops.passthrough import Watch
from dl4py.ops.randomness import Random, RandomStreams
from dl4py.ops.record import Primitive
from dl4py.runtime.observing import reporting
from dl4py.tensors import CPU, Variables, to_numpy, to_tensor, type_of

Kernels: TypeAlias = Callable[[Node, Variables], Callable[..., Any]]


class Step(NamedTuple):
    kernel: Callable[..., Any]
    inputs: list[int]
    outputs: list[int]
    freed: list[int]
    """The slots that no later step reads."""
    node: Node | None


class Interpreter:
    def __init__(
        self,
        function: Function,
        variables: Variables,
        observed: bool = False,
        kernels: Kernels | None = None,
    ) -> None:
        self._variables, self._kernels = (
            variables,
            kernels or partial(kernel_for, observed=observed),
        )
        self._initial: list[Any] = [None]  # slot 0 stands for every absent input
        self._slots: dict[Value | None, int] = {None: 0}
        self._loads: list[tuple[int, str]] = []
        self._random_slots: list[int] = []
        self.steps: list[Step] = []

        parameters = function.parameter_values
        results = function.result_values
        self._slots |= {value: self._new_slot() for value in parameters}
        for node in needed_nodes(function.graph, results, given=self._slots):
            self._add(node)
        self._results = [self._slots[value] for value in results]

        alive = {0, *self._results}
        for step in reversed(self.steps):
            step.freed.extend({*step.inputs, *step.outputs} - alive)
            alive.update(step.freed)

    def __call__(self, *arguments: Any, random: RandomStreams | None = None) -> list[Tensor]:
        slots = self._initial.copy()
        slots[1 : len(arguments) + 1] = arguments
        for slot, name in self._loads:
            slots[slot] = self._variables[name]
        for slot in self._random_slots:
            slots[slot] = random
        node = None
        try:
            for kernel, inputs, outputs, freed, node in self.steps:  # noqa: B007
                result = kernel(*[slots[slot] for slot in inputs])
                if type(result) is tuple:
                    for slot, tensor in zip(outputs, result, strict=True):
                        slots[slot] = tensor
                else:
                    slots[outputs[0]] = result
                for slot in freed:
                    slots[slot] = None
        except Exception as error:
            if node is None:
                raise
            raise explained(
                error, node.op, node.origin, [slots[slot] for slot in inputs]
            ) from error.__cause__
        return [slots[slot] for slot in self._results]

    def stored(self) -> list[Tensor]:
        """The variables that it reads, outside any body."""
        return self._variables.several(name for _, name in self._loads)

    def _new_slot(self, content: Any = None) -> int:
        self._initial.append(content)
        return len(self._initial) - 1

    def _add(self, node: Node) -> None:
        outputs = [self._new_slot() for _ in node.outputs]
        self._slots.update(zip(node.outputs, outputs, strict=True))
        match node.op:
            case Constant(array):
                self._initial[-1] = to_tensor(array, array.dtype.name, self._variables.device)
            case Variable(name):
                self._loads.append((outputs[0], name))
            case RandomState():
                self._random_slots += outputs
            case op:
                inputs = [
                    self._integers(x) if x and position in op.integer_inputs else self._slots[x]
                    for position, x in enumerate(node.inputs)
                ]
                kernel = self._kernels(node, self._variables)
                self.steps.append(Step(kernel, inputs, outputs, [], node))

    def _integers(self, value: Value) -> int:
        """A slot with `value` as Python integers. Only one that is not constant costs a step."""
        if isinstance(constant := value.producer.op, Constant):
            return self._new_slot(constant.array.tolist())
        slot = self._new_slot()
        self.steps.append(Step(torch.Tensor.tolist, [self._slots[value]], [slot], [], None))
        return slot


def kernel_for(
    node: Node, variables: Variables, observed: bool = False, kernels: Kernels | None = None
) -> Callable[..., Any]:
    """The nodes in its bodies may take theirs from other `kernels`."""
    op = node.op
    kernel = MacroKernel(op, str(variables.device)) if isinstance(op, Macro) else op.run
    if isinstance(op, ControlFlow | Recorded):
        kernel = partial(op.run, *(Interpreter(x, variables, observed, kernels) for x in op.bodies))
    elif variables.device != CPU and _takes_no_floats(node):
        kernel = partial(_with_cpu_fallback, kernel, variables.device)
    if observed and not isinstance(op, Watch):
        return reporting(kernel, node, variables.device)
    return kernel


def explained(error: Exception, op: Op, origin: Origin, inputs: Sequence[Any]) -> Exception:
    """What to raise for the error of a node's kernel: with its origin, and in our own words."""
    if isinstance(op, Recorded | Pullback):  # the nodes inside have said it
        return error
    error.add_note(f"while running {op.label} of {origin or 'the graph'}")
    try:
        with located(origin):
            if not isinstance(error, Dl4pyError):
                _check_types(op, inputs)
                _check_support(op, inputs, error)
            raise error
    except Exception as better:
        return better


def _takes_no_floats(node: Node) -> bool:
    types = [x.type for x in node.inputs if x]
    is_plain = isinstance(node.op, Primitive) and not isinstance(node.op, Random | HostCall)
    return is_plain and not any(x.is_float or x.is_list for x in types)


def _with_cpu_fallback(kernel: Callable[..., Any], device: torch.device, *inputs: Any) -> Any:
    """CUDA has no matmul or convolution of integers, and few kernels for wide unsigned ones."""
    try:
        return kernel(*inputs)
    except RuntimeError:
        result = kernel(*(x.cpu() if isinstance(x, Tensor) else x for x in inputs))
    return tuple(x.to(device) for x in result) if type(result) is tuple else result.to(device)


def _check_types(op: Op, inputs: Sequence[Any]) -> None:
    """Raise the clash, if one that only the data could show is why a kernel failed."""
    if isinstance(op, Primitive) and not isinstance(op, ControlFlow | Random):
        types = [
            type_of(x) if isinstance(x, Tensor) else None if x is None else Type.of(np.array(x))
            for x in inputs
        ]
        try:
            op.infer(*types)
        except ShapeError as clash:
            raise ShapeError(f"{clash}, in {op.label}") from None


def _check_support(op: Op, inputs: Sequence[Any], error: Exception) -> None:
    """PyTorch's kernels leave out some element types, and some refuse empty arrays."""
    if isinstance(op, Primitive) and not isinstance(op, HostCall):
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        call = f"{op.label}({', '.join(str(type_of(x).without_values()) for x in tensors)})"
        if isinstance(error, NotImplementedError):
            raise UnsupportedError(f"{call} is not supported. Cast to another type") from error
        if isinstance(error, RuntimeError) and not all(x.numel() for x in tensors):
            raise ShapeError(f"{call} cannot take an empty array") from error


class MacroKernel:
    """Runs a macro that no plan expanded, by planning it for the tensors that arrive."""

    def __init__(self, macro: Macro, device: str) -> None:
        self._program = lru_cache(8)(partial(_expanded, macro, Variables(device)))
        self._literal: frozenset[int] = frozenset()
        """The inputs whose elements the macro has asked for."""

    def __call__(self, *inputs: Tensor | RandomStreams | None) -> tuple[Tensor, ...]:
        literal = self._literal
        key = tuple(_described(x, position in literal) for position, x in enumerate(inputs))
        try:
            program = self._program(key)
        except NotKnownYet as missing:
            nodes = needed_nodes(missing.value.graph, [missing.value])
            sources = {int(x.name) for x in placeholders(nodes)}
            if sources <= literal:
                raise
            self._literal = literal | sources
            return self(*inputs)
        return tuple(program(*(x for x in inputs if x is not None)))


def _described(x: object, literal: bool) -> tuple[Type | None, bytes | None]:
    if isinstance(x, Tensor):
        return type_of(x), to_numpy(x).tobytes() if literal else None
    if isinstance(x, TensorList):
        return x.type, None
    return RANDOM_STATE if x else None, None


def _expanded(
    macro: Macro, variables: Variables, inputs: tuple[tuple[Type | None, bytes | None], ...]
) -> Interpreter:
    operands = [
        type if type is None or data is None else np.ndarray(type.sizes, type.dtype, data)
        for type, data in inputs
    ]
    return Interpreter(expansion(macro, operands), variables)
