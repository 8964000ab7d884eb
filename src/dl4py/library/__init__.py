"""The op library: ops built from core ops, for SameDiff, `nd4j.exec_op` and the importers alike.

Each has its name and its arguments from ND4J. `table` lists them, and `rules` defines them.
"""

from dl4py.library import rules as _rules  # noqa: F401  # fills the table
