"""OpenVINO, in float32: left to itself, it takes bfloat16 where the processor has it."""

import os

from peers import threads


def inference(path, feeds):
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # the import itself would send an event
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})  # its fastest way
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads(),
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda count=None: request.infer(feeds, share_inputs=True)[0]
