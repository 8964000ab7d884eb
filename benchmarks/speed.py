"""dl4py beside other frameworks, as a Markdown table. Run it on an idle machine.

Each side runs in a process of its own, and the sides take turns. The exit status is 1 if their
numbers differ.
"""

import argparse
import os
import resource
import sys
import time
from dataclasses import replace
from fnmatch import fnmatch
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import peak
from processes import apart, peak_bytes
from rows import ROWS, Setup, files
from rows.row import COMPILED, DL4J, KERAS, ONNX_RUNTIME, OPENVINO, OURS, PYTORCH

# With these, glibc keeps the large blocks that it frees, and a step has no page faults.
KEEP_BLOCKS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62)}
CHECKED_STEPS = 3
WARM_UP = 2  # seconds after the first result, in which both sides still meet page faults
PATIENCE = 15  # seconds. A peer whose calls take longer gets fewer of them
FAR_BEHIND = 10  # a peer that takes so many times as long gets one round
ONLY_ON_CPU = ONNX_RUNTIME, OPENVINO, KERAS, DL4J
HEADER = "Work", "Fastest peer", "dl4py", "Peer's time", "Speed (rounds)", "Target", "Memory, GB"
HEADER += "First result, s", "Share of peak", "Difference", "Speed beside the others"


class Turn(NamedTuple):
    step: float
    first_result: float
    """Seconds from the start of the process: imports, loading, planning and one step."""
    memory: int
    numbers: np.ndarray | None


class Figures(NamedTuple):
    title: str
    speed: float
    share: float
    memory: float


def take_turn(name, side, options, started, check):
    """None if files had to be prepared, which would count as the time to the first result."""
    row, setup = ROWS[name], Setup(device=options.device)
    with setup.cleanup:
        run = row.start(side, setup)
        if files.MADE:
            return None
        results = [run(1)]
        first_result, times = time.time() - started, []
        warm = time.perf_counter() + WARM_UP
        while sum(times) < (PATIENCE if len(times) < options.calls else options.seconds):
            start = time.perf_counter()
            result = run()
            if (end := time.perf_counter()) > warm:
                times.append(end - start)
            if row.training:
                results.append(result)
    memory = max(peak_bytes(), peak_bytes(resource.RUSAGE_CHILDREN))
    if options.device != "cpu":
        memory = sys.modules["torch"].cuda.max_memory_allocated()
    if check and row.checked_apart:
        del run
        with setup.cleanup:
            run = row.start(side, replace(setup, checking=True, compiled=False))
            results = [run(1) for _ in range(CHECKED_STEPS)]
    numbers = np.concatenate(results)[:CHECKED_STEPS] if row.training else results[0]
    return Turn(median(times) / row.steps, first_result, memory, numbers if check else None)


def turn(row, side, options, check):
    environment = KEEP_BLOCKS if side in (PYTORCH, COMPILED, KERAS) else {}
    taken = None
    while not taken:
        arguments = row.name, side, options, time.time(), check
        taken = apart(take_turn, *arguments, environment=environment)
    return taken


def peers_of(row, options):
    if options.device != "cpu":
        return [side for side in row.sides if side not in (OURS, *ONLY_ON_CPU)]
    if options.all_peers:
        return [side for side in row.sides if side not in (OURS, COMPILED)]
    return [side for i, side in enumerate(row.peers) if not i or side == OPENVINO]


def difference(ours, theirs):
    """The largest, relative to the peer's largest value. In training, of the first scores."""
    ours, theirs = ours[: len(theirs)], theirs[: len(ours)]
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def tolerance(row):
    if row.precision != "float32":
        return 0.2
    # Adam's first steps are as large for a gradient that is only rounding as for any other.
    return 3e-3 if row.training else 1e-3


def seconds(turns):
    return median(turn.step for turn in turns)


def by_round(ours, theirs):
    return sorted(b.step / a.step for a, b in zip(ours, theirs, strict=False))


def speed(ours, theirs, form="{}"):
    ratios = by_round(ours, theirs)
    spread = f" ({ratios[0]:.2f}–{ratios[-1]:.2f})" if len(ratios) > 1 else ""
    return form.format(f"{median(ratios):.{2 if spread else 1}f}×") + spread


def milliseconds(turns):
    value = 1e3 * seconds(turns)
    return f"{value:,.0f} ms" if value >= 100 else f"{value:#.3g} ms"


def ranked(ours, peers):
    """By ratio: ranked by time, a close second could hide a lower one among "the others"."""
    return sorted(peers.items(), key=lambda item: median(by_round(ours, item[1])))


