"""Each training control, on a network and on graphs, step for step beside PyTorch."""

import copy
import warnings
from collections import OrderedDict

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dl4py
from dl4py import nn
from dl4py.train import Adam, NoOp, Sgd, TrainingConfig
from dl4py.train.parameters import Parameter, depths

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(22, 4)), RNG.integers(3, size=22)
BATCHES = [(X[a:b], Y[a:b]) for a, b in [(0, 8), (8, 11), (11, 16), (16, 22)]]
SIZES = {"stem": (4, 5), "blocks.0.fc": (5, 6), "blocks.1.fc": (6, 5), "head": (5, 3)}
WEIGHTS = {name: (RNG.normal(size=size), RNG.normal(size=size[1])) for name, size in SIZES.items()}


def network():
    *body, head = SIZES
    layers = [nn.DenseLayer(name=x, n_out=SIZES[x][1], activation="tanh") for x in body]
    layers.append(nn.OutputLayer(name=head, n_out=3))
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(4), dtype="float64")
    for name, (w, b) in WEIGHTS.items():
        net.set_param(f"{name}_W", w)
        net.set_param(f"{name}_b", b)
    return net


def by_hand(loss):
    sd = dl4py.SameDiff()
    x, y = sd.placeholder("x", (None, 4), "float64"), sd.placeholder("y", (None, 3), "float64")
    for name, (w, b) in WEIGHTS.items():
        x = x @ sd.var(f"{name}/W", w) + sd.var(f"{name}/b", b)
        x = x if name == "head" else sd.math.tanh(x)
    sd.set_outputs(sd.nn.softmax(x))
    sd.set_loss_variables(loss(sd, y, x))
    sd.training_config = TrainingConfig(updater=Sgd(), features=["x"], labels=["y"])
    return sd


MODELS = {
    "network": network,
    "its graph": lambda: network().to_samediff(),
    "loss op": lambda: by_hand(lambda sd, y, z: sd.loss.softmax_cross_entropy(y, z)),
    "own loss": lambda: by_hand(
        lambda sd, y, z: -sd.mean(sd.sum(y * sd.math.log(sd.nn.softmax(z)), 1))
    ),
}
each_model = pytest.mark.parametrize("kind", MODELS)


def tuned(kind, **settings):
    return dl4py.TransferLearning(MODELS[kind]()).fine_tune_configuration(**settings).build()


def reloaded(model, folder):
    path = folder / ("model.fb" if isinstance(model, dl4py.SameDiff) else "model.zip")
    with warnings.catch_warnings(action="ignore", category=dl4py.PortabilityWarning):
        dl4py.save(model, path)
    return dl4py.load(path)


def reference():
    layers = OrderedDict()
    for name, (w, b) in WEIGHTS.items():
        layer = layers[name.replace(".", "_")] = torch.nn.Linear(*w.shape, dtype=torch.float64)
        layer.weight.data, layer.bias.data = torch.tensor(w.T), torch.tensor(b)
        layers[f"{name.replace('.', '_')}_tanh"] = torch.nn.Tanh()
    return torch.nn.Sequential(layers)[:-1]


def train(module, optimizer, batches=BATCHES, weights=(1, 1, 1), before_step=None, after=None):
    for x, y in batches:
        optimizer.zero_grad()
        terms = F.cross_entropy(module(torch.tensor(x)), torch.tensor(y), reduction="none")
        (terms * torch.tensor(weights)[y]).mean().backward()
        if before_step:
            before_step()
        optimizer.step()
        if after:
            after()


def assert_same(model, module):
    expected = module(torch.tensor(X)).softmax(-1).detach()
    np.testing.assert_allclose(model.output(X), expected, rtol=1e-6)


def fit_across_a_file(model, folder, **options):
    model.fit(BATCHES[:2], progress=False, **options)
    (model := reloaded(model, folder)).fit(BATCHES[2:], progress=False, **options)
    return model


@each_model
def test_max_grad_norm(kind, tmp_path):
    model, module = tuned(kind, updater=Sgd(0.5), max_grad_norm=0.3), reference()
    clip = lambda: torch.nn.utils.clip_grad_norm_(module.parameters(), 0.3)  # noqa: E731
    train(module, torch.optim.SGD(module.parameters(), 0.5), before_step=clip)
    assert_same(fit_across_a_file(model, tmp_path), module)


