"""`predict` on a folder of JPEGs and on a CSV file, beside decoding alone and `output` alone.

It should reach 90% of the speed of the slower of the two. Each input meets a small model, which
leaves decoding the slower, and a large one. Where the two share the cores, overlap cannot hide
either, so the CPU time of both together is shown too. The figures are the least of the rounds.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from image_folder import open_folder, write_folder
from read_csv import COLUMNS, processor, write
from workload import CLASSES, SIDE

from dl4py import nn, zoo
from dl4py.data import NormalizerStandardize, read_csv
from dl4py.data.dataset import Batches

LEAST_SPEED = 0.9
BATCH = 16  # of images, as in predict


def image_cases(root: Path, count: int):
    folder, preprocessor = open_folder(write_folder(root, count))
    pixels = preprocessor(folder.paths)
    layers = [
        nn.ConvolutionLayer(n_out=8, kernel_size=8, stride=8, activation="relu"),
        nn.GlobalPoolingLayer(),
        nn.OutputLayer(n_out=CLASSES),
    ]
    images = nn.InputType.convolutional(SIDE, SIDE, 3, format="NHWC")
    models = {
        "one convolution": nn.MultiLayerNetwork(layers, input_type=images),
        "EfficientNet-B0": zoo.EfficientNetB0(),
    }

    def decode():
        for _ in Batches(folder, None, BATCH):  # on threads
            pass

    for name, model in models.items():
        model.preprocessor = preprocessor
        yield f"{count:,} JPEGs, {name}", model, root, decode, pixels


def table_cases(path: Path, rows: int):
    write(path, rows, {})
    table = read_csv(path, "kind")
    normalizer = NormalizerStandardize().fit(table)
    scaled = normalizer(table.features).astype("float32")
    for widths in (32,), (1024, 1024):
        layers = [nn.DenseLayer(n_out=width, activation="relu") for width in widths]
        model = nn.MultiLayerNetwork(
            [*layers, nn.OutputLayer(n_out=3)], input_type=nn.InputType.feed_forward(COLUMNS)
        )
        model.preprocessor, model.class_names = normalizer, table.class_names
        name = f"{rows:,} rows, hidden layers of {' and '.join(map(str, widths))}"
        yield name, model, path, lambda: read_csv(path, ignore="kind"), scaled


def seconds(run) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    run()
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(name, model, raw, decode, decoded, rounds: int) -> float:
    size = BATCH if decoded.ndim == 4 else None
    runs = {
        "decoding": decode,
        "output": lambda: model.output(decoded, batch_size=size),
        "predict": lambda: model.predict(raw).labels,
    }
    times = np.min([[*map(seconds, runs.values())] for _ in range(rounds)], 0)
    print(name)
    for part, (wall, cpu) in zip(runs, times, strict=True):
        print(f"  {part:9} {wall:6.2f} s, {cpu:6.2f} s of CPU time")
    speed, work = times[:2, 0].max() / times[2, 0], times[2, 1] / times[:2, 1].sum()
    print(f"  {speed:.0%} of the slower one's speed, in {work:.0%} of the CPU time of both")
    return speed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=800)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{processor()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = (
            image_cases(Path(scratch, "photos"), options.images),
            table_cases(Path(scratch, "table.csv"), options.rows),
        )
        speeds = [compare(*case, options.rounds) for cases in inputs for case in cases]
    return int(min(speeds) < LEAST_SPEED)


if __name__ == "__main__":
    sys.exit(main())
