"""The layers that dl4py has for Keras's sake, and DL4J lacks."""

from dl4py.formats.dl4j.classes.recurrent import RECURRENT_INIT
from dl4py.formats.dl4j.classes.settings import activation_key
from dl4py.formats.dl4j.codec import OWN_PACKAGE, InTraining, java
from dl4py.nn.keras import activations, attention, core, merging, spatial, spectrograms, wrappers
from dl4py.nn.layers import bidirectional, gated, masking, per_example, recurrent

java(
    OWN_PACKAGE,
    wrappers.EachStep,
    wrappers.OverAxes,
    bidirectional.Stepping,
    bidirectional.KerasBidirectional,
    gated.StackedCells,
    activations.KerasActivation,
    activations.KerasReLU,
    attention.MultiHeadAttention,
    attention.ScoredAttention,
    core.AutoContrast,
    core.EinsumDense,
    core.Encoding,
    core.TernaryDense,
    core.Unembedding,
    merging.Combining,
    merging.Concatenating,
    merging.DotProduct,
    spatial.AdaptivePooling,
    spatial.Resizing,
    masking.MaskingIndexZero,
    masking.Unmasked,
    per_example.GroupNormalization,
    per_example.LayerNormalization,
    recurrent.Masking,
    spatial.DepthwiseConvolution,
    spatial.GroupedConvolution,
    spatial.TransposedConvolution,
    spatial.UnsharedConvolution,
    spatial.WindowedPooling,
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
    wrappers.TrainedAsInKeras,
    stand_in=lambda wrapper: wrapper.layer,
    difference=InTraining("lacks settings by which Keras trains some layers"),
)
