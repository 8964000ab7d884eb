"""Files that PyTorch exported in training mode, beside the modules that they came from."""

import warnings

import numpy as np
import pytest
import torch
from support.onnx_text import floats, loaded, parsed, runtime_outputs, saved

import dl4py
from dl4py import TransferLearning, UnsupportedError
from dl4py.data import DataSet
from dl4py.nn.statistics import refresh_statistics
from dl4py.train import Sgd, TrainingConfig

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")

RATE = 0.01
X = floats(6, 2, 5, 4) * 2 + 1


def layers():
    nn = torch.nn
    twice = nn.BatchNorm2d(3, momentum=0.3)
    return [
        nn.Conv2d(2, 3, 2, bias=False),
        twice,
        nn.Tanh(),
        twice,
        nn.Tanh(),
        nn.BatchNorm2d(3, affine=False, eps=1e-2),
        nn.Flatten(),
        nn.Linear(36, 4, bias=False),
        nn.BatchNorm1d(4, momentum=0.5),
    ]


@pytest.fixture
def module():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return torch.nn.Sequential(*layers())


def exported(module, path, opset=17, free_batch=True, **options):
    with warnings.catch_warnings(action="ignore"):  # only the deprecated exporter has this mode
        torch.onnx.export(
            module.train(),
            (torch.from_numpy(X),),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}} if free_batch else None,
            opset_version=opset,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            dynamo=False,
            **options,
        )
    return path


def with_loss(sd):
    error = sd["y"] - sd.placeholder("target")
    sd.set_loss_variables(error * error)
    sd.training_config = TrainingConfig(updater=Sgd(RATE), features=["x"], labels=["target"])
    return sd


def batches(*sizes):
    rng = np.random.default_rng(sizes)
    shapes = ([(size, *X.shape[1:]), (size, 4)] for size in sizes)
    return [tuple(rng.normal(1, 2, shape).astype("float32") for shape in pair) for pair in shapes]


def step(module, x, target):
    loss = (module.train()(torch.from_numpy(x)) - torch.from_numpy(target)).square().sum()
    optimizer = torch.optim.SGD(module.parameters(), RATE)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def predicted(module, x):
    return module.eval()(torch.from_numpy(x)).detach().numpy()


def assert_close(found, expected, name=""):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=name)


def assert_trains_alike(sd, module, data):
    state = dict([*module.named_parameters(), *module.named_buffers()])
    for x, target in data:
        assert_close(sd.fit([(x, target)], progress=False).scores, [step(module, x, target)])
        for name, expected in state.items():
            if not name.endswith("num_batches_tracked"):
                assert_close(sd[name].eval(), expected.detach(), name)
        assert_close(sd.output(X), predicted(module, X))


@pytest.mark.parametrize(
    "options",
    [{"opset": 9}, {"opset": 13}, {"opset": 14}, {}, {"keep_initializers_as_inputs": True}],
    ids=str,
)
def test_it_trains_and_predicts_as_pytorch_does(module, options, tmp_path):
    sd = with_loss(dl4py.load(exported(module, tmp_path / "m.onnx", **options)))
    assert_close(sd.output(X[:1]), predicted(module, X[:1]))
    assert_trains_alike(sd, module, batches(7, 4, *[6] * 13))  # long enough to be replayed


def test_saved_files_predict_with_the_running_statistics(module, tmp_path):
    sd = with_loss(dl4py.load(exported(module, tmp_path / "m.onnx")))
    assert_trains_alike(sd, module, batches(5, 6))
    dl4py.save(sd, tmp_path / "saved.onnx", strict=True)
    dl4py.save(sd, tmp_path / "saved.fb")
    again = dl4py.load(tmp_path / "saved.fb")
    for x in X, X[:1]:
        assert_close(runtime_outputs(tmp_path / "saved.onnx", {"x": x})["y"], predicted(module, x))
        assert_close(again.output(x), predicted(module, x))
    assert_trains_alike(again, module, batches(6, 5))


def test_a_pinned_batch_size_can_be_freed(module, tmp_path):
    path = exported(module, tmp_path / "m.onnx", free_batch=False)
    sd = dl4py.load(path, input_shapes={"x": (None, *X.shape[1:])})
    assert_trains_alike(with_loss(sd), module, batches(4, 9))


@pytest.mark.parametrize("opset", [11, 17])
def test_without_running_statistics_both_modes_use_the_batch(opset, tmp_path):
    module = torch.nn.BatchNorm2d(2, track_running_stats=False)
    sd = dl4py.load(exported(module, tmp_path / "m.onnx", opset, free_batch=False))
    assert_close(sd.output(X), predicted(module, X))


