import copy
import csv
import io
import re

import numpy as np
import pytest
from support.runs import BATCH_SIZE, KINDS, At, cnn, everything, pictures
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dl4py
from dl4py import ConfigurationError, nn
from dl4py.listeners import (
    CheckpointListener,
    CSVListener,
    EarlyStoppingListener,
    EvaluativeListener,
    PerformanceListener,
    ScoreIterationListener,
    TensorBoardListener,
)

DATA = pictures()


@pytest.fixture(params=["network", "graph"])
def make(request):
    return KINDS[request.param][0]


def fit(model, *listeners, **options):
    options = {"validation_data": DATA[:9], "batch_size": BATCH_SIZE, "progress": False} | options
    return model.fit(DATA, listeners=listeners, **options)


def weights(model):
    return model.output({}, ["2_W"])["2_W"].astype(float)


def crash(model):
    raise MemoryError


def test_scores_speed_and_evaluations_are_printed(make, monkeypatch):
    model, out = make(), io.StringIO()
    monkeypatch.setattr("time.perf_counter", lambda: model.iteration_count / 4)
    speed = PerformanceListener(3, file=out)
    judge = EvaluativeListener(DATA, frequency=4, unit="iteration", file=out)
    history = fit(model, ScoreIterationListener(3, file=out), speed, judge, epochs=2)
    printed = re.findall(r"iteration (\d+): score (\S+)", out.getvalue())
    assert printed == [(f"{i}", f"{history.scores[i - 1]:.6g}") for i in (3, 6)]
    assert speed.examples_per_second == [18 / 0.75, 17 / 0.75]
    assert "iteration 3: 24.0 examples/s, 250.00 ms/iteration" in out.getvalue()
    assert list(judge.evaluations) == [4, 8]
    assert judge.evaluations[8].accuracy == np.mean(
        model.output(DATA.features).argmax(1) == DATA.labels
    )
    assert f"After iteration 8:\n{judge.evaluations[8].stats()}" in out.getvalue()


def test_only_the_last_checkpoints_are_kept(make, tmp_path):
    (tmp_path / "notes.txt").touch()
    (tmp_path / ".checkpoint_9_iteration_3.zip.0a0b.partial").touch()
    saver = CheckpointListener(tmp_path, every_n_iterations=2, every_n_epochs=1, keep_last=3)
    fit(make(), saver, epochs=3)
    kept = [dl4py.load(path) for path in saver.checkpoints]
    assert [(x.iteration_count, x.epoch_count) for x in kept] == [(8, 2), (10, 2), (12, 3)]
    assert set(tmp_path.iterdir()) == {*saver.checkpoints, tmp_path / "notes.txt"}

    with pytest.raises(ConfigurationError, match="is ahead of the model"):
        fit(make(), CheckpointListener(tmp_path))
    fit(
        make(),
        CheckpointListener(tmp_path, every_n_seconds=1e-9, keep_last=9, delete_existing=True),
    )
    assert [path.stem[-2:] for path in saver.checkpoints] == ["_1", "_2", "_3", "_4"]


def test_a_model_that_cannot_be_saved_is_refused_before_it_trains(tmp_path):
    model = cnn()
    model.preprocessor = np.negative
    with pytest.raises(dl4py.UnsupportedError, match="which is code"):
        fit(model, CheckpointListener(tmp_path))
    assert model.iteration_count == 0


def by_epoch(*scores):
    return lambda model: scores[model.epoch_count - 1]


def test_early_stopping_restores_the_best_model(make):
    stopper = EarlyStoppingListener(2, min_improvement=0.1, monitor=by_epoch(5, 6, 3, 2.95, 4, 0))
    model, best = make(), make()
    assert len(fit(model, stopper, epochs=9).epoch_scores) == 5
    fit(best, epochs=3)
    assert (stopper.best_epoch, stopper.best_score, everything(model)) == (3, 3, everything(best))
    assert fit(model).scores == fit(best).scores


@pytest.mark.parametrize(("monitor", "pick"), [("score", np.argmin), ("accuracy", np.argmax)])
def test_early_stopping_watches_the_validation_data(monitor, pick):
    model, unrelated = cnn(), dl4py.DataSet(DATA.features, np.roll(DATA.labels, 1))
    stopper = EarlyStoppingListener(None, monitor=monitor)
    history = fit(model, stopper, epochs=5, validation_data=unrelated)
    series = history.validation_scores if monitor == "score" else history.validation_accuracies
    assert model.epoch_count == pick(series) + 1 < 5
    with pytest.raises(ConfigurationError, match="validation_data"):
        fit(model, stopper, validation_data=None)


def test_early_stopping_has_a_time_limit():
    assert len(fit(cnn(), EarlyStoppingListener(max_seconds=0), epochs=3).scores) == 1


@pytest.mark.parametrize("every", [1, 3])
def test_early_stopping_outlives_a_crash(make, every, tmp_path):
    def listeners(path):
        stopper = EarlyStoppingListener(3, monitor=by_epoch(3, 2, 4, 1, 5, 5, 5, 0), path=path)
        return CheckpointListener(tmp_path, every_n_epochs=every), stopper

    model, best = make(), make()
    path = tmp_path / ("best.fb" if isinstance(model, dl4py.SameDiff) else "best.zip")
    with pytest.raises(MemoryError):
        fit(model, *listeners(path), At(22, crash), until_epoch=9)
    last = CheckpointListener(tmp_path).last_checkpoint
    with pytest.warns(UserWarning, match="was not saved"):
        fit(dl4py.load(last), listeners(None)[1])
    fit(model := dl4py.load(last), *listeners(path), until_epoch=9)
    fit(best, epochs=4)
    assert everything(model) == everything(best)


