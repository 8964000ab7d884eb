"""The real DL4J in one JVM (tests/interop), as Python objects."""

import base64
import json
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from dl4py.library.dtypes import DATA_TYPES

PROJECT = Path(__file__).parents[1] / "interop"
CLASSPATH = PROJECT / "target" / "classpath.txt"
TYPES = {name: type.java_name for name, type in DATA_TYPES.items()}


class JavaError(Exception):
    pass


class Died(JavaError):
    pass


def encode(array):
    wide = np.asarray(array).astype(_wide(array.dtype.name))
    elements = base64.b64encode(wide.tobytes()).decode()
    return {"type": TYPES[array.dtype.name], "shape": array.shape, "elements": elements}


def decode(node):
    if "elements" not in node:
        return node
    dtype = {java: name for name, java in TYPES.items()}[node["type"]]
    elements = np.frombuffer(base64.b64decode(node["elements"]), _wide(dtype))
    # ND4J has an empty array without axes.
    return elements.astype(dtype).reshape(node["shape"] if elements.size or node["shape"] else 0)


def _wide(dtype):
    return ">f8" if "float" in dtype else ">i8"


class Jvm:
    timeout = 300
    """The seconds that one job may take."""

    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory()
        self._for_ops = None
        self._start()

    def _start(self):
        classpath = os.pathsep.join([str(PROJECT / "target" / "classes"), CLASSPATH.read_text()])
        self._process = subprocess.Popen(
            [
                *("java", "-Xmx3g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
                *(f"-Djava.io.tmpdir={self._scratch.name}", "-cp", classpath, "reference.Main"),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._scratch.name,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            text=True,
        )

    def close(self):
        if self._for_ops:
            self._for_ops.close()
        self._process.communicate()
        self._scratch.cleanup()

    def ask(self, job, **fields):
        request = json.dumps({"job": job, **fields}, default=encode)
        deadline = time.monotonic() + self.timeout
        watchdog = threading.Timer(self.timeout, self._process.kill)
        watchdog.start()
        try:
            print(request, file=self._process.stdin, flush=True)
            # Native code prints here too.
            line = next((x for x in self._process.stdout if x.startswith("reply ")), None)
        finally:
            watchdog.cancel()
        if line is None:
            self._process.communicate()
            self._start()  # so that a crash or a hang in native code fails one test only
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the JVM did not answer {job!r} in {self.timeout} s")
            raise Died("the JVM died")
        reply = json.loads(line.removeprefix("reply "), object_hook=decode)
        if "error" in reply:
            raise JavaError(reply["error"][:3000])
        return reply["result"]

    def _ask_apart(self, job, **fields):
        """Some native ops write out of bounds, which kills the JVM at some later job.

        So they get a JVM that holds no networks, and a job that meets its death has a fresh one.
        """
        self._for_ops = self._for_ops or Jvm()
        try:
            return self._for_ops.ask(job, **fields)
        except Died:
            return self._for_ops.ask(job, **fields)

    def exec_op(self, name, inputs, i_args=(), t_args=(), b_args=(), d_args=()):
        """The outputs of one of libnd4j's named ops."""
        spelt = [json.dumps(float(x)) for x in t_args]  # Java parses "Infinity"; its JSON does not
        types = [TYPES[dtype] for dtype in d_args]
        return self._ask_apart(
            "exec",
            name=name,
            inputs=inputs,
            i_args=i_args,
            t_args=spelt,
            b_args=b_args,
            d_args=types,
        )

    def evaluate(self, code, *arrays):
        """A Java expression, or statements with a return, that sees `arrays`."""
        return self.ask("evaluate", code=code, arrays=arrays)

    def run_graph(self, path, feeds, names, gradients=False):
        """The named variables of a SameDiff file, or the loss's gradients for them."""
        return self._ask_apart(
            "runGraph", path=str(path), feeds=feeds, names=names, gradients=gradients
        )

    def fit_graph(self, path, target, data, steps):
        """Train a SameDiff file on one batch, and save the result as `target`."""
        self.ask("fitGraph", path=str(path), target=str(target), steps=steps, **_fields(data))

    def build(self, code, *arrays):
        """The network for Java code that gives a configuration or a model."""
        return JavaNetwork(self, self.ask("build", code=code, arrays=arrays))

    def load(self, path):
        return JavaNetwork(self, self.ask("load", path=str(Path(path).resolve())))


class JavaNetwork:
    """Data is a dl4py DataSet. Dicts in it must hold every input or output, in order."""

    def __init__(self, jvm, number):
        self._jvm, self._number = jvm, number

    def _ask(self, job, **fields):
        return self._jvm.ask(job, net=self._number, **fields)

    def evaluate(self, code, *arrays):
        """As Jvm.evaluate; the code also sees this network as `model`."""
        return self._ask("evaluate", code=code, arrays=arrays)

    def derive(self, code):
        """The network that Java code makes from `model`."""
        return JavaNetwork(self._jvm, self._ask("build", code=code))

    def save(self, path):
        return Path(self._ask("save", path=str(Path(path).resolve())))

    def params(self):
        return _flat(self._ask("state")["params"])

    def updater_state(self):
        return _flat(self._ask("state")["updater"])

    def set_params(self, params):
        self._ask("setParams", params=params)

    def output(self, features, features_mask=None):
        masks = _listed(features_mask, like=features)
        outputs = self._ask("output", features=_listed(features), features_masks=masks)
        return outputs if len(outputs) > 1 else outputs[0]

    def gradients(self, data):
        """The score, and the gradients summed over the examples, by DL4J's parameter names."""
        found = self._ask("gradients", **_fields(data))
        return float(found["score"]), found["gradients"]

    def fit(self, data, steps=1):
        """The score of each iteration."""
        return [float(score) for score in self._ask("fit", steps=steps, **_fields(data))]


def _flat(array):
    return np.empty(0) if array is None else array.ravel()


def _listed(arrays, like=None):
    if isinstance(arrays, dict):
        return [arrays.get(name) for name in like or arrays]
    return None if arrays is None else [arrays]


def _fields(data):
    return {
        "features": _listed(data.features),
        "labels": _listed(data.labels),
        "features_masks": _listed(data.features_mask, like=data.features),
        "labels_masks": _listed(data.labels_mask, like=data.labels),
    }