@pytest.mark.parametrize(
    ("edit", "fixed"),
    [
        (lambda transfer: transfer, []),
        (lambda transfer: transfer.set_feature_extractor("/6/Flatten_output_0"), [0, 1, 5]),
        (lambda transfer: transfer.fine_tune_configuration(freeze_batch_norm=True), [1, 5, 8]),
    ],
    ids=["nothing", "feature extractor", "batch norms"],
)
def test_what_is_frozen_keeps_its_statistics(module, edit, fixed, tmp_path):
    source = with_loss(dl4py.load(exported(module, tmp_path / "m.onnx")))
    sd = edit(TransferLearning(source)).build()
    for position in fixed:
        module[position].eval().requires_grad_(False).train = lambda mode: None
    assert_trains_alike(sd, module, batches(5, 6, 7))


@pytest.mark.parametrize("opset", [9, 11, 12, 17])
def test_dropout_is_on_only_in_training(opset, tmp_path):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(0.25))
    sd, x = dl4py.load(exported(module, tmp_path / "m.onnx", opset)), floats(100, *X.shape[1:])
    rows = predicted(module, x)
    np.testing.assert_array_equal(sd.output(x), rows)
    dl4py.save(sd, tmp_path / "saved.onnx")
    np.testing.assert_array_equal(runtime_outputs(tmp_path / "saved.onnx", {"x": x})["y"], rows)
    sd.set_loss_variables("y")
    for factors in sd.output(x, train=True) / rows, sd.calculate_gradients({"x": x}, "x")["x"]:
        assert (factors == 0).mean() == pytest.approx(0.25, abs=0.03)
        assert_close(factors[factors != 0], 1 / 0.75)


def test_statistics_that_an_optimiser_merged_with_weights_come_apart(tmp_path):
    text = """
    g (float[n, 4] x) => (float[n, 4] y)
    <float[4] scale = {1, 1, 1, 1}, float[4] shift = {0, 0, 0, 0}> {
        variance = Identity(scale)
        y, m, v = BatchNormalization<training_mode = 1>(x, scale, shift, shift, variance)
    }"""
    sd, module = with_loss(loaded(text, tmp_path)), torch.nn.BatchNorm1d(4)
    for seed in range(3):
        x, target = floats(5 + seed, 4) + 2, floats(4, 5 + seed).T
        sd.fit([(x, target)], progress=False)
        step(module, x, target)
    assert_close(sd.output(x), predicted(module, x))


def test_statistics_that_are_fed_give_the_standards_result(tmp_path):
    text = """
    g (float[n, 4] x, float[4] mean, float[4] variance) => (float[n, 4] y, float[4] m, float[4] v)
    <float[4] ones = {1, 1, 1, 1}> {
        y, m, v = BatchNormalization<training_mode = 1>(x, ones, ones, mean, variance)
    }"""
    path = saved(parsed(text), tmp_path)
    feeds = {"x": floats(5, 4), "mean": floats(4), "variance": floats(4) ** 2}
    found = dl4py.load(path).output(feeds)
    for name, expected in runtime_outputs(path, feeds).items():
        assert_close(found[name], expected, name)


def test_statistics_that_a_branch_would_have_to_update_are_refused(tmp_path):
    text = """
    g (float[n, 2] x, bool go) => (float[n, 2] y) <float[2] s = {1, 1}> {
        y = If(go) <
            then_branch = p () => (float[n, 2] a) {
                a, m, v = BatchNormalization<training_mode = 1>(x, s, s, s, s)
            },
            else_branch = q () => (float[n, 2] b) { b = Relu(x) }
        >
    }"""
    with pytest.raises(UnsupportedError, match="in training mode inside a loop or a branch"):
        loaded(text, tmp_path)


def test_its_statistics_are_measured_anew_as_pytorch_does(module, tmp_path):
    del module[3]  # PyTorch would average the two calls of one norm
    sd, batches = dl4py.load(exported(module, tmp_path / "m.onnx")), [X, X[:4] * 3]
    refresh_statistics(sd, [DataSet(x, None) for x in batches])
    torch.optim.swa_utils.update_bn(map(torch.from_numpy, batches), module)
    expected = module.eval()(torch.from_numpy(X)).detach()
    np.testing.assert_allclose(sd.output(X), expected, atol=1e-4)
