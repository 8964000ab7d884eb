"""DL4J in a JVM of its own, on the libraries that `make interop` fetches."""

import json
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CLASSPATH = HERE.parents[1] / "tests" / "interop" / "target" / "classpath.txt"


def training(model, batches, steps, setup):
    """`model` is a zip, and `batches` an npz with x0, y0, perhaps mask0, x1 and so on."""
    command = ["java", "-Xmx2g", "-Dorg.bytedeco.javacpp.maxbytes=16g"]
    command += "-Dorg.bytedeco.javacpp.maxphysicalbytes=0", "-cp", CLASSPATH.read_text()
    command += HERE / "Fit.java", model, batches
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    jvm = setup.cleanup.enter_context(subprocess.Popen(command, **pipes))

    def run(count=None):
        print(count or steps, file=jvm.stdin, flush=True)
        for line in jvm.stdout:
            if line.startswith("scores "):
                return json.loads(line.removeprefix("scores "))
        raise RuntimeError(f"DL4J could not train {model}; its error is above")

    return run
