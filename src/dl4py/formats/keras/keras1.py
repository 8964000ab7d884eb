"""Layers of Keras 1, put as Keras 2 would store them."""

import re
from typing import Any

import numpy as np

from dl4py.errors import UnsupportedError
from dl4py.formats.keras.stored import Json
from dl4py.ops.record import Array

_CLASSES = {
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
_MERGES = {
    "sum": "Add",
    "mul": "Multiply",
    "ave": "Average",
    "max": "Maximum",
    "concat": "Concatenate",
    "dot": "Dot",
}
_SETTINGS = {
    "output_dim": "units",
    "nb_filter": "filters",
    "bias": "use_bias",
    "border_mode": "padding",
    "filter_length": "kernel_size",
    "pool_length": "pool_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "length": "size",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "p": "rate",
    "sigma": "stddev",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
}
_OF_EMBEDDING = {"W_regularizer": "embeddings_regularizer", "W_constraint": "embeddings_constraint"}
_IDLE = ("input_dim", "input_dtype", "consume_less", "dim_ordering")
_KERNEL_SIZES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_GATE_ORDERS = {9: (0, 1, 2), 12: (0, 2, 1, 3)}  # by the number of arrays; an LSTM's are i, c, f, o


def upgraded(layer: Json, weights: list[Array]) -> tuple[Json, list[Array]]:
    old, kind = layer["config"], layer["class_name"]
    kind = _CLASSES.get(kind) or re.sub("^(Atrous)?Convolution", "Conv", kind)
    if kind == "Merge":
        return layer | _merge(old), weights
    renamed, idle = (_OF_EMBEDDING, ("input_dtype",)) if kind == "Embedding" else (_SETTINGS, _IDLE)
    config: Json = {
        renamed.get(key, key): _penalty(value) if key.endswith("regularizer") else value
        for key, value in old.items()
        if key not in idle and not key.endswith("init")
    }
    if "dim_ordering" in old or re.match("(Conv|LocallyConnected)1D", kind):
        is_first = old.get("dim_ordering") == "th"
        config["data_format"] = "channels_first" if is_first else "channels_last"
    if sizes := [config.pop(key) for key in _KERNEL_SIZES if key in config]:
        config["kernel_size"] = sizes
    if kind.endswith("1D"):
        listed = config.keys() & {"kernel_size", "pool_size", "strides", "dilation_rate"}
        config |= {key: [config[key]] for key in listed if config[key] is not None}
    if "Conv" in kind:
        config.setdefault("dilation_rate", [1] * len(config["kernel_size"]))
        config.setdefault("strides", [1] * len(config["kernel_size"]))
        weights = [_kernel(kind, config, x) if x.ndim > 3 else x for x in weights]
    if kind in ("Dense", "SimpleRNN", "GRU", "LSTM") or "Conv" in kind:
        config.setdefault("use_bias", True)
    if kind in ("GRU", "LSTM", "ConvLSTM2D") and (order := _GATE_ORDERS.get(len(weights))):
        weights = [np.concatenate([weights[3 * g + i] for g in order], -1) for i in range(3)]
    if kind == "BatchNormalization":
        config |= {"center": True, "scale": True}
    elif kind.startswith("ZeroPadding"):
        config["padding"] = _padding(config["padding"], int(kind[-2]))
    elif kind == "LocallyConnected2D" or kind == "LocallyConnected1D":
        config.setdefault("implementation", 1)
    return layer | {"class_name": kind, "config": config}, weights


def _merge(old: Json) -> Json:
    if old.get("mode_type", "raw") != "raw" or old["mode"] not in _MERGES or old.get("output_mask"):
        raise UnsupportedError(f"mode={old['mode'] if old['mode'] == 'cos' else 'a function'}")
    settings = {
        "concat": {"axis": old.get("concat_axis", -1)},
        "dot": {"axes": old.get("dot_axes", -1), "normalize": False},
    }
    config = {"name": old["name"], **settings.get(old["mode"], {})}
    return {"class_name": _MERGES[old["mode"]], "config": config}


def _penalty(stored: Json | None) -> Json | None:
    if not stored:
        return None
    kind = "L1L2" if stored.keys() >= {"l1", "l2"} else stored["name"]
    return {"class_name": kind, "config": {key: stored.get(key, 0) for key in ("l1", "l2")}}


def _kernel(kind: str, config: Json, kernel: Array) -> Array:
    if kind == "Conv1D":  # stored as a 2D one, and in the earliest versions with the filters first
        is_last = kernel.shape[:2] == (*config["kernel_size"], 1)
        is_last = is_last and kernel.shape[-1] == config["filters"]
        return kernel[:, 0] if is_last else kernel[..., 0].transpose(2, 1, 0)
    if config["data_format"] == "channels_first":
        kernel = np.moveaxis(kernel, (0, 1), (-1, -2))
    return kernel.swapaxes(-1, -2) if kind == "Conv2DTranspose" else kernel


def _padding(padding: Any, rank: int) -> Any:
    if isinstance(padding, dict):
        sides = ("top", "bottom", "left", "right")[-2 * rank :]
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    pairs = np.broadcast_to(np.reshape(padding, (rank, -1)), (rank, 2)).tolist()
    return pairs[0] if rank == 1 else pairs
