"""Graphs that TransferLearning built, in the real SameDiff."""

import numpy as np
import pytest

import dl4py
from dl4py import TransferLearning, nn
from dl4py.train import Adam, Nesterovs


def test_java_runs_a_frozen_graph_that_was_trained_by_two_updaters(jvm, tmp_path):
    layers = [
        nn.DenseLayer(n_out=5, dropout=nn.Dropout(keep=0.5)),
        nn.BatchNormalization(name="norm"),
    ]
    base = nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(4)).to_samediff()
    transfer = TransferLearning(base).set_feature_extractor("norm")
    transfer.fine_tune_configuration(updater=Adam(0.1), bias_updater=Nesterovs(0.1))
    tuned = transfer.add_layer("out", nn.OutputLayer(n_out=3), "norm").set_outputs("out").build()
    x = np.random.default_rng(0).random((6, 4), "float32")
    tuned.fit(x, np.arange(6) % 3, progress=False)
    with pytest.warns(dl4py.PortabilityWarning, match="without their bias_updater"):
        dl4py.save(tuned, tmp_path / "m.fb")
    found = jvm.run_graph(tmp_path / "m.fb", {base.inputs[0]: x}, ["out"])
    np.testing.assert_allclose(found["out"], tuned.output(x), atol=1e-6)
