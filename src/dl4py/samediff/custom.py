"""Users' own ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any

from numpy.typing import DTypeLike

from dl4py.errors import ConfigurationError, located
from dl4py.graph import Type, Value, known_shape
from dl4py.library import table
from dl4py.library.dtypes import dtype_name
from dl4py.nd4j import execution
from dl4py.runtime.numpy_call import NumpyCall
from dl4py.samediff.variable import SDVariable


class CustomOp:
    """Call it on a graph's variables, on a layer's values, or on arrays."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        update_wrapper(self, function)

    def __call__(
        self, *inputs: Any, name: str | Sequence[str] | None = None, **arguments: Any
    ) -> Any:
        """One result, or a tuple of them. `name` names what it adds to a SameDiff."""
        results: Sequence[Any]
        match next((x for x in inputs if isinstance(x, SDVariable | Value)), None):
            case SDVariable() as variable:
                names = [name] if isinstance(name, str) else name
                results = variable._sd._apply(self._name, inputs, arguments, names)
            case Value() as value:
                results = table.find(self._name).apply(value.graph.active, *inputs, **arguments)
            case _:
                return self._function(*inputs, **arguments)
        return results[0] if len(results) == 1 else results


def register_op(
    name: str,
    *,
    gradient: Callable[..., Any] | None = None,
    shape: Callable[..., Any] | None = None,
    dtype: DTypeLike | list[DTypeLike] | None = None,
) -> Callable[[Callable[..., Any]], CustomOp]:
    """Decorates a function of NumPy arrays, to make it an op for graphs, layers and `exec_op`.

    Its keyword-only parameters are the op's arguments: ints, floats and bools, told by their
    annotations or defaults. It must depend on nothing else.

    `gradient(*inputs, *output_gradients, **arguments)` gives each input's gradient, or None for it.
    The output is like the first input, unless `shape(*input_shapes, **arguments)` or `dtype` says
    otherwise. For several outputs, `dtype` is a list, in which None stands for the first input's,
    and `shape` gives a list. Registering a name again replaces the earlier op.
    """
    if not isinstance(name, str):
        raise ConfigurationError('register_op takes the name first: @register_op("name")')
    several = isinstance(dtype, list)
    listed: list[Any] = dtype if isinstance(dtype, list) else [dtype]
    dtypes = [None if x is None else dtype_name(x) for x in listed]

    def register(function: Callable[..., Any]) -> CustomOp:
        def rule(*inputs: Value, **arguments: Any) -> tuple[Value, ...]:
            shapes = [inputs[0].type.dims] * len(dtypes)
            if shape:
                given = shape(*map(known_shape, inputs), **arguments)
                shapes = [tuple(map(int, dims)) for dims in (given if several else [given])]
            types = (
                Type(x or inputs[0].dtype, dims) for x, dims in zip(dtypes, shapes, strict=True)
            )
            backward = gradient and partial(gradient, **arguments)
            return NumpyCall(name, partial(function, **arguments), backward, (*types,)).outputs(
                *inputs
            )

        rule.__signature__ = _signature(function)  # type: ignore[attr-defined]
        op = table.NamedOp(name, rule, origin="dl4py", gives=[x or 0 for x in dtypes])
        with located(f"op {name!r}"):
            if not op.inputs or "name" in op.schema.keywords:
                raise ConfigurationError("it must take an array, and no argument called 'name'")
        if name in table.OPS and table.OPS[name].origin == "dl4py":
            del table.OPS[name]
            execution.kernel_of.cache_clear()
        table.add(op)
        return CustomOp(name, function)

    return register


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """With a keyword that has no annotation typed by its default."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return inspect.Signature(
        [
            x.replace(annotation=type(x.default)) if x.annotation is x.empty else x
            for x in parameters
        ]
    )
