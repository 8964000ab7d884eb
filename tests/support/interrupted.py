"""As a program: saves one file over another of each kind, in forks that do not get to finish."""

import itertools
import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import dl4py
from dl4py import nd4j, nn
from dl4py.debug.recordings import Recording
from dl4py.evaluation import EvaluationReport
from dl4py.formats.onnx.writing import storing
from dl4py.train import History

NAMES = ("model.zip", "model.fb", "model.onnx", "apart.onnx", "array.bin")
OTHERS = ("picture.svg", "report.html", "recorded__0.npy")


def model(seed):
    return nn.MultiLayerNetwork([nn.DenseLayer(n_in=64, n_out=96, activation="tanh")], seed=seed)


def write(network, path):
    if path.suffix == ".bin":
        nd4j.write_binary(network.params(), path)
    elif path.suffix == ".svg":
        History(network.params()[:1500].tolist()).plot().savefig(path)
    elif path.suffix == ".html":
        (report := EvaluationReport(task="regression")).eval(*network.params()[:8].reshape(2, 4, 1))
        report.save(path)
    elif path.suffix == ".npy":
        Recording(path.parent).write("recorded", 0, network.params())
    else:
        most = 5000 if path.stem == "apart" else storing.MAX_FILE_BYTES
        with mock.patch.object(storing, "MAX_FILE_BYTES", most):
            dl4py.save(network, path)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def full():
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))  # of about 25,000 bytes


def killed():
    signal.signal(signal.SIGXFSZ, die)  # so, in the middle of a write
    full()


def before_rename(step):
    renames = itertools.count()
    sys.addaudithook(lambda event, _: event == "os.rename" and next(renames) == step and die())


def attempt(folder, name, prepare, *arguments):
    folder.mkdir(exist_ok=True)
    write(model(1), folder / name)
    shutil.copy(folder / name, folder / f"{name}.earlier")
    newer = model(2)
    if not (child := os.fork()):
        status = 0
        try:
            prepare(*arguments)
            write(newer, folder / name)
        except dl4py.FormatError as error:
            status = error.errno
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(json.dumps([f"{folder.name}/{name}", status]), flush=True)


if __name__ == "__main__":
    for name, prepare in itertools.product(NAMES + OTHERS, (full, killed)):
        attempt(Path(sys.argv[1], prepare.__name__), name, prepare)
    for step in range(4):
        attempt(Path(sys.argv[1], f"rename{step}"), "apart.onnx", before_rename, step)
