"""Pooling and resizing, against the interpreter in float64."""

import numpy as np
import pytest
from support.oracle import check, needs_kernels, normal

from dl4py import ops
from dl4py.ops.convolution import Conv
from dl4py.ops.pooling import AvgPool, MaxPool
from dl4py.ops.resampling import Resampling
from dl4py.ops.resize import Resize
from dl4py.ops.window import CentredWindow, Window

pytestmark = needs_kernels


def random_window(rng, axes):
    size, stride = (tuple(rng.integers(1, 4, axes).tolist()) for _ in range(2))
    pads = tuple(tuple(rng.integers(0, k, 2).tolist()) for k in size)
    return Window(size, stride, padding=[pads, "same", ()][rng.integers(3)])


def random_images(rng, axes):
    return normal(rng.choice([1, 3]), rng.choice([1, 3, 19, 37, 83]), *rng.integers(3, 12, axes))


@pytest.mark.parametrize("seed", range(12))
def test_max_pooling_gives_ties_to_the_first(seed):
    rng, axes = np.random.default_rng(seed), 2 if seed % 3 else 1
    pool = MaxPool(random_window(rng, axes))
    assert "PyTorch" not in check(lambda x: pool(x), x=random_images(rng, axes).round())


@pytest.mark.parametrize("seed", range(12))
def test_average_pooling(seed):
    rng, axes = np.random.default_rng(seed), 2 if seed % 3 else 1
    pool = AvgPool(random_window(rng, axes), count_padding=bool(seed % 2))
    assert "PyTorch" not in check(lambda x: pool(x), x=random_images(rng, axes))


@pytest.mark.parametrize("pool", [MaxPool, AvgPool])
@pytest.mark.parametrize(
    "window",
    [
        Window((3, 2), dilation=(2, 3), padding="same"),
        Window((2, 2), padding=((-1, 0), (0, -2))),
        CentredWindow((1, 3), (4, 2), padding="same"),
    ],
)
def test_windows_that_skip_cells(pool, window):
    check(lambda x: pool(window)(x), x=normal(2, 5, 8, 7))


@pytest.mark.parametrize(
    ("shape", "axes", "sizes", "how"),
    [
        ((2, 19, 5, 7), (2, 3), (10, 14), Resampling("nearest", "asymmetric", "floor")),
        ((2, 19, 5, 7), (2, 3), (10, 14), Resampling("linear")),
        ((1, 3, 1, 7), (0, 1, 2, 3), (1, 3, 2, 13), Resampling("linear", "align_corners")),
        ((3, 9, 11, 17), (1, 2), (4, 5), Resampling("cubic", antialias=True)),
        ((3, 1, 9, 11), (-1,), (3,), Resampling("nearest")),
        ((2, 33, 7), (2,), (15,), Resampling("linear")),
        ((2, 7, 33), (1,), (15,), Resampling("linear")),
    ],
)
def test_resizing(shape, axes, sizes, how):
    assert "PyTorch" not in check(lambda x: Resize(axes, how)(x, sizes), x=normal(*shape))


def test_a_skip_connection():
    def build(x, skip):
        upsampled = Resize((2, 3), Resampling("linear"))(ops.relu(x), [18, 14])
        return ops.concat([upsampled, skip], 1)

    assert "PyTorch" not in check(build, x=normal(3, 37, 9, 7), skip=normal(3, 5, 18, 14))


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_pointwise_convolution_after_resampling(is_pooled):
    def build(x, w, b):
        pool, upsample = AvgPool(Window((3, 3), padding="same"), True), Resize((2, 3))
        return ops.relu(Conv(Window((1, 1)))(pool(x) if is_pooled else upsample(x, [18, 14]), w, b))

    assert "PyTorch" not in check(
        build, x=normal(3, 37, 9, 7), w=normal(23, 37, 1, 1), b=normal(23)
    )
