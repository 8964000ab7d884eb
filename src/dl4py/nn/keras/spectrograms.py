"""Keras's layers that turn sound into spectra. DL4J has no such layers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dl4py import limits, ops
from dl4py.graph import Value
from dl4py.nn.initializers import Fans
from dl4py.nn.layer import Layer, WeightedLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops import Window, elementwise

_LEAST = 1e-7  # of a power or a magnitude
WINDOWS = {None: 1.0, "hann": 0.5, "hamming": 0.54}
"""a in a − (1 − a)·cos."""


@dataclass(frozen=True, kw_only=True)
class STFTSpectrogram(WeightedLayer):
    """A Fourier transform of each channel that learns. W and iW are [frame, 1, frequencies]."""

    mode: str
    frame_length: int
    frame_step: int
    n_frequencies: int
    pads: bool = False
    keeps_channels: bool = False
    """It gives images of time by frequency, and does not join channels and frequencies."""
    data_format: str | None = None

    input_rank = 3

    def build(self, scope: Scope, x: Signal) -> Signal:
        batch, channels, time = ops.sizes(x.value)
        tracks = ops.reshape(x.value, [batch * channels, 1, time])
        keys = {"real": ["W"], "imag": ["iW"]}.get(self.mode, ["W", "iW"])
        y = self._spectrum(*(self._filtered(scope, key, tracks) for key in keys))
        _, frequencies, frames = ops.sizes(y)
        if not self.keeps_channels:
            return x.like(ops.reshape(y, [batch, channels * frequencies, frames]))
        return x.like(ops.move_axis(ops.reshape(y, [batch, channels, frequencies, frames]), 2, 3))

    def _filtered(self, scope: Scope, key: str, tracks: Value) -> Value:
        size, count = self.frame_length, self.n_frequencies
        w = ops.transpose(scope.weight(key, (size, 1, count), Fans(size, count)), (2, 1, 0))
        window = Window((size,), (self.frame_step,), padding="same" if self.pads else ())
        return ops.conv(tracks, w, None, window)

    def _spectrum(self, real: Value, imaginary: Value | None = None) -> Value:
        if imaginary is None:
            return real
        if self.mode == "angle":
            return elementwise.atan2(imaginary, real)
        if self.mode == "stft":
            return ops.concat([real, imaginary], axis=1)
        power = real * real + imaginary * imaginary
        if self.mode == "psd":  # the inner frequencies stand for their negatives too
            return power + ops.pad(ops.slice_axis(power, 1, 1, -1), [(1, 1), (0, 0)])
        magnitude = ops.sqrt(ops.maximum(power, _LEAST))
        return magnitude if self.mode == "magnitude" else ops.log(magnitude)


@dataclass(frozen=True, kw_only=True)
class MelSpectrogram(Layer):
    """[batch, samples] → [batch, mel bins, frames]. The fields are Keras's.

    As there, `top_db` counts down from the loudest value of the whole batch.
    """

    fft_length: int
    sequence_stride: int
    sequence_length: int
    window: str | None = None
    sampling_rate: float
    num_mel_bins: int
    min_freq: float
    max_freq: float
    power_to_db: bool
    top_db: float
    mag_exp: float
    min_power: float
    ref_power: float

    input_rank = 2

    def build(self, scope: Scope, x: Signal) -> Signal:
        constant, dtype = scope.graph.constant, x.value.dtype
        half = self.fft_length // 2
        limits.spend_on_table("its filters", half + 1, 2 * self.fft_length + self.num_mel_bins)
        before = ops.slice_axis(x.value, 1, 1, half + 1)
        after = ops.slice_axis(x.value, 1, -half - 1, -1)
        tracks = ops.unsqueeze(ops.concat([ops.flip(before, 1), x.value, ops.flip(after, 1)], 1), 1)
        frames = Window((self.fft_length,), (self.sequence_stride,))
        parts = ops.conv(tracks, constant(self._waves()[:, None], dtype), None, frames)
        real, imaginary = ops.split(parts * parts, 2, axis=1)
        y = constant(self._bands(), dtype) @ (real + imaginary) ** (self.mag_exp / 2)
        if self.power_to_db:
            reference = max(abs(self.ref_power), self.min_power)
            y = ops.log(ops.maximum(y, self.min_power) / reference) * float(10 / np.log(10))
            y = ops.maximum(y, ops.reduce("max", y) - self.top_db)
        return Signal.from_array(y, None)

    def _waves(self) -> NDArray[np.float64]:
        """The windowed cosines, then the sines, by frequency and sample."""
        size, length, level = self.fft_length, self.sequence_length, WINDOWS[self.window]
        period = length - length % 2  # TensorFlow's periodic windows are so only at even lengths
        window = level - (1 - level) * np.cos(2 * np.pi * np.arange(length) / period)
        before = (size - length) // 2
        window = np.pad(window, (before, size - length - before)) if self.window else np.ones(size)
        angles = 2 * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(size)) / size
        return np.asarray(np.concatenate([np.cos(angles), np.sin(angles)]) * window)

    def _bands(self) -> NDArray[np.float64]:
        """[mel bins, frequencies]: triangles that are evenly spaced in mels."""
        hertz = np.linspace(0, self.sampling_rate / 2, self.fft_length // 2 + 1)
        pitches = np.log1p(hertz / 700)
        ends = np.log1p(np.array([self.min_freq, self.max_freq]) / 700)
        edges, width = np.linspace(ends[0], ends[1], self.num_mel_bins + 2, retstep=True)
        return np.asarray(np.maximum(1 - abs(pitches - edges[1:-1, None]) / width, 0) * (hertz > 0))
