import pickle

import numpy as np
import pytest
from support.graphs import placeholder, run

from dl4py import ConfigurationError, DataError, ShapeError, ops
from dl4py.graph import Graph, Origin, Type
from dl4py.runtime import Executor, Variables


def test_sizes_survive_a_trip_through_shape_gather_and_reshape():
    x = placeholder(Graph(), "x", "batch", "time", 6)
    rows = ops.reshape(x, [ops.size(x, 0), -1, 2, 3])
    assert rows.shape == ("batch", "time", 2, 3)
    assert ops.reshape(x, [-1, 6]).shape == (None, 6)


def test_a_clash_that_only_the_feeds_reveal_names_its_origin():
    graph = Graph()
    a, b = placeholder(graph, "a", None, 3), placeholder(graph, "b", None, 3)
    with graph.scope("sum", Origin("call", "sum", line="line 14 of train.py")):
        total = a + b
    with pytest.raises(ShapeError, match=r"line 14 of train.py: .*\[2, 3\] and \[5, 3\]"):
        run([total], {"a": np.ones((2, 3)), "b": np.ones((5, 3))})


def test_a_run_needs_only_the_feeds_that_its_outputs_depend_on():
    graph = Graph()
    a, b = placeholder(graph, "a", 2), placeholder(graph, "b", 2)
    inner = ops.named(a * 3, "inner")
    np.testing.assert_equal(run([inner], {"a": [1, 2]}), [[3, 6]])
    np.testing.assert_equal(run([inner + b], {"inner": [1, 2], "b": [1, 1]}), [[2, 3]])
    with pytest.raises(DataError, match="input 'b' was not given"):
        run([inner + b], {"a": [1, 2]})


def test_names_do_not_depend_on_other_scopes():
    def name(busy):
        graph = Graph()
        x = placeholder(graph, "x", 2)
        for _ in range(busy):
            ops.exp(x)
        with graph.scope("block", Origin()):
            return ops.exp(x).name

    assert name(0) == name(3) == "block/exp"


def test_a_name_is_given_once_and_a_value_stays_in_its_graph():
    x, other = placeholder(Graph(), "x", 2), placeholder(Graph(), "y", 2)
    with pytest.raises(ConfigurationError, match="'x' is taken"):
        ops.named(x, "x")
    with pytest.raises(ConfigurationError, match="another graph"):
        x + other


def test_a_fraction_is_not_truncated_to_fit_integers():
    with pytest.raises(ShapeError, match=r"0\.5 is not an int64"):
        placeholder(Graph(), "n", 2, dtype="int64") * 0.5


def test_a_long_chain_runs_and_pickles_without_recursion():
    x = y = placeholder(Graph(), "x", 2)
    for _ in range(3000):
        y = y + 1
    copy = pickle.loads(pickle.dumps(x.graph))
    np.testing.assert_equal(run([copy[y.name]], {"x": [0, 1]}), [[3000, 3001]])


def test_nested_bodies_capture_outer_values_and_pass_gradients():
    graph = Graph()
    x, factor = placeholder(graph, "x"), placeholder(graph, "factor")

    def step(i, y):
        [y] = ops.if_else(ops.less(i, 2), lambda: [y * factor], lambda: [y + factor])
        return i + 1, y

    _, y = ops.while_loop(lambda i, _: ops.less(i, 5), step, [graph.constant(0), x])
    found = Executor(graph, Variables()).gradients({"x": 2, "factor": 3}, y.name, ["x", "factor"])
    assert found.loss == 2 * 3**2 + 3 * 3
    assert found.gradients == {"x": 3**2, "factor": 2 * 2 * 3 + 3}


def test_only_the_branch_that_is_taken_runs():
    graph = Graph()
    table, index = placeholder(graph, "table", 3), placeholder(graph, "index", dtype="int64")
    picked = ops.if_else(
        ops.less(index, 3),
        lambda: [ops.gather(table, index, 0)],
        lambda: [ops.reduce("sum", table)],
    )
    assert run(picked, {"table": [1, 2, 4], "index": 7}) == [7]


def test_a_size_that_a_loop_changes_is_unknown():
    x = placeholder(Graph(), "x", 1, 3)

    def is_short(y):
        return ops.less(ops.gather(ops.shape_of(y), 0, axis=0), 5)

    [grown] = ops.while_loop(is_short, lambda y: [ops.concat([y, y], 0)], [x])
    assert grown.shape == (None, 3)
    assert run([grown], {"x": np.ones((1, 3))})[0].shape == (8, 3)


def test_random_numbers_depend_on_seed_step_and_node_alone():
    x = placeholder(Graph(), "x", 4, 5)
    first, second = (ops.random("uniform", [5], like=x) for _ in range(2))
    [in_loop] = ops.scan(lambda row: [ops.random("uniform", [5], like=row)], [], [x])
    a, b, rows = run([first, second, in_loop], {"x": np.ones((4, 5))}, seed=1, step=2)
    np.testing.assert_equal(run([second], {}, seed=1, step=2), [b])
    others = run([first], {}, seed=1, step=3) + run([first], {}, seed=2, step=2)
    assert len(np.unique([a, b, *rows, *others])) == 8 * 5


def test_state_updates_are_reported_in_training_and_never_applied_by_the_executor():
    graph, variables = Graph(), Variables()
    variables.assign("count", 5.0, "float64")
    x, count = placeholder(graph, "x"), graph.variable("count", Type("float64", ()))
    graph.updates["count"] = count + x
    y = ops.by_mode(x * 2, x * count)
    executor = Executor(graph, variables)
    training = executor.gradients({"x": 3}, y.name, ["x"])
    inference = executor.gradients({"x": 3}, y.name, ["x"], training=False)
    assert (training.loss, training.updates) == (6, {"count": 8})
    assert (inference.loss, inference.updates, variables["count"]) == (15, {}, 5)
