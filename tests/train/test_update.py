"""The fused update, beside the same update on PyTorch's kernels in float64."""

import weakref

import numpy as np
import pytest
import torch

from dl4py import train
from dl4py.kernels import machine
from dl4py.runtime import Gradients, Variables
from dl4py.train import keras_updaters as keras
from dl4py.train.normalization import MODES, GradientNormalization
from dl4py.train.regularization import Regularization
from dl4py.train.rules import LayerRule, UpdateRule
from dl4py.train.trainer import Trainer
from dl4py.train.update import fused

pytestmark = pytest.mark.skipif(not machine.is_supported(), reason="needs dl4py's own kernels")

SHAPES = {"W": (131, 257), "b": (1, 7), "filter": (4, 3, 2, 2), "one": (), "none": (0, 3)}
STATISTICS = {"mean": (7,), "var": (19,)}
LAYERS = ("W", "b", "mean"), ("filter", "one", "none")
UPDATERS = [
    train.NoOp(),
    train.Sgd(train.ExponentialSchedule(0.1, 0.9)),
    train.Nesterovs(),
    train.AdaGrad(),
    train.RmsProp(0.01),
    train.AdaDelta(),
    train.Adam(0.01),
    train.AMSGrad(0.01),
    train.AdaBelief(0.01),
    train.AdaMax(0.01),
    train.Nadam(0.01),
    keras.Momentum(),
    keras.KerasAdagrad(0.1),
    keras.KerasRmsProp(0.01),
    keras.KerasRmsProp(0.01, momentum=0.5),
    keras.KerasAdadelta(1.0),
    keras.KerasAdamax(0.01),
    keras.KerasNadam(0.01),
]


def trainer(updater, dtype="float32", mode="none", max_grad_norm=None, **rule):
    variables, random = Variables(), np.random.default_rng(0)
    for name, shape in (SHAPES | STATISTICS).items():
        x = random.normal(size=shape)  # kept from zero, where the l1 penalty jumps
        variables.assign(name, np.float32(x + np.sign(x)), dtype)
    variables.rearrange("filter", lambda x: x.contiguous(memory_format=torch.channels_last))
    layers = [LayerRule(names, GradientNormalization(mode, 0.7), ()) for names in LAYERS]
    rules = {x: UpdateRule(updater, layer=layers[x in LAYERS[1]], **rule) for x in SHAPES}
    result = Trainer(variables, {}, 0)
    result.set_rules(rules | {"b": UpdateRule(train.Sgd(0.5), layer=layers[0])}, max_grad_norm)
    return result


def found(seed, dtype=torch.float32):
    """Row-major, unlike the filter. One gradient is broadcast."""
    generator = torch.Generator().manual_seed(seed)
    gradients, updates = (
        {name: torch.randn(shape, generator=generator).to(dtype) for name, shape in part.items()}
        for part in (SHAPES, STATISTICS)
    )
    gradients["b"] = gradients["b"][:, :1].expand(1, 7)
    return Gradients(torch.zeros(()), gradients, updates, {})


def everything(trainer):
    state = [x for parts in trainer.state.updater.values() for x in parts]
    return [x.clone().numpy() for x in (*trainer.variables.values(), *state)]


def assert_same_steps(updater, **settings):
    ours, oracle = trainer(updater, **settings), trainer(updater, "float64", **settings)
    for seed in range(3):
        given = found(seed)
        assert ours.apply(given)
        assert oracle.apply(found(seed, torch.float64))
        torch.testing.assert_close(given, found(seed), rtol=0, atol=0)
    assert isinstance(ours._step._fastest, fused.FusedUpdate)
    for x, expected in zip(everything(ours), everything(oracle), strict=True):
        np.testing.assert_allclose(x, expected, rtol=2e-5, atol=2e-6)


@pytest.fixture
def dry_runs(monkeypatch):
    """Each follows a program that a check has stopped."""
    stops, completes = [], fused._completes
    monkeypatch.setattr(fused, "_completes", lambda x: completes(x) or bool(stops.append(x)))
    return stops


