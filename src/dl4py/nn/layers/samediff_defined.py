"""What the layers share that DL4J defines through SameDiff."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Type
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.initializers import WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import WeightedLayer
from dl4py.nn.signal import Signal
from dl4py.ops import Window

ACTIVATIONS = (
    *("cube", "elu", "gelu", "hardtanh", "identity", "relu"),
    *("sigmoid", "softmax", "softplus", "softsign", "tanh"),
)
"""The only ones that DL4J can run in such a layer."""


@dataclass(frozen=True, kw_only=True)
class SameDiffDefinedLayer(WeightedLayer):
    """Stores its weights, then its bias, all in C order. The network's weight_init passes it by."""

    weight_init: WeightInitLike = "xavier"

    # DL4J gives these no effect here. As class variables they are no arguments, and the network's
    # settings do not reach them.
    bias_init: ClassVar[None] = None  # type: ignore[misc]
    dropout: ClassVar[None] = None  # type: ignore[misc]
    weight_noise: ClassVar[None] = None  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation not in (None, *ACTIVATIONS):
            raise ConfigurationError(
                f"{type(self).__name__} takes the activations {', '.join(ACTIVATIONS)}, found "
                f"{self.activation!r}. Use 'identity', and put an ActivationLayer after it"
            )


def output_space(window: Window, space: Sequence[int]) -> tuple[int, ...]:
    sizes = window.output_space(Type("", (None, None, *space)))
    return tuple(size for size in sizes if isinstance(size, int))


def known_space(x: InputType) -> tuple[int, ...] | None:
    known = tuple(size for size in x.space if size)
    return known if known == x.space else None


def activated(activation: ActivationLike | None, x: Signal) -> Signal:
    """Here and in DL4J's convolutions, a softmax runs over the last axis as users see it."""
    if activation == "softmax" and not x.channels_last:
        return x.like(ops.softmax(x.value, axis=-1))
    return x.like(activate(activation, x.value))
