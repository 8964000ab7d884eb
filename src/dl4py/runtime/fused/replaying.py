"""Joins a run of small kernels into one step that replays them."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from math import prod

import torch
from torch import Tensor

from dl4py.graph import Constant, Function, Graph, Node, Value
from dl4py.kernels.images import in_rows
from dl4py.kernels.recording import Recording, record
from dl4py.ops.shape import Reshape
from dl4py.runtime.fused.normalization import FixedNormalize
from dl4py.runtime.fused.prepared import HoldsWeights, Prepared, Stamp
from dl4py.runtime.fused.product import FixedProduct
from dl4py.runtime.fused.spatial import Gate, Largest, SpatialMean
from dl4py.runtime.program import Program
from dl4py.runtime.tensors import Variables

_FEWEST_KERNELS = 8
_USUAL_SIZE = 1 << 18  # with larger outputs, starting a kernel is nothing beside running it


class Replayed(HoldsWeights):
    """Records its program at the first call, and again when the weights have changed."""

    def __init__(
        self, program: Program, prepared: Sequence[Prepared], variables: Variables
    ) -> None:
        self._program, self._prepared = program, prepared
        self._stamp = Stamp({name for x in prepared for name in x.names}, variables)
        self._latest: tuple[object, object, Recording | None] = None, None, None

    def run(self, *given: Tensor) -> tuple[Tensor, ...]:
        inputs = [*map(in_rows, given)]
        key = self._stamp.read(), torch.get_num_threads()
        seen, _, recording = self._latest
        if key == seen:
            return recording(*inputs) if recording else tuple(self._program(*inputs))
        weights = [x.run() for x in self._prepared]  # the recording points into these
        outputs, recording = record(self._program, inputs)
        self._latest = key, weights, recording
        return outputs


def _is_replayable(node: Node, learning: Collection[Value | None]) -> bool:
    y = node.outputs[0]
    if isinstance(node.op, Prepared):
        return True
    if y in learning or not y.type.is_static or y.dtype != "float32" or y.rank not in (2, 4):
        return False
    if isinstance(node.op, Reshape):  # between [examples, channels] and images of one pixel
        x, shape = node.inputs
        is_fixed = bool(shape and isinstance(shape.producer.op, Constant))
        return bool(
            x
            and is_fixed
            and x.type.is_static
            and x.shape[:2] == y.shape[:2]
            and prod(y.type.sizes[2:]) == 1
        )
    kinds = FixedProduct, FixedNormalize, Gate, Largest, SpatialMean
    return isinstance(node.op, kinds)


def _pays(run: Sequence[Node]) -> bool:
    sizes = [prod(node.outputs[0].type.sizes) for node in run if node.inputs]
    return len(sizes) >= _FEWEST_KERNELS and sum(sizes) <= _USUAL_SIZE * len(sizes)


def joined(
    nodes: Sequence[Node],
    results: Sequence[Value],
    learning: Collection[Value | None],
    variables: Variables,
) -> Iterator[Node]:
    """The nodes, with each long run of kernels that no gradient passes as one."""
    last_use: dict[Value | None, Node | None] = {x: node for node in nodes for x in node.inputs}
    last_use |= dict.fromkeys(results)
    sources = [node for node in nodes if not node.inputs and not isinstance(node.op, Prepared)]
    yield from sources
    rest = (node for node in nodes if node.inputs or isinstance(node.op, Prepared))
    for is_replayable, group in groupby(rest, lambda node: _is_replayable(node, learning)):
        run = list(group)
        while is_replayable and run and isinstance(run[-1].op, Prepared):  # it is the next node's
            yield run.pop()
        if not is_replayable or not _pays(run):
            yield from run
            continue
        members = set(run)
        made = dict.fromkeys(x for node in run for x in node.outputs)
        read = dict.fromkeys(x for node in run for x in node.inputs if x and x not in made)
        shapes = [x for x in read if x.dtype != "float32"]
        inputs = [x for x in read if x.dtype == "float32"]
        outputs = [x for x in made if last_use[x] not in members]
        graph = Graph()
        graph.nodes = [x.producer for x in shapes] + run
        graph.values = {x.name: x for x in (*inputs, *outputs)}
        function = Function(graph, *(tuple(x.name for x in part) for part in (inputs, outputs)))
        prepared = [node.op for node in run if isinstance(node.op, Prepared)]
        op = Replayed(Program(function, variables), prepared, variables)
        yield Node(op, tuple(inputs), run[0].origin, tuple(outputs))
