"""The half of SameDiff that builds and edits a graph."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dl4py import ops
from dl4py.errors import ConfigurationError, Dl4pyError, ShapeError, unknown_name
from dl4py.graph import Constant, Graph, Operand, Origin, Placeholder, Type, Value, Variable
from dl4py.library.dtypes import as_numbers, dtype_name
from dl4py.library.table import find
from dl4py.runtime import Variables
from dl4py.runtime.feeds import converted
from dl4py.samediff.namespaces.namespace import Input, Names
from dl4py.samediff.variable import SDVariable

if TYPE_CHECKING:
    from dl4py.samediff.model import SameDiff

Branch: TypeAlias = Callable[[], SDVariable | Sequence[SDVariable]]

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class Builder:
    def __init__(self, variables: Variables) -> None:
        self._graph = Graph()
        self._variables = variables
        self._frozen: set[str] = set()
        """The stored variables that do not train."""
        self._scope = ""

    def __getitem__(self, name: str) -> SDVariable:
        if not isinstance(name, str) or name not in self:
            raise unknown_name("variable", name, self._graph.values)
        return self._wrap(self._graph.values.get(name) or self._graph[name.removesuffix(":0")])

    def __contains__(self, name: object) -> bool:
        """As in TensorFlow, "name:0" stands for "name"."""
        return name in self._graph.values or str(name).removesuffix(":0") in self._graph.values

    @property
    def variables(self) -> dict[str, SDVariable]:
        """Everything that has a name, of whatever kind, in the order that it was made."""
        values = (value for node in self._graph.nodes for value in node.outputs)
        return {value.name: self._wrap(value) for value in values if value.type.is_tensor}

    def placeholder(
        self, name: str, shape: Sequence[int | None] | None = None, dtype: DTypeLike = "float32"
    ) -> SDVariable:
        """An input. A size of None or -1 may be anything, and without a shape so may the rank."""
        dims = None if shape is None else checked_shape(name, shape)
        return self._leaf(name, lambda _: Placeholder(Type(dtype_name(dtype), dims)))

    def var(self, name: str, value: ArrayLike, dtype: DTypeLike | None = None) -> SDVariable:
        """A trainable variable with a copy of `value`. Python's numbers become float32."""
        is_plain = not isinstance(value, np.ndarray | np.generic)
        array = _array(name, value, dtype or ("float32" if is_plain else None))
        _check_trainable(name, array.dtype.name)
        variable = self._leaf(name, lambda full: Variable(full, Type.of(array)))
        self._variables.assign(variable.name, array, variable.dtype)
        return variable

    def constant(self, name: str, value: ArrayLike, dtype: DTypeLike | None = None) -> SDVariable:
        """A copy of `value` that training leaves alone. Python's floats become float32."""
        array = _array(name, value, dtype)
        return self._leaf(name, lambda _: Constant(array))

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Names that are made inside start with "name/". Scopes nest."""
        outer, self._scope = self._scope, self._scoped(name)
        try:
            yield
        finally:
            self._scope = outer

    @overload
    def if_cond(
        self,
        condition: SDVariable,
        then: Callable[[], SDVariable],
        otherwise: Callable[[], SDVariable],
        *,
        name: str | None = None,
    ) -> SDVariable: ...

    @overload
    def if_cond(
        self,
        condition: SDVariable,
        then: Callable[[], Sequence[SDVariable]],
        otherwise: Callable[[], Sequence[SDVariable]],
        *,
        name: Names = None,
    ) -> tuple[SDVariable, ...]: ...

    def if_cond(
        self, condition: SDVariable, then: Branch, otherwise: Branch, *, name: str | Names = None
    ) -> SDVariable | tuple[SDVariable, ...]:
        """The results of one of two functions, of which only that one runs.

        They may use any variable from outside. What they make is private to them.
        """
        _check_functions("if_cond", then, otherwise)
        single = False

        def traced(branch: Branch) -> list[Value]:
            nonlocal single
            results = branch()
            single = isinstance(results, SDVariable)
            return self._results(results)

        outputs = self._add(
            "if_cond",
            [condition],
            [name] if isinstance(name, str) else name,
            lambda x: ops.if_else(x, lambda: traced(then), lambda: traced(otherwise)),
        )
        return outputs[0] if single else outputs

    def while_loop(
        self,
        variables: Sequence[Input],
        condition: Callable[..., SDVariable],
        body: Callable[..., SDVariable | Sequence[SDVariable]],
        *,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """While `condition(*variables)` holds, replace the variables with `body(*variables)`.

        The functions may use any variable from outside, and may be called more than once while the
        graph is built. A Python int starts an int64 counter.
        """

        def loop(*state: Value) -> Sequence[Value]:
            return ops.while_loop(
                lambda *values: self._results(condition(*map(self._wrap, values)))[0],
                lambda *values: self._results(body(*map(self._wrap, values))),
                state,
            )

        if isinstance(variables, SDVariable) or not variables:
            raise ConfigurationError("while_loop takes a list of the variables that it changes")
        _check_functions("while_loop", condition, body)
        start = [np.int64(x) if type(x) is int else x for x in variables]
        return self._add("while_loop", start, names, loop)

    def _apply(
        self, op: str, inputs: Sequence[Input | None], arguments: Mapping[str, Any], names: Names
    ) -> tuple[SDVariable, ...]:
        record = find(op)

        def build(*values: Value | None) -> Sequence[Value]:
            graph = self._graph.active
            try:
                return record.apply(graph, *values, **arguments)
            except ShapeError:
                if (alike := _in_type_of_data(graph, inputs, values)) == values:
                    raise
            return record.apply(graph, *alike, **arguments)

        return self._add(record.name, inputs, names, build)

    def _add(
        self,
        label: str,
        inputs: Sequence[Input | None],
        names: Names,
        build: Callable[..., Sequence[Value]],
    ) -> tuple[SDVariable, ...]:
        """Add one node with `build`, which gets the inputs as values. An error leaves no trace."""
        graph, line = self._graph.active, _callers_line()
        given = (
            repr(x.name) if isinstance(x, SDVariable) else "…" for x in inputs if x is not None
        )
        target = f"{', '.join(map(repr, names))} = " if names else ""
        call = Origin("call", f"{target}{label}({', '.join(given)})", label, self._scope, line)
        with graph.undone_on_error(), graph.scope(self._scope, call):
            outputs = build(*graph.as_values(self._operands(inputs)))
            if names is not None and (isinstance(names, str) or len(names) != len(outputs)):
                raise ConfigurationError(f"expected {len(outputs)} names, found {names!r}")
            for value, name in zip(outputs, names or (), strict=False):
                graph.rename(value, self._scoped(name))
        outputs[0].producer.origin = replace(call, kind="variable", name=outputs[0].name)
        return tuple(map(self._wrap, outputs))

    def _operands(self, inputs: Sequence[Input | None]) -> list[Operand]:
        values = [x._value for x in inputs if isinstance(x, SDVariable)]
        floats = next((x.dtype for x in values if x.type.is_float), None)

        def operand(x: Input | None) -> Operand:
            if x is None or isinstance(x, SDVariable):
                return None if x is None else x._value
            if type(x) is int and any(value.dtype != "bool" for value in values):
                return x
            is_float = as_numbers("a constant", x).dtype.kind == "f"
            return _array("a constant", x, floats if is_float else None)

        return [*map(operand, inputs)]

    def _leaf(
        self, name: str, make: Callable[[str], Placeholder | Variable | Constant]
    ) -> SDVariable:
        """Inside a loop or a branch too, these belong to the whole graph."""
        graph, full = self._graph, self._scoped(name)
        call = Origin("call", repr(full), scope=self._scope, line=_callers_line())
        with graph.undone_on_error(), graph.scope(self._scope, call):
            value = graph.rename(graph.apply(make(full))[0], full)
        value.producer.origin = replace(call, kind="variable", name=full)
        return self._wrap(value)

    def _results(self, results: SDVariable | Sequence[SDVariable]) -> list[Value]:
        listed = results if isinstance(results, list | tuple) else [results]
        if not listed or not all(isinstance(x, SDVariable) for x in listed):
            raise ConfigurationError(f"the function must return variables, found {results!r}")
        return [cast(SDVariable, x)._value for x in listed]

    def _wrap(self, value: Value) -> SDVariable:
        return SDVariable(cast("SameDiff", self), value)

    def _own(self, variable: SDVariable | str) -> Value:
        if not isinstance(variable, SDVariable):
            is_plain = type(variable) is str and variable in self._graph.values
            return self._graph.values[variable] if is_plain else self[variable]._value
        if variable._value.graph is not self._graph:
            raise ConfigurationError(
                f"{variable.name!r} belongs to another SameDiff, or to a loop or a branch"
            )
        return variable._value

    def _scoped(self, name: str) -> str:
        if not isinstance(name, str) or not name:
            raise ConfigurationError(f"expected a name, found {name!r}")
        return f"{self._scope}/{name}" if self._scope else name

    def _rename(self, value: Value, name: str) -> None:
        old, node = value.name, value.producer
        value.graph.rename(value, name)
        if (node.origin.kind, node.origin.name) == ("variable", old):
            node.origin = replace(node.origin, name=name)
        if isinstance(node.op, Variable):
            node.op = replace(node.op, name=name)
            self._variables.rename(old, name)
            self._frozen = {name if x == old else x for x in self._frozen}
            self._graph.updates = {
                name if x == old else x: new for x, new in self._graph.updates.items()
            }
        if value.graph is self._graph:
            self._edited(renamed=(old, name))

    def _set_array(self, value: Value, given: ArrayLike) -> None:
        node = self._stored(value).producer
        array = converted(f"the array for {value.name!r}", given, value.dtype)
        if array.shape != value.shape:
            raise ShapeError(
                f"{value.name!r} is {value.type}, found the shape {list(array.shape)}. To change a "
                "shape, use TransferLearning's n_out_replace or set_array"
            )
        if isinstance(node.op, Variable):
            self._variables.assign(value.name, array, value.dtype)
            return
        earlier, node.op = node.op, Constant(array.copy())
        try:
            self._graph.infer_again()  # it may be a shape
        except Dl4pyError:
            node.op = earlier
            self._graph.infer_again()
            raise
        self._edited()

    def _set_trainable(self, value: Value, trainable: bool, **traits: Any) -> None:
        node = self._stored(value).producer
        if trainable:
            _check_trainable(value.name, value.dtype)
            if value.name in self._graph.updates:
                raise ConfigurationError(f"{value.name!r} is a running statistic, and cannot train")
            if isinstance(node.op, Constant):
                self._variables.assign(value.name, node.op.array, value.dtype)
                node.op = Variable(value.name, value.type, **traits)
            self._frozen.discard(value.name)
        elif isinstance(node.op, Variable):
            self._frozen.add(value.name)
        self._edited()

    def _stored(self, value: Value) -> Value:
        if (kind := self._wrap(value).kind) in ("placeholder", "array"):
            raise ConfigurationError(
                f"expected a variable or a constant, but {value.name!r} is of the kind {kind!r}"
            )
        return value

    def _made_loss(self, variable: SDVariable) -> None:
        """`sd.loss` made this variable."""

    def _edited(self, renamed: tuple[str, str] | None = None) -> None:
        """Something changed that plans, or settings that go by name, rely on."""


def _in_type_of_data(
    graph: Graph, inputs: Sequence[Input | None], values: Sequence[Value | None]
) -> tuple[Value | None, ...]:
    """With stored floats, such as NumPy's float64 weights, cast to the type of the other floats."""
    is_data = [isinstance(x, SDVariable) and x.kind in ("placeholder", "array") for x in inputs]
    pairs = [*zip(values, is_data, strict=True)]
    dtype = next((x.dtype for x, is_data in pairs if x and is_data and x.type.is_float), None)
    return tuple(
        find("cast").apply(graph, x, dtype=dtype)[0]
        if dtype and x and not is_data and x.type.is_float and x.dtype != dtype
        else x
        for x, is_data in pairs
    )


