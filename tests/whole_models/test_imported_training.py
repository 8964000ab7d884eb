"""Imported models learn with a new head, and the debugger finds a fault deep in a real one."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from cli.test_commands import dl4py_command
from sklearn.datasets import load_digits
from support.digits import write_digit_folder
from support.freezing import freeze
from support.onnx_exports import export_lstm, export_resnet18
from support.onnx_writing import run_file
from support.small_models import keras_cnn

import dl4py
from dl4py import TransferLearning, nn
from dl4py.formats.importing.rules import rules_of
from dl4py.jobs.head import find_cut
from dl4py.sources import local_path
from dl4py.train import Adam

pytestmark = [
    pytest.mark.whole_model,
    pytest.mark.filterwarnings("ignore::dl4py.errors.PortabilityWarning"),
]

MINILM = "hf:Xenova/all-MiniLM-L6-v2"
DIGITS = load_digits()
PICTURES = (DIGITS.images / 16).astype("float32")


def rows_of(x, rows):
    return {name: array[rows] for name, array in x.items()} if isinstance(x, dict) else x[rows]


def assert_it_learns(tuned, x, y, seen, epochs, accuracy, tmp_path):
    """Half of the training comes after a stop at a file, and is as it would be without one."""
    data, held_out = ((rows_of(x, rows), y[rows]) for rows in (seen, ~seen))
    start = {name: v.eval() for name, v in tuned.variables.items() if v.kind == "variable"}
    before = tuned.evaluate(*held_out).accuracy
    first = tuned.fit(*data, epochs=epochs, progress=False)
    dl4py.save(tuned, tmp_path / "tuned.fb")
    loaded = dl4py.load(tmp_path / "tuned.fb")
    second = loaded.fit(*data, epochs=epochs, progress=False)
    np.testing.assert_allclose(
        second.scores, tuned.fit(*data, epochs=epochs, progress=False).scores, rtol=1e-4
    )
    after = loaded.evaluate(*held_out).accuracy
    assert second.epoch_scores[-1] < first.scores[0] / 2
    assert after >= accuracy > before
    assert [name for name, array in start.items() if (loaded[name].eval() == array).all()] == []
    return start


def with_head(model, rate):
    transfer = TransferLearning(model).fine_tune_configuration(updater=Adam(rate), seed=1)
    return (
        transfer.add_layer("out", nn.OutputLayer(n_out=10), find_cut(model))
        .set_outputs("out")
        .build()
    )


def test_minilm_tells_animals_from_food_in_sentences_about_other_ones(tmp_path):
    words = local_path(f"{MINILM}/vocab.txt").read_text(encoding="utf-8").splitlines()
    things = [
        "dog cat horse sheep lion wolf eagle snake monkey elephant tiger bear",
        "bread cheese soup rice pizza cake salad pasta butter cookie sandwich pie",
    ]
    frames = ["the {}", "i saw a {} there", "we talked about the {} all day", "what a {}"]
    rows = list(product(range(2), range(12), frames))
    ids = np.zeros((len(rows), 9), "int64")
    for row, (kind, number, frame) in zip(ids, rows, strict=True):
        tokens = ["[CLS]", *frame.format(things[kind].split()[number]).split(), "[SEP]"]
        row[: len(tokens)] = [*map(words.index, tokens)]
    encoder = dl4py.load(f"{MINILM}/onnx/model.onnx")
    tuned = (
        TransferLearning(encoder)
        .fine_tune_configuration(updater=Adam(3e-5), seed=1)
        .declare(
            "last_hidden_state", nn.InputType.recurrent(384, format="NWC"), mask="attention_mask"
        )
        .add_layer("pool", nn.GlobalPoolingLayer(pooling_type="avg"), "last_hidden_state")
        .add_layer("out", nn.OutputLayer(n_out=2, activation="softmax", loss="mcxent"), "pool")
        .set_outputs("out")
        .build()
    )
    tuned.set_learning_rate(1e-2, layer="out")
    x = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    labels, numbers = np.array([row[:2] for row in rows]).T
    trained = assert_it_learns(tuned, x, labels, numbers < 8, 3, 0.9, tmp_path)
    # All of BertModel's parameters without its pooler, and the head's.
    assert sum(array.size for array in trained.values()) == 22_565_376 + 385 * 2

    dl4py.save(tuned, tmp_path / "tuned.onnx")
    feeds = {name: array[::7, :8].astype("int64") for name, array in x.items()}
    [found] = run_file(tmp_path / "tuned.onnx", feeds)
    np.testing.assert_allclose(found, tuned.output(feeds)["out"], rtol=1e-3, atol=1e-6)


def test_a_frozen_tensorflow_cnn_with_a_pinned_batch_size(tmp_path):
    x = PICTURES[..., None]
    frozen = freeze(partial(keras_cnn, x.shape[1:]), x[:1], tmp_path / "cnn.pb", batch=1)
    tuned = with_head(dl4py.load(frozen.path, input_shapes={"input": (None, 8, 8, 1)}), 3e-3)
    trained = assert_it_learns(tuned, x, DIGITS.target, np.arange(len(x)) % 4 > 0, 3, 0.9, tmp_path)
    sizes = sorted(array.size for array in trained.values())
    assert sizes == [10, 12, 12, 12, 20, 108, 800, 2160]  # no mean, no variance


def test_an_onnx_lstm(tmp_path):
    tuned = with_head(dl4py.load(export_lstm(tmp_path / "lstm.onnx", classes=3)), 1e-2)
    seen = np.arange(len(PICTURES)) % 4 > 0
    assert len(assert_it_learns(tuned, PICTURES, DIGITS.target, seen, 4, 0.9, tmp_path)) == 5


def test_the_command_fine_tunes_an_onnx_resnet(tmp_path):
    digits = {"zero": 0, "one": 1, "two": 2}
    folder = write_digit_folder(tmp_path / "seen", digits, slice(40))
    path = export_resnet18(tmp_path / "resnet.onnx")
    options = "--epochs", 2, "--pixels", "unit", "--held-out", 0.25
    dl4py_command("finetune", path, folder, "-o", tmp_path / "tuned.fb", *options)
    tuned = dl4py.load(tmp_path / "tuned.fb")
    unseen = sorted(write_digit_folder(tmp_path / "unseen", digits, slice(40, 70)).glob("*/*"))
    labels = [tuned.class_names.index(picture.parent.name) for picture in unseen]
    assert tuned.evaluate(tuned.preprocessor(unseen), labels).accuracy > 0.85


def test_the_debugger_names_one_wrong_node_in_the_middle_of_minilm(monkeypatch):
    path, rules = f"{MINILM}/onnx/model.onnx", rules_of("onnx").by_type
    assert "tensors agree" in dl4py_command("debug", path, "--against", "onnxruntime").stdout

    def load_with_a_fault(*args, **options):
        model = dl4py.load(*args, **options)
        node = [node for node in model._graph.nodes if node.op.label == "Softmax"][3]
        node.op = replace(node.op, op_type="Planted")
        planted.append(str(node.origin))
        return model

    softmax, planted = rules["Softmax"], []
    monkeypatch.setitem(
        rules,
        "Planted",
        replace(softmax, function=lambda x, *, axis: dl4py.ops.softmax(x * 1.01, axis)),
    )
    monkeypatch.setattr("dl4py.cli.debug.load", load_with_a_fault)
    report = dl4py_command("debug", path, "--against", "onnxruntime", status=1).output
    assert report.startswith(f"error: {planted[0]}: ")
    assert "layer.3" in planted[0]
    assert "this op is wrong" in report
