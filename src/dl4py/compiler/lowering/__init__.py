"""Turns nodes into steps on buffers. Layouts are settled here, from the first node to the last.

A transpose, a slice or a broadcast is a view. A loop's outputs take the memory order of its inputs,
and a kernel that needs another order copies. A node without a rule is a call out to PyTorch.
"""

from dl4py.compiler.lowering import integers, views  # noqa: F401
from dl4py.compiler.lowering.steps import Lowering

__all__ = ["Lowering"]
