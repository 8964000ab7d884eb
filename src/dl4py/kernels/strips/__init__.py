"""Convolutions too shallow for a matmul: depthwise, in small groups, or on a few channels.

A strip of neighbouring pixels is computed at a time, so that they share their loads.
"""

import math
from collections.abc import Iterator

import torch

from dl4py.kernels import convolution
from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Geometry, Sliding, new_image
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    accumulator,
    choose,
    clear,
    first_lanes,
    least,
    loop,
    scratch,
)
from dl4py.kernels.loops import add_up, channels_last, copy, reshaped
from dl4py.kernels.machine import LANES, LINE, REGISTERS
from dl4py.kernels.matmul import pack
from dl4py.kernels.strips.canvas import Axis, Canvas, Layout, Mixing, Strip
from dl4py.kernels.tiles import ceil_div, even_share, padded, tasks_for

_CANVAS_FLOATS = 32 * 1024
_LENGTHS = (14, 12, 8, 7) if REGISTERS > 16 else (8, 7, 6)
_TAPS_AT_ONCE = 7
_MOST_TAPS = 64
_MOST_STEM = 12
_MOST_GROUP = 64


def takes(sliding: Sliding, groups: int, inputs: int, outputs: int) -> bool:
    """For so many channels in each group."""
    is_dilated = max(sliding.dilation) > 1
    if sliding.size[1] > _MOST_TAPS or sliding.stride[1] > 4:
        return False
    if groups == 1:
        has_strips = sliding.size[1] > 1 and sliding.windows[1] >= min(_LENGTHS)
        return inputs <= _MOST_STEM and has_strips and not is_dilated
    return max(inputs, outputs) <= _MOST_GROUP and not (is_dilated and max(sliding.stride) > 1)


def _mixing(groups: int, depth: int, targets: int) -> Mixing:
    if groups == 1:
        return Mixing.STEM
    if depth == targets < LANES and LANES % depth == 0:
        return Mixing.DEPTHWISE if depth == 1 else Mixing.SEGMENTS
    return Mixing.GROUP


def _vectors(n: Layout) -> Iterator[tuple[Int, Int, Int, Int]]:
    """Of a pixel's results: each one's number, its block, its first channel and its real lanes."""
    each = ceil_div(n.block_targets, LANES)
    for block in loop(n.blocks):
        for part in loop(each):
            first = block * n.block_targets + part * LANES
            end = least(block * n.block_targets + n.block_targets, n.targets)
            yield block * each + part, block, first, end - first


def _tap_ranges(strip: Strip) -> Iterator[range]:
    return (range(strip.taps)[n:][:_TAPS_AT_ONCE] for n in range(0, strip.taps, _TAPS_AT_ONCE))


@Kernel
def _slide(
    task: Int,
    source: Pointer,
    down: Axis,
    across: Axis,
    n: Layout,
    weights: Pointer,
    epilogue: Epilogue,
    *,
    strip: Strip,
) -> None:
    canvas = Canvas(task, source, down, across, n, strip)
    step = padded(n.targets, LANES) + LANES  # a vector's unused lanes are overwritten, or end here
    results = scratch(strip.length * step)
    for pixel, count in canvas.strips():
        for vector, block, channel, _ in _vectors(n):
            canvas.prefetch(block)
            for offset in range(0, strip.length * LANES, LINE):
                epilogue.prefetch(pixel, channel * strip.length + offset)
            sums = [accumulator() for _ in range(strip.length)]
            for number, row in canvas.rows(block):
                own = weights + (vector * n.taps * n.depth + number) * (strip.taps * LANES)
                for taps in _tap_ranges(strip):
                    factors = {tap: (own + tap * LANES).load() for tap in taps}
                    for column, users in strip.links(taps).items():
                        value = row[column]
                        for place, tap in users:
                            sums[place].value += value * factors[tap]
            for place, total in enumerate(sums):
                (results + channel + place * step).store(total.value)
        for k in loop(count):
            epilogue.finish(results + k * step, pixel + k * across.gap, 0, n.targets)


@Kernel
def _correlate(
    task: Int,
    x: Pointer,
    down: Axis,
    across: Axis,
    n: Layout,
    dy: Pointer,
    sums: Pointer,
    *,
    strip: Strip,
) -> None:
    canvas, panel = Canvas(task, x, down, across, n, strip), n.taps * n.depth * strip.taps * LANES
    size = n.blocks * ceil_div(n.block_targets, LANES) * panel
    clear(sums := sums + task * size, size)
    clear(zeros := scratch(n.targets + LANES), n.targets + LANES)
    for pixel, count in canvas.strips():
        pixels = [
            choose(count >= k + 1, dy + (pixel + k * across.gap) * n.targets, zeros)
            for k in range(strip.length)
        ]
        for vector, block, channel, real in _vectors(n):
            canvas.prefetch(block)
            upcoming = dy + ((pixel + count) * n.targets + channel * strip.length)
            for offset in range(0, strip.length * LANES, LINE):
                (upcoming + offset).prefetch()
            mask = first_lanes(real)
            gradients = [(start + channel).load(mask) for start in pixels]
            for number, row in canvas.rows(block):
                own = sums + (vector * panel + number * (strip.taps * LANES))
                for taps in _tap_ranges(strip):
                    totals = {tap: Register((own + tap * LANES).load()) for tap in taps}
                    for column, users in strip.links(taps).items():
                        value = row[column]
                        for place, tap in users:
                            totals[tap].value += value * gradients[place]
                    for tap, total in totals.items():
                        (own + tap * LANES).store(total.value)


