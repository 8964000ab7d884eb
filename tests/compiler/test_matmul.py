"""Dense layers and batched matmuls against the oracle, on each way of dividing the work."""

import numpy as np
import pytest
from support.oracle import check, needs_kernels, normal

from dl4py import ops
from dl4py.kernels import matmul
from dl4py.ops.elementwise import Unary

pytestmark = needs_kernels


@pytest.mark.parametrize("seed", range(12))
def test_a_dense_layer_with_its_epilogue(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = (int(rng.choice([1, 2, 3, 17, 50, 97, 263])) for _ in range(3))
    activation = Unary(rng.choice(["relu", "tanh", "erf_gelu"]).item())
    ran = check(
        lambda x, w, b, skip: activation(ops.linear(x, w, b) * 0.1 + skip),
        x=normal(2, rows, depth),
        w=normal(depth, columns),
        b=normal(columns),
        skip=normal(2, rows, columns, seed=1),
    )
    assert "PyTorch" not in ran


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_deep_matmul_is_summed_in_parts_before_its_epilogue(monkeypatch, is_transposed):
    monkeypatch.setattr(matmul, "_MOST_DEPTH", 90)

    def build(x, w, b):
        w = ops.transpose(w, (1, 0)) if is_transposed else w
        return Unary("tanh")(ops.linear(ops.slice_axis(x, 1, 3), w, b) * 0.05)

    shape = (199, 211) if is_transposed else (211, 199)
    assert "PyTorch" not in check(build, x=normal(203, 214), w=normal(*shape), b=normal(199))


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 1, 7, 5), (3, 5, 19)), ((5,), (2, 5, 3)), ((3, 1, 5), (5,)), ((4, 70, 9), (1, 9, 33))],
)
def test_batches_broadcast(left, right):
    assert "PyTorch" not in check(lambda a, b: a @ b, a=normal(*left), b=normal(*right))
