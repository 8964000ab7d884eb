"""On a GPU, a call that keeps coming is recorded once as a CUDA graph, and then replayed.

A recording repeats kernels on fixed addresses, and nothing that the host did between them. So
feeds are copied in, results are copied out, and random numbers are drawn beforehand, as feeds.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from dl4py.compiler.native import is_capturable
from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.forking import new_lock
from dl4py.graph import Constant, Function, Node, Placeholder, RandomState, Variable
from dl4py.ops.randomness import Random, RandomStreams
from dl4py.runtime import workspaces
from dl4py.runtime.interpreter import Interpreter
from dl4py.tensors import Variables

Results: TypeAlias = list[Any]
"""Tensors, and None for a gradient that does not exist."""
_Compute: TypeAlias = Callable[[Sequence[Tensor]], Results]
Finish: TypeAlias = Callable[[list[Tensor]], Results]

REPEATS = 10
"""Recording costs several calls and holds their memory, so it waits for so many in a row."""
_WARM_UPS = 3
_LOCK = new_lock()  # a process can record only one CUDA graph at a time


def replays_on(device: torch.device) -> bool:
    if device.type != "cuda" or not workspaces.WANTED["cuda_graphs"]:
        return False
    return torch.cuda.current_stream(device) == torch.cuda.default_stream(device)


def suits(function: Function) -> bool:
    return all(map(_can_record, _nodes(function)))


def _nodes(function: Function) -> list[Node]:
    return needed_nodes(function.graph, function.result_values)


def _can_record(node: Node) -> bool:
    op, given = node.op, [(position, x) for position, x in enumerate(node.inputs) if x]
    if not all(isinstance(x.producer.op, Constant) for i, x in given if i in op.integer_inputs):
        return False
    match op:
        case Constant() | Placeholder() | RandomState() | Variable():
            return True
        case Random():
            return len(node.inputs) == 2  # parameters might come from inside the recording
    return is_capturable(node)


class Recordable:
    """A plan as two programs: its random draws, and the rest, which takes those after its feeds."""

    def __init__(self, function: Function, variables: Variables) -> None:
        draws = tuple(x.outputs[0].name for x in _nodes(function) if isinstance(x.op, Random))
        self.draw = Interpreter(Function(function.graph, (), draws), variables)
        self.rest = Interpreter(
            replace(function, parameters=(*function.parameters, *draws)), variables
        )


class _Recording(NamedTuple):
    call: object
    inputs: list[Tensor]
    replay: Callable[[], None]
    results: Results

    def __call__(self, inputs: Sequence[Tensor]) -> Results:
        for fixed, x in zip(self.inputs, inputs, strict=True):
            fixed.copy_(x)
        self.replay()
        return [x if x is None else x.clone() for x in self.results]


class Replayer:
    """Keeps only the latest recording, since each holds all the memory of its call."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._call: object = None
        self._count = 0
        self._recording: _Recording | None = None

    def run(
        self, plan: Recordable, finish: Finish, feeds: Sequence[Tensor], random: RandomStreams
    ) -> Results:
        """`finish` of the plan's results. Calls are the same if their `finish` is equal too."""

        def compute(inputs: Sequence[Tensor]) -> Results:
            return finish(plan.rest(*inputs))

        # In one memory order, so that sums round alike before and after the recording.
        inputs = [*(x.contiguous() for x in feeds), *plan.draw(random=random)]
        layouts = [(x.data_ptr(), x.stride()) for x in plan.rest.stored()]
        call = plan, finish, layouts
        with self._lock:
            self._call, self._count = call, self._count + 1 if call == self._call else 1
            if self._recording and self._recording.call == call:
                return self._recording(inputs)
            self._recording = None
            if self._count == REPEATS:
                self._recording = _as_cuda_graph(call, compute, inputs, random.device)
        return compute(inputs)


def _as_cuda_graph(
    call: object, compute: _Compute, inputs: list[Tensor], device: torch.device
) -> _Recording | None:
    fixed = [x.clone() for x in inputs]
    try:
        return _Recording(call, fixed, *record(lambda: compute(fixed), device))
    except RuntimeError as error:
        warnings.warn(
            f"a CUDA graph could not be recorded, so this runs op by op: {error}. "
            "dl4py.configure(cuda_graphs=False) prevents the attempt",
            stacklevel=2,
        )
        return None


def record(
    compute: Callable[[], Results], device: torch.device
) -> tuple[Callable[[], None], Results]:
    """What repeats the kernels of `compute`, and the tensors that they then fill."""
    graph, stream = torch.cuda.CUDAGraph(), _side_stream(device)
    with _LOCK, torch.cuda.device(device):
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
