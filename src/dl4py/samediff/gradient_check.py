"""Compares a graph's gradients with central differences, in float64 whatever its own types."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dl4py.errors import ConfigurationError, ValidationError
from dl4py.graph import Constant, Function, Graph, Node, Op, Placeholder, Value, Variable
from dl4py.graph.copying import copied
from dl4py.library.table import Named
from dl4py.ops import cast
from dl4py.ops.control import ControlFlow
from dl4py.runtime import Executor, Variables, to_numpy
from dl4py.runtime.feeds import checked
from dl4py.samediff.model import SameDiff
from dl4py.samediff.trainable import Key

_NARROW = ("float16", "bfloat16", "float32")


class _Element(NamedTuple):
    error: float
    name: str
    position: list[int]
    gradient: float
    difference: float


def check_gradients(
    sd: SameDiff,
    feeds: Mapping[str, ArrayLike] | None = None,
    variables: Key | Sequence[Key] | None = None,
    *,
    eps: float = 1e-6,
    max_relative_error: float = 1e-5,
    min_absolute_error: float = 1e-7,
    max_per_variable: int | None = None,
) -> None:
    """Raise a ValidationError that names the worst element, if the loss has a wrong gradient.

    It checks `variables`, or the trainable ones and the float feeds: every element, or a seeded
    choice of `max_per_variable`. The error of a gradient g against a difference d is
    |g − d| / (|g| + |d|), and counts only where |g − d| exceeds `min_absolute_error`. Random ops
    draw the same numbers throughout. The graph is left as it is.
    """
    if eps <= 0 or (max_per_variable is not None and max_per_variable < 1):
        raise ConfigurationError("eps and max_per_variable must be above 0")
    losses, graph = sd._required_losses(), _widened(sd._graph)
    given = checked(graph, sd._feeds({} if feeds is None else feeds))
    if variables is None:
        variables = [*sd._trainable(), *(name for name in given if graph[name].type.is_float)]
    if not (names := list(dict.fromkeys(sd._floats(variables, "have a gradient")))):
        raise ConfigurationError("there is nothing to check: no trainable variable, no float feed")
    stored = Variables()
    for name, tensor in sd._variables.items():
        stored.assign(name, to_numpy(tensor), graph[name].dtype)
    executor = Executor(graph, stored)
    found = executor.gradients(given, losses, names, names, seed=sd.training_state.seed)

    def loss(name: str, x: ArrayLike) -> float:
        results = executor.run(
            {**given, name: x}, losses, training=True, seed=sd.training_state.seed
        )
        return sum(tensor.sum().item() for tensor in results.values())

    failed, count = [], 0
    for name in names:
        x = to_numpy(found.outputs[name])
        gradients = to_numpy(found.gradients[name]) if name in found.gradients else np.zeros_like(x)
        for index in np.random.default_rng(0).permutation(x.size)[:max_per_variable]:
            step = np.zeros_like(x)
            step.flat[index] = eps
            difference = (loss(name, x + step) - loss(name, x - step)) / (2 * eps)
            gradient, count = float(gradients.flat[index]), count + 1
            if (gap := abs(gradient - difference)) <= min_absolute_error:
                continue
            error = gap / (abs(gradient) + abs(difference)) if math.isfinite(gap) else math.inf
            if error > max_relative_error:
                position = [int(i) for i in np.unravel_index(index, x.shape)]
                failed.append(_Element(error, name, position, gradient, difference))
    if failed:
        worst = max(failed)
        raise ValidationError(
            f"{len(failed)} of {count} gradients differ from central differences. The worst is "
            f"{worst.name}{worst.position or ''}: {worst.gradient:.9g} against "
            f"{worst.difference:.9g}, a relative error of {worst.error:.3g} "
            f"(at most {max_relative_error:g} is allowed)"
        )


def _widened(graph: Graph) -> Graph:
    def rebuild(target: Graph, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        outputs = target.apply(_wide_op(node.op), *inputs)
        return [cast(value, _wide(value.dtype)) for value in outputs]

    return copied(graph, rebuild)


def _wide(setting: Any) -> Any:
    return "float64" if isinstance(setting, str) and setting in _NARROW else setting


def _wide_op(op: Any) -> Op:
    match op:
        case Constant(array):
            return Constant(array.astype(_wide(array.dtype.name), copy=False))
        case Placeholder() | Variable():
            return replace(op, type=replace(op.type, dtype=_wide(op.type.dtype)))
        case Named():
            return replace(op, items=tuple((key, _wide(value)) for key, value in op.items))
        case ControlFlow(bodies):
            wide = (Function(_widened(x.graph), x.parameters, x.results) for x in bodies)
            return replace(op, bodies=tuple(wide))
    wide_op: Op = replace(op, dtype=_wide(op.dtype)) if hasattr(op, "dtype") else op
    return wide_op
