"""The work that speed.py times. To profile dl4py on one row, with benchmarks/ on the path:

from rows import ROWS

run = ROWS["efficientnet-train"].start()
run()  # the row's `steps` training steps, or one inference
"""

from rows import architectures, images, minilm, recurrent, small
from rows.row import Setup

_PARTS = images, small, recurrent, minilm, architectures
ROWS = {row.name: row for part in _PARTS for row in part.rows()}

__all__ = ["ROWS", "Setup"]
