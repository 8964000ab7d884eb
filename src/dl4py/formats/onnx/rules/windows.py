"""From the attributes that ONNX's convolutions and poolings share to a Window."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from dl4py.errors import FormatError, UnsupportedError
from dl4py.graph import Value
from dl4py.graph.macro import known_shape, known_size
from dl4py.ops import Window

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = tuple[int, ...]
Flag: TypeAlias = Literal[0, 1]


def explicit_window(size: Sequence[int], strides: Ints, dilations: Ints, pads: Ints) -> Window:
    rank = len(size)
    for name, given, count, least in (
        ("kernel sizes", size, rank, 1),
        ("strides", strides, rank, 1),
        ("dilations", dilations, rank, 1),
        ("pads", pads, 2 * rank, 0),
    ):
        if given and (len(given) != count or min(given) < least):
            raise FormatError(f"expected {count} {name} of at least {least}, found {list(given)}")
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return Window(tuple(size), strides, dilations, padding)


def window_over(
    x: Value, size: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad
) -> Window:
    if not 1 <= len(size) <= 3:
        raise UnsupportedError(f"over {len(size)} spatial axes")
    window = explicit_window(size, strides, dilations, pads if auto_pad in ("NOTSET", "") else ())
    if not auto_pad.startswith("SAME"):
        return window
    if any(step > extent + 1 for step, extent in zip(window.stride, window.extent, strict=True)):
        # The standard's pads come out negative, and runtimes start the windows at different cells.
        raise UnsupportedError(f"with {auto_pad} and strides that exceed the kernel by 2 or more")
    window = replace(window, padding="same")
    if auto_pad == "SAME_UPPER":
        return window
    # At stride 1 the pads are the same for any size.
    space = [known_size(x, 2 + axis) if step > 1 else 1 for axis, step in enumerate(window.stride)]
    return replace(window, padding=tuple((b, a) for a, b in window.pads(space)))


def kernel_of(w: Value, kernel_shape: Ints) -> Ints:
    if 0 in (w.type.dims or ()):
        raise UnsupportedError("with an empty kernel")
    return kernel_shape or known_shape(w)[2:]


def rounded_up(x: Value, window: Window) -> Window:
    """For `ceil_mode`: a last window may overhang the padding, but must start before it."""
    if window.padding == "same":
        return window
    padding = []
    for axis, (before, after) in enumerate(window.padding):
        step, extent = window.stride[axis], window.extent[axis]
        most = min(after + step - 1, extent - 1)
        size = x.shape[2 + axis]
        unused = (size + before + most - extent) % step if isinstance(size, int) else 0
        # Pads that stay as they were cost no copy.
        padding.append((before, max(most - unused, min(after, most))))
    return replace(window, padding=tuple(padding))
