"""`sd.loss`: loss functions."""

from __future__ import annotations

from typing import Any

from dl4py.samediff.namespaces.generated import GeneratedLoss
from dl4py.samediff.namespaces.namespace import Input
from dl4py.samediff.variable import SDVariable


class SDLoss(GeneratedLoss):
    """`sd.loss`: loss functions. Each result joins the loss variables, unless made in a loop or a
    branch; `set_loss_variables` replaces them.

    `weights` are one number, or have the rank of the losses and broadcast to them. The `reduction`
    of the weighted losses is "none", "sum", "mean_by_weight" (the sum over that of the weights) or
    "mean_by_nonzero_weight_count", which without weights is the plain mean.
    """

    def _op(
        self, op: str, /, *inputs: Input | None, name: str | None, **arguments: Any
    ) -> SDVariable:
        loss = super()._op(op, *inputs, name=name, **arguments)
        self._sd._made_loss(loss)
        return loss
