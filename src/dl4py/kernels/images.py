"""The geometry that the kernels for images share."""

from typing import NamedTuple

from dl4py.kernels.buffer import Buffer, Sizes, empty, last
from dl4py.kernels.compiling import all_ints
from dl4py.kernels.language import Int, Pointer, clear, least, loop, most, overlapping_lanes, when


class Sliding(NamedTuple):
    """How a window moves. Each field is for (height, width)."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    before: tuple[int, ...]
    """The padding at the start. That at the end is whatever `windows` take."""
    windows: tuple[int, ...]
    dilation: tuple[int, ...] = (1, 1)

    def extent(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def reach(self, axis: int) -> int:
        return (self.windows[axis] - 1) * self.stride[axis] + self.extent(axis)

    def reversed(self, space: Sizes) -> "Sliding":
        """At a stride of 1, how the flipped window moves over the output to give the input."""
        before = tuple(self.extent(axis) - 1 - n for axis, n in enumerate(self.before))
        return self._replace(before=before, windows=space)

    def always_touches(self, space: tuple[int, ...]) -> bool:
        """Whether no window lies wholly in the padding."""
        axes = zip(space, *self[:4], strict=True)
        return all(lead < k and (count - 1) * step - lead < n for n, k, step, lead, count in axes)


class Geometry(NamedTuple):
    """Of a convolution, and so of its transpose and its weights' gradient."""

    sliding: Sliding
    space: Sizes
    """The input's height and width."""
    groups: int

    @property
    def is_pointwise(self) -> bool:
        """Whether it multiplies each pixel by one matrix."""
        return self.groups == 1 and self.sliding[:4] == ((1, 1), (1, 1), (0, 0), self.space)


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
    def around(cls, shape: Sizes, sliding: Sliding) -> "Margins":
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


def new_image(batch: int, channels: int, height: int, width: int) -> Buffer:
    return empty(batch, channels, height, width, order=last(1, 4))
