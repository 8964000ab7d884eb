"""Whether a network from Keras, ONNX or TensorFlow runs within 10% of the zoo's speed.

Both run in one process, a call of each in turn: between processes, the noise would be larger than
that margin. The exit status is 1 if an import is too slow, or gives other numbers.
"""

import sys
import time
import timeit

import numpy as np
from processes import apart
from rows import ROWS, Setup
from rows.row import ZOO
from speed import difference

SECONDS, FEWEST_PAIRS, WARM_UPS = 6, 7, 3


def compare(name):
    """The quartiles of the import's speed, and the difference between the first results."""
    row, setup = ROWS[name], Setup(checking=True)
    gap = difference(*(np.asarray(row.start(side, setup)(1)) for side in row.sides))
    imported, own = row.start(), row.start(ZOO)
    ratios, end = [], time.perf_counter() + SECONDS
    while len(ratios) < WARM_UPS + FEWEST_PAIRS or time.perf_counter() < end:
        ratios.append(timeit.timeit(own, number=1) / timeit.timeit(imported, number=1))
    return np.quantile(ratios[WARM_UPS:], [0.25, 0.5, 0.75]), gap


if __name__ == "__main__":
    print("| Work | Speed beside the zoo's (quartiles) | Difference |\n|---|---|---|")
    failed = []
    for row in (row for row in ROWS.values() if ZOO in row.sides):
        (low, middle, high), gap = apart(compare, row.name)
        print(f"| {row.title} | {middle:.2f}× ({low:.2f}–{high:.2f}) | {gap:.0e} |", flush=True)
        failed += [row.name] * (middle < row.target or not gap <= 1e-3)
    if failed:
        sys.exit(f"these are too slow, or differ: {', '.join(failed)}")
