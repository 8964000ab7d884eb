"""The models that Keras has too give its outputs for its weights."""

import numpy as np
import pytest
from support.keras_files import quietly
from support.keras_models import realistic

import dl4py
from dl4py import zoo

# One side is odd and one even, and both change between the two as they are halved.
PICTURES = np.random.default_rng(0).uniform(0, 255, (4, 75, 68, 3)).astype("float32")
PICTURES[1, :40] /= 4
PICTURES[2, :, 30:, 1] = 0
KERAS_NAMES = {"MobileNetV1": "MobileNet"}
OTHERS = [*(f"EfficientNetB{i}" for i in range(8)), "ResNet50V2", "VGG16"]


@quietly
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("MobileNetV1", marks=pytest.mark.sweep),
        *(pytest.param(name, marks=pytest.mark.whole_model) for name in OTHERS),
    ],
)
def test_the_same_weights_give_the_same_output(name, tmp_path):
    theirs = realistic(KERAS_NAMES.get(name, name), PICTURES)
    theirs.save(tmp_path / "model.keras")
    weights = dl4py.load(tmp_path / "model.keras").param_table()
    if name == "MobileNetV1":
        weights["predictions_W"] = weights.pop("conv_preds_W")[:, :, 0, 0].T
        weights["predictions_b"] = weights.pop("conv_preds_b")
    elif "EfficientNet" in name:
        weights["probs_W"], weights["probs_b"] = (weights.pop(f"predictions_{k}") for k in "Wb")
    ours = getattr(zoo, name)(num_classes=10, input_shape=PICTURES.shape[1:])
    assert ours.param_table().keys() == weights.keys()
    for key, value in weights.items():
        ours.set_param(key, value)
    expected = np.asarray(theirs(PICTURES))
    assert not np.allclose(expected[0], expected[2], rtol=1e-2)
    np.testing.assert_allclose(ours.output(PICTURES), expected, rtol=2e-3)
