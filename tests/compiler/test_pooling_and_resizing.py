"""Pooling and resizing, against the interpreter in float64."""

import numpy as np
import pytest

from dl4py.ops.pooling import MaxPool
from dl4py.ops.window import Window
from support.oracle import check, needs_kernels, normal

pytestmark = needs_kernels


def random_window(rng, axes):
    size, stride = (tuple(rng.integers(1, 4, axes).tolist()) for _ in range(2))
    pads = tuple(tuple(rng.integers(0, k, 2).tolist()) for k in size)
    return Window(size, stride, padding=[pads, "same", ()][rng.integers(3)])


def random_images(rng, axes):
    return normal(rng.choice([1, 3]), rng.choice([1, 3, 19, 32]), *rng.integers(3, 12, axes))


@pytest.mark.parametrize("seed", range(12))
def test_max_pooling_gives_ties_to_the_first(seed):
    rng, axes = np.random.default_rng(seed), 2 if seed % 3 else 1
    pool = MaxPool(random_window(rng, axes))
    assert "PyTorch" not in check(lambda x: pool(x), x=random_images(rng, axes).round())
