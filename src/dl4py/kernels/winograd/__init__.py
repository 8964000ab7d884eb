"""Winograd's convolutions. F(4 × 4, 3 × 3) needs 25% of the multiplications, F(2 × 2, 5 × 5) 36%,
and along one axis F(6, 3) 44% and F(4, 7) 36%.

Each piece of the input and each filter is transformed, each of their cells is a matmul over the
channels, and the results are transformed back to pixels.
See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).

A NaN or an infinity makes NaN of up to all the results of its pieces, not only of its windows.
"""

import math

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Geometry, Sliding, new_image
from dl4py.kernels.language import Index, Int, Pointer, overlapping_lanes
from dl4py.kernels.loops import channels_last
from dl4py.kernels.matmul import Packed, pack
from dl4py.kernels.winograd import narrow, wide
from dl4py.kernels.winograd.pieces import Grid, Images, count_pieces
from dl4py.kernels.winograd.transforms import Piece

_SIZES = {(3, 3), (5, 5), *(size for k in range(3, 8) for size in ((1, k), (k, 1)))}
_MOST_CHANNELS = 4096  # each task keeps a piece of them


def pays(sliding: Sliding, batch: int, inputs: int, outputs: int, trains: bool) -> bool:
    """The transforms and the larger weights take enough pieces and channels to earn back."""
    if sliding.size not in _SIZES or sliding.stride != (1, 1):
        return False
    pieces = math.prod(count_pieces(sliding))
    saving = math.prod((*sliding.windows, *sliding.size)) / (pieces * Piece(*sliding.size).cells)
    least = 16 if saving >= 2.5 else 32
    is_wide = least <= min(inputs, outputs) and max(inputs, outputs) <= _MOST_CHANNELS
    return is_wide and saving >= 1.4 and batch * pieces >= (48 if trains else 16)


@Kernel
def _filters(
    task: Int,
    taps: Pointer,
    cells: Pointer,
    steps: tuple[int, int],
    length: int,
    *,
    piece: Piece,
    backward: bool,
) -> None:
    """Between [tasks, height, width, length] and [cells, tasks, length], which has these steps."""

    def tap(i: Index, j: Index) -> Pointer:
        return taps + (task * math.prod(piece) + i * piece.width_taps + j) * length

    def cell(i: Index, j: Index) -> Pointer:
        return cells + (task * steps[1] + (i * piece.inputs[1] + j) * steps[0])

    for at in overlapping_lanes(length, is_long=True):
        source, target = (cell, tap) if backward else (tap, cell)
        piece.transform("filter", at, source, target, transposed=backward)


def _packed(w: Buffer, transposed: bool) -> Packed:
    """The taps are packed before they are transformed, as they are fewer than the cells."""
    piece = Piece(*w.shape[2:])
    w = w[:, :, ::-1, ::-1].permute(2, 3, 0, 1) if transposed else w.permute(2, 3, 1, 0)
    (taps, columns), depth = pack(w[None]), w.shape[2]
    _, panels, _, width = taps.shape
    cells = empty(piece.cells, panels, depth, width)
    _filters(panels, taps, cells, cells.strides[:2], depth * width, piece=piece, backward=False)
    return Packed(cells, columns)


def _convolve(x: Buffer, w: Buffer, sliding: Sliding, epilogue: Epilogue, transposed: bool) -> None:
    packed, piece = hoisted(_packed, w, transposed), Piece(*sliding.size)
    source, target = Grid.pair(x.shape, packed.columns, sliding)
    pieces = x.shape[0] * source.down * source.across
    kernels = narrow if narrow.suits(piece, pieces, *w.shape[:2], is_gradient=False) else wide
    kernels.convolve(Images(channels_last(x), source), packed, target, pieces, piece, epilogue)


def convolve(x: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    _convolve(x, w, geometry.sliding, epilogue, transposed=False)


def convolve_transposed(dy: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    _convolve(dy, w, geometry.sliding.reversed(geometry.space), epilogue, transposed=True)


def weight_gradient(dy: Buffer, x: Buffer, geometry: Geometry) -> Buffer:
    outputs, inputs, piece = dy.shape[1], x.shape[1], Piece(*geometry.sliding.size)
    source, target = Grid.pair(x.shape, outputs, geometry.sliding)
    pieces = x.shape[0] * source.down * source.across
    kernels = narrow if narrow.suits(piece, pieces, outputs, inputs, is_gradient=True) else wide
    images = Images(channels_last(dy), target), Images(channels_last(x), source)
    cells, dw = kernels.correlate(*images, pieces, piece), new_image(outputs, inputs, *piece)
    _filters(outputs, dw, cells, cells.strides[:2], inputs, piece=piece, backward=True)
    return dw
