"""`fit` stops when weights that should train cannot, and only then."""

import numpy as np
import pytest
from onnx import parser, save

import dl4py
from dl4py import nn
from dl4py.train import Sgd, TrainingConfig

X, Y = np.random.default_rng(0).normal(size=(6, 2)), [0, 1, 1, 0, 1, 0]


def with_head(folder, nodes):
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
    g (float[N, 2] x) => (float[N, 3] z) <float[2, 3] w = {{1, 2, 3, 4, 5, 6}}, float s = {{0.1}}>
    {{ h = MatMul(x, w) {nodes} }}"""
    save(parser.parse_model(text), folder / "model.onnx")
    transfer = dl4py.TransferLearning(dl4py.load(folder / "model.onnx"))
    return transfer.add_layer("out", nn.OutputLayer(n_out=2), "z").set_outputs("out")


@pytest.mark.parametrize(
    ("nodes", "blocker"),
    [
        ("z = Round(h)", "Round"),
        ("q = QuantizeLinear(h, s) z = DequantizeLinear(q, s)", "DequantizeLinear"),
        ("b = Greater(h, s) z = Cast<to=1>(b)", "Cast"),
    ],
)
def test_weights_behind_a_rounding_are_named_and_can_be_frozen(nodes, blocker, tmp_path):
    model = with_head(tmp_path, nodes).build()
    message = rf"no gradient can reach 6 trainable weights, such as 'w': it ends at .*\({blocker}\)"
    with pytest.raises(dl4py.ConfigurationError, match=message):
        model.fit(X, Y, progress=False)
    assert model.iteration_count == 0
    frozen = with_head(tmp_path, nodes).set_feature_extractor("z").build()
    assert frozen.fit(X, Y, progress=False).scores


def test_a_gradient_that_the_data_makes_zero_is_no_fault(tmp_path):
    model = with_head(tmp_path, "z = Relu(h)").build()
    assert model.fit(-abs(X), Y, progress=False).scores


def test_a_gradient_that_the_user_stopped_is_no_fault():
    sd = dl4py.SameDiff()
    x = sd.placeholder("x", (None, 2))
    target = sd.stop_gradient(x @ sd.var("target", np.ones((2, 1), "float32")))
    sd.set_loss_variables(
        sd.sum(sd.math.abs(x @ sd.var("w", np.eye(2, 1, dtype="float32")) - target))
    )
    sd.training_config = TrainingConfig(updater=Sgd(), features=["x"])
    assert sd.fit(X, progress=False).scores
