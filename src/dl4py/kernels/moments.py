"""Each channel's mean and variance, in one pass over a channels-last tensor.

A task sums a few hundred rows at most, which keeps float32 accurate and the result the same on any
number of threads. It measures from a typical value, so a large mean cancels before it is squared.
"""

from collections.abc import Iterator

from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import Int, Pointer, Vec, choose, clamp, clear, lanes, least, loop
from dl4py.kernels.loops import channels_last
from dl4py.kernels.tiles import ceil_div, even_share

_TASK_FLOATS = 32 * 1024


def _own_sums(sums: Pointer, task: Int, channels: Int) -> list[Pointer]:
    """The task's origin, and the sums of the deviations from it and of their squares."""
    return [sums + (task * 3 + n) * channels for n in range(3)]


@Kernel
def _sum_deviations(
    task: Int, x: Pointer, sums: Pointer, rows: Int, share: Int, channels: Int
) -> None:
    origin, plain, squared = _own_sums(sums, task, channels)
    x, count = x + task * share * channels, least(rows - task * share, share)
    clear(plain, 2 * channels)
    for at in lanes(channels):
        a, b, c = (at.load(x + count * n // 7 * channels) for n in (1, 3, 6))
        at.store(origin, clamp(a, choose(b < c, b, c), choose(b < c, c, b)))  # their median
    for row in loop(count):
        for at in lanes(channels):
            deviation = at.stream(x + row * channels) - at.load(origin)
            at.add(plain, deviation)
            at.add(squared, deviation * deviation)


@Kernel
def _join_deviations(
    _: Int, sums: Pointer, mean: Pointer, variance: Pointer, rows: Int, share: Int, channels: Int
) -> None:
    def parts() -> Iterator[tuple[Vec, list[Pointer]]]:
        for task in loop((rows + share - 1) // share):
            yield least(rows - task * share, share).to_floats(), _own_sums(sums, task, channels)

    weight = 1 / rows.to_floats()
    clear(mean, channels)
    clear(variance, channels)
    for count, (origin, plain, _squared) in parts():
        for at in lanes(channels):
            at.add(mean, (at.load(origin) - at.load(sums)) * count + at.load(plain))
    for at in lanes(channels):
        at.store(mean, at.load(mean) * weight + at.load(sums))
    for count, (origin, plain, squared) in parts():
        for at in lanes(channels):
            gap = at.load(origin) - at.load(mean)
            around_mean = at.load(squared) + gap * (2 * at.load(plain) + gap * count)
            at.add(variance, clamp(around_mean, 0) * weight)


def moments(x: Buffer) -> tuple[Buffer, Buffer]:
    """The variance is the biased one."""
    rows = x.size // (channels := x.shape[1])
    share = even_share(rows, min(max(_TASK_FLOATS // channels, 64), 512))
    sums = empty(tasks := ceil_div(rows, share), 3, channels)
    mean, variance = empty(channels), empty(channels)
    _sum_deviations(tasks, channels_last(x), sums, rows, share, channels)
    _join_deviations(1, sums, mean, variance, rows, share, channels)
    return mean, variance
