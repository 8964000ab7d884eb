"""The passes, in order."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, count, zip_longest
from typing import Any, NamedTuple

from torch import Tensor

from dl4py.compiler.decompose import decompose
from dl4py.compiler.fusion import fuse
from dl4py.compiler.gradients import pullback, with_gradients
from dl4py.compiler.lowering import Lowering
from dl4py.compiler.lowering.calling_convention import as_parameter, as_result, row_major
from dl4py.compiler.lowering.control import Passes, Stored
from dl4py.compiler.lowering.steps import Kernels
from dl4py.compiler.patterns import select
from dl4py.compiler.patterns.random import RandomSlot
from dl4py.compiler.patterns.recurrent import pair_directions
from dl4py.compiler.rewriting import cloned, nodes_of
from dl4py.graph import Constant, Function, Node, Value, Variable
from dl4py.graph.walks import descendants
from dl4py.kernels.assembly import Assembly, Call, Slot, assembling, emit
from dl4py.kernels.buffer import Argument, Buffer
from dl4py.ops.passthrough import Watch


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
    function = select(cloned(function, {}))
    changing, likes = set[str](), dict[int, str]()
    exists = [True] * len(function.results)
    if objective:
        changing = {x.op.name for x in _watched_variables(function) if isinstance(x.op, Variable)}
        function, exists, likes = with_gradients(function, *objective[:3])
    function = _fused(function, changing)
    graph = function.graph
    with assembling() as assembly:
        passes = Passes(optimized_body, forward_and_backward)
        lowering = Lowering(assembly, variables, kernels, random := RandomSlot(), passes)
        lowering.changing = changing
        given = function.parameter_values
        parameters = [as_parameter(n, *pair) for n, pair in enumerate(zip_longest(given, strides))]
        # In one memory order, so that sums round alike whatever the caller's is.
        lowering.places |= {x: row_major(place) for x, place in zip(given, parameters, strict=True)}
        values = function.result_values
        positions = defaultdict(list)
        for position, x in zip(compress(count(), exists), values, strict=True):
            positions[x].append(position)
        results: list[Any] = [None] * len(exists)
        for x in lowering.lower(graph.nodes, values):
            for position in positions.get(x, ()):
                like = variables[likes[position]] if position in likes else None
                results[position] = as_result(lowering.places[x], like)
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
    function = select(cloned(body, stored, range(differentiated)))
    if differentiated:
        function = pullback(function, differentiated, range(len(body.results)))
    return _fused(function, set(), [function.parameter_values[n] for n in stored])


def _fused(function: Function, changing: set[str], stored: Sequence[Value] = ()) -> Function:
    function = decompose(function)
    pair_directions(function)
    fuse(function, _stored(function, changing, stored))
    return function


def forward_and_backward(
    function: Function, stored: Stored, trainable: Sequence[int], seeded: Sequence[int]
) -> tuple[Function, Function]:
    """The first also gives what the second takes, before the gradients of the `seeded` results."""
    forward = select(cloned(function, stored, trainable))
    backward, graph = pullback(forward, len(trainable), seeded), forward.graph
    seeds, nodes = backward.parameters[len(forward.parameters) :], nodes_of(backward)
    later = descendants(nodes, (graph[name] for name in seeds))
    read = [x for node in nodes if node.outputs[0] in later for x in node.inputs if x]
    earlier = (x for x in (*read, *backward.result_values) if x not in later)
    kept = {x.name: None for x in earlier if not isinstance(x.producer.op, Constant)}
    results = *forward.results[: len(function.results)], *kept
    return replace(forward, results=results), replace(backward, parameters=(*kept, *seeds))


def _watched_variables(function: Function) -> list[Node]:
    watches = (node for node in function.graph.nodes if isinstance(node.op, Watch))
    return [x.producer for node in watches for x in node.inputs if x]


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
