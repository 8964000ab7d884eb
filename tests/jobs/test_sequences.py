"""Sequences of unequal lengths in a CSV file. Each must get the answer that it gets alone."""

import json
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from support.commands import command, figure
from support.small_models import onnx_model

import dl4py
from dl4py import ConfigurationError, DataError, nn

rng = np.random.default_rng(0)
RUNS = [rng.normal(size=(3 + n % 3, 2)) / 3 + [n % 2 * 2 - 1, 0] for n in range(30)]
RUNS = [run * [1, 900] + [0, 5000] for run in RUNS]
ROWS = pd.concat(
    pd.DataFrame(run, columns=["tilt", "load"]).assign(
        run=f"r{n}", time=range(len(run)), kind="ab"[n % 2], wear=100 + 40 * run[:, 0].mean()
    )
    for n, run in enumerate(RUNS)
).sort_values("time", kind="stable")  # as a logger interleaves them
ROWS = ROWS.assign(state=np.where(ROWS["load"] > 5000, "high", "low"), heat=ROWS["load"] / 9)


def recurrent(steps=None, format="NCW"):
    layers = [nn.LSTM(n_out=12, activation="tanh"), nn.RnnOutputLayer(n_out=4)]
    type = nn.InputType.recurrent(2, steps, format=format)
    return nn.MultiLayerNetwork(layers, input_type=type, seed=1)


def graph():
    """Channels-last in, channels-first out, and no masks."""
    nodes = [
        ("Transpose", "input", "t", {"perm": [0, 2, 1]}),
        ("Conv", "t w", "c"),
        ("Tanh", "c", "y"),
    ]
    inputs, weights = {"input": ("float32", ["n", "time", 2])}, np.linspace(-1, 1, 14) ** 3
    return dl4py.load(
        onnx_model("g.onnx", nodes, inputs, ["y"], {"w": weights.reshape(2, 7).T[..., None]})
    )


def flags(label):
    others = {"time", "kind", "wear", "state", "heat"} - {label}
    return ["--sequence", "run", "--label", label, *(f"--ignore={x}" for x in sorted(others))]


@pytest.fixture(autouse=True)
def _with_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("t.csv", index=False)


@pytest.mark.parametrize("label", ["kind", "wear", "state", "heat"])
@pytest.mark.parametrize(
    ("source", "is_last", "out"),
    [
        (recurrent, False, "m.zip"),
        pytest.param(lambda: recurrent(format="NWC"), True, "m.onnx", marks=pytest.mark.sweep),
        (graph, True, "m.fb"),
    ],
    ids=["NCW", "NWC", "graph"],
)
def test_each_sequence_gets_what_onnx_runtime_gives_it_alone(source, is_last, out, label):
    dl4py.save(source(), name := "source.fb" if source is graph else "source.zip")
    is_quantity, per_step = label in ("wear", "heat"), label in ("state", "heat")
    options = *flags(label), "--epochs", 1, *["--regression"] * is_quantity
    assert "24 sequences to train on" in command("finetune", name, "t.csv", *options, "-o", out)
    command("convert", out, "deployed.onnx")
    feeds = (np.float32(run if is_last else run.T)[None] for run in RUNS)
    session = onnxruntime.InferenceSession("deployed.onnx")
    alone = [session.run(None, {"raw_input": x})[0][0] for x in feeds]
    found = np.vstack([x.T if per_step and (source is graph or not is_last) else x for x in alone])
    runs = [ROWS[ROWS["run"] == f"r{n}"][label] for n in range(30)]
    truth = np.hstack([x if per_step else x[:1] for x in runs])

    printed = command("evaluate", out, "t.csv", *flags(label))
    reopened = command("evaluate", "deployed.onnx", "t.csv", *flags(label))
    assert reopened.split()[:2] == printed.split()[:2]
    if is_quantity:
        assert metrics.r2_score(truth, found) > 0.8
        error = metrics.mean_absolute_error(truth, found)
        assert figure("MAE", printed) == pytest.approx(error, rel=1e-3)
    else:
        accuracy = metrics.accuracy_score(truth, np.unique(truth)[found.argmax(1)])
        assert figure("Accuracy", printed) == pytest.approx(100 * accuracy, abs=0.1)
        assert accuracy > 0.85
    answers = json.loads(command("predict", out, "t.csv", "--sequence", "run", "--json"))
    assert [x["input"] for x in answers] == [f"t.csv[r{n}]" for n in range(30)]


