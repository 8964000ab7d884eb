"""DL4J's OpValidation: every check of a graph, in one call."""

from __future__ import annotations

import copy
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dl4py import formats
from dl4py.errors import PortabilityWarning, ValidationError, located
from dl4py.graph import Placeholder, Type, Value
from dl4py.ops.record import Array, distinct
from dl4py.runtime import to_numpy
from dl4py.samediff import SameDiff
from dl4py.samediff.gradient_check import check_gradients


def validate(
    sd: SameDiff,
    feeds: Mapping[str, ArrayLike] | None = None,
    expected: Mapping[str, ArrayLike] | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-6,
    gradients: bool = True,
    serialization: bool = True,
    **gradient_options: Any,
) -> None:
    """Raise a ValidationError, which names the variable, unless all of these hold:

    - the variables in `expected` have those values;
    - every variable that the feeds suffice for has the shape and type that were inferred;
    - `check_gradients` passes, with `gradient_options`. A graph with no loss variables is checked
      for a weighted sum of its float outputs;
    - after saving as `.fb` and loading, every variable has the same kind and the same values.
    """
    given = sd._feeds({} if feeds is None else feeds)
    wanted = dict(zip(sd._names(expected or {}), (expected or {}).values(), strict=True))
    actual = _run(sd, given, [*dict.fromkeys([*wanted, *_computable(sd, given)])])
    for name, array in wanted.items():
        _compare(f"{name!r} is not as expected", actual[name], np.asarray(array), rtol, atol)
    for name, array in actual.items():
        _check_type(sd._graph[name], array)
    if gradients:
        _check_gradients(sd, given, actual, gradient_options)
    if serialization:
        with located("after saving and loading"):
            _check_copy(sd, given, actual)


def _computable(sd: SameDiff, feeds: Mapping[str, ArrayLike]) -> list[str]:
    ready: dict[Value | None, None] = {None: None}
    for node in sd._graph.nodes:
        runs = not isinstance(node.op, Placeholder) and all(x in ready for x in node.inputs)
        ready.update((x, None) for x in node.outputs if runs or x.name in feeds)
    if not any(value and value.producer.inputs for value in ready):
        raise ValidationError(
            f"no op can run on the feeds {list(feeds)}; the inputs are {sd.inputs}"
        )
    return [value.name for value in ready if value and value.type.is_tensor]


def _run(sd: SameDiff, feeds: Mapping[str, ArrayLike], names: list[str]) -> dict[str, Array]:
    """With the same random numbers each time."""
    return {
        name: to_numpy(x)
        for name, x in sd._executor.run(feeds, names, seed=sd.training_state.seed).items()
    }


def _compare(problem: str, actual: Array, expected: Array, rtol: float, atol: float) -> None:
    if actual.shape != expected.shape:
        raise ValidationError(f"{problem}: expected {Type.of(expected)}, found {Type.of(actual)}")
    if "float" in actual.dtype.name:
        wrong = ~np.isclose(actual.astype(float), expected, rtol, atol, equal_nan=True)
    else:
        wrong = actual != expected
    if wrong.any():
        position = np.argwhere(wrong)[0].tolist()
        raise ValidationError(
            f"{problem} in {wrong.sum()} of {wrong.size} elements. At {position}: "
            f"expected {expected[*position]}, found {actual[*position]}"
        )


def _check_type(value: Value, array: Array) -> None:
    if value.dtype != array.dtype.name or not value.type.admits(array.shape):
        raise ValidationError(
            f"{value.producer.origin or value.name} was inferred as {value.type}, "
            f"but is {Type.of(array)}"
        )


def _check_gradients(
    sd: SameDiff,
    feeds: Mapping[str, ArrayLike],
    actual: Mapping[str, Array],
    options: dict[str, Any],
) -> None:
    if not sd._trainable() and not any(sd._graph[name].type.is_float for name in feeds):
        return
    if not sd.loss_variables:
        sd = copy.deepcopy(sd)
        ends = [name for name in sd.outputs if name in actual and sd._graph[name].type.is_float]
        if not ends:
            return
        # A plain sum would hide errors: that of a softmax is constant.
        sd.set_loss_variables(*(sd[name] * distinct(*actual[name].shape) for name in ends))
    check_gradients(sd, feeds, **options)


def _check_copy(sd: SameDiff, feeds: Mapping[str, ArrayLike], actual: Mapping[str, Array]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with warnings.catch_warnings(action="ignore", category=PortabilityWarning):
            formats.save(sd, path := Path(folder, "graph.fb"))
        loaded = formats.read(path, sd.device)
    assert isinstance(loaded, SameDiff)
    for name, variable in sd.variables.items():
        if name not in loaded or loaded[name].kind != variable.kind:
            raise ValidationError(f"there is no {variable.kind} {name!r}")
    for name, array in _run(loaded, feeds, list(actual)).items():
        _compare(f"{name!r} differs", array, actual[name], 0, 0)
