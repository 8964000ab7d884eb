"""Servers start threads with small stacks, and musl's have 128 KB."""

import os
import subprocess
import sys

import numpy as np
import pytest

import dl4py
from dl4py import nn

SCRIPT = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import dl4py

def use(path):
    model, data = dl4py.load(path), np.load(path + ".npz")
    model.output(data["x"])
    model.fit(data["x"], data["y"], progress=False)
    return model.output(data["x"])

threading.stack_size(128 * 1024)
with ThreadPoolExecutor(1) as pool:
    in_thread = list(pool.map(use, sys.argv[1:]))
np.testing.assert_equal(in_thread, list(map(use, sys.argv[1:])))
"""


def images():
    """So wide that a depthwise strip and a Winograd piece are each larger than the stack."""
    layers = [
        nn.ConvolutionLayer(n_out=64, kernel_size=3, activation="relu"),
        nn.SubsamplingLayer(kernel_size=2, stride=2),
        nn.ConvolutionLayer(n_out=1024, kernel_size=3, padding=1, activation="tanh"),
        nn.ConvolutionLayer(n_out=4096, kernel_size=1, activation="identity"),
        nn.BatchNormalization(),
        nn.DepthwiseConvolution2D(kernel_size=3, padding=1, activation="tanh"),
        nn.GlobalPoolingLayer(pooling_type="avg"),
    ]
    return layers, nn.InputType.convolutional(26, 26, 3), (3, 26, 26)


def sequences():
    attention = nn.SelfAttentionLayer(n_out=64, n_heads=1, project_input=True)
    return (
        [nn.LSTM(n_out=64), attention, nn.GlobalPoolingLayer()],
        nn.InputType.recurrent(5),
        (5, 400),
    )


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_load_output_and_fit_in_a_thread_with_a_small_stack(compiles, tmp_path):
    paths = []
    for make in images, sequences:
        layers, input_type, shape = make()
        model = nn.MultiLayerNetwork([*layers, nn.OutputLayer(n_out=3)], input_type=input_type)
        dl4py.save(model, path := str(tmp_path / f"{make.__name__}.zip"))
        x, y = np.random.default_rng(0).normal(size=(4, *shape)).astype("float32"), [0, 1, 2, 0]
        np.savez(f"{path}.npz", x=x, y=y)
        paths.append(path)
    environment = os.environ | ({"XDG_CACHE_HOME": str(tmp_path)} if compiles else {})
    subprocess.run([sys.executable, "-c", SCRIPT, *paths], env=environment, check=True)
