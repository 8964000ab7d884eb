"""Structured control flow: branches, loops, and the choice between training and inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import ShapeError, UnsupportedError
from dl4py.graph import Dim, Function, Graph, Op, Type, Value, trace
from dl4py.graph.retyping import MAX_TURNS, retyping
from dl4py.graph.types import unify
from dl4py.ops.elementwise import cast, less, tanh
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct

Builder: TypeAlias = Callable[..., Sequence[Value]]
Body: TypeAlias = Callable[..., Sequence[Tensor]]
Planner: TypeAlias = Callable[[Function, Sequence[Type]], Function]


@dataclass(frozen=True)
class ByMode(Op):
    """Its first input in training and its second in inference. The planner drops the other."""

    def infer(self, training: Type, inference: Type) -> Type:
        if inference.admits(training.dims):
            return inference.without_values()
        return inference.widened(training)


class ControlFlow(Primitive):
    """An op with subgraphs. Its `run` takes them, ready to call, ahead of its inputs."""

    bodies: tuple[Function, ...]

    def planned(self, plan: Planner, operands: Sequence[Type]) -> Self:
        """With bodies that are made for these operands, of which they take the last."""
        start = len(operands) - len(self.bodies[0].parameters)
        return replace(self, bodies=tuple(plan(body, operands[start:]) for body in self.bodies))

    def _planned_loop(self, plan: Planner, state: Sequence[Type], rest: Sequence[Type]) -> Self:
        bodies = _settled(lambda types: [plan(x, [*types, *rest]) for x in self.bodies], state)
        return replace(self, bodies=tuple(bodies))

    def stacks(
        self, steps: Sequence[Sequence[Tensor]], states: int, device: torch.device
    ) -> tuple[Tensor, ...]:
        """What a loop's steps gave after their state, each along a new first axis."""
        if steps:
            return tuple(map(_stack, zip(*steps, strict=True)))
        return tuple(_no_steps(type, device) for type in self.bodies[-1].result_types[states:])


class If(ControlFlow):
    """(condition, *captures) → the results of one of two bodies."""

    def infer(self, condition: Type, *captures: Type) -> tuple[Type, ...]:
        _check_condition(condition)
        then, otherwise = (body.result_types for body in self.bodies)
        if len(then) != len(otherwise):
            raise ShapeError(f"the branches give {len(then)} and {len(otherwise)} results")
        return tuple(map(Type.widened, then, otherwise))

    def run(self, then: Body, otherwise: Body, condition: Tensor, *captures: Tensor) -> Any:
        return tuple(then(*captures) if condition else otherwise(*captures))

    def reference(self, condition: Array, x: Array) -> tuple[Array]:
        return (np.tanh(x) if condition else x * x,)

    @classmethod
    def samples(cls) -> Samples:
        def build(condition: Value, x: Value) -> Sequence[Value]:
            return if_else(condition, lambda: [tanh(x)], lambda: [x * x])

        for condition in True, False:
            yield _sample(build, condition, distinct(2, 3))


class While(ControlFlow):
    """(*state, *captures) → state. The bodies are the condition and the step."""

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        condition, step = self.bodies
        _check_condition(*condition.result_types)
        return step.parameter_types[: len(step.results)]

    def planned(self, plan: Planner, operands: Sequence[Type]) -> Self:
        count = len(self.bodies[1].results)
        return self._planned_loop(plan, operands[:count], operands[count:])

    def run(self, condition: Body, step: Body, *operands: Tensor) -> tuple[Tensor, ...]:
        count = len(self.bodies[1].results)
        state, captures = operands[:count], operands[count:]
        while condition(*state, *captures)[0]:
            state = tuple(step(*state, *captures))
        return state

    def reference(self, start: Array, x: Array, factor: Array) -> tuple[Array, Array]:
        return np.maximum(start, 3), x * factor ** max(3 - start, 0)

    @classmethod
    def samples(cls) -> Samples:
        def build(start: Value, x: Value, factor: Value) -> Sequence[Value]:
            return while_loop(lambda i, _: less(i, 3), lambda i, y: [i + 1, y * factor], [start, x])

        for start in 0, 5:
            yield _sample(build, start, distinct(2, 3), distinct(3))


class Unfold(ControlFlow):
    """A While whose step gives outputs after the state: → (*state, *stacked outputs)."""

    states: int
    data_decides_sizes = True

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        condition, step = self.bodies
        _check_condition(*condition.result_types)
        stacked = (_stacked(type, None) for type in step.result_types[self.states :])
        return (*step.parameter_types[: self.states], *stacked)

    def planned(self, plan: Planner, operands: Sequence[Type]) -> Self:
        return self._planned_loop(plan, operands[: self.states], operands[self.states :])

    def run(self, condition: Body, step: Body, *operands: Tensor) -> tuple[Tensor, ...]:
        state, captures = operands[: self.states], operands[self.states :]
        outputs = []
        while condition(*state, *captures)[0]:
            results = tuple(step(*state, *captures))
            state = results[: self.states]
            outputs.append(results[self.states :])
        return (*state, *self.stacks(outputs, self.states, state[0].device))

    def reference(self, start: Array, x: Array) -> tuple[Array, Array]:
        return np.maximum(start, 3), np.multiply.outer(np.arange(int(start), 3), x)

    @classmethod
    def samples(cls) -> Samples:
        def build(start: Value, x: Value) -> Sequence[Value]:
            return unfold(lambda i: less(i, 3), lambda i: [i + 1, x * cast(i, x.dtype)], [start])

        for start in 1, 5:
            yield _sample(build, start, distinct(4, 3))


