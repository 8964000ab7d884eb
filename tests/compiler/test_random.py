"""Kernels draw the interpreter's uniform numbers, and those pass for random."""

import numpy as np
import pytest
import scipy
import torch
from support.oracle import check, executor, needs_kernels, normal

from dl4py import ops
from dl4py.ops.randomness import Random, RandomStreams


def uniform(shape, like, stream="a", **options):
    return Random("uniform", "float32", stream, **options)(like.graph.random_state(), shape)


@needs_kernels
@pytest.mark.parametrize("shape", [(1,), (5,), (70_001,), (3, 1, 7), (2, 19, 13, 11)])
def test_the_same_bits_as_the_interpreter(shape):
    def build(x):
        draws = [uniform(shape, x, stream) for stream in "aba"]
        draws += [uniform(shape, x, "c", source="a"), uniform(shape, x, seed=3)]
        return ops.cast(ops.concat(draws, 0), x.dtype)

    compiled, plain = (executor(build, {"x": normal(1)}, dtype) for dtype in ("float32", "float64"))
    for seed, step in (0, 0), (0, 1), (2**70, 1):
        found, expected = (x.run({}, ["y"], seed=seed, step=step)["y"] for x in (compiled, plain))
        assert torch.equal(found.double(), expected)
        first, other, second, alike, _ = found.chunk(5)
        assert torch.equal(first, alike)
        assert not torch.equal(first, other)
        assert not torch.equal(first, second)


@needs_kernels
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_dropout_is_one_loop_in_any_memory_order(order):
    def build(x):
        x = ops.transpose(x, order)
        return ops.where(ops.greater_equal(uniform(x.shape, x), 0.3), x / 0.7, 0)

    assert "PyTorch" not in check(build, x=normal(3, 17, 19, 21))


def drawn(seed=0, step=0, stream="a", count=1 << 18):
    state = RandomStreams(seed, step, torch.device("cpu"))
    op = Random("uniform", "float32", stream)
    return [op.run(state, [count]).numpy() for _ in range(2)]


def test_pairs_are_independent():
    x, next_draw = drawn()
    assert 0 <= x.min() <= x.max() < 1
    others = [next_draw, drawn(seed=1)[0], drawn(step=1)[0], drawn(stream="b")[0]]
    pairs = [(x, y) for y in others] + [(x * 2**19 % 1, x)]
    for lag in 1, 2, 3, 64, 768, 1 << 11, 1 << 17:
        a, b = x[: x.size // (2 * lag) * 2 * lag].reshape(-1, 2, lag).transpose(1, 0, 2)
        pairs += [(a, b), (a * 2**19 % 1, b * 2**19 % 1)]
    for a, b in pairs:
        counts = np.bincount((a.ravel() * 32).astype(int) * 32 + (b.ravel() * 32).astype(int))
        assert 1e-4 < scipy.stats.chisquare(counts).pvalue < 1 - 1e-4
