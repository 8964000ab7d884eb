"""Branches and loops in the table, against the interpreter."""

import numpy as np
import pytest
import torch
from support.oracle import assert_close, check, executor, needs_kernels, normal

from dl4py import ops
from dl4py.errors import DataError, Dl4pyError
from dl4py.graph import Graph, Type
from dl4py.ops.control import backward, unfold
from dl4py.ops.elementwise import floor_mod
from dl4py.ops.indexing import Slice
from dl4py.ops.lists import ListLength, NewList, ReadList, WriteList
from dl4py.ops.ragged import InsertInList, JoinList
from dl4py.ops.randomness import Random
from dl4py.ops.reduction import cumsum
from dl4py.runtime import Executor, Variables
from dl4py.runtime.timing import STOPWATCH, Stopwatch

pytestmark = needs_kernels


def infers(build, **arrays):
    """Without a gradient, and with all but `w` fed. It gives what ran."""
    ours, plain = (executor(build, arrays, dtype) for dtype in ("float32", "float64"))
    token = STOPWATCH.set(stopwatch := Stopwatch())
    try:
        found = ours.run({name: x for name, x in arrays.items() if name != "w"}, ["y"])["y"]
    finally:
        STOPWATCH.reset(token)
    assert_close(found, plain.run({}, ["y"])["y"], "inference", 1e-5)
    steps = [step for table in stopwatch.programs for step in table.listing.values()]
    return {name for x in steps for name in ([x.kernel, x.ops] if x.tasks else ["PyTorch"])}


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_branch_and_its_gradient(sign):
    def build(x, w, side):
        first, second = ops.if_else(
            ops.less(side, 0),
            lambda: [ops.tanh(x @ w), ops.transpose(x, (1, 0))],
            lambda: [ops.slice_axis(x, 1, 1, 4) * 2, ops.full([5, 7], 1, x)],
        )
        return ops.concat([first, ops.transpose(second, (1, 0))], 1)

    ran = check(build, ["side"], x=normal(7, 5), w=normal(5, 3), side=np.array(sign, "float32"))
    assert "GemmWeightGradient" in ran


@pytest.mark.parametrize("sign", [-1, 1])
def test_branches_that_give_different_sizes(sign):
    def build(x, side):
        [y] = ops.if_else(
            ops.less(side, 0), lambda: [ops.tanh(x)], lambda: [ops.slice_axis(x, 0, 2)]
        )
        return ops.reshape(ops.reduce("sum", y, [0]), [5])

    arrays = {"x": normal(7, 5), "side": np.array(sign)}
    assert "tanh" in infers(build, **arrays)
    check(build, **arrays)


@pytest.mark.parametrize("sides", [(True, True), (True, False), (False, True)])
def test_nested_branches_with_an_op_that_autograd_differentiates(sides):
    def build(x, w, outer, inner):
        def nested():
            [y] = ops.if_else(inner, lambda: [cumsum(x @ w, 1)], lambda: [ops.tanh(x @ w)])
            return [y * y, ops.sqrt(x * 0)]  # unused, and with no finite derivative

        return ops.if_else(outer, nested, lambda: [ops.slice_axis(x, 1, 2), x])[0]

    check(build, x=normal(7, 5), w=normal(5, 3), outer=np.array(sides[0]), inner=np.array(sides[1]))


def test_a_branch_that_does_not_fit_is_refused_only_when_it_is_taken():
    graph = Graph()
    x, side = (
        graph.placeholder("x", Type("float32", (None,))),
        graph.placeholder("side", Type("bool", ())),
    )
    [y] = ops.if_else(side, lambda: [x + np.ones(3, "float32")], lambda: [x * 2])
    run = Executor(graph, Variables()).run
    feeds = {"x": np.ones(4, "float32"), "side": np.array(False)}
    assert run(feeds, [y.name])[y.name].tolist() == [2] * 4
    with pytest.raises(Dl4pyError, match="broadcast"):
        run(feeds | {"side": np.array(True)}, [y.name])


@pytest.mark.parametrize("turns", [0, 1, 4])
def test_a_loop_whose_states_change_places(turns):
    def build(a, b, w, count):
        def step(i, a, b):
            return [i + 1, ops.transpose(b, (1, 0)), ops.transpose(ops.tanh(a @ w) + a, (1, 0))]

        _, a, b = ops.while_loop(lambda i, *_: ops.less(i, count), step, [count * 0, a, b])
        return a + ops.transpose(b, (1, 0))

    arrays = {"a": normal(3, 5), "b": normal(5, 3), "w": normal(5, 5), "count": np.array(turns)}
    assert "PyTorch" not in infers(build, **arrays)
    check(build, **arrays)


def test_nested_loops_and_branches():
    def build(x, w, count):
        def inner(j, y):
            is_even = ops.equal(floor_mod(j, 2), 0)
            return [j + 1, *ops.if_else(is_even, lambda: [ops.tanh(y @ w)], lambda: [y + x])]

        def outer(i, y):
            return [i + 1, ops.while_loop(lambda j, _: ops.less(j, i), inner, [i * 0, y])[1] * 0.9]

        return ops.while_loop(lambda i, _: ops.less(i, count), outer, [count * 0, x])[1]

    assert "PyTorch" not in infers(
        build, x=normal(3, 5), w=normal(5, 5), count=np.array(5, "int32")
    )


