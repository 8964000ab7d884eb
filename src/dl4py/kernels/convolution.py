"""Convolutions as matrix products over patches that are never copied out.

Weights are [out, in, height, width], in any memory order.
"""

import torch
from torch import Tensor

from dl4py.kernels.compiling import Kernel
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Margins, Sliding, new_image
from dl4py.kernels.language import Int, Pointer
from dl4py.kernels.products import Packed, Patches, multiply, pack
from dl4py.kernels.transposed import multiply_transposed

_ONES = 1, 1


@Kernel
def _pad(image: Int, x: Pointer, margins: Margins, out: Pointer) -> None:
    x += image * margins.height * margins.length
    margins.copy(x, out + image * margins.out_height * margins.out_length)


def _patches(x: Tensor, sliding: Sliding) -> tuple[Tensor, Patches | None]:
    """`x` with its padding, and where the patches lie in it, unless they are its pixels."""
    if sliding == (_ONES, _ONES, (0, 0), x.shape[2:]):
        return x, None
    (batch, channels, height, width), (top, left) = x.shape, sliding.before
    if top or left or sliding.reach(0) > height or sliding.reach(1) > width:
        padded = new_image(batch, channels, sliding.reach(0), sliding.reach(1))
        _pad(batch, x, Margins.around(x.shape, sliding), padded)
        x, (height, width) = padded, padded.shape[2:]
    (rows, columns), (down, across), line = sliding.windows, sliding.stride, width * channels
    return x, Patches(
        columns, rows, across * channels, down * line, height * line, sliding.size[0], line
    )


def prepare(w: Tensor) -> Packed:
    return pack(w.permute(2, 3, 1, 0)[None])


def convolve(
    x: Tensor, w: Packed, sliding: Sliding, epilogue: Epilogue, activation: str | None
) -> None:
    x, patches = _patches(x, sliding)
    rows = x.shape[0] * sliding.windows[0] * sliding.windows[1]
    multiply(x, rows, w, epilogue, activation, patches)


def input_gradient(dy: Tensor, w: Tensor, sliding: Sliding, shape: torch.Size) -> Tensor:
    """A convolution of `dy` with the flipped weights, for each place within a stride."""
    dx, (down, across) = new_image(*shape), sliding.stride
    if down == across == 1:
        return _spread(dy, w, sliding.before, dx)
    for i in range(down):
        for j in range(across):
            skip_y, y = divmod(i - sliding.before[0], down)
            skip_x, x = divmod(j - sliding.before[1], across)
            place, taps = dx[:, :, y::down, x::across], w[:, :, i::down, j::across]
            if place.numel() and taps.numel():
                place.copy_(_spread(dy, taps, (-skip_y, -skip_x), new_image(*place.shape)))
            else:
                place.zero_()
    return dx


def _spread(dy: Tensor, w: Tensor, padding: tuple[int, ...], dx: Tensor) -> Tensor:
    size = w.shape[2], w.shape[3]
    before = size[0] - 1 - padding[0], size[1] - 1 - padding[1]
    flipped = pack(w.permute(2, 3, 0, 1)[None], flipped=True)
    convolve(dy, flipped, Sliding(size, (1, 1), before, dx.shape[2:]), Epilogue(dx), None)
    return dx


def weight_gradient(dy: Tensor, x: Tensor, sliding: Sliding) -> Tensor:
    x, patches = _patches(x, sliding)
    outputs, inputs, width = dy.shape[1], x.shape[1], sliding.size[1]
    rows = multiply_transposed(dy, x, (1, dy.numel() // outputs, outputs, width * inputs), patches)
    return torch.unflatten(rows[0], 2, (width, inputs)).permute(0, 3, 1, 2)
