"""Networks on either side of each fault of DL4J's that `strict` refuses, beyond tests/cases.

tests/formats/test_dl4j_strict.py checks the verdicts, and tests/interop that DL4J bears them out.
"""

from dataclasses import replace
from typing import NamedTuple

import pytest
from cases.basic import CONV, DENSE, OUT, RNN_OUT

from dl4py import nn, train
from support.cases import IMAGES, ROWS, SEQUENCES, STEPS, VOLUMES, Case, Variant

Frozen, WithBackprop = nn.FrozenLayer, nn.FrozenLayerWithBackprop
NWC, NHWC = (replace(type, channels_last=True) for type in (SEQUENCES, IMAGES))
LSTM, NORM, FIXED = nn.LSTM(n_out=5), nn.BatchNormalization(), nn.FixedNormalization()
CONV_1D = nn.Convolution1D(n_out=5, kernel_size=2)
CONV_3D = nn.Convolution3D(n_out=2, kernel_size=1)
DEPTHWISE = nn.DepthwiseConvolution2D(kernel_size=2)
ATTENTION = nn.SelfAttentionLayer(n_out=5, project_input=True)
LAST_OF_EACH = nn.Bidirectional(nn.LastTimeStep(LSTM))
ELU = nn.DenseLayer(n_out=5, activation=nn.ActivationELU(0.4))
PER_LAYER = {"gradient_normalization": "renormalize_l2_per_layer"}
PER_PARAMETER = {"gradient_normalization": "renormalize_l2_per_param_type"}
# Noise that is the same in every draw, so that DL4J can retrace it.
DROP_ALL, HALF = nn.Dropout(keep=1e-12), nn.ConstantDistribution(0.5)


class Example(NamedTuple):
    fault: str | None
    """Words of the refusal; None where DL4J trains alike."""
    variant: Variant
    dtype: str


def example(fault, inputs, *layers, dtype="float64", **settings):
    """With Sgd, since Adam would hide a gradient's wrong scale. Tuples make a graph."""
    given = {"in": inputs} if isinstance(layers[0], tuple) else inputs
    case = Case("fault", given, layers, None, {"updater": train.Sgd(0.1)} | settings)
    return Example(fault, Variant(case, inputs.channels_last, masked=False), dtype)


def graph(*layers):
    names = ["in", *map(str, range(len(layers)))]
    return zip(names[1:], layers, names, strict=False)


def bypassed(first, layer, head):
    merge = nn.MergeVertex()
    return ("a", first, "in"), ("b", layer, "a"), ("both", merge, "a", "b"), ("out", head, "both")


def dropping(layer):
    return replace(layer, dropout=DROP_ALL)


def strided(stride):
    return nn.ConvolutionLayer(n_out=3, kernel_size=1, stride=stride, convolution_mode="same")


def noisy(layer, *, additive):
    return replace(layer, weight_noise=nn.WeightNoise(HALF, additive=additive))


FROZEN = [
    example("1D convolution", NWC, WithBackprop(CONV_1D), RNN_OUT),
    example(None, NWC, Frozen(CONV_1D), RNN_OUT),
    example(None, NWC, CONV_1D, Frozen(LSTM), RNN_OUT),
    example("batch norm inside", ROWS, WithBackprop(NORM), OUT),
    example("around a wrapper", SEQUENCES, WithBackprop(LAST_OF_EACH), OUT),
    example(None, SEQUENCES, Frozen(LAST_OF_EACH), OUT),
    example("wrong derivative", ROWS, DENSE, WithBackprop(ELU), OUT),
    example(None, ROWS, WithBackprop(ELU), OUT),
    example(None, ROWS, WithBackprop(replace(dropping(DENSE), updater=train.AdaBelief())), OUT),
    example("applies penalties", ROWS, WithBackprop(DENSE), OUT, l2=0.1),
    example("applies penalties", ROWS, DENSE, Frozen(DENSE), OUT, l2=0.1),
    example(None, ROWS, Frozen(DENSE), OUT, l2=0.1),
    example("leaves the statistics", ROWS, NORM, Frozen(DENSE), OUT),
    example("a loss inside", SEQUENCES, LSTM, Frozen(RNN_OUT)),
    example("only through a FrozenLayer", ROWS, *graph(DENSE, Frozen(DENSE), OUT)),
    example("only through a FrozenLayer", ROWS, *graph(nn.ScaleVertex(2.0), FIXED, OUT)),
    example(None, ROWS, *bypassed(DENSE, Frozen(DENSE), OUT)),
    example("FixedNormalization", ROWS, DENSE, FIXED, OUT),
    example(None, ROWS, *graph(FIXED, FIXED, OUT)),
]

TRUNCATED = [
    example("zero state", SEQUENCES, LSTM, RNN_OUT, tbptt_length=3),
    example("zero state", SEQUENCES, nn.SimpleRnn(n_out=5), RNN_OUT, tbptt_length=3),
    example(None, SEQUENCES, LSTM, RNN_OUT, tbptt_length=STEPS),
    example(None, SEQUENCES, Frozen(LSTM), RNN_OUT, tbptt_length=3),
    example("features of NWC", NWC, LSTM, RNN_OUT, tbptt_length=STEPS),
    example("bidirectional", SEQUENCES, nn.Bidirectional(LSTM), RNN_OUT, tbptt_length=STEPS),
]

