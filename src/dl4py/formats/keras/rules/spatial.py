"""Convolution and pooling layers."""

import math
from typing import Any, NamedTuple

import numpy as np

from dl4py import limits, nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, rule
from dl4py.formats.keras.settings import activation_for
from dl4py.library.attributes import Attributes
from dl4py.nn.keras import spatial as own
from dl4py.ops import Window
from dl4py.ops.record import Array

_MODES = {"valid": "truncate", "same": "same", "causal": "causal"}
_CONVOLUTIONS = {1: nn.Convolution1DLayer, 2: nn.ConvolutionLayer, 3: nn.Convolution3D}
_POOLS = {1: nn.Subsampling1DLayer, 2: nn.SubsamplingLayer, 3: nn.Subsampling3DLayer}


def _in_1_to_3_dimensions(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in (1, 2, 3)]


class _Sliding(NamedTuple):
    window: Window
    padding: str
    data_format: str | None

    @staticmethod
    def of(
        site: Site, size: Any, strides: Any, dilation: Any, padding: str, data_format: str
    ) -> "_Sliding":
        if padding not in _MODES:
            raise UnsupportedError(f"padding={padding}")
        size, strides, dilation = (
            tuple(np.broadcast_to(value, site.rank - 2).tolist())
            for value in (size, strides or size, dilation)
        )
        return _Sliding(Window(size, strides, dilation), padding, site.format(data_format))

    @property
    def rank(self) -> int:
        return len(self.window.size)

    def skips_cells(self) -> bool:
        """DL4J may then centre "same" windows, where Keras starts at the edge."""
        gaps = np.subtract(self.window.stride, self.window.extent)
        skips = self.padding == "same" and bool(gaps.max() > 1)
        if skips and self.rank == 3:  # so do TensorFlow's CPU kernels, unlike the other backends'
            raise UnsupportedError(f"padding=same with strides {self.window.stride}")
        return skips

    def for_dl4j(self) -> dict[str, Any]:
        return self._geometry() | {"convolution_mode": _MODES[self.padding]}

    def for_own(self, sides: list[int] | None = None) -> dict[str, Any]:
        paddings = {"valid": (), "same": "same", "causal": (self.window.extent[0] - 1, 0)}
        return self._geometry() | {"padding": tuple(sides) if sides else paddings[self.padding]}

    def _geometry(self) -> dict[str, Any]:
        return {
            "kernel_size": self.window.size,
            "stride": self.window.stride,
            "dilation": self.window.dilation,
            "data_format": self.data_format,
        }


def _transposed(layer: nn.Layer, weights: dict[str, Array], **orders: tuple[int, ...]) -> Imported:
    moved = {key: weights[key].transpose(order) for key, order in orders.items()}
    return Imported(layer, weights | moved, moves=orders)


class _Filter(Attributes):
    kernel_size: Any
    strides: Any
    padding: str
    activation: Any
    use_bias: bool
    data_format: str

    def sliding(self, site: Site, dilation: Any = 1) -> _Sliding:
        window = self.kernel_size, self.strides, dilation
        return _Sliding.of(site, *window, self.padding, self.data_format)

    def settings(self, **sizes: int) -> dict[str, Any]:
        activation = activation_for(self.activation, self.data_format)
        return {"activation": activation, "has_bias": self.use_bias, **sizes}


@rule(*_in_1_to_3_dimensions("Conv{}D"))
def convolution(
    site: Site,
    *,
    filters: int,
    conv: _Filter,
    dilation_rate: Any,
    groups: int = 1,
    kernel_constraint: Any = None,
) -> Imported:
    sliding = conv.sliding(site, dilation_rate)
    weights, rank = site.named("W", conv.use_bias and "b"), sliding.rank
    settings = conv.settings(n_out=filters)
    # A Convolution1DLayer's W has no axes that a norm could be taken over.
    if groups > 1 or sliding.skips_cells() or (rank == 1 and kernel_constraint):
        layer = own.GroupedConvolution(groups=groups, **settings, **sliding.for_own())
        return Imported(layer, weights)
    native = _CONVOLUTIONS[rank](**settings, **sliding.for_dl4j())
    if rank == 1:
        return Imported(native, weights | {"W": weights["W"].reshape(*weights["W"].shape[::-1], 1)})
    return _transposed(native, weights, W=(rank + 1, rank, *range(rank)))


