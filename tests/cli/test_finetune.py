import json
import signal
from unittest.mock import Mock

import numpy as np
import pytest
from support.commands import command
from support.digits import write_digit_folder
from support.runs import cnn
from support.small_models import onnx_cnn

import dl4py
from dl4py import nn
from dl4py.files import SaveFailed
from dl4py.train.progress import ProgressBar


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def interrupted(monkeypatch):
    """Runs a command, and presses Ctrl-C when it shows an iteration."""

    def run(iteration, *arguments, by=signal.SIGINT):
        def shown(bar, model, score):
            if model.iteration_count == iteration:
                signal.raise_signal(by)

        with monkeypatch.context() as patch:
            patch.setattr(ProgressBar, "iteration_done", shown)
            return command(*arguments, status=130)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield run
    signal.signal(signal.SIGINT, earlier)


def arrays():
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    np.savez("data.npz", x=(x := rng.normal(size=(40, 7, 5, 2)) + y[:, None, None, None]), y=y)
    dl4py.save(cnn(), "source.zip")
    return "source.zip", "data.npz", x


def images(folder):
    data = write_digit_folder(folder / "digits", {"a": 0, "b": 1}, slice(20), side=16)
    source = onnx_cnn(folder / "source.onnx", None)
    shape = dl4py.load(source)[dl4py.load(source).inputs[0]].shape
    return source, data, np.random.default_rng(0).random([2, *shape[1:]])


@pytest.mark.parametrize(
    ("suffix", "options", "iteration"),
    [(".zip", (), 6), (".zip", ("--learning-rate", 9), 4), (".fb", ("--pixels", "unit"), 6)],
    ids=["network", "best comes first", "graph"],
)
def test_ctrl_c_and_resume_give_the_same_model(suffix, options, iteration, interrupted, tmp_path):
    source, data, x = arrays() if suffix == ".zip" else images(tmp_path)
    start = "finetune", source, data, "--epochs", 3, "--batch-size", 8, *options, "-o"
    whole = command(*start, f"whole{suffix}")
    assert "add --resume" in interrupted(iteration, *start, f"out{suffix}")
    assert not (tmp_path / f"out{suffix}").exists()
    refusal = command(*start, f"out{suffix}", "--resume", "--seed", 1, status=1)
    assert "has 0 for --seed, found 1" in refusal
    resumed = command(*start, f"out{suffix}", "--resume")
    assert f"after iteration {iteration}" in resumed
    assert "epoch 3/3" in resumed
    assert ("Keeping the new head alone" in resumed) == ("Keeping the new head alone" in whole)
    np.testing.assert_equal(*(dl4py.load(f"{name}{suffix}").output(x) for name in ("out", "whole")))
    assert not list(tmp_path.glob("*.checkpoints"))


@pytest.mark.parametrize("shape", [(7, 5, 2), (2,)], ids=["in the head", "in a normaliser"])
def test_a_resumed_regression_has_the_same_scaling(shape, interrupted):
    dense = [nn.DenseLayer(n_in=2, n_out=9, activation="tanh"), nn.OutputLayer(n_out=5)]
    dl4py.save(cnn() if shape[1:] else nn.MultiLayerNetwork(dense, seed=1), "source.zip")
    x = np.random.default_rng(0).normal(size=(40, *shape)) * 30
    np.savez("data.npz", x=x, y=x.reshape(40, -1).mean(1) * 50 + 900)
    start = "finetune", "source.zip", "data.npz", "--regression", "--epochs", 3, "-o"
    command(*start, "whole.zip")
    interrupted(3, *start, "out.zip")
    command(*start, "out.zip", "--resume")
    np.testing.assert_equal(*(dl4py.load(f"{n}.zip").predict(x).values for n in ("out", "whole")))


