"""Chooses an algorithm of our kernels for each op that has one. It comes before differentiation.

Each module has the rules that find a family of ops, and the native ops that stand in for them, with
their derivatives and their lowering. Element-wise ops need no pattern: the fuser takes any.
"""

from dl4py.compiler.patterns import folding  # noqa: F401  It has the first pick of batch norms.

# isort: split
from dl4py.compiler.patterns import (  # noqa: F401
    attention,
    basic,
    control,
    convolution,
    embedding,
    gated_convolution,
    matmul,
    normalization,
    normalization_by_group,
    pooled_convolution,
    pooling,
    random,
    resampling,
)
from dl4py.compiler.patterns.table import is_kept_whole, pattern

select = pattern.apply

__all__ = ["is_kept_whole", "select"]
