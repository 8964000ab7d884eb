"""The models of DL4J's zoo, and its decoding of boxes."""

import numpy as np
import pytest

import dl4py
from dl4py import DataSet, nn, zoo

RNG = np.random.default_rng(0)
ZOO = "org.deeplearning4j.zoo.model"
YOLO_UTILS = "org.deeplearning4j.nn.layers.objdetect.YoloUtils"
OBJECT = np.zeros((2, 4 + 20, 2, 3), "float32")
OBJECT[:, :6, 1, 2] = 2.1, 1.2, 2.9, 1.7, 0, 1


def one_hot(classes, *shape):
    return np.moveaxis(np.eye(classes, dtype="float32")[RNG.integers(classes, size=shape)], -1, 1)


def pictures(*shape):
    return RNG.uniform(size=shape).astype("float32")


CASES = {
    "LeNet": ("numClasses(10)", pictures(2, 1, 28, 28), one_hot(10, 2)),
    "TextGenerationLSTM": ("inputShape(new int[]{40, 47})", one_hot(47, 2, 7), one_hot(47, 2, 7)),
    "TinyYOLO": ("numClasses(20).inputShape(new int[]{3, 64, 96})", pictures(2, 3, 64, 96), OBJECT),
    "UNet": ("inputShape(new int[]{3, 16, 32})", pictures(2, 3, 16, 32), pictures(2, 1, 16, 32)),
}


@pytest.mark.parametrize(
    "name",
    [
        "LeNet",
        "TextGenerationLSTM",
        pytest.param("TinyYOLO", marks=pytest.mark.whole_model),
        pytest.param("UNet", marks=pytest.mark.whole_model),
    ],
)
def test_the_same_parameters_give_the_same_output_and_score(jvm, name, tmp_path):
    settings, x, y = CASES[name]
    theirs = jvm.build(f"{ZOO}.{name}.builder().{settings}.build().init()")
    ours = getattr(zoo, name)(**{"input_shape": x.shape[1:]} if x.ndim == 4 else {})
    ours.set_params(dl4py.load(theirs.save(tmp_path / "theirs.zip")).params())
    np.testing.assert_allclose(ours.output(x), theirs.output(x), rtol=1e-3, atol=1e-6)
    if name != "UNet":  # its dropout draws other masks there
        expected = theirs.fit(DataSet(x, y), 2)
        np.testing.assert_allclose(ours.fit([(x, y)] * 2, progress=False).scores, expected, 1e-2)


@pytest.mark.parametrize("nms_threshold", [0, 0.1, 0.4])
def test_predicted_objects(jvm, nms_threshold):
    """DL4J is given each class, as its getPredictedClass at times returns Integer.MAX_VALUE."""
    priors = np.array([[1.5, 2.5], [3.0, 2.0]], "float32")
    layer = nn.Yolo2OutputLayer(bounding_boxes=priors)
    network = nn.MultiLayerNetwork([layer], input_type=nn.InputType.convolutional(6, 7, 16))
    output = network.output(RNG.normal(0, 0.5, (1, 16, 6, 7)).astype("float32"))
    expected = jvm.evaluate(
        f"""var found = {YOLO_UTILS}.getPredictedObjects(arrays[0], arrays[1], 0.45, 0);
        for (var o : found) {{
            int x = (int) o.getCenterX(), y = (int) o.getCenterY();
            int box = arrays[1].getDouble(0, 4, y, x) == o.getConfidence() ? 0 : 1;
            o.setPredictedClass(arrays[2].getInt(box, y, x));
        }}
        if ({nms_threshold} > 0) {YOLO_UTILS}.nms(found, {nms_threshold});
        return Nd4j.create(found.stream()
        .map(o -> new double[] {{o.getTopLeftXY()[0], o.getTopLeftXY()[1], o.getBottomRightXY()[0],
            o.getBottomRightXY()[1], o.getConfidence(), o.getPredictedClass()}})
        .toArray(double[][]::new));""",
        priors,
        output,
        output.reshape(2, 8, 6, 7)[:, 5:].argmax(axis=1),
    )
    found = layer.get_predicted_objects(output, threshold=0.45, nms_threshold=nms_threshold)
    rows = [(*x.top_left_xy, *x.bottom_right_xy, x.confidence, x.predicted_class) for x in found]
    assert len(rows) > 5
    np.testing.assert_allclose(rows, expected, atol=1e-6)
