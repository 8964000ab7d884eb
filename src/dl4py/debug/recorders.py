"""Runs a model in the framework that it came from. Only here is one of those ever imported."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dl4py.errors import UnsupportedError
from dl4py.ops.record import Array

Arrays: TypeAlias = Mapping[str, Array]


def _installed(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise UnsupportedError(
            f"{package} is not installed. Install it, or pass a folder of arrays recorded elsewhere"
        ) from None


def _onnx_runtime(path: Path, feeds: Arrays, names: Sequence[str]) -> Arrays:
    import onnx

    from dl4py.formats.onnx.preprocessing import take_record

    runtime, model = _installed("onnxruntime"), onnx.load_model(path, "protobuf")
    take_record(model)  # as `load` does, so that both run the same nodes
    made = {name for node in model.graph.node for name in node.output}
    wanted = [name for name in names if name in made]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    found = zip(wanted, session.run(wanted, feeds), strict=True)
    return {name: array for name, array in found if isinstance(array, np.ndarray)}


def _tensorflow(path: Path, feeds: Arrays, names: Sequence[str]) -> Arrays:
    from dl4py.formats.tensorflow.files import graph_def

    tf = _installed("tensorflow").compat.v1
    definition = tf.GraphDef.FromString(graph_def(path).SerializeToString())
    config = tf.ConfigProto()  # rewritten nodes would lose outputs, or give other numbers
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph, tf.Session(config=config) as session:
        tf.import_graph_def(definition, name="")
        tensors = {
            tensor.name.removesuffix(":0"): tensor
            for node in graph.get_operations()
            for tensor in node.outputs
            # A list or a TensorArray is a handle there, and an array here.
            if tensor.dtype.is_numpy_compatible and graph.is_fetchable(node)
            and not (node.type.startswith("TensorArray") and tensor.shape.rank == 0)
        }  # fmt: skip
        fetches = {x: tensors[x] for x in names if x in tensors and not _is_scratch(tensors[x])}
        found = session.run(fetches, {tensors[name]: array for name, array in feeds.items()})
    return {name: np.asarray(array) for name, array in found.items()}


def _is_scratch(tensor: Any) -> bool:
    """What a batch norm keeps for its gradient is left undefined in inference."""
    return bool(tensor.op.type.startswith("FusedBatchNorm") and tensor.value_index > 2)


def _keras(path: Path, feeds: Arrays, names: Sequence[str]) -> Arrays:
    from dl4py.formats.keras.files import written_by

    # Keras 3 cannot read many older files, and masks in other ways.
    is_old = written_by(path) < (3, 0) and importlib.util.find_spec("tf_keras")
    keras = _installed("tf_keras" if is_old else "keras")
    model = keras.models.load_model(path, compile=False)
    inner = getattr(model, "_functional", model)
    depths = sorted(inner._nodes_by_depth)  # a shared layer's first call comes last
    calls = {
        (getattr(node, "operation", None) or node.layer).name: node.outputs
        for depth in depths
        for node in inner._nodes_by_depth[depth]
    }
    tensors = {
        name: x[0] if isinstance(x, list | tuple) else x
        for name, x in calls.items()
        if name in names
    }
    arrays = list(feeds.values())
    recorder = keras.Model(model.inputs, tensors)
    return dict(recorder.predict_on_batch(arrays if len(arrays) > 1 else arrays[0]))


RECORDERS: dict[str, Callable[[Path, Arrays, Sequence[str]], Arrays]] = {
    "onnxruntime": _onnx_runtime,
    "tensorflow": _tensorflow,
    "keras": _keras,
}
"""Each gives those of the named tensors that the framework has."""
