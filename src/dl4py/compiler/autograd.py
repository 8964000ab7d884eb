"""Runs of ops that have no derivative rule are differentiated by PyTorch's autograd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dl4py.graph import Function, Op, Type

TAPE = Type("tape", None)
_Tape = tuple[Sequence[Any], Sequence[Tensor]]


@dataclass(frozen=True)
class Recorded(Op):
    """Runs its one body under autograd. It gives the body's results, and then a tape."""

    bodies: tuple[Function, ...]
    name: str
    inputs: tuple[int, ...]
    results: tuple[int, ...]
    """The positions of the inputs, and of the results, whose gradients are wanted."""

    @property
    def label(self) -> str:
        return self.name

    def infer(self, *_: Type) -> tuple[Type, ...]:
        return *self.bodies[0].result_types, TAPE

    def run(self, body: Callable[..., Sequence[Any]], *given: Any) -> tuple[Any, ...]:
        inputs = [
            x.detach().requires_grad_() if n in self.inputs else x for n, x in enumerate(given)
        ]
        with torch.enable_grad():
            results = body(*inputs)
        sources = [*(inputs[n] for n in self.inputs), *(results[n] for n in self.results)]
        return *(x.detach() if isinstance(x, Tensor) else x for x in results), (results, sources)


@dataclass(frozen=True)
class Pullback(Op):
    """(tape, a gradient or None for each result, the inputs) → the gradients that are wanted.

    The tape points into the inputs, so they must last until here.
    """

    name: str
    types: tuple[Type, ...]
    optional: tuple[bool, ...]
    """Those that no op reads stay None, if the run never reached them."""

    @property
    def label(self) -> str:
        return f"gradient of {self.name}"

    def infer(self, *_: Type | None) -> tuple[Type, ...]:
        return self.types

    def run(self, tape: _Tape, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        results, sources = tape
        pairs = zip(results, gradients, strict=False)
        live = [(y, grad) for y, grad in pairs if grad is not None and y.requires_grad]
        found: Sequence[Tensor | None] = [None] * len(sources)
        if live:
            ends, seeds = zip(*live, strict=True)
            found = torch.autograd.grad(ends, sources, seeds, allow_unused=True)
        return tuple(
            torch.zeros_like(x) if grad is None and not optional else grad
            for grad, x, optional in zip(found, sources, self.optional, strict=True)
        )
