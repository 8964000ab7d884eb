"""Recurrent layers and masking."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dl4py import nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, require, rule, wrapped
from dl4py.formats.keras.settings import activation_for, dropout_at, is_built_in
from dl4py.library.attributes import Attributes
from dl4py.nn.keras.wrappers import TrainedAsInKeras
from dl4py.nn.layers.bidirectional import KerasBidirectional, Stepping
from dl4py.nn.layers.gated import StackedCells
from dl4py.ops.record import Array

_ENDS_MASKS = (3, 16)  # its recurrent layers do not pass a mask on, as those before did
_MERGE_MODES = {"concat": "concat", "sum": "add", "mul": "mul", "ave": "average"}
_CELLS = ("SimpleRNNCell", "LSTMCell", "GRUCell")


def passing_mask_on(site: Site, imported: Imported, *, needs_mask: bool = True) -> Imported:
    """As the recurrent layers and wrappers of the file's version of Keras do."""
    if not site.is_masked or (site.is_output and not site.loss):
        return imported
    if site.is_output and site.is_version_guessed:
        lacks = 'the "keras_version", which says whether the mask reaches the loss'
        return replace(imported, layer=TrainedAsInKeras(imported.layer, lacks=lacks))
    site.require_version()
    if site.keras_version < _ENDS_MASKS:
        return imported
    if site.keras_version > _ENDS_MASKS and not site.is_output:
        raise UnsupportedError("between a mask and later layers, where Keras's versions differ")
    return site.ending_mask(imported, hidden=not needs_mask)


class _Loop(Attributes):
    return_sequences: bool
    go_backwards: bool = False
    zero_output_for_mask: bool = False
    unroll: bool = False

    def around(self, site: Site, imported: Imported) -> Imported:
        layer, zeroes = imported.layer, self.zero_output_for_mask and site.is_masked
        if self.go_backwards or zeroes or (site.is_masked and site.is_given_state):
            layer = Stepping(layer, self.go_backwards, zeroes)
        if self.return_sequences:
            return passing_mask_on(site, replace(imported, layer=layer))
        return replace(imported, layer=nn.LastTimeStep(layer))


@rule("SimpleRNN", "LSTM", "GRU", takes_mask=True)
def recurrent(
    site: Site,
    *,
    units: int,
    activation: Any,
    use_bias: bool,
    loop: _Loop,
    recurrent_activation: Any = None,
    reset_after: bool = False,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    unit_forget_bias: bool = True,
    use_cudnn: Any = None,
) -> Imported:
    weights = site.named("W", "RW", use_bias and "b")
    settings: dict[str, Any] = {
        "n_out": units,
        "activation": activation_for(activation),
        "dropout": dropout_at(dropout, nn.SpatialDropout),  # the same features at each step
        "recurrent_dropout": dropout_at(recurrent_dropout),
        "data_format": "NWC",
    }
    if site.class_name != "SimpleRNN":
        settings["gate_activation"] = activation_for(recurrent_activation)
    if site.class_name == "GRU":
        imported = _gru(nn.GRU(reset_after=reset_after, has_bias=use_bias, **settings), weights)
    elif site.class_name == "LSTM":
        imported = Imported(
            nn.LSTM(**settings), {key: _in_dl4j_order(x) for key, x in weights.items()}
        )
    else:
        imported = Imported(nn.SimpleRnn(**settings), weights)
    imported = loop.around(site, imported)
    if use_bias or site.class_name == "GRU":
        return imported
    parameters = {**imported.parameters, "b": np.zeros(weights["W"].shape[1])}
    layer = TrainedAsInKeras(imported.layer, fixed=("b",))
    return replace(imported, layer=layer, parameters=parameters)


def _gru(layer: nn.GRU, weights: dict[str, Array]) -> Imported:
    if not (layer.has_bias and layer.reset_after):
        return Imported(layer, weights)
    biases = dict(zip(("b", "Rb"), weights["b"], strict=True))
    return Imported(layer, weights | biases, moves=dict.fromkeys(biases))


def _in_dl4j_order(gates: Array) -> Array:
    i, f, c, o = np.split(gates, 4, axis=-1)
    return np.concatenate([c, f, o, i], axis=-1)


@rule("RNN", takes_mask=True)
def over_cells(site: Site, *, cell: Mapping[str, Any], loop: _Loop) -> Imported:
    imported, unused = _cells(site, cell, site.weights)
    replace(site, weights=unused).named()
    return loop.around(site, imported)


