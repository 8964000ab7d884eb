"""A log that cannot grow keeps whole entries, and does not end the run."""

import csv
import json
import resource
from contextlib import contextmanager

import pytest
from support.distributed_cases import mlp, rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dl4py.listeners import CSVListener, ProfilingListener, TensorBoardListener


@contextmanager
def nearly_full(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 9, limits[1]))
    try:
        with pytest.warns(UserWarning, match="has a gap: File too large"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def csv_iterations(folder):
    table = csv.DictReader((folder / "log.csv").read_text().splitlines())
    return [int(row["iteration"]) for row in table if row["measure"] == "score"]


def tensorboard_iterations(folder):
    return [event.step for event in EventAccumulator(str(folder)).Reload().Scalars("score")]


@pytest.mark.parametrize(
    ("make", "iterations"),
    [
        (lambda folder: CSVListener(folder / "log.csv"), csv_iterations),
        (lambda folder: TensorBoardListener(folder, frequency=1), tensorboard_iterations),
    ],
)
def test_training_goes_on(make, iterations, tmp_path):
    (net := mlp()).add_listeners(make(tmp_path))
    net.fit(rows(), progress=False)
    with nearly_full(next(tmp_path.iterdir())):
        net.fit(rows(), progress=False)
    net.fit(rows(), progress=False)
    assert iterations(tmp_path) == [1, 3]


def test_a_trace_stays_json(tmp_path):
    (net := mlp()).add_listeners(ProfilingListener(path := tmp_path / "trace.json"))
    net.output(rows().features)
    first = json.loads(path.read_text())
    with nearly_full(path):
        net.output(rows().features)
    assert json.loads(path.read_text()) == first
    net.output(rows().features)
    assert len(json.loads(path.read_text())) == 2 * len(first)
