"""Transfer learning on imported graphs."""

import numpy as np
import pytest
import torch
from support.small_models import onnx_cnn, onnx_model, run_onnx

import dl4py
from dl4py import ConfigurationError, ShapeError, TransferLearning, UnsupportedError, nn
from dl4py.train import Adam, Nesterovs, Sgd, WeightDecay

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.errors.PortabilityWarning")

rng = np.random.default_rng(0)
X, CLASSES = rng.random((7, 3, 10, 8), "float32"), np.arange(7) % 4
BODY = {"kernel", "gamma", "beta"}


@pytest.fixture
def source(tmp_path):
    return dl4py.load(onnx_cnn(tmp_path / "cnn.onnx"))


def trainable(sd):
    return {name for name, variable in sd.variables.items() if variable.kind == "variable"}


def with_head(source, **settings):
    transfer = TransferLearning(source).fine_tune_configuration(
        **{"updater": Adam(0.01)} | settings
    )
    return transfer.add_layer("out", nn.OutputLayer(n_out=4), "rows").set_outputs("out")


def steps(sd, count=1):
    return sd.fit([(X, CLASSES)] * count, progress=False).scores


def test_weights_are_variables_and_other_constants_are_not(source):
    assert trainable(source) == {*BODY, "stored_matrix", "bias"}


def test_an_unfused_batch_norm_keeps_its_statistics_and_a_mask_is_no_bias(tmp_path):
    arrays = {name: rng.uniform(1, 2, 3) for name in ("gamma", "beta", "mean", "variance")}
    arrays |= {"table": rng.random((9, 3)), "mask": [0, 0, -1e9], "eps": 1e-3}
    nodes = [
        ("Gather", "table ids", "x"),
        ("Add", "variance eps", "padded"),
        ("Sqrt", "padded", "deviation"),
        ("Div", "gamma deviation", "scale"),
        ("Mul", "mean scale", "offset"),
        ("Sub", "beta offset", "shift"),
        ("Mul", "x scale", "scaled"),
        ("Add", "scaled shift", "normal"),
        ("Add", "normal mask", "y"),
    ]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"ids": ("int64", [None])}, ["y"], arrays)
    assert trainable(dl4py.load(path)) == {"table", "gamma", "beta"}


def test_a_step_is_that_of_the_same_model_in_torch_and_the_source_stays(source):
    tuned, before = with_head(source, updater=Sgd(0.1)).build(), source.output(X)
    assert (tuned.inputs, tuned.outputs) == (["x", "out/labels"], ["out"])
    names = "kernel", "gamma", "beta", "out_W", "out_b", "mean", "variance"
    *learning, mean, variance = (torch.tensor(tuned[name].eval()) for name in names)
    kernel, gamma, beta, w, b = (x.requires_grad_() for x in learning)
    conv = torch.conv2d((torch.tensor(X) - 0.3) * 2, kernel, stride=2)
    rows = torch.nn.functional.batch_norm(conv, mean, variance, gamma, beta).relu().flatten(1)
    loss = torch.nn.functional.cross_entropy(rows @ w + b, torch.tensor(CLASSES))
    loss.backward()
    assert steps(tuned) == pytest.approx([loss.item()])
    for name, x in zip(names, learning, strict=False):
        np.testing.assert_allclose(tuned[name].eval(), (x - 0.1 * x.grad).detach(), atol=1e-6)
    np.testing.assert_array_equal(tuned["mean"].eval(), mean)
    np.testing.assert_array_equal(source.output(X), before)


def test_freezing_and_unfreezing_at_any_tensor(source):
    frozen = with_head(source).set_feature_extractor("maps").build()
    assert trainable(frozen) == {"out_W", "out_b"}
    assert trainable(TransferLearning(frozen).unfreeze("norm").build()) & BODY == {"gamma", "beta"}
    thawed = TransferLearning(frozen).unfreeze().build()
    assert trainable(thawed) == {*BODY, "out_W", "out_b"}
    assert steps(thawed) == steps(frozen)
    assert trainable(with_head(source, freeze_batch_norm=True).build()) & BODY == {"kernel"}