class Scan(ControlFlow):
    """(*state, *sequences, *captures) → (*state, *stacked outputs), along the first axis."""

    states: int
    sequences: int

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        [step], steps = self.bodies, None
        for sequence in operands[self.states : self.states + self.sequences]:
            steps = unify(steps, sequence.dims[0] if sequence.dims else None, "the lengths")
        stacked = (_stacked(type, steps) for type in step.result_types[self.states :])
        return (*step.parameter_types[: self.states], *stacked)

    def planned(self, plan: Planner, operands: Sequence[Type]) -> Self:
        state, rest = operands[: self.states], operands[self.states :]
        items = map(_item, rest[: self.sequences])
        return self._planned_loop(plan, state, [*items, *rest[self.sequences :]])

    def run(self, step: Body, *operands: Tensor) -> tuple[Tensor, ...]:
        state, rest = operands[: self.states], operands[self.states :]
        sequences, captures = rest[: self.sequences], rest[self.sequences :]
        outputs = []
        for items in zip(*(sequence.unbind() for sequence in sequences), strict=True):
            results = tuple(step(*state, *items, *captures))
            state = results[: self.states]
            outputs.append(results[self.states :])
        return (*state, *self.stacks(outputs, self.states, sequences[0].device))

    def reference(self, start: Array, xs: Array, factor: Array) -> tuple[Array, Array]:
        sums = start + np.cumsum(xs, axis=0)
        return sums[-1], sums * factor

    @classmethod
    def samples(cls) -> Samples:
        def build(start: Value, xs: Value, factor: Value) -> Sequence[Value]:
            return scan(lambda sum, x: [sum + x, (sum + x) * factor], [start], [xs])

        yield _sample(build, distinct(2, 3), distinct(5, 2, 3), distinct(3))


class Backward(ControlFlow):
    """(*output gradients, *inputs, *captures) → the gradients of the body's `count` inputs."""

    count: int

    has_true_gradient = False  # a second derivative needs one of every kernel in the body

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        results = self.bodies[0].result_types
        for x in operands[len(results) :][: self.count]:
            if not x.is_float:
                raise ShapeError(f"only floats have a gradient, found {x}")
        for gradient, result in zip(operands, results, strict=False):
            if gradient.dtype != result.dtype or not result.admits(gradient.dims):
                raise ShapeError(f"expected a gradient like the output {result}, found {gradient}")
        return tuple(x.without_values() for x in operands[len(results) :][: self.count])

    def run(self, body: Body, *operands: Tensor) -> tuple[Tensor, ...]:
        start = len(self.bodies[0].results)
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in operands):
            raise UnsupportedError("a backward op has no gradient of its own")
        inputs = [x.detach().requires_grad_() for x in operands[start : start + self.count]]
        with torch.enable_grad():
            outputs = body(*inputs, *operands[start + self.count :])
        for gradient, output in zip(operands, outputs, strict=False):
            if gradient.shape != output.shape:  # the data decided the output's sizes
                shapes = [*output.shape], [*gradient.shape]
                raise ShapeError("expected a gradient of the shape {}, found {}".format(*shapes))
        live = [i for i, output in enumerate(outputs) if output.requires_grad]
        if not live:
            return tuple(map(torch.zeros_like, inputs))
        ends, gradients = [outputs[i] for i in live], [operands[i] for i in live]
        return torch.autograd.grad(ends, inputs, gradients, materialize_grads=True)

    def reference(self, gradient: Array, x: Array, factor: Array) -> tuple[Array]:
        return (gradient * factor / np.cosh(x) ** 2,)

    @classmethod
    def samples(cls) -> Samples:
        def build(gradient: Value, x: Value, factor: Value) -> Sequence[Value]:
            return backward(lambda x: [tanh(x) * factor], [x], [gradient])

        yield _sample(build, distinct(2, 3) + 1, distinct(2, 3), distinct(3))


def backward(
    function: Builder, inputs: Sequence[Value], gradients: Sequence[Value]
) -> tuple[Value, ...]:
    """The gradients of `inputs`, given those of the results of `function(*inputs)`."""
    bodies, captures = trace(inputs[0].graph.active, [function], [x.type for x in inputs])
    if len(gradients) != (count := len(bodies[0].results)):
        raise ShapeError(f"expected gradients for {count} outputs, found {len(gradients)}")
    return Backward(tuple(bodies), len(inputs)).outputs(*gradients, *inputs, *captures)


