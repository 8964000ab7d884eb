"""As a program: fills a small file system, and saves over what it holds in every way.

It copies the files out before and after, since the file system ends with the process.
"""

import itertools
import json
import shutil
import sys
from pathlib import Path

import numpy as np

import dl4py
from dl4py import listeners, nn, train
from support.interrupted import NAMES, OTHERS, model, write

CHECKPOINTS = ("network_checkpoints", "graph_checkpoints")
ROOMS = (0, 12_288)  # the bytes left free: a save fails at its start, or halfway


def saves(name, folder):
    """Saves once more at each step."""
    if name not in CHECKPOINTS:
        for seed in 1, 2:
            yield write(model(seed), folder / name)
        return
    layer = nn.OutputLayer(n_in=64, n_out=96, activation="identity", loss="mse")
    learner = nn.MultiLayerNetwork([layer], updater=train.Sgd(0.1))
    learner = learner.to_samediff() if name == "graph_checkpoints" else learner
    listener = listeners.CheckpointListener(folder, keep_last=1)
    while True:
        x, y = np.ones((2, 64), "float32"), np.ones((2, 96), "float32")
        yield learner.fit(x, y, listeners=[listener])


def attempt(name, room, disk, copies):
    (folder := disk / "saved").mkdir()
    next(steps := saves(name, folder))
    shutil.copytree(folder, copies / "before")
    (filler := disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
    outcome = None, "it was saved"
    try:
        next(steps)
    except dl4py.FormatError as error:
        outcome = error.errno, str(error)
    shutil.copytree(folder, copies / "after")
    shutil.rmtree(folder)
    filler.unlink()
    return outcome


if __name__ == "__main__":
    disk, copies = map(Path, sys.argv[1:])
    cases = itertools.product([*NAMES, *OTHERS, *CHECKPOINTS], ROOMS)
    print(json.dumps({f"{x}-{y}": attempt(x, y, disk, copies / f"{x}-{y}") for x, y in cases}))