def _callers_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "dl4py"


def checked_shape(name: str, shape: Sequence[int | None]) -> tuple[int | None, ...]:
    if not isinstance(shape, Sequence | np.ndarray):
        raise ShapeError(f"the shape of {name!r} must be a tuple of sizes, found {shape!r}")
    return tuple(_size(name, size) for size in shape)


def _check_functions(method: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise ConfigurationError(f"{method} takes functions, found {function!r}. Use a lambda")


def _size(name: str, size: int | None) -> int | None:
    if size is not None and (not isinstance(size, int | np.integer) or size < -1):
        raise ShapeError(f"the sizes of {name!r} must be whole numbers or None, found {size!r}")
    return None if size is None or size == -1 else int(size)


def _array(name: str, value: ArrayLike, dtype: DTypeLike | None) -> NDArray[Any]:
    array = as_numbers(name, value)
    if dtype is None:
        is_plain = not isinstance(value, np.ndarray | np.generic)
        dtype = "float32" if is_plain and array.dtype.kind == "f" else array.dtype
    return converted(name, array, dtype_name(dtype)).copy()


def _check_trainable(name: str, dtype: str) -> None:
    if "float" not in dtype:
        raise ShapeError(f"only floats can be trained, but {name!r} is {dtype}. Make it a constant")
