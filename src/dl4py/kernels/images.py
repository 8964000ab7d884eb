"""The geometry that the kernels for images share."""

from typing import NamedTuple

import torch
from torch import Tensor


class Sliding(NamedTuple):
    """How a window moves. Each field is for (height, width)."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    before: tuple[int, ...]
    """The padding at the start. That at the end is whatever `windows` take."""
    windows: tuple[int, ...]

    def reach(self, axis: int) -> int:
        return (self.windows[axis] - 1) * self.stride[axis] + self.size[axis]

    def always_touches(self, space: tuple[int, ...]) -> bool:
        """Whether no window lies wholly in the padding."""
        axes = zip(space, *self, strict=True)
        return all(lead < k and (count - 1) * step - lead < n for n, k, step, lead, count in axes)


def new_image(batch: int, channels: int, height: int, width: int) -> Tensor:
    shape, line = (batch, channels, height, width), width * channels
    steps = height * line, 1, line, channels
    return torch.empty_strided(shape, steps, dtype=torch.float32, device="cpu")


def in_rows(x: Tensor) -> Tensor:
    """`x` with its channels last in memory, and no gaps. Mostly it already is."""
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x.contiguous()
