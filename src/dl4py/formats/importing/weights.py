"""Tells a file's weights from its other constants, which it stores alike.

A constant is a weight if it reaches an input that a rule marks as one, is a table that the data
indexes, or shifts or scales what weights have computed. So shapes, running statistics, scalars
such as an epsilon, masks, and the normalisation of the input stay as they are.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from dl4py.formats.importing.rules import Imported
from dl4py.graph import Constant, Graph, Node, Placeholder, Value
from dl4py.graph.walks import past_identities
from dl4py.ops.control import ControlFlow, Scan, While
from dl4py.ops.record import Array

_SHIFTS, _SCALES, _LOOKUPS = ("Add", "AddV2"), ("Mul",), ("Gather", "GatherV2", "ResourceGather")
# What a weight may pass through on the way to its op.
_REARRANGING = {
    *_LOOKUPS, "BroadcastTo", "Cast", "Concat", "ConcatV2", "Expand", "ExpandDims", "Identity",
    "Pack", "ReadVariableOp", "Reshape", "Slice", "Split", "SplitV", "Squeeze", "StridedSlice",
    "Tile", "Transpose", "Unpack", "Unsqueeze",
}  # fmt: skip
# By how many inputs: what is subtracted or divided by is a statistic of an unfused batch norm.
_ARITHMETIC = {"Add": 2, "AddV2": 2, "Mul": 2, "Sub": 1, "Div": 1, "RealDiv": 1, "Neg": 1}
# Quantisation-aware training rounds a weight on its way. The range is no weight.
_ARITHMETIC |= {f"FakeQuantWithMinMax{kind}": 1 for kind in ("Args", "Vars", "VarsPerChannel")}
_ARITHMETIC |= {f"QuantizeAndDequantize{version}": 1 for version in ("", "V2", "V3", "V4")}
_MASK_SIZE = 1e4  # what is this large hides attention scores, and is no bias
# What exporters call the zeros of a first state, or the ones of a normalisation without a scale.
_FILLER = re.compile(r"((^|/)(zeros|ones)(_like)?|/Const(ant)?)(_\d+)?(_output_0)?$")

_Role: TypeAlias = Literal["statistic", "weight", "table", "scale", "shift", "product's shift"]
"""What the constants that reach an input may be."""


def weights_of(graph: Graph) -> list[Value]:
    search = _Search()
    search.fed.update(x.outputs[0] for x in graph.nodes if isinstance(x.op, Placeholder))
    search.visit(graph, {})
    found = search.weights - search.statistics
    values = (x.outputs[0] for x in graph.nodes if x.outputs)
    return [x for x in values if x in found and not _is_fixed(x)]


class _Search:
    def __init__(self) -> None:
        self.fed: set[Value | None] = set()
        """The values that depend on the data."""
        self.learnt: set[Value | None] = set()
        """Those of them that also depend on a weight."""
        self.weights: set[Value] = set()
        self.statistics: set[Value] = set()
        self._outer: dict[Value, Value] = {}
        self._has_source: dict[_Role, dict[Value, bool]] = defaultdict(dict)

    def visit(self, graph: Graph, outer: Mapping[Value, Value]) -> None:
        self._outer |= outer
        for node in graph.nodes:
            if self.fed.isdisjoint(node.inputs):
                continue
            self.fed.update(node.outputs)
            if self._takes_weights(node) or not self.learnt.isdisjoint(node.inputs):
                self.learnt.update(node.outputs)

    def _takes_weights(self, node: Node) -> bool:
        if isinstance(node.op, ControlFlow):
            return self._visit_bodies(node.op, node.inputs)
        if not isinstance(node.op, Imported):
            return False
        rule, label = node.op.rule, node.op.label
        inputs = node.inputs[rule.takes_context :]
        self._mark("statistic", inputs, rule.statistics)
        found = self._mark("weight", inputs, rule.weights)
        if label in _LOOKUPS:
            found |= self._mark("table", inputs, [0])
        elif label in _SHIFTS and not self.learnt.isdisjoint(inputs):
            shift: _Role = "product's shift" if _made_by("MatMul", inputs) else "shift"
            found |= self._mark(shift, inputs, [0, 1])
        elif label in _SCALES and not self.learnt.isdisjoint(inputs):
            found |= self._mark("scale", inputs, [0, 1])
        elif label == "Sub" and inputs[1] in self.learnt and _made_by("Mul", inputs[1:]):
            # An unfused layer norm shifts by beta - mean × scale. Beta is a vector, as a scale is.
            found |= self._mark("scale", inputs, [0])
        return found

    def _visit_bodies(self, op: ControlFlow, inputs: Sequence[Value | None]) -> bool:
        count = len(self.weights)
        for body in op.bodies:
            operands, outer = inputs[len(inputs) - len(body.parameters) :], {}
            for position, (name, operand) in enumerate(zip(body.parameters, operands, strict=True)):
                if operand and operand not in self.fed and not _varies(op, position):
                    outer[body.graph[name]] = operand
                    continue
                self.fed.add(body.graph[name])
                if operand in self.learnt:
                    self.learnt.add(body.graph[name])
            self.visit(body.graph, outer)
        return len(self.weights) > count

    def _mark(self, role: _Role, inputs: Sequence[Value | None], positions: Sequence[int]) -> bool:
        """Notes the arrays of the file that these inputs are made from, and tells if any fit."""
        roots = _floats(inputs[i] for i in positions if i < len(inputs))
        pending, has_source = [*roots], self._has_source[role]
        while pending:
            if (value := pending.pop()) in has_source:
                continue
            parts = self._parts(value)
            if unvisited := [x for x in parts if x not in has_source]:
                pending += [value, *unvisited]
            elif isinstance(value.producer.op, Constant) and _fits(value, role):
                (self.statistics if role == "statistic" else self.weights).add(value)
                has_source[value] = True
            else:
                has_source[value] = any(has_source[x] for x in parts)
        return any(has_source[x] for x in roots)

    def _parts(self, value: Value) -> list[Value]:
        """What a weight may have come through to be this value."""
        label, operands = value.producer.op.label, value.producer.inputs
        if value in self._outer:
            return [self._outer[value]]
        if label in _REARRANGING:  # a shape or a position may come from the data
            return _floats(operands)
        return [] if value in self.fed else _floats(operands[: _ARITHMETIC.get(label, 0)])


def _floats(values: Iterable[Value | None]) -> list[Value]:
    return [x for x in values if x and x.type.is_float]


def _varies(op: ControlFlow, position: int) -> bool:
    """Whether a parameter of a loop's body differs from one step to the next."""
    if isinstance(op, Scan) and op.states <= position < op.states + op.sequences:
        return True
    step = op.bodies[-1]
    states = op.states if isinstance(op, Scan) else len(step.results) * isinstance(op, While)
    if position >= states:
        return False
    return past_identities(step.graph[step.results[position]]).name != step.parameters[position]