@each_model
def test_class_weights(kind):
    model, module = tuned(kind, updater=Sgd(0.5)), reference()
    model.fit(BATCHES, class_weights=[0, 2, 0.5], progress=False)
    train(module, torch.optim.SGD(module.parameters(), 0.5), weights=(0, 2, 0.5))
    assert_same(model, module)


@each_model
def test_accumulation_of_unequal_batches_with_the_other_controls(kind):
    model, module = tuned(kind, updater=Sgd(0.5), max_grad_norm=0.4), reference()
    options = {"gradient_accumulation": 3, "class_weights": [1, 2, 3]}
    history = model.fit(BATCHES, epochs=2, progress=False, **options)
    clip = lambda: torch.nn.utils.clip_grad_norm_(module.parameters(), 0.4)  # noqa: E731
    joined = [(X[:16], Y[:16]), (X[16:], Y[16:])] * 2
    train(module, torch.optim.SGD(module.parameters(), 0.5), joined, (1.0, 2, 3), clip)
    assert (model.iteration_count, model.epoch_count, len(history.scores)) == (4, 2, 4)
    assert_same(model, module)


@each_model
def test_accumulation_gives_the_updates_and_scores_of_the_larger_batch(kind):
    small, large = (tuned(kind, updater=Adam(0.01)) for _ in range(2))
    found = small.fit(X, Y, epochs=2, batch_size=4, gradient_accumulation=2, progress=False)
    expected = large.fit(X, Y, epochs=2, batch_size=8, progress=False)
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-9)
    np.testing.assert_allclose(small.output(X), large.output(X), rtol=1e-7)


def test_accumulation_takes_a_source_that_refills_its_arrays():
    def refilling():
        x, y = np.empty((2, 4)), np.empty(2, int)
        for start in range(0, 8, 2):
            x[:], y[:] = X[start : start + 2], Y[start : start + 2]
            yield x, y

    model, twin = tuned("network", updater=Sgd(0.5)), tuned("network", updater=Sgd(0.5))
    model.fit(refilling(), gradient_accumulation=4, progress=False)
    twin.fit([(X[:8], Y[:8])], progress=False)
    np.testing.assert_allclose(model.params(), twin.params(), rtol=1e-12)


def test_each_accumulated_batch_moves_the_running_statistics():
    layers = [nn.BatchNormalization(n_in=4, name="norm", unbiased_variance=True, use_log_std=False)]
    net = nn.MultiLayerNetwork([*layers, nn.OutputLayer(n_out=3)], dtype="float64")
    net.fit(BATCHES, gradient_accumulation=4, progress=False)
    norm = torch.nn.BatchNorm1d(4, dtype=torch.float64)
    for x, _ in BATCHES:
        norm(torch.tensor(x))
    np.testing.assert_allclose(net.param_table()["norm_mean"], norm.running_mean)
    np.testing.assert_allclose(net.param_table()["norm_var"], norm.running_var, rtol=1e-6)


def test_each_accumulated_batch_has_dropout_of_its_own():
    layer = nn.OutputLayer(n_in=400, n_out=2, dropout=nn.Dropout(rate=0.5), name="out")
    net = nn.MultiLayerNetwork([layer], weight_init="zero")
    net.fit([(np.ones((1, 400)), [0])] * 2, gradient_accumulation=2, progress=False)
    assert 0.65 < net.param_table()["out_W"].any(axis=1).mean() < 0.85


@each_model
def test_adamw_that_spares_biases_and_a_scope_with_rates_that_fall_by_depth(kind, tmp_path):
    updater = Adam(0.05, epsilon=0, decoupled_decay=0.3)
    settings = {"no_decay": ["bias", "norm", "blocks.0"], "layer_decay": 0.5}
    model, module = tuned(kind, updater=updater, **settings), reference()
    groups = [
        {"params": [x], "lr": 0.05 * 0.5**depth, "weight_decay": 0.3 * decays}
        for depth, layer in zip([3, 2, 1, 0], module[::2], strict=True)
        for x, decays in [(layer.weight, depth != 2), (layer.bias, False)]
    ]
    train(module, torch.optim.AdamW(groups, eps=0))
    assert_same(model := fit_across_a_file(model, tmp_path), module)
    assert model.get_learning_rate("blocks.1") == pytest.approx(0.025)


