"""freeze_batch_norm and update_batch_norm, beside the same model in PyTorch."""

import warnings

import numpy as np
import pytest
import torch
from support.small_models import onnx_model, run_onnx

import dl4py
from dl4py import ConfigurationError, TransferLearning, nn
from dl4py.data import DataSet
from dl4py.nn.keras.wiring import AsInInference
from dl4py.nn.statistics import refresh_statistics
from dl4py.train import Sgd

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.errors.PortabilityWarning")

RATE = 0.1
rng = np.random.default_rng(0)
X = rng.normal(1, 2, (6, 2, 5, 4)).astype("float32")
BATCHES = [(X[:n] * n / 4, np.arange(n) % 3) for n in (6, 4, 5)]


@pytest.fixture
def module():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = torch.nn.BatchNorm2d(2), torch.nn.Conv2d(2, 3, 2), torch.nn.Tanh()
        module = torch.nn.Sequential(*layers, torch.nn.BatchNorm2d(3), torch.nn.Flatten())
        for norm in module[0], module[3]:
            for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
                torch.nn.init.uniform_(tensor, 0.5, 1.5)
    return module.eval()


def from_onnx(module, folder):
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["rows"], "dynamic_axes": {"x": {0: "n"}}}
        torch.onnx.export(module, (torch.tensor(X),), folder / "m.onnx", dynamo=False, **names)
    return dl4py.load(folder / "m.onnx")


