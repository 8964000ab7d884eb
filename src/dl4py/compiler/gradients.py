"""Turns a function into one that gives gradients: of a loss, or for any seeds."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

from dl4py.compiler.autodiff import differentiate
from dl4py.compiler.autograd import IfReached
from dl4py.compiler.rematerialize import rematerialize
from dl4py.graph import Function, Node, Placeholder, Type, Value, Variable
from dl4py.ops.elementwise import cast, where
from dl4py.ops.passthrough import Watch
from dl4py.ops.reduction import reduce
from dl4py.ops.shape import full


def with_gradients(
    function: Function, first: int, wanted: int, is_weighted: bool
) -> tuple[Function, list[bool], dict[int, str]]:
    """Its `first` results become their total, and the `wanted` ones after them gradients.

    It also gives which results exist, and the variable that each gradient is for.
    """
    graph, results = function.graph, function.result_values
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


def pullback(function: Function, count: int, seeded: Sequence[int]) -> Function:
    """From the gradients of the `seeded` results to those of the `count` watched ones."""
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


def _or_zeros(gradient: Value | None, x: Value) -> str:
    match gradient and gradient.producer:
        case Node(IfReached(), [Value() as found, Value() as is_reached]):
            gradient = where(is_reached, found, 0)
    return (gradient or full(x.type.sizes, 0, x)).name
