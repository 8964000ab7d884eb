"""What a native program promises, whatever its kernels."""

import gc
import weakref
from itertools import combinations

import numpy as np
import pytest
import torch
from support.graphs import placeholder
from support.oracle import needs_kernels, normal

from dl4py import ops
from dl4py.compiler.memory import plan_memory
from dl4py.errors import DataError
from dl4py.graph import Graph, Type
from dl4py.kernels.assembly import Launch, assembling
from dl4py.kernels.buffer import Argument, Buffer, empty
from dl4py.kernels.loops import copy
from dl4py.ops.requiring import require
from dl4py.runtime import Executor, Variables, arenas
from dl4py.runtime.program import Program

pytestmark = needs_kernels


def dense_layer():
    graph, variables = Graph(), Variables()
    variables.assign("w", normal(5, 3), "float32")
    x = placeholder(graph, "x", None, 5, dtype="float32")
    ops.named(ops.tanh(x @ graph.variable("w", Type("float32", (5, 3)))), "y")
    return Executor(graph, variables)


def programs(executor):
    return [plan._latest[1] for plan in executor._program._plans.values()]


@pytest.mark.parametrize("seed", range(5))
def test_storages_in_use_at_one_time_never_overlap(seed):
    rng = np.random.default_rng(seed)
    buffers = [empty(int(n)) for n in rng.integers(1, 500, 60)]
    lives = {x.storage: sorted(rng.integers(0, 80, 2)) for x in buffers}
    steps = [Launch("", 0, 1, [x for x in buffers if n in lives[x.storage]]) for n in range(80)]
    size, offsets = plan_memory(steps, [], [])
    for a, b in combinations(lives, 2):
        if lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]:
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
    assert size < sum(x.size for x in lives)


def test_a_chain_needs_room_for_two_of_its_links():
    links = [empty(1024) for _ in range(50)]
    steps = [Launch("", 0, 1, links[n : n + 2]) for n in range(49)]
    assert plan_memory(steps, [], []).size == 2 * 4096


@pytest.mark.parametrize(
    "given",
    [
        torch.ones(2, 4),
        torch.ones(3, 2).T,
        torch.ones(2, 3).double(),
        torch.ones(2, 3, device="meta"),
    ],
)
def test_native_code_is_not_entered_with_other_sizes_than_the_planned(given):
    with assembling() as assembly:
        y = copy(x := Buffer.like(torch.ones(2, 3), Argument(0)), empty(2, 3))
    program = Program(assembly, [x], [y])
    assert program(torch.ones(2, 3))[0].eq(1).all()
    with pytest.raises(TypeError, match="planned for"):
        program(given)


def test_results_and_gradients_never_change_afterwards():
    executor = dense_layer()
    found = [executor.gradients({"x": normal(4, 5, seed=n)}, "y", ["w"], ["y"]) for n in range(3)]
    for n, earlier in enumerate(found):
        again = executor.gradients({"x": normal(4, 5, seed=n)}, "y", ["w"], ["y"])
        assert torch.equal(earlier.gradients["w"], again.gradients["w"])
        assert torch.equal(earlier.outputs["y"], again.outputs["y"])


def test_plans_share_packed_weights_which_follow_the_variable():
    executor = dense_layer()
    for scale, rows in (1, 4), (1, 7), (2, 4), (3, 7):
        executor.variables.assign("w", w := normal(5, 3) * scale, "float32")
        y = executor.run({"x": (x := normal(rows, 5))}, ["y"])["y"]
        np.testing.assert_allclose(y, np.tanh(x @ w), atol=1e-6)
    first, second = programs(executor)
    assert [*first._packings.values()] == [*second._packings.values()] != []
    assert "pack" not in {step.kernel for step in first.table.listing.values()}


def test_a_variable_that_moves_is_followed():
    executor, x = dense_layer(), normal(4, 5)
    executor.run({"x": x}, ["y"])
    executor.variables.rearrange("w", lambda w: (w * 2).T.contiguous().T)
    y = executor.run({"x": x}, ["y"])["y"]
    np.testing.assert_allclose(y, np.tanh(x @ normal(5, 3) * 2), atol=1e-6)


def test_weights_go_with_their_executor_and_need_no_garbage_collection():
    executor = dense_layer()
    gc.disable()
    try:
        executor.run({"x": normal(4, 5)}, ["y"])
        [packing] = programs(executor)[0]._packings.values()
        held = weakref.ref(executor.variables["w"]), weakref.ref(packing)
        del executor, packing
        assert [x() for x in held] == [None, None]
    finally:
        gc.enable()


def test_a_check_that_fails_in_native_code_raises_the_interpreters_error():
    x = placeholder(Graph(), "x", 3, dtype="float32")
    y = require(ops.exp(x), ops.less(x, 5), "too large")
    executor = Executor(x.graph, Variables())
    assert executor.run({"x": [0, 0, 0]}, [y.name])[y.name].tolist() == [1, 1, 1]
    assert not programs(executor)[0].table.callouts
    with pytest.raises(DataError, match="too large"):
        executor.run({"x": [0, 7, 0]}, [y.name])


def test_a_feeds_memory_order_changes_no_bit():
    x = placeholder(Graph(), "x", 70, 90, dtype="float32")
    y, given = ops.reduce("sum", ops.exp(x), [1]), normal(70, 90)
    executor = Executor(x.graph, Variables())
    spaced = np.repeat(given, 2, 1)[:, ::2]
    first, *others = (
        executor.run({"x": a}, [y.name])[y.name] for a in (given, np.asfortranarray(given), spaced)
    )
    assert all(torch.equal(first, other) for other in others)


def test_hoisted_values_that_differ_only_in_their_type_are_not_shared():
    graph, variables = Graph(), Variables()
    variables.assign("mask", [True, False], "bool")
    mask = graph.variable("mask", Type("bool", (2,)))
    ys = [ops.where(mask, graph.constant(1, x), graph.constant(0, x)) for x in ("bool", "float32")]
    found = Executor(graph, variables).run({}, [y.name for y in ys])
    assert [x.dtype for x in found.values()] == [torch.bool, torch.float32]


def test_an_arena_needs_no_huge_pages(monkeypatch):
    monkeypatch.setattr(arenas.mmap, "MADV_HUGEPAGE", 9999)  # unknown advice fails in the same way
    monkeypatch.setattr(arenas, "_FREE", [])
    y = dense_layer().run({"x": (x := normal(4, 5))}, ["y"])["y"]
    np.testing.assert_allclose(y, np.tanh(x @ normal(5, 3)), atol=1e-6)


def test_a_check_of_random_numbers_fails_in_the_interpreter_too():
    x = placeholder(Graph(), "x", 4, dtype="float32")
    y = ops.gather(x, ops.cast(ops.random("uniform", [1], x) * 8, "int64"), 0)

    def outcome(executor, seed):
        try:
            return executor.run({"x": normal(4)}, [y.name], seed=seed)[y.name].item()
        except DataError as error:
            return str(error)

    compiled, plain = (Executor(x.graph, Variables(), optimize=on) for on in (True, False))
    found = [outcome(compiled, seed) for seed in range(12)]
    assert found == [outcome(plain, seed) for seed in range(12)]
    assert {*map(type, found)} == {float, str}
