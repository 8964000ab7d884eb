"""Layers of Keras 2 and tf.keras, put as Keras 3 would store them."""

from collections.abc import Callable

import numpy as np

from dl4py.errors import UnsupportedError
from dl4py.formats.keras.stored import Json, Origin
from dl4py.ops.record import Array

OLD_HARD_SIGMOID = "keras2_hard_sigmoid"
"""Its slope is 0.2, where that of Keras 3's "hard_sigmoid" is 1/6."""

_LAST = {"data_format": "channels_last"}
_UNDILATED = {"dilation_rate": [1, 1]}
_RECURRENT = {"return_state": False, "go_backwards": False, "stateful": False}
_ADDED_LATER: dict[str, Json] = {
    **dict.fromkeys(("Conv1D", "MaxPooling1D", "AveragePooling1D", "Flatten"), _LAST),
    **dict.fromkeys(("GlobalMaxPooling1D", "GlobalAveragePooling1D"), _LAST),
    **dict.fromkeys(("Conv2DTranspose", "SeparableConv2D", "DepthwiseConv2D"), _UNDILATED),
    **dict.fromkeys(("LSTM", "SimpleRNN", "ConvLSTM2D"), _RECURRENT),
    "GRUCell": {"reset_after": False},
    "GRU": _RECURRENT | {"reset_after": False},
    "UpSampling2D": {"interpolation": "nearest"},
    "ReLU": {"negative_slope": 0.0, "threshold": 0.0},
    "Dropout": {"noise_shape": None, "seed": None},
}
"""Settings that the early versions do not store, with the values that they behave by."""
_IDLE = ("batch_input_shape", "input_length", "autocast", "query_shape", "key_shape", "value_shape")
_FLIPPED_BY_THEANO = ("Conv1D", "Conv2D", "Conv3D", "Conv2DTranspose", "ConvLSTM2D")


def upgraded(layer: Json, weights: list[Array], origin: Origin) -> tuple[Json, list[Array]]:
    kind = layer["class_name"]
    config = _ADDED_LATER.get(kind, {}) | layer["config"]
    config = {key: value for key, value in config.items() if key not in _IDLE}
    if not kind.startswith("LocallyConnected"):  # there it tells how the kernel is stored
        config.pop("implementation", None)
    if kind.startswith(("Depthwise", "Separable")) or kind.endswith("Transpose"):
        config.pop("groups", None)  # their base class's, which they do not heed
    for key in "activation", "recurrent_activation":
        if config.get(key) == "hard_sigmoid":
            config[key] = OLD_HARD_SIGMOID
    if kind == "LeakyReLU":
        config["negative_slope"] = config.pop("alpha")
    elif kind == "ThresholdedReLU":
        kind = "ReLU"
        config |= {"threshold": config.pop("theta"), "max_value": None, "negative_slope": 0.0}
    elif kind in ("CuDNNLSTM", "CuDNNGRU"):
        kind = kind.removeprefix("CuDNN")
        config |= {"activation": "tanh", "recurrent_activation": "sigmoid", "use_bias": True}
        config |= {"reset_after": True} if kind == "GRU" else {}
        weights = _from_cudnn(weights, gates=3 if kind == "GRU" else 4)
    if origin.is_theano:
        weights = _from_theano(kind, config, weights)
    return layer | {"class_name": kind, "config": config}, weights


def _from_cudnn(weights: list[Array], gates: int) -> list[Array]:
    def by_gate(array: Array, convert: Callable[[Array], Array]) -> Array:
        return np.hstack([convert(part) for part in np.hsplit(array, gates)])

    kernel, recurrent, biases = weights
    biases = biases.reshape(2, -1)  # for the input and for the state
    return [
        by_gate(kernel, lambda part: part.reshape(part.shape[::-1]).T),
        by_gate(recurrent, np.transpose),
        biases if gates == 3 else biases.sum(axis=0),
    ]


def _from_theano(kind: str, config: Json, weights: list[Array]) -> list[Array]:
    """Theano convolves where the other backends correlate, and it pads in its own way."""
    if config.get("padding") == "same" or kind == "ConvLSTM2D":
        is_centred = "kernel_size" in config and all(size % 2 for size in config["kernel_size"])
        if not is_centred or (config["padding"] == "same" and max(config["strides"]) > 1):
            raise UnsupportedError("padding=same as Theano does it")
    if kind not in _FLIPPED_BY_THEANO:
        return weights
    return [np.flip(array, tuple(range(array.ndim - 2))) for array in weights]
