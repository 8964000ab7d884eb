"""Time and memory must grow linearly with the batch, and memory not at all with use.

Each measurement runs in a process of its own. The exit status is 1 if a limit is passed.
"""

import argparse
import sys
import timeit
from functools import partial

import numpy as np
from processes import apart, peak_bytes
from rows import ROWS, Setup, images, minilm, recurrent

BATCHES = 20, 50, 100, 200
LINEAR, FLAT = 1.25, 1.05  # limits: for the cost of one example, and for the peak


def at_batch(net, batch):
    """Seconds, and the bytes that the peak lies above that of a first call with one picture."""
    model = Setup().load(net.file("zip"))
    model.output(net.images(1, net.layout))
    before = peak_bytes()
    run = partial(model.output, net.images(batch, net.layout))
    return min(timeit.repeat(run, number=1, repeat=3)), peak_bytes() - before


def steps_of(name, count):
    run = ROWS[name].start()
    return (run(1) for _ in range(count))


def lengths_up_to(longest):
    """The longest comes first, so that what grows afterwards is not the data."""
    return [longest, *np.random.default_rng(0).permutation(np.arange(1, longest)).tolist()]


def lstm_lengths(training, count):
    model = recurrent.network()
    for length in lengths_up_to(count):
        x, y = np.ones((2, recurrent.SYMBOLS, length), "float32"), np.zeros((2, length), int)
        yield model.fit([(x, y)], progress=False) if training else model.output(x)


def minilm_lengths(count):
    """It takes 512 tokens at most, so each length comes at two batch sizes."""
    model = Setup().load(minilm.file())
    for length in lengths_up_to(min(count // 2, 512)):
        yield from (model.output(minilm.feeds(batch, length)) for batch in (2, 1))


USES = {
    "LeNet, steps": partial(steps_of, "lenet"),
    "LSTM, steps": partial(steps_of, "lstm-masked"),
    "LSTM, sequence lengths in inference": partial(lstm_lengths, False),
    "LSTM, sequence lengths in training": partial(lstm_lengths, True),
    "MiniLM, shapes of input": minilm_lengths,
}


def peaks_over(use, count):
    """After a tenth of the calls, when the caches are full, and after all."""
    peaks = [peak_bytes() for _ in USES[use](count)]
    return peaks[len(peaks) // 10], peaks[-1]


def by_batch(batches):
    print("| Inference | Batch | Time, ms | For each picture | Memory, MB | For each picture |")
    print("|---" * 6 + "|")
    for net in images.EFFICIENTNET, images.RESNET:
        net.file("zip")
        costs = []
        for batch in batches:
            ms, megabytes = np.multiply(apart(at_batch, net, batch), (1e3, 1e-6))
            costs.append(np.array([ms, megabytes]) / batch)
            figures = f"{ms:,.0f} | {ms / batch:.1f} | {megabytes:,.0f} | {megabytes / batch:.1f}"
            print(f"| {net.title} | {batch} | {figures} |", flush=True)
        # Loading leaves free blocks that can hide a small batch, so memory goes by the last two.
        if costs[-1][0] > LINEAR * costs[0][0] or costs[-1][1] > LINEAR * costs[-2][1]:
            yield net.title


def by_use(count):
    print(f"\n| Peak memory, MB | After {count // 10:,} | After {count:,} | Ratio |")
    print("|---" * 4 + "|")
    for use in USES:
        early, late = apart(peaks_over, use, count)
        print(
            f"| {use} | {early / 1e6:,.0f} | {late / 1e6:,.0f} | {late / early:.2f} |", flush=True
        )
        if late > FLAT * early:
            yield use


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES, help="two or more")
    parser.add_argument("--count", type=int, default=1000, help="of steps and of lengths")
    options = parser.parse_args()
    if growing := [*by_batch(options.batches), *by_use(options.count)]:
        sys.exit(f"these grow too fast: {'; '.join(growing)}")
