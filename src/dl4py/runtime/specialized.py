"""Recurrent layers where the compiler has left off: under autograd, or after unknown sizes.

Each is compiled for the shapes that arrive, and called from Python.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dl4py.compiler.autograd import Recorded
from dl4py.compiler.native import is_dense_tensor
from dl4py.compiler.passes import compile_function, forward_and_backward
from dl4py.compiler.patterns import is_kept_whole
from dl4py.compiler.simplify.planner import plan
from dl4py.errors import Dl4pyError
from dl4py.graph import Function, Graph, Node, Op, Type
from dl4py.graph.types import RANDOM_STATE
from dl4py.kernels.assembly import Fault
from dl4py.ops.control import Scan
from dl4py.ops.recurrent import LSTM
from dl4py.runtime.interpreter import kernel_for
from dl4py.runtime.program import Program
from dl4py.tensors import Variables, type_of

_CACHED_SHAPES = 16


def callout_for(node: Node, variables: Variables) -> Callable[..., Any]:
    """What a compiled plan calls for a node, and so for those in its bodies."""
    op, plain = node.op, kernel_for(node, variables, kernels=callout_for)
    if isinstance(op, LSTM) and is_kept_whole(op, node.inputs):
        return _Specialized(op, variables, plain)
    if isinstance(op, Scan) and not any(
        x and (x.type.is_list or x.type == RANDOM_STATE) for x in node.inputs
    ):
        return _Specialized(op, variables, plain) if _has_floats_of_32_bits(node) else plain
    return plain


def _has_floats_of_32_bits(node: Node) -> bool:
    return {x.dtype for x in (*node.inputs, *node.outputs) if x and x.type.is_float} == {"float32"}


class _Programs(NamedTuple):
    forward: Program
    """It gives the op's outputs, and then what `backward` reads."""
    outputs: int
    backward: Program | None = None


class _Specialized:
    def __init__(self, op: Op, variables: Variables, plain: Callable[..., Any]) -> None:
        self._programs = lru_cache(_CACHED_SHAPES)(partial(_compiled, op, variables))
        self._plain = plain

    def __call__(self, *inputs: Tensor | None) -> Any:
        types = tuple(x if x is None else type_of(x) for x in inputs)
        tensors = [x for x in inputs if x is not None]
        trainable = tuple(
            n for n, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()
        )
        try:
            if programs := self._programs(types, trainable):
                if trainable:
                    return _Differentiated.apply(programs, *tensors)
                return tuple(_run(programs.forward, tensors))
        except Fault:
            pass  # the plain kernel says what is wrong
        return self._plain(*inputs)


def _compiled(
    op: Op, variables: Variables, types: Sequence[Type | None], trainable: Sequence[int]
) -> _Programs | None:
    def program(function: Function) -> Program:
        return Program(
            *compile_function(function, variables, partial(callout_for, variables=variables))[:-1]
        )

    graph = Graph()
    inputs = [graph.placeholder(str(n), x) if x else None for n, x in enumerate(types)]
    feeds = {x.name: x.type for x in inputs if x}
    try:
        results = [x.name for x in graph.apply(op, *inputs)]
        function = plan(graph, feeds, results, training=False, is_body=True, compiling=True)
    except Dl4pyError:
        return None
    if not all(map(is_dense_tensor, (*function.parameter_values, *function.result_values))):
        return None
    if not trainable:
        return _Programs(program(function), len(results))
    forward, backward = forward_and_backward(function, {}, trainable, range(len(results)))
    if any(isinstance(node.op, Recorded) for node in forward.graph.nodes):
        return None
    return _Programs(program(forward), len(results), program(backward))


def _run(program: Program, arguments: Sequence[Tensor]) -> list[Any]:
    with torch.no_grad():
        return program(*(x.detach().contiguous() for x in arguments), None)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, programs: _Programs, *inputs: Tensor) -> tuple[Tensor, ...]:
        found = _run(programs.forward, inputs)
        ctx.program, ctx.kept = programs.backward, found[programs.outputs :]
        return tuple(found[: programs.outputs])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        found = iter(_run(ctx.program, [*ctx.kept, *gradients]))
        return tuple(next(found) if is_wanted else None for is_wanted in ctx.needs_input_grad)