def test_a_forgotten_resume_loses_nothing(interrupted, tmp_path):
    start = "finetune", *arrays()[:2], "--epochs", 1, "-o", "out.zip"
    assert "holds no checkpoint" in interrupted(1, *start, "--resume")
    assert "moved to out.zip.checkpoints.old." in interrupted(2, *start)
    assert "moved to out.zip.checkpoints.old1." in command(*start)
    (tmp_path / "out.zip.checkpoints.old").rename("out.zip.checkpoints")
    assert "after iteration 1" in command(*start, "--resume")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_request_to_end_leaves_a_checkpoint(number, interrupted):
    start = "finetune", *arrays()[:2], "--epochs", 1, "-o", "out.zip"
    earlier = signal.signal(number, signal.SIG_DFL)
    assert "add --resume" in interrupted(1, *start, by=number)
    assert signal.signal(number, earlier) is signal.SIG_DFL
    assert "after iteration 1" in command(*start, "--resume")


def test_a_run_outlives_a_failed_save_and_removes_only_its_own_files(monkeypatch, tmp_path):
    start = "finetune", *arrays()[:2], "--epochs", 1, "-o", "out.zip"
    (folder := tmp_path / "out.zip.checkpoints").mkdir()
    (folder / "notes.txt").touch()
    with monkeypatch.context() as patch:
        patch.setattr("dl4py.jobs.run_folder.RunFolder.save", Mock(side_effect=SaveFailed("full")))
        assert "add --resume" in command(*start, status=1)
    resumed = command(*start, "--resume")
    assert ("epoch 1/1" in resumed, "Saved out.zip" in resumed) == (False, True)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_a_format_that_cannot_hold_the_model_is_refused_before_training(monkeypatch, tmp_path):
    refusal = Mock(side_effect=dl4py.UnsupportedError("ONNX has no such op"))
    monkeypatch.setattr("dl4py.formats.onnx.writing.writer.write", refusal)
    printed = command("finetune", *arrays()[:2], "-o", "out.onnx", status=1)
    assert ("no such op" in printed, "epoch" in printed) == (True, False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "source.zip"]


def test_features_that_overflow_are_named():
    source, data, x = arrays()
    np.savez(data, x=x * 1e39, y=np.arange(40) % 2)
    assert "gives NaN or infinity at" in command("finetune", source, data, "-o", "o.zip", status=1)


@pytest.mark.parametrize("hidden", [[nn.DenseLayer(n_out=9, activation="tanh")], []])
def test_a_table_is_fine_tuned(hidden, tmp_path):
    source = nn.MultiLayerNetwork(
        [*hidden, nn.OutputLayer(n_out=5)], input_type=nn.InputType.feed_forward(2)
    )
    dl4py.save(source, "source.zip")
    points = np.random.default_rng(0).uniform(0.5, 1, (40, 2)) * np.resize([1, -1], (40, 1))
    lines = [f"{a};{'high' if a > 0 else 'low'};{b}".replace(".", ",") for a, b in points]
    (tmp_path / "data.csv").write_text("\n".join(["a;Kind;b", *lines]))
    printed = command("finetune", "source.zip", "data.csv", "--label", "kind", "-o", "out.zip")
    assert "2 classes; 32 examples to train on, 8 held out" in printed
    rows = json.loads(command("predict", "out.zip", "data.csv", "--label", "kind", "--json"))
    assert [row["predictions"][0]["label"] for row in rows] == ["high", "low"] * 20


def test_masked_sequences_are_fine_tuned():
    layers = [nn.LSTM(n_in=2, n_out=6), nn.RnnOutputLayer(n_out=4)]
    dl4py.save(nn.MultiLayerNetwork(layers, tbptt_length=3), "source.zip")
    rng, y = np.random.default_rng(0), np.arange(30) % 2
    mask = np.arange(7) < rng.integers(1, 4, (30, 1))
    x = np.where(mask[:, None], y[:, None, None] - 0.5, rng.normal(0, 9, (30, 2, 7)))
    np.savez("data.npz", x=x, y=y, features_mask=mask)
    command("finetune", "source.zip", "data.npz", "--epochs", 1, "-o", "out.zip")
    assert dl4py.load("out.zip").output(x, features_mask=mask).argmax(1).tolist() == y.tolist()
