"""An LSTM, with its mask and its peepholes, as one kernel for all its steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dl4py.graph import Graph, Op, Type, Value
from dl4py.kernels import lstm
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.lstm_cell import ACTIVATIONS, Cell
from dl4py.ops.elementwise import Unary
from dl4py.ops.formulas import hard_sigmoid
from dl4py.ops.recurrent import LSTM
from dl4py.runtime.fused.methods import Dense

_DENSE = Dense()


@dataclass(frozen=True)
class Recurrence(Op):
    """Takes and gives what `LSTM` does."""

    cell: Cell
    cell_clip: float

    def infer(self, *types: Any) -> tuple[Type, ...]:
        return LSTM().infer(*types)

    def run(self, *inputs: Tensor | None) -> Any:
        absent = [None] * (8 - len(inputs))
        return _Recurrence.apply(self, torch.is_grad_enabled(), *inputs, *absent)


def recurrence_for(op: Op, inputs: Sequence[Value | None]) -> Recurrence | None:
    """What stands in for `op`, if that is an LSTM which the kernels run best."""
    if not isinstance(op, LSTM) or not _fit(inputs):
        return None
    state: Any = inputs[4]
    types = (x.type if x else None for x in inputs)
    if op.has_kernel(*types) and not lstm.pays(*state.type.sizes):
        return None
    functions = op.gate_activation, op.activation, op.output_activation or op.activation
    names = [_name_of(function, state.type) for function in functions]
    if any(name not in ACTIVATIONS for name in names):
        return None
    return Recurrence(Cell(names[0], names[1], names[2], op.hold_masked), op.cell_clip)


def _fit(inputs: Sequence[Value | None]) -> bool:
    """Kernels trust the sizes, and have no case for empty tensors or for broadcasting."""
    if any(x and (x.dtype != "float32" or not x.type.is_static) for x in inputs):
        return False
    shapes = [x and x.type.sizes for x in inputs]
    match shapes:
        case [(batch, time, features), _, (units, _), *_] if batch * time * features * units:
            weights = (features, 4 * units), (units, 4 * units), (4 * units,)
            expected = *weights, (batch, units), (batch, units), (batch, time), (3, units)
            return all(x in (None, y) for x, y in zip(shapes[1:], expected, strict=False))
    return False


def _name_of(activation: Callable[[Value], Value], type: Type) -> str | None:
    """None for the identity, and "" for a function that has no name."""
    if activation is hard_sigmoid:
        return "hard_sigmoid"
    x = Graph().placeholder("x", type)
    if (y := activation(x)) is x:
        return None
    op = y.producer.op
    return op.name if isinstance(op, Unary) and y.producer.inputs[0] is x else ""


def _extras(op: Recurrence, *tensors: Tensor | None) -> lstm.Extras:
    mask, peepholes = (x if x is None else x.contiguous() for x in tensors)
    return lstm.Extras(mask, peepholes, float(op.cell_clip) or None)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Recurrence, may_learn: bool, *inputs: Any) -> tuple[Tensor, ...]:
        x, w, r, b, h, c, mask, peepholes = inputs
        x, projected = x.contiguous(), x.new_empty(*x.shape[:2], len(b))
        _DENSE.forward(x, _DENSE.prepare(w), Epilogue(projected, b.contiguous()), None)
        extras, tracing = _extras(op, mask, peepholes), may_learn and any(ctx.needs_input_grad)
        results, trace = lstm.forward(op.cell, extras, projected, r, h, c, tracing=tracing)
        if trace:
            ctx.op = op
            ctx.save_for_backward(x, w, r, mask, peepholes, *trace)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, w, r, mask, peepholes, *kept = ctx.saved_tensors
        _, _, for_x, for_w, for_r, for_b, _, _, for_mask, for_peepholes = ctx.needs_input_grad
        cell, extras, trace = ctx.op.cell, _extras(ctx.op, mask, peepholes), lstm.Trace(*kept)
        d = lstm.backward(cell, extras, trace, r, gradients, for_mask=for_mask and not cell.holds)
        return (
            None,
            None,
            _DENSE.input_gradient(d.gates, w, x.shape) if for_x else None,
            _DENSE.weight_gradient(d.gates, x) if for_w else None,
            _DENSE.weight_gradient(d.gates, trace.h) if for_r else None,
            d.bias.sum(0) if for_b else None,
            d.h,
            d.c,
            d.mask,
            d.peepholes.sum(0) if for_peepholes else None,
        )
