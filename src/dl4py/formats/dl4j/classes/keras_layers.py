"""The layers that dl4py has for Keras's sake, and DL4J lacks."""

from dl4py.formats.dl4j.classes.recurrent import RECURRENT_INIT
from dl4py.formats.dl4j.classes.settings import activation_key
from dl4py.formats.dl4j.codec import OWN_PACKAGE, InTraining, java
from dl4py.nn import keras_activations
from dl4py.nn.layers import (
    adapting,
    bidirectional,
    gated,
    keras_attention,
    keras_core,
    keras_merging,
    keras_spatial,
    masking,
    per_example,
    recurrent,
    spectrograms,
)

java(
    OWN_PACKAGE,
    adapting.EachStep,
    adapting.OverAxes,
    bidirectional.Stepping,
    bidirectional.KerasBidirectional,
    gated.StackedCells,
    keras_activations.KerasActivation,
    keras_activations.KerasReLU,
    keras_attention.MultiHeadAttention,
    keras_attention.ScoredAttention,
    keras_core.AutoContrast,
    keras_core.EinsumDense,
    keras_core.Encoding,
    keras_core.TernaryDense,
    keras_core.Unembedding,
    keras_merging.Combining,
    keras_merging.Concatenating,
    keras_merging.DotProduct,
    keras_spatial.AdaptivePooling,
    keras_spatial.Resizing,
    masking.MaskingIndexZero,
    masking.Unmasked,
    per_example.GroupNormalization,
    per_example.LayerNormalization,
    recurrent.Masking,
    keras_spatial.DepthwiseConvolution,
    keras_spatial.GroupedConvolution,
    keras_spatial.TransposedConvolution,
    keras_spatial.UnsharedConvolution,
    keras_spatial.WindowedPooling,
    spectrograms.MelSpectrogram,
    spectrograms.STFTSpectrogram,
)
java(
    OWN_PACKAGE,
    gated.ConvLSTM,
    gated.GRU,
    gate_activation=activation_key("gateActivationFn"),
    weight_init_recurrent=RECURRENT_INIT,
)
java(
    OWN_PACKAGE,
    adapting.TrainedAsInKeras,
    stand_in=lambda wrapper: wrapper.layer,
    difference=InTraining("lacks settings by which Keras trains some layers"),
)
