"""From the attributes that ONNX's convolutions and poolings share to a Window."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from dl4py.errors import FormatError, UnsupportedError
from dl4py.graph import Value, known_shape, known_size
from dl4py.library.attributes import Attributes
from dl4py.ops import Window

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = tuple[int, ...]
Flag: TypeAlias = Literal[0, 1]


class Sliding(Attributes):
    dilations: Ints = ()
    pads: Ints = ()
    strides: Ints = ()

    def explicit(self, size: Sequence[int]) -> Window:
        rank = len(size)
        for name, given, count, least in (
            ("kernel sizes", size, rank, 1),
            ("strides", self.strides, rank, 1),
            ("dilations", self.dilations, rank, 1),
            ("pads", self.pads, 2 * rank, 0),
        ):
            if given and (len(given) != count or min(given) < least):
                raise FormatError(f"expected {count} {name} of at least {least}, found {[*given]}")
        padding = tuple(zip(self.pads[:rank], self.pads[rank:], strict=True))
        return Window(tuple(size), self.strides, self.dilations, padding)


class AutoPadded(Sliding):
    auto_pad: AutoPad = "NOTSET"

    def over(self, x: Value, size: Sequence[int]) -> Window:
        if not 1 <= len(size) <= 3:
            raise UnsupportedError(f"over {len(size)} spatial axes")
        window = (self if self.auto_pad in ("NOTSET", "") else replace(self, pads=())).explicit(
            size
        )
        if not self.auto_pad.startswith("SAME"):
            return window
        if any(n > extent + 1 for n, extent in zip(window.stride, window.extent, strict=True)):
            # The standard's pads come out negative, and runtimes start at different cells.
            problem = "strides that exceed the kernel by 2 or more"
            raise UnsupportedError(f"with {self.auto_pad} and {problem}")
        window = replace(window, padding="same")
        if self.auto_pad == "SAME_UPPER":
            return window
        # At stride 1 the pads are the same for any size.
        space = [known_size(x, axis) if n > 1 else 1 for axis, n in enumerate(window.stride, 2)]
        return replace(window, padding=tuple((b, a) for a, b in window.pads(space)))


class Convolving(AutoPadded):
    group: int = 1
    kernel_shape: Ints = ()

    def window(self, x: Value, w: Value) -> Window:
        return self.over(x, kernel_of(w, self.kernel_shape))


class Pooling(AutoPadded):
    kernel_shape: Ints
    ceil_mode: Flag = 0

    def window(self, x: Value) -> Window:
        window = self.over(x, self.kernel_shape)
        return _rounded_up(x, window) if self.ceil_mode else window


def kernel_of(w: Value, kernel_shape: Ints) -> Ints:
    if 0 in (w.type.dims or ()):
        raise UnsupportedError("with an empty kernel")
    return kernel_shape or known_shape(w)[2:]


def _rounded_up(x: Value, window: Window) -> Window:
    """For `ceil_mode`: a last window may overhang the padding, but must start before it."""
    if window.padding == "same":
        return window
    padding = []
    for axis, (before, after) in enumerate(window.padding):
        stride, extent = window.stride[axis], window.extent[axis]
        most = min(after + stride - 1, extent - 1)
        size = x.shape[2 + axis]
        unused = (size + before + most - extent) % stride if isinstance(size, int) else 0
        # Pads that stay as they were cost no copy.
        padding.append((before, max(most - unused, min(after, most))))
    return replace(window, padding=tuple(padding))
