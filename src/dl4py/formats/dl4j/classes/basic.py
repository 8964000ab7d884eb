"""Dense, output, loss, normalisation and frozen layers."""

from typing import Any

from dl4py.formats.dl4j.classes.settings import LAYERS, format_key
from dl4py.formats.dl4j.codec import (
    OWN_PACKAGE,
    SHARED_FIELDS,
    InTraining,
    Json,
    Key,
    OwnKey,
    Unstored,
    java,
    remark,
)
from dl4py.nn.layers import dense, frozen, normalization, output, scaling
from dl4py.train.updaters import NoOp

_XAVIER = {"@class": "org.deeplearning4j.nn.weights.WeightInitXavier"}
_IDENTITY = {"@class": "org.nd4j.linalg.activations.impl.ActivationIdentity"}
_OVER_CHANNELS = "dl4pySoftmaxOverChannels"


def without_weights(layer: Any) -> Json:
    """DL4J gives some layers the settings of weights that they do not have, and reads them."""
    settings = {"regularization": [], "regularizationBias": [], "weightInitFn": _XAVIER}
    return settings | ({} if hasattr(layer, "activation") else {"activationFn": _IDENTITY})


def _batch_norm_for(layer: normalization.FixedNormalization) -> Any:
    return frozen.FrozenLayer(
        normalization.BatchNormalization(
            name=layer.name,
            n_in=layer.n_in,
            data_format=layer.data_format,
            eps=1e-30,  # DL4J refuses 0
            use_log_std=False,
            updater=NoOp(),
        ),
        name=layer.name,
    )


class _SoftmaxOnLastAxis(Unstored):
    """It holds for each of DL4J's softmaxes, and for ours unless they say otherwise."""

    def read(self, json: Json) -> Any:
        activation = SHARED_FIELDS["activation"].read(json)
        return activation == "softmax" and not json.get(_OVER_CHANNELS)


def _activation_keys(layer: dense.ActivationLayer) -> Json:
    channels_first = (layer.data_format or "").startswith("NC")
    if layer.activation != "softmax" or layer.softmax_on_last_axis or not channels_first:
        return {}
    remark(
        f"DL4J would take an ActivationLayer's softmax along the last axis of {layer.data_format}, "
        "not over the channels. Use a channels-last layout, or a loss layer's softmax"
    )
    return {_OVER_CHANNELS: True}


def _batch_norm_keys(layer: normalization.BatchNormalization) -> Json:
    if layer.data_format in ("NCW", "NCDHW", "NDHWC"):
        remark(f"DL4J fails on a BatchNormalization of {layer.data_format} data, or miscomputes it")
    return without_weights(layer) | {"nout": layer.n_in}


def _frozen_keys(wrapper: frozen.FrozenLayer) -> Json:
    if type(wrapper.layer) is output.OutputLayer:
        remark("DL4J refuses an OutputLayer inside a FrozenLayer. Use FrozenLayerWithBackprop")
    return {}


java(LAYERS, dense.DenseLayer, gain_init=Key("gainInit", unset=1.0))
java("org.deeplearning4j.nn.layers.util", dense.IdentityLayer)
java(LAYERS, scaling.PReLULayer, flat_at_zero=OwnKey("dl4pyFlatAtZero"))
java(
    f"{LAYERS}.misc",
    scaling.ElementWiseMultiplicationLayer,
    extra=lambda layer: {"nout": layer.n_in},
)
java(
    LAYERS,
    dense.ActivationLayer,
    data_format=Unstored(),
    softmax_on_last_axis=_SoftmaxOnLastAxis(),
    extra=_activation_keys,
)
java(LAYERS, dense.DropoutLayer, output.LossLayer, extra=without_weights)
java(LAYERS, output.OutputLayer)
java(LAYERS, output.RnnOutputLayer, data_format=format_key("rnnDataFormat", "NCW"))
for _layer, _format in (
    (output.RnnLossLayer, format_key("rnnDataFormat", "NCW")),
    (output.CnnLossLayer, format_key("format", "NCHW")),
    (output.Cnn3DLossLayer, format_key("dataFormat", "NCDHW")),
):
    java(LAYERS, _layer, data_format=_format, extra=without_weights)
java(
    LAYERS,
    normalization.BatchNormalization,
    data_format=Key(
        "cnn2DFormat", lambda f: "NHWC" if f.endswith("C") else "NCHW", unset="NCHW", absent="NCHW"
    ),
    unbiased_variance=OwnKey("dl4pyUnbiasedVariance", InTraining("would record a biased variance")),
    extra=_batch_norm_keys,
)
java(LAYERS, normalization.LocalResponseNormalization, data_format=format_key("dataFormat", "NCHW"))
java(OWN_PACKAGE, normalization.FixedNormalization, stand_in=_batch_norm_for)
java(f"{LAYERS}.misc", frozen.FrozenLayer, extra=_frozen_keys)
java(
    f"{LAYERS}.misc",
    frozen.FrozenLayerWithBackprop,
    layer="underlying",
    keeps_dropout=OwnKey(
        "dl4pyKeepsDropout", InTraining("would drop nothing out in a frozen layer")
    ),
)