@pytest.mark.parametrize("turns", [0, 3])
def test_outputs_of_a_loop_that_the_data_ends(turns):
    def build(x, count):
        found = unfold(
            lambda i, _: ops.less(i, count), lambda i, y: [i + 1, y * x, y], [count * 0, x]
        )
        return ops.reshape(ops.reduce("sum", found[2], [0]), [3, 5]) + found[1]

    infers(build, x=normal(3, 5), count=np.array(turns))


@pytest.mark.parametrize("fixed", [(), ("w", "h"), ("xs", "scale")])
def test_a_scan_and_its_gradient(fixed):
    def build(xs, h, w, scale, picks):
        def step(h, turn, x, pick):
            h = ops.softmax(h @ w + x * scale, 1) + ops.gather(h, pick, 0)
            return [h, turn + 1, ops.transpose(h, (1, 0)) * ops.cast(turn, h.dtype), x]

        start = [h, h.graph.constant(1, "int64")]
        last, _, steps, _ = ops.scan(step, start, [ops.move_axis(xs, 1, 0), picks])
        return steps + ops.transpose(last, (1, 0))

    arrays = {"xs": normal(3, 4, 5), "h": normal(3, 5), "w": normal(5, 5), "scale": normal(5)}
    assert "PyTorch" not in check(build, fixed, picks=np.array([2, 0, -1, 1]), **arrays)


def test_a_recurrent_layer_inside_a_branch_and_a_scan():
    def build(xs, w, r, b, h, side):
        def stacked(x, h):
            steps = ops.LSTM().outputs(x, w, r, b, h, h, None)[0]
            return ops.LSTM().outputs(-steps, r, r, b, h, h, None)[2]

        def step(h, x):
            return ops.if_else(side, lambda: [stacked(x, h)], lambda: [stacked(-x, h)])

        return ops.scan(step, [h], [xs])[0]

    weights = {"w": normal(3, 52), "r": normal(13, 52) / 4, "b": normal(52), "h": normal(5, 13)}
    ran = check(build, xs=normal(2, 5, 7, 3), side=np.array(False), **weights)
    assert "recurrence" in ran
    assert "PyTorch" not in ran


@pytest.mark.parametrize("masked", [False, True])
def test_a_recurrent_layer_in_a_loop_under_autograd(masked):
    def build(x, w, r, b, h, mask, count):
        def step(i, h):
            return [i + 1, ops.LSTM().outputs(x, w, r, b, h, h, mask if masked else None)[1]]

        return ops.while_loop(lambda i, _: ops.less(i, count), step, [count * 0, h])[1]

    weights = {"w": normal(3, 52), "r": normal(13, 52) / 4, "b": normal(52), "h": normal(5, 13)}
    mask = (normal(5, 7) > -1).astype("float32")
    ran = check(build, ["mask"], x=normal(5, 7, 3), mask=mask, count=np.array(2), **weights)
    assert {"recurrence", "GemmWeightGradient"} <= ran


def test_a_scan_after_a_size_that_the_data_decides():
    def build(xs, h, r, count):
        bounds = np.array([0]), ops.unsqueeze(count, 0), np.array([1])
        return ops.scan(lambda h, x: [ops.tanh(x + h @ r)], [h], [Slice((0,))(xs, *bounds)])[0]

    ran = check(build, xs=normal(6, 3, 5), h=normal(3, 5), r=normal(5, 5), count=np.array(4))
    assert {"recurrence", "GemmWeightGradient"} <= ran


def test_a_state_that_grows_leaves_the_rest_of_the_body_compiled():
    def build(h, w, count):
        def step(i, h, cache, earlier):
            cache = ops.concat([cache, h], 0)
            mean = ops.reduce("mean", ops.concat([cache, earlier], 0), [0])
            return [i + 1, ops.tanh((h + mean) @ w), cache, ops.slice_axis(h, 0, 1)]

        return ops.while_loop(lambda i, *_: ops.less(i, count), step, [count * 0, h, h, h])[1]

    assert "Gemm" in infers(build, h=normal(3, 5), w=normal(5, 5), count=np.array(4))


def test_a_backward_op():
    def build(x, unused, w, seed):
        return ops.add(*backward(lambda x, _: [ops.tanh(x @ w)], [x, unused], [seed]))

    arrays = {"x": normal(3, 5), "unused": normal(5), "w": normal(5, 7), "seed": normal(3, 7)}
    assert "PyTorch" not in infers(build, **arrays)


def test_each_turn_draws_other_numbers():
    def build(xs):
        uniform = Random("uniform", xs.dtype, "noise")
        return ops.scan(lambda x: [x + uniform(x.graph.random_state(), [5000])], [], [xs])[0]

    arrays = {"xs": np.zeros((3, 5000), "float32")}
    ours = executor(build, arrays, "float32")
    plain = Executor(ours.graph, ours.variables, optimize=False)
    found, expected = (x.run({}, ["y"], training=True)["y"] for x in (ours, plain))
    assert torch.equal(found, expected)
    assert not torch.equal(found[0], found[1])


