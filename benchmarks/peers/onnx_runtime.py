"""ONNX Runtime, with all of its graph optimisations."""

import onnxruntime

from peers import threads


def inference(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda count=None: session.run(None, feeds)[0]