def from_tensorflow(module, folder, fused=True):
    import tensorflow as tf

    def constant(name, axes=None):
        return tf.constant(module.state_dict()[name].numpy().transpose(axes), name=name)

    def norm(x, i):
        keys = "weight", "bias", "running_mean", "running_var"
        vectors = (constant(f"{i}.{key}") for key in keys)
        if not fused:
            scale, shift, mean, variance = vectors
            return tf.nn.batch_normalization(x, mean, variance, shift, scale, 1e-5)
        return tf.compat.v1.nn.fused_batch_norm(x, *vectors, epsilon=1e-5, is_training=False)[0]

    with tf.Graph().as_default() as graph:
        x = tf.transpose(tf.compat.v1.placeholder("float32", (None, 2, 5, 4), "x"), (0, 2, 3, 1))
        x = tf.nn.conv2d(norm(x, 0), constant("1.weight", (2, 3, 1, 0)), 1, "VALID")
        x = norm(tf.tanh(tf.nn.bias_add(x, constant("1.bias"))), 3)
        tf.reshape(tf.transpose(x, (0, 3, 1, 2)), (-1, 36), "rows")
    (folder / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    sd = dl4py.load(folder / "m.pb")
    sd.set_outputs("rows")
    return sd


def unfused(module, folder):
    return from_tensorflow(module, folder, fused=False)


def by_hand(module, folder, fused=True):
    sd, arrays = dl4py.SameDiff(), {k: x.numpy() for k, x in module.state_dict().items()}

    def norm(x, i):
        keys = f"{i}.running_mean", f"{i}.running_var", f"{i}.weight", f"{i}.bias"
        shape = -1 if fused else (-1, 1, 1)
        vectors = (
            (sd.constant if "running" in x else sd.var)(x, arrays[x].reshape(shape)) for x in keys
        )
        if not fused:
            mean, variance, scale, shift = vectors
            return (x - mean) / sd.math.sqrt(variance + 1e-5) * scale + shift
        return sd.nn.batch_norm(x, *vectors, epsilon=1e-5, axis=1)

    kernel = sd.var("1.weight", arrays["1.weight"].transpose(2, 3, 1, 0))
    x = norm(sd.placeholder("x", (None, 2, 5, 4)), 0)
    x = sd.cnn.conv2d(x, kernel, sd.var("1.bias", arrays["1.bias"]), data_format="NCHW")
    sd.reshape(norm(sd.math.tanh(x), 3), [-1, 36], name="rows")
    return sd


def spelled_out(module, folder):
    return by_hand(module, folder, fused=False)


@pytest.fixture(params=[from_onnx, from_tensorflow, unfused, by_hand, spelled_out])
def source(request, module, tmp_path):
    return request.param(module, tmp_path)


def with_head(source, **settings):
    transfer = TransferLearning(source).fine_tune_configuration(updater=Sgd(RATE), **settings)
    return transfer.add_layer("out", nn.OutputLayer(n_out=3), "rows").set_outputs("out")


def twin_of(tuned, module):
    head = torch.nn.Linear(36, 3)
    head.load_state_dict({"weight": torch.tensor(tuned["out_W"].eval().T), "bias": torch.zeros(3)})
    return torch.nn.Sequential(module, head)


def check_steps(tuned, twin):
    optimizer = torch.optim.SGD(twin.parameters(), RATE)
    for x, y in BATCHES:
        loss = torch.nn.functional.cross_entropy(twin(torch.tensor(x)), torch.tensor(y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert tuned.fit([(x, y)], progress=False).scores == pytest.approx([loss.item()], 1e-5)
        for name, expected in twin[0].state_dict().items():
            if expected.ndim == 1:
                np.testing.assert_allclose(
                    tuned[name].eval().ravel(), expected, atol=1e-5, err_msg=name
                )


def test_updating_is_pytorchs_training_mode_and_files_use_the_result(source, module, tmp_path):
    before, tuned = source.output(X), with_head(source, update_batch_norm=True).build()
    check_steps(tuned, twin := twin_of(tuned, module).train())
    dl4py.save(tuned, tmp_path / "tuned.fb")
    check_steps(loaded := dl4py.load(tmp_path / "tuned.fb"), twin)
    dl4py.save(loaded, tmp_path / "tuned.onnx")
    expected = twin.eval()(torch.tensor(X)).softmax(1).detach()
    for found in loaded.output(X), *run_onnx(tmp_path / "tuned.onnx", {"x": X}):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(source.output(X), before)


@pytest.mark.parametrize("when", ["together", "earlier", "later"])
def test_a_frozen_batch_norm_is_not_updated_until_it_is_unfrozen(source, module, when, tmp_path):
    first = with_head(source, update_batch_norm=when != "earlier")
    second = TransferLearning(
        (first if when == "later" else first.set_feature_extractor("0")).build()
    )
    if when == "later":
        second.set_feature_extractor("0")
    tuned = second.fine_tune_configuration(update_batch_norm=True).build()
    twin = twin_of(tuned, module).train()
    module[0].eval().requires_grad_(False)
    check_steps(tuned, twin)
    dl4py.save(tuned, tmp_path / "m.fb")
    thawed = TransferLearning(dl4py.load(tmp_path / "m.fb")).unfreeze().build()
    check_steps(thawed, twin.train().requires_grad_())


def test_unfreezing_brings_a_layers_training_mode_back_in_a_graph_as_in_a_network(tmp_path):
    layers = [
        nn.DenseLayer(n_out=5, activation="tanh", dropout=nn.Dropout(keep=0.5)),
        nn.BatchNormalization(name="norm", decay=0.6),
        nn.OutputLayer(n_out=3),
    ]
    source = nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(40), seed=1)
    rows, models = [(X.reshape(6, 40), np.arange(6) % 3)] * 2, [source, source.to_samediff()]
    for edit in TransferLearning.set_feature_extractor, TransferLearning.unfreeze:
        names = ["norm"] if edit is TransferLearning.set_feature_extractor else []
        network, graph = (edit(TransferLearning(x), *names).build() for x in models)
        dl4py.save(graph, tmp_path / "m.fb", strict=bool(names))
        models = network, dl4py.load(tmp_path / "m.fb")
        np.testing.assert_allclose(*(x.fit(rows, progress=False).scores for x in models), 1e-5)
        for name, expected in network.param_table().items():
            np.testing.assert_allclose(models[1][name].eval(), expected, atol=1e-6, err_msg=name)


def test_statistics_are_measured_anew_as_pytorch_does(source, module):
    tuned = with_head(source, update_batch_norm=True).build()
    refresh_statistics(tuned, [DataSet(x, y) for x, y in BATCHES])
    torch.optim.swa_utils.update_bn([torch.tensor(x) for x, _ in BATCHES], module)
    expected = module(torch.tensor(X)).detach()
    np.testing.assert_allclose(tuned["rows"].eval({"x": X}), expected, atol=1e-5)


def test_a_spelled_out_batch_norm_whose_mean_is_stored_negated_is_refused():
    sd = dl4py.SameDiff()
    scale = sd.math.rsqrt(sd.constant("variance", np.ones(2)) + 1e-5)
    shifted = sd.placeholder("x", (None, 2)) * scale + sd.constant("minus_mean", np.ones(2)) * scale
    shifted.rename("rows")
    with pytest.raises(dl4py.UnsupportedError, match=r"batch norm's mean .* cannot be told"):
        with_head(sd, update_batch_norm=True).build()


@pytest.mark.parametrize("was_updating", [False, True])
def test_freezing_keeps_scale_shift_and_statistics(source, module, was_updating):
    transfer = TransferLearning(with_head(source, update_batch_norm=was_updating).build())
    tuned = transfer.fine_tune_configuration(freeze_batch_norm=True).build()
    for norm in module[0], module[3]:
        norm.requires_grad_(False)
    check_steps(tuned, twin_of(tuned, module))


def test_a_name_makes_no_batch_norm(tmp_path):
    nodes = [("MatMul", "x w", "before_batch_norm"), ("Relu", "before_batch_norm", "rows")]
    inputs, arrays = {"x": ("float32", [None, 3])}, {"w": rng.random((3, 2))}
    imported = dl4py.load(onnx_model(tmp_path / "m.onnx", nodes, inputs, ["rows"], arrays))
    script = "sd.mmul(sd.placeholder('x', (None, 3)), sd.var('w', w), name='rows')"
    exec(compile(script, "try_batch_norm.py", "exec"), {"sd": (sd := dl4py.SameDiff())} | arrays)
    for source in imported, sd:
        assert with_head(source, freeze_batch_norm=True).build()["w"].kind == "variable"
        with pytest.raises(ConfigurationError, match=r"found no batch norm.*fold them"):
            with_head(source, update_batch_norm=True).build()


def test_merged_statistics_come_apart_and_the_files_momentum_holds(tmp_path):
    norms = torch.nn.BatchNorm2d(2, momentum=0.3), torch.nn.BatchNorm2d(2)
    module = torch.nn.Sequential(norms[0], torch.nn.Softplus(), norms[1], torch.nn.Flatten()).eval()
    transfer = with_head(from_onnx(module, tmp_path), update_batch_norm=True)
    tuned = transfer.fine_tune_configuration(updater=Sgd(0)).build()
    tuned.fit([BATCHES[0]], progress=False)
    module.train()(torch.tensor(BATCHES[0][0]))
    expected = module.eval()(torch.tensor(X)).detach()
    np.testing.assert_allclose(tuned["rows"].eval({"x": X}), expected, atol=1e-5)


def test_a_network_updates_batch_norms_that_ran_as_in_inference():
    def network(*layers):
        layers = [*layers, nn.OutputLayer(n_out=3)]
        return nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(5, 4, 2))

    def mean_after_a_step(transfer):
        tuned = transfer.fine_tune_configuration(update_batch_norm=True).build()
        tuned.fit([(X, BATCHES[0][1])], progress=False)
        return tuned.param_table()["0_mean"]

    for norm in nn.BatchNormalization(), AsInInference(nn.BatchNormalization()):
        found = mean_after_a_step(TransferLearning(network(norm)))
        np.testing.assert_allclose(found, 0.1 * X.mean((0, 2, 3)), rtol=1e-5)
        assert not mean_after_a_step(TransferLearning(network(norm)).set_feature_extractor(0)).any()
    with pytest.raises(ConfigurationError, match="found no batch norm"):
        mean_after_a_step(TransferLearning(network()))
    with pytest.raises(ConfigurationError, match="not both"):
        mean_after_a_step(
            TransferLearning(network()).fine_tune_configuration(freeze_batch_norm=True)
        )


def test_a_written_onnx_file_keeps_the_momentum(module, tmp_path):
    module[0].momentum = module[3].momentum = 0.01
    dl4py.save(from_onnx(module, tmp_path), tmp_path / "copy.onnx")
    tuned = with_head(dl4py.load(tmp_path / "copy.onnx"), update_batch_norm=True).build()
    tuned.fit([(X, np.arange(6) % 3)], progress=False)
    module.train()(torch.tensor(X))
    found = [tuned[x.name].eval() for x in tuned._parameters() if x.role == "statistic"]
    expected = [x for x in module.buffers() if x.ndim]
    np.testing.assert_allclose(np.sort(np.hstack(found)), np.sort(np.hstack(expected)), atol=1e-5)