@each_model
def test_a_rate_for_a_scope(kind, tmp_path):
    (model := tuned(kind, updater=Sgd(0.5))).set_learning_rate(0.1, "blocks")
    module = reference()
    rates = zip(module[::2], [0.5, 0.1, 0.1, 0.5], strict=True)
    train(module, torch.optim.SGD([{"params": x.parameters(), "lr": lr} for x, lr in rates]))
    assert_same(fit_across_a_file(model, tmp_path), module)


@each_model
def test_gradient_normalization_and_constraints(kind, tmp_path):
    settings = {
        "gradient_normalization": "clip_l2_per_layer",
        "gradient_normalization_threshold": 0.2,
        "constraints": nn.NonNegativeConstraint(params="biases"),
    }
    model, module = tuned(kind, updater=Sgd(0.5), **settings), reference()

    def clip():
        for layer in module[::2]:
            norm = torch.cat([x.grad.ravel() for x in layer.parameters()]).norm()
            for x in layer.parameters():
                x.grad *= min(1, 0.2 / norm)

    def constrain():
        for layer in module[::2]:
            layer.bias.data.clamp_(min=0)

    train(module, torch.optim.SGD(module.parameters(), 0.5), before_step=clip, after=constrain)
    assert_same(fit_across_a_file(model, tmp_path), module)


@each_model
def test_controls_outlast_a_copy_and_another_transfer_and_can_be_ended(kind):
    model = copy.deepcopy(tuned(kind, updater=Sgd(1.0), layer_decay=0.5))
    assert dl4py.TransferLearning(model).build().get_learning_rate("stem") == 0.125
    ended = dl4py.TransferLearning(model).fine_tune_configuration(layer_decay=1).build()
    assert ended.get_learning_rate("stem") == 1


@each_model
def test_dl4j_lacks_them_so_strict_refuses(kind, tmp_path):
    model = tuned(kind, max_grad_norm=1.0)
    path = tmp_path / ("model.zip" if kind == "network" else "model.fb")
    with pytest.raises(dl4py.UnsupportedError, match="without max_grad_norm"):
        dl4py.save(model, path, strict=True)


@each_model
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"no_decay": ["biases"]}, "'biases'. Did you mean 'bias'"),
        ({"max_grad_norm": 0}, "max_grad_norm must be above 0"),
        ({"layer_decay": -1}, "layer_decay is a number"),
    ],
)
def test_mistakes_are_refused_before_training(kind, settings, message):
    with pytest.raises(dl4py.ConfigurationError, match=message):
        tuned(kind, **settings)


@pytest.mark.parametrize(
    "loss",
    [
        lambda sd, y, a: sd.math.sqrt(sd.mean(sd.math.square(y - a))),
        lambda sd, y, a: 1 - sd.sum(y * a) / sd.sum(y * y + a * a),
    ],
)
def test_a_root_or_a_ratio_is_no_mean_even_of_single_rows(loss):
    model = by_hand(lambda sd, y, z: loss(sd, y, sd.nn.softmax(z)))
    with pytest.raises(dl4py.UnsupportedError, match="neither a sum nor a mean"):
        model.fit(X, Y, batch_size=1, gradient_accumulation=4, progress=False)


def test_a_loss_that_is_no_sum_of_terms_takes_no_class_weights_or_accumulation():
    def dice(sd, y, z):
        a = sd.nn.softmax(z)
        return 1 - sd.sum(y * a) / (sd.sum(y * y + a * a) + 1)

    with pytest.raises(dl4py.UnsupportedError, match="class weights need a loss"):
        by_hand(dice).fit(BATCHES, class_weights=[1, 2, 3], progress=False)
    with pytest.raises(dl4py.UnsupportedError, match="neither a sum nor a mean"):
        by_hand(dice).fit(BATCHES, gradient_accumulation=2, progress=False)


