"""Whole networks, written as ONNX and run in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.cases import each_variant
from support.onnx_writing import node_counts, run_file, session_of

import dl4py

pytestmark = pytest.mark.whole_model


@each_variant()
def test_every_case_matches_at_any_batch_size(variant, tmp_path):
    network, path = variant.network("float32"), tmp_path / "case.onnx"
    data = variant.data(network)
    dl4py.save(network, path)
    onnx.checker.check_model(path, full_check=True)
    session, masks = session_of(path), data.features_mask or {}
    taken = {x.name for x in onnx.load(path).graph.input}
    with_holes = {name: np.roll(mask, 2, axis=1) for name, mask in masks.items()}
    for rows, given in ([1], masks), ([2, 0, 1, 1, 2], masks), ([0, 1], with_holes):
        rows = [2, 0, 1] if variant.case.name == "space_to_batch" else rows  # it pins the batch
        x, mask = ({name: a[rows] for name, a in part.items()} for part in (data.features, given))
        expected = network.output(x, features_mask=mask or None)
        feeds = x | {f"{name}/mask": array for name, array in mask.items()}
        found = session.run([*expected], {name: feeds[name] for name in taken & feeds.keys()})
        for actual, wanted in zip(found, expected.values(), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_efficientnet_is_transposed_once_and_its_swishes_fuse(tmp_path):
    network, path = dl4py.zoo.EfficientNetB0(), tmp_path / "efficientnet.onnx"
    rng = np.random.default_rng(0)
    for name, array in network.param_table().items():
        if name.endswith("bn_beta"):  # so that the signal lives: untrained, it fades to nothing
            network.set_param(name, rng.normal(1, 1, array.shape))
    x, names = rng.uniform(0, 255, (3, 224, 224, 3)).astype("float32"), ["avg_pool", "probs"]
    dl4py.save(network, path, outputs=names, preprocessing=False)
    expected = network.output(x, names)
    for found, name in zip(run_file(path, {"input": x}), names, strict=True):
        np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-4)
    assert np.ptp(expected["avg_pool"], axis=0).max() > 1e-2
    assert node_counts(onnx.load(path).graph)["Transpose"] == 1
    session_of(path, optimized=tmp_path / "optimized.onnx")
    nodes = node_counts(onnx.load(tmp_path / "optimized.onnx").graph)
    assert (nodes["QuickGelu"], nodes["BatchNormalization"]) == (49, 2)


def test_resnet50(tmp_path):
    network, path = dl4py.load("zoo:resnet50"), tmp_path / "resnet.onnx"
    x = np.random.default_rng(0).normal(size=(3, 3, 224, 224)).astype("float32")
    dl4py.save(network, path, preprocessing=False)
    np.testing.assert_allclose(
        run_file(path, {"input": x})[0], network.output(x), rtol=1e-3, atol=1e-8
    )
    assert node_counts(onnx.load(path).graph)["Transpose"] == 0
