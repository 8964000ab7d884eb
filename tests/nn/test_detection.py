"""Yolo2OutputLayer, beyond what its cases check."""

import numpy as np
import pytest
from cases.detection import CHANNELS, PRIORS, objects

from dl4py import DataSet, nn
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError
from dl4py.formats.dl4j.codec import decode, encode

YOLO = nn.Yolo2OutputLayer(bounding_boxes=PRIORS)


def detector(channels=CHANNELS):
    layers = [nn.ConvolutionLayer(n_out=channels, kernel_size=1, activation="identity"), YOLO]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(None, None, 2))


def test_one_network_trains_on_grids_of_several_sizes():
    network, rng = detector(), np.random.default_rng(0)
    for grid in (3, 4), (6, 5):
        data = DataSet(rng.normal(size=(2, 2, *grid)), objects(rng, (2, CHANNELS, *grid)))
        first, *_, last = network.fit([data] * 5, progress=False).scores
        assert last < first


def test_priors_in_the_form_of_older_files():
    array = {"shapeField": [2, 2], "strideField": [1, 2], "offsetField": 0, "orderingField": "f"}
    stored = array | {"dataBuffer": np.ravel(PRIORS, "F").tolist()}
    assert decode(encode(YOLO) | {"boundingBoxes": stored}).bounding_boxes == YOLO.bounding_boxes


@pytest.mark.parametrize("priors", [[], [1, 2], [(1, 2, 3)], [(1, 0)], [(1, 2), (1,)]])
def test_bad_priors_are_refused(priors):
    with pytest.raises(ConfigurationError, match="takes a positive"):
        nn.Yolo2OutputLayer(bounding_boxes=priors)


def test_channels_labels_and_masks_that_do_not_fit_are_refused():
    with pytest.raises(ShapeError, match="for its 2 boxes, found 15"):
        detector(15)
    x = np.ones((2, 2, 3, 4))
    with pytest.raises(ShapeError, match=r"expected labels as \[batch, 7,"):
        detector().score(DataSet(x, np.zeros((2, CHANNELS, 3, 4))))
    with pytest.raises(UnsupportedError, match="no mask"):
        detector().score(DataSet(x, np.zeros((2, 7, 3, 4)), labels_mask=np.ones((2, 3, 4))))


def test_a_loss_of_the_whole_batch_is_refused():
    with pytest.raises(UnsupportedError, match="scores each box alone"):
        nn.Yolo2OutputLayer(bounding_boxes=PRIORS, loss_class_predictions=nn.LossFMeasure())


def two_pictures():
    """In each, three boxes overlap: a sure one, a less sure one, and one of another class."""
    output = np.zeros((2, 2, 5 + 2, 3, 4), "float32")
    output[:, 0, :, 1, 2] = 0.25, 0.5, 2, 1, 0.875, 0.25, 0.75
    output[:, 1, :, 1, 2] = 0.5, 0.5, 2, 1, 0.625, 0.125, 0.875
    output[:, 0, :, 1, 1] = 0.75, 0.5, 2, 1, 0.5, 1, 0
    output[1, 0, 4, 1, 2] = 0.75
    return output.reshape(2, 14, 3, 4)


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
def test_boxes_are_suppressed_only_within_a_class_and_a_picture(format):
    layer = nn.Yolo2OutputLayer(bounding_boxes=[(1, 2), (2, 1)], data_format=format)
    output = two_pictures() if format == "NCHW" else two_pictures().transpose(0, 2, 3, 1)
    assert layer.get_predicted_objects(output) == [
        nn.DetectedObject(0, 1.75, 1.5, 2, 1, 0.5, (1, 0)),
        nn.DetectedObject(0, 2.25, 1.5, 2, 1, 0.875, (0.25, 0.75)),
        nn.DetectedObject(1, 1.75, 1.5, 2, 1, 0.5, (1, 0)),
        nn.DetectedObject(1, 2.25, 1.5, 2, 1, 0.75, (0.25, 0.75)),
    ]
    assert len(layer.get_predicted_objects(output, nms_threshold=0)) == 6
    assert layer.get_predicted_objects(output, threshold=0.9) == []


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        (two_pictures()[0], {}, "expected an output in NCHW"),
        (two_pictures()[:, :13], {}, r"2 · \(5 \+ classes\)"),
        (two_pictures() * np.nan, {}, "holds NaN"),
        (two_pictures(), {"threshold": 50}, "threshold must be from 0 to 1"),
    ],
)
def test_outputs_that_cannot_be_decoded(output, options, message):
    layer = nn.Yolo2OutputLayer(bounding_boxes=[(1, 2), (2, 1)])
    with pytest.raises(ValueError, match=message):
        layer.get_predicted_objects(output, **options)