def test_training_goes_on_through_a_file_and_the_head_can_be_replaced_again(source, tmp_path):
    layer = nn.DenseLayer(
        n_out=9, activation="tanh", dropout=nn.Dropout(keep=0.8), updater=Adam(0.1)
    )
    tuned = (
        TransferLearning(source)
        .fine_tune_configuration(updater=Adam(0.01), seed=3)
        .add_layer("hidden", layer, "rows")
        .add_layer("stats", nn.BatchNormalization(), "hidden")
        .add_layer("out", nn.OutputLayer(n_out=4), "stats")
        .set_outputs("out")
        .build()
    )
    assert [tuned.get_learning_rate(name) for name in ("hidden", "out")] == [0.1, 0.01]
    steps(tuned, 3)
    dl4py.save(tuned, tmp_path / "tuned.fb")
    loaded = dl4py.load(tmp_path / "tuned.fb")
    assert steps(loaded, 30) == steps(tuned, 30)
    assert loaded.evaluate({"x": X}, {"out": CLASSES}).accuracy == 1
    again = (
        TransferLearning(loaded)
        .remove_vertex_keep_connections("out")
        .set_feature_extractor("stats")
    )
    again = again.add_layer("out", nn.OutputLayer(n_out=6), "stats").build()
    features = again["stats"].eval({"x": X})
    np.testing.assert_array_equal(features, loaded["stats"].eval({"x": X}))
    first, second = steps(again, 2)
    assert second < first
    np.testing.assert_array_equal(again["stats"].eval({"x": X}), features)
    assert again.output(X).shape == (7, 6)
    assert trainable(TransferLearning(again).unfreeze().build()).isdisjoint({"stats_mean", "mean"})


def test_settings_of_biases_and_of_an_added_layer_are_as_in_a_network(tmp_path):
    own = {
        "updater": Adam(0.05, beta1=0.5),
        "l1": 0.01,
        "weight_decay": WeightDecay(0.02, apply_lr=False),
        "l2_bias": 0.3,
        "gradient_normalization": "clip_element_wise_absolute_value",
        "gradient_normalization_threshold": 0.02,
        "constraints": nn.NonNegativeConstraint(params=["W"]),
    }
    base = nn.MultiLayerNetwork(
        [nn.DenseLayer(name="rows", n_out=5, activation="tanh", bias_init=0.2)],
        input_type=nn.InputType.feed_forward(6),
        dtype="float64",
    )
    common = {
        "updater": Adam(0.01),
        "l2": 0.1,
        "bias_updater": Nesterovs(0.03),
        "l1_bias": 0.2,
    }
    network, graph = (
        TransferLearning(x)
        .fine_tune_configuration(**common)
        .add_layer("out", nn.OutputLayer(n_out=4, bias_init=0.1, **own), "rows")
        .set_outputs("out")
        .build()
        for x in (base, base.to_samediff())
    )
    batches = [(rng.random((7, 6)), CLASSES) for _ in range(3)]
    for rate in None, 0.002:
        dl4py.save(graph, tmp_path / "m.fb")
        graph = dl4py.load(tmp_path / "m.fb")
        for model in (network, graph) if rate else ():
            model.set_learning_rate(rate)
        scores = [x.fit(batches, progress=False).scores for x in (network, graph)]
        np.testing.assert_allclose(*scores, rtol=1e-12)
        for name, expected in network.param_table().items():
            np.testing.assert_allclose(graph[name].eval(), expected, rtol=1e-10, err_msg=name)
    settings = {"updater": Sgd(0.5), "bias_updater": Sgd(0.1)}
    again = TransferLearning(graph).fine_tune_configuration(**settings).build()
    assert [again.get_learning_rate(x) for x in ("out_W", "out_b", "rows_b")] == [0.5, 0.1, 0.1]