def test_bad_data_in_a_later_turn_is_explained():
    def build(table, picks):
        return ops.scan(lambda pick: [ops.gather(table, pick, 0)], [], [picks])[0]

    with pytest.raises(DataError, match="index 7"):
        executor(build, {"table": normal(4, 5), "picks": np.array([1, 7])}, "float32").run(
            {}, ["y"]
        )


def test_a_check_of_stored_values_is_made_only_if_it_is_reached():
    def build(x, n):
        def share():
            return [x * ops.cast(floor_mod(n + 7, n), x.dtype)]

        return ops.if_else(ops.less(ops.reduce("sum", x), 0), share, lambda: [x])[0]

    run = executor(build, {"x": np.ones(3, "float32"), "n": np.array(0)}, "float32").run
    assert run({}, ["y"])["y"].tolist() == [1, 1, 1]
    with pytest.raises(DataError, match="divided by zero"):
        run({"x": -np.ones(3, "float32")}, ["y"])


def new_list(like, count, item=(-1, -1)):
    graph = like.graph
    return NewList()(graph.constant(0, like.dtype), item, graph.constant(count, "int64"))


@pytest.mark.parametrize(("kept", "backwards"), [(4, False), (4, True), (1, False)])
def test_a_loop_over_lists_as_tensorflow_writes_it(kept, backwards):
    def build(xs, h, w, r):
        inputs = WriteList()(new_list(xs, 4), np.arange(4), xs)

        def step(i, h, outputs):
            x = ReadList()(inputs, 3 - i if backwards else i, [-1, -1])
            h = ops.tanh(x @ w + h @ r)
            return [i + 1, h, WriteList()(outputs, i if kept > 1 else i * 0, h)]

        start = [xs.graph.constant(0, "int64"), h, new_list(xs, kept)]
        outputs = ops.while_loop(lambda i, *_: ops.less(i, 4), step, start)[2]
        return ops.reshape(ReadList()(outputs, np.arange(kept), [-1, -1]), [kept, 3, 5])

    ran = check(build, xs=normal(4, 3, 2), h=normal(3, 5), w=normal(2, 5), r=normal(5, 5))
    assert "recurrence" in ran
    assert "PyTorch" not in ran


@pytest.mark.parametrize("first", [0, 2])
def test_a_loop_that_gathers_and_appends_as_pytorch_exports_it(first):
    def build(x, h, before):
        def step(i, h, joined, listed):
            h = ops.tanh(h + ops.gather(x, i, 1))
            listed = InsertInList()(listed, ListLength()(listed), h)
            return [i + 2, h, ops.concat([joined, h], -1), listed]

        start = [
            x.graph.constant(1, "int64"),
            h,
            ops.slice_axis(before, 1, 0, first),
            new_list(x, 0),
        ]
        end, _, joined, listed = ops.while_loop(lambda i, *_: ops.less(i, 7), step, start)
        both = ops.concat([joined, JoinList(1)(listed)], 1) * ops.cast(end, x.dtype)
        return ops.reshape(both, [3, 30 + first])

    ran = check(build, ["before"], x=normal(3, 8, 5), h=normal(3, 5), before=normal(3, 2))
    assert "PyTorch" not in ran


def test_a_counted_loop_that_reads_what_it_has_written():
    def build(x):
        def step(i, items):
            return [i + 1, WriteList()(items, i, ReadList()(items, i - 1, [3, 5]) * 2 + x)]

        start = [x.graph.constant(1, "int64"), new_list(x, 4, (3, 5))]
        items = ops.while_loop(lambda i, _: ops.less(i, 4), step, start)[1]
        return ReadList()(items, np.arange(4), [3, 5])

    check(build, x=normal(3, 5))


def test_a_counted_loop_that_reads_too_far_is_explained():
    def build(xs):
        def step(i, y):
            return [i + 1, y + ops.gather(xs, i, 0)]

        start = [xs.graph.constant(0, "int64"), ops.gather(xs, 0, 0)]
        return ops.while_loop(lambda i, _: ops.less(i, 5), step, start)[1]

    with pytest.raises(DataError, match="index 4"):
        executor(build, {"xs": normal(4, 3)}, "float32").run({}, ["y"])


def test_pytorch_divides_stored_integers_only_if_that_is_reached():
    def build(table, divisor, divides):
        [y] = ops.if_else(divides, lambda: [floor_mod(table, divisor)], lambda: [table])
        return ops.cast(y, "float32")

    table, divisor = np.arange(5, dtype="int16"), np.array(0, "int16")
    ours = executor(build, {"table": table, "divisor": divisor, "divides": np.True_}, "float32")
    assert ours.run({"divides": False}, ["y"])["y"].tolist() == [*table]
    with pytest.raises(DataError, match="divided by zero"):
        ours.run({"divides": True}, ["y"])
