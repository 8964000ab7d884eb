"""Our ONNX exports beside PyTorch's own, with the same weights, in ONNX Runtime.

The two take turns. The target is a ratio of at most 1.10. Run it on an idle machine.
"""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import timm
from peers import pytorch
from peers.torch_efficientnet import EfficientNetB0

import dl4py

SIDE = 224
ROUNDS = {1: 25, 8: 7}  # by batch size


def efficientnet():
    ours, theirs = dl4py.zoo.EfficientNetB0(), EfficientNetB0(1000)
    theirs.take(ours.param_table())
    return ours, theirs, (0, 2, 3, 1)


def resnet():
    theirs = timm.create_model("resnet50.a1_in1k", pretrained=True)
    return dl4py.zoo.ResNet50(pretrained=True), theirs, (0, 1, 2, 3)


def opened(path):
    """A session, and the number of nodes that its optimiser leaves."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path.with_suffix(".optimized"))
    options.log_severity_level = 3
    # A waiting session would otherwise spin on the cores that the other one is timed on.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return session, len(onnx.load(options.optimized_model_filepath, "protobuf").graph.node)


def compare(name, build, folder):
    model, module, layout = build()
    paths = folder / "ours.onnx", folder / "theirs.onnx"
    dl4py.save(model, paths[0], preprocessing=False)
    pytorch.export(module, SIDE, paths[1])
    sessions, counts = zip(*map(opened, paths), strict=True)
    print(f"{name}: {counts[0]} nodes after optimisation, PyTorch's export {counts[1]}")
    for batch, rounds in ROUNDS.items():
        x = np.random.default_rng(0).random((batch, 3, SIDE, SIDE), "float32")
        sides = [
            partial(session.run, None, {"input": np.ascontiguousarray(images)})
            for session, images in zip(sessions, [x.transpose(layout), x], strict=True)
        ]
        np.testing.assert_allclose(*(side()[0] for side in sides), rtol=1e-2, atol=1e-7)
        times = [[timeit.timeit(side, number=1) * 1e3 for side in sides] for _ in range(rounds)]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        print(f"  batch {batch}: {ours:.1f} ms against {theirs:.1f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare("EfficientNet-B0", efficientnet, Path(scratch))
        compare("ResNet-50", resnet, Path(scratch))