@pytest.mark.parametrize("updater", UPDATERS, ids=lambda x: type(x).__name__)
def test_each_updater_and_only_its_first_step_needs_a_dry_run(updater, dry_runs):
    assert_same_steps(updater)
    assert len(dry_runs) == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "clipping",
    [{}, {"clipnorm": 0.9, "clipvalue": 0.05}, {"global_clipnorm": 1.1, "clipnorm": 0.8}],
    ids=["no more", "by value", "globally"],
)
def test_all_kinds_of_clipping_with_penalties_between_them(mode, clipping):
    assert_same_steps(
        train.Nesterovs(decoupled_decay=0.1, **clipping),
        mode=mode,
        max_grad_norm=1.3,
        regularization=Regularization.of(0.002, 0.003, 0.04),
        ascends=True,
    )


def test_the_penalty_in_the_score():
    ours = trainer(train.Sgd(), regularization=Regularization.of(0.002, 0.003, 0.04))
    for _ in range(2):
        w = np.concatenate([ours.variables[x].double().flatten() for x in SHAPES if x != "b"])
        assert float(ours.penalty()) == pytest.approx(0.002 * abs(w).sum() + 0.043 / 2 * w @ w)
        ours.variables.rearrange("W", lambda x: 2 * x)


def assert_refused(trainer, given):
    before = everything(trainer), trainer.state.clock
    assert not trainer.apply(given)
    np.testing.assert_equal((everything(trainer), trainer.state.clock), before)


@pytest.mark.parametrize("mode", ["none", "clip_element_wise_absolute_value", "clip_l2_per_layer"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["W", "one", "mean", "var"])
def test_a_last_element_that_is_not_finite_changes_nothing(name, value, mode):
    ours, given = trainer(train.Adam(), mode=mode), found(1)
    assert ours.apply(found(0))
    (given.gradients | given.updates)[name].view(-1)[-1] = value
    assert_refused(ours, given)


def test_a_finite_gradient_whose_square_overflows_is_taken():
    ours, given = trainer(train.Sgd(1e-30)), found(0)
    given.gradients["one"].fill_(1e30)
    expected = float(ours.variables["one"]) - 1
    assert ours.apply(found(1)) and ours.apply(given)  # noqa: PT018
    assert float(ours.variables["one"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("updater", "gradient"),
    [
        (train.Sgd(train.MapSchedule({0: 0.1, 2: 1e30})), 1e10),
        (train.RmsProp(rms_decay=0, epsilon=0), 0),
        (train.RmsProp(rms_decay=0, epsilon=1e-50), 0),
        (train.AdaMax(1e10, beta2=0), 0),
    ],
)
def test_a_later_step_that_is_not_finite_changes_nothing(updater, gradient):
    ours, given = trainer(updater), found(2)
    assert all(ours.apply(found(seed)) for seed in range(2))
    given.gradients["W"][-1, -1] = gradient
    assert_refused(ours, given)


def test_a_weight_or_state_that_was_set_is_not_trusted():
    ours = trainer(train.Adam(decoupled_decay=1e4))
    assert all(ours.apply(found(seed)) for seed in range(2))
    ours.variables.assign("one", 1e38, "float32")
    assert_refused(ours, found(2))
    ours.variables.assign("one", 1, "float32")
    assert ours.apply(found(2))
    ours.state.updater = ours.state.updater | {"one": (torch.tensor(0.0), torch.tensor(-1e3))}
    assert_refused(ours, found(3))


def test_a_gradient_may_be_a_view_of_a_variable():
    ours, given = trainer(train.Sgd(1.0)), found(0)
    given.updates["var"] = ours.variables["W"][0, 1:20]
    expected = given.updates["var"].clone()
    assert ours.apply(given)
    assert torch.equal(ours.variables["var"], expected)


def test_an_average_of_zeros_does_not_stay_subnormal():
    ours, given = trainer(train.Adam()), found(0)
    ours.state.updater = {"one": (torch.tensor(1e-44), torch.tensor(1e-40))}
    given.gradients["one"].zero_()
    assert ours.apply(given)
    assert ours.state.updater["one"] == (0, 0)


def test_writes_are_counted_and_no_gradient_is_kept():
    ours = trainer(train.Adam())
    for seed in range(2):
        before, given = [x._version for x in ours.variables.values()], found(seed)
        gradient = weakref.ref(given.gradients["W"])
        assert ours.apply(given)
        del given
        assert all(x._version > n for x, n in zip(ours.variables.values(), before, strict=True))
        assert gradient() is None
