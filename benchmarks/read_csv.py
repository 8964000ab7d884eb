"""`read_csv` beside pandas's, on a million rows of 20 numbers and a class.

Each reading runs in a process of its own, and the two take turns. The figures are the least of
the rounds. pandas parses on several threads, so elapsed and CPU time differ.
"""

import argparse
import csv
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from processes import apart, peak_bytes

COLUMNS, BLOCK, LIMIT = 20, 10_000, 2.0
FIGURES = "elapsed time, s", "CPU time, s", "peak memory, GB"
FORMS = {
    "plain": {},
    "semicolons, decimal commas": {"sep": ";", "decimal": ","},
    "quoted text": {"quoting": csv.QUOTE_NONNUMERIC},
}


def write(path: Path, rows: int, form: dict[str, object]) -> None:
    rng = np.random.default_rng(0)
    block = pd.DataFrame(rng.normal(size=(BLOCK, COLUMNS)).round(4)).add_prefix("x")
    block["kind"] = rng.choice(["ash", "elm", "oak"], BLOCK)
    header, body = block.to_csv(index=False, **form).split("\n", 1)
    with path.open("w", newline="") as file:
        file.writelines([header, "\n", *[body] * (rows // BLOCK)])


def measure(reader: str, path: Path, form: dict[str, object]) -> tuple[float, float, float]:
    if reader == "dl4py":
        from dl4py.data import read_csv
    wall, cpu = time.perf_counter(), time.process_time()
    options = form | {"quoting": csv.QUOTE_MINIMAL}  # the form's is for writing
    read_csv(path, "kind") if reader == "dl4py" else pd.read_csv(path, **options)
    return time.perf_counter() - wall, time.process_time() - cpu, peak_bytes() / 1e9


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{processor()}, {os.cpu_count()} cores, pandas {pd.__version__}")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, form in FORMS.items():
            write(path, options.rows, form)
            rounds = [
                [apart(measure, reader, path, form) for reader in ("dl4py", "pandas")]
                for _ in range(options.rounds)
            ]
            print(f"{name}, {path.stat().st_size / 1e6:.0f} MB")
            for figure, ours, theirs in zip(FIGURES, *np.min(rounds, 0), strict=True):
                ratios.append(ours / theirs)
                print(f"  {figure:16} {ours:5.2f}, pandas {theirs:5.2f}: {ratios[-1]:.2f} times")
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
