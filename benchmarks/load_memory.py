"""How much memory loading 100 million parameters takes, as a multiple of their size.

Each step runs in a process of its own. The figure is the growth of the peak resident set.
"""

import sys
import tempfile
from pathlib import Path

from processes import apart, peak_bytes

WIDTH, LIMIT = 10_000, 3.0


def write(path: Path) -> None:
    import dl4py
    from dl4py import nn

    layer = nn.OutputLayer(n_in=WIDTH, n_out=WIDTH)
    dl4py.save(nn.MultiLayerNetwork([layer]), path)


def measure(path: Path) -> tuple[int, int]:
    from dl4py import load

    before = peak_bytes()
    count = load(path).num_params()
    return count, peak_bytes() - before


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.zip"
        apart(write, path)
        count, growth = apart(measure, path)
    ratio = growth / (4 * count)
    print(f"{count:,} float32 parameters: {growth / 1e6:.0f} MB, {ratio:.2f} times their size")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
