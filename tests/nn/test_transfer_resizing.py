"""Edits that change a width in a graph, beside a PyTorch module that was made with that width."""

import re
import warnings

import numpy as np
import pytest
import torch
from support.small_models import onnx_cnn, onnx_model, run_onnx
from torchvision.models.detection.ssdlite import SSDLiteHead

import dl4py
from dl4py import ConfigurationError, ShapeError, TransferLearning, nn
from dl4py.errors import Note
from dl4py.train import Adam, TrainingConfig

pytestmark = pytest.mark.filterwarnings(
    "ignore::dl4py.errors.PortabilityWarning", "error::dl4py.errors.Note"
)

rng = np.random.default_rng(0)
X, ANCHORS = rng.random((3, 3, 6, 4), "float32"), 6
HEADS = [f"head.classification_head.module_list.{i}.1" for i in range(2)]


class Detector(torch.nn.Module):
    """torchvision's SSDlite head, on one map of features and on one of a single cell."""

    def __init__(self, classes, anchors=ANCHORS):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 30, 3, padding=1)  # as wide as a head for 5 classes
        self.head = SSDLiteHead([30, 30], [anchors] * 2, classes, torch.nn.BatchNorm2d)
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter, std=0.3)

    def forward(self, x):
        maps = self.stem(x)
        found = self.head([maps, maps.mean((2, 3), keepdim=True)])
        return found["cls_logits"], found["bbox_regression"]


def exported(module, path, axes=(0,)):
    with warnings.catch_warnings(action="ignore"):
        free = {"x": {axis: f"size{axis}" for axis in axes}}
        names = {"input_names": ["x"], "output_names": ["scores", "boxes"], "dynamic_axes": free}
        torch.onnx.export(module.eval(), (torch.tensor(X),), path, dynamo=False, **names)
    return dl4py.load(path)


def twin_of(module, classes, heads, anchors=ANCHORS):
    """With the module's weights, but the given ones in its class heads."""
    twin = Detector(classes)
    twin.head.classification_head = Detector(classes, anchors).head.classification_head
    state = module.state_dict()
    for head, arrays in zip(HEADS, heads, strict=True):
        state[f"{head}.weight"], state[f"{head}.bias"] = map(torch.tensor, arrays)
    twin.load_state_dict(state)
    return twin.eval()


def heads_of(sd):
    return [[sd[f"{head}.{key}"].eval() for key in ("weight", "bias")] for head in HEADS]


def check(found, twin, x=X):
    for one, expected in zip(found, twin(torch.tensor(x)), strict=True):
        np.testing.assert_allclose(one, expected.detach(), atol=1e-4, strict=True)


def result_of(sd, weight):
    return next(x.outputs[0].name for x in sd._graph.nodes if sd._graph[weight] in x.inputs)


@pytest.mark.parametrize("axes", [(), (0,), (0, 2, 3)])
@pytest.mark.parametrize(("old", "new"), [(5, 10), (7, 3), (1, 4), (5, 1)])
def test_a_detector_gets_another_number_of_classes(axes, old, new, tmp_path):
    source = exported(module := Detector(old), tmp_path / "m.onnx", axes)
    transfer = TransferLearning(source).n_out_replace("head.classification_head", (ANCHORS, new))
    twin = twin_of(module, new, heads_of(tuned := transfer.build()))
    x = rng.random((2, 3, 5, 7), "float32") if axes[1:] else X
    check(tuned.output(x), twin, x)
    dl4py.save(tuned, tmp_path / "tuned.onnx")
    check(run_onnx(tmp_path / "tuned.onnx", {"x": x}), twin, x)
    dl4py.save(tuned, tmp_path / "tuned.fb")
    check(dl4py.load(tmp_path / "tuned.fb").output(x), twin, x)
    check(source.output(X), module)


def test_one_number_goes_to_the_classes_with_a_note_if_it_could_be_anchors(tmp_path):
    source = exported(module := Detector(5), tmp_path / "m.onnx")

    def resized(n_out):
        transfer = TransferLearning(source).n_out_replace(f"{HEADS[0]}.weight", n_out)
        return transfer.n_out_replace(result_of(source, f"{HEADS[1]}.bias"), n_out).build()

    with pytest.warns(Note, match="takes 60 for 6 × 10, as it took 30 for 6 × 5.*a pair") as notes:
        tuned = resized(60)
    assert notes[0].filename == __file__
    check(tuned.output(X), twin_of(module, 10, heads_of(tuned)))
    check((tuned := resized(18)).output(X), twin_of(module, 3, heads_of(tuned)))
    check((tuned := resized((12, 5))).output(X), twin_of(module, 5, heads_of(tuned), anchors=12))
    with pytest.raises(ShapeError, match=r"\(Reshape\).*cannot hold 31 in place of 30"):
        resized(31)
    with pytest.raises(ShapeError, match=r"\(Concat\)"):
        TransferLearning(source).n_out_replace(HEADS[0], (6, 10)).build()


