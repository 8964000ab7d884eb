"""pretrained=True, with timm's own models served by a mock."""

import numpy as np
import pytest
import safetensors.numpy

import dl4py
from dl4py import FormatError, zoo


@pytest.mark.sweep
def test_another_head_on_trained_features(hub):
    from support.timm_models import published

    theirs = published(hub, "tf_efficientnet_b0.aa_in1k")
    network = zoo.EfficientNetB0(pretrained=True, num_classes=3, input_shape=(45, 64, 3))
    table = network.param_table()
    np.testing.assert_array_equal(table["top_conv_W"], theirs.conv_head.weight.detach())
    assert table["probs_W"].shape == (1280, 3)
    assert network.class_names is None


@pytest.mark.parametrize(
    ("number"),
    [
        pytest.param(number, marks=pytest.mark.whole_model if number else pytest.mark.sweep)
        for number in range(8)
    ],
)
def test_efficientnet_is_timms(hub, number):
    from support.timm_models import assert_like_timm, published

    theirs = published(hub, f"tf_efficientnet_b{number}.aa_in1k")
    network = dl4py.load(f"zoo:efficientnet-b{number}-imagenet")
    assert_like_timm(network, theirs)
    assert network.class_names[207] == "golden retriever"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>", "is damaged .* Delete .*blobs"),
        (safetensors.numpy.save({"other": np.zeros(1)}), "expected the tensor 'conv1.weight'"),
    ],
    ids=["damaged", "another model"],
)
def test_weights_that_are_not_the_models(hub, content, message):
    hub.push("timm/resnet18.a1_in1k", {"model.safetensors": content})
    with pytest.raises(FormatError, match=message):
        dl4py.load("zoo:resnet18")
