"""`sd.cnn`: convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from dl4py.errors import unknown_name
from dl4py.library.windows import Format2D, Format3D, Mode
from dl4py.samediff.namespaces.cnn_convolutions import Convolutions, window_arguments
from dl4py.samediff.namespaces.namespace import Input, PerAxis
from dl4py.samediff.variable import SDVariable


class SDCNN(Convolutions):
    """`sd.cnn`: convolution and pooling.

    The mode "valid" pads both sides by `padding`. "same" pads to ceil(size / stride) outputs. As
    in DL4J, the stride is 1 unless it is set, for pooling too.
    """

    def dilation2d(
        self,
        x: Input,
        weights: Input,
        *,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        mode: Mode = "valid",
        name: str | None = None,
    ) -> SDVariable:
        """Greyscale dilation of NHWC images, with weights [height, width, channels]."""
        return self._op(
            "dilation2d",
            x,
            weights,
            stride=_four(stride),
            dilation=_four(dilation),
            mode=mode,
            name=name,
        )

    def im2col(
        self,
        x: Input,
        kernel: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        name: str | None = None,
    ) -> SDVariable:
        """The windows of NCHW images, as [batch, channels, *kernel, *positions]."""
        return self._op(
            "im2col", x, **window_arguments(kernel, stride, padding, dilation, "valid"), name=name
        )

    def upsampling2d(
        self, x: Input, scale: PerAxis, *, data_format: Format2D = "NCHW", name: str | None = None
    ) -> SDVariable:
        """Repeats each pixel `scale` times along each axis."""
        first = _channels_first(data_format, Format2D)
        return self._op("upsampling2d", x, scale=scale, channels_first=first, name=name)

    def upsampling3d(
        self, x: Input, scale: PerAxis, *, data_format: Format3D = "NCDHW", name: str | None = None
    ) -> SDVariable:
        """Repeats each voxel `scale` times along each axis."""
        first = _channels_first(data_format, Format3D)
        # Java reads the layout from one argument later than its kernel does.
        return self._op(
            "upsampling3d", x, scale=scale, channels_first=first, unused=first, name=name
        )

    def space_to_depth(
        self, x: Input, block_size: int, *, data_format: Format2D = "NCHW", name: str | None = None
    ) -> SDVariable:
        """Makes each square block one pixel, with channels in the order (row, column, channel)."""
        last = not _channels_first(data_format, Format2D)
        return self._op("space_to_depth", x, block_size=block_size, channels_last=last, name=name)

    def depth_to_space(
        self, x: Input, block_size: int, *, data_format: Format2D = "NCHW", name: str | None = None
    ) -> SDVariable:
        """The inverse of `space_to_depth`."""
        last = not _channels_first(data_format, Format2D)
        return self._op("depth_to_space", x, block_size=block_size, channels_last=last, name=name)

    def space_to_batch(
        self,
        x: Input,
        block_size: int,
        padding: Input = ((0, 0), (0, 0)),
        *,
        name: str | None = None,
    ) -> SDVariable:
        """Makes an image of each position in the square blocks of NHWC images.

        `padding` is added first, as ((top, bottom), (left, right)).
        """
        return self._op("space_to_batch", x, padding, block_size=block_size, name=name)

    def batch_to_space(
        self, x: Input, block_size: int, crops: Input = ((0, 0), (0, 0)), *, name: str | None = None
    ) -> SDVariable:
        """The inverse of `space_to_batch`, with `crops` in the place of its padding."""
        return self._op("batch_to_space", x, crops, block_size=block_size, name=name)


def _channels_first(data_format: str, formats: Any) -> bool:
    if data_format not in get_args(formats):
        raise unknown_name("data_format", data_format, get_args(formats))
    return data_format[1] == "C"


def _four(steps: PerAxis) -> list[int]:
    return [1, *(steps if isinstance(steps, Sequence) else [steps] * 2), 1]
