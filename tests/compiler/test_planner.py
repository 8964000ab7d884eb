"""Each rewrite must leave values and gradients as the plain plan has them."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.graphs import placeholder

from dl4py import ops
from dl4py.compiler.simplify.planner import needed_nodes, plan
from dl4py.graph import Graph, Type
from dl4py.ops.record import distinct
from dl4py.runtime import Executor, Variables, plan_cache, to_numpy
from dl4py.runtime.interpreter import Interpreter

SHAPE = 2, 3, 7, 5


def padded_convolution(fill):
    window = ops.Window((3, 2), padding=((1, 1), (0, 0)))
    return lambda x: ops.conv(
        ops.pad(x, [(0, 1), (2, 0)], fill), distinct(4, 3, 3, 2), None, window
    )


def channels_last(step):
    return lambda x: ops.move_axis(step(ops.move_axis(x, 1, -1)), -1, 1)


def biased_convolution(x):
    y = ops.conv(x, distinct(4, 3, 3, 2), None, ops.Window((3, 2)))
    return channels_last(lambda y: y + distinct(4))(y)


GRAPHS = {
    "transposes pass arithmetic": (
        channels_last(lambda x: distinct(7, 1, 1) - ops.clip(ops.exp(x), 0.5, 2) * x / 3),
        ["exp", "Clip", "mul", "div", "sub"],
    ),
    "transposes pass pads and joins": (
        channels_last(lambda x: ops.pad(ops.concat([x, ops.exp(x)], -2), [(1, 0), (0, 2)])),
        ["exp", "Concat", "Pad"],
    ),
    "transposes pass a mean": (
        channels_last(lambda x: x - ops.reduce("mean", x, [1, -2], keep_dims=True)),
        ["reduce_mean", "sub"],
    ),
    "a sum leaves the other axes in order": (
        lambda x: ops.reduce("sum", ops.transpose(x, (3, 0, 2, 1)), [2]),
        ["reduce_sum", "Transpose"],
    ),
    "transposes stop at a matrix": (
        channels_last(lambda x: x * distinct(5, 3)),
        ["Transpose", "mul", "Transpose"],
    ),
    "reshapes merge": (lambda x: ops.reshape(ops.reshape(x, [-1]), [6, -1]), ["Reshape"]),
    "a bias joins": (biased_convolution, ["Conv"]),
    "scale and shift join": (
        channels_last(lambda x: x * distinct(3) + -distinct(3)),
        ["BatchNorm"],
    ),
    "but not along another axis": (lambda x: x * distinct(5) + distinct(5), ["mul", "add"]),
    "swish is found": (lambda x: x * ops.sigmoid(1 * x), ["swish"]),
    "a steeper one is not": (lambda x: x * ops.sigmoid(2 * x), ["mul", "sigmoid", "mul"]),
    "transposes cancel": (
        lambda x: ops.exp(ops.move_axis(ops.move_axis(x, 1, -1), -1, 1)),
        ["exp"],
    ),
    "transposes merge": (lambda x: ops.move_axis(ops.move_axis(x, 1, -1), 1, -1), ["Transpose"]),
    "unit axes move for free": (
        lambda x: ops.move_axis(ops.reshape(x, [-1, 1, 105]), -1, 1),
        ["Reshape"],
    ),
    "real axes do not": (
        lambda x: ops.move_axis(ops.reshape(x, [-1, 3, 35]), -1, 1),
        ["Reshape", "Transpose"],
    ),
    "constants fold": (lambda x: x * ops.exp(ops.cast(ops.size(x, 0), "float64")), ["mul"]),
    "zero padding joins": (padded_convolution(0), ["Conv"]),
    "other padding stays": (padded_convolution(1), ["Pad", "Conv"]),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_rewrite(name):
    build, expected_steps = GRAPHS[name]
    graph = Graph()
    y = build(placeholder(graph, "x", "batch", *SHAPE[1:]))
    function = plan(graph, {"x": Type("float64", SHAPE)}, [y.name], training=True)
    assert [
        step.node.op.label for step in Interpreter(function, Variables()).steps
    ] == expected_steps

    loss = ops.reduce("sum", ops.tanh(y + 0.3))
    planned, plain = (
        Executor(graph, Variables(), optimize=optimize).gradients(
            {"x": distinct(*SHAPE)}, loss.name, ["x"], [y.name]
        )
        for optimize in (True, False)
    )
    np.testing.assert_allclose(planned.outputs[y.name], plain.outputs[y.name], atol=1e-10)
    np.testing.assert_allclose(planned.gradients["x"], plain.gradients["x"], atol=1e-10)


def test_a_value_between_cancelling_transposes_still_has_its_gradient():
    graph = Graph()
    x = placeholder(graph, "x", 2, 3)
    between = ops.named(ops.transpose(x, (1, 0)), "between")
    loss = ops.transpose(between, (1, 0)) * distinct(2, 3) + x
    found = Executor(graph, Variables()).gradients({"x": np.ones((2, 3))}, loss.name, ["between"])
    np.testing.assert_equal(to_numpy(found.gradients["between"]), distinct(2, 3).T)


def test_convolutions_run_channels_last_whatever_they_are_fed():
    graph, variables = Graph(), Variables()
    variables.assign("w", distinct(4, 3, 3, 2), "float32")
    w = graph.variable("w", Type("float32", (4, 3, 3, 2)))
    y = ops.conv(placeholder(graph, "x", *SHAPE, dtype="float32"), w, None, ops.Window((3, 2)))
    [result] = Executor(graph, variables).run({"x": distinct(*SHAPE)}, [y.name]).values()
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert variables["w"].is_contiguous(memory_format=torch.channels_last)


def test_a_transposed_filter_is_stored_as_its_convolution_reads_it():
    graph, variables, filters = Graph(), Variables(), distinct(2, 5, 3, 4)
    variables.assign("w", filters, "float64")
    w = ops.transpose(graph.variable("w", Type("float64", filters.shape)), (3, 2, 0, 1))
    ops.conv(placeholder(graph, "x", *SHAPE), w, None, ops.Window((2, 5)))
    Executor(graph, variables)
    assert variables["w"].permute(3, 0, 1, 2).is_contiguous()
    np.testing.assert_array_equal(to_numpy(variables["w"]), filters)


def test_a_plan_stops_folding_when_it_holds_enough(monkeypatch):
    monkeypatch.setattr("dl4py.compiler.simplify.planner._MAX_FOLDED_IN_ALL", 2500)
    graph, tables = Graph(), [distinct(1000) + i for i in range(7)]
    y = placeholder(graph, "x", 1000)
    for table in tables:
        y = y + ops.exp(graph.constant(table))
    planned = plan(graph, {"x": graph["x"].type}, [y.name], training=False)
    needed = needed_nodes(planned.graph, [planned.graph[name] for name in planned.results])
    assert sum(node.op == ops.exp for node in needed) == 4
    found = Executor(graph, Variables()).run({"x": np.zeros(1000)}, [y.name])
    np.testing.assert_allclose(to_numpy(found[y.name]), np.exp(tables).sum(0))


def test_plans_are_reused_and_their_number_is_bounded():
    y = ops.exp(placeholder(Graph(), "x", None))
    executor, counts = Executor(y.graph, Variables()), []
    for length in [1, 1, 1, *range(2, plan_cache.MOST + 9)]:
        executor.run({"x": np.ones(length)}, [y.name])
        counts.append(len(executor._program))
    assert counts[:4] == [1, 1, 1, 2]
    assert counts[-1] == counts[-5] <= plan_cache.MOST


def test_fewer_plans_are_kept_if_they_are_large():
    built = []
    cache = plan_cache.PlanCache(lambda n: built.append(n) or n, lambda _: plan_cache.BUDGET)
    for n in range(1, 40):
        assert (cache(n), cache(1)) == (n, 1)
    assert (built, len(cache)) == ([*range(1, 40)], plan_cache.FEWEST)


@pytest.mark.parametrize("wanted", [True, False])
def test_the_allocator_changes_at_the_first_run_unless_that_is_turned_off(wanted):
    script = f"""
import dl4py
from dl4py import nn
from dl4py.runtime.workspaces import _tuned_glibc
{"" if wanted else "dl4py.configure(workspaces=False)"}
net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=1, n_out=2)])
print(_tuned_glibc.cache_info().misses)
net.output([[1]])
print(_tuned_glibc.cache_info().misses)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["0", str(int(wanted))]
