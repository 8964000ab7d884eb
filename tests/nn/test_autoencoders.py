"""The unsupervised losses, against central differences and SciPy."""

import numpy as np
import pytest
import scipy
from cases.unsupervised import DISTRIBUTIONS
from support.graphs import central_differences

from dl4py import nn
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.nn.assembly import PRETRAIN_SCORE
from dl4py.train import Adam

X = np.random.default_rng(0).random((3, 4))


def vae(distribution, **settings):
    return nn.VariationalAutoencoder(
        n_out=2,
        encoder_layer_sizes=(5,),
        decoder_layer_sizes=(6,),
        activation="tanh",
        reconstruction_distribution=distribution,
        **settings,
    )


def network(layer):
    rows = nn.InputType.feed_forward(4)
    return nn.MultiLayerNetwork([layer], input_type=rows, dtype="float64", updater=Adam(0.02))


def fetch(net, feeds, key):
    return net.output(feeds, [f"0/{key}"])[f"0/{key}"]


LAYERS = {name: vae(kind, num_samples=2) for name, (kind, _) in DISTRIBUTIONS.items()} | {
    "denoising": nn.AutoEncoder(n_out=5),
    "tanh": nn.AutoEncoder(n_out=5, activation="tanh"),
    "mse": nn.AutoEncoder(n_out=5, loss="mse", corruption_level=0),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_gradient_of_the_unsupervised_loss(name):
    net, score = network(LAYERS[name]), "0" + PRETRAIN_SCORE
    call = net._runner.unlabelled(X, None)
    table = net.param_table()
    executor, feeds = net._runner._prepare(call)
    gradients = executor.gradients(feeds, score, list(table)).gradients
    for key, value in table.items():

        def loss(moved, key=key):
            net.set_param(key, moved)
            return float(executor.run(feeds, [score], training=True)[score])

        numeric = central_differences(loss, value)
        net.set_param(key, value)
        np.testing.assert_allclose(
            gradients[key].cpu().ravel(), numeric.ravel(), rtol=1e-5, atol=1e-7
        )


@pytest.mark.parametrize("name", LAYERS)
def test_pretraining_learns_to_reconstruct(name):
    net = network(LAYERS[name])
    x = np.repeat([[0.9, 0.1, 0.8, 0.2]], 32, axis=0)
    before = np.abs(fetch(net, x, "reconstruction") - x).mean()
    net.pretrain(x, epochs=60, progress=False)
    assert np.abs(fetch(net, x, "reconstruction") - x).mean() < before / 2


def test_the_loss_estimates_the_evidence_lower_bound():
    net = network(vae(nn.GaussianReconstructionDistribution()))
    p, x = {key[2:]: value for key, value in net.param_table().items()}, X[0]
    hidden = np.tanh(x @ p["e0W"])
    posterior = scipy.stats.norm(hidden @ p["pZXMeanW"], np.exp(hidden @ p["pZXLogStd2W"] / 2))
    z = posterior.rvs((100_000, 2), random_state=0)
    mean, log_variance = np.split(np.tanh(z @ p["d0W"]) @ p["pXZW"], 2, axis=1)
    likelihood = scipy.stats.norm(mean, np.exp(log_variance / 2)).logpdf(x).sum(1)
    bound = likelihood + (scipy.stats.norm.logpdf(z) - posterior.logpdf(z)).sum(1)
    [score] = net.pretrain([np.tile(x, (len(z), 1))], progress=False).scores
    assert abs(score + bound.mean()) < 6 * scipy.stats.sem(bound)


def test_samples_follow_their_distributions():
    parts = (
        nn.ExponentialReconstructionDistribution(),
        nn.GaussianReconstructionDistribution(),
        nn.BernoulliReconstructionDistribution(),
    )
    net = network(vae(nn.CompositeReconstructionDistribution((1, 1, 2), parts)))
    net.set_param("0_pXZb", [np.log(2), 3, np.log(4), 1, -2])  # the weights meet only zeros
    samples = fetch(net, {"0/code": np.zeros((5000, 2))}, "sample")
    assert scipy.stats.kstest(samples[:, 0], scipy.stats.expon(scale=1 / 2).cdf).pvalue > 1e-3
    assert scipy.stats.kstest(samples[:, 1], scipy.stats.norm(3, 2).cdf).pvalue > 1e-3
    np.testing.assert_allclose(samples[:, 2:].mean(0), scipy.special.expit([1, -2]), atol=0.03)


def test_corruption_zeroes_its_share_and_does_not_rescale():
    net = network(nn.AutoEncoder(n_out=4, activation="identity", corruption_level=0.2, loss="mse"))
    net.set_param("0_W", np.eye(4))
    [score] = net.pretrain([np.ones((5000, 4))], progress=False).scores
    assert score == pytest.approx(0.2, abs=0.015)


def test_bad_settings_are_named():
    gaussian = nn.GaussianReconstructionDistribution()
    with pytest.raises(ShapeError, match="cover 3 features, but there are 4"):
        network(vae(nn.CompositeReconstructionDistribution((1, 2), (gaussian, gaussian))))
    with pytest.raises(ConfigurationError, match="for each of 1 distributions"):
        nn.CompositeReconstructionDistribution((1, 2), (gaussian,))
    with pytest.raises(ConfigurationError, match="encoder_layer_sizes"):
        nn.VariationalAutoencoder(n_out=2, encoder_layer_sizes=())
    with pytest.raises(ConfigurationError, match="found 'gaussian'"):
        vae("gaussian")
    with pytest.raises(ConfigurationError, match="corruption_level"):
        nn.AutoEncoder(n_out=2, corruption_level=1)
