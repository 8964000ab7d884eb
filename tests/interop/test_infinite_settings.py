"""JSON has no infinity, and Jackson takes it only in quotes."""

import math

import dl4py
from dl4py import nn


def test_both_ways(jvm, tmp_path):
    relu = nn.ActivationReLU(max=math.inf)
    layer = nn.DenseLayer(n_in=2, n_out=3, activation=relu)
    dl4py.save(nn.MultiLayerNetwork([layer]), tmp_path / "ours.zip")
    again = dl4py.load(jvm.load(tmp_path / "ours.zip").save(tmp_path / "theirs.zip"))
    assert again.layers["0"].activation == relu
