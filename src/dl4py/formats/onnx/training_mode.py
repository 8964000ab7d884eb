"""Gives a file that was exported in training mode both of PyTorch's modes.

Such a file normalises by the batch and drops out in every run, and never stores the running
statistics that it computes. Here it does all three in training, and none in inference.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.importing.importer import Importer, Refused
from dl4py.formats.onnx.scope import AlreadyRefused, Item, Unusable
from dl4py.graph import Constant, Value
from dl4py.ops.normalization import MovingAverage
from dl4py.ops.record import Array
from dl4py.samediff.batch_norm import Statistic
from dl4py.train.roles import Edge

_STATISTICS = (3, 4)  # among BatchNormalization's inputs
_HAS_TRAINING_MODE = {"Dropout": 12, "BatchNormalization": 14}
"""From these opsets on, a node says which mode it is in."""
_SAVED = Unusable("that BatchNormalization saves in training mode")
"""Its outputs 3 and 4 before opset 14. The standard does not say what they hold."""


class Site(NamedTuple):
    """A node of the file."""

    name: str
    op_type: str
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    opset: int
    output_count: int
    may_not_run: bool


class TrainingMode:
    def __init__(self, importer: Importer, producer: str) -> None:
        self._importer, self._is_pytorch = importer, producer == "pytorch"

    def outputs(self, site: Site) -> Sequence[Item] | None:
        """Adds a node that the file pins to training mode. Any other is left to its rule."""
        is_old = site.opset < _HAS_TRAINING_MODE.get(site.op_type, 0)
        match site.op_type, site.inputs:
            case "BatchNormalization", [_, _, _, Value() as mean, Value() as variance]:
                if site.output_count > 1 if is_old else site.attributes.get("training_mode"):
                    stored = [x for x in map(_stored, (mean, variance)) if x is not None]
                    return [*self._batch_norm(site, stored), *[_SAVED] * 2 * is_old]
            case "Dropout", [Value(), _, Value() as mode] if not is_old:
                if (array := _stored(mode)) is not None and array.any():
                    return self._dropout(site)
            case "Dropout", [Value() as x] if is_old and self._is_pytorch:
                # For inference, PyTorch leaves the node out.
                mode = self._importer.graph.constant(True)
                return self._dropout(site._replace(inputs=[x, None, mode]))
        return None

    def _batch_norm(self, site: Site, stored: Sequence[Array]) -> Sequence[Value]:
        settings = {key: x for key, x in site.attributes.items() if key != "training_mode"}
        if len(stored) < len(_STATISTICS):  # fed, or computed from the batch: nothing to keep
            return self._add(site, attributes=settings | {"training_mode": 1}, output_count=3)
        if self._importer.graph.parent:
            raise UnsupportedError(
                "in training mode inside a loop or a branch; export the model in inference mode"
            )
        # At momentum 0 the node gives the batch's moments, which can then be measured alone.
        by_batch = settings | {"training_mode": 1, "unbiased": 1, "momentum": 0.0}
        inputs = [*site.inputs[:3], *(self._importer.graph.constant(x * 0) for x in stored)]
        result, *moments = self._add(site, inputs=inputs, attributes=by_batch, output_count=3)
        [inference] = self._add(site, attributes=settings, output_count=1)
        average, running = MovingAverage(settings.get("momentum", 0.9)), []
        with self._importer.graph.scope(site.name, inference.producer.origin):
            for position, initial, moment in zip(_STATISTICS, stored, moments, strict=True):
                running.append(updated := average(site.inputs[position], moment))
                reads = Edge(inference.producer, position), Edge(updated.producer, 0)
                self._importer.statistics.append(Statistic(initial, *reads, updated))
        return [ops.by_mode(result, inference), *running]

    def _dropout(self, site: Site) -> Sequence[Value]:
        training = self._add(site, opset=max(site.opset, _HAS_TRAINING_MODE["Dropout"]))
        inference = self._add(site, inputs=site.inputs[:1])
        # Before opset 10 the mask has the input's type.
        return [
            ops.by_mode(ops.cast(on, off.dtype), off)
            for on, off in zip(training, inference, strict=True)
        ]

    def _add(self, site: Site, **changes: Any) -> Sequence[Value]:
        outputs = self._importer.node(**site._replace(**changes)._asdict())
        if isinstance(outputs, Refused):
            raise AlreadyRefused
        return outputs


def _stored(value: Value) -> Array | None:
    """Its elements, if the file holds them."""
    dtypes = []
    while value.producer.op.label in ("Identity", "Cast") and (source := value.producer.inputs[0]):
        dtypes.append(value.dtype)
        value = source
    if not isinstance(op := value.producer.op, Constant):
        return None
    array = op.array
    for dtype in reversed(dtypes):
        array = array.astype(dtype)
    return array