def test_tensorboard_reads_a_resumed_run_as_one(make, tmp_path):
    def logger():
        return TensorBoardListener(tmp_path / "log", frequency=2, histogram_frequency=3)

    def start():
        model = make()
        model.set_learning_rate(0.125, "3")
        return model

    saver, seen = CheckpointListener(tmp_path, every_n_iterations=3), {}
    with pytest.raises(MemoryError):
        fit(start(), logger(), saver, At(5, crash), epochs=2)
    fit(dl4py.load(saver.last_checkpoint), logger(), until_epoch=2)
    watchers = [At(i, lambda model, i=i: seen.update({i: weights(model)})) for i in (5, 6)]
    history = fit(start(), *watchers, epochs=2)

    events = EventAccumulator(str(tmp_path / "log"), {"histograms": 0}).Reload()

    def series(tag):
        return [(event.step, pytest.approx(event.value, rel=1e-6)) for event in events.Scalars(tag)]

    assert series("score") == [(i, history.scores[i - 1]) for i in (2, 4, 6, 8)]
    assert series("validation_score") == list(zip((4, 8), history.validation_scores, strict=True))
    assert series("learning_rate") == [(2, 0.02), (4, 0.02), (6, 0.01), (8, 0.01)]
    assert series("learning_rate/3_W")[0] == (2, 0.125)
    change = seen[6] - seen[5]
    assert series("update_ratio/2_W")[2] == (6, abs(change).mean() / abs(seen[6]).mean())
    for tag, values in ("parameters/2_W", seen[6]), ("updates/2_W", change):
        first, second = events.Histograms(tag)
        found, (counts, edges) = second.histogram_value, np.histogram(values, 30)
        assert (first.step, second.step, found.bucket) == (3, 6, counts.tolist())
        np.testing.assert_allclose([found.min, *found.bucket_limit], edges)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [{**row, "time": None} for row in csv.DictReader(file)]


def test_a_resumed_run_has_the_same_csv(make, tmp_path):
    whole, resumed = tmp_path / "whole.csv", tmp_path / "resumed.csv"
    history = fit(make(), CSVListener(whole, variables=True), epochs=3)
    saver = CheckpointListener(tmp_path, every_n_iterations=4)
    with pytest.raises(MemoryError):
        fit(make(), CSVListener(resumed, variables=True), saver, At(7, crash), epochs=3)
    with resumed.open("a") as file:
        file.write("1,1,0,score,,0.")
    fit(dl4py.load(saver.last_checkpoint), CSVListener(resumed, variables=True), until_epoch=3)
    rows = read_rows(whole)
    assert read_rows(resumed) == rows
    for measure, values in ("score", history.scores), ("epoch_score", history.epoch_scores):
        assert [float(row["value"]) for row in rows if row["measure"] == measure] == values


def test_csv_keeps_names_as_text_and_other_files_whole(tmp_path):
    names = ["=1+2", "@sum", "+x", "-y", 'a,"ü"']
    layers = [nn.DenseLayer(n_in=2, n_out=2, has_bias=False, name=name) for name in names]
    net = nn.MultiLayerNetwork([*layers, nn.LossLayer(loss="mse")])
    listener = CSVListener(path := tmp_path / "log.csv", variables=True)
    net.fit(np.eye(2), np.eye(2), listeners=[listener], progress=False)
    found = [row["variable"] for row in read_rows(path) if row["measure"] == "update_ratio"]
    assert found == ["'=1+2_W", "'@sum_W", "'+x_W", "'-y_W", 'a,"ü"_W']

    path.write_text("name,age\n")
    with pytest.raises(dl4py.FormatError, match="no log of a run"):
        fit(cnn(), CSVListener(path))
    assert path.read_text() == "name,age\n"


def test_a_model_with_listeners_can_be_copied_as_it_trains(tmp_path):
    model, copies = cnn(), []
    model.add_listeners(TensorBoardListener(tmp_path), CSVListener(tmp_path / "log.csv"))
    fit(model, At(2, lambda model: copies.append(copy.deepcopy(model))))
    fit(copies[0])
    assert everything(copies[0]) == everything(model)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: ScoreIterationListener(0), "frequency must be a whole number"),
        (lambda: CheckpointListener(".", keep_last=0), "keep_last must be"),
        (lambda: EvaluativeListener(DATA, unit="epochs"), "Did you mean 'epoch'"),
        (lambda: EarlyStoppingListener(monitor="loss"), "Choose from score, accuracy"),
        (lambda: fit(cnn(), EarlyStoppingListener(path="best.onnx")), "must end in .zip"),
    ],
)
def test_bad_settings_are_named(create, message):
    with pytest.raises(ConfigurationError, match=message):
        create()


def test_a_listener_that_is_used_again_does_not_replace_the_earlier_run(tmp_path):
    saver = CheckpointListener(tmp_path)
    cnn().fit(DATA, epochs=2, listeners=[saver], progress=False)
    with pytest.raises(ConfigurationError, match="is ahead of the model"):
        cnn().fit(DATA, listeners=[saver], progress=False)
    dl4py.load(saver.last_checkpoint).fit(DATA, listeners=[saver], progress=False)
    assert [dl4py.load(path).epoch_count for path in saver.checkpoints] == [1, 2, 3]
