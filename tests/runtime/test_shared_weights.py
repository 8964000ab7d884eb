"""Planning stores filters in another memory order, while other threads may write to them."""

import threading

import numpy as np
import torch

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.ops.window import Window
from dl4py.runtime import Executor, Variables

SHAPE = 4, 3, 2, 5


def test_a_write_is_not_lost_while_a_variable_is_rearranged():
    (variables := Variables()).assign("w", np.zeros(SHAPE), "float32")
    writer = threading.Thread(target=variables.assign, args=("w", np.ones(SHAPE), "float32"))

    def arranged(x):
        copy = x.contiguous(memory_format=torch.channels_last)
        writer.start()
        writer.join(0.2)
        return copy

    variables.rearrange("w", arranged)
    writer.join()
    assert variables["w"].is_contiguous(memory_format=torch.channels_last)
    assert variables["w"].eq(1).all()


def test_no_later_plan_takes_a_tensor_from_a_trainer():
    """The two convolutions want the filter in different orders."""
    graph, variables = Graph(), Variables()
    variables.assign("w", np.ones((3, 3, 2, 2)), "float32")
    x = graph.placeholder("x", Type("float32", (1, 3, 4, 4)))
    w = graph.variable("w", Type("float32", (3, 3, 2, 2)))
    ops.named(ops.conv(x, w, None, Window((2, 2))), "trained")
    ops.named(ops.conv(x, ops.transpose(w, (1, 0, 2, 3)), None, Window((2, 2))), "served")
    executor, feeds = Executor(graph, variables), {"x": np.ones((1, 3, 4, 4), "float32")}
    executor.gradients(feeds, "trained", ["w"])
    being_updated = variables["w"]
    executor.run(feeds, ["served"])
    being_updated += 1
    assert executor.run(feeds, ["served"])["served"].eq(2 * 3 * 2 * 2).all()
