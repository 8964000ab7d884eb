"""The convolutions of `sd.cnn`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dl4py.library.windows import CausalMode, Format1D, Format2D, Format3D, Mode, WeightsFormat
from dl4py.samediff.namespaces import converters
from dl4py.samediff.namespaces.generated import GeneratedCNN
from dl4py.samediff.namespaces.namespace import Input, PerAxis
from dl4py.samediff.variable import SDVariable


class Convolutions(GeneratedCNN):
    """The convolutions of `sd.cnn`, which read their kernel's size from the weights."""

    def conv1d(
        self,
        x: Input,
        weights: Input,
        bias: Input | None = None,
        *,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        mode: CausalMode = "valid",
        data_format: Format1D = "NCW",
        name: str | None = None,
    ) -> SDVariable:
        """Cross-correlation with weights [width, in, out]. "causal" pads only the start."""
        window = window_arguments(_kernel(weights, 1), stride, padding, dilation, mode)
        return self._op("conv1d", x, weights, bias, **window, data_format=data_format, name=name)

    def conv2d(
        self,
        x: Input,
        weights: Input,
        bias: Input | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        mode: Mode = "valid",
        data_format: Format2D = "NCHW",
        weights_format: WeightsFormat = "YXIO",
        name: str | None = None,
    ) -> SDVariable:
        """Cross-correlation with weights [height, width, in, out].

        The `weights_format` "OIYX" is [out, in, height, width], and "OYXI" has `in` last.
        """
        window = window_arguments(
            _kernel(weights, 2, weights_format), stride, padding, dilation, mode
        )
        return self._op(
            "conv2d",
            x,
            weights,
            bias,
            **window,
            data_format=data_format,
            weights_format=weights_format,
            name=name,
        )

    def conv3d(
        self,
        x: Input,
        weights: Input,
        bias: Input | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        mode: Mode = "valid",
        data_format: Format3D = "NCDHW",
        name: str | None = None,
    ) -> SDVariable:
        """Cross-correlation with weights [depth, height, width, in, out]."""
        window = window_arguments(_kernel(weights, 3), stride, padding, dilation, mode)
        return self._op("conv3dnew", x, weights, bias, **window, data_format=data_format, name=name)

    def depthwise_conv2d(
        self,
        x: Input,
        weights: Input,
        bias: Input | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        mode: Mode = "valid",
        data_format: Format2D = "NCHW",
        name: str | None = None,
    ) -> SDVariable:
        """Filters each channel alone, with weights [height, width, in, filters for each]."""
        window = window_arguments(_kernel(weights, 2), stride, padding, dilation, mode)
        return self._op(
            "depthwise_conv2d", x, weights, bias, **window, data_format=data_format, name=name
        )

    def separable_conv2d(
        self,
        x: Input,
        depth_weights: Input,
        point_weights: Input,
        bias: Input | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        mode: Mode = "valid",
        data_format: Format2D = "NCHW",
        name: str | None = None,
    ) -> SDVariable:
        """`depthwise_conv2d`, then a convolution with `point_weights` [1, 1, in · filters, out]."""
        window = window_arguments(_kernel(depth_weights, 2), stride, padding, dilation, mode)
        return self._op(
            "sconv2d",
            x,
            depth_weights,
            point_weights,
            bias,
            **window,
            data_format=data_format,
            name=name,
        )

    def deconv2d(
        self,
        x: Input,
        weights: Input,
        bias: Input | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        mode: Mode = "valid",
        data_format: Format2D = "NCHW",
        name: str | None = None,
    ) -> SDVariable:
        """The transpose of `conv2d`, with weights [height, width, out, in].

        `padding` is cut from the output, and "same" gives size · stride outputs.
        """
        window = window_arguments(_kernel(weights, 2), stride, padding, dilation, mode)
        return self._op("deconv2d", x, weights, bias, **window, data_format=data_format, name=name)

    def deconv3d(
        self,
        x: Input,
        weights: Input,
        bias: Input | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        mode: Mode = "valid",
        data_format: Format3D = "NCDHW",
        name: str | None = None,
    ) -> SDVariable:
        """The transpose of `conv3d`, with weights [depth, height, width, out, in]."""
        window = window_arguments(_kernel(weights, 3), stride, padding, dilation, mode)
        return self._op("deconv3d", x, weights, bias, **window, data_format=data_format, name=name)


def window_arguments(
    kernel: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis, mode: str
) -> dict[str, Any]:
    padding = converters.padding(padding, mode)
    sizes = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    return sizes | {"mode": mode}


def _kernel(weights: Input, axes: int, weights_format: str = "YXIO") -> PerAxis:
    """The window's size, which Java wants spelt out; -1 leaves it to the op to find."""
    shape = weights.shape if isinstance(weights, SDVariable) else np.shape(weights)
    if shape is None or len(shape) != axes + 2:
        return -1
    sizes = [n if isinstance(n, int) else -1 for n in shape[weights_format.find("Y") :][:axes]]
    return sizes if axes > 1 else sizes[0]
