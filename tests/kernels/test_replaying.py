"""A long run of small kernels is recorded at its first call, and replayed at the later ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.kernels import gating, machine, recording
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.pooling import MaxPool
from dl4py.ops.window import Window
from dl4py.runtime import Executor, Variables

pytestmark = pytest.mark.skipif(not machine.is_supported(), reason="no kernels for this processor")


def images(seed):
    return np.random.default_rng(seed).standard_normal((2, 33, 17, 19)).astype("float32")


@pytest.fixture
def sides():
    graph, variables, rng = Graph(), Variables(), np.random.default_rng(0)

    def weights(*shape):
        name = f"w{len(variables)}"
        variables.assign(name, rng.standard_normal(shape) / 9, "float32")
        return graph.variable(name, Type("float32", shape))

    same, point = Window((3, 3), padding="same"), Conv(Window((1, 1)))
    x = graph.placeholder("x", Type.of(images(0)))
    for block in range(3):
        y = ops.swish(DepthwiseConv(same)(x, weights(3, 3, 33, 1), None))
        mean = ops.reshape(ops.reduce("mean", y, (2, 3)), [2, 33, 1, 1])
        y = y * ops.sigmoid(point(mean, weights(33, 33, 1, 1), weights(33)))
        x = ops.named(Conv(same)(y, weights(33, 33, 3, 3), None) + x, f"block{block}")
    ops.named(MaxPool(Window((2, 2), (2, 2)))(x), "y")
    return Executor(graph, variables), Executor(graph, variables, optimize=False)


def compare(sides, seed):
    found, expected = (side.run({"x": images(seed)}, ["block0", "y"]) for side in sides)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)
    return found


def test_replays_follow_inputs_and_weights(sides, monkeypatch):
    replays, replay = [], recording.Recording.__call__
    monkeypatch.setattr(
        recording.Recording, "__call__", lambda *args: replays.append(1) or replay(*args)
    )
    results = [compare(sides, seed) for seed in (0, 1, 0, 2)]
    torch.testing.assert_close(results[0], results[2], rtol=0, atol=0)
    sides[0].variables.assign("w3", -sides[0].variables["w3"].numpy(), "float32")
    for seed in 3, 4:
        compare(sides, seed)
    assert len(replays) == 4


def test_threads_share_a_recording(sides):
    with ThreadPoolExecutor(8) as pool:
        assert len([*pool.map(lambda seed: compare(sides, seed), range(40))]) == 40


@pytest.mark.parametrize(
    "by_pytorch", [lambda x: x * 2, torch.Tensor.neg_, lambda x: x[:, ::2].contiguous()]
)
def test_what_pytorch_computes_is_not_recorded(by_pytorch):
    def function(x):
        return [by_pytorch(gating.spatial_mean(x))]

    assert recording.record(lambda x: [gating.spatial_mean(x)], [torch.ones(2, 5, 1, 1)])[1]
    assert recording.record(function, [torch.ones(2, 5, 1, 1)])[1] is None
