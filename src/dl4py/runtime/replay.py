"""CUDA graphs: a call that keeps coming is recorded once, and then costs the host one launch.

A recording repeats kernels on fixed addresses, and nothing that the host did between them. So
feeds are copied in, results are copied out, and random numbers are drawn beforehand, as feeds.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dl4py.graph import Constant, Function, Node, Placeholder, RandomState, Variable
from dl4py.ops.attention import Attention
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.elementwise import Binary, Cast, Clip, Unary, Where
from dl4py.ops.indexing import Concat, Pad, Slice, Split
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.linalg import Linear, MatMul
from dl4py.ops.normalization import BatchNorm, BatchNormTraining, MovingAverage
from dl4py.ops.passthrough import EnsureShape, Identity, StopGradient, Watch, WithGradientOf
from dl4py.ops.pooling import AvgPool, MaxPool
from dl4py.ops.randomness import Random, RandomStreams
from dl4py.ops.reduction import Reduce, Softmax
from dl4py.ops.shape import Expand, Reshape, Transpose, Unsqueeze
from dl4py.runtime import workspaces
from dl4py.runtime.planner import needed_nodes
from dl4py.runtime.precision import Saturate
from dl4py.runtime.program import Program
from dl4py.runtime.tensors import Variables

T = TypeVar("T")

REPEATS = 10
"""Recording costs several calls and holds their memory, so it waits for so many in a row."""
ON_DEVICE = {
    *(Attention, AvgPool, BatchNorm, BatchNormTraining, Binary, Cast, Clip, Concat, Conv),
    *(ConvTranspose, DepthwiseConv, EnsureShape, Expand, Identity, LayerNorm, Linear, MatMul),
    *(MaxPool, MovingAverage, Pad, Reduce, Reshape, Saturate, Slice, Softmax, SoftmaxCrossEntropy),
    *(Split, StopGradient, Transpose, Unary, Unsqueeze, Watch, Where, WithGradientOf),
}
"""On floats, these neither read a tensor's elements nor make one on the host, in either pass."""
_WARM_UPS = 3
_LOCK = threading.Lock()  # a process can record only one graph at a time


def replays_on(device: torch.device) -> bool:
    """Replays share buffers, so they must all queue on one stream."""
    if device.type != "cuda" or not workspaces.WANTED["cuda_graphs"]:
        return False
    return torch.cuda.current_stream(device) == torch.cuda.default_stream(device)


def can_record(function: Function) -> bool:
    return all(map(_can_record, _nodes(function)))


def _nodes(function: Function) -> list[Node]:
    return needed_nodes(function.graph, [function.graph[name] for name in function.results])


def _can_record(node: Node) -> bool:
    op, given = node.op, [(position, x) for position, x in enumerate(node.inputs) if x]
    if not all(isinstance(x.producer.op, Constant) for i, x in given if i in op.integer_inputs):
        return False
    match op:
        case Constant() | Placeholder() | RandomState() | Variable():
            return True
        case Random():
            return len(node.inputs) == 2  # parameters might come from inside the recording
        case Reduce("prod"):  # its gradient looks for zeros
            return False
        case Cast() | Where():
            return True
    # Integers are checked on the host, as for a division by zero.
    data = (x for position, x in given if position not in op.integer_inputs)
    return type(op) in ON_DEVICE and all(x.type.is_float for x in data)


class Recordable:
    """A plan as two programs: its random draws, and the rest, which takes those after its feeds."""

    def __init__(self, function: Function, variables: Variables) -> None:
        draws = tuple(x.outputs[0].name for x in _nodes(function) if isinstance(x.op, Random))
        self.draw = Program(Function(function.graph, (), draws), variables)
        self.rest = Program(replace(function, parameters=(*function.parameters, *draws)), variables)


class _Recording(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    results: Any

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        for fixed, x in zip(self.inputs, inputs, strict=True):
            fixed.copy_(x)
        self.replay()
        return tree_map_only(Tensor, Tensor.clone, self.results)


class Replayer:
    """Keeps only the latest recording, since each holds all the memory of its call."""

    def __init__(self) -> None:
        self._call: object = None
        self._count = 0
        self._recording: _Recording | None = None

    def run(
        self,
        plan: Recordable,
        finish: Callable[[list[Tensor]], T],
        feeds: Sequence[Tensor],
        random: RandomStreams,
    ) -> T:
        """`finish` of the plan's results. It is recorded too, so equal ones must do the same."""

        def compute(inputs: Sequence[Tensor]) -> T:
            return finish(plan.rest(*inputs))

        inputs = [*feeds, *plan.draw(random=random)]
        layouts = [(x.data_ptr(), x.stride()) for x in plan.rest.stored()]
        with _LOCK:
            if (call := (plan, finish, layouts)) != self._call:
                self._call, self._count, self._recording = call, 0, None
            self._count += 1
            if self._count == REPEATS:
                self._recording = _recorded(compute, [x.clone() for x in inputs], random.device)
            if self._recording:
                results: T = self._recording(inputs)
                return results
        return compute(inputs)


def _recorded(
    compute: Callable[[Sequence[Tensor]], Any], inputs: list[Tensor], device: torch.device
) -> _Recording | None:
    try:
        return _Recording(inputs, *record(lambda: compute(inputs), device))
    except RuntimeError as error:
        warnings.warn(
            f"a CUDA graph could not be recorded, so this runs op by op: {error}. "
            "dl4py.configure(cuda_graphs=False) prevents the attempt",
            stacklevel=2,
        )
        return None


def record(compute: Callable[[], T], device: torch.device) -> tuple[Callable[[], None], T]:
    """What repeats the kernels of `compute`, and the tensors that they then fill."""
    graph, stream = torch.cuda.CUDAGraph(), _side_stream(device)
    with torch.cuda.device(device):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UPS):  # libraries set themselves up anew for each stream
                compute()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                results = compute()
    return graph.replay, results


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
