"""Networks, and the layers, vertices and losses that they are made of."""

# ruff: noqa: I001  # which would give each "X as X" a statement of its own

from typing import TYPE_CHECKING

from dl4py.nn.activations import (
    Activation as Activation,
    ActivationELU as ActivationELU,
    ActivationGELU as ActivationGELU,
    ActivationLReLU as ActivationLReLU,
    ActivationPReLU as ActivationPReLU,
    ActivationReLU as ActivationReLU,
    ActivationRReLU as ActivationRReLU,
    ActivationThresholdedReLU as ActivationThresholdedReLU,
)
from dl4py.nn.builders import (
    ComputationGraph as ComputationGraph,
    GraphBuilder as GraphBuilder,
    MultiLayerNetwork as MultiLayerNetwork,
)
from dl4py.nn.detected_objects import DetectedObject as DetectedObject
from dl4py.nn.dropout import (
    AlphaDropout as AlphaDropout,
    Dropout as Dropout,
    GaussianDropout as GaussianDropout,
    GaussianNoise as GaussianNoise,
    SpatialDropout as SpatialDropout,
    StochasticDepth as StochasticDepth,
)
from dl4py.nn.initializers import (
    BinomialDistribution as BinomialDistribution,
    ConstantDistribution as ConstantDistribution,
    Fans as Fans,
    GaussianDistribution as GaussianDistribution,
    LogNormalDistribution as LogNormalDistribution,
    NormalDistribution as NormalDistribution,
    OrthogonalDistribution as OrthogonalDistribution,
    TruncatedNormalDistribution as TruncatedNormalDistribution,
    UniformDistribution as UniformDistribution,
    WeightInitConstant as WeightInitConstant,
    WeightInitEmbedding as WeightInitEmbedding,
    WeightInitIdentity as WeightInitIdentity,
    WeightInitVarScalingNormalFanAvg as WeightInitVarScalingNormalFanAvg,
    WeightInitVarScalingNormalFanIn as WeightInitVarScalingNormalFanIn,
    WeightInitVarScalingNormalFanOut as WeightInitVarScalingNormalFanOut,
    WeightInitVarScalingUniformFanAvg as WeightInitVarScalingUniformFanAvg,
    WeightInitVarScalingUniformFanIn as WeightInitVarScalingUniformFanIn,
    WeightInitVarScalingUniformFanOut as WeightInitVarScalingUniformFanOut,
)
from dl4py.nn.input_type import InputType as InputType
from dl4py.nn.joint_losses import (
    LossFMeasure as LossFMeasure,
    LossMixtureDensity as LossMixtureDensity,
    LossMultiLabel as LossMultiLabel,
)
from dl4py.nn.keras.attention import MultiHeadAttention as MultiHeadAttention
from dl4py.nn.keras.preprocessors import (
    KerasFlattenRnnPreprocessor as KerasFlattenRnnPreprocessor,
    PermutePreprocessor as PermutePreprocessor,
    ReshapePreprocessor as ReshapePreprocessor,
    TensorFlowCnnToFeedForwardPreProcessor as TensorFlowCnnToFeedForwardPreProcessor,
)
from dl4py.nn.layer import (
    GraphVertex as GraphVertex,
    Layer as Layer,
    WeightedLayer as WeightedLayer,
)
from dl4py.nn.layers.arithmetic import (
    L2NormalizeVertex as L2NormalizeVertex,
    L2Vertex as L2Vertex,
    ScaleVertex as ScaleVertex,
    ShiftVertex as ShiftVertex,
)
from dl4py.nn.layers.attention import (
    AttentionVertex as AttentionVertex,
    LearnedSelfAttentionLayer as LearnedSelfAttentionLayer,
    RecurrentAttentionLayer as RecurrentAttentionLayer,
    SelfAttentionLayer as SelfAttentionLayer,
)
from dl4py.nn.layers.autoencoders import (
    AutoEncoder as AutoEncoder,
    VariationalAutoencoder as VariationalAutoencoder,
)
from dl4py.nn.layers.bidirectional import (
    Bidirectional as Bidirectional,
    GravesBidirectionalLSTM as GravesBidirectionalLSTM,
)
from dl4py.nn.layers.blocks import (
    SpaceToBatchLayer as SpaceToBatchLayer,
    SpaceToDepthLayer as SpaceToDepthLayer,
)
from dl4py.nn.layers.capsules import (
    CapsuleLayer as CapsuleLayer,
    CapsuleStrengthLayer as CapsuleStrengthLayer,
    PrimaryCapsules as PrimaryCapsules,
)
from dl4py.nn.layers.convolution import (
    Convolution1D as Convolution1D,
    Convolution1DLayer as Convolution1DLayer,
    Convolution2D as Convolution2D,
    Convolution3D as Convolution3D,
    ConvolutionLayer as ConvolutionLayer,
    Deconvolution2D as Deconvolution2D,
    Deconvolution3D as Deconvolution3D,
    DepthwiseConvolution2D as DepthwiseConvolution2D,
    SeparableConvolution2D as SeparableConvolution2D,
)
from dl4py.nn.layers.dense import (
    ActivationLayer as ActivationLayer,
    DenseLayer as DenseLayer,
    DropoutLayer as DropoutLayer,
    IdentityLayer as IdentityLayer,
)
from dl4py.nn.layers.detection import Yolo2OutputLayer as Yolo2OutputLayer
from dl4py.nn.layers.embedding import (
    EmbeddingLayer as EmbeddingLayer,
    EmbeddingSequenceLayer as EmbeddingSequenceLayer,
)
from dl4py.nn.layers.feature_losses import (
    CenterLossOutputLayer as CenterLossOutputLayer,
    OCNNOutputLayer as OCNNOutputLayer,
)
from dl4py.nn.layers.frozen import (
    FrozenLayer as FrozenLayer,
    FrozenLayerWithBackprop as FrozenLayerWithBackprop,
)
from dl4py.nn.layers.gated import GRU as GRU, ConvLSTM as ConvLSTM
from dl4py.nn.layers.locally_connected import (
    LocallyConnected1D as LocallyConnected1D,
    LocallyConnected2D as LocallyConnected2D,
)
from dl4py.nn.layers.masking import MaskLayer as MaskLayer, MaskZeroLayer as MaskZeroLayer
from dl4py.nn.layers.normalization import (
    BatchNormalization as BatchNormalization,
    FixedNormalization as FixedNormalization,
    LocalResponseNormalization as LocalResponseNormalization,
)
from dl4py.nn.layers.output import (
    Cnn3DLossLayer as Cnn3DLossLayer,
    CnnLossLayer as CnnLossLayer,
    LossLayer as LossLayer,
    OutputLayer as OutputLayer,
    RnnLossLayer as RnnLossLayer,
    RnnOutputLayer as RnnOutputLayer,
)
from dl4py.nn.layers.per_example import (
    GroupNormalization as GroupNormalization,
    LayerNormalization as LayerNormalization,
)
from dl4py.nn.layers.pooling import (
    GlobalPoolingLayer as GlobalPoolingLayer,
    Pooling1D as Pooling1D,
    Pooling2D as Pooling2D,
    Subsampling1DLayer as Subsampling1DLayer,
    Subsampling3DLayer as Subsampling3DLayer,
    SubsamplingLayer as SubsamplingLayer,
)
from dl4py.nn.layers.recurrent import (
    LSTM as LSTM,
    GravesLSTM as GravesLSTM,
    LastTimeStep as LastTimeStep,
    Masking as Masking,
    SimpleRnn as SimpleRnn,
)
from dl4py.nn.layers.resizing import (
    Cropping1D as Cropping1D,
    Cropping2D as Cropping2D,
    Cropping3D as Cropping3D,
    Upsampling1D as Upsampling1D,
    Upsampling2D as Upsampling2D,
    Upsampling3D as Upsampling3D,
    ZeroPadding1DLayer as ZeroPadding1DLayer,
    ZeroPadding3DLayer as ZeroPadding3DLayer,
    ZeroPaddingLayer as ZeroPaddingLayer,
)
from dl4py.nn.layers.scaling import (
    ElementWiseMultiplicationLayer as ElementWiseMultiplicationLayer,
    PReLULayer as PReLULayer,
)
from dl4py.nn.layers.stacking import StackVertex as StackVertex, UnstackVertex as UnstackVertex
from dl4py.nn.layers.time_axis import (
    DuplicateToTimeSeriesVertex as DuplicateToTimeSeriesVertex,
    LastTimeStepVertex as LastTimeStepVertex,
    RepeatVector as RepeatVector,
    ReverseTimeSeriesVertex as ReverseTimeSeriesVertex,
    TimeDistributed as TimeDistributed,
)
from dl4py.nn.layers.vertices import (
    ElementWiseVertex as ElementWiseVertex,
    FrozenVertex as FrozenVertex,
    MergeVertex as MergeVertex,
    PoolHelperVertex as PoolHelperVertex,
    PreprocessorVertex as PreprocessorVertex,
    ReshapeVertex as ReshapeVertex,
    SubsetVertex as SubsetVertex,
)
from dl4py.nn.losses import (
    Loss as Loss,
    LossBinaryXENT as LossBinaryXENT,
    LossCosineProximity as LossCosineProximity,
    LossHinge as LossHinge,
    LossKLD as LossKLD,
    LossL1 as LossL1,
    LossL2 as LossL2,
    LossMAE as LossMAE,
    LossMAPE as LossMAPE,
    LossMCXENT as LossMCXENT,
    LossMSE as LossMSE,
    LossMSLE as LossMSLE,
    LossNegativeLogLikelihood as LossNegativeLogLikelihood,
    LossPoisson as LossPoisson,
    LossSparseMCXENT as LossSparseMCXENT,
    LossSquaredHinge as LossSquaredHinge,
    LossWasserstein as LossWasserstein,
)
from dl4py.nn.preprocessors import (
    Cnn3DToFeedForwardPreProcessor as Cnn3DToFeedForwardPreProcessor,
    CnnToFeedForwardPreProcessor as CnnToFeedForwardPreProcessor,
    CnnToRnnPreProcessor as CnnToRnnPreProcessor,
    ComposableInputPreProcessor as ComposableInputPreProcessor,
    FeedForwardToCnn3DPreProcessor as FeedForwardToCnn3DPreProcessor,
    FeedForwardToCnnPreProcessor as FeedForwardToCnnPreProcessor,
    FeedForwardToRnnPreProcessor as FeedForwardToRnnPreProcessor,
    RnnToCnnPreProcessor as RnnToCnnPreProcessor,
    RnnToFeedForwardPreProcessor as RnnToFeedForwardPreProcessor,
)
from dl4py.nn.reconstruction import (
    BernoulliReconstructionDistribution as BernoulliReconstructionDistribution,
    CompositeReconstructionDistribution as CompositeReconstructionDistribution,
    ExponentialReconstructionDistribution as ExponentialReconstructionDistribution,
    GaussianReconstructionDistribution as GaussianReconstructionDistribution,
    LossFunctionWrapper as LossFunctionWrapper,
)
from dl4py.nn.scope import Scope as Scope
from dl4py.nn.signal import Signal as Signal
from dl4py.nn.weight_noise import DropConnect as DropConnect, WeightNoise as WeightNoise
from dl4py.train.constraints import (
    MaxNormConstraint as MaxNormConstraint,
    MinMaxNormConstraint as MinMaxNormConstraint,
    NonNegativeConstraint as NonNegativeConstraint,
    UnitNormConstraint as UnitNormConstraint,
)

if not TYPE_CHECKING:  # for type checkers and editors, "X as X" exports a name
    __all__ = sorted(name for name, member in globals().items() if isinstance(member, type))
