"""Rescaling or clipping gradients before the updater sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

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


class Normalizer:
    """Normalises all layers that share a setting at once, and never waits for the device."""

    def __init__(
        self, setting: GradientNormalization, layers: Sequence[Sequence[str]], device: torch.device
    ) -> None:
        self._setting = setting
        self._names = [name for layer in layers for name in layer]
        owners = [index for index, layer in enumerate(layers) for _ in layer]
        self._owners = torch.tensor(owners, device=device)

    def apply(self, gradients: Mapping[str, Tensor]) -> None:
        """In place."""
        mode, threshold = self._setting.mode, self._setting.threshold
        tensors = [gradients[name] for name in self._names]
        if mode == "clip_element_wise_absolute_value":
            torch._foreach_clamp_min_(tensors, -threshold)
            torch._foreach_clamp_max_(tensors, threshold)
            return
        norms = torch.stack(torch._foreach_norm(tensors))
        if mode.endswith("per_layer"):
            totals = torch.zeros_like(norms).index_add_(0, self._owners, norms.square())
            norms = totals.sqrt_()[self._owners]
        if mode.startswith("clip"):
            factors = torch.where(norms > threshold, threshold / norms, 1)
        else:
            factors = torch.where(norms > 0, 1 / norms, 1)
        torch._foreach_mul_(tensors, factors.unbind())


def clip_by_global_norm(tensors: list[Tensor], most: float, epsilon: float = 0.0) -> None:
    """In place, and without waiting for the device."""
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
    factor = (most / (norm + epsilon)).clamp(max=1)
    for x in tensors:
        x.mul_(factor)
