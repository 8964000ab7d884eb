"""`output` cuts a large array only where that changes no result."""

import numpy as np
import pytest

import dl4py
from dl4py.compiler.simplify.rows import keeps_rows_apart

# The first batches show nothing of what the last rows do to them.
X = np.r_[np.ones((290, 6, 400)), np.random.default_rng(0).normal(3, size=(10, 6, 400))]
MIXING = {
    "scaled by the largest": (lambda sd, x: x / sd.max(x), X / X.max()),
    "centred": (lambda sd, x: x - sd.mean(x, 0), X - X.mean(0)),
    "reversed": (lambda sd, x: x[::-1], X[::-1]),
    "first rows": (lambda sd, x: x[:100], X[:100]),
    "less the last": (lambda sd, x: x - x[-1], X - X[-1]),
    "running sum": (lambda sd, x: sd.cumsum(x, 0), X.cumsum(0)),
    "by their number": (lambda sd, x: x * sd.cast(sd.shape(x)[0], "float64"), X * 300),
    "dealt out": (
        lambda sd, x: sd.reshape(sd.permute(x, (1, 0, 2)), (-1, 6, 400)),
        X.transpose(1, 0, 2).reshape(X.shape),
    ),
    "in pairs": (
        lambda sd, x: sd.reshape(sd.reshape(x, (-1, 12, 400))[:, ::-1], (-1, 6, 400)),
        X.reshape(-1, 12, 400)[:, ::-1].reshape(X.shape),
    ),
}
APART = {
    "one column": lambda sd, x: x[:, 2, ::-1],
    "row sums": lambda sd, x: x / sd.sum(x, 2, keep_dims=True),
    "flattened": lambda sd, x: sd.reshape(sd.nn.softmax(sd.reshape(x, (-1, 400))), (-1, 2400)),
    "time first": lambda sd, x: sd.permute(
        sd.reshape(sd.reshape(sd.permute(x, (1, 0, 2)), (-1, 400)) * 2, (6, -1, 400)), (1, 0, 2)
    ),
}


def graph(build):
    sd = dl4py.SameDiff()
    build(sd, sd.placeholder("x", (None, 6, 400), "float64")).rename("y")
    return sd


@pytest.mark.parametrize("name", MIXING)
def test_a_graph_that_mixes_rows_gets_them_all(name):
    build, expected = MIXING[name]
    np.testing.assert_allclose(graph(build).output(X, "y")["y"], expected, atol=1e-9)


@pytest.mark.parametrize("name", APART)
def test_other_graphs_are_cut(name):
    sd = graph(APART[name])
    assert keeps_rows_apart(sd._graph, {"x": X}, ["y"])
    np.testing.assert_allclose(sd.output(X, "y")["y"], sd.output(X, "y", batch_size=300)["y"])
