import math
import re

import numpy as np
import pytest
from support.runs import cnn

import dl4py
from dl4py import nn
from dl4py.errors import Note
from dl4py.jobs.rates import critical_rate

Y = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 7, 5, 2)) + Y[:, None, None, None] / 2


@pytest.mark.parametrize(
    ("movement", "expected"),
    [
        (lambda rate: rate / 3e-5, 3e-5),
        (lambda rate: rate / 2e-7, 2e-7),
        (lambda rate: 1.4 * math.tanh(rate / 5e-4), 5e-4 * math.atanh(1 / 1.4)),
        (lambda rate: 0.0, 1e-2),
        (lambda rate: 0.5, 1e-2),
    ],
    ids=["linear", "below the first probe", "saturating", "dead", "flat"],
)
def test_the_critical_rate_is_found(movement, expected):
    assert critical_rate(movement, 1e-2) == pytest.approx(expected, rel=0.05)


def test_a_step_that_overflows_counts_as_too_large():
    assert 1e-6 <= critical_rate(lambda rate: 0.1 if rate < 2e-5 else math.nan, 1e-2) < 2e-5


def tuned_with_rate(model, x, capsys, **options):
    tuned = dl4py.finetune(model, (x, Y), **{"epochs": 2, "held_out": 0} | options)
    return tuned, float(re.search(r"Learning rate (\S+)", capsys.readouterr().out)[1])


@pytest.mark.parametrize("make", [cnn, lambda: cnn().to_samediff()], ids=["network", "graph"])
def test_the_search_leaves_no_trace(make, capsys):
    searched, rate = tuned_with_rate(make(), X, capsys)
    given, _ = tuned_with_rate(make(), X, capsys, learning_rate=rate)
    np.testing.assert_equal(searched.output(X), given.output(X))


def test_dropout_does_not_pass_for_movement(capsys):
    rates = [tuned_with_rate(model, X, capsys)[1] for model in (cnn(), cnn().to_samediff())]
    assert min(rates) > 1e-3


def touchy(scale):
    """Scaling the input up and the first layer down gives the same function, but a touchier one."""
    layers = [*(nn.DenseLayer(n_out=30) for _ in range(4)), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(
        layers, input_type=nn.InputType.feed_forward(70), activation="relu", seed=1
    )
    net.set_param("0_W", net.param_table()["0_W"] / scale)
    return net, X.reshape(60, -1) * scale


def test_the_rate_follows_what_a_step_does_and_not_the_size_of_most_weights(capsys):
    rates = [tuned_with_rate(*touchy(scale), capsys)[1] for scale in (100, 1000)]
    assert rates[0] / rates[1] == pytest.approx(10, rel=0.2)


def test_a_run_that_does_not_beat_the_head_says_so():
    with pytest.warns(Note, match="training did not beat the new head alone"):
        tuned = dl4py.finetune(cnn(), (X, Y), epochs=1, learning_rate=9, progress=False)
    np.testing.assert_equal(tuned.param_table()["0_W"], cnn().param_table()["0_W"])


def test_batch_norm_does_not_hide_that_a_step_erases_small_weights(capsys):
    net = cnn()
    net.set_param("0_W", weights := net.param_table()["0_W"] / 100)
    x = np.random.default_rng(0).normal(size=X.shape)
    assert tuned_with_rate(net, x, capsys, cut="1")[1] <= 0.0315 * np.sqrt(np.mean(weights**2))


def test_a_short_warm_up_lowers_the_peak(capsys):
    short, long, longer = (tuned_with_rate(*touchy(100), capsys, epochs=n)[1] for n in (5, 15, 20))
    assert (long / short, longer) == (pytest.approx(3, rel=0.1), long)