def test_a_single_class_needs_the_pair(tmp_path):
    transfer = TransferLearning(exported(Detector(1), tmp_path / "m.onnx"))
    with pytest.warns(Note, match="takes 12 for 12 × 1, as it took 6 for 6 × 1.*a pair"):
        transfer.n_out_replace("head.classification_head", 12).build()


def test_reshapes_follow_a_layer_that_takes_a_heads_place(tmp_path):
    source = exported(module := Detector(5), tmp_path / "m.onnx")
    transfer, names = TransferLearning(source), [result_of(source, f"{x}.weight") for x in HEADS]
    for name in names:
        features = source._graph[name].producer.inputs[0].name
        transfer.declare(features, nn.InputType.convolutional(None, None, 30))
        layer = nn.ConvolutionLayer(n_out=60, kernel_size=1, activation="identity")
        transfer.remove_vertex_keep_connections(name).add_layer(name, layer, features)
    with pytest.warns(Note, match="6 × 10"):
        tuned = transfer.build()
    heads = [[tuned[f"{name}_{key}"].eval() for key in "Wb"] for name in names]
    check(tuned.output(X), twin_of(module, 10, heads))


def test_arrays_of_other_shapes_are_set_in_one_build(tmp_path):
    source, trained = exported(module := Detector(5), tmp_path / "m.onnx"), Detector(3).state_dict()
    transfer = TransferLearning(source)
    for name in (f"{head}.{key}" for head in HEADS for key in ("weight", "bias")):
        with pytest.raises(ShapeError, match="TransferLearning's n_out_replace or set_array"):
            source[name].set_array(trained[name].numpy())
        transfer.set_array(name, trained[name].numpy())
    heads = [[trained[f"{head}.{key}"].numpy() for key in ("weight", "bias")] for head in HEADS]
    check(transfer.build().output(X), twin_of(module, 3, heads))


@pytest.mark.parametrize("width", [1, 3, 9])
def test_what_takes_a_resized_result_is_drawn_anew(width, tmp_path):
    source, x = dl4py.load(onnx_cnn(tmp_path / "m.onnx")), rng.random((4, 3, 10, 8), "float32")
    source.class_names = "abcde"
    tuned = TransferLearning(source).n_out_replace("maps", width, "ones").build()
    matrix, bias = (torch.tensor(tuned[name].eval()) for name in ("stored_matrix", "bias"))
    assert matrix.std() == pytest.approx((2 / (12 * width + 5)) ** 0.5, rel=0.3)
    np.testing.assert_array_equal(bias, source["bias"].eval())
    conv = torch.conv2d((torch.tensor(x) - 0.3) * 2, torch.ones(width, 3, 3, 3), stride=2)
    rows = torch.nn.BatchNorm2d(width).eval()(conv).relu().flatten(1).detach()
    np.testing.assert_allclose(
        tuned.output(x), ((rows @ matrix.T + bias) / 2).softmax(1), atol=1e-5
    )
    assert tuned.class_names is None


def test_an_added_head_is_resized_later_with_its_labels_and_trains(tmp_path):
    source, x = dl4py.load(onnx_cnn(tmp_path / "m.onnx")), rng.random((7, 3, 10, 8), "float32")
    transfer = TransferLearning(source).fine_tune_configuration(updater=Adam(0.02))
    tuned = transfer.add_layer("out", nn.OutputLayer(n_out=4), "rows").set_outputs("out").build()
    again = TransferLearning(tuned).n_out_replace("out", 7).n_out_replace("kernel", 8).build()
    again.fit(x, np.arange(7), epochs=40, progress=False)
    assert again.output(x).argmax(1).tolist() == [*range(7)]


