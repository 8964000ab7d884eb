"""A model gives the same outputs after every format that can hold it."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from support.examples import assert_agree, examples, nudged
from support.onnx_writing import run_file
from support.random_graphs import graphs
from support.random_networks import image_networks, sequence_networks

import dl4py

# A random model may well hold something that Java lacks.
pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")]


def check_export(model, feeds, masks, run):
    """In ONNX Runtime and, without masks, imported again."""
    with tempfile.TemporaryDirectory() as folder:
        dl4py.save(model, path := Path(folder, "model.onnx"))
        taken = {x.name for x in onnx.load(path).graph.input}  # no mask that would change nothing
        given = {name: x for name, x in (feeds | masks).items() if name in taken}
        found = dict(zip(model.outputs, run_file(path, given), strict=True))
        assert_agree(found, run(feeds), lambda: [run(nudged(feeds, sign)) for sign in (1, -1)])
        if not masks:
            found = dl4py.load(path).output(feeds)
            assert_agree(found, run(feeds), lambda: [run(nudged(feeds, sign)) for sign in (1, -1)])


def reopened(model, suffix):
    with tempfile.TemporaryDirectory() as folder:
        dl4py.save(model, path := Path(folder, f"model{suffix}"))
        return dl4py.load(path)


def check_network(example):
    net, feeds, mask = example.model, {"in": example.data.features}, example.data.features_mask

    def run(feeds, model=net):
        return model.output(feeds, features_mask=mask)

    twin = reopened(net, ".zip")
    np.testing.assert_equal(run(feeds, twin), run(feeds))
    np.testing.assert_equal(twin.gradients(example.data), net.gradients(example.data))
    np.testing.assert_equal(reopened(net, ".fb").output(feeds, net.outputs), net.output(feeds))
    check_export(net, feeds, {} if mask is None else {"in/mask": mask}, run)


@examples(20)
@given(image_networks())
def test_image_networks(example):
    check_network(example)


@examples(12)
@given(sequence_networks())
def test_sequence_networks(example):
    check_network(example)


@examples(40)
@given(graphs())
def test_graphs(example):
    sd, feeds = example.model, dict(example.data.features)
    twin = reopened(sd, ".fb")
    np.testing.assert_equal(twin.output(feeds), sd.output(feeds))
    np.testing.assert_equal(twin.calculate_gradients(feeds), sd.calculate_gradients(feeds))
    check_export(sd, feeds, {}, sd.output)
