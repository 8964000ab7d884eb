"""Attention and its gradients, against the interpreter in float64."""

import numpy as np
import pytest
import torch
from support.oracle import check, executor, needs_kernels, normal

from dl4py import ops
from dl4py.ops.attention import Attention
from dl4py.ops.randomness import Random

pytestmark = needs_kernels


def attend(q, k, v, bias=None):
    return Attention(0.3)(q, k, v, bias)


def operands(batch=2, heads=3, queries=37, keys=70, key_size=20, size=9):
    return {
        "q": normal(batch, heads, queries, key_size),
        "k": normal(batch, heads, keys, key_size, seed=1),
        "v": normal(batch, heads, keys, size, seed=2),
    }


def is_native(ran):
    return {"attention", "attention_gradients"} <= ran and "PyTorch" not in ran


@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1, 2, 1, 1), (2, 3, 37, 70, 20, 9), (1, 2, 64, 128, 32, 64), (3, 1, 5, 203, 67, 33)],
)
def test_sizes(sizes):
    assert is_native(check(attend, **operands(*sizes)))


def test_one_key_has_all_the_weight():
    arrays = operands(keys=1)
    found = executor(attend, arrays, "float32").run({}, ["y"])["y"]
    np.testing.assert_array_equal(found, arrays["v"].repeat(37, 2))


@pytest.mark.parametrize("order", [(2, 0, 3, 1, 4), (2, 1, 3, 0, 4), (0, 1, 2, 4, 3)])
def test_slices_of_one_projection(order):
    def build(x):
        parts = ops.transpose(x, order)
        return ops.transpose(attend(*(ops.gather(parts, n, 0) for n in range(3))), (0, 2, 1, 3))

    x = normal(3, 2, 4, 35, 10).transpose(np.argsort(order)).copy()
    assert is_native(check(build, x=x))


def test_keys_that_all_heads_share():
    def build(q, k, v):
        return attend(q, *(ops.expand(x, [2, 3, *x.shape[2:]]) for x in (k, v)))

    assert is_native(check(build, **operands(1, 1) | {"q": normal(2, 3, 37, 20)}))


@pytest.mark.parametrize(
    "shape", [(70,), (37, 70), (3, 37, 70), (6, 1, 1, 70), (6, 3, 37, 70), (1, 3, 1, 70)]
)
def test_a_bias_that_trains(shape):
    assert is_native(check(attend, **operands(batch=6), bias=normal(*shape)))


def test_a_bias_that_is_the_same_for_all_keys():
    assert is_native(check(attend, ["bias"], **operands(), bias=normal(2, 1, 37, 1)))


def visible(kind, queries, keys):
    lags = np.arange(queries)[:, None] - np.arange(keys)
    lengths = np.array([keys - 3, 9])[:, None, None, None]
    return {
        "causal": lags >= 0,
        "window": abs(lags) < 11,
        "right padding": np.arange(keys) < lengths,
        "causal after left padding": (np.arange(keys)[::-1] < lengths) & (lags >= 0),
    }[kind]


@pytest.mark.parametrize("kind", ["causal", "window", "right padding", "causal after left padding"])
@pytest.mark.parametrize("penalty", [-np.inf, np.finfo("float32").min, -30])
def test_masks(kind, penalty):
    """The last has queries that see nothing: −∞ gives them zeros, and the least float the mean."""
    bias = np.where(visible(kind, 150, 150), 0, penalty).astype("float32")
    assert is_native(check(attend, ["bias"], **operands(2, 2, 150, 150), bias=bias))


@pytest.mark.parametrize("name", ["k", "v"])
@pytest.mark.parametrize("value", [np.nan, 1e6])
def test_a_hidden_key_is_skipped_only_if_that_changes_nothing(name, value):
    arrays = operands(1, 2, 5, 150) | {"bias": np.float32(np.arange(150) > 8) * -1e4}
    arrays[name][0, 1, 140, 0] = value
    found, expected = (
        executor(attend, arrays, dtype).run({}, ["y"])["y"] for dtype in ("float32", "float64")
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_fill_in_the_place_of_scores():
    def build(q, k, v, bias, mask, kept):
        return Attention(0.3)(q, k, v, bias, mask, kept)

    masks = {"mask": normal(2, 1, 37, 70) > 0, "kept": normal(1, 3, 1, 70) > -1}
    assert is_native(check(build, **operands(), bias=normal(37, 70), **masks))


@pytest.mark.parametrize(("test", "chance"), [(ops.less, 0.8), (ops.greater_equal, 0.3)])
def test_dropout_is_drawn_inside(test, chance):
    def build(q, k, v, bias):
        drawn = Random("uniform", "float32", "a")(q.graph.random_state(), [2, 3, 137, 150])
        return Attention(0.3)(q, k, v, bias, None, test(drawn, chance))

    bias = np.where(visible("window", 137, 150), 0, -np.inf).astype("float32")
    ran = check(build, ["bias"], **operands(2, 3, 137, 150), bias=bias)
    assert is_native(ran)
    assert "Uniform" not in ran


@pytest.mark.parametrize("nan_to_zero", [False, True])
def test_queries_whose_softmax_is_nan(nan_to_zero):
    def build(q, k, v):
        return Attention(0.3, nan_to_zero)(q, k, v, None)

    arrays = operands()
    arrays["q"][:, 1, 20, 0] = arrays["v"][1, 1, 69, 4] = np.nan
    found, expected = (
        executor(build, arrays, dtype).run({}, ["y"])["y"] for dtype in ("float32", "float64")
    )
    assert found[0].isnan().any() != nan_to_zero
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_large_scores():
    arrays = operands()
    check(attend, tolerance=2e-4, **arrays | {"k": arrays["k"] + 100})


@pytest.mark.parametrize("threads", [2, 7])
def test_threads_divide_the_queries_of_a_head(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(attend, **operands(1, 1, 200, 190, 40, 33), bias=normal(200, 190))
    finally:
        torch.set_num_threads(before)
