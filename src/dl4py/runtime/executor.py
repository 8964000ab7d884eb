"""Runs a graph on a model's variables, planning once for each kind of call."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dl4py.compiler.passes import Objective
from dl4py.compiler.precision import cast_to_bfloat16
from dl4py.compiler.simplify.planner import plan
from dl4py.errors import UnsupportedError
from dl4py.graph import Function, Graph, Type, Variable
from dl4py.kernels import machine
from dl4py.ops.convolution import Conv
from dl4py.ops.passthrough import Watch
from dl4py.ops.randomness import RandomStreams
from dl4py.ops.shape import Transpose
from dl4py.ops.window import channels_last
from dl4py.runtime import replay, tf32, workspaces
from dl4py.runtime.compiled import CompiledPlan
from dl4py.runtime.feeds import as_arrays, check_shapes
from dl4py.runtime.interpreter import Interpreter
from dl4py.runtime.observing import LISTENERS
from dl4py.runtime.plan_cache import BUDGET, PlanCache
from dl4py.runtime.replica import REPLICA, announce
from dl4py.runtime.timing import interpreting
from dl4py.tensors import CPU, Variables, outside_inference_mode, to_feed, to_numpy, to_tensor

_AS_THEY_ARE = nullcontext()


class Gradients(NamedTuple):
    loss: Tensor
    gradients: dict[str, Tensor]
    """Only for the values that the loss depends on."""
    updates: dict[str, Tensor]
    """What the state variables become if this step is taken."""
    outputs: dict[str, Tensor]


class Part(NamedTuple):
    """How a run takes part in an update that is made of several."""

    loss_weights: tuple[float, ...] | None = None
    number: int = 0
    """Each draws random numbers of its own."""
    statistics: Mapping[str, Tensor] | None = None
    """What the state variables are by now, where that is not what is stored."""


WHOLE = Part()


class Executor:
    """Never changes a variable's values, so several threads may share one.

    Random ops depend only on `seed` and `step`: the same call gives the same result.
    """

    def __init__(self, graph: Graph, variables: Variables, *, optimize: bool = True) -> None:
        self.graph, self.variables = graph, variables
        # Not a cached method: a cycle through self would keep a dropped model's weights alive.
        build = functools.partial(_program, graph, variables, optimize)
        self._program = PlanCache(build, _footprint)
        self._replayer = replay.Replayer()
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
        with self._own_settings():
            values = self._run(feeds, tuple(outputs), None, training, seed, step)
        return dict(zip(outputs, values, strict=True))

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
        part: Part = WHOLE,
    ) -> Gradients:
        """The derivatives of the sum of all that is in `loss` for the values named in `of`."""
        pending = self.graph.updates if training and update_state else {}
        losses = (loss,) if isinstance(loss, str) else tuple(loss)
        backward = _Backward(losses, tuple(of), tuple(outputs), tuple(pending), part.loss_weights)
        wanted = *losses, *of, *outputs, *[new.name for new in pending.values()]
        if replica := REPLICA.get():
            seed = replica.seed(seed)
        if part.statistics:
            feeds = {**feeds, **{name: to_numpy(x) for name, x in part.statistics.items()}}
        seed += part.number << 96
        with self._own_settings():
            found = self._run(feeds, wanted, backward, training, seed, step)
        return backward.named(found)

    def _own_settings(self) -> AbstractContextManager[object]:
        """Sets aside the modes of PyTorch that would change a result, or live on in a plan."""
        device, precision = self.variables.device.type, self.variables.precision
        infers, casts = torch.is_inference_mode_enabled(), torch.is_autocast_enabled(device)
        if not (infers or casts or device in tf32.DEVICES):
            return _AS_THEY_ARE
        with ExitStack() as settings:
            if infers:
                settings.enter_context(outside_inference_mode())
            if casts:
                settings.enter_context(torch.autocast(device, enabled=False))
            if device in tf32.DEVICES:
                settings.enter_context(tf32.allowing(precision == "tf32"))
            return settings.pop_all()

    def _run(
        self,
        feeds: Mapping[str, ArrayLike],
        results: tuple[str, ...],
        backward: "_Backward | None",
        training: bool,
        seed: int,
        step: int,
    ) -> replay.Results:
        device = self.variables.device
        arrays = as_arrays(self.graph, feeds)
        tensors = [to_feed(array, device) for array in arrays.values()]
        layouts = tuple(
            [
                (name, x.shape, None if x.is_contiguous() else x.stride())
                for name, x in zip(arrays, tensors, strict=True)
            ]
        )
        listeners, is_replica = LISTENERS.get(), bool(REPLICA.get())
        may_replay = not is_replica and replay.replays_on(device)
        precision, threads = self.variables.precision, torch.get_num_threads()
        manner = _Manner(training, precision, bool(listeners), may_replay, threads)
        objective = backward and backward.objective(is_replica)
        program = self._program(layouts, results, objective, manner)
        workspaces.activate()
        random = RandomStreams(seed, step, device)
        if isinstance(program, CompiledPlan):
            if backward and backward.loss_weights:
                pairs = zip(backward.losses, backward.loss_weights, strict=True)
                tensors += [to_tensor(weight, self.graph[name].dtype) for name, weight in pairs]
            return program(*tensors, random=random)
        with torch.set_grad_enabled(bool(backward)), interpreting():
            if isinstance(program, replay.Recordable):
                return self._replayer.run(program, backward or list, tensors, random)
            try:
                values = program(*tensors, random=random)
            finally:
                for listener in listeners:
                    listener.after_run()
            return backward(values) if backward else values


class _Manner(NamedTuple):
    training: bool
    precision: str
    observed: bool
    may_replay: bool
    threads: int
    """Kernels cut their work into tasks for so many."""


@dataclass(frozen=True)
class _Backward:
    """Takes the values for its fields, one after another."""

    losses: tuple[str, ...]
    of: tuple[str, ...]
    outputs: tuple[str, ...]
    updates: tuple[str, ...]
    loss_weights: tuple[float, ...] | None

    def objective(self, is_replica: bool) -> Objective:
        weighted = bool(self.loss_weights)
        return Objective(len(self.losses), len(self.of), weighted, announce if is_replica else None)

    def __call__(self, values: list[Tensor]) -> replay.Results:
        """By autograd, the losses become their total, and the watched values their gradients."""
        rest = iter(values)
        losses, watched = [*islice(rest, len(self.losses))], [*islice(rest, len(self.of))]
        for name, x in zip(self.of, watched, strict=True) if REPLICA.get() else ():
            x.register_hook(functools.partial(announce, name))  # type: ignore[no-untyped-call]
        terms = map(_summed, losses)
        if self.loss_weights:
            terms = map(torch.mul, terms, self.loss_weights)
        total = functools.reduce(torch.add, terms)
        found: Sequence[Tensor | None] = [None] * len(watched)
        if total.requires_grad:
            found = torch.autograd.grad(total, watched, allow_unused=True)
        return [total.detach(), *found, *(x.detach() for x in rest)]

    def named(self, found: replay.Results) -> Gradients:
        total, parts = next(rest := iter(found)), (self.of, self.outputs, self.updates)
        gradients, outputs, updates = [
            {name: x for name in names if (x := next(rest)) is not None} for names in parts
        ]
        return Gradients(total, gradients, updates, outputs)


def _summed(x: Tensor) -> Tensor:
    return x.sum() if x.ndim else x


def _program(
    graph: Graph,
    variables: Variables,
    optimize: bool,
    layouts: tuple[tuple[str, tuple[int, ...], tuple[int, ...] | None], ...],
    results: tuple[str, ...],
    objective: Objective | None,
    manner: _Manner,
) -> CompiledPlan | Interpreter | replay.Recordable:
    watched = results[objective.losses :][: objective.watched] if objective else ()
    training, precision, observed, may_replay, _ = manner
    workspaces.close_gaps()
    feeds = {name: Type(graph[name].dtype, tuple(shape)) for name, shape, _ in layouts}
    check_shapes(graph, feeds)
    if lists := [name for name in (*feeds, *results) if graph[name].type.is_list]:
        raise UnsupportedError(f"{lists[0]!r} is a list. Only tensors can be fed or asked for")
    optimize = optimize and not observed
    compiling = optimize and variables.device == CPU and machine.is_supported()

    def simplified(compiling: bool) -> Function:
        options = {"training": training, "optimize": optimize, "compiling": compiling}
        function = plan(graph, feeds, results, watched={*watched}, **options)
        _arrange_filters(function.graph, variables)  # macros show their convolutions only now
        variables.pin(watched)
        if optimize and precision == "bfloat16":
            cast_to_bfloat16(function, variables)
        return function

    if compiling:
        return CompiledPlan(simplified, variables, [strides for *_, strides in layouts], objective)
    function = simplified(False)
    if optimize and may_replay and replay.suits(function):
        return replay.Recordable(function, variables)
    return Interpreter(function, variables, observed)


def _footprint(plan: object) -> int:
    return plan.footprint if isinstance(plan, CompiledPlan) else BUDGET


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
            variables.rearrange(stored.name, functools.partial(_as_filter, order))


def _as_filter(order: tuple[int, ...], x: Tensor) -> Tensor:
    """`x` such that it is channels-last once its axes are in this order."""
    arranged = channels_last(seen := x.permute(order))
    return x if arranged is seen else arranged.movedim(tuple(range(x.ndim)), order)
