"""The discrete Fourier transform. The last axis holds a real part, and maybe an imaginary one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Dim, Type
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct


class Fourier(Primitive):
    """Along one axis of a signal of the length in its second input; `x` is cut or padded to fit."""

    axis: int
    inverse: bool = False
    one_sided: bool = False
    """The spectrum is only the first length // 2 + 1 bins, and its inverse is real."""

    integer_inputs = (1,)

    def infer(self, x: Type, length: Type) -> Type:
        axis, dims, [count] = x.axis(self.axis), list(x.shape), length.elements
        if not x.is_float or (isinstance(dims[-1], int) and dims[-1] not in (1, 2)):
            raise ShapeError(f"expected floats with a last axis of 1 or 2 parts, found {x}")
        if axis == x.rank - 1:
            raise ShapeError("the last axis holds real and imaginary parts, and is no signal")
        _check_length(count)
        if self.one_sided and not self.inverse:
            count = count // 2 + 1 if isinstance(count, int) else None
        dims[axis], dims[-1] = count, 1 if self.one_sided and self.inverse else 2
        return x.with_shape(*dims)

    def run(self, x: Tensor, length: int) -> Tensor:
        _check_length(length)
        axis, wide = self.axis % x.ndim, x.to(torch.promote_types(x.dtype, torch.float32))
        signal = wide[..., 0] if x.shape[-1] == 1 else torch.complex(*wide.unbind(-1))
        y = self._transform(torch.fft, signal, length, axis)
        # In torch 2.9, view_as_real refuses a gradient with an odd stride on an axis of size 1.
        return torch.stack([y.real, y.imag] if y.is_complex() else [y], -1).to(x.dtype)

    def reference(self, x: Array, length: Array) -> Array:
        signal = x @ np.array([1, 1j])[: x.shape[-1]]
        y = self._transform(np.fft, signal, int(length), self.axis % x.ndim)
        return np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1)

    def _transform(self, fft: Any, signal: Any, length: int, axis: int) -> Any:
        if self.inverse:
            return (fft.irfft if self.one_sided else fft.ifft)(signal, length, axis)
        bins = slice(length // 2 + 1 if self.one_sided else None)
        return fft.fft(signal, length, axis)[(slice(None),) * axis + (bins,)]

    @classmethod
    def samples(cls) -> Samples:
        real, pairs = distinct(3, 5, 1), distinct(3, 5, 2)
        yield Sample(cls(1), real, 5)
        yield Sample(cls(-2, one_sided=True), real, 8)
        yield Sample(cls(0, inverse=True), pairs, 2)
        yield Sample(cls(1, inverse=True, one_sided=True), pairs, 9)
        yield Sample(cls(1), distinct(3, 5, 4), 5, rejected="1 or 2 parts")
        yield Sample(cls(1), real, 0, rejected="positive length")


def _check_length(length: Dim) -> None:
    if isinstance(length, int) and length < 1:
        raise ShapeError(f"expected a positive length, found {length}")
