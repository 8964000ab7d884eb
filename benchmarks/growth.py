"""Time and memory must grow linearly with the batch, and memory not at all with use.

Each measurement runs in a process of its own. The exit status is 1 if a limit is passed.
"""

import argparse
import sys
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
from processes import apart, peak_bytes
from rows import ROWS, Setup, images, minilm, recurrent

from dl4py import nn

BATCHES = 20, 50, 100, 200
LINEAR, FLAT = 1.25, 1.05  # limits: for the cost of one example, and for the peak


def at_batch(net, batch):
    """Milliseconds, and the peak of the process in megabytes."""
    run = partial(Setup().load(net.file("zip")).output, net.images(batch, net.layout))
    return 1e3 * min(timeit.repeat(run, number=1, repeat=3)), peak_bytes() / 1e6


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


def image_sizes(layer, count, *, threads=1, training=False):
    """For layers that oneDNN runs. Of 5 × `count` calls, the first `count` fill its caches."""
    layers = [layer, layer, nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)]
    model = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(None, None, 3))

    def call(size):
        x = np.ones((1, 3, *size), "float32")
        model.fit(x, [0], progress=False) if training else model.output(x)

    sizes = [(160, 160)] * threads + [*np.random.default_rng(0).integers(32, 160, (5 * count, 2))]
    with ThreadPoolExecutor(threads) as pool:
        yield from islice(pool.map(call, sizes), count, None)


DILATED = nn.ConvolutionLayer(n_out=32, kernel_size=3, dilation=2, activation="relu")
TRANSPOSED = nn.Deconvolution2D(n_out=32, kernel_size=3, activation="relu")
USES = {
    "LeNet, steps": partial(steps_of, "lenet"),
    "LSTM, steps": partial(steps_of, "lstm-masked"),
    "LSTM, sequence lengths in inference": partial(lstm_lengths, False),
    "LSTM, sequence lengths in training": partial(lstm_lengths, True),
    "MiniLM, shapes of input": minilm_lengths,
    "Dilated convolution, image sizes": partial(image_sizes, DILATED),
    "Dilated convolution, image sizes on 8 threads": partial(image_sizes, DILATED, threads=8),
    "Transposed convolution, image sizes in training": partial(
        image_sizes, TRANSPOSED, training=True
    ),
}


def peaks_over(use, count):
    """After a tenth of the calls, when the caches are full, and after all."""
    peaks = [peak_bytes() for _ in USES[use](count)]
    return peaks[len(peaks) // 10], peaks[-1]


def by_batch(batches):
    print("| Inference | Batch | Time, ms | For each picture | Peak, MB | For each added picture |")
    print("|---" * 6 + "|")
    for net in images.EFFICIENTNET, images.RESNET:
        net.file("zip")
        times, peaks = np.transpose([apart(at_batch, net, batch) for batch in batches])
        each, added = times / batches, np.diff(peaks) / np.diff(batches)
        for row in zip(batches, times, each, peaks, ["", *added.round(1)], strict=True):
            print("| {} | {} | {:,.0f} | {:.1f} | {:,.0f} | {} |".format(net.title, *row))
        # What loading has freed can hide the first pictures, so the slope may rise to their size.
        usual = max([*added[:-1], 2 * net.images(1, net.layout).nbytes / 1e6])
        if each[-1] > LINEAR * each[0] or added[-1] > LINEAR * usual:
            yield net.title


def by_use(count):
    print("\n| Peak memory, MB | After a tenth of the calls | After all | Ratio |")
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
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES, help="three or more")
    parser.add_argument("--count", type=int, default=1000, help="of steps and of lengths")
    options = parser.parse_args()
    if growing := [*by_batch(options.batches), *by_use(options.count)]:
        sys.exit(f"these grow too fast: {'; '.join(growing)}")
