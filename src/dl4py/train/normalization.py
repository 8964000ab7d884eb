"""Rescaling or clipping gradients before the updater sees them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypeAlias

import torch
from torch import Tensor

from dl4py.errors import check_name
from dl4py.train.schedules import check_range

MODES = (
    "none",
    "renormalize_l2_per_layer",
    "renormalize_l2_per_param_type",
    "clip_element_wise_absolute_value",
    "clip_l2_per_layer",
    "clip_l2_per_param_type",
)


@dataclass(frozen=True)
class GradientNormalization:
    mode: str = "none"
    threshold: float = 1.0

    def __post_init__(self) -> None:
        check_name("gradient_normalization", self.mode, MODES)
        check_range("gradient_normalization_threshold", self.threshold)

    @classmethod
    def of(cls, mode: str | None, threshold: float | None) -> Self:
        return cls(mode or "none", 1.0 if threshold is None else threshold)


Keys: TypeAlias = tuple[Hashable, ...]
"""Variables' names, or whole blocks of variables."""


class Clippable(Protocol):
    """The gradients of an update, as clipping has left them so far."""

    def norms(self, keys: Keys) -> Tensor: ...

    def scale(self, keys: Keys, factors: Tensor) -> None:
        """By one factor for all, or by one for each name."""

    def clamp(self, keys: Keys, limit: float) -> None: ...


class Normalizer:
    """Normalises all layers that share a setting at once, and never waits for the device."""

    def __init__(
        self, setting: GradientNormalization, layers: Sequence[Sequence[str]], device: torch.device
    ) -> None:
        self._setting = setting
        self._names = tuple(name for layer in layers for name in layer)
        owners = [index for index, layer in enumerate(layers) for _ in layer]
        self._owners = torch.tensor(owners, device=device)

    def apply(self, gradients: Clippable) -> None:
        mode, threshold = self._setting.mode, self._setting.threshold
        if mode == "clip_element_wise_absolute_value":
            gradients.clamp(self._names, threshold)
            return
        norms = gradients.norms(self._names)
        if mode.endswith("per_layer"):
            totals = torch.zeros_like(norms).index_add_(0, self._owners, norms.square())
            norms = totals.sqrt_()[self._owners]
        if mode.startswith("clip"):
            factors = torch.where(norms > threshold, threshold / norms, 1)
        else:
            factors = torch.where(norms > 0, 1 / norms, 1)
        gradients.scale(self._names, factors)


class GlobalClipper(NamedTuple):
    """Clips by the norm of all the gradients together, and never waits for the device."""

    keys: Keys
    most: float
    epsilon: float = 0.0

    def apply(self, gradients: Clippable) -> None:
        norm = torch.linalg.vector_norm(gradients.norms(self.keys))
        gradients.scale(self.keys, (self.most / (norm + self.epsilon)).clamp(max=1))
