"""Fourier transforms and mel filters."""

from typing import Literal

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ShapeError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.formats.onnx.operands import scalar
from dl4py.formats.onnx.rules.windows import Flag
from dl4py.graph import Value, known, known_size
from dl4py.library.recurrence import expect
from dl4py.ops.fourier import Fourier
from dl4py.ops.ranges import Range, arange


def _as_scalar(size: int | Value, beside: Value) -> Value:
    if isinstance(size, Value):
        return ops.cast(scalar(size), "int64")
    return beside.graph.active.constant(size, "int64")


@rule("DFT")
def dft(
    x: Value,
    length: Value | None = None,
    given_axis: Value | None = None,
    *,
    axis: int = 1,
    inverse: Flag = 0,
    onesided: Flag = 0,
    opset: int,
) -> Value:
    if opset >= 20:
        axis = int(known(given_axis).item()) if given_axis else -2
    size = ops.size(x, x.type.axis(axis))
    whole = length or (2 * (size - 1) if inverse and onesided else size)
    return Fourier(axis, bool(inverse), bool(onesided))(x, _as_scalar(whole, x))


@rule("STFT")
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: Literal[0, 1] = 1,
) -> Value:
    signal = ops.unsqueeze(signal, 2) if signal.rank == 2 else signal  # as PyTorch exports it
    if frame_length:
        length = int(known(frame_length).item())
    else:
        length = known_size(window, 0) if window else known_size(signal, 1)
    expect("a window", window, length)
    size = ops.size(signal, 1)
    if isinstance(size, int) and size < length:
        raise ShapeError(f"frames of {length} samples exceed a signal of {size}")
    if (step := int(known(frame_step).item())) < 1:
        raise ShapeError(f"expected a positive frame_step, found {step}")
    starts = Range()(0, _as_scalar(size - length + 1, signal), step)
    frames = ops.gather(signal, ops.unsqueeze(starts, 1) + arange(length, signal), 1)
    frames = frames * ops.unsqueeze(window, 1) if window else frames
    return Fourier(2, one_sided=bool(onesided))(frames, _as_scalar(length, signal))


def _output_type(*_: object, output_datatype: int) -> str:
    return dtype_of(output_datatype)


@rule("MelWeightMatrix", gives=_output_type, statistics=(3, 4))
def mel_weight_matrix(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangles whose corners are whole bins, evenly spaced in mels and short of the upper edge."""
    inputs = num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz
    count, length, rate, low, high = (known(x).item() for x in inputs)
    if count < 1 or length < 1 or not 0 <= low <= high <= rate / 2 or rate <= 0:
        raise ShapeError(
            "expected positive sizes, and edges from 0 to half the sample rate, found "
            f"{count} bins, a length of {length} and {low:g} to {high:g} Hz at {rate} Hz"
        )
    limits.spend_on_table("its filters", length // 2 + 1, count, arrays=5)
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), count + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(centre - left, 1)
    falling = (right - bins) / np.maximum(right - centre, 1)
    weights = np.select([bins < centre, bins > centre], [rising, falling], 1).clip(0)
    return ops.cast(num_mel_bins.graph.active.constant(weights), dtype_of(output_datatype))
