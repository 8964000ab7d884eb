"""Dense, embedding, encoding and activation layers."""

from typing import Any

from dl4py import nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.compiled import loss_for
from dl4py.formats.keras.rule import Imported, Site, require, rule
from dl4py.formats.keras.settings import activation_for, elu, rectifier
from dl4py.nn.keras.activations import ALONG_AN_AXIS
from dl4py.nn.keras.core import EinsumDense, TernaryDense, Unembedding
from dl4py.nn.keras.wrappers import EachStep, OverAxes
from dl4py.nn.layers.masking import MaskingIndexZero

_POINTWISE = {3: nn.Convolution1DLayer, 4: nn.ConvolutionLayer, 5: nn.Convolution3D}


def identity() -> nn.Layer:
    """DL4J's own IdentityLayer is a SameDiff layer, which takes fewer kinds of input."""
    return nn.ActivationLayer(activation="identity")


@rule("Dense", takes_mask=True)
def dense(
    site: Site, *, units: int, activation: Any, use_bias: bool, kernel_constraint: Any = None
) -> Imported:
    weights, function = site.named("W", use_bias and "b"), activation_for(activation)
    settings: dict[str, Any] = {"n_out": units, "activation": function, "has_bias": use_bias}
    loss = loss_for(site.loss, function, site.keras_version)
    if site.rank == 2:
        return Imported(
            nn.OutputLayer(loss=loss, **settings) if loss else nn.DenseLayer(**settings), weights
        )
    if site.rank == 3 and loss:
        return Imported(nn.RnnOutputLayer(loss=loss, data_format="NWC", **settings), weights)
    if site.rank not in _POINTWISE or kernel_constraint:
        bias_axes = "b" if use_bias else None
        return einsum_dense(
            site, equation="...a,ab->...b", activation=activation, bias_axes=bias_axes
        )
    layer = _POINTWISE[site.rank](
        kernel_size=1, data_format=site.format("channels_last"), **settings
    )
    # A 1D kernel's values lie as [size, in, out], as Keras's do, and the others' as [out, in, ...].
    values = weights["W"] if site.rank == 3 else weights["W"].T
    shape = units, -1, *[1] * max(site.rank - 2, 2)
    return Imported(layer, weights | {"W": values.reshape(shape)})


@rule("EinsumDense")
def einsum_dense(
    site: Site, *, equation: str, activation: Any, bias_axes: str | None, output_shape: Any = None
) -> Imported:
    weights = site.named("W", bool(bias_axes) and "b")
    layer = EinsumDense(
        equation=equation,
        kernel_shape=weights["W"].shape,
        bias_shape=weights["b"].shape if bias_axes else None,
        activation=activation_for(activation),
    )
    return Imported(layer, weights)


@rule("TernaryDense", takes_mask=True)
def ternary_dense(
    site: Site, *, units: int, threshold: float | None, activation: Any, use_bias: bool
) -> Imported:
    layer = TernaryDense(
        n_out=units,
        threshold=threshold,
        activation=activation_for(activation),
        has_bias=use_bias,
        data_format=site.format("channels_last"),
    )
    return Imported(layer, site.named("W", use_bias and "b"))


@rule("Embedding")
def embedding(site: Site, *, input_dim: int, output_dim: int, mask_zero: bool) -> Imported:
    layer: nn.Layer = nn.EmbeddingSequenceLayer(
        n_in=input_dim, n_out=output_dim, output_format="NWC"
    )
    if mask_zero:
        require(rank=(site.rank, 2))
        layer = MaskingIndexZero(layer)
    for _ in site.shape[2:]:
        layer = EachStep(layer, channels_last=False)
    return Imported(layer, site.named("W"))


@rule("ReversibleEmbedding")
def reversible_embedding(
    site: Site,
    *,
    input_dim: int,
    output_dim: int,
    tie_weights: bool,
    logit_soft_cap: float | None = None,
    reverse: bool = False,
) -> Imported:
    require(tie_weights=(tie_weights, True))
    if not reverse:
        return embedding(site, input_dim=input_dim, output_dim=output_dim, mask_zero=False)
    layer = Unembedding(
        n_out=input_dim, cap=logit_soft_cap, data_format=site.format("channels_last")
    )
    return Imported(layer, site.named("W"))


@rule("Activation", takes_mask=True)
def activation_layer(site: Site, *, activation: Any) -> Imported:
    function = activation_for(activation)
    if site.rank == 2 and (loss := loss_for(site.loss, function, site.keras_version)):
        return Imported(nn.LossLayer(activation=function, loss=loss))
    layer = nn.ActivationLayer(activation=function, softmax_on_last_axis=function == "softmax")
    if site.rank > 2 and getattr(function, "function", None) in ALONG_AN_AXIS:
        return Imported(OverAxes(layer, site.axes(-1)))
    return Imported(layer)


@rule("Softmax", takes_mask=True)
def softmax(site: Site, *, axis: int | list[int], robust_masking: bool = False) -> Imported:
    if site.is_masked:  # Keras lays the mask's [batch, time] over the input's [time, features]
        raise UnsupportedError("on a masked input")
    if (axes := site.axes(axis)) == site.axes(-1):
        return activation_layer(site, activation="softmax")
    return Imported(OverAxes(nn.ActivationLayer(activation="softmax"), axes))


@rule("ReLU", "LeakyReLU", takes_mask=True)
def relu(
    site: Site, *, max_value: Any = None, negative_slope: Any = 0.0, threshold: Any = 0.0
) -> Imported:
    return Imported(nn.ActivationLayer(activation=rectifier(max_value, negative_slope, threshold)))


@rule("ELU", takes_mask=True)
def elu_layer(site: Site, *, alpha: float) -> Imported:
    return Imported(nn.ActivationLayer(activation=elu(alpha)))


@rule("PReLU", takes_mask=True)
def prelu(site: Site, *, shared_axes: list[int] | None = None) -> Imported:
    weights = site.named("W")
    shape = weights["W"].shape
    shared = tuple(axis for axis, size in enumerate(shape, 1) if size == 1)
    layer = nn.PReLULayer(input_shape=shape, shared_axes=shared or None, flat_at_zero=True)
    return Imported(layer, weights)


@rule("Identity", takes_mask=True)
def identity_layer(site: Site) -> Imported:
    return Imported(identity())