def test_a_networks_graph_is_resized_as_the_network_is():
    layers = [
        nn.ConvolutionLayer(name="conv", n_out=4, kernel_size=3),  # 4 × 4 × 4
        nn.BatchNormalization(unbiased_variance=True),
        nn.DenseLayer(n_out=5),
        nn.OutputLayer(name="out", n_out=1, activation="identity", loss="mse"),
    ]
    source = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(6, 6, 2))
    network, graph = (
        TransferLearning(x).n_out_replace("conv", 7).n_out_replace("out", 3).build()
        for x in (source, source.to_samediff())
    )
    for name in "conv_W", "2_W", "out_W":
        network.set_param(name, graph[name].eval())
    batches = [(rng.random((4, 2, 6, 6)), rng.random((4, 3)))] * 2
    np.testing.assert_allclose(*(x.fit(batches, progress=False).scores for x in (network, graph)))
    np.testing.assert_allclose(*(x.output(batches[0][0]) for x in (network, graph)), atol=1e-6)


def test_a_hand_built_graph_with_a_reshaped_bias():
    sd = dl4py.SameDiff()
    x, w, b = sd.placeholder("x", (None, 4)), sd.var("w", np.ones((4, 4))), sd.var("b", np.ones(4))
    sd.reshape(x @ w + sd.reshape(b, [1, 4]), [-1, 2], name="pairs")
    tuned, rows = TransferLearning(sd).n_out_replace("w", (5, 2)).build(), rng.random((3, 4))
    expected = rows @ tuned["w"].eval() + tuned["b"].eval()
    np.testing.assert_allclose(tuned.output(rows), expected.reshape(15, 2), atol=1e-5)


def test_a_pair_is_for_the_first_split_however_late_that_comes(tmp_path):
    nodes = [
        ("Conv", "x w", "maps"),
        ("Transpose", "maps", "cells", {"perm": [0, 2, 3, 1]}),
        ("Reshape", "cells flat", "rows"),
        ("Concat", "rows rows", "joined", {"axis": 1}),
        ("Reshape", "joined by_box", "boxes"),
        ("Reshape", "boxes by_class", "y"),
    ]
    arrays = {"flat": [0, -1], "by_box": [0, -1, 4], "by_class": [0, -1, 1, 4]}
    inputs, arrays["w"] = {"x": ("float32", [None, 3, 6, 4])}, rng.random((8, 3, 1, 1))
    source = dl4py.load(onnx_model(tmp_path / "m.onnx", nodes, inputs, ["y"], arrays))
    for anchors, size in (4, 4), (2, 8), (3, 5):
        tuned = TransferLearning(source).n_out_replace("w", (anchors, size)).build()
        cells = np.einsum("nchw,oc->nhwo", X, tuned["w"].eval()[..., 0, 0])
        expected = np.tile(cells.reshape(3, -1, 1, size), (1, 2, 1, 1))
        np.testing.assert_allclose(tuned.output(X), expected, atol=1e-6, strict=True)
    with pytest.raises(dl4py.UnsupportedError, match="8 outputs already"):
        TransferLearning(source).n_out_replace("w", (4, 2)).build()


def test_a_bias_does_not_broadcast_a_width_of_one(tmp_path):
    source, x = dl4py.load(onnx_cnn(tmp_path / "m.onnx")), rng.random((4, 3, 10, 8), "float32")
    for width in 1, 3:
        source = TransferLearning(source).n_out_replace("probs", width).build()
        assert (source["bias"].shape, source.output(x).shape) == ((width,), (4, width))


@pytest.fixture
def cut_up(tmp_path):
    def load(node, **arrays):
        nodes, inputs = [("MatMul", "x w", "h"), node], {"x": ("float32", [None, 3])}
        arrays["w"] = rng.random((3, 9))
        path = onnx_model(tmp_path / "m.onnx", nodes, inputs, node[2].split(), arrays)
        return TransferLearning(dl4py.load(path)).n_out_replace("h", 14)

    return load


def test_constants_that_may_count_the_old_outputs_are_pointed_out(cut_up):
    transfer = cut_up(("Slice", "h start end axis", "y"), start=[4], end=[9], axis=[1])
    with pytest.warns(Note, match=r"\(Slice\) takes the same positions of 'h'"):
        transfer.build()
    assert transfer.set_array("end", [14]).build().output(np.ones((2, 3))).shape == (2, 10)
    with pytest.raises(ShapeError, match=r"'count' = 9, which is 9 for the old.*new one is 14"):
        cut_up(("Div", "h count", "y"), count=9.0).build()
    transfer = cut_up(("Split", "h sizes", "box scores", {"axis": 1}), sizes=[4, 5])
    with pytest.raises(ShapeError, match=r"\(Split\).*set_array"):
        transfer.build()
    assert transfer.set_array("sizes", [4, 10]).build()["scores"].shape == (None, 10)


