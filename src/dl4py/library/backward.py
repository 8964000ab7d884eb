"""ND4J's `_bp` ops, derived from their forward ops by autograd."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dl4py.errors import ShapeError
from dl4py.graph import Graph, Type, Value
from dl4py.library.samples import Sample
from dl4py.library.table import NamedOp, add, find
from dl4py.ops.control import backward
from dl4py.ops.record import distinct
from dl4py.ops.shape import full, sizes


@dataclass(frozen=True, eq=False, kw_only=True)
class BackwardOp(NamedOp):
    forward: NamedOp
    differs: str | Callable[[Sample], str]
    gradients: Callable[[Mapping[str, Any]], int] = lambda _: 1

    @property
    def samples(self) -> list[Sample]:
        """Those of the forward op that have derivatives, each with gradients for its outputs."""
        samples = []
        for sample in self.forward.samples:
            if not sample.rejected and any(x.dtype == "float64" for x in sample.inputs):
                outputs = self.forward.apply(Graph(), *sample.inputs, **sample.arguments)
                count = self.gradients(self.schema.complete(sample.arguments))
                gradients = (
                    distinct(*output.type.sizes, low=-1, high=3 + i).astype(output.dtype)
                    for i, output in enumerate(outputs[:count])
                )
                own = self.differs(sample) if callable(self.differs) else self.differs
                inputs = *sample.inputs, *gradients
                samples.append(Sample(inputs, sample.arguments, differs=own or sample.differs))
        return samples


def derive_backward(
    forward_name: str,
    *,
    suffix: str = "_bp",
    of: Sequence[int] | None = None,
    differs: str | Callable[[Sample], str] = "",
    gradients: int | Callable[..., int] = 1,
    zeros_for_integers: bool = False,
) -> None:
    """Enter the op that takes the forward op's inputs and then the gradient of its output.

    It gives the gradients of the inputs at the positions `of`, or of all that are floats, or with
    `zeros_for_integers` of all. `gradients` says how many of the outputs come with one, and may be
    a function of the arguments. For another convention, write a rule around `ops.control.backward`.
    """
    forward = find(forward_name)

    def count(arguments: Mapping[str, Any]) -> int:
        return gradients(**arguments) if callable(gradients) else gradients

    def positions(inputs: Sequence[Value | Type]) -> list[int]:
        floats = [i for i, x in enumerate(inputs) if "float" in x.dtype]
        return floats if of is None else [i for i in of if i in floats]

    def types(*operands: Type, **arguments: Any) -> list[int]:
        inputs = operands[: -count(arguments)]
        return [0] * len(inputs) if zeros_for_integers else positions(inputs)

    def rule(*operands: Value, **arguments: Any) -> Sequence[Value]:
        inputs, seeds = operands[: -count(arguments)], operands[-count(arguments) :]
        forward.check_input_count(len(inputs))
        if not (chosen := positions(inputs)):
            raise ShapeError(f"only floats have gradients, found {operands[0].dtype}")

        def function(*variables: Value) -> Sequence[Value]:
            given = dict(enumerate(inputs)) | dict(zip(chosen, variables, strict=True))
            return forward.apply(seeds[0].graph.active, *given.values(), **arguments)[: len(seeds)]

        found = backward(function, [inputs[i] for i in chosen], seeds)
        if not zeros_for_integers:
            return found
        by_position = dict(zip(chosen, found, strict=True))
        return [by_position.get(i) or full(sizes(x), 0, found[0]) for i, x in enumerate(inputs)]

    keywords = [x for x in forward.signature.parameters.values() if x.kind is x.KEYWORD_ONLY]
    operands = inspect.Parameter("inputs_then_gradient", inspect.Parameter.VAR_POSITIONAL)
    rule.__signature__ = inspect.Signature([operands, *keywords])  # type: ignore[attr-defined]
    rule.__doc__ = f"The backward pass of `{forward_name}`."
    name = forward_name + suffix
    add(BackwardOp(name, rule, gives=types, forward=forward, differs=differs, gradients=count))
