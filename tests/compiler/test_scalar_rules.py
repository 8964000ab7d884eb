"""Each scalar rule beside PyTorch in float64, on floats of every exponent."""

import numpy as np
import pytest
import torch
from support.oracle import needs_kernels

from dl4py.graph import Graph, Type
from dl4py.kernels.scalar import RULES
from dl4py.ops.elementwise import Binary, Unary
from dl4py.runtime import Executor, Variables

pytestmark = needs_kernels

TINY, LARGEST = np.finfo("float32").tiny, np.finfo("float32").max
SPECIAL = np.array([0, 1e-45, 1e-40, TINY, 0.5, 1, 2, 2.5, 3, 6, 2**24, LARGEST, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL]).astype("float32")
OPS = [kind(name) for kind in (Unary, Binary) for name in kind.table if name in RULES]

ULPS = 8
FLOORS = {
    "erf_gelu": lambda x: 5e-8 * abs(x),
    "tanh_gelu": lambda x: 5e-8 * abs(x),
    "erf_gelu_derivative": lambda x: 3e-7,
    "tanh_gelu_derivative": lambda x: 3e-7,
    **dict.fromkeys(["sigmoid", "swish", "mish"], lambda x: 100 * TINY),
    "hard_swish": lambda x: 2e-7 * abs(x),
}
"""An absolute error, where a difference cancels or a factor is subnormal, as it does in PyTorch."""


def every_magnitude(count, seed=0):
    rng = np.random.default_rng(seed)
    bits = rng.integers(2**32, size=count, dtype="uint32").view("float32")
    usual = rng.standard_normal(count) * rng.choice([0.1, 1, 4, 40], count)
    return rng.permutation(np.concatenate([bits[np.isfinite(bits)], usual.astype("float32")]))[
        :count
    ]


def operands_for(op, count):
    if op.table[op.name].domain is bool:
        pairs = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
        return pairs[: 1 + isinstance(op, Binary)]
    if isinstance(op, Unary):
        return [np.concatenate([SPECIAL, every_magnitude(count)])]
    grid = np.meshgrid(SPECIAL, SPECIAL)
    return [np.concatenate([x.ravel(), every_magnitude(count, n)]) for n, x in enumerate(grid)]


def compiled(op, operands):
    graph, feeds = Graph(), {str(n): x for n, x in enumerate(operands)}
    y = op(*(graph.placeholder(name, Type(x.dtype.name, x.shape)) for name, x in feeds.items()))
    return Executor(graph, Variables()).run(feeds, [y.name])[y.name].numpy()


def errors(op, count):
    """In units of what is allowed."""
    operands = operands_for(op, count)
    wide = [x.astype("float64") if x.dtype.kind == "f" else x for x in operands]
    found, exact = compiled(op, operands), op.run(*map(torch.from_numpy, wide)).numpy()
    if found.dtype == bool:
        return operands, found, exact, (found != exact) * np.inf
    if op.name.endswith("derivative"):  # PyTorch has NaN in place of the limit
        exact = np.where(np.isinf(wide[0]), wide[0] > 0, exact)
    rounded = exact.astype("float32")
    allowed = ULPS * np.spacing(np.minimum(abs(rounded), LARGEST / 2)).astype("float64")
    allowed += FLOORS.get(op.name, lambda x: 0)(np.clip(wide[0], -6, 6))
    is_same = (found == rounded) | (np.isnan(found) & np.isnan(exact))
    error = np.nan_to_num(abs(found - exact) / allowed, nan=np.inf)
    return operands, found, exact, np.where(is_same, 0, error)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [20_000, pytest.param(2_000_000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_rules_are_within_a_few_ulps(op, count):
    operands, found, exact, error = errors(op, count)
    at = np.nan_to_num(error).argmax()
    assert not error[at] > 1, f"{[x[at] for x in operands]} gives {found[at]}, not {exact[at]}"
