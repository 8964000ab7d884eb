"""Runs one named op on NumPy arrays, as DL4J's DynamicCustomOp does."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

from dl4py.errors import ConfigurationError, DataError, ShapeError, located
from dl4py.graph import Type
from dl4py.library.arguments import Positional
from dl4py.library.dtypes import as_numbers, dtype_name
from dl4py.library.table import OPS, find
from dl4py.ops.randomness import RandomStreams
from dl4py.ops.record import Array
from dl4py.runtime.interpreter import MacroKernel
from dl4py.tensors import CPU, to_numpy, to_tensor

kernel_of = lru_cache(256)(MacroKernel)


def op_names() -> list[str]:
    """Every name that `exec_op` takes, synonyms included."""
    return sorted(OPS)


def exec_op(
    name: str,
    inputs: Sequence[ArrayLike] = (),
    *,
    i_args: Sequence[int] = (),
    t_args: Sequence[float] = (),
    b_args: Sequence[bool] = (),
    d_args: Sequence[DTypeLike] = (),
    outputs: Sequence[Array] | None = None,
    seed: int | None = None,
) -> list[Array]:
    """Run an op by ND4J's name, with its integer, float, boolean and type arguments.

    The results go into new arrays, or into `outputs`, which may have any memory order and may be
    views, of the inputs too. A random op gives other numbers each time, unless there is a `seed`.
    """
    op = find(name)
    # The backward ops use autograd, which finds no gradient for a tensor of inference mode.
    with located(f"op {name!r}"), torch.inference_mode(False):
        arrays = [as_numbers(f"input {i}", x) for i, x in enumerate(_listed("inputs", inputs))]
        op.check_input_count(len(arrays))
        dtypes = [*map(dtype_name, _listed("d_args", d_args))]
        arguments = op.schema.decode(Positional(i_args, t_args, b_args, dtypes))
        state = RandomStreams(secrets.randbits(64) if seed is None else seed, 0, CPU)
        tensors = [to_tensor(x, dtype_name(x.dtype)) for x in arrays]
        with torch.no_grad():
            found = kernel_of(op.bound(arguments), "cpu")(*[state] * op.takes_context, *tensors)
        results = [*map(to_numpy, found)]
        return results if outputs is None else _filled([*_listed("outputs", outputs)], results)


def _listed(what: str, items: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(items, list | tuple):
        raise ConfigurationError(f"{what} must be a list, found {type(items).__name__}")
    return items


def _filled(outputs: list[Array], results: list[Array]) -> list[Array]:
    """All of the outputs or, if one does not fit, none."""
    if len(outputs) != len(results):
        raise ConfigurationError(f"it gives {len(results)} outputs, found {len(outputs)} arrays")
    for position, (output, result) in enumerate(zip(outputs, results, strict=True)):
        if not isinstance(output, np.ndarray) or not output.flags.writeable:
            raise DataError(f"output {position} must be a NumPy array that can be written to")
        expected, found = (Type(x.dtype.name, x.shape) for x in (result, output))
        if expected != found:
            raise ShapeError(f"output {position} must be {expected}, found {found}")
    for output, result in zip(outputs, results, strict=True):
        output[...] = result
    return outputs