def test_updaters_of_several_kinds_step_as_in_torch_and_java_is_warned(tmp_path):
    sd, x = dl4py.SameDiff(), X[:, :, 0, 0]
    sd.mmul(sd.placeholder("x", (None, 3)), sd.var("w", rng.random((3, 5), "float32")), name="rows")
    head = nn.OutputLayer(n_out=4, has_bias=False, updater=Adam(0.05, epsilon=1e-12))
    transfer = TransferLearning(sd).fine_tune_configuration(updater=Sgd(0.1))
    tuned = transfer.add_layer("out", head, "rows").set_outputs("out").build()
    w, v = (torch.tensor(tuned[name].eval(), requires_grad=True) for name in ("w", "out_W"))
    optimizers = torch.optim.SGD([w], 0.1), torch.optim.Adam([v], 0.05, eps=1e-12)
    for _ in range(3):
        loss = torch.nn.functional.cross_entropy(torch.tensor(x) @ w @ v, torch.tensor(CLASSES))
        w.grad, v.grad = torch.autograd.grad(loss, [w, v])
        for optimizer in optimizers:
            optimizer.step()
        assert tuned.fit([(x, CLASSES)], progress=False).scores == pytest.approx(
            [loss.item()], 1e-5
        )
        with pytest.warns(dl4py.PortabilityWarning, match="without their updater"):
            dl4py.save(tuned, tmp_path / "m.fb")
        tuned = dl4py.load(tmp_path / "m.fb")
    with pytest.raises(UnsupportedError, match="without their updater"):
        dl4py.save(tuned, tmp_path / "m.fb", strict=True)


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_new_penalty_ends_the_old_ones(as_graph):
    layer = nn.OutputLayer(name="out", n_in=6, n_out=4, has_bias=False)
    model = nn.MultiLayerNetwork([layer], updater=Sgd(0.1), l1=0.3, weight_decay=0.2)
    w, x = torch.tensor(model.param_table()["out_W"], requires_grad=True), X[:, :, 0, :2]
    transfer = TransferLearning(model.to_samediff() if as_graph else model)
    tuned, x = transfer.fine_tune_configuration(l2=0.5).build(), x.reshape(7, 6)
    tuned.fit([(x, CLASSES)], progress=False)
    torch.nn.functional.cross_entropy(torch.tensor(x) @ w, torch.tensor(CLASSES)).backward()
    torch.optim.SGD([w], 0.1, weight_decay=0.5).step()
    np.testing.assert_allclose(tuned.output(x), (torch.tensor(x) @ w).softmax(1).detach(), 1e-5)


def test_a_layer_can_take_the_place_of_a_tensor(source):
    transfer = TransferLearning(source).remove_vertex_keep_connections("logits")
    with pytest.raises(ConfigurationError, match="output 'probs' was cut off"):
        transfer.build()
    tuned = transfer.add_layer(
        "logits", nn.DenseLayer(n_out=2, activation="identity"), "rows"
    ).build()
    logits = source["rows"].eval({"x": X}) @ tuned["logits_W"].eval()
    np.testing.assert_allclose(tuned.output(X), torch.tensor(logits / 2).softmax(1), atol=1e-6)