def _plan(
    x: Buffer, targets: int, geometry: Geometry, transposed: bool, most_tasks: int = 0
) -> tuple[int, tuple[Buffer, Axis, Axis, Layout], Strip]:
    """The tasks and the first operands, for so many channels in the target."""
    (batch, channels, *source), (sliding, space, groups) = x.shape, geometry
    space = space if transposed else sliding.windows
    mixing = _mixing(groups, depth := channels // groups, targets // groups)
    is_planar = mixing is Mixing.STEM and x.is_dense()
    is_by_lane = mixing in (Mixing.DEPTHWISE, Mixing.SEGMENTS)
    pitch = LANES if is_by_lane else 1 if is_planar else depth
    axes = []
    for n, (taps, stride, before, _, gap) in enumerate(zip(*sliding, strict=True)):
        origin = before // stride - (taps - 1) // stride * gap if transposed else -before
        axes.append(Axis(source[n], space[n], origin, gap))
    (down, across), (line_stride, stride) = axes, sliding.stride
    width = ceil_div(across.target, across.gap)
    lengths = (n for n in _LENGTHS if not transposed or n % stride == 0)
    length = min(lengths, key=lambda n: ceil_div(width, n) * (max(n, 8) + 2))
    phase = sliding.before[1] % stride if transposed else None
    strip = Strip(length, sliding.size[1], stride, phase, mixing, pitch)

    taps, blocks = sliding.size[0], ceil_div(channels, LANES) if is_by_lane else groups
    slots = (taps - 1) // line_stride + 1 if transposed else taps
    strips = even_share(
        ceil_div(width, length), _CANVAS_FLOATS // (slots * channels * strip.advance)
    )
    columns = (strips - 1) * strip.advance + max(strip.links(range(strip.taps))) + 1
    # An odd number of cache lines spreads the blocks over the cache. A copy may overshoot.
    block_step = (ceil_div(columns * max(pitch, depth) + LANES, LINE) | 1) * LINE
    depth_step = columns if is_planar else int(not is_by_lane)
    lines = batch * padded(down.target, down.gap)
    parts = ceil_div(width, strips * length) * across.gap
    work = lines * across.target * targets * math.prod(sliding.size) * max(depth, 8)
    share = ceil_div(lines, ceil_div(min(tasks_for(work), most_tasks or work), parts))
    layout = Layout(
        *(channels, targets, blocks, depth, LANES if is_by_lane else targets // groups),
        *(taps, line_stride, sliding.before[0] % line_stride, slots),
        *(lines, share, strips * length, columns, block_step, depth_step),
    )
    operands = x if is_planar else channels_last(x), down, across, layout
    return parts * ceil_div(lines, share), operands, strip


def _by_block(w: Buffer, groups: int, transposed: bool = False) -> Buffer:
    """[matrices, height, depth, width, columns], where a vector stays within a matrix."""
    w = w.view(groups, w.shape[0] // groups, *w.shape[1:])
    w = w.transpose(1, 2) if transposed else w
    if _mixing(groups, w.shape[2], w.shape[1]) in (Mixing.DEPTHWISE, Mixing.SEGMENTS):
        w = reshaped(w, 1, groups * w.shape[1], *w.shape[2:])
    return w.permute(0, 3, 2, 4, 1)


def _packed(w: Buffer, groups: int, transposed: bool) -> Buffer:
    return pack(_by_block(w, groups, transposed), panel_width=LANES).panels


def convolve(x: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    tasks, operands, strip = _plan(x, w.shape[0], geometry, False)
    epilogue = epilogue.streamed(w.shape[0])
    _slide(tasks, *operands, hoisted(_packed, w, geometry.groups, False), epilogue, strip=strip)


def convolve_transposed(dy: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    if geometry.groups == 1:  # it has many channels to sum over
        return convolution.convolve_transposed(dy, w, geometry, epilogue)
    tasks, operands, strip = _plan(dy, targets := geometry.groups * w.shape[1], geometry, True)
    weights = hoisted(_packed, w, geometry.groups, True)
    return _slide(tasks, *operands, weights, epilogue.streamed(targets), strip=strip)


def weight_gradient(dy: Buffer, x: Buffer, geometry: Geometry) -> Buffer:
    dw = new_image(dy.shape[1], x.shape[1] // geometry.groups, *geometry.sliding.size)
    most_tasks = torch.get_num_threads() if dw.size > _CANVAS_FLOATS else 0  # each has its own sums
    tasks, operands, strip = _plan(x, dy.shape[1], geometry, False, most_tasks)
    target = _by_block(dw, geometry.groups)
    matrices, *window, columns = target.shape
    sums = empty(tasks, matrices, ceil_div(columns, LANES), *window, LANES)
    _correlate(tasks, *operands, channels_last(dy), sums, strip=strip)
    total = empty(matrices, *window, sums.shape[2], LANES)
    add_up(sums, total.permute(0, 4, 1, 2, 3, 5))
    copy(total.view(matrices, *window, sums.shape[2] * LANES)[..., :columns], target)
    return dw
