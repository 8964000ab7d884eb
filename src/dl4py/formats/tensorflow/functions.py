"""TensorFlow 2's control flow: the ops that take functions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from dl4py import ops
from dl4py.errors import FormatError
from dl4py.formats.tensorflow.dataflow import origins
from dl4py.formats.tensorflow.nodes import Body, Tensor
from dl4py.graph import Value


class Caller(Protocol):
    def call(self, function: Body, arguments: Sequence[Value]) -> list[Value]:
        """Add a function's nodes to the graph that is being built."""

    def truth(self, x: Value) -> Value:
        """A tensor as a condition."""


def _call(caller: Caller, functions: Sequence[Body], *inputs: Value) -> Sequence[Value]:
    return caller.call(functions[0], inputs)


def _if(caller: Caller, branches: Sequence[Body], test: Value, *inputs: Value) -> Sequence[Value]:
    return ops.if_else(caller.truth(test), *(partial(caller.call, x, inputs) for x in branches))


def _case(
    caller: Caller, branches: Sequence[Body], index: Value, *inputs: Value
) -> Sequence[Value]:
    """An index that no branch has picks the last."""
    valid = ops.where(ops.less(index, 0), len(branches), index)

    def among(start: int, stop: int) -> Sequence[Value]:
        if (middle := (start + stop) // 2) == start:
            return caller.call(branches[start], inputs)
        halves = partial(among, start, middle), partial(among, middle, stop)
        return ops.if_else(ops.less(valid, middle), *halves)

    return among(0, len(branches))


def _while(caller: Caller, functions: Sequence[Body], *inputs: Value) -> Sequence[Value]:
    """What the body passes on unchanged, such as weights, is read from outside the loop."""
    condition, step = functions
    if not len(inputs) == len(step.arguments) == len(step.results):
        raise FormatError(f"it has {len(inputs)} variables, and its body {len(step.results)}")
    origin = origins(step, past_controls=True)
    changing = [
        position
        for position, (name, result) in enumerate(zip(step.arguments, step.results, strict=True))
        if not position or origin(result) != Tensor(name)
    ]

    def whole(state: Sequence[Value]) -> list[Value]:
        return [*(dict(enumerate(inputs)) | dict(zip(changing, state, strict=True))).values()]

    def goes_on(*state: Value) -> Value:
        return caller.truth(caller.call(condition, whole(state))[0])

    def advance(*state: Value) -> list[Value]:
        results = caller.call(step, whole(state))
        return [results[position] for position in changing]

    return whole(ops.while_loop(goes_on, advance, [inputs[position] for position in changing]))


class Functional(NamedTuple):
    build: Callable[..., Sequence[Value]]
    functions: tuple[str, ...] = ()
    """The attributes that name its functions."""
    hints: tuple[str, ...] = ()
    """The attributes that change no result."""


CALL = Functional(_call)
FUNCTIONAL = {
    **dict.fromkeys(
        ["PartitionedCall", "StatefulPartitionedCall"],
        Functional(_call, ("f",), ("Tin", "Tout", "config", "config_proto", "executor_type")),
    ),
    **dict.fromkeys(
        ["If", "StatelessIf"],
        Functional(_if, ("then_branch", "else_branch"), ("Tin", "Tout", "output_shapes")),
    ),
    **dict.fromkeys(
        ["Case", "StatelessCase"],
        Functional(_case, ("branches",), ("Tin", "Tout", "output_shapes")),
    ),
    **dict.fromkeys(
        ["While", "StatelessWhile"],
        Functional(_while, ("cond", "body"), ("output_shapes", "parallel_iterations")),
    ),
}
