"""Core ops and imported nodes in terms of the named ops that Java runs."""

from dl4py.formats.flatbuffers.lowering import arithmetic, layers, layout, matmul, sequences  # noqa: F401
from dl4py.formats.flatbuffers.lowering.table import Lowered, lowered

__all__ = ["Lowered", "lowered"]