def test_a_declared_sequence_is_pooled_under_its_mask(tmp_path):
    inputs = dict.fromkeys(["ids", "mask"], ("int64", [None, None]))
    table = rng.random((9, 5))
    path = onnx_model(
        tmp_path / "m.onnx", [("Gather", "table ids", "h")], inputs, ["h"], {"table": table}
    )
    transfer = TransferLearning(dl4py.load(path))
    transfer.add_layer("pool", nn.GlobalPoolingLayer(pooling_type="avg"), "h")
    transfer.add_layer("out", nn.OutputLayer(n_out=2), "pool").set_outputs("out")
    with pytest.raises(ConfigurationError, match=r"'h': it is float32\[\?, \?, 5\].*declare\('h'"):
        transfer.build()
    with pytest.raises(ShapeError, match=r"expected the shape \[\?, 4, \?\]|\[\?, \?, 4\]"):
        transfer.declare("h", nn.InputType.recurrent(4, format="NWC")).build()
    tuned = transfer.declare("h", nn.InputType.recurrent(5, format="NWC"), mask="mask").build()
    feeds = {"ids": [[1, 2, 3], [4, 5, 6]], "mask": [[1, 1, 0], [1, 1, 1]]}
    expected = [table[1:3].mean(0), table[4:7].mean(0)]
    np.testing.assert_allclose(tuned["pool"].eval(feeds), expected, rtol=1e-6)
    scores = tuned.fit(feeds, [0, 1], epochs=2, progress=False).scores
    assert scores[1] < scores[0]


def test_what_a_graph_cannot_do_is_refused(source):
    with pytest.raises(UnsupportedError, match="tbptt_length"):
        with_head(source, tbptt_length=3).build()
    with pytest.raises(ConfigurationError, match="no layers to count"):
        TransferLearning(source).remove_output_layer()
    with pytest.raises(ConfigurationError, match="'rows' is taken"):
        TransferLearning(source).add_layer("rows", nn.DenseLayer(n_out=3), "maps")
    with pytest.raises(ConfigurationError, match="Did you mean 'rows'"):
        TransferLearning(source).add_layer("out", nn.OutputLayer(n_out=3), "row").build()


@pytest.mark.parametrize("batch", [1, 3])
def test_a_pinned_batch_size_is_freed(batch, tmp_path):
    path = onnx_cnn(tmp_path / "pinned.onnx", batch)
    with pytest.raises(ShapeError, match="input_shapes"):
        dl4py.load(path).output(X)
    freed = dl4py.load(path, input_shapes={"x": (None, 3, 10, 8)})
    [expected] = run_onnx(onnx_cnn(tmp_path / "free.onnx"), {"x": X})
    np.testing.assert_allclose(freed.output(X), expected, atol=1e-6)
    assert steps(with_head(freed).build()) == steps(
        with_head(dl4py.load(tmp_path / "free.onnx")).build()
    )


def test_the_batch_is_followed_through_merged_and_moved_axes(tmp_path):
    nodes = [
        ("Transpose", "x", "time_first", {"perm": [1, 0, 2]}),
        ("Reshape", "time_first heads", "split"),
        ("Softmax", "split", "weights"),
        ("Reshape", "weights back", "joined"),
        ("Transpose", "joined", "batch_first", {"perm": [1, 0, 2]}),
        ("Reshape", "batch_first flat", "rows"),
        ("Reshape", "rows whole", "y"),
    ]
    arrays = {"heads": [5, 2, 3], "back": [5, 1, 6], "flat": [5, 6], "whole": [1, -1, 6]}
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [1, 5, 6])}, ["y"], arrays)
    x = rng.random((4, 5, 6), "float32")
    expected = np.concatenate([run_onnx(path, {"x": row[None]})[0] for row in x])
    np.testing.assert_allclose(
        dl4py.load(path, input_shapes={"x": (None, 5, 6)}).output(x), expected, rtol=1e-6
    )


def test_a_model_whose_examples_would_mix_is_refused(tmp_path):
    nodes = [("ReduceMean", "x", "mean"), ("Sub", "x mean", "y")]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [1, 3])}, ["y"], {})
    with pytest.raises(UnsupportedError, match="in 'y', the examples of a larger batch"):
        dl4py.load(path, input_shapes={"x": (None, 3)})
    with pytest.raises(ConfigurationError, match="no input 'mean'"):
        dl4py.load(path, input_shapes={"mean": (None, 3)})


