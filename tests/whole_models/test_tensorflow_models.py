"""Image classifiers that real TensorFlow froze."""

from functools import partial

import numpy as np
import pytest
from support.freezing import INPUT, OUTPUT, application, freeze

import dl4py
from dl4py import nd4j
from dl4py.compiler.simplify.planner import plan
from dl4py.graph import Type
from dl4py.runtime.interpreter import Interpreter

pytestmark = pytest.mark.whole_model

# The model, the size of its pictures, and whether it takes them from -1 to 1 rather than to 255.
MODELS = {
    "MobileNet V1": (partial(application, "MobileNet", alpha=0.5), 128, True),
    "MobileNet V1, fused": (
        partial(application, "MobileNet", library="tf_keras", alpha=0.5),
        128,
        True,
    ),
    "ResNet-50 V2": (partial(application, "ResNet50V2"), 128, True),
    "EfficientNet-B0": (partial(application, "EfficientNetB0"), 224, False),
}
INNER = "Conv2D", "DepthwiseConv2dNative", "FusedBatchNormV3", "MaxPool", "Mean", "BiasAdd"
RETRIEVER = "images/goldenretriever_rgb128_unnormalized_nchw_INDArray.bin"


@pytest.fixture(scope="module", params=MODELS)
def frozen(request, corpus, tmp_path_factory):
    """The pictures, TensorFlow's values and our model. The first picture is a real one."""
    make, size, is_scaled = MODELS[request.param]
    x = np.random.default_rng(0).uniform(0, 255, (3, size, size, 3)).astype("float32")
    x[0, :128, :128] = nd4j.read_binary(corpus / RETRIEVER).transpose(0, 2, 3, 1)
    x[1, :60] /= 4
    x = x / 127.5 - 1 if is_scaled else x
    path = tmp_path_factory.mktemp("frozen") / "model.pb"
    return x, freeze(partial(make, x), x, path, inner=INNER).values, dl4py.load(path)


def test_the_image_is_its_only_input_and_it_gives_tensorflows_softmax(frozen):
    x, expected, model = frozen
    assert (model.inputs, model.outputs) == ([INPUT], [OUTPUT])
    probabilities = expected[OUTPUT]
    assert probabilities.max() > 2 * probabilities.min()
    assert not np.allclose(*probabilities[:2], rtol=1e-2)
    for count in 1, 3:
        found = model.output({INPUT: x[:count]}, [OUTPUT])[OUTPUT]
        np.testing.assert_allclose(found, probabilities[:count], rtol=2e-3, atol=1e-7)


def test_it_matches_tensorflow_at_inner_tensors(frozen):
    x, expected, model = frozen
    assert len(expected) > 25
    for name, value in model.output({INPUT: x}, list(expected)).items():
        atol = 1e-4 * np.abs(expected[name]).max()
        np.testing.assert_allclose(value, expected[name], rtol=1e-3, atol=atol, err_msg=name)


def test_its_plan_transposes_no_image_between_its_convolutions(frozen):
    x, _, model = frozen
    function = plan(model._graph, {INPUT: Type("float32", x.shape)}, [OUTPUT], training=False)
    nodes = [step.node for step in Interpreter(function, model._variables).steps]
    convolutions = [node for node in nodes if node.op.label == "Conv"]
    between = nodes[nodes.index(convolutions[0]) : nodes.index(convolutions[-1])]
    transposed = {node.outputs[0] for node in between if node.op.label == "Transpose"}
    assert transposed == {node.inputs[1] for node in convolutions[1:]}  # views of the filters
