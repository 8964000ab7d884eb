"""Recurrent and embedding layers, their wrappers, and the vertices over time."""

from dataclasses import replace
from typing import Any

from dl4py.errors import UnsupportedError
from dl4py.formats.dl4j.classes import functions
from dl4py.formats.dl4j.classes.basic import without_weights
from dl4py.formats.dl4j.classes.settings import LAYERS, activation_key, format_key
from dl4py.formats.dl4j.classes.structure import VERTICES
from dl4py.formats.dl4j.codec import Field, InTraining, Json, Key, decode, encode, java, remark
from dl4py.nn.layer import Layer, Wrapper
from dl4py.nn.layers import bidirectional, embedding, masking, recurrent, time_axis


class BothDirections(Field):
    """One layer, which DL4J stores twice."""

    def write(self, value: Layer, json: Json) -> None:
        json |= {"fwd": encode(value), "bwd": encode(value)}
        json["layerName"] = json.pop("layerName")  # after them: DL4J's setter names them too

    def read(self, json: Json) -> Layer:
        forward, backward = (_unnamed(decode(json[key])) for key in ("fwd", "bwd"))
        if forward != backward:
            raise UnsupportedError("the two directions of a Bidirectional have different settings")
        return forward


class _RecurrentDropout(Key):
    """Stored only where it is used, under a key that DL4J passes over."""

    def write(self, value: Any, json: Json) -> None:
        if value:
            remark(InTraining("would train without recurrent_dropout"))
            super().write(value, json)


def _unnamed(layer: Layer) -> Layer:
    if isinstance(layer, Wrapper):
        layer = replace(layer, layer=_unnamed(layer.layer))
    return replace(layer, name=None)


_FORMAT = format_key("rnnDataFormat", "NCW")
_RECURRENT_DROPOUT = _RecurrentDropout("dl4pyRecurrentDropout")
RECURRENT_INIT = Key(
    "weightInitFnRecurrent", functions.initializer_to_json, functions.initializer_from_json
)

java(
    LAYERS,
    recurrent.LSTM,
    recurrent.GravesLSTM,
    bidirectional.GravesBidirectionalLSTM,
    gate_activation=activation_key("gateActivationFn"),
    weight_init_recurrent=RECURRENT_INIT,
    recurrent_dropout=_RECURRENT_DROPOUT,
    data_format=_FORMAT,
)
java(
    f"{LAYERS}.recurrent",
    recurrent.SimpleRnn,
    weight_init_recurrent=RECURRENT_INIT,
    recurrent_dropout=_RECURRENT_DROPOUT,
    gain_init=Key("gainInit", unset=1.0),
    data_format=_FORMAT,
)
java(
    f"{LAYERS}.recurrent",
    bidirectional.Bidirectional,
    layer=BothDirections(),
    mode=Key("mode", str.upper, str.lower),
)
java(f"{LAYERS}.recurrent", recurrent.LastTimeStep, layer="underlying")
java(f"{LAYERS}.recurrent", time_axis.TimeDistributed, layer="underlying", data_format=_FORMAT)
java(f"{LAYERS}.util", masking.MaskZeroLayer, layer="underlying")
java(f"{LAYERS}.util", masking.MaskLayer)

java(LAYERS, embedding.EmbeddingLayer, has_bias=Key("hasBias", absent=True))
java(
    LAYERS,
    embedding.EmbeddingSequenceLayer,
    infer_input_length=Key("inferInputLength", absent=False),
)

java(f"{LAYERS}.misc", time_axis.RepeatVector, output_format="dataFormat", extra=without_weights)
java(
    f"{VERTICES}.rnn",
    time_axis.DuplicateToTimeSeriesVertex,
    time_axis.LastTimeStepVertex,
    time_axis.ReverseTimeSeriesVertex,
)
