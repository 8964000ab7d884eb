"""What a steady state hides: cores that are shared, new shapes, and an empty kernel cache."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from statistics import median
from timeit import timeit

import peak
from processes import apart
from rows import ROWS, Setup
from rows.architectures import ARCHITECTURES
from rows.row import OURS
from speed import WARM_UP, print_header, print_line

SHARING = "efficientnet-infer-1", "minilm", "mlp", "lenet", "mobilenet-torchscript-train"
RESHAPED = "bert", "mobilenet", "gru"
COLD = "efficientnet-train", *(name for name in ROWS if name.endswith("torchscript-train"))


def _mean_call(run, seconds):
    """Not the median, which would hide the calls that wait for a thread without a core."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        run()
        calls += 1
    return elapsed / calls


def _call_beside_others(name, side, barrier, seconds):
    run = partial(ROWS[name].start(side), 10)
    steps = min(ROWS[name].steps, 10)
    run()
    barrier.wait()
    _mean_call(run, WARM_UP)
    return _mean_call(run, seconds) / steps


def _in_processes(count, name, side, seconds):
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        work = _call_beside_others, name, side, manager.Barrier(count, timeout=600), seconds
        return max(job.result() for job in [pool.submit(*work) for _ in range(count)])


def sharing(options):
    """Each process has as many threads as there are cores."""
    print_header(("Work", "Side", "One process, ms", "Two processes, ms", "Ratio"))
    for name in options.rows or SHARING:
        for side in OURS, next(iter(ROWS[name].peers)):
            one, two = (_in_processes(count, name, side, options.seconds) for count in (1, 2))
            times = f"{1e3 * one:.2f}", f"{1e3 * two:.2f}", f"{two / one:.1f}×"
            print_line((ROWS[name].title, side, *times))


def _first_and_later_calls(name, training):
    """Ratios by what is new. Shapes shrink, so that no call needs more memory than the first."""
    architecture = ARCHITECTURES[name]
    row_of = type(architecture).training if training else type(architecture).inference
    model = row_of(architecture, "dynamo").model(Setup())

    def ratio(**changes):
        row = row_of(replace(architecture, **changes), "dynamo")
        run = replace(row, model=lambda setup: model).start()
        first, *later = (timeit(run, number=1) for _ in range(4))
        return first / median(later)

    ratio()
    ratios = {"batch size": [ratio(batch=architecture.batch - less) for less in (1, 2, 3)]}
    if architecture.free_length:
        feeds = (partial(architecture.feeds, length=length) for length in (90, 77, 64))
        ratios["length"] = [ratio(feeds=shorter) for shorter in feeds]
    return ratios


def shapes(options):
    print_header(("Work", "New", "First call over a later one: median of 3 sizes", "Worst"))
    for name in RESHAPED:
        for kind in "infer", "train":
            if (row := f"{name}-dynamo-{kind}") in (options.rows or ROWS):
                for new, ratios in apart(_first_and_later_calls, name, kind == "train").items():
                    print_line(
                        (ROWS[row].title, new, f"{median(ratios):.2f}×", f"{max(ratios):.2f}×")
                    )


def _first_two_steps(name):
    run = partial(ROWS[name].start(), 1)
    return [timeit(run, number=1) for _ in range(2)]


def cold(options):
    """Importing and loading do not count."""
    print_header(("Work", "First step, empty cache, s", "With the cache", "Second step"))
    for name in options.rows or COLD:
        with tempfile.TemporaryDirectory() as cache:
            steps = partial(apart, _first_two_steps, name, environment={"XDG_CACHE_HOME": cache})
            (empty, _), filled = steps(), steps()
        print_line((ROWS[name].title, *(f"{seconds:.2f}" for seconds in (empty, *filled))))


def main():
    tables = {table.__name__: table for table in (sharing, shapes, cold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--rows", nargs="+", choices=ROWS, metavar="ROW", help="of speed.py")
    parser.add_argument("--seconds", type=float, default=5.0, help="measured on shared cores")
    options = parser.parse_args()
    print(f"On {peak.processor()}.")
    for name in options.only:
        print()
        tables[name](options)


if __name__ == "__main__":
    main()