def test_a_freed_batch_does_not_swallow_a_larger_input(tmp_path):
    nodes, arrays = [("Reshape", "x shape", "y")], {"shape": [1, 6]}
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [1, 2, 3])}, ["y"], arrays)
    with pytest.raises(ShapeError):
        dl4py.load(path, input_shapes={"x": (None, None, 3)}).output(np.ones((2, 4, 3)))
    with pytest.raises(ConfigurationError, match="name: shape"):
        dl4py.load(path, input_shapes=(None, 2, 3))


def test_an_imported_classifier_is_evaluated_without_a_loss(source):
    labels = source.output(X).argmax(1)
    labels[0] = (labels[0] + 1) % 5
    assert source.evaluate(X, labels).accuracy == pytest.approx(6 / 7)
    source.set_outputs("logits")
    assert source.evaluate(X, np.eye(5)[labels]).accuracy == pytest.approx(6 / 7)
    error = source.evaluate(X, numbers := rng.random((7, 5))).mean_absolute_error()
    assert error == pytest.approx(np.abs(source.output(X) - numbers).mean())
    with pytest.raises(ConfigurationError, match="TransferLearning"):
        steps(source)


def test_freezing_finds_an_unfused_batch_norm_and_spares_a_layer_norm(tmp_path):
    arrays = {
        name: rng.uniform(1, 2, 3) for name in ("gamma", "beta", "mean", "variance", "a", "b")
    }
    nodes = [
        ("MatMul", "x w", "h"),
        ("Sqrt", "variance", "deviation"),
        ("Div", "gamma deviation", "scale"),
        ("Mul", "mean scale", "offset"),
        ("Sub", "beta offset", "shift"),
        ("Mul", "h scale", "scaled"),
        ("Add", "scaled shift", "normal"),
        ("LayerNormalization", "normal a b", "batchnorm"),
    ]
    inputs, arrays["w"] = {"x": ("float32", [2, 3])}, rng.random((3, 3))
    path = onnx_model(tmp_path / "m.onnx", nodes, inputs, ["batchnorm"], arrays)
    transfer = TransferLearning(dl4py.load(path)).fine_tune_configuration(freeze_batch_norm=True)
    assert trainable(transfer.build()) == {"w", "a", "b"}


def test_a_network_takes_other_input_sizes_where_its_parameters_allow(tmp_path):
    layers = [
        nn.ConvolutionLayer(n_out=4, kernel_size=3),
        nn.GlobalPoolingLayer(),
        nn.OutputLayer(n_out=2),
    ]
    small, large = (
        nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(h, 8, 3))
        for h in (5, 10)
    )
    dl4py.save(small, tmp_path / "m.zip")
    resized = dl4py.load(tmp_path / "m.zip", input_shapes={"input": (None, 3, 10, 8)})
    np.testing.assert_array_equal(resized.output(X), large.output(X))


def test_an_imported_multi_label_sigmoid_is_not_evaluated_as_one_choice(tmp_path):
    nodes, inputs = [("MatMul", "x w", "z"), ("Sigmoid", "z", "p")], {"x": ("float32", [None, 4])}
    sd = dl4py.load(onnx_model(tmp_path / "m.onnx", nodes, inputs, ["p"], {"w": np.ones((4, 3))}))
    sd.loss.log_loss(sd.placeholder("y", (None, 3)), sd["p"])
    sd.training_config = dl4py.train.TrainingConfig(updater=Sgd(), features="x", labels="y")
    assert sd.evaluate(np.ones((2, 4)), [[1, 1, 0], [0, 1, 1]]).accuracy == 4 / 6


