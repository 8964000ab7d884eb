"""The geometry that the kernels for images share."""

from typing import NamedTuple

import torch
from torch import Tensor

from dl4py.kernels.compiling import all_ints
from dl4py.kernels.language import Int, Pointer, clear, least, loop, most, overlapping_lanes, when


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


@all_ints
class Margins(NamedTuple):
    """From one image to another that has zeros around it, or is cut. Lengths are in floats."""

    height: int
    length: int
    top: int
    lead: int
    out_height: int
    out_length: int

    @classmethod
    def around(cls, shape: torch.Size, sliding: Sliding) -> "Margins":
        """Those that give just what the windows cover."""
        (_, channels, height, width), (top, left) = shape, sliding.before
        outer = sliding.reach(0), sliding.reach(1) * channels
        return cls(height, width * channels, top, left * channels, *outer)

    def undone(self) -> "Margins":
        inner = self.height, self.length
        return Margins(self.out_height, self.out_length, -self.top, -self.lead, *inner)

    def copy(self, image: Pointer, out: Pointer) -> None:
        lead = Int("0") + self.lead
        start, end = most(lead, 0), least(lead + self.length, self.out_length)
        for y in loop(self.out_height):
            clear(line := out + y * self.out_length, self.out_length)
            with when((y - self.top).is_within(self.height)):
                source = image + ((y - self.top) * self.length + start - lead)
                for at in overlapping_lanes(most(end - start, 0)):
                    at.store(line + start, at.load(source))


def new_image(batch: int, channels: int, height: int, width: int) -> Tensor:
    shape, line = (batch, channels, height, width), width * channels
    steps = height * line, 1, line, channels
    return torch.empty_strided(shape, steps, dtype=torch.float32, device="cpu")


def in_rows(x: Tensor) -> Tensor:
    """`x` with its channels last in memory, and no gaps. Mostly it already is."""
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x.contiguous()
