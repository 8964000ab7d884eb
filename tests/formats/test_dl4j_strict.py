"""A .zip trains in DL4J as it does here, or `strict` refuses it."""

import warnings
from contextlib import nullcontext

import pytest
from support.cases import IMAGES, ROWS, all_cases, each_variant, variants
from support.dl4j_faults import EXAMPLES, each_example

import dl4py
from dl4py import PortabilityWarning, UnsupportedError, nn, train, zoo
from dl4py.formats.dl4j.faults import FAULTS, faults_in
from dl4py.nn.keras.adjusted_losses import LossHuber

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


def test_a_frozen_layers_loss_still_trains_the_others(path):
    head = nn.FrozenLayerWithBackprop(nn.OutputLayer(n_out=3, loss=LossHuber()))
    with pytest.raises(UnsupportedError, match="predicts the same"):
        dl4py.save(network(nn.DenseLayer(n_out=4), head), path, strict=True)


def differs(variant):
    return variant.difference("training") or variant.difference("outputs")


# Masks come with the data, so they are no part of the verdict.
@each_variant(lambda variant: not variant.masked and differs(variant))
def test_a_case_that_differs_in_dl4j_is_refused(variant, path):
    with pytest.raises(UnsupportedError, match="strict saves only"):
        dl4py.save(variant.network(), path, strict=True)


@each_variant(lambda variant: not (variant.masked or variant.case.random or differs(variant)))
def test_a_case_that_dl4j_retraces_is_accepted(variant, path):
    dl4py.save(variant.network(), path, strict=True)
    assert path.exists()


@each_example
def test_either_side_of_a_fault(example, path):
    net = example.variant.network(example.dtype)
    with pytest.raises(UnsupportedError, match=example.fault) if example.fault else nullcontext():
        dl4py.save(net, path, strict=True)
    assert path.exists() == (example.fault is None)
    with warnings.catch_warnings(action="error"):  # DL4J's own faults are no cause for one
        dl4py.save(net, path)


def test_every_fault_has_a_network_that_meets_it():
    networks = [v.network() for case in all_cases() for v in variants(case) if differs(v)]
    networks += [example.variant.network(example.dtype) for example in EXAMPLES]
    met = "".join(
        str(remark)
        for net in networks
        for remark in faults_in(net._assembly, as_chain=isinstance(net, nn.MultiLayerNetwork))
    )
    assert [fault.what for fault in FAULTS if f" {fault.what} (layer" not in met] == []


def test_a_refusal_names_the_layers(path):
    layers = nn.DenseLayer(n_out=4, name="first"), nn.DenseLayer(n_out=4), OUT
    with pytest.raises(UnsupportedError, match=r"ELU .* \(layer 'first' and 1 more\)"):
        dl4py.save(network(*layers, activation=nn.ActivationELU(0.5)), path, strict=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (zoo.LeNet, None),
        (zoo.ResNet18, None),
        (zoo.MobileNetV1, None),
        (zoo.EfficientNetB0, "StochasticDepth"),
        (zoo.TextGenerationLSTM, "truncated BPTT"),
    ],
)
def test_the_zoo(make, cause, path):
    with pytest.raises(UnsupportedError, match=cause) if cause else nullcontext():
        dl4py.save(make(), path, strict=True, preprocessing=False)
    assert path.exists() == (cause is None)
