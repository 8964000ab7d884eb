"""What a row of the table consists of, and the sides that all rows share."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module

import numpy as np

from rows import files

OURS, PYTORCH, COMPILED = "dl4py", "tuned PyTorch", "torch.compile"
ONNX_RUNTIME, OPENVINO, KERAS, DL4J = "ONNX Runtime", "OpenVINO", "Keras", "DL4J"
ZOO, FLOAT32 = "dl4py, zoo", "dl4py, float32"


@dataclass(frozen=True)
class Setup:
    device: str = "cpu"
    precision: str = "float32"
    compiled: bool = False
    checking: bool = False
    """Build the variant whose numbers can be compared; see `Row.checked_apart`."""
    cleanup: ExitStack = field(default_factory=ExitStack)

    def load(self, path):
        import dl4py

        options = {} if self.precision == "float32" else {"precision": self.precision}
        return dl4py.load(path, device=self.device, **options)


@dataclass(frozen=True, kw_only=True)
class Row:
    """A side is a function from a Setup to `run(count=None)`.

    In training, `run` takes `count` steps, by default all `steps`, and returns their scores.
    In inference it returns the output.
    """

    name: str
    title: str
    group: str = "table"
    target: float | None
    """The least speed that we aim for, relative to the fastest peer."""
    flops: float | Callable[[], float]
    """Of one step: two for each multiply-add of a convolution or a matrix product."""
    model: Callable
    """Setup → the dl4py model."""
    data: Callable
    """Setup → its feeds; in training, its batches as (x, y) or (x, y, None, labels mask).

    With several inputs, x and y are dicts by name.
    """
    peers: dict[str, Callable]
    steps: int = 1
    training: bool = False
    classes: int = 10
    precision: str = "float32"
    checked_apart: bool = False
    """The timed sides differ, by dropout's draws for one, so the check builds them anew."""

    @property
    def sides(self):
        sides = {OURS: self._ours} | self.peers
        if PYTORCH in sides:
            sides[COMPILED] = lambda setup: sides[PYTORCH](replace(setup, compiled=True))
        if self.training and self.group == "table":
            sides[DL4J] = self._dl4j
        return sides

    def start(self, side=OURS, setup=None):
        return self.sides[side](setup or Setup())

    def variant(self, group, name, title, peer, **changes):
        """This row with another model or precision, beside dl4py on the row as it is."""
        names = {"name": f"{self.name}-{name}", "title": f"{self.title}, {title}"}
        return replace(self, group=group, peers={peer: self._ours}, **names, **changes)

    def in_bfloat16(self):
        name = "bfloat16"
        return self.variant(name, name, name, FLOAT32, precision=name, target=None)

    def _ours(self, setup):
        from dl4py.data import DataSet, MultiDataSet

        model, data = self.model(replace(setup, precision=self.precision)), self.data(setup)
        if self.training:
            batches = [
                (MultiDataSet if isinstance(batch[0], dict) else DataSet)(*batch) for batch in data
            ]
            return lambda count=None: model.fit(batches[:count], progress=False).scores
        feeds = data if isinstance(data, dict) else {model.inputs[0]: data}
        [output] = model.outputs
        return lambda count=None: model.output(feeds, [output])[output]

    def _dl4j(self, setup):
        from peers import dl4j

        name = f"{self.name}-dl4j{'-check' * setup.checking}"
        plain = Setup(checking=setup.checking)
        model = files.network_file(name, partial(self.model, plain))
        batches = files.prepared(f"{name}.npz", _write_one_hot, self.data, plain, self.classes)
        return dl4j.training(model, batches, self.steps, setup)


def onnx_peers(file, feeds):
    """The runtimes on one ONNX file. Both arguments are functions, called in the peer's process."""

    def side(module, setup):
        return import_module(f"peers.{module}").inference(file(), feeds())

    return {
        ONNX_RUNTIME: partial(side, "onnx_runtime"),
        OPENVINO: partial(side, "openvino_runtime"),
    }


def _write_one_hot(path, data, setup, classes):
    arrays = {}
    for i, (x, y, *masks) in enumerate(data(setup)):
        arrays[f"x{i}"] = x
        arrays[f"y{i}"] = np.moveaxis(np.eye(classes, dtype="float32")[y], -1, 1).copy()
        if masks:
            arrays[f"mask{i}"] = masks[-1]
    np.savez(path, **arrays)
