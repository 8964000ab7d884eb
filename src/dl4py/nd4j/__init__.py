"""ND4J's ops by name, and its binary arrays. NumPy's arrays stand for INDArray."""

from dl4py.nd4j.binary import read_binary, write_binary
from dl4py.nd4j.execution import exec_op, op_names

__all__ = ["exec_op", "op_names", "read_binary", "write_binary"]
