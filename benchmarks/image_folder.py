"""Fine-tuning from a folder of JPEGs against from arrays, and memory against the folder's size.

Speed is the main job's, in epochs that take turns. Memory is the peak resident set of a process
that trains for one epoch. It uses a small network, so that the model does not hide the reader.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from load_memory import peak_bytes
from PIL import Image
from workload import BATCH, CLASSES, SIDE, with_new_head

PHOTO_SIZE = 500, 375  # ImageNet's commonest
DISTINCT_PHOTOS = 200
LEAST_SPEED, MOST_MEMORY = 0.85, 1.05


def write_folder(root: Path, count: int) -> Path:
    """Parts of scikit-learn's two photographs. Beyond the first ones, the files are links."""
    from sklearn.datasets import load_sample_images

    photos, rng = load_sample_images().images, np.random.default_rng(0)
    paths = [root / f"class{number % CLASSES}" / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number >= DISTINCT_PHOTOS:
            os.link(paths[number % DISTINCT_PHOTOS], path)
            continue
        photo = Image.fromarray(photos[number % 2])
        corner = rng.integers(np.subtract(photo.size, PHOTO_SIZE))
        photo.crop((*corner, *(corner + PHOTO_SIZE))).save(path, quality=90)
    return root


def open_folder(root: Path, **augmentation):
    from dl4py.data import ImageFolder, ImagePreprocessor

    preprocessor = ImagePreprocessor(
        height=SIDE, width=SIDE, format="NHWC", crop_fraction=0.875, interpolation="bicubic"
    )
    return ImageFolder(root, preprocessor, **augmentation), preprocessor


def speeds(root: Path, rounds: int) -> dict[str, list[float]]:
    """Pictures a second, in each round."""
    from dl4py import DataSet, zoo

    folder, preprocessor = open_folder(root)
    sources = {
        "arrays": DataSet(preprocessor(folder.paths), folder.labels),
        "folder": folder,
        "folder, flips and crops": open_folder(root, flip=True, crop=0.5)[0],
    }
    model = with_new_head(zoo.EfficientNetB0())
    model.fit(sources["arrays"][:BATCH], epochs=2, batch_size=BATCH, progress=False)
    found = {name: [] for name in sources}
    for _ in range(rounds):
        for name, data in sources.items():
            start = time.perf_counter()
            model.fit(data, batch_size=BATCH, progress=False)
            found[name].append(len(data) / (time.perf_counter() - start))
    return found


def memory(root: Path) -> int:
    from dl4py import nn

    layers = [
        nn.ConvolutionLayer(n_out=8, kernel_size=8, stride=8, activation="tanh"),
        nn.GlobalPoolingLayer(),
        nn.OutputLayer(n_out=CLASSES),
    ]
    pictures = nn.InputType.convolutional(SIDE, SIDE, 3, format="NHWC")
    model = nn.MultiLayerNetwork(layers, input_type=pictures)
    model.fit(open_folder(root, flip=True, crop=0.5)[0], batch_size=BATCH, progress=False)
    return peak_bytes()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timed", type=int, default=400, help="pictures in a timed epoch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs=2, default=(2000, 20_000), help="for memory")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        timed = write_folder(Path(scratch, "timed"), options.timed)
        found = pool.submit(speeds, timed, options.rounds).result()
        roots = [write_folder(Path(scratch, str(count)), count) for count in options.sizes]
        peaks = list(pool.map(memory, roots))
    ratios = {name: np.median(np.divide(rates, found["arrays"])) for name, rates in found.items()}
    for name, rates in found.items():
        print(f"{name:24} {statistics.median(rates):6.1f} pictures/s  {ratios[name]:5.0%}")
    for count, peak in zip(options.sizes, peaks, strict=True):
        print(f"{count:6,} pictures: {peak / 1e6:.0f} MB  {peak / peaks[0]:5.0%}")
    return int(min(ratios.values()) < LEAST_SPEED or peaks[1] > MOST_MEMORY * peaks[0])


if __name__ == "__main__":
    sys.exit(main())
