"""A batch that is computed in parts, by several ranks or one after another, as if it were whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from dl4py.data.dataset import DataSet
from dl4py.errors import UnsupportedError
from dl4py.kernels.machine import beside_kernels
from dl4py.runtime import Gradients


class Reduction(NamedTuple):
    """How a loss comes to one number on a part."""

    loss: str
    kind: Literal["sum", "mean", "neither"] | None
    """None while the batches have not told."""
    divisor: float
    """Of a mean."""


Reductions: TypeAlias = Callable[[DataSet], Sequence[Reduction]]
"""One for each of a model's losses."""


def loss_weights(reductions: Sequence[Sequence[Reduction]]) -> list[tuple[float, ...]]:
    """For each part, the factors on its losses by which all parts add up to the whole batch."""
    by_loss = []
    for parts in zip(*reductions, strict=True):
        kinds, total = {x.kind for x in parts}, sum(x.divisor for x in parts)
        if "neither" in kinds or {"sum", "mean"} <= kinds:
            raise UnsupportedError(
                f"the loss of {parts[0].loss!r} is neither a sum nor a mean over examples, so a "
                "batch cannot be cut into parts. Train in one process, without "
                "gradient_accumulation, or give each of a graph's terms to set_loss_variables"
            )
        by_loss.append(
            [
                1.0 if "sum" in kinds else x.divisor / total if total else 1 / len(parts)
                for x in parts
            ]
        )
    return [*zip(*by_loss, strict=True)]


def accumulated(parts: Iterable[Callable[[Mapping[str, Tensor]], Gradients]]) -> Gradients:
    """The parts' sum. Each is given the running statistics that the one before it left."""
    total = Gradients(torch.zeros(()), {}, {}, {})
    for differentiate in parts:
        total = beside_kernels(_added, total, differentiate(total.updates))
    return total


def _added(total: Gradients, part: Gradients) -> Gradients:
    """It keeps none of the part's gradients, so their memory serves the next part."""
    if part.outputs:
        raise UnsupportedError(
            "truncated BPTT updates after each piece, so it takes no gradient_accumulation"
        )
    for name, x in part.gradients.items():
        if name in total.gradients:
            total.gradients[name] += x
        else:
            total.gradients[name] = x.to(torch.promote_types(x.dtype, torch.float32), copy=True)
    return total._replace(loss=total.loss + part.loss, updates=total.updates | part.updates)
