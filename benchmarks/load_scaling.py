"""Whether loading is linear: CPU time and memory at one and ten times ResNet-50's size.

The model is a chain of dense layers and ReLUs, with as many nodes and weights as ResNet-50. Each
file is loaded in a process of its own, after a tiny one of its format has paid for the imports. The
time of the process that reads HDF5 is included, and its memory is not. Needs Linux.

The system's time is shown and not judged. It goes into fresh pages, whose cost in a virtual machine
varies severalfold between runs, so the page faults are counted in its place.
"""

import gc
import json
import os
import re
import sys
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

BLOCKS, WIDTH = 88, 540  # 176 nodes and 25.7 million weights
LIMIT = 15.0
LOADS = {1: 10, 10: 2}  # by scale, to average over: Linux counts time in hundredths of a second
KERNEL = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype("float32")


def write_onnx(path: Path, blocks: int) -> None:
    from onnx import TensorProto, helper, numpy_helper

    ends = [
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["n", WIDTH])]
        for i in (0, blocks)
    ]
    model = helper.make_model(helper.make_graph([], "chain", *ends))
    for i in range(blocks):
        model.graph.initializer.append(numpy_helper.from_array(KERNEL, f"w{i}"))
        model.graph.node.add(op_type="MatMul", input=[f"x{i}", f"w{i}"], output=[f"y{i}"])
        model.graph.node.add(op_type="Relu", input=[f"y{i}"], output=[f"x{i + 1}"])
    path.write_bytes(model.SerializeToString())


def write_pb(path: Path, blocks: int) -> None:
    from tensorboard.compat.proto.graph_pb2 import GraphDef
    from tensorboard.compat.proto.types_pb2 import DT_FLOAT

    graph = GraphDef()
    graph.node.add(name="x0", op="Placeholder").attr["dtype"].type = DT_FLOAT
    for i in range(blocks):
        tensor = graph.node.add(name=f"w{i}", op="Const").attr["value"].tensor
        tensor.dtype, tensor.tensor_content = DT_FLOAT, KERNEL.tobytes()
        for size in KERNEL.shape:
            tensor.tensor_shape.dim.add(size=size)
        graph.node.add(name=f"y{i}", op="MatMul", input=[f"x{i}", f"w{i}"])
        graph.node.add(name=f"x{i + 1}", op="Relu", input=[f"y{i}"])
    path.write_bytes(graph.SerializeToString())


def keras_json(blocks: int) -> str:
    layers = [("InputLayer", {"name": "x", "batch_shape": [None, WIDTH]})]
    for i in range(blocks):
        layers += [
            ("Dense", {"name": f"d{i}", "units": WIDTH, "activation": "linear", "use_bias": False})
        ]
        layers += [("Activation", {"name": f"r{i}", "activation": "relu"})]
    stored = [{"class_name": kind, "config": config} for kind, config in layers]
    return json.dumps({"class_name": "Sequential", "config": {"name": "chain", "layers": stored}})


def write_h5(path: Path, blocks: int) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=keras_json(blocks), keras_version="3.8.0")
        for i in range(blocks):
            file[f"model_weights/d{i}/kernel"] = KERNEL
            file[f"model_weights/d{i}"].attrs["weight_names"] = ["kernel"]
        file["model_weights"].attrs["layer_names"] = [f"d{i}" for i in range(blocks)]


def write_keras(path: Path, blocks: int) -> None:
    import h5py

    with h5py.File(weights := path.with_suffix(".weights"), "w") as file:
        for i in range(blocks):
            file[f"layers/dense{f'_{i}' if i else ''}/vars/0"] = KERNEL
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", keras_json(blocks))
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.8.0"}))
        archive.write(weights, "model.weights.h5")
    weights.unlink()


def write_own(path: Path, blocks: int) -> None:
    import dl4py

    write_h5(source := path.with_suffix(".h5"), blocks)
    dl4py.save(dl4py.load(source), path, updater=False)
    source.unlink()


WRITERS = {
    "onnx": write_onnx,
    "pb": write_pb,
    "h5": write_h5,
    "keras": write_keras,
    "zip": write_own,
    "fb": write_own,
}


def usage() -> np.ndarray:
    """User and system seconds and page faults, with those of the running child that reads HDF5."""
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    stats = (Path(f"/proc/{x}/stat").read_text().rpartition(")")[2] for x in ["self", *children])
    user, system, faults = sum(np.array(x.split())[[11, 12, 7]].astype(float) for x in stats)
    return np.array([user / os.sysconf("SC_CLK_TCK"), system / os.sysconf("SC_CLK_TCK"), faults])


def megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(tiny: Path, path: Path, loads: int) -> dict[str, float]:
    """Later loads reuse the first one's pages, so only their user time counts."""
    import dl4py

    def load() -> np.ndarray:
        gc.collect()
        start = usage()
        dl4py.load(path)
        return usage() - start

    dl4py.load(tiny)
    gc.freeze()  # or only the larger load pays for one collection that walks all of torch
    before = megabytes("VmRSS")
    (user, system, faults), memory = load(), megabytes("VmHWM") - before
    user = np.mean([user, *(load()[0] for _ in range(loads - 1))])
    return {"user ms": 1000 * user, "system ms": 1000 * system, "page faults": faults, "MB": memory}


def main(formats: list[str]) -> int:
    worst = 0.0
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for suffix in formats:
            tiny, path = Path(folder, f"tiny.{suffix}"), Path(folder, f"model.{suffix}")
            WRITERS[suffix](tiny, 1)
            figures = []
            for scale, loads in LOADS.items():
                WRITERS[suffix](path, scale * BLOCKS)
                figures.append(pool.submit(measure, tiny, path, loads).result())
            path.unlink()
            small, large = figures
            ratios = {key: large[key] / max(small[key], 1) for key in small}
            cells = (f"{x} {small[x]:,.0f} → {large[x]:,.0f} ({ratios[x]:.1f}×)" for x in small)
            print(f".{suffix:5}", *cells, sep=" | ", flush=True)
            worst = max(worst, *(ratio for key, ratio in ratios.items() if key != "system ms"))
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(WRITERS)))
