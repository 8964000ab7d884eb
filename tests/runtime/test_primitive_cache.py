"""oneDNN does not keep code for every shape. benchmarks/growth.py shows what that saves."""

import os
import subprocess
import sys

import pytest
import torch

SCRIPT = """
import numpy as np, torch
import dl4py

# The caches read their sizes at this first use, before dl4py's runtime is imported.
torch.nn.functional.conv2d(torch.ones(2, 2, 8, 7), torch.ones(2, 2, 4, 4), dilation=2)

from dl4py import nn
from dl4py.kernels import machine

machine.is_supported = lambda: False  # or the convolution would be ours

layer = nn.ConvolutionLayer(n_out=2, kernel_size=4, dilation=2)
model = nn.MultiLayerNetwork(
    [layer, nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)],
    input_type=nn.InputType.convolutional(None, None, 2),
)
for width in [*range(8, 548), None, 547, None, 8]:
    if width is None:
        print("again", flush=True)
        torch.backends.mkldnn.verbose(2).__enter__()
    else:
        model.output(np.ones((2, 2, 8, width), "float32"))
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_the_latest_shape_is_kept_and_an_early_one_is_not():
    unset = {key: x for key, x in os.environ.items() if not key.endswith("_CACHE_CAPACITY")}
    log = subprocess.check_output([sys.executable, "-c", SCRIPT], env=unset, text=True)
    _, latest, early = log.split("again")
    assert "exec,cpu,convolution" in latest
    assert "cache_miss,cpu,convolution" not in latest
    assert "cache_miss,cpu,convolution" in early