def _cells(
    site: Site, stored: Mapping[str, Any], weights: list[Array]
) -> tuple[Imported, list[Array]]:
    """A layer that gives every step, and the weights that it leaves."""
    kind, config = stored["class_name"], stored["config"]
    if not is_built_in(stored) or kind not in (*_CELLS, "StackedRNNCells"):
        raise UnsupportedError(f"cell={kind}")
    if "shared_object_id" in stored and not weights:  # they lie with its first use
        raise UnsupportedError("with a cell that another layer has too")
    if kind in _CELLS:
        count = 2 + config["use_bias"]
        as_layer = {"class_name": kind.removesuffix("Cell"), "config": config}
        inner = replace(site, weights=weights[:count], is_masked=False)
        return wrapped(inner, as_layer, return_sequences=True), weights[count:]
    first, *others = config["cells"]
    lower, weights = _cells(site, first, weights)
    if not others:
        return lower, weights
    upper, weights = _cells(site, {"class_name": kind, "config": {"cells": others}}, weights)
    layer = _unless_constrained(StackedCells(lower.layer, second=upper.layer), first, *others)
    return Imported(layer, {**lower.parameters, **_prefixed("s", upper)}), weights


def _prefixed(prefix: str, imported: Imported) -> dict[str, Array]:
    return {prefix + key: array for key, array in imported.parameters.items()}


def _unless_constrained(layer: nn.Layer, *parts: Mapping[str, Any]) -> nn.Layer:
    """A wrapper applies its first layer's constraints to all."""
    found = [
        {key: value for key, value in part["config"].items() if value and "constraint" in key}
        for part in parts
    ]
    if all(constraints == found[0] for constraints in found):
        return layer
    return TrainedAsInKeras(layer, lacks="different constraints within one layer")


@rule("Bidirectional", takes_mask=True)
def bidirectional(
    site: Site,
    *,
    layer: Mapping[str, Any],
    merge_mode: str | None,
    backward_layer: Mapping[str, Any] | None = None,
) -> Imported:
    if merge_mode and merge_mode not in _MERGE_MODES:
        raise UnsupportedError(f"merge_mode={merge_mode}")
    every_step, other = layer["config"]["return_sequences"], backward_layer or layer
    count = _weight_count(layer)
    forward, backward = (
        wrapped(
            replace(site, weights=weights, is_output=True, loss=False),
            stored,
            go_backwards=layer["config"].get("go_backwards", False),  # the wrapper turns the second
            zero_output_for_mask=every_step,
        )
        for stored, weights in ((layer, site.weights[:count]), (other, site.weights[count:]))
    )
    mode = _MERGE_MODES[merge_mode] if merge_mode else "apart"
    both: nn.Layer
    if merge_mode and site.rank == 3 and forward.layer == backward.layer:
        both = nn.Bidirectional(forward.layer, mode)
    else:
        both = KerasBidirectional(forward.layer, backward=backward.layer, mode=mode)
    parameters = _prefixed("f", forward) | _prefixed("b", backward)
    imported = Imported(_unless_constrained(both, layer, other), parameters)
    return passing_mask_on(site, imported) if every_step else imported


def _weight_count(stored: Mapping[str, Any]) -> int:
    config = stored["config"]
    if "cell" in config or "cells" in config:
        return sum(map(_weight_count, config.get("cells") or [config["cell"]]))
    return 2 + bool(config.get("use_bias"))


@rule("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
def conv_lstm(
    site: Site,
    *,
    filters: int,
    kernel_size: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilation_rate: Any,
    activation: Any,
    recurrent_activation: Any,
    use_bias: bool,
    loop: _Loop,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    unit_forget_bias: bool = True,
) -> Imported:
    if site.is_masked:
        raise UnsupportedError("on a masked input")
    if padding not in ("valid", "same"):
        raise UnsupportedError(f"padding={padding}")
    layer = nn.ConvLSTM(
        n_out=filters,
        kernel_size=tuple(kernel_size),
        stride=tuple(strides),
        dilation=tuple(dilation_rate),
        convolution_mode="same" if padding == "same" else "truncate",
        activation=activation_for(activation, data_format),
        gate_activation=activation_for(recurrent_activation, data_format),
        has_bias=use_bias,
        return_sequences=loop.return_sequences,
        go_backwards=loop.go_backwards,
        channels_last=data_format == "channels_last",
        step_dropout=dropout_at(dropout),
        recurrent_dropout=dropout_at(recurrent_dropout),
    )
    return Imported(layer, site.named("W", "RW", use_bias and "b"))


@rule("Masking", takes_mask=True)
def masking(site: Site, *, mask_value: float) -> Imported:
    require(rank=(site.rank, 3))
    return Imported(nn.Masking(mask_value=mask_value, data_format="NWC"))