def figures(row, ours, peers, flops_at_peak):
    (_, theirs), *_ = ranked(ours, peers)
    flops = row.flops() if callable(row.flops) else row.flops
    memory = [median(turn.memory for turn in side) for side in (ours, theirs)]
    share = flops / seconds(ours) / flops_at_peak
    return Figures(row.title, median(by_round(ours, theirs)), share, memory[0] / memory[1])


def summary(kind, rows):
    slowest, largest = min(rows, key=lambda x: x.speed), max(rows, key=lambda x: x.memory)
    speed, share, memory = map(geometric_mean, list(zip(*rows, strict=True))[1:])
    return (
        f"{kind}, geometric means of {len(rows)} rows: speed **{speed:.2f}×**, "
        f"{share:.0%} of peak, {memory:.2f} of the peer's memory. "
        f"Worst: speed {slowest.speed:.2f}× ({slowest.title}), "
        f"memory {largest.memory:.2f} ({largest.title})."
    )


def cells(row, ours, peers, share):
    (peer, theirs), *slower = ranked(ours, peers)

    def both(field, unit, digits):
        medians = (median(getattr(turn, field) for turn in side) for side in (ours, theirs))
        return " / ".join(f"{value / unit:.{digits}f}" for value in medians)

    return (
        row.title,
        peer,
        milliseconds(ours),
        milliseconds(theirs),
        speed(ours, theirs, "**{}**"),
        f"{row.target}×" if row.target else "",
        both("memory", 1e9, 2),
        both("first_result", 1, 1),
        f"{share:.0%}",
        f"{difference(ours[0].numbers, theirs[0].numbers):.0e}",
        "<br>".join(f"{name} {speed(ours, turns)}" for name, turns in slower),
    )


def print_line(cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(titles):
    print_line(titles)
    print("|---" * len(titles) + "|")


def compare(rows, options):
    """Print the table, and return the rows and peers whose numbers differ from ours."""
    flops_at_peak, differing = apart(peak.measure, options.device), []
    where = peak.processor() if options.device == "cpu" else options.device
    print(f"Peak: {flops_at_peak / 1e9:,.0f} GFLOP/s on {where}. Pairs are dl4py / peer.\n")
    print_header(HEADER)
    measured = {"Training": [], "Inference": []}
    for row in rows:
        if not (peers := peers_of(row, options)):
            continue
        turns = {side: [] for side in (OURS, *peers)}
        for number in range(options.rounds):
            for side in reversed(turns) if number % 2 else turns:
                if not number or seconds(turns[side]) < FAR_BEHIND * seconds(turns[OURS]):
                    turns[side].append(turn(row, side, options, check=not number))
        ours = turns.pop(OURS)
        result = figures(row, ours, turns, flops_at_peak)
        measured["Training" if row.training else "Inference"].append(result)
        print_line(cells(row, ours, turns, result.share))
        for peer, theirs in turns.items():
            found = difference(ours[0].numbers, theirs[0].numbers)
            if not found <= tolerance(row):
                differing.append(f"{row.name} and {peer}, by {found:.0e}")
    for kind, results in measured.items():
        if len(results) > 1:
            print(f"\n{summary(kind, results)}")
    return differing


def main():
    groups = sorted({row.group for row in ROWS.values()})
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Rows: {', '.join(ROWS)}")
    add = parser.add_argument
    add("--only", nargs="+", default=["table"], help=f"rows, patterns with *, or of {groups}")
    add("--rounds", type=int, default=3, help="turns for each side")
    add("--seconds", type=float, default=3.0, help="the least time measured in a turn")
    add("--calls", type=int, default=3, help="the fewest calls measured in a turn")
    add("--all-peers", action="store_true", help="also Keras and DL4J, and PyTorch in inference")
    add("--device", default="cpu", help="on cuda, the peer is PyTorch with and without compile")
    add("--folder", default=files.folder(), help="for prepared files (%(default)s)")
    options = parser.parse_args()
    os.environ[files.FOLDER_VARIABLE] = str(options.folder)
    rows = {}
    for word in options.only:
        found = {
            name: row for name, row in ROWS.items() if row.group == word or fnmatch(name, word)
        }
        rows |= found or parser.error(f"no row matches {word!r}; --help lists them")
    if differing := compare(rows.values(), options):
        sys.exit(f"the numbers differ for {'; '.join(differing)}")


if __name__ == "__main__":
    main()
