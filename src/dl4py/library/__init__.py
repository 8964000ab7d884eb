"""The op library: ops built from core ops, for SameDiff, `nd4j.exec_op` and the importers alike.

Each has its name and its arguments from ND4J. `table` lists them, and `rules` defines them with
the names that are exported here.
"""

import importlib

from dl4py.library.backward import derive_backward
from dl4py.library.samples import Sample, sample
from dl4py.library.sd_methods import sd_method
from dl4py.library.table import Legacy, named
from dl4py.ops.record import distinct

__all__ = ["Legacy", "Sample", "derive_backward", "distinct", "named", "sample", "sd_method"]

importlib.import_module("dl4py.library.rules")  # fills the table
