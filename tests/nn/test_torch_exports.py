"""Models as torch exports them, with a batch of 1: what trains, and whether the batch is freed."""

import numpy as np
import pytest
import torch
from support.small_models import onnx_model
from torch import nn

import dl4py

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.rand(1, 1, 8))
        angles = torch.arange(6.0)[:, None] / 10 ** torch.arange(4)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1))
        self.embed, self.attend = nn.Linear(3, 8), nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        h = torch.cat([self.token.expand(len(x), -1, -1), self.embed(x)], 1) + self.positions
        hidden = nn.functional.pad(x[..., 0], (1, 0)) > 0.7
        return self.attend(h, h, h, key_padding_mask=hidden, need_weights=False)[0]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = nn.LSTM(3, 4, batch_first=True), nn.InstanceNorm1d(5)
        self.register_buffer("state", torch.rand(1, 1, 4))

    def forward(self, x):
        state = self.state.repeat(1, len(x), 1)
        return self.norm(self.lstm(x, (state, state))[0])


def trainable(sd):
    return {name for name, variable in sd.variables.items() if variable.kind == "variable"}


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("kind", [Encoder, Recurrent])
def test_the_freed_model_is_torchs_and_trains_its_parameters(kind, batch, tmp_path):
    torch.manual_seed(0)
    model, x, path = kind().eval(), torch.rand(4, 5, 3), tmp_path / "m.onnx"
    for parameter in model.parameters():
        parameter.data.uniform_(-1, 1)
    torch.onnx.export(
        model, (x[:batch],), path, input_names=["x"], dynamo=False, do_constant_folding=False
    )
    freed = dl4py.load(path, input_shapes={"x": (None, 5, 3)})
    np.testing.assert_allclose(freed.output(x.numpy()), model(x).detach(), atol=1e-4)
    assert trainable(freed) == dict(model.named_parameters()).keys()


@pytest.mark.parametrize("end", [("Identity", "near", "y"), ("Sign", "near", "y")])
def test_a_slight_or_hidden_mixing_of_examples_is_refused(end, tmp_path):
    nodes = [
        ("ReduceMean", "x", "mean"),
        ("Add", "x mean", "mixed"),
        ("Add", "mixed large", "near"),
        end,
    ]
    path = onnx_model(
        tmp_path / "m.onnx", nodes, {"x": ("float32", [1, 3])}, ["y"], {"large": 99.0}
    )
    with pytest.raises(dl4py.UnsupportedError, match="would affect each other"):
        dl4py.load(path, input_shapes={"x": (None, 3)})


def test_unfused_layers_train_their_weights_and_no_mask_or_filler(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"w": rng.random((3, 3)), "slope": rng.random(3), "beta": rng.random(3)}
    arrays |= {"window": np.triu(np.full((3, 3), -100.0), 1), "lstm/zeros_1": np.zeros((1, 3))}
    nodes = [
        ("MatMul", "x w", "h"),
        ("Neg", "slope", "negated"),
        ("Mul", "negated h", "leaked"),
        ("Sub", "beta leaked", "shifted"),
        ("Add", "shifted window", "masked"),
        ("Mul", "masked lstm/zeros_1", "filled"),
        ("Tanh", "filled", "y"),  # a scale and a shift that came last would restore units
    ]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [3, 3])}, ["y"], arrays)
    assert trainable(dl4py.load(path)) == {"w", "slope", "beta"}
