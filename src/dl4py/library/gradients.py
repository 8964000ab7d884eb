"""Derived ops that do not take the gradient last: those of reductions, and of losses."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dl4py import ops
from dl4py.graph import Value
from dl4py.library.backward import BackwardOp
from dl4py.library.samples import Sample
from dl4py.library.table import DTypes, NamedOp, add, find
from dl4py.ops.control import backward

Differs = str | Callable[[Sample], str]


def only_if(applies: Callable[[Sample], bool], fault: str) -> Differs:
    """For a fault of ND4J's that only some samples of the forward op show."""
    return lambda call: fault if applies(call) else ""


@dataclass(frozen=True, eq=False, kw_only=True)
class _Rearranged(BackwardOp):
    gradient_at: int | None
    """The gradient's position among the inputs, or None if it is not one of them."""

    @property
    def samples(self) -> list[Sample]:
        samples = []
        for sample in super().samples:
            *inputs, gradient = sample.inputs
            if self.gradient_at is not None:
                inputs.insert(self.gradient_at, gradient)
            samples.append(replace(sample, inputs=tuple(inputs)))
        return samples


def _enter(
    name: str,
    rule: Callable[..., Sequence[Value]],
    forward: NamedOp,
    gradient_at: int | None,
    gives: DTypes,
    differs: Differs,
) -> None:
    parameters = list(forward.signature.parameters.values())
    if gradient_at is not None:
        gradient = inspect.Parameter("gradient", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        parameters.insert(gradient_at, gradient)
    rule.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    add(
        _Rearranged(
            name, rule, gives=gives, forward=forward, differs=differs, gradient_at=gradient_at
        )
    )


def derive_reduction_backward(forward_name: str, count: int = 1, differs: Differs = "") -> None:
    """Enter the `_bp` op that takes `count` arrays, the output's gradient, and perhaps axes."""
    forward = find(forward_name)

    def rule(*operands: Value, **arguments: Any) -> tuple[Value, ...]:
        gradient, *axes = operands[count:]
        return backward(
            lambda *x: forward.apply(gradient.graph.active, *x, *axes, **arguments),
            operands[:count],
            [gradient],
        )

    rule.__doc__ = f"The backward pass of `{forward_name}`."
    _enter(f"{forward_name}_bp", rule, forward, count, range(count), differs)


def derive_loss_gradient(
    forward_name: str, of: Sequence[int] = (0, 1, 2), differs: Differs = ""
) -> None:
    """Enter the `_grad` op: for a loss's inputs, the gradients of its sum at the positions `of`.

    They all have the type of the first.
    """
    forward = find(forward_name)

    def rule(*inputs: Value, **arguments: Any) -> tuple[Value, ...]:
        graph, dtype = inputs[0].graph.active, inputs[of[0]].dtype

        def total(*variables: Value) -> list[Value]:
            given = dict(enumerate(inputs)) | dict(zip(of, variables, strict=True))
            [losses] = forward.apply(graph.active, *given.values(), **arguments)
            return [ops.reduce("sum", losses)]

        return backward(total, [ops.cast(inputs[i], dtype) for i in of], [graph.constant(1, dtype)])

    rule.__doc__ = f"The gradients of the sum of `{forward_name}`."
    _enter(f"{forward_name}_grad", rule, forward, None, [of[0]] * len(of), differs)
