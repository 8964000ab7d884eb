"""The neural-network ops as ONNX: which nodes they become, and sizes that come with the data."""

from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import onnx
import pytest
from support.graphs import run
from support.onnx_writing import node_counts, run_file, session_of

import dl4py
from dl4py import nn, ops
from dl4py.formats.onnx.writing.storing import with_arrays
from dl4py.formats.onnx.writing.writer import Export
from dl4py.graph import Graph, Type
from dl4py.ops.gated import GRU
from dl4py.ops.pooling import MaxPoolWithArgmax, PoolMask
from dl4py.ops.record import distinct
from dl4py.ops.resampling import Resampling
from dl4py.ops.resize import Resize
from dl4py.ops.window import CentredWindow, Window


def floats(*shape):
    return distinct(*shape).astype("float32")


def written(build, shapes, *feeds):
    """Checks ONNX Runtime against our own run on each list of arrays, and counts the nodes."""
    graph = Graph()
    inputs = [graph.placeholder(f"x{i}", Type("float32", shape)) for i, shape in enumerate(shapes)]
    outputs = build(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    model = with_arrays(*Export(graph, {}, {y.name: y.name for y in outputs}).run()[:2])
    onnx.checker.check_model(model, full_check=True)
    session = session_of(model.SerializeToString())
    for arrays in feeds:
        named = {x.name: np.float32(array) for x, array in zip(inputs, arrays, strict=True)}
        for found, expected in zip(session.run(None, named), run(outputs, named), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)
    return node_counts(model.graph)


SLIDING = {
    "conv": lambda x, window: ops.conv(
        x, x.graph.constant(floats(3, 2, *window.size)), None, window
    ),
    "max": ops.max_pool,
    "mean": ops.avg_pool,
    "mean with padding": partial(ops.avg_pool, count_padding=True),
    "positions": lambda x, window: MaxPoolWithArgmax(window).outputs(x),
}


@pytest.mark.parametrize("kind", SLIDING)
@pytest.mark.parametrize(
    "window",
    [
        Window((3, 2), (2, 2), padding="same"),
        Window((2, 1), (5, 3), padding="same"),
        Window((3, 3), (2, 1), (2, 3), "same"),
        CentredWindow((2, 1), (5, 4), padding="same"),
    ],
    ids=["plain", "skipping", "dilated", "centred"],
)
def test_same_padding_follows_the_size_of_the_data(kind, window):
    images = ([floats(2, 2, n, n + 3)] for n in range(7, 12))
    written(lambda x: SLIDING[kind](x, window), [(None, 2, None, None)], *images)


@pytest.mark.parametrize("kind", ["max", "mean", "mean with padding"])
@pytest.mark.parametrize("pads", [0, 1, 2])
def test_a_zero_padding_stays_apart_from_the_pooling_after_it(kind, pads):
    def pooled(x):
        return SLIDING[kind](ops.pad(x, [(1, 2), (3, 0)]), Window((3, 3), padding=((pads, 0),) * 2))

    written(pooled, [(None, 2, 5, 4)], [floats(3, 2, 5, 4) - 3])


def test_a_mask_of_one_position_is_not_pooled():
    masks = ([floats(2, 1, *space) > 1] for space in product([1, 6], [1, 7]))
    written(PoolMask(Window((3, 2), (2, 2))), [(None, 1, None, None)], *masks)


@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "LSTM with peepholes", "GRU", "GRU with the reset first"])
def test_recurrent_nodes_heed_masks_of_any_form(kind, hold):
    def cell(x, h, mask):
        columns = 9 if "GRU" in kind else 12
        w, r, b, peeps = (
            x.graph.constant(floats(*shape) / 2)
            for shape in [(4, columns), (3, columns), (columns,), (3, 3)]
        )
        if "GRU" in kind:
            return GRU(reset_after=kind == "GRU").outputs(x, w, r, b, -b if hold else None, h, mask)
        peeps = peeps if "peepholes" in kind else None
        return ops.LSTM(hold_masked=hold).outputs(x, w, r, b, h, -h, mask, peeps)

    masks = [[1, 1, 0], [1, 1, 1]], [[0, 0, 0], [1, 0, 0]], [[0, 1, 1], [1, 0, 1]], np.zeros((2, 3))
    feeds = ([floats(2, 3, 4), floats(2, 3), mask] for mask in (*masks, [[1, 0.5, 0]] * 2))
    nodes = written(cell, [(None, None, 4), (None, 3), (None, None)], *feeds)
    assert nodes[kind.split()[0]] == 1


