"""The import debugger, against the real frameworks."""

from dataclasses import replace

import numpy as np
import pytest
from cli.test_commands import dl4py_command
from support.small_models import onnx_cnn, onnx_model

import dl4py
from dl4py import DataError, ValidationError, nn, ops
from dl4py.debug import ImportDebugListener
from dl4py.formats.importing.rules import rules_of


@pytest.fixture
def plant(monkeypatch):
    def wrong_rule(framework, op_type, function):
        rules = rules_of(framework).by_type
        monkeypatch.setitem(rules, op_type, replace(rules[op_type], function=function))

    return wrong_rule


@pytest.fixture
def recorded(tmp_path):
    path, folder = onnx_cnn(tmp_path / "cnn.onnx"), tmp_path / "arrays"
    printed = dl4py_command("debug", path, "--against", "onnxruntime", "--record", folder).stdout
    assert "All 11 tensors agree" in printed
    return path, folder


def listen(path, folder, **options):
    model, listener = dl4py.load(path), ImportDebugListener(folder, **options)
    model.output(listener.feeds(model.inputs), listeners=[listener])
    return listener


def test_a_wrong_op_is_named_with_its_attributes_shapes_and_error(recorded, plant):
    path, folder = recorded
    assert np.load(folder / "__placeholders" / "x__0.npy").shape == (2, 3, 10, 8)
    plant("onnx", "Transpose", lambda x: ops.reshape(x, [72, 5]))
    for against in "onnxruntime", folder:
        report = dl4py_command("debug", path, "--against", against, status=1).output
        assert "node 'matrix_node' (Transpose): 'matrix' differs" in report
        assert "inputs   stored_matrix float32[5, 72]" in report
        assert "of 360 elements differ" in report
        assert "this op is wrong" in report


def test_the_listeners_options(recorded, plant, capsys):
    plant("onnx", "Relu", lambda x: ops.relu(x) + 1e-3)
    with pytest.raises(ValidationError, match="node 'maps_node'"):
        listen(*recorded)
    assert (
        listen(*recorded, eps=1e-2).compared
        == listen(*recorded, check_shapes_only=True).compared
        == 11
    )
    assert list(listen(*recorded, on_failure="log").failures)[:2] == ["maps", "rows"]
    capsys.readouterr()
    assert list(listen(*recorded, on_failure="log", isolate=True, log_pass=True).failures) == [
        "maps"
    ]
    assert capsys.readouterr().out.count(" agrees") == 10


def test_drift_is_told_from_a_wrong_op(tmp_path, plant):
    nodes = [("Relu", f"h{i}", f"h{i + 1}") for i in range(6)]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"h0": ("float32", [2, 3])}, ["h6"], {})
    plant("onnx", "Relu", lambda x: x + 4e-5)
    report = dl4py_command("debug", path, "--against", "onnxruntime", status=1).output
    assert "'h3' differs" in report
    assert "this is drift" in report


def test_folders_that_others_wrote(tmp_path):
    nodes = [("Split", "x", "/a/../../left right", {"axis": 1})]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [2, 4])}, ["right"], {})
    model, x = dl4py.load(path), np.arange(8.0).reshape(2, 4)
    (folder := tmp_path / "arrays").mkdir()
    with pytest.raises(DataError, match="holds no array for any op"):
        model.output(x, listeners=[ImportDebugListener(folder)])
    dl4py_command("debug", path, "--against", "onnxruntime", "--record", folder)
    assert {file.name for file in folder.rglob("*.npy")} == {
        "x__0.npy",
        "left__0.npy",
        "left__1.npy",
    }
    (folder := tmp_path / "by_hand").mkdir()
    np.save(folder / "right__0.npy", x[:, :3])
    with pytest.raises(ValidationError, match=r"expected float64\[2, 3\], found float32\[2, 2\]"):
        model.output(x, listeners=[ImportDebugListener(folder, check_shapes_only=True)])


def test_against_tensorflow(tmp_path, plant):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph:
        x = tf.placeholder("float32", (None, 6), "x")
        with tf.name_scope("block"):
            left, right = tf.split(tf.tanh(x), 2, axis=1)
        tf.exp(left - right, name="y")
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    dl4py_command("debug", path, "--against", "tensorflow", "--record", tmp_path / "arrays")
    assert (tmp_path / "arrays" / "block" / "split__1.npy").exists()
    plant("tensorflow", "Tanh", lambda x: ops.sigmoid(x))
    report = dl4py_command("debug", path, "--against", "tensorflow", status=1).output
    assert "node 'block/Tanh' (Tanh)" in report
    refusal = dl4py_command("debug", path, "--against", "onnxruntime", status=1).output
    assert "Pass --against tensorflow" in refusal


def test_against_tensorflow_with_a_batch_norm_and_a_loop_over_a_list(tmp_path):
    import tensorflow.compat.v1 as tf

    vector = np.float32([1, 2, 3])
    with tf.Graph().as_default() as graph:
        x = tf.placeholder("float32", (2, 4, 5, 3), "x")
        normal, *_ = tf.nn.fused_batch_norm(x, *[vector] * 4, is_training=False)
        tf.identity(tf.scan(lambda total, row: total + row, normal), name="y")
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert "agree" in dl4py_command("debug", path, "--against", "tensorflow").stdout
    assert "--input" in dl4py_command("debug", path, "--against", tmp_path, status=1).output
    assert "no model for" in dl4py_command("debug", path, "--against", "keras", status=1).output
    transfer = dl4py.TransferLearning(dl4py.load(path))
    transfer.declare("y:0", nn.InputType.convolutional(4, 5, 3, format="NHWC"))
    pooled = transfer.add_layer("pool", nn.GlobalPoolingLayer(), "y:0").set_outputs("pool").build()
    assert pooled.output(np.ones((2, 4, 5, 3))).shape == (2, 3)


@pytest.mark.filterwarnings("ignore:You are saving")
def test_against_keras_2(tmp_path):
    import tf_keras

    layers = [tf_keras.Input((3, 2)), tf_keras.layers.LSTM(4), tf_keras.layers.Dense(2)]
    tf_keras.Sequential(layers).save(path := tmp_path / "model.h5")
    assert "All 2 tensors agree" in dl4py_command("debug", path, "--against", "keras").stdout


def test_against_keras(tmp_path):
    from support.keras_models import keras

    layers = [keras.layers.Conv2D(4, 3, name="conv"), keras.layers.Flatten(), keras.layers.Dense(2)]
    keras.Sequential([keras.Input((6, 5, 3)), *layers]).save(path := tmp_path / "model.keras")
    dl4py_command("debug", path, "--against", "keras", "--record", folder := tmp_path / "arrays")
    model, listener = dl4py.load(path), ImportDebugListener(folder)
    model.set_param("conv_b", np.ones_like(model.param_table()["conv_b"]))
    with pytest.raises(ValidationError, match=r"layer 'conv' \(ConvolutionLayer\)"):
        model.output(listener.feeds(model.inputs), listeners=[listener])
