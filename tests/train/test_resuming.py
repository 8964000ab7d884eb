import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.runs import BATCH_SIZE, KINDS, At, cnn, everything, pictures

import dl4py
from dl4py.listeners import CheckpointListener, OpListener
from dl4py.train import Schedule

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
import os, signal, sys
import dl4py
from dl4py.listeners import CheckpointListener
from support.runs import *

make, data = KINDS[sys.argv[1]]
listeners = [
    CheckpointListener(sys.argv[2], every_n_iterations=5, keep_last=1),
    At(7, lambda model: os.kill(os.getpid(), signal.SIGKILL)),
]
make().fit(data(), until_epoch=3, batch_size=BATCH_SIZE, listeners=listeners)
"""


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["network", "truncated"])
def test_a_killed_run_resumes_to_the_same_bits(kind, tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", KILLED, kind, tmp_path], cwd=Path(__file__).parents[1]
    )
    assert run.returncode == -signal.SIGKILL
    make, data = KINDS[kind]
    whole, resumed = make(), dl4py.load(CheckpointListener(tmp_path).last_checkpoint)
    assert resumed.iteration_count == 5
    for model in whole, resumed:
        model.fit(data(), until_epoch=3, **OPTIONS)
    assert everything(resumed) == everything(whole)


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
