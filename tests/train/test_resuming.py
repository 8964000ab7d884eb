import copy
import json
import pickle
import signal
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.runs import BATCH_SIZE, KINDS, At, cnn, everything, pictures
from support.small_models import onnx_cnn

import dl4py
from dl4py.listeners import CheckpointListener, OpListener
from dl4py.train import Schedule, TrainingListener

TESTS = Path(__file__).parents[1]
OPTIONS = {"batch_size": BATCH_SIZE, "progress": False}


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """A shell's background jobs start with SIGINT ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler


@pytest.mark.parametrize("kind", KINDS)
def test_every_checkpoint_leads_to_the_same_bits(kind, tmp_path):
    make, data = KINDS[kind]
    model, saver = make(), CheckpointListener(tmp_path, every_n_iterations=2, keep_last=None)
    whole = model.fit(data(), epochs=2, listeners=[saver], **OPTIONS)
    assert len(saver.checkpoints) == model.iteration_count // 2
    for path in saver.checkpoints[:7]:
        resumed = dl4py.load(path)
        done, epochs = resumed.iteration_count, resumed.epoch_count
        rest = resumed.fit(data(), until_epoch=2, **OPTIONS)
        assert everything(resumed) == everything(model)
        assert (rest.scores, rest.epoch_scores) == (
            whole.scores[done:],
            whole.epoch_scores[epochs:],
        )


KILLED = """
import multiprocessing, os, signal, sys
import dl4py
from dl4py.listeners import CheckpointListener
from support.runs import *

def train(kind):
    make, data = KINDS[kind]
    listeners = [
        CheckpointListener(f"{sys.argv[1]}/{kind}", every_n_iterations=5, keep_last=1),
        At(7, lambda model: os.kill(os.getpid(), signal.SIGKILL)),
    ]
    make().fit(data(), until_epoch=3, batch_size=BATCH_SIZE, listeners=listeners)

for kind in KINDS:
    process = multiprocessing.get_context("fork").Process(target=train, args=[kind])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
