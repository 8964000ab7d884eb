"""`sd.nn`, apart from its activations."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import zscore
from support.namespaces import Call, each_call

from dl4py import ConfigurationError, SameDiff
from dl4py.ops.record import distinct

X, ROWS, W, B, C = distinct(2, 3, 5), distinct(2, 3), distinct(3, 5), distinct(5), distinct(3)
QUERIES, VALUES = distinct(2, 3, 4), distinct(2, 6, 5)
MASK = np.array([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]], bool)
PROJECTIONS = distinct(2, 4, 3), distinct(2, 4, 3) / -3, distinct(2, 4, 6), distinct(8, 7)


def through_softmax(x, gradient):
    y = softmax(x, -1)
    return y * (gradient - (y * gradient).sum(-1, keepdims=True))


def attention(q, k, v, mask=True):
    scores = np.where(np.expand_dims(mask, -1), k.mT @ q / np.sqrt(k.shape[1]), -np.inf)
    return v @ softmax(scores, axis=1)


def multi_head(q, k, v, wq, wk, wv, wo, mask):
    heads = [attention(a @ q, b @ k, c @ v, mask) for a, b, c in zip(wq, wk, wv, strict=True)]
    return wo.T @ np.concatenate(heads, axis=1)


CALLS = [
    Call("softmax", X, expected=softmax(X, -1)),
    Call("log_softmax", X, 1, expected=log_softmax),
    Call("softmax_derivative", X, X**2, expected=through_softmax),
    Call("linear", ROWS, W, B, expected=ROWS @ W + B),
    Call("relu_layer", ROWS, W, B, expected=np.maximum(ROWS @ W + B, 0)),
    Call("bias_add", X, B, expected=X + B),
    Call("bias_add", X, C, channels_first=True, expected=X + C[:, None]),
    Call(
        "batch_norm",
        X,
        C,
        C + 3,
        2 * C,
        -C,
        epsilon=0.5,
        expected=((X.mT - C) / np.sqrt(C + 3.5) * 2 * C - C).mT,
    ),
    Call("layer_norm", X, B, -B, expected=zscore(X, -1) * B - B),
    Call("layer_norm", X, C, axis=1, channels_first=True, expected=zscore(X, 1) * C[:, None]),
    Call("dot_product_attention", QUERIES, X, VALUES, expected=attention),
    Call("dot_product_attention", QUERIES, X, VALUES, MASK, expected=attention),
    Call(
        "multi_head_dot_product_attention",
        QUERIES,
        X,
        VALUES,
        *PROJECTIONS,
        MASK,
        expected=multi_head,
    ),
    Call("dropout", X, rate=0.5, expected=X),
    Call(
        "pad",
        ROWS,
        [[1, 0], [2, 1]],
        value=7,
        expected=np.pad(ROWS, [[1, 0], [2, 1]], constant_values=7),
    ),
    Call(
        "pad",
        ROWS,
        [[1, 0], [2, 1]],
        mode="reflect",
        expected=np.pad(ROWS, [[1, 0], [2, 1]], "reflect"),
    ),
    Call("top_k", X, 2, expected=(-np.sort(-X)[..., :2], np.argsort(-X)[..., :2])),
]


@each_call(CALLS)
def test_methods(call):
    call.check("nn")


@pytest.mark.parametrize("chance", [{"keep": 0.8}, {"rate": 0.2}])
def test_dropout_is_inverted_in_training(chance):
    sd = SameDiff()
    sd.nn.dropout(sd.placeholder("x", (None,)), **chance, name="y")
    y = sd.output({"x": np.ones(10_000, "float32")}, ["y"], train=True)["y"]
    np.testing.assert_allclose(np.unique(y), [0, 1.25])
    assert y.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    "chance", [{}, {"keep": 0.5, "rate": 0.5}, {"keep": 0}, {"rate": 1}, {"rate": -0.1}]
)
def test_dropout_takes_one_chance_that_keeps_something(chance):
    with pytest.raises(ConfigurationError, match="keep"):
        SameDiff().nn.dropout(X, **chance)
