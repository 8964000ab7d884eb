"""The main job, on the model that Keras saves."""

import math

import keras
import numpy as np
import pytest
import workload
from support.keras_models import inner_values, randomize

import dl4py
from dl4py.compiler.simplify.planner import plan
from dl4py.graph import Type
from dl4py.runtime.interpreter import Interpreter

pytestmark = [pytest.mark.whole_model, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
PICTURES = np.random.default_rng(0).uniform(0, 255, (2, 224, 224, 3)).astype("float32")
PICTURES[1, :100] /= 4


def saved(net, path):
    with pytest.warns(dl4py.PortabilityWarning, match="predicts the same"):
        dl4py.save(net, path)
    return path


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    keras.backend.clear_session()  # so that the layers get their usual names
    keras.utils.set_random_seed(0)
    model = keras.applications.EfficientNetB0(weights=None)
    path = tmp_path_factory.mktemp("keras") / "untrained.keras"
    model.save(path)
    return model, path


@pytest.fixture(scope="module")
def realistic(untrained):
    """With statistics that keep the signal alive: untrained ones give a flat softmax."""
    model, path = untrained
    randomize(model)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(PICTURES, training=True)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.moving_variance.assign(
                layer.moving_variance
                * np.random.default_rng(1).uniform(0.9, 1.1, layer.gamma.shape)
            )
    model.layers[-1].kernel.assign(model.layers[-1].kernel * 10)
    model.save(path.with_name("realistic.keras"))
    return model, dl4py.load(path.with_name("realistic.keras"))


@pytest.fixture(scope="module")
def fine_tuned(untrained):
    source = dl4py.load(untrained[1])
    graph = dl4py.TransferLearning(source).remove_vertex_keep_connections(source.outputs[0])
    probs = graph.add_layer("probs", source.layers[source.outputs[0]], "top_dropout").set_outputs(
        "probs"
    )
    net = workload.with_new_head(probs.build())
    return net, net.fit([workload.batch()] * 20, progress=False).scores


def test_it_matches_keras_at_the_output_and_at_every_layer(realistic):
    model, net = realistic
    expected = inner_values(model, PICTURES, net.layers)
    probabilities = expected[net.outputs[0]]
    assert probabilities.max() > 2 * probabilities.min()
    assert not np.allclose(*probabilities, rtol=1e-2)
    for name, value in net.output(PICTURES, list(expected)).items():
        atol = 1e-4 * np.abs(expected[name]).max()
        np.testing.assert_allclose(value, expected[name], rtol=1e-3, atol=atol, err_msg=name)


def test_the_zoo_has_the_same_network(realistic):
    model, imported = realistic
    net = dl4py.zoo.EfficientNetB0()
    assert list(net.layers)[:-1] == list(imported.layers)[:-1]
    assert "(5,288,548 trainable)" in net.summary()
    net.set_params(imported.params())
    np.testing.assert_allclose(net.output(PICTURES), model(PICTURES), rtol=1e-3)


def test_the_main_job_learns_and_survives_a_zip(fine_tuned, tmp_path):
    net, scores = fine_tuned
    assert scores[0] == pytest.approx(math.log(10), abs=0.01)
    assert scores[-1] < 1.9
    loaded, (x, y) = dl4py.load(saved(net, tmp_path / "tuned.zip")), workload.batch()
    np.testing.assert_array_equal(loaded.output(x), net.output(x))
    np.testing.assert_array_equal(loaded.updater_state(), net.updater_state())
    assert loaded.score(x, y, train=True) == net.score(x, y, train=True)


def test_the_planned_step_transposes_only_the_view_of_its_input():
    net = workload.with_new_head(dl4py.zoo.EfficientNetB0())
    feeds = {"input": Type("float32", (20, 224, 224, 3)), "out/labels": Type("float32", (20, 10))}
    function = plan(
        net._assembly.graph, feeds, ["/score"], training=True, watched=net._trainer.rules
    )
    labels = [step.node.op.label for step in Interpreter(function, net._variables).steps]
    assert (labels.count("Transpose"), labels.count("Pad")) == (1, 0)


def test_dl4j_predicts_the_same(fine_tuned, realistic, jvm, tmp_path):
    # Twenty steps barely move the running statistics, so the realistic model is the sharper check.
    for net, x in (fine_tuned[0], workload.batch()[0][:2]), (realistic[1], PICTURES):
        theirs = jvm.load(saved(net, tmp_path / "model.zip"))
        np.testing.assert_allclose(theirs.output(x), net.output(x), rtol=1e-3)