@rule(*_in_1_to_3_dimensions("Conv{}DTranspose"))
def transposed_convolution(
    site: Site, *, filters: int, conv: _Filter, dilation_rate: Any = 1, output_padding: Any = None
) -> Imported:
    sliding = conv.sliding(site, dilation_rate)
    weights = site.named("W", conv.use_bias and "b")
    settings = conv.settings(n_out=filters)
    extent = np.array(sliding.window.extent)
    overlaps = extent - sliding.window.stride
    if output_padding is None and overlaps.min() >= 0 and sliding.rank == 2:
        layer = nn.Deconvolution2D(**settings, **sliding.for_dl4j())
        return _transposed(layer, weights, W=(3, 2, 0, 1))
    if output_padding is None and overlaps.min() >= 0 and sliding.rank == 3:
        return Imported(nn.Deconvolution3D(**settings, **sliding.for_dl4j()), weights)
    if output_padding is None:
        cuts = overlaps if conv.padding == "same" else overlaps.clip(max=0)
    else:
        cuts = extent // 2 * 2 * (conv.padding == "same") - output_padding
    before = cuts.clip(0) // 2
    sides = np.stack([before, cuts - before], axis=1).ravel().tolist()
    return Imported(own.TransposedConvolution(**settings, **sliding.for_own(sides)), weights)


@rule("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D")
def depthwise_convolution(
    site: Site,
    *,
    depth_multiplier: int,
    conv: _Filter,
    dilation_rate: Any,
    filters: int | None = None,
) -> Imported:
    sliding = conv.sliding(site, dilation_rate)
    weights = site.named("W", bool(filters) and "pW", conv.use_bias and "b")
    settings = conv.settings(depth_multiplier=depth_multiplier)
    if sliding.rank == 1 or sliding.skips_cells():
        layer = own.DepthwiseConvolution(n_out=filters, **settings, **sliding.for_own())
        return Imported(layer, weights)
    if not filters:
        return Imported(nn.DepthwiseConvolution2D(**settings, **sliding.for_dl4j()), weights)
    separable = nn.SeparableConvolution2D(n_out=filters, **settings, **sliding.for_dl4j())
    return _transposed(separable, weights, W=(3, 2, 0, 1), pW=(3, 2, 0, 1))


class _LocalFilter(_Filter):
    data_format: str = "channels_last"


@rule("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(
    site: Site, *, filters: int, conv: _LocalFilter, implementation: int = 1
) -> Imported:
    """DL4J's layers of these names share one bias among all positions."""
    sliding, padding, data_format = conv.sliding(site), conv.padding, conv.data_format
    space, size = np.array(site.space(data_format)), np.array(sliding.window.size)
    before = size // 2 * (padding == "same")
    after = (size - 1 - before) * (padding == "same")
    positions = (space + before + after - size) // sliding.window.stride + 1
    weights, is_last = site.named("W", conv.use_bias and "b"), data_format == "channels_last"
    kernel, [channels] = weights["W"], site.sizes(site.axes(-1 if is_last else 1))
    if implementation != 1:
        sources = _sources(sliding.window, space, before, positions, channels, is_last)
        kernel = _from_matrix(kernel, sources, filters, is_last, is_sparse=implementation == 3)
    elif is_last:
        kernel = kernel.reshape(len(kernel), -1, channels, filters).swapaxes(1, 2)
    weights["W"] = kernel.reshape(math.prod(positions), -1, filters)
    if conv.use_bias:  # for channels-first data, Keras reshapes it and does not transpose it
        bias = weights["b"]
        weights["b"] = np.moveaxis(bias, -1, 0) if is_last else bias.reshape(filters, *positions)
    sides = np.stack([before, after], axis=1).ravel().tolist()
    layer = own.UnsharedConvolution(n_out=filters, **conv.settings(), **sliding.for_own(sides))
    return Imported(layer, weights, moves=dict.fromkeys(weights))


