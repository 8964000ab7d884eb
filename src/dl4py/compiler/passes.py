"""The passes, in order."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, count, zip_longest
from typing import Any, NamedTuple

from torch import Tensor

from dl4py.compiler.autodiff import differentiate
from dl4py.compiler.autograd import IfReached
from dl4py.compiler.decompose import decompose
from dl4py.compiler.fusion import fuse
from dl4py.compiler.lowering import Lowering
from dl4py.compiler.lowering.control import Passes, Stored
from dl4py.compiler.lowering.steps import Kernels
from dl4py.compiler.native import is_dense_tensor
from dl4py.compiler.patterns import select
from dl4py.compiler.patterns.random import RandomSlot
from dl4py.compiler.patterns.recurrent import pair_directions
from dl4py.compiler.rematerialize import rematerialize
from dl4py.compiler.rewriting import nodes_of
from dl4py.graph import Constant, Function, Graph, Node, Placeholder, Type, Value, Variable
from dl4py.graph.walks import descendants
from dl4py.kernels.assembly import Assembly, Call, Slot, assembling, emit
from dl4py.kernels.buffer import (
    ITEM_BYTES,
    Argument,
    Buffer,
    empty_like,
    empty_strided,
    strides_for,
)
from dl4py.kernels.loops import copy, dense
from dl4py.ops.elementwise import cast, where
from dl4py.ops.passthrough import Watch
from dl4py.ops.reduction import reduce
from dl4py.ops.shape import full


class Objective(NamedTuple):
    """A function's first results are losses, and the next ones the values to differentiate for."""

    losses: int
    watched: int
    is_weighted: bool = False
    """A factor for each loss follows the function's parameters."""
    announce: Callable[[str, Tensor], None] | None = None
    """It is given each variable's name and gradient, as soon as that is complete."""


class Compiled(NamedTuple):
    """With an objective, the losses have become their total, and the watched values gradients."""

    assembly: Assembly
    parameters: Sequence[Buffer | Slot]
    """The function's, the random state, and its keys for the `streams` if there are any."""
    results: Sequence[Any]
    """Buffers, slots, and None for a gradient that does not exist."""
    borrowed: Sequence[int]
    """The positions of the results that stay in the arena: the gradients."""
    streams: Mapping[str, str]


def compile_function(
    function: Function,
    variables: Mapping[str, Tensor],
    kernels: Kernels,
    strides: Sequence[Sequence[int] | None] = (),
    objective: Objective | None = None,
) -> Compiled:
    """Every parameter has known sizes. It will be row-major, unless its `strides` are given."""
    function = select(_copied(function, {}))
    changing, likes = set[str](), dict[int, str]()
    exists = [True] * len(function.results)
    if objective:
        changing = {x.op.name for x in _watched_variables(function) if isinstance(x.op, Variable)}
        function, exists, likes = _with_gradients(function, objective)
    function = _fused(function, changing)
    graph = function.graph
    with assembling() as assembly:
        passes = Passes(optimized_body, forward_and_backward)
        lowering = Lowering(assembly, variables, kernels, random := RandomSlot(), passes)
        lowering.changing = changing
        given = function.parameter_values
        parameters = [_parameter(n, *pair) for n, pair in enumerate(zip_longest(given, strides))]
        # In one memory order, so that sums round alike whatever the caller's is.
        lowering.places |= {
            x: _row_major(place) for x, place in zip(given, parameters, strict=True)
        }
        values = function.result_values
        positions = defaultdict(list)
        for position, x in zip(compress(count(), exists), values, strict=True):
            positions[x].append(position)
        results: list[Any] = [None] * len(exists)
        for x in lowering.lower(graph.nodes, values):
            for position in positions.get(x, ()):
                like = variables[likes[position]] if position in likes else None
                results[position] = _as_result(lowering.places[x], like)
                if objective and objective.announce and position in likes:
                    emit(
                        Call("all-reduce", objective.announce, [likes[position], results[position]])
                    )
    random.keys.source = Argument(len(parameters) + 1)
    keys = [random.buffer()] if random.streams else []
    return Compiled(assembly, [*parameters, random, *keys], results, [*likes], random.streams)


def optimized_body(body: Function, stored: Stored, differentiated: int) -> Function:
    """The body of a branch or a loop. Some parameters are `stored`, and these nodes give them.

    It may become the gradients of so many of its first parameters. It then takes those of its
    results last.
    """
    function = select(_copied(body, stored, range(differentiated)))
    if differentiated:
        function = _pulled_back(function, differentiated, range(len(body.results)))
    return _fused(function, set(), [function.graph[function.parameters[n]] for n in stored])


def _fused(function: Function, changing: set[str], stored: Sequence[Value] = ()) -> Function:
    function = decompose(function)
    pair_directions(function)
    fuse(function, _stored(function, changing, stored))
    return function


def _copied(function: Function, sources: Stored, watched: Sequence[int] = ()) -> Function:
    """On a graph that simplifies nothing, and that the passes may edit.

    Where a parameter's source is given, that is used. Those that are `watched` follow the results.
    """
    graph, copies = Graph(), dict[Value | None, Any]({None: None})
    given, results = function.parameter_values, function.result_values
    parameters = [graph.apply(Placeholder(x.type))[0] for x in given]
    for n, (x, parameter) in enumerate(zip(given, parameters, strict=True)):
        [copies[x]] = graph.repeat(source, ()) if (source := sources.get(n)) else [parameter]
        copies[x] = Watch()(copies[x]) if n in watched else copies[x]
    for node in nodes_of(function):
        if not all(x in copies for x in node.outputs):
            made = graph.repeat(node, [copies[x] for x in node.inputs])
            copies |= {x: y for x, y in zip(node.outputs, made, strict=True) if x not in copies}
    names = tuple(copies[x].name for x in (*results, *(given[n] for n in watched)))
    return Function(graph, tuple(x.name for x in parameters), names)


