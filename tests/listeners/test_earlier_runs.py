"""A run that writes where another has written loses nothing of it."""

import csv
import os
import shutil

import numpy as np
import pytest
from support.distributed_cases import mlp, rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dl4py
from dl4py.listeners import (
    CheckpointListener,
    CSVListener,
    EarlyStoppingListener,
    ProfilingListener,
    TensorBoardListener,
)
from dl4py.train import TrainingListener


def fit(model, *listeners, epochs=1):
    """One iteration an epoch."""
    return model.fit(rows(), epochs=epochs, listeners=listeners, progress=False).scores


def trained(epochs, seed=1):
    fit(model := mlp(seed), epochs=epochs)
    return model


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def logged(path):
    table = csv.DictReader(path.read_text().splitlines())
    return [float(row["value"]) for row in table if row["measure"] == "score"]


@pytest.mark.parametrize("is_reused", [False, True])
def test_each_new_run_keeps_the_earlier_csv(is_reused, tmp_path):
    listener, scores = CSVListener(path := tmp_path / "log.csv"), []
    for epochs in 5, 1, 2:
        scores += [fit(mlp(epochs), listener if is_reused else CSVListener(path), epochs=epochs)]
    assert [logged(tmp_path / f"log{x}.csv") for x in (".old", ".old1", "")] == scores


def test_a_csv_is_copied_only_if_a_resumed_run_drops_rows(tmp_path):
    first = fit(model := mlp(), CSVListener(path := tmp_path / "log.csv"), epochs=2)
    first += fit(model, CSVListener(path), epochs=2)
    assert [*contents(tmp_path)] == ["log.csv"]
    (branch := trained(2)).set_learning_rate(1.0)
    second = fit(branch, CSVListener(path), epochs=3)
    assert (logged(tmp_path / "log.old.csv"), logged(path)) == (first, first[:2] + second)


@pytest.mark.parametrize("start", [0, 3])
def test_tensorboard_still_shows_the_earlier_run(start, tmp_path):
    models = [trained(start, seed) if start else mlp(seed) for seed in (1, 2)]
    scores = [fit(x, TensorBoardListener(tmp_path, frequency=1), epochs=4) for x in models]
    for folder, expected in zip((tmp_path / "old", tmp_path), scores, strict=True):
        events = EventAccumulator(str(folder)).Reload().Scalars("score")
        assert [event.value for event in events] == pytest.approx(expected)


@pytest.mark.parametrize("start", [2, 5])
def test_another_runs_checkpoints_are_not_pruned(start, tmp_path):
    fit(mlp(), CheckpointListener(tmp_path), epochs=2)
    earlier, saver = contents(tmp_path), CheckpointListener(tmp_path, keep_last=1)
    fit(trained(start, seed=2), saver, epochs=2)
    assert contents(tmp_path / "old") == earlier
    assert [dl4py.load(path).iteration_count for path in saver.checkpoints] == [start + 2]


def test_a_runs_own_checkpoints_are_pruned_unless_write_protected(tmp_path):
    def saver():
        return CheckpointListener(tmp_path, keep_last=1)

    fit(model := mlp(), saver())
    saver().last_checkpoint.chmod(0o444)
    for _ in range(2):
        fit(model, saver())
    fit(dl4py.load(saver().last_checkpoint), saver())
    assert sorted(dl4py.load(path).iteration_count for path in tmp_path.iterdir()) == [1, 4]


def test_checkpoints_that_a_sync_tool_rewrites_are_still_pruned(tmp_path):
    class Syncing(TrainingListener):
        def on_epoch_start(self, model):
            for path in [*tmp_path.glob("checkpoint_*")]:
                shutil.copyfile(path, tmp_path / "copy").replace(path)
                os.utime(path, (model.epoch_count,) * 2)

    model = mlp()
    for _ in range(2):
        fit(model, Syncing(), CheckpointListener(tmp_path, keep_last=2), epochs=3)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"checkpoint_{n}_iteration_{n}.zip" for n in (5, 6)
    ]


def test_another_runs_checkpoint_of_the_same_name_is_not_pruned(tmp_path):
    fit(model := mlp(1), CheckpointListener(tmp_path))
    fit(mlp(2), CheckpointListener(tmp_path, delete_existing=True))
    others = contents(tmp_path)
    fit(model, CheckpointListener(tmp_path, keep_last=1))
    assert contents(tmp_path / "old") == others


def stopper(path, *scores):
    return EarlyStoppingListener(monitor=lambda model: scores[model.epoch_count - 1], path=path)


def test_the_earlier_best_model_is_kept(tmp_path):
    models = mlp(1), mlp(2)
    for model in models:
        fit(model, stopper(tmp_path / "best.zip", 3, 2, 4), epochs=3)
    assert sorted(contents(tmp_path)) == ["best.old.zip", "best.zip"]
    for name, model in zip(("best.old.zip", "best.zip"), models, strict=True):
        np.testing.assert_equal(dl4py.load(tmp_path / name).params(), model.params())


def test_a_second_fit_with_the_same_listener_keeps_the_first_ones_best(tmp_path):
    listener = stopper(path := tmp_path / "best.zip", 2, 1, 9, 8)
    fit(model := mlp(), listener, epochs=2)
    first = path.read_bytes()
    fit(model, listener, epochs=2)
    assert sorted(contents(tmp_path)) == ["best.old.zip", "best.zip"]
    assert (tmp_path / "best.old.zip").read_bytes() == first
    assert dl4py.load(path).epoch_count == 4


def test_a_resumed_run_does_not_take_another_runs_best_for_its_own(tmp_path):
    saver, path = CheckpointListener(tmp_path / "run"), tmp_path / "best.zip"
    fit(mlp(1), stopper(path, 3, 2), saver, epochs=2)
    fit(mlp(2), stopper(path, 1))
    others, resumed = path.read_bytes(), dl4py.load(saver.last_checkpoint)
    with pytest.warns(UserWarning, match="of epoch 2, was not saved"):
        fit(resumed, stopper(path, 3, 2, 4))
    np.testing.assert_equal(resumed.params(), trained(3).params())
    assert (tmp_path / "best.old1.zip").read_bytes() == others


def test_the_earlier_trace_is_kept(tmp_path):
    mlp().output(rows(), listeners=[ProfilingListener(path := tmp_path / "trace.json")])
    earlier = path.read_bytes()
    mlp().output(rows(), listeners=[ProfilingListener(path)])
    assert (tmp_path / "trace.old.json").read_bytes() == earlier != path.read_bytes()