def _numbered(channels: int, space: Any, is_last: bool) -> Array:
    """[channels, *space]: where each value lies in one flattened example."""
    limits.spend_on_table("the indices of its input", channels, *space)
    numbers = np.arange(channels * math.prod(space))
    if is_last:
        return np.moveaxis(numbers.reshape(*space, channels), -1, 0)
    return numbers.reshape(channels, *space)


def _sources(
    window: Window, space: Any, before: Any, positions: Any, channels: int, is_last: bool
) -> Array:
    """[positions, channels · window cells]: the input value that each weight meets, or -1."""
    pads = tuple((lead, size - 1) for lead, size in zip(before, window.size, strict=True))
    limits.spend_on_table(
        "the indices of its patches", channels, *np.add(space, window.size), *window.size, arrays=2
    )
    numbers = _numbered(channels, space, is_last)[None]
    patches = Window(window.size, window.stride, padding=pads).patches(numbers, -1)[0]
    patches = patches[:, *map(slice, positions)]
    return np.reshape(np.moveaxis(patches, 0, -2), (math.prod(positions), -1))


def _from_matrix(
    kernel: Array, sources: Array, filters: int, is_last: bool, *, is_sparse: bool
) -> Array:
    """From a matrix of all inputs by all outputs, or its used entries in the outputs' order."""
    targets = _numbered(filters, [len(sources)], is_last).T
    limits.spend_on_table("the indices of its weights", *sources.shape, filters, arrays=4)
    rows, columns = np.broadcast_arrays(sources[:, :, None], targets[:, None])
    used, weights = rows >= 0, np.zeros(rows.shape, kernel.dtype)
    if is_sparse:
        weights[used] = kernel[np.lexsort((rows[used], columns[used])).argsort()]
    else:
        weights[used] = kernel.reshape(-1, targets.size)[rows[used], columns[used]]
    return weights


def _pooling(stem: str, kind: str) -> None:
    @rule(*_in_1_to_3_dimensions(f"{stem}Pooling{{}}D"))
    def windowed(
        site: Site,
        *,
        pool_size: Any,
        strides: Any,
        padding: str,
        data_format: str = "channels_last",
    ) -> Imported:
        sliding = _Sliding.of(site, pool_size, strides, 1, padding, data_format)
        if sliding.skips_cells():
            return Imported(own.WindowedPooling(pooling_type=kind, **sliding.for_own()))
        return Imported(_POOLS[sliding.rank](pooling_type=kind, **sliding.for_dl4j()))

    @rule(*_in_1_to_3_dimensions(f"Global{stem}Pooling{{}}D"), takes_mask=kind == "avg")
    def whole(
        site: Site, *, data_format: str = "channels_last", keepdims: bool = False
    ) -> Imported:
        layer = nn.GlobalPoolingLayer(
            pooling_type=kind,
            collapse_dimensions=not keepdims,
            data_format=site.format(data_format),
        )
        return Imported(layer)

    @rule(*_in_1_to_3_dimensions(f"Adaptive{stem}Pooling{{}}D"))
    def adaptive(site: Site, *, output_size: Any, data_format: str) -> Imported:
        sizes = tuple(np.broadcast_to(output_size, len(site.space(data_format))).tolist())
        format = site.format(data_format)
        return Imported(
            own.AdaptivePooling(output_size=sizes, pooling_type=kind, data_format=format)
        )


_pooling("Max", "max")
_pooling("Average", "avg")