@pytest.mark.parametrize("format", ["NWC", "NCW"])
def test_class_weights_on_the_steps_of_a_graphs_sequences(format):
    sequences = nn.InputType.recurrent(4, 5, format=format)
    net = nn.MultiLayerNetwork([nn.RnnOutputLayer(n_out=3)], input_type=sequences)
    batch = RNG.normal(size=(6, *sequences.shape)), RNG.integers(3, size=(6, 5))
    found, expected = (
        model.fit([batch] * 2, class_weights=[1, 0, 3], progress=False).scores
        for model in (net.to_samediff(), net)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("scopes", "expected"),
    [
        ("embeddings.word embeddings.norm encoder.layer.0.q encoder.layer.0.fc.1", [1, 1, 0, 0]),
        ("conv1 layer1.0.a layer1.1.a layer2.0.a layer2.0.downsample.0 fc", [4, 3, 2, 1, 1, 0]),
        ("stem blocks.0.0.a blocks.0.1.a between blocks.1.0.a norm head", [4, 3, 2, 2, 1, 0, 0]),
        ("stem_conv block1a_dw block1a_se block2a_dw top_conv", [3, 2, 2, 1, 0]),
        ("dense dense dense_1 dense_2", [2, 2, 1, 0]),
        ("cnn1 cnn2 ffn1 5", [3, 2, 1, 0]),
        ("0.conv 0.norm 1.conv 1.norm 2", [2, 2, 1, 1, 0]),
    ],
)
def test_depths_go_by_blocks(scopes, expected):
    named = enumerate(scopes.split())
    parameters = [Parameter(str(i), "weight", scope, True, False, 2) for i, scope in named]
    assert [*depths(parameters).values()] == expected


def test_a_bias_without_a_scope_has_the_depth_of_its_weight():
    sd = dl4py.SameDiff()
    x = sd.placeholder("x", (None, 4), "float64")
    for i in 1, 2:
        x = x @ sd.var(f"w{i}", np.eye(4)) + sd.var(f"b{i}", np.ones(4))
    assert depths(sd._parameters()) == {"w1": 1, "b1": 1, "w2": 0, "b2": 0}


def test_layer_decay_passes_over_a_layer_without_an_updater():
    layers = [nn.DenseLayer(n_in=4, n_out=4), nn.DenseLayer(n_out=4, updater=NoOp())]
    net = nn.MultiLayerNetwork([*layers, nn.OutputLayer(n_out=3)], updater=Sgd(1.0))
    net = dl4py.TransferLearning(net).fine_tune_configuration(layer_decay=0.5).build()
    assert [net.get_learning_rate(x) for x in net.layers] == [0.25, None, 1]


@pytest.mark.parametrize("kind", ["network", "its graph"])
def test_inherited_no_decay_forgets_a_removed_head_and_a_new_one_is_checked(kind):
    transfer = dl4py.TransferLearning(tuned(kind, no_decay=["head", "stem", "norm"]))
    transfer.remove_vertex_and_connections("head").set_outputs("out")
    transfer.add_layer("out", nn.OutputLayer(n_out=3), "blocks.1.fc")
    assert [*transfer.build()._policy.controls.no_decay] == ["stem", "norm"]
    with pytest.raises(dl4py.ConfigurationError, match="no_decay named 'head'"):
        transfer.fine_tune_configuration(no_decay=["head"]).build()


@pytest.mark.parametrize("selectors", [["stem/W", "stem/b"], ["stem"]])
def test_controls_follow_a_renamed_variable(selectors, tmp_path):
    settings = {"no_decay": selectors, "constraints": nn.NonNegativeConstraint(params=["stem/W"])}
    model, twin = (tuned("loss op", updater=Sgd(0.5), l2=0.1, **settings) for _ in range(2))
    model["stem/W"].rename("w")
    model["stem/b"].rename("b")
    twin.fit(BATCHES, progress=False)
    np.testing.assert_allclose(fit_across_a_file(model, tmp_path).output(X), twin.output(X))


def test_a_constraint_waits_while_its_variable_is_frozen_and_goes_with_it():
    model = tuned("its graph", constraints=nn.NonNegativeConstraint(params=["stem_W", "head_W"]))
    transfer = dl4py.TransferLearning(model).set_feature_extractor("stem").set_outputs("out")
    frozen = transfer.add_layer("out", nn.OutputLayer(n_out=3), "blocks.1.fc").build()
    frozen.fit(BATCHES, progress=False)
    np.testing.assert_array_equal(frozen["stem_W"].eval(), WEIGHTS["stem"][0])
    (thawed := dl4py.TransferLearning(frozen).unfreeze().build()).fit(BATCHES, progress=False)
    assert thawed["stem_W"].eval().min() == 0
