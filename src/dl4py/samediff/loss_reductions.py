"""How a graph's losses on the parts of a batch make up its losses on the whole.

A graph's loss is its own: a sum, a mean over examples, or a mean over what a mask lets through.
The ops show what a mean would divide by, and a trial on the first batch shows whether it is one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from dl4py.data.dataset import DataSet
from dl4py.graph import Graph, Value, Variable
from dl4py.graph.walks import descendants
from dl4py.samediff.batches import placeholders_of
from dl4py.samediff.class_weights import DIVISIONS
from dl4py.train.parts import Reduction, Reductions

Run: TypeAlias = Callable[[DataSet, Sequence[str], int], dict[str, Tensor]]
"""The named values for a batch in inference mode, with the random numbers of a step."""
Kind: TypeAlias = Literal["sum", "mean", "neither"]

_CURVED = "sqrt", "rsqrt", "square", "pow", "exp", "log", "log1p", "tanh", "sigmoid"
_TOLERANCE = 1e-4


def reductions_of(graph: Graph, losses: Sequence[str], run: Run) -> Reductions:
    each = [_Loss(graph[name], run) for name in losses]
    return lambda batch: [Reduction(x.name, x.kind(batch), x.divisor(batch)) for x in each]


class _Loss:
    def __init__(self, value: Value, run: Run) -> None:
        self.name, self._run = value.name, run
        self._counted, self._reduction = _counted(value) or ("", None)
        self._kind: Kind | None = "neither" if _is_curved(value) else None

    def divisor(self, batch: DataSet) -> float:
        if not self._counted:
            return len(batch)
        x = self._run(batch, [self._counted], 0)[self._counted]
        if not self._reduction:
            return float(x)
        weights = x != 0 if self._reduction == "mean_by_nonzero_weight_count" else x
        return len(batch) * float(weights.double().mean())

    def kind(self, batch: DataSet) -> Kind | None:
        """None while the batches have not told."""
        self._kind = self._kind or self._tried(batch)
        return self._kind

    def _tried(self, batch: DataSet) -> Kind | None:
        rows = np.arange(len(batch))
        some = rows[: -(-len(rows) // 2)]
        parts = batch, batch[some]
        a, b, joined = map(self._value, (*parts, batch[np.concatenate([rows, some])]))
        m, n = map(self.divisor, parts)
        if not (m and n and math.isfinite(a + b + joined)):
            return None
        errors: dict[Kind, float] = {
            "sum": abs(a + b - joined),
            "mean": abs((a * m + b * n) / (m + n) - joined),
        }
        bound = self._precision * max(abs(a), abs(b), abs(joined))
        if max(errors.values()) <= bound:
            return None
        is_random = self._value(batch, step=1) != a
        return (
            min(errors, key=errors.__getitem__)
            if is_random or min(errors.values()) <= bound
            else "neither"
        )

    def _value(self, batch: DataSet, step: int = 0) -> float:
        loss = self._run(batch, [self.name], step)[self.name]
        self._precision = max(_TOLERANCE, 4 * torch.finfo(loss.dtype).eps)
        return float(loss.sum())


def _fed_operands(value: Value) -> list[Value]:
    return [x for x in value.producer.inputs if x and placeholders_of(value.graph, [x.name])]


def _is_curved(loss: Value) -> bool:
    """As the root of a mean is. A trial would miss that on parts with nearly equal losses."""
    node, label = loss.producer, loss.producer.op.label.lower()
    fed = _fed_operands(loss)
    if not fed or any(x.type.dims != () for x in fed):
        return False
    if label in DIVISIONS and node.inputs[1] in fed and _has_gradient(fed.pop()):
        return True
    return label in _CURVED or any(map(_is_curved, fed))


def _has_gradient(value: Value) -> bool:
    nodes = [x for x in value.graph.nodes if any(y.type.is_float for y in x.outputs)]
    return value in descendants(nodes, (x.outputs[0] for x in nodes if isinstance(x.op, Variable)))


def _counted(loss: Value) -> tuple[str, str | None] | None:
    """The weights of a loss op with its reduction, or a number that the loss is divided by."""
    node = loss.producer
    reduction = node.op.arguments.get("reduction")
    if reduction in ("mean_by_weight", "mean_by_nonzero_weight_count") and node.inputs[1]:
        return node.inputs[1].name, reduction
    fed = _fed_operands(loss)
    if any(x.type.dims not in ((), None) for x in fed):
        return None
    if node.op.label.lower() in DIVISIONS and node.inputs[1] in fed:
        return fed[-1].name, None
    return next(filter(None, map(_counted, fed)), None)