"""


@pytest.mark.sweep
def test_a_killed_run_resumes_to_the_same_bits(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=TESTS, check=True)
    for kind, (make, data) in KINDS.items():
        whole, resumed = make(), dl4py.load(CheckpointListener(tmp_path / kind).last_checkpoint)
        assert resumed.iteration_count == 5
        for model in whole, resumed:
            model.fit(data(), until_epoch=3, **OPTIONS)
        assert everything(resumed) == everything(whole)


WORKER = """
import pickle, sys
jobs = pickle.load(sys.stdin.buffer)
pickle.dump([predict(x) for predict, x in jobs], sys.stdout.buffer)
"""


@pytest.mark.sweep
def test_a_trained_model_predicts_in_another_process(tmp_path):
    """As Ray and Spark send it: by pickle, to a process that has none of our modules."""
    models = [(make(), data()) for make, data in KINDS.values()]
    for model, data in models:
        model.fit(data, **OPTIONS)
    models.append((dl4py.load(onnx_cnn(tmp_path / "m.onnx", None)), None))
    jobs = [(model.output, data.features if data else trial(model)) for model, data in models]
    expected = [predict(x) for predict, x in jobs]
    command = [sys.executable, "-c", WORKER]
    run = subprocess.run(command, input=pickle.dumps(jobs), stdout=subprocess.PIPE, check=True)
    np.testing.assert_equal(pickle.loads(run.stdout), expected)


def trial(graph):
    return np.random.default_rng(0).random([3, *graph[graph.inputs[0]].shape[1:]])


class _PressingSchedule(Schedule):
    """It is asked for its value in the middle of an update."""

    def __init__(self, iteration):
        self.iteration = iteration

    def value_at(self, iteration, epoch):
        if iteration == self.iteration:
            self.iteration = None
            press_ctrl_c()
            press_ctrl_c()
        return 0.1


def test_ctrl_c_in_an_update_waits_for_its_end():
    whole, broken = cnn(), cnn()
    whole.set_learning_rate(_PressingSchedule(None), 2)
    broken.set_learning_rate(_PressingSchedule(5), 2)
    with pytest.raises(KeyboardInterrupt):
        broken.fit(pictures(), epochs=3, **OPTIONS)
    assert broken.iteration_count == 6
    broken.fit(pictures(), epochs=2, **OPTIONS)
    whole.fit(pictures(), epochs=3, **OPTIONS)
    assert everything(broken) == everything(whole)


class _SignallingSchedule(Schedule):
    def __init__(self, iteration):
        self.iteration = iteration

    def value_at(self, iteration, epoch):
        if iteration == self.iteration:
            self.iteration = None
            signal.raise_signal(signal.SIGTERM)
        return 0.1


@pytest.fixture
def on_sigterm():
    earlier = signal.getsignal(signal.SIGTERM)
    yield partial(signal.signal, signal.SIGTERM)
    signal.signal(signal.SIGTERM, earlier)


@pytest.mark.parametrize("by_listener", [False, True])
def test_a_signal_handler_finds_a_whole_step(by_listener, on_sigterm):
    whole, signalled, found = cnn(), cnn(), []
    whole.set_learning_rate(_SignallingSchedule(None), 2)
    signalled.set_learning_rate(_SignallingSchedule(5), 2)

    def handler(*_):
        found.append(everything(copy.deepcopy(signalled)))

    class Installing(TrainingListener):
        def on_fit_start(self, model):
            on_sigterm(handler)

    if not by_listener:
        on_sigterm(handler)
    signalled.fit(pictures(), epochs=3, listeners=[Installing()] * by_listener, **OPTIONS)
    whole.fit(pictures(), epochs=3, listeners=[At(6, lambda x: x.stop_training())], **OPTIONS)
    assert found == [everything(whole)]
    assert signal.getsignal(signal.SIGTERM) is handler


def test_outside_an_update_a_handler_runs_at_once_and_may_replace_itself(on_sigterm):
    def send(_):
        signal.raise_signal(signal.SIGTERM)
        found.append(signal.getsignal(signal.SIGTERM))

    found = []
    on_sigterm(lambda *_: on_sigterm(signal.SIG_IGN))
    cnn().fit(pictures(), listeners=[At(2, send)], **OPTIONS)
    assert [*found, signal.getsignal(signal.SIGTERM)] == [signal.SIG_IGN] * 2


@pytest.mark.parametrize(("run", "iterations"), [(3, 2), (5, 4)], ids=["forward", "validation"])
def test_ctrl_c_elsewhere_acts_at_once_and_leaves_a_checkpoint(run, iterations, tmp_path):
    class Pressing(OpListener):
        runs = 0

        def after_run(self):
            self.runs += 1
            if self.runs == run:
                press_ctrl_c()

    saver, options = CheckpointListener(tmp_path), OPTIONS | {"validation_data": pictures()}
    with pytest.raises(KeyboardInterrupt):
        cnn().fit(pictures(), epochs=2, listeners=[saver, Pressing()], **options)
    resumed, whole = dl4py.load(saver.last_checkpoint), cnn()
    assert (resumed.iteration_count, resumed.epoch_count) == (iterations, 0)
    rest, all = (
        x.fit(pictures(), epochs=2, listeners=[OpListener()], **options) for x in (resumed, whole)
    )
    assert (everything(resumed), rest.validation_scores) == (
        everything(whole),
        all.validation_scores,
    )


def test_all_listeners_hear_a_step_unless_ctrl_c_comes_twice():
    for presses, expected in (1, ["heard"]), (2, []):
        heard = []
        listeners = [
            *[At(2, press_ctrl_c)] * presses,
            At(2, lambda _, to=heard: to.append("heard")),
        ]
        with pytest.raises(KeyboardInterrupt):
            cnn().fit(pictures(), listeners=listeners, **OPTIONS)
        assert heard == expected


def test_a_stopped_epoch_goes_on_only_with_data_cut_alike():
    def stopped(data):
        model = cnn()
        model.fit(data, listeners=[At(1, lambda model: model.stop_training())], **OPTIONS)
        assert (model.iteration_count, model.epoch_count) == (1, 0)
        return model

    data = pictures()
    assert len(stopped(data).fit(data, **OPTIONS).scores) == 3
    assert len(stopped(data).fit(data, batch_size=7, progress=False).scores) == 4
    assert len(stopped(data).fit(data[:20], **OPTIONS).scores) == 4
    batches = [data[:5], data[5:9], data[9:]]
    assert len(stopped(batches).fit(batches, **OPTIONS).scores) == 2
    stream = (batch for batch in batches)
    assert len(stopped(stream).fit(stream, **OPTIONS).scores) == 2


def test_until_epoch_counts_from_the_models_first(capsys):
    model = cnn()
    model.fit(pictures(), epochs=2, **OPTIONS)
    assert model.fit(pictures(), until_epoch=2).scores == []
    assert len(model.fit(pictures(), until_epoch=3).epoch_scores) == 1
    assert capsys.readouterr().err.startswith("epoch 3/3")
    with pytest.raises(dl4py.ConfigurationError, match="epochs or an until_epoch"):
        model.fit(pictures(), epochs=2, until_epoch=5)


def test_a_damaged_bookmark_is_refused(tmp_path):
    model = cnn()
    model.fit(pictures(), listeners=[At(1, lambda model: model.stop_training())], **OPTIONS)
    dl4py.save(model, tmp_path / "m.zip")
    with (
        zipfile.ZipFile(tmp_path / "m.zip") as old,
        zipfile.ZipFile(tmp_path / "n.zip", "w") as new,
    ):
        extras = json.loads(old.read("dl4py.json"))
        extras["bookmark"]["batches"] = -1
        for name in old.namelist():
            new.writestr(name, json.dumps(extras) if name == "dl4py.json" else old.read(name))
    with pytest.raises(dl4py.FormatError, match="place in the epoch"):
        dl4py.load(tmp_path / "n.zip")