def _made_by(label: str, values: Sequence[Value | None]) -> bool:
    return any(x and x.producer.op.label == label for x in values)


def _array(constant: Value) -> Array:
    assert isinstance(constant.producer.op, Constant)
    return constant.producer.op.array


def _fits(constant: Value, role: _Role) -> bool:
    """What is added or multiplied has to be a bias or a scale, and no mask or fixed factor."""
    if not constant.rank or role in ("statistic", "weight", "table"):
        return constant.rank > (role == "table")
    if (array := _array(constant)).size <= 1:  # a bias only where a product has one column
        return role == "product's shift"
    is_vector = array.size == max(array.shape)
    # Swin hides scores by a mere -100.
    is_mask = np.abs(array).max() >= _MASK_SIZE or (
        array.min() <= -100 and np.isin(array, (0, array.min())).all()
    )
    return bool((is_vector or role != "scale") and not is_mask)


def _is_fixed(constant: Value) -> bool:
    """Whether a formula gave it: a filler, or a table of sines and cosines for positions."""
    if not (array := _array(constant)).size:
        return True
    if _FILLER.search(constant.name) and array.min() == array.max() and array.max() in (0, 1):
        return True
    if (table := array.squeeze()).ndim != 2 or table.shape[1] < 4:
        return False
    starts_at_angle_zero = 2 * (table[0] == 0).sum() == 2 * (table[0] == 1).sum() == len(table[0])
    return bool(
        starts_at_angle_zero
        and np.allclose(np.square(table, dtype=float).mean(axis=1), 0.5, atol=1e-3)
        and (table % 1).any()
    )