DOUBLED = [
    example("doubles", SEQUENCES, ATTENTION, RNN_OUT),
    example("doubles", SEQUENCES, LSTM, WithBackprop(ATTENTION), RNN_OUT),
    example(None, SEQUENCES, WithBackprop(ATTENTION), RNN_OUT),
    example("doubles", SEQUENCES, *bypassed(LSTM, ATTENTION, RNN_OUT), **PER_PARAMETER),
    example("doubles", SEQUENCES, nn.TimeDistributed(NORM), ATTENTION, RNN_OUT, **PER_LAYER),
    example(None, SEQUENCES, nn.TimeDistributed(NORM), ATTENTION, RNN_OUT, **PER_PARAMETER),
    example(None, ROWS, DENSE, nn.IdentityLayer(), OUT, **PER_LAYER),
]

NOISE = [
    *(
        example(fault, inputs, *before, dropping(layer), *head)
        for inputs, first, layer, *head in [
            (SEQUENCES, LSTM, CONV_1D, RNN_OUT),
            (IMAGES, CONV, nn.Deconvolution2D(n_out=2, kernel_size=2), OUT),
            (VOLUMES, CONV_3D, CONV_3D, OUT),
            (VOLUMES, CONV_3D, nn.Deconvolution3D(n_out=2, kernel_size=2), OUT),
            (ROWS, DENSE, nn.RepeatVector(n=3), RNN_OUT),
            (ROWS, DENSE, nn.CenterLossOutputLayer(n_out=3)),
        ]
        for fault, before in [("out of the backward pass", [first]), (None, [])]
    ),
    example(None, IMAGES, CONV, dropping(CONV), dropping(DENSE), dropping(OUT)),
    example("ignores dropout", SEQUENCES, dropping(nn.GravesBidirectionalLSTM(n_out=4)), RNN_OUT),
    example("forward pass", ROWS, dropping(nn.ElementWiseMultiplicationLayer()), OUT),
    example(
        "forward pass", ROWS, *bypassed(DENSE, dropping(nn.ElementWiseMultiplicationLayer()), OUT)
    ),
    example(None, ROWS, DENSE, dropping(nn.ElementWiseMultiplicationLayer()), OUT),
    example(
        "SpaceToBatchLayer",
        IMAGES,
        *graph(dropping(nn.SpaceToBatchLayer(blocks=(1, 2))), nn.ReshapeVertex((3, 144)), OUT),
    ),
    example("ignores weight noise", SEQUENCES, noisy(CONV_1D, additive=True), RNN_OUT),
    example("weights' gradient", ROWS, noisy(DENSE, additive=False), OUT),
    example("weights' gradient", ROWS, DENSE, OUT, weight_noise=nn.DropConnect(keep=1e-12)),
    example(None, ROWS, noisy(DENSE, additive=True), OUT),
]

SCORES = [
    example("XENT after a softmax", ROWS, nn.OutputLayer(n_out=3, loss="xent")),
    example("out of the score", SEQUENCES, ATTENTION, RNN_OUT, l2=0.1, **PER_LAYER),
    example("as if in NCHW", NHWC, CONV, nn.CnnLossLayer(loss="mse")),
    *(
        example(None, NHWC, CONV, nn.CnnLossLayer(activation="sigmoid", loss=loss))
        for loss in ("xent", "l1", "l2")
    ),
]

OTHERS = [
    example("pooling of NWC", NWC, LSTM, nn.Pooling1D(kernel_size=2), RNN_OUT),
    example("batch norm of sequences", NWC, NORM, RNN_OUT),
    example("lock_gamma_beta", ROWS, DENSE, replace(NORM, lock_gamma_beta=True), OUT, **PER_LAYER),
    example("leaves cells over", IMAGES, strided(3), OUT),
    example(None, IMAGES, strided(2), OUT),
    example("the bias of a depthwise", IMAGES, DEPTHWISE, OUT, l2=0.1),
    example(None, IMAGES, DEPTHWISE, OUT, l2=0.1, l2_bias=0.1),
    example(None, IMAGES, replace(DEPTHWISE, has_bias=False), OUT, l2=0.1),
    example(None, NHWC, replace(DEPTHWISE, activation="softmax"), OUT),
    example(None, IMAGES, *graph(nn.PoolHelperVertex(), OUT)),
    example("on an input", ROWS, nn.IdentityLayer(), OUT),
    example("over all axes", IMAGES, nn.GlobalPoolingLayer(pooling_dimensions=(1, 2, 3)), OUT),
    example(
        "CapsuleLayer straight after",
        SEQUENCES,
        *(nn.SimpleRnn(n_out=5), nn.CapsuleLayer(capsules=3, capsule_dimensions=4), RNN_OUT),
    ),
    example("float16", ROWS, DENSE, OUT, dtype="float16", updater=train.Adam(), activation="relu"),
    example(None, ROWS, replace(OUT, activation="tanh", loss=nn.LossMultiLabel()), dtype="float32"),
]

EXAMPLES = [*FROZEN, *TRUNCATED, *DOUBLED, *NOISE, *SCORES, *OTHERS]
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda x: x.fault or "alike")
