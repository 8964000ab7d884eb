"""Rewrites that the planner tries on each node. They change the plan, never the model's graph.

A rewrite sees an op and its already rewritten inputs, and returns what to use in place of the
node's outputs, or None to leave it alone. Together they bring a network to one canonical plan,
whichever framework spelled it out, so that kernels need to know only that one.
"""

# They are tried in this order. Layouts come first, so that no other meets a needless transpose.
from dl4py.compiler.simplify.rewrites import layout  # noqa: F401  # isort: skip
from dl4py.compiler.simplify.rewrites import (  # noqa: F401
    activations,
    attention,
    constants,
    images,
    layer_norm,
    lists,
    matmul,
    sequences,
    slices,
)
from dl4py.compiler.simplify.rewrites.table import rewrites_of

__all__ = ["rewrites_of"]
