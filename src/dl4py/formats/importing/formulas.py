"""Recognises the arrays that a formula gave, and no training."""

import numpy as np

from dl4py.ops.record import Array

_MASK_SIZE = 1e4  # what is this large hides attention scores, and is no bias


def is_uniform(array: Array) -> bool:
    return not array.size or bool(array.flat[0] == array.flat[-1] and array.min() == array.max())


def is_mask(array: Array) -> bool:
    """Swin hides scores by a mere -100."""
    least = array.min()
    return bool(
        np.abs(array).max() >= _MASK_SIZE or (least <= -100 and np.isin(array, (0, least)).all())
    )


def is_fixed_basis(array: Array) -> bool:
    """A Fourier or cosine transform under any window, a table of positions, or mel filters."""
    if (matrix := array.squeeze()).ndim != 2 or min(matrix.shape) < 4:
        return False
    return any(_has_sinusoids(x) or _has_triangles(x) for x in (matrix, matrix.T))


def _has_sinusoids(matrix: Array) -> bool:
    """Whether each column has a frequency ω of its own: x[k-1] + x[k+1] = 2 cos(ω) x[k]."""
    # The first rows may be scaled differently, or cleared for padding.
    rows = (matrix[2:8] if len(matrix) >= 8 else matrix).astype(float)
    if len(rows) < 5 or not 0 < (peak := np.abs(rows).max()) < np.inf:
        return False
    rows /= peak
    middle, neighbours = rows[1:-1], rows[:-2] + rows[2:]
    energy = np.square(middle).sum(0)
    twice_cosines = (middle * neighbours).sum(0) / np.maximum(energy, 1e-12)
    clear = twice_cosines[energy > 1e-2]
    error = np.abs(neighbours - twice_cosines * middle).max()
    return bool(
        error < 5e-3 and len(clear) > 2 and np.ptp(clear) > 0.1 and np.abs(clear).max() < 2.01
    )


def _has_triangles(matrix: Array) -> bool:
    """Whether the rows are filters that ascend, each of which overlaps only its neighbours."""
    if matrix[0].min() < 0 or matrix.min() < 0 or np.count_nonzero(matrix, axis=0).max() != 2:
        return False
    peaks = matrix[matrix.any(axis=1)].argmax(axis=1)
    return bool((np.diff(peaks) >= 0).all() and len(peaks) > 3 and (matrix % 1).any())
