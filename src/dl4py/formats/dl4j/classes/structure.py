"""Vertices and preprocessors."""

from dataclasses import dataclass
from typing import Any

from dl4py.formats.dl4j.codec import (
    OWN_PACKAGE,
    SUBSTITUTES,
    Field,
    InTraining,
    Json,
    Key,
    Unstored,
    java,
    remark,
)
from dl4py.nn import preprocessors
from dl4py.nn.keras import preprocessors as keras_preprocessors
from dl4py.nn.keras import wiring
from dl4py.nn.layer import GraphVertex, Layer, unwrapped
from dl4py.nn.layers import arithmetic, frozen, stacking, vertices

VERTICES = "org.deeplearning4j.nn.conf.graph"
PREPROCESSORS = "org.deeplearning4j.nn.conf.preprocessor"
_KERAS_PREPROCESSORS = "org.deeplearning4j.nn.modelimport.keras.preprocessors"


def _merge_axis(vertex: vertices.MergeVertex) -> Json:
    channels = (vertex.data_format or "NC").index("C")
    return {"mergeAxis": channels if vertex.merge_axis is None else vertex.merge_axis}


java(
    VERTICES,
    vertices.MergeVertex,
    merge_axis=Key("mergeAxis", absent=1),
    data_format=Unstored(),
    extra=_merge_axis,
)
java(VERTICES, vertices.ElementWiseVertex, op=Key("op", str.capitalize, str.lower))
java(VERTICES, vertices.PreprocessorVertex, preprocessor="preProcessor")
java(VERTICES, vertices.SubsetVertex, stacking.UnstackVertex, from_="from")
java(VERTICES, vertices.FrozenVertex, layer="underlying")
java(
    VERTICES,
    vertices.PoolHelperVertex,
    vertices.ReshapeVertex,
    stacking.StackVertex,
    arithmetic.L2NormalizeVertex,
    arithmetic.L2Vertex,
    arithmetic.ScaleVertex,
    arithmetic.ShiftVertex,
)


@dataclass(frozen=True)
class FrozenVertexWithBackprop(frozen.FrozenLayerWithBackprop):
    """DL4J can freeze a vertex only by cutting its gradient."""


def _frozen(wrapper: frozen.FrozenLayer) -> Layer:
    is_vertex = isinstance(unwrapped(wrapper), GraphVertex)
    return vertices.FrozenVertex(wrapper.layer) if is_vertex else wrapper


def _frozen_with_backprop(wrapper: frozen.FrozenLayerWithBackprop) -> Layer:
    if not isinstance(inner := unwrapped(wrapper), GraphVertex):
        return wrapper
    # A vertex without an updater has nothing to freeze.
    if not hasattr(inner, "updater"):
        return wrapper.layer
    return FrozenVertexWithBackprop(wrapper.layer, keeps_dropout=wrapper.keeps_dropout)


def _frozen_in_place_of(wrapper: wiring.AsInInference) -> Layer:
    """In DL4J, only a frozen layer runs as in inference."""
    if frozen.thawed(layer := wrapper.layer) != layer:
        return layer
    if hasattr(unwrapped(layer), "updater"):
        remark(InTraining("would freeze a layer that runs with training=False"))
    return frozen.FrozenLayerWithBackprop(layer, name=wrapper.name)


java(OWN_PACKAGE, FrozenVertexWithBackprop)
java(OWN_PACKAGE, wiring.Shared, wiring.WithState)
java(OWN_PACKAGE, wiring.AsInInference, stand_in=_frozen_in_place_of)
java(OWN_PACKAGE, wiring.OutputVertex, wiring.MaskVertex)
SUBSTITUTES[frozen.FrozenLayer] = _frozen
SUBSTITUTES[frozen.FrozenLayerWithBackprop] = _frozen_with_backprop


class _VolumeFormat(Field):
    """Jackson knows the flag under two names: its getter's and its constructor parameter's."""

    def write(self, value: Any, json: Json) -> None:
        json["ncdhw"] = json["isNCDHW"] = value == "NCDHW"

    def read(self, json: Json) -> str:
        return "NCDHW" if json.get("ncdhw", json.get("isNCDHW", True)) else "NDHWC"


java(
    PREPROCESSORS,
    preprocessors.CnnToFeedForwardPreProcessor,
    preprocessors.CnnToRnnPreProcessor,
    preprocessors.FeedForwardToCnnPreProcessor,
    preprocessors.FeedForwardToRnnPreProcessor,
    preprocessors.RnnToCnnPreProcessor,
    preprocessors.RnnToFeedForwardPreProcessor,
)
java(
    PREPROCESSORS,
    preprocessors.Cnn3DToFeedForwardPreProcessor,
    preprocessors.FeedForwardToCnn3DPreProcessor,
    format=_VolumeFormat(),
)
java(
    PREPROCESSORS,
    preprocessors.ComposableInputPreProcessor,
    input_preprocessors="inputPreProcessors",
)
java(_KERAS_PREPROCESSORS, keras_preprocessors.TensorFlowCnnToFeedForwardPreProcessor)
for _moved in (
    keras_preprocessors.KerasFlattenRnnPreprocessor,
    keras_preprocessors.PermutePreprocessor,
    keras_preprocessors.ReshapePreprocessor,
):
    java(
        "org.deeplearning4j.preprocessors",
        _moved,
        aliases=(f"{_KERAS_PREPROCESSORS}.{_moved.__name__}",),
    )
