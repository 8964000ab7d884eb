"""Runs a graph on a model's variables, planning once for each kind of call."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dl4py.errors import UnsupportedError
from dl4py.graph import Graph, Type, Variable
from dl4py.kernels import machine
from dl4py.ops.convolution import Conv
from dl4py.ops.passthrough import Watch
from dl4py.ops.randomness import RandomStreams
from dl4py.ops.shape import Transpose
from dl4py.ops.window import channels_last
from dl4py.runtime import workspaces
from dl4py.runtime.feeds import as_arrays, check_shapes
from dl4py.runtime.fusions import fuse
from dl4py.runtime.observing import LISTENERS
from dl4py.runtime.planner import plan
from dl4py.runtime.precision import narrow
from dl4py.runtime.program import Program
from dl4py.runtime.replica import REPLICA
from dl4py.runtime.tensors import CPU, Variables, to_tensor

CACHED_PLANS = 16


class Gradients(NamedTuple):
    loss: Tensor
    gradients: dict[str, Tensor]
    """Only for the values that the loss depends on."""
    updates: dict[str, Tensor]
    """What the state variables become if this step is taken."""
    outputs: dict[str, Tensor]


class Executor:
    """Never changes a variable's values, so several threads may share one.

    Random ops depend only on `seed` and `step`: the same call gives the same result.
    """

    def __init__(self, graph: Graph, variables: Variables, *, optimize: bool = True) -> None:
        self.graph, self.variables = graph, variables
        # Not a cached method: a cycle through self would keep a dropped model's weights alive.
        build = functools.partial(_program, graph, variables, optimize)
        self._program = functools.lru_cache(CACHED_PLANS)(build)
        _arrange_filters(graph, variables)

    def run(
        self,
        feeds: Mapping[str, ArrayLike],
        outputs: Sequence[str],
        *,
        training: bool = False,
        seed: int = 0,
        step: int = 0,
    ) -> dict[str, Tensor]:
        with torch.no_grad():
            return self._run(feeds, outputs, (), training, seed, step)

    def gradients(
        self,
        feeds: Mapping[str, ArrayLike],
        loss: str | Sequence[str],
        of: Sequence[str],
        outputs: Sequence[str] = (),
        *,
        training: bool = True,
        update_state: bool = True,
        seed: int = 0,
        step: int = 0,
    ) -> Gradients:
        """The derivatives of the sum of all that is in `loss` for the values named in `of`."""
        pending = self.graph.updates if training and update_state else {}
        updates = {name: new.name for name, new in pending.items()}
        losses = [loss] if isinstance(loss, str) else loss
        wanted = [*losses, *of, *outputs, *updates.values()]
        replica = REPLICA.get()
        with torch.enable_grad():
            seed = replica.seed(seed) if replica else seed
            results = self._run(feeds, wanted, of, training, seed, step)
            if replica:
                total = replica.total([results[x] for x in losses], {x: results[x] for x in of})
            else:
                total = functools.reduce(torch.add, (_summed(results[name]) for name in losses))
        found: Sequence[Tensor | None] = [None] * len(of)
        if total.requires_grad:
            found = torch.autograd.grad(total, [results[name] for name in of], allow_unused=True)
        return Gradients(
            total.detach(),
            {name: g for name, g in zip(of, found, strict=True) if g is not None},
            {name: results[new].detach() for name, new in updates.items()},
            {name: results[name].detach() for name in outputs},
        )

    def _run(
        self,
        feeds: Mapping[str, ArrayLike],
        results: Sequence[str],
        watched: Sequence[str],
        training: bool,
        seed: int,
        step: int,
    ) -> dict[str, Tensor]:
        arrays = as_arrays(self.graph, feeds)
        shapes = tuple([(name, x.shape) for name, x in arrays.items()])
        listeners = LISTENERS.get()
        program = self._program(
            shapes,
            tuple(results),
            frozenset(watched),
            training,
            bool(listeners),
            self.variables.precision,
        )
        workspaces.activate()
        device = self.variables.device
        tensors = [to_tensor(array, array.dtype, device) for array in arrays.values()]
        try:
            values = program(*tensors, random=RandomStreams(seed, step, device))
        finally:
            for listener in listeners:
                listener.after_run()
        return dict(zip(results, values, strict=True))


def _summed(x: Tensor) -> Tensor:
    return x.sum() if x.ndim else x


def _program(
    graph: Graph,
    variables: Variables,
    optimize: bool,
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
    results: tuple[str, ...],
    watched: frozenset[str],
    training: bool,
    observed: bool,
    precision: str,
) -> Program:
    feeds = {name: Type(graph[name].dtype, shape) for name, shape in shapes}
    check_shapes(graph, feeds)
    if lists := [name for name in (*feeds, *results) if graph[name].type.is_list]:
        raise UnsupportedError(f"{lists[0]!r} is a list. Only tensors can be fed or asked for")
    optimize = optimize and not observed
    fusing = optimize and variables.device == CPU and machine.is_supported()
    function = plan(
        graph, feeds, results, training=training, watched=watched, optimize=optimize, fusing=fusing
    )
    _arrange_filters(function.graph, variables)  # macros show their convolutions only now
    if optimize and precision == "bfloat16":
        narrow(function, variables)
    if fusing:
        fuse(function, variables)
    return Program(function, variables, observed)


def _arrange_filters(graph: Graph, variables: Variables) -> None:
    """Store each filter in the memory order that its convolution would copy it to on every run."""
    for node in graph.nodes:
        if not isinstance(node.op, Conv):
            continue
        w, order = node.inputs[1], tuple(range(len(node.op.window.size) + 2))
        if w and isinstance(transpose := w.producer.op, Transpose):
            w, order = w.producer.inputs[0], transpose.permutation
        if w and isinstance(w.producer.op, Watch):
            w = w.producer.inputs[0]
        if w and isinstance(stored := w.producer.op, Variable):
            seen = variables[stored.name].permute(order)
            if (arranged := channels_last(seen)) is not seen:
                variables.rearrange(stored.name, arranged.movedim(tuple(range(seen.ndim)), order))