class Attention(torch.nn.Module):
    def __init__(self, width, scale):
        super().__init__()
        self.q, self.k, self.scale = torch.nn.Linear(4, width), torch.nn.Linear(4, width), scale

    def forward(self, x):
        q, k = torch.nn.functional.gelu(self.q(x)), self.k(x).transpose(2, 3)
        scores = self.scale(q, k, self.q.out_features)
        return scores, scores.softmax(-1) @ x


@pytest.mark.parametrize("old", [4, 16, 20])  # GELU's ½ is 1/√4 and 1/√√16 too
@pytest.mark.parametrize(
    ("scale", "factor"),
    [
        (lambda q, k, n: q @ k / n**0.5, 7**0.5),
        (lambda q, k, n: q @ (k * n**-0.5), 7**-0.5),
        (lambda q, k, n: q @ (k * n**-0.25), 7**-0.25),
    ],
)
def test_an_attentions_scale_is_not_kept_for_another_width(old, scale, factor, tmp_path):
    transfer = TransferLearning(exported(Attention(old, scale), tmp_path / "m.onnx"))
    with pytest.raises(ShapeError, match=rf"√{old} for the old width.*set_array") as error:
        transfer.n_out_replace("q.bias", 7).n_out_replace("k.bias", 7).build()
    tuned = transfer.set_array(re.search("has '(.*?)'", str(error.value))[1], factor).build()
    twin = Attention(7, scale)
    for x in tuned._parameters():
        array = torch.tensor(tuned[x.name].eval())
        getattr(getattr(twin, x.scope), x.role).data = array.t()
    check(tuned.output(X), twin)


def test_label_smoothing_is_not_kept_for_another_number_of_classes():
    sd = dl4py.SameDiff()
    logits = sd.mmul(sd.placeholder("x", (None, 4)), sd.var("w", np.ones((4, 5))), name="logits")
    smooth = sd.placeholder("y", (None, 5)) * 0.9 + sd.constant("share", 0.1 / 5)
    sd.set_loss_variables(-sd.sum(smooth * sd.nn.log_softmax(logits)))
    sd.set_outputs(logits)
    sd.training_config = TrainingConfig(updater=Adam(), features="x", labels="y")
    transfer = TransferLearning(sd).n_out_replace("w", 3)
    with pytest.raises(ShapeError, match=r"'share' = 0.02, which is label smoothing's"):
        transfer.build()
    tuned, x = transfer.set_array("share", 0.1 / 3).build(), X[:, 0, 0]
    expected = torch.nn.functional.cross_entropy(
        torch.tensor(tuned.output(x)), torch.arange(3), reduction="sum", label_smoothing=0.1
    )
    assert tuned.fit([(x, np.eye(3))], progress=False).scores == pytest.approx([expected.item()])


def test_what_cannot_be_resized_is_refused(cut_up):
    transfer = cut_up(("Div", "h deviation", "y"), deviation=rng.random(9))
    with pytest.raises(ShapeError, match=r"constant 'deviation' must become float32\[14\]"):
        transfer.build()
    with pytest.raises(ConfigurationError, match="'x' does not come from one convolution"):
        transfer.n_out_replace("x", 3)
    with pytest.raises(ConfigurationError, match="positive whole number or two, found 0"):
        transfer.n_out_replace("h", 0)
    with pytest.raises(ConfigurationError, match="expected a variable or a constant"):
        transfer.set_array("h", 0)


@pytest.mark.parametrize("n_out", [3, 7, 9])
def test_a_head_that_is_tied_to_a_table_is_not_drawn_anew(n_out, tmp_path):
    nodes = [("Gather", "table ids", "h"), ("Transpose", "table", "w"), ("MatMul", "h w", "y")]
    inputs, table = {"ids": ("int64", [None])}, rng.random((n_out, 4), "float32")
    path = onnx_model(tmp_path / "m.onnx", nodes, inputs, ["y"], {"table": rng.random((7, 4))})
    with pytest.raises(dl4py.UnsupportedError, match=r"'table' would be .*h_node.* reads it too"):
        TransferLearning(dl4py.load(path)).n_out_replace("y", n_out).build()
    given = TransferLearning(dl4py.load(path)).set_array("table", table).build()
    np.testing.assert_allclose(given.output(np.array([2])), table[2:3] @ table.T, rtol=1e-5)