def finetune(model, data=ROWS[["run", "tilt", "load", "kind"]], **options):
    options = {"label": "kind", "sequence": "run", "epochs": 1, "progress": False} | options
    return dl4py.finetune(model, data, **options)


def test_a_frame_and_a_table_give_the_files_model():
    expected = finetune(recurrent(), "t.csv", ignore=["time", "wear", "state", "heat"]).params()
    table = dl4py.data.read_csv_sequences(
        "t.csv", "kind", sequence="run", features=["tilt", "load"]
    )
    for tuned in finetune(recurrent()), finetune(recurrent(), table, sequence=None):
        np.testing.assert_allclose(tuned.params(), expected, atol=1e-5)


def test_a_fixed_number_of_steps_is_freed():
    source = recurrent(4)
    tuned = finetune(source, out="m.onnx", learning_rate=0)
    np.testing.assert_array_equal(tuned.param_table()["0_W"], source.param_table()["0_W"])
    assert figure("Accuracy", command("evaluate", "m.onnx", "t.csv", *flags("kind"))) > 90


def test_rare_lengths_leave_batch_norm_frozen():
    layers = [nn.Convolution1DLayer(n_out=5, kernel_size=2), nn.GlobalPoolingLayer()]
    layers += [nn.BatchNormalization(name="norm"), nn.OutputLayer(n_out=3)]
    source = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(2), seed=1)
    with patch("dl4py.jobs.finetune.heeds_masks", return_value=False):
        tuned = finetune(source, held_out=0, batch_size=32)
    np.testing.assert_array_equal(*(x.param_table()["norm_mean"] for x in (source, tuned)))
    assert list(tuned.predict("t.csv", sequence="run").labels) == ["a", "b"] * 15


def test_steps_that_are_flattened_are_neither_padded_nor_cut():
    def flattening(steps):
        builder = nn.GraphBuilder().add_input("x", nn.InputType.recurrent(2, steps))
        builder.add_vertex("rows", nn.ReshapeVertex(new_shape=(-1, 2 * steps)), "x")
        return builder.add_layer("out", nn.OutputLayer(n_out=3), "rows").set_outputs("out").build()

    first = ROWS[ROWS["time"] < 3][["run", "tilt", "load", "kind"]]
    answers = finetune(flattening(3), first).predict(first, sequence="run")
    assert list(answers.labels) == ["a", "b"] * 15
    with pytest.raises(DataError, match="up to 4 steps, and the sequence 'r2' has 5"):
        finetune(flattening(4))
    with pytest.raises(DataError, match=r"takes 7 steps, and the data\[r0\] has 3"):
        finetune(flattening(7))


def test_what_does_not_fit_is_named():
    with pytest.raises(DataError, match="which rows belong together with sequence="):
        finetune(recurrent(), sequence=None, ignore="run")
    with pytest.raises(DataError, match=r"3 columns of features: tilt, load, time.*ignore="):
        finetune(recurrent(), ROWS[["run", "tilt", "load", "time", "kind"]])
    with pytest.raises(DataError, match="sequence= is for a model of sequences"):
        finetune(nn.MultiLayerNetwork([nn.OutputLayer(n_in=2, n_out=2)]))
    with pytest.raises(DataError, match=r"row \d+ of the frame: the label changes within"):
        finetune(
            finetune(recurrent(), out="m.zip"),
            ROWS[["run", "tilt", "load", "state"]],
            label="state",
        )
    with pytest.raises(ConfigurationError, match="'head_pool' has no features for each step"):
        finetune("m.zip", ROWS[["run", "tilt", "load", "state"]], label="state", cut="head_pool")
    refusal = command("evaluate", "m.zip", "t.csv", *flags("heat"), "--regression", status=1)
    assert "t.csv, row 32, column 8 ('heat'): the label changes" in refusal
