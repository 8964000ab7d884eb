"""One model serves eight threads, from its first call on."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.small_models import onnx_cnn

import dl4py
from dl4py import nn

THREADS = 8


@pytest.fixture(autouse=True)
def _switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(work):
    together = threading.Barrier(THREADS)

    def started(number):
        together.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(started, range(THREADS)))


def floats(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def convolutional(_):
    layers = [
        nn.ConvolutionLayer(n_out=16, kernel_size=3, activation="identity"),
        nn.BatchNormalization(),
        nn.ActivationLayer(activation="swish"),
        nn.DepthwiseConvolution2D(kernel_size=3, stride=2, activation="relu"),
        nn.ConvolutionLayer(n_out=5, kernel_size=1, activation="tanh"),
        nn.GlobalPoolingLayer(pooling_type="avg"),
        nn.OutputLayer(n_out=3),
    ]
    input_type = nn.InputType.convolutional(None, None, 3, format="NHWC")
    net = nn.MultiLayerNetwork(layers, input_type=input_type)
    return lambda n, size: net.output(floats(n, 1 + size % 3, 9 + size, 8, 3))


def recurrent(_):
    layers = [nn.Bidirectional(nn.LSTM(n_out=5)), nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(4))

    def call(n, size):
        mask = np.tri(3, 2 + size, n % 3) if n % 2 else None
        return net.output(floats(n, 3, 4, 2 + size), features_mask=mask)

    return call


def looping(_):
    sd = dl4py.SameDiff()
    x, w = sd.placeholder("x", (None, 4)), sd.var("w", floats(0, 4, 4))
    _, y = sd.while_loop([0, x], lambda i, _: i < 3, lambda i, y: (i + 1, sd.nn.tanh(y @ w)))
    sd.set_outputs(sd.if_cond(sd.sum(x) > 0, lambda: y * 2, lambda: y - x))
    return lambda n, size: sd.output(floats(n, 1 + size, 4))


def planned_by_the_data(_):
    sd = dl4py.SameDiff()
    x, axes = sd.placeholder("x", (None, 4, 3)), sd.placeholder("axes", (3,), "int64")
    sd.permute(x, axes, name="y")
    return lambda n, size: sd.output(
        {"x": floats(n, 1 + size, 4, 3), "axes": np.roll([0, 1, 2], n)}
    )


def imported(folder):
    sd = dl4py.load(onnx_cnn(folder / "cnn.onnx"))
    return lambda n, size: sd.output({"x": floats(n, 1 + size, 3, 10, 8)}, ["maps", "probs"])


@pytest.mark.parametrize("sizes", [1, 19], ids=["one plan", "more plans than are kept"])
@pytest.mark.parametrize("make", [convolutional, recurrent, looping, planned_by_the_data, imported])
def test_threads_get_what_one_alone_gets(make, sizes, tmp_path):
    def calls(model, thread):
        return [model(n, n % sizes) for n in range(thread, 24, THREADS)]

    shared, alone = make(tmp_path), make(tmp_path)
    found = in_threads(lambda thread: calls(shared, thread))
    np.testing.assert_equal(found, [calls(alone, thread) for thread in range(THREADS)])


def test_no_two_calls_draw_the_same_numbers():
    sd = dl4py.SameDiff()
    sd.random.normal((4,), name="noise")
    draws = in_threads(lambda _: [sd.output({})["noise"].tobytes() for _ in range(200)])
    assert len({draw for thread in draws for draw in thread}) == 200 * THREADS
