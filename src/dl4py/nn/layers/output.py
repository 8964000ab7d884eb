"""Layers that end a network in a loss.

The labels' mask masks the loss. Without one the features' mask does, except in RnnOutputLayer.
"""

from dataclasses import dataclass

from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.layer import Layer
from dl4py.nn.layers.dense import AffineLayer
from dl4py.nn.losses import LossLike, loss_function
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


def finish(
    scope: Scope, logits: Signal, activation: ActivationLike | None, loss: LossLike
) -> Signal:
    """Ask for the loss to be minimised, and give the output. Only masked rows come out as zeros."""
    activation = activation or "sigmoid"
    scope.minimize(loss_function(loss), logits, activation, logits.mask and logits.broadcast_mask())
    output = logits.like(activate(activation, logits.value))
    return output.zero_masked() if output.rank == 2 else output.without_mask()


@dataclass(frozen=True, kw_only=True)
class OutputLayer(AffineLayer):
    """A dense layer with a loss."""

    activation: ActivationLike = "softmax"
    loss: LossLike = "mcxent"

    def build(self, scope: Scope, x: Signal) -> Signal:
        return finish(scope, self.affine(scope, x), self.activation, self.loss)


@dataclass(frozen=True, kw_only=True)
class RnnOutputLayer(OutputLayer):
    """A dense layer with a loss at each time step. Of the features' masks, only one by Keras's
    rules masks that loss.
    """

    data_format: str | None = None

    input_rank = 3

    def build(self, scope: Scope, x: Signal) -> Signal:
        return super().build(scope, x if x.keras_masking else x.without_mask())


@dataclass(frozen=True, kw_only=True)
class LossLayer(Layer):
    """A loss on its input, with no parameters."""

    activation: ActivationLike | None = "identity"
    loss: LossLike = "mcxent"

    input_rank = 2
    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        return finish(scope, x, self.activation, self.loss)


@dataclass(frozen=True, kw_only=True)
class RnnLossLayer(LossLayer):
    """A loss at each time step. As in DL4J, its activation defaults to the network's."""

    activation: ActivationLike | None = None
    data_format: str | None = None

    input_rank = 3


@dataclass(frozen=True, kw_only=True)
class CnnLossLayer(LossLayer):
    """A loss over the channels of each pixel."""

    data_format: str | None = None

    input_rank = 4


@dataclass(frozen=True, kw_only=True)
class Cnn3DLossLayer(LossLayer):
    """A loss over the channels of each voxel."""

    data_format: str | None = None

    input_rank = 5