@pytest.mark.parametrize("axes", [(2, 3), (1, 2), (3, 0)])
@pytest.mark.parametrize(
    "how",
    [
        Resampling("nearest", "tf_half_pixel_for_nn", "floor", arithmetic="tf_resize"),
        Resampling("nearest", "align_corners", "round_prefer_ceil", arithmetic="tf_resize"),
        Resampling("nearest", arithmetic="onnx_runtime"),
        Resampling("nearest", "pytorch_half_pixel", "ceil"),
        Resampling("linear", "pytorch_half_pixel"),
        Resampling("linear", "asymmetric", arithmetic="tf_resize"),
        Resampling("cubic", "align_corners"),
        Resampling("cubic", cubic_coefficient=-0.5, exclude_outside=True),
    ],
    ids=lambda how: f"{how.mode}-{how.coordinates}",
)
def test_resizing_from_any_size(how, axes):
    images = [[floats(2, n, n + 1, n + 4)] for n in (1, 2, 6, 13)]
    for sizes in [9, 4], [1, 14]:
        written(lambda x, sizes=sizes: Resize(axes, how)(x, sizes), [(None,) * 4], *images)


def saved(network, x, path):
    dl4py.save(network, path)
    np.testing.assert_allclose(run_file(path, {"input": x})[0], network.output(x), atol=1e-5)
    return node_counts(onnx.load(path).graph)


def test_a_channels_last_network_is_transposed_once(tmp_path):
    layers = [
        nn.ConvolutionLayer(n_out=4, kernel_size=3, activation="swish"),
        nn.BatchNormalization(),
        nn.DepthwiseConvolution2D(kernel_size=2, convolution_mode="same"),
        nn.SubsamplingLayer(kernel_size=2, stride=2),
        nn.GlobalPoolingLayer(pooling_type="avg"),
        nn.OutputLayer(n_out=3),
    ]
    images = nn.InputType.convolutional(9, 8, 2, format="NHWC")
    network = nn.MultiLayerNetwork(layers, input_type=images)
    nodes = saved(network, floats(3, 9, 8, 2), tmp_path / "cnn.onnx")
    assert nodes >= Counter(Conv=2, BatchNormalization=1, MaxPool=1, GlobalAveragePool=1, Gemm=1)
    assert (nodes["Transpose"], nodes["Reshape"]) == (1, 0)


def test_transposes_cancel_across_the_ops_between_two_convolutions():
    def conv(x):
        w = x.graph.constant(floats(4, x.shape[3], 2, 3) / 4)
        y = ops.conv(ops.move_axis(x, 3, 1), w, None, Window((2, 3), padding="same"))
        return ops.move_axis(y, 1, 3)

    def model(x):
        y = ops.relu(conv(x) + floats(4))
        y = y * ops.sigmoid(ops.reduce("mean", y, [1, 2], keep_dims=True))
        y = ops.pad(ops.concat([y, *ops.split(conv(y) + y, 2, 3)], -1), [(1, 0), (0, 2), (0, 0)])
        return ops.reduce("max", conv(ops.slice_axis(y, 2, 1)), [1, 2])

    assert written(model, [(None, 5, 6, 3)], [floats(2, 5, 6, 3)])["Transpose"] == 1


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_are_nodes_also_after_a_round_trip(kind, tmp_path):
    layers = [getattr(nn, kind)(n_out=n, activation="tanh") for n in (3, 5)]
    network = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(4, format="NWC"))
    x, first, second = floats(2, 6, 4), tmp_path / "first.onnx", tmp_path / "second.onnx"
    assert saved(network, x, first)[kind] >= 2  # a masked run has a branch of its own
    dl4py.save(dl4py.load(first), second)
    assert node_counts(onnx.load(second).graph)[kind] >= 2
    np.testing.assert_allclose(run_file(second, {"input": x})[0], network.output(x), atol=1e-5)
