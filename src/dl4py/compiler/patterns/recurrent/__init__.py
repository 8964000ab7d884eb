"""A scan whose step is a recurrent cell runs as one kernel, whatever the cell is.

`cells` reads the cell from the scan's body and derives the one for its backward pass, `native` has
the op that runs either, and `rules` finds the scans and their directions.
"""

from dl4py.compiler.patterns.recurrent import rules  # noqa: F401
from dl4py.compiler.patterns.recurrent.native import pair_directions

__all__ = ["pair_directions"]