def by_mode(training: Value, inference: Value) -> Value:
    """One value in training, and another in inference."""
    return inference if inference.graph.active.inference_only else ByMode()(training, inference)


def if_else(condition: Value, then: Builder, otherwise: Builder) -> tuple[Value, ...]:
    """The values that `then` or `otherwise` builds. Only the chosen branch runs."""
    bodies, captures = trace(condition.graph.active, [then, otherwise], [])
    return If(tuple(bodies)).outputs(condition, *captures)


def while_loop(
    condition: Callable[..., Value], step: Builder, state: Sequence[Value]
) -> tuple[Value, ...]:
    """The state, after `step` has been applied for as long as `condition` holds."""
    bodies, captures = _trace_loop([lambda *values: [condition(*values)], step], state, [])
    if (count := len(bodies[1].results)) > len(state):
        raise ShapeError(f"the loop has {len(state)} variables; its body gives {count}")
    return While(tuple(bodies)).outputs(*state, *captures)


def unfold(
    condition: Callable[..., Value], step: Builder, state: Sequence[Value]
) -> tuple[Value, ...]:
    """Like `while_loop`, but what `step` gives after the next state is stacked."""
    bodies, captures = _trace_loop([lambda *values: [condition(*values)], step], state, [])
    return Unfold(tuple(bodies), len(state)).outputs(*state, *captures)


def scan(step: Builder, state: Sequence[Value], sequences: Sequence[Value]) -> tuple[Value, ...]:
    """Loop over the first axis. `step(*state, *items)` gives the next state, then any outputs."""
    items = [_item(x.type) for x in sequences]
    bodies, captures = _trace_loop([step], state, items, sequences[0].graph)
    return Scan(tuple(bodies), len(state), len(sequences)).outputs(*state, *sequences, *captures)


def _trace_loop(
    builders: list[Builder], state: Sequence[Value], items: list[Type], graph: Graph | None = None
) -> tuple[list[Function], list[Value]]:
    """Builds the bodies twice at most, unless what a builder adds depends on the sizes it sees."""
    types = [value.type.without_values() for value in state]
    while True:
        bodies, captures = trace((graph or state[0].graph).active, builders, types + items)
        if (count := len(bodies[-1].results)) < len(state):
            raise ShapeError(f"the loop has {len(state)} variables; its body gives {count}")
        if _after_a_turn(types, bodies[-1]) == types:
            return bodies, captures
        types = _lasting_types(bodies[-1], len(state))


def _lasting_types(step: Function, states: int) -> list[Type]:
    """Follows a changing size through the step that is there, to all the variables it reaches."""
    retyped, start = retyping(), step.parameter_types
    [step] = _settled(lambda types: [retyped(step, [*types, *start[states:]])], start[:states])
    return [*step.parameter_types[:states]]


def _settled(
    make_bodies: Callable[[list[Type]], list[Function]], state: Sequence[Type]
) -> list[Function]:
    """Bodies for state types that hold in every iteration: a size that changes is unknown."""
    types = [type.without_values() for type in state]
    for _ in range(MAX_TURNS):
        bodies = make_bodies(types)
        if (widened := _after_a_turn(types, bodies[-1])) == types:
            return bodies
        types = widened
    return make_bodies([type.without_shape() for type in types])


def _after_a_turn(state: Sequence[Type], step: Function) -> list[Type]:
    return list(map(Type.widened, state, step.result_types))


def _item(sequence: Type) -> Type:
    return Type(sequence.dtype, sequence.dims and sequence.dims[1:])


def _stacked(item: Type, steps: Dim) -> Type:
    return Type(item.dtype, None if item.dims is None else (steps, *item.dims))


def _stack(items: Sequence[Tensor]) -> Tensor:
    if len(shapes := {tuple(item.shape) for item in items}) > 1:
        raise ShapeError(f"an output must have one shape in all steps, found {sorted(shapes)}")
    return torch.stack(tuple(items))


def _no_steps(item: Type, device: torch.device) -> Tensor:
    """A stack of no items. The sizes that only a step could have told are 0."""
    sizes = [size if isinstance(size, int) else 0 for size in item.dims or ()]
    return torch.empty(0, *sizes, dtype=getattr(torch, item.dtype), device=device)


def _check_condition(condition: Type) -> None:
    if condition.dtype != "bool" or not condition.admits(()):
        raise ShapeError(f"a condition must be a bool scalar, found {condition}")


def _sample(build: Builder, *inputs: Any) -> Sample:
    graph = Graph()
    types = [Type.of(np.asarray(x)).without_values() for x in inputs]
    op = build(*(graph.placeholder(str(i), type) for i, type in enumerate(types)))[0].producer.op
    assert isinstance(op, Primitive)
    return Sample(op, *inputs)
