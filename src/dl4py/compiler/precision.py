"""Mixed precision, as a pass over a plan: its float32 matmuls are computed in bfloat16.

What lies between two matmuls stays in bfloat16 if it comes to no harm there, so that no pair
of casts is needed. Whatever leads anywhere else, as to a loss, a statistic or a result, is float32.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.graph import Function, Node, Op, Trait, Type, Value
from dl4py.ops.attention import Attention
from dl4py.ops.convolution import DepthwiseConv
from dl4py.ops.elementwise import Cast
from dl4py.tensors import CPU, Variables

_FLOAT32, _BFLOAT16 = "float32", "bfloat16"


def cast_to_bfloat16(function: Function, variables: Variables) -> None:
    """Edit the plan in place. It takes and gives what it did before."""
    graph = function.graph
    results = function.result_values
    nodes = needed_nodes(graph, results)
    matmuls = {node for node in nodes if _is_matmul(node, variables.device)}
    between, casts = _leading_to(matmuls, nodes, results), _Casts(variables.device)
    graph.nodes = []
    for node in nodes:
        follows = node in between and any(node.inputs[i] in casts.made for i in _carried(node))
        graph.nodes += casts.in_place_of(node) if follows or node in matmuls else [node]


def cpu_multiplies_bfloat16() -> bool:
    """Where oneDNN cannot, PyTorch falls back on loops that take many times as long as float32."""
    return torch._C._has_mkldnn and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class _Casts:
    """The bfloat16 counterparts of float32 values. The casts that nobody needs are never run."""

    def __init__(self, device: torch.device) -> None:
        self._emulates = device == CPU and not cpu_multiplies_bfloat16()
        self.made: dict[Value | None, Value] = {}
        """Those that a node in bfloat16 gives."""
        self._cast: dict[tuple[Op, Value], Value] = {}
        self._added: list[Node] = []

    def in_place_of(self, node: Node) -> list[Node]:
        self._added, inputs, data = [], list(node.inputs), _data(node)
        for position in _carried(node):
            is_bias = isinstance(node.op, Attention) and position == 3
            inputs[position] = self._in_bfloat16(
                inputs[position], _SATURATE if is_bias else _DOWN, node
            )
        if self._emulates and Trait.MATMUL in node.op.traits:
            outputs = self._emulated(node, inputs)
        else:
            outputs = self._add(node.op, inputs, node, like=data)
            self._added[-1].outputs += node.outputs[len(data) :]
        self.made.update(zip(data, outputs, strict=True))
        pairs = zip(outputs, data, strict=True)
        return self._added + [Node(_UP, (y,), node.origin, (x,)) for y, x in pairs]

    def _emulated(self, node: Node, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        """What the hardware would compute: rounded operands, sums in float32, a rounded result."""
        wide = [x and self._add(_UP, [x], node, [x], _FLOAT32)[0] for x in inputs]
        exact = self._add(node.op, wide, node, node.outputs, _FLOAT32)
        return self._add(_DOWN, exact, node, like=exact)

    def _in_bfloat16(self, x: Any, cast: Op, user: Node) -> Value:
        if x in self.made:
            return self.made[x]
        if (key := (cast, x)) not in self._cast:
            [self._cast[key]] = self._add(cast, [x], user, like=[x])
        return self._cast[key]

    def _add(
        self,
        op: Op,
        inputs: Sequence[Value | None],
        user: Node,
        like: Sequence[Value],
        dtype: str = _BFLOAT16,
    ) -> tuple[Value, ...]:
        self._added.append(node := Node(op, tuple(inputs), user.origin))
        node.outputs = tuple(Value("", Type(dtype, x.type.dims), node, x.graph) for x in like)
        return node.outputs


@dataclass(frozen=True)
class Saturate(Op):
    """A cast that keeps finite numbers finite. Masks use float32's least, which would not be."""

    traits = Trait.CAPTURABLE

    def run(self, x: Tensor) -> Tensor:
        most = torch.finfo(torch.bfloat16).max
        return torch.where(x.isinf(), x, x.clamp(-most, most)).bfloat16()


_UP, _DOWN, _SATURATE = Cast(_FLOAT32), Cast(_BFLOAT16), Saturate()


def _is_matmul(node: Node, device: torch.device) -> bool:
    if type(node.op) is DepthwiseConv and device == CPU:
        return False  # oneDNN's gradients for it in bfloat16 take ten times as long as ours
    return Trait.MATMUL in node.op.traits and node.outputs[0].dtype == _FLOAT32


def _carried(node: Node) -> list[int]:
    """The positions of the inputs that are bfloat16 when the node is."""
    inputs = node.inputs[:1] if Trait.WIDE_PARAMETERS in node.op.traits else node.inputs
    return [position for position, x in enumerate(inputs) if x and x.dtype == _FLOAT32]


def _leading_to(matmuls: set[Node], nodes: Sequence[Node], results: Sequence[Value]) -> set[Node]:
    """The harmless nodes whose outputs reach nothing but matmuls, by way of others like them."""
    found, needed_wide = set(), set[Value | None](results)
    for node in reversed(nodes):
        if Trait.BFLOAT16_SAFE in node.op.traits and needed_wide.isdisjoint(_data(node)):
            found.add(node)
        carried = _carried(node) if node in found or node in matmuls else ()
        needed_wide.update(x for position, x in enumerate(node.inputs) if position not in carried)
    return found


def _data(node: Node) -> tuple[Value, ...]:
    return node.outputs[:1] if Trait.WIDE_PARAMETERS in node.op.traits else node.outputs
