"""Chooses an algorithm of our kernels for each op that has one. It comes before differentiation.

Each module has the rules that find a family of ops, and the native ops that stand in for them, with
their derivatives and their lowering. Element-wise ops need no pattern: the fuser takes any.
"""

from dl4py.compiler.patterns import convolution, folding  # noqa: F401  First pick of batch norms.

# isort: split
from dl4py.compiler.patterns import basic, matmul, normalization, pooling, resampling  # noqa: F401
from dl4py.compiler.patterns.table import is_kept_whole, pattern

select = pattern.apply

__all__ = ["is_kept_whole", "select"]