def test_replacing_a_layer_keeps_the_weights_of_one_with_a_similar_name(tmp_path):
    nodes = [("MatMul", "x dense/kernel", "dense"), ("MatMul", "dense dense_1/kernel", "y")]
    arrays = {"dense/kernel": rng.random((3, 4)), "dense_1/kernel": rng.random((4, 2))}
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [None, 3])}, ["y"], arrays)
    transfer = TransferLearning(dl4py.load(path)).remove_vertex_keep_connections("dense")
    tuned = transfer.add_layer("dense", nn.DenseLayer(n_out=4, activation="identity"), "x").build()
    assert trainable(tuned) == {"dense_W", "dense_b", "dense_1/kernel"}
    x = rng.random((5, 3), "float32")
    expected = x @ tuned["dense_W"].eval() @ arrays["dense_1/kernel"]
    np.testing.assert_allclose(tuned.output(x), expected, atol=1e-6)


def test_class_names_go_with_the_head_although_the_output_stays(source):
    source.class_names = "abcde"
    assert TransferLearning(source).build().class_names == [*"abcde"]
    transfer = TransferLearning(source).remove_vertex_keep_connections("logits")
    assert transfer.add_layer("logits", nn.DenseLayer(n_out=2), "rows").build().class_names is None


def test_freezing_and_unfreezing_by_scope(tmp_path):
    layers = [f"encoder.layer.{i}" for i in (1, 3, 30)]
    arrays = {f"{x}.{key}.weight": rng.random((4, 4)) for x in layers for key in ("up", "down")}
    nodes = [("Gather", "embeddings.table ids", "h0")]
    nodes += [("MatMul", f"h{i} {name}", f"h{i + 1}") for i, name in enumerate(arrays)]
    nodes += [("Transpose", "embeddings.table", "tied"), ("MatMul", "h6 tied", "y")]
    weights, arrays["embeddings.table"] = [*arrays], rng.random((9, 4))
    path = onnx_model(tmp_path / "m.onnx", nodes, {"ids": ("int64", [None])}, ["y"], arrays)
    source = dl4py.load(path)

    frozen = TransferLearning(source).set_feature_extractor("encoder.layer.3").build()
    assert trainable(frozen) == {*weights[4:]}
    assert trainable(TransferLearning(source).set_feature_extractor("embeddings").build()) == {
        *weights
    }
    transfer = TransferLearning(source).set_feature_extractor("y").unfreeze("encoder.layer.3")
    assert trainable(transfer.build()) == {*weights[2:], "embeddings.table"}
    with pytest.raises(ConfigurationError, match=r"no tensor or scope 'encoder\.layer\.4'"):
        transfer.unfreeze("encoder.layer.4")


def test_a_rate_that_was_set_outlasts_a_file_and_a_rebuild(source, tmp_path):
    tuned = with_head(source, updater=Sgd(0.1), bias_updater=Sgd(0.5)).build()
    assert TransferLearning(tuned).build().get_learning_rate("out_b") == 0.5
    tuned.set_learning_rate(1e-4)
    dl4py.save(tuned, tmp_path / "m.fb")
    for model in tuned, dl4py.load(tmp_path / "m.fb"):
        assert TransferLearning(model).build().get_learning_rate("out_b") == 1e-4


def test_a_graph_without_a_loss_keeps_its_settings_for_a_later_head(source, tmp_path):
    settings = {"updater": Adam(0.3), "bias_updater": Adam(0.2), "max_grad_norm": 0.5}
    body = TransferLearning(source).fine_tune_configuration(**settings).build()
    dl4py.save(body, tmp_path / "m.fb")
    body = TransferLearning(dl4py.load(tmp_path / "m.fb")).build()
    assert body.evaluate(X, CLASSES).accuracy == source.evaluate(X, CLASSES).accuracy
    with pytest.raises(ConfigurationError, match="has no loss"):
        steps(body)
    transfer = TransferLearning(body).add_layer("out", nn.OutputLayer(n_out=4), "rows")
    config = (tuned := transfer.set_outputs("out").build()).training_config
    assert (config.updater, config.max_grad_norm) == (Adam(0.3), 0.5)
    assert tuned.get_learning_rate("out_b") == 0.2
    steps(tuned)
