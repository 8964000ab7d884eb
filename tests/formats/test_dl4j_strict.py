"""A .zip trains in DL4J as it does here, or `strict` refuses it."""

import pytest
from support.cases import IMAGES, ROWS

import dl4py
from dl4py import PortabilityWarning, UnsupportedError, nn, train

OUT = nn.OutputLayer(n_out=3)


def network(*layers, input_type=ROWS, **settings):
    return nn.MultiLayerNetwork(layers, input_type=input_type, **settings)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zip"


def test_what_would_be_a_warning_is_refused_with_every_cause(path):
    noisy = nn.DenseLayer(n_out=4, dropout=nn.StochasticDepth(keep=0.5))
    net = network(noisy, OUT, updater=train.AdaBelief())
    with pytest.raises(UnsupportedError, match=r"(?s)AdaBelief.*StochasticDepth.*for inference"):
        dl4py.save(net, path, strict=True)
    assert not path.exists()
    with pytest.warns(PortabilityWarning, match="predicts the same") as caught:
        dl4py.save(net, path)
    assert len(caught) == 2


@pytest.mark.parametrize("wrap", [lambda x: x, nn.FrozenLayer], ids=["plain", "frozen"])
def test_what_dl4j_cannot_run_is_refused(wrap, path):
    pooling = wrap(nn.SubsamplingLayer(kernel_size=2, pooling_type="sum"))
    with pytest.raises(UnsupportedError, match=r"cannot run it.*\n.* for dl4py"):
        dl4py.save(network(pooling, OUT, input_type=IMAGES), path, strict=True)


@pytest.mark.parametrize("freeze", [nn.FrozenLayer, nn.FrozenLayerWithBackprop])
def test_how_a_frozen_layer_would_train_does_not_matter(freeze, path):
    dense = nn.DenseLayer(n_out=4, updater=train.AdaBelief(), dropout=nn.StochasticDepth(keep=0.5))
    dl4py.save(network(freeze(dense), OUT), path, strict=True)
    with pytest.raises(UnsupportedError, match="AdaBelief"):
        dl4py.save(network(freeze(dense), dense, OUT), path, strict=True)
