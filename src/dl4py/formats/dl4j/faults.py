"""Where DL4J 1.0.0-M2.1 opens a file, and then throws or trains otherwise by a fault of its own.

These are the rows of docs/differences.md that a configuration shows. Only `strict` heeds them:
a model that came from DL4J has had them all along.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from dl4py import nn
from dl4py.formats.dl4j.codec import InTraining, Remark
from dl4py.formats.dl4j.sites import Site, sites
from dl4py.nn.assembly import Assembly
from dl4py.nn.layer import Layer, Wrapper
from dl4py.nn.layers.embedding import LookupLayer
from dl4py.nn.layers.recurrent import RecurrentLayer
from dl4py.nn.layers.samediff_defined import SameDiffDefinedLayer


class Fault(NamedTuple):
    what: str
    """Goes on from "DL4J"."""
    layers: Any
    """The class or union of classes that can have it."""
    applies: Callable[[Site], object] = bool


def _wraps_a_wrapper(x: Site) -> bool:
    return any(isinstance(w, nn.Bidirectional) and isinstance(w.layer, Wrapper) for w in x.wrappers)


def _is_bidirectional(x: Site) -> bool:
    both_ways = nn.Bidirectional | nn.GravesBidirectionalLSTM
    return any(isinstance(layer, both_ways) for layer in (*x.wrappers, x.layer))


def _leaves_cells_over(x: Site) -> bool:
    """Two or more, or it may with a size that is free."""
    window = x.layer._window
    return x.layer.convolution_mode == "same" and any(
        ((size - 1) % stride + 1 if size else stride) - extent >= 2
        for size, stride, extent in zip(x.input.space, window.stride, window.extent, strict=True)
    )


def _is_cut_into_pieces(x: Site) -> bool:
    length, steps = x.configuration.tbptt_length, x.input.space[0]
    return length is not None and (steps is None or steps > length)


def _feels_doubling(x: Site) -> bool:
    """Renormalising cancels a factor that is the same on every path and for all that it covers."""
    cancelling = ["renormalize_l2_per_param_type"]
    if not isinstance(x.layer, nn.BatchNormalization | nn.AttentionVertex):
        cancelling.append("renormalize_l2_per_layer")
    cancels = len(x.doublings) == 1 and x.normalization in cancelling
    return x.learns and any(x.doublings) and not cancels


def _has_wrong_derivative(x: Site) -> bool:
    for name in "activation", "gate_activation", "pzx_activation":
        match x.setting(name):
            case nn.ActivationELU(alpha) if alpha != 1:
                return True
            case nn.ActivationGELU(precise=True) | nn.ActivationRReLU():
                return True
    return False


def _mixes_in_float32(x: Site) -> bool:
    of_two = isinstance(x.loss, nn.LossFMeasure) and x.output.size == 2
    return of_two or isinstance(x.loss, nn.LossMultiLabel | nn.LossMixtureDensity)


def _scores_channels_apart(x: Site) -> bool:
    """Whether it matters to the score which axis holds them."""
    is_plain_sum = x.loss in (nn.LossBinaryXENT(), nn.LossL1(), nn.LossL2())
    return x.layer.activation == "softmax" or not is_plain_sum


def _multiplies_by_noise(x: Site) -> bool:
    noise = x.setting("weight_noise")
    is_immune = isinstance(x.layer, nn.PReLULayer | nn.ElementWiseMultiplicationLayer)
    return noise is not None and not is_immune and not getattr(noise, "additive", False)


def _owns_its_input(x: Site) -> bool:
    """Only then does DL4J apply dropout in place."""
    [source], vertices = x.configuration.vertices[x.name].inputs, x.configuration.vertices
    return source in vertices and sum(source in v.inputs for v in vertices.values()) == 1


def _treats_bias_apart(x: Site) -> bool:
    rules = [(p.rule.updater, p.rule.regularization) for p in x.parameters]
    return x.learns and rules[0] != rules[-1]


def _is_penalized(x: Site) -> bool:
    return any(parameter.rule.regularization for parameter in x.parameters)


_CONVOLUTION_2D = nn.ConvolutionLayer | nn.DepthwiseConvolution2D | nn.SeparableConvolution2D

IN_INFERENCE = [
    Fault("throws on a SimpleRnn with layer norm", nn.SimpleRnn, lambda x: x.layer.has_layer_norm),
    Fault("throws on a LearnedSelfAttentionLayer", nn.LearnedSelfAttentionLayer),
    Fault(
        "throws on a CapsuleLayer straight after a recurrent layer",
        nn.CapsuleLayer,
        lambda x: isinstance(x.source, RecurrentLayer),
    ),
    Fault(
        "throws on an L2NormalizeVertex of sequences or images in float64",
        nn.L2NormalizeVertex,
        lambda x: x.input.rank > 2 and x.configuration.dtype == "float64",
    ),
    Fault(
        "throws on a 2D convolution in the mode 'same' whose stride leaves cells over",
        _CONVOLUTION_2D,
        _leaves_cells_over,
    ),
    Fault("throws on an IdentityLayer on an input", nn.IdentityLayer, lambda x: not x.source),
    Fault(
        "drops the feature axis after global pooling over all axes",
        nn.GlobalPoolingLayer,
        lambda x: len(x.layer.pooling_dimensions or ()) == x.input.rank - 1,
    ),
    Fault(
        "cannot train a Bidirectional around a wrapper, and opens it only with updater=False",
        Layer,
        lambda x: _wraps_a_wrapper(x) and not x.cuts_gradient,
    ),
]

IN_TRAINING = [
    # It throws.
    Fault(
        "throws on 1D convolution or pooling of NWC data",
        nn.Convolution1DLayer | nn.Subsampling1DLayer,
        lambda x: x.runs_backward and x.input.channels_last,
    ),
    Fault(
        "throws on batch norm of sequences",
        nn.BatchNormalization,
        lambda x: x.runs_backward and x.layer.data_format == "NWC",
    ),
    Fault(
        "throws on batch norm inside FrozenLayerWithBackprop",
        nn.BatchNormalization,
        lambda x: x.runs_backward and x.is_frozen,
    ),
    Fault(
        "throws on batch norm with lock_gamma_beta on NHWC images",
        nn.BatchNormalization,
        lambda x: x.runs_backward and x.layer.lock_gamma_beta and x.layer.data_format == "NHWC",
    ),
    Fault(
        "throws on 2D pooling in the mode 'same' whose stride leaves cells over",
        nn.SubsamplingLayer,
        lambda x: x.runs_backward and _leaves_cells_over(x),
    ),
    Fault(
        "throws on a PoolHelperVertex whose last two axes differ in size",
        nn.PoolHelperVertex,
        lambda x: x.runs_backward and x.source and x.input.shape[-1] != x.input.shape[-2],
    ),
    Fault("throws on dropout on a SpaceToBatchLayer", nn.SpaceToBatchLayer, lambda x: x.dropout),
    Fault(
        "throws on LossMultiLabel, LossMixtureDensity and a two-output LossFMeasure in float64",
        Layer,
        lambda x: _mixes_in_float32(x) and x.configuration.dtype == "float64",
    ),
    Fault("throws on a loss inside a FrozenLayer", Layer, lambda x: x.loss and x.cuts_gradient),
    Fault(
        "throws on a layer of a graph that reaches the loss only through a FrozenLayer",
        Layer,
        lambda x: x.runs_backward and not x.gets_gradient,
    ),
    Fault(
        "throws on truncated BPTT through a bidirectional layer",
        RecurrentLayer,
        lambda x: x.configuration.tbptt_length and _is_bidirectional(x),
    ),
    # Its gradient is wrong.
    Fault(
        "starts each backward pass of truncated BPTT from a zero state",
        RecurrentLayer,
        lambda x: x.needs_gradient and _is_cut_into_pieces(x),
    ),
    Fault(
        "takes the features of NWC data for the steps of truncated BPTT",
        Layer,
        lambda x: x.configuration.tbptt_length and x.loss and x.output.format == "NWC",
    ),
    Fault(
        "doubles the gradient in and before attention, capsule, locally connected and identity "
        "layers",
        Layer,
        _feels_doubling,
    ),
    Fault(
        "has a wrong derivative for ELU with an alpha, for precise GELU and for RReLU",
        Layer,
        lambda x: x.needs_gradient and _has_wrong_derivative(x),
    ),
    Fault(
        "has a wrong gradient for a convolution's softmax in NHWC",
        nn.ConvolutionLayer,
        lambda x: x.needs_gradient and x.layer.activation == "softmax" and x.input.channels_last,
    ),
    Fault(
        "has a wrong gradient for LocalResponseNormalization, which shows above the default alpha",
        nn.LocalResponseNormalization,
        lambda x: x.needs_gradient and x.layer.alpha > nn.LocalResponseNormalization.alpha,
    ),
    Fault(
        "takes FixedNormalization for a FrozenLayer, so the layers before it do not learn",
        nn.FixedNormalization,
        lambda x: x.passes_gradient_on,
    ),
    Fault(
        "resets an OCNNOutputLayer's r with each epoch, and passes a wrong gradient back",
        nn.OCNNOutputLayer,
        lambda x: x.needs_gradient,
    ),
    # Its update is wrong.
    Fault(
        "gives the bias of a depthwise or separable convolution the weights' updater and penalties",
        nn.DepthwiseConvolution2D | nn.SeparableConvolution2D,
        _treats_bias_apart,
    ),
    Fault(
        "applies penalties inside FrozenLayerWithBackprop, and before a FrozenLayer",
        Layer,
        lambda x: _is_penalized(x) and (x.is_frozen or not x.gets_gradient),
    ),
    Fault(
        "leaves the statistics of batch norm before a FrozenLayer as they are",
        nn.BatchNormalization,
        lambda x: not x.is_frozen and not x.gets_gradient,
    ),
    Fault(
        "applies gradient normalisation to the statistics of batch norm with lock_gamma_beta",
        nn.BatchNormalization,
        lambda x: not x.is_frozen and x.layer.lock_gamma_beta and x.normalization != "none",
    ),
    Fault(
        "runs the updater in float16, where its epsilon and small squares underflow",
        Layer,
        lambda x: (
            x.configuration.dtype == "float16"
            and any(p.trainable and hasattr(p.rule.updater, "epsilon") for p in x.parameters)
        ),
    ),
    # Its noise is wrong.
    Fault(
        "takes axis 1 of channels-last data for the channels in SpatialDropout, or throws",
        Layer,
        lambda x: isinstance(x.dropout, nn.SpatialDropout) and x.input.channels_last,
    ),
    Fault(
        "ignores dropout on a GravesBidirectionalLSTM",
        nn.GravesBidirectionalLSTM,
        lambda x: x.dropout,
    ),
    Fault(
        "leaves an ElementWiseMultiplicationLayer's dropout out of the forward pass",
        nn.ElementWiseMultiplicationLayer,
        lambda x: x.dropout and not _owns_its_input(x),
    ),
    Fault(
        "leaves this layer's dropout out of the backward pass",
        nn.Convolution1DLayer
        | nn.Convolution3D
        | nn.Deconvolution2D
        | nn.Deconvolution3D
        | nn.RepeatVector
        | nn.CenterLossOutputLayer,
        lambda x: (
            x.passes_gradient_on and x.dropout and not isinstance(x.dropout, nn.GaussianNoise)
        ),
    ),
    Fault(
        "ignores weight noise on embeddings, 1D convolutions and GravesBidirectionalLSTM",
        LookupLayer | nn.Convolution1DLayer | nn.GravesBidirectionalLSTM,
        lambda x: x.layer.weight_noise and not x.is_frozen,
    ),
    Fault(
        "leaves DropConnect and multiplicative weight noise out of the weights' gradient",
        Layer,
        lambda x: x.learns and _multiplies_by_noise(x),
    ),
    # Its score is wrong, which misleads early stopping.
    Fault(
        "throws on an RnnLossLayer in NWC, or scores its input against itself",
        nn.RnnLossLayer,
        lambda x: x.input.channels_last,
    ),
    Fault(
        "scores a CnnLossLayer in NHWC as if in NCHW",
        nn.CnnLossLayer,
        lambda x: x.input.channels_last and _scores_channels_apart(x),
    ),
    Fault(
        "leaves the (1 − y) term out of the score of XENT after a softmax",
        Layer,
        lambda x: isinstance(x.loss, nn.LossBinaryXENT) and x.layer.activation == "softmax",
    ),
    Fault(
        "leaves the penalties of attention, capsule and locally connected layers out of the score",
        SameDiffDefinedLayer,
        _is_penalized,
    ),
]

FAULTS = IN_INFERENCE + IN_TRAINING


def faults_in(assembly: Assembly, *, as_chain: bool) -> list[Remark]:
    """A remark for each fault that the network would meet, with the layers that meet it."""
    found = defaultdict(list)
    for site in sites(assembly, as_chain=as_chain):
        for fault in FAULTS:
            if isinstance(site.layer, fault.layers) and fault.applies(site):
                found[fault].append(site.name)
    return [_remark(fault, names) for fault, names in found.items()]


def _remark(fault: Fault, layers: list[str]) -> Remark:
    what = f"{fault.what} ({_layers(layers)})"
    return InTraining(f"in training it {what}") if fault in IN_TRAINING else f"DL4J {what}"


def _layers(names: list[str]) -> str:
    first, *others = names
    return f"layer {first!r}" + f" and {len(others)} more" * bool(others)