def forward_and_backward(
    function: Function, stored: Stored, trainable: Sequence[int], seeded: Sequence[int]
) -> tuple[Function, Function]:
    """The first also gives what the second takes, before the gradients of the `seeded` results."""
    forward = select(_copied(function, stored, trainable))
    backward, graph = _pulled_back(forward, len(trainable), seeded), forward.graph
    seeds, nodes = backward.parameters[len(forward.parameters) :], nodes_of(backward)
    later = descendants(nodes, (graph[name] for name in seeds))
    read = [x for node in nodes if node.outputs[0] in later for x in node.inputs if x]
    earlier = (x for x in (*read, *backward.result_values) if x not in later)
    kept = {x.name: None for x in earlier if not isinstance(x.producer.op, Constant)}
    results = *forward.results[: len(function.results)], *kept
    return replace(forward, results=results), replace(backward, parameters=(*kept, *seeds))


def _or_zeros(gradient: Value | None, x: Value) -> str:
    match gradient and gradient.producer:
        case Node(IfReached(), [Value() as found, Value() as is_reached]):
            gradient = where(is_reached, found, 0)
    return (gradient or full(x.type.sizes, 0, x)).name


def _pulled_back(function: Function, count: int, seeded: Sequence[int]) -> Function:
    """Its last so many results are watched."""
    graph, values = function.graph, function.result_values
    results, watched = values[:-count], values[-count:]
    ends = [results[n] for n in seeded]
    seeds = [graph.apply(Placeholder(x.type))[0] for x in ends]
    terms = [
        reduce("sum", x * seed) for x, seed in zip(ends, seeds, strict=True) if x.type.is_float
    ]
    loss = functools.reduce(operator.add, terms or [graph.constant(0, "float32")])
    names = tuple(map(_or_zeros, differentiate(loss, watched, results), watched))
    return Function(graph, (*function.parameters, *(x.name for x in seeds)), names)


def _watched_variables(function: Function) -> list[Node]:
    watches = (node for node in function.graph.nodes if isinstance(node.op, Watch))
    return [x.producer for node in watches for x in node.inputs if x]


def _with_gradients(
    function: Function, objective: Objective
) -> tuple[Function, list[bool], dict[int, str]]:
    """Also which results exist, and the variable that each gradient is for."""
    graph, (first, wanted, is_weighted, _) = function.graph, objective
    results = function.result_values
    losses, watched, others = (
        results[:first],
        results[first : first + wanted],
        results[first + wanted :],
    )
    terms, weights = [reduce("sum", x) for x in losses], []
    if is_weighted:
        weights = [graph.apply(Placeholder(Type(x.dtype, ())))[0] for x in losses]
        terms = [*map(operator.mul, terms, weights)]
    widest = max(
        (x.dtype for x in terms), key=lambda dtype: (dtype == "float64", dtype == "float32")
    )
    total = functools.reduce(operator.add, (cast(x, widest) for x in terms))
    sources = [x.producer.inputs[0] if isinstance(x.producer.op, Watch) else None for x in watched]
    gradients = differentiate(total, watched, others)
    rematerialize([total, *others], [*filter(None, gradients)])
    likes = {
        position: x.producer.op.name
        for position, (x, gradient) in enumerate(zip(sources, gradients, strict=True), 1)
        if x and gradient and isinstance(x.producer.op, Variable)
    }
    found = [total, *gradients, *others]
    function = replace(
        function,
        parameters=(*function.parameters, *(x.name for x in weights)),
        results=tuple(x.name for x in found if x),
    )
    return function, [x is not None for x in found], likes


def _stored(function: Function, changing: set[str], given: Sequence[Value]) -> set[Value | None]:
    """What follows from constants, frozen variables and the `given` values alone."""
    nodes = function.graph.nodes
    sources = (node for node in nodes if not node.inputs and node.outputs[0] not in given)
    varying = [
        node.outputs[0]
        for node in sources
        if not isinstance(op := node.op, Constant | Variable)
        or getattr(op, "name", None) in changing
    ]
    made: set[Value | None] = {x for node in nodes for x in node.outputs}
    return made - descendants(nodes, varying)


def _parameter(position: int, x: Value, strides: Sequence[int] | None) -> Buffer | Slot:
    if not is_dense_tensor(x):
        return Slot()
    buffer = empty_strided(x.type.sizes, tuple(strides or strides_for(x.type.sizes)), x.dtype)
    buffer.storage.source = Argument(position)
    return buffer


def _row_major(x: Buffer | Slot) -> Buffer | Slot:
    return dense(x) if isinstance(x, Buffer) else x


def _as_result(x: Buffer | Slot, variable: Tensor | None) -> Buffer | Slot:
    """With a storage to itself. A gradient lies as its variable does, so both are flat vectors."""
    if isinstance(x, Slot):
        return x
    if variable is not None:
        fits = x.has_strides(strides := variable.stride())
        target = x.as_strided(x.shape, strides) if fits else empty_strided(x.shape, strides)
    else:
        is_whole = x.is_dense(x.order) and x.storage.size == x.size * ITEM_BYTES[x.dtype]
        target = x if is_whole else empty_like(x)
    if target.storage is x.storage and not x.storage.source:
        return target
    return copy(x, empty_strided(target.shape, target.strides, x.dtype))
