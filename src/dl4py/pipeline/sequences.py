"""How a model takes sequences of unequal lengths.

Not every model heeds a mask, and a graph takes none. So a sequence's answer is the one that it
gets alone, without padding, which is also what a deployed file gives.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.columns import AxisNames
from dl4py.data.dataset import DataSet
from dl4py.data.sequences import Steps
from dl4py.data.tables import Table
from dl4py.errors import DataError, option
from dl4py.pipeline.interface import ModelInterface


class _Layout(NamedTuple):
    format: str
    steps: int | None
    """If the model fixes their number."""


def _inputs(model: ModelInterface) -> list[str]:
    return [x for x in model._feature_inputs() if x not in model._declared_masks().values()]


def takes_sequences(model: ModelInterface) -> bool:
    inputs = _inputs(model)
    return len(inputs) == 1 and model._graph[inputs[0]].type.rank == 3


def needs_sequence(model: ModelInterface, origin: object) -> DataError:
    """For a table whose rows cannot each be an example."""
    return DataError(
        f"the model takes sequences, as {model._graph[_inputs(model)[0]].type}. Name the "
        f"column of {origin} that says which rows belong together with {option('sequence')}"
    )


def as_sequences(model: ModelInterface, steps: Steps, *, per_step: bool = False) -> Table:
    """In the model's layout, padded and masked. `unpadded_batches` feeds them."""
    format, fixed = _layout(model, steps.rows.feature_names)
    lengths = np.bincount(steps.sequences)
    takes_mask = bool(model._layer_types() or model._declared_masks())
    if fixed and (odd := np.flatnonzero(lengths > fixed if takes_mask else lengths != fixed)).size:
        raise DataError(
            f"the model takes {'up to ' if takes_mask else ''}{fixed} steps, and the sequence "
            f"{steps.ids[odd[0]]!r} has {lengths[odd[0]]}. Give each sequence {fixed} rows"
        )
    advice = "The model gives one answer for a whole sequence"
    table = steps.stacked(format, per_step=per_step, advice=advice)
    return _with_steps(table, fixed) if fixed else table


def unpadded_batches(
    model: ModelInterface, data: DataSet, size: int
) -> Iterator[tuple[Array, DataSet]]:
    """Rows of `as_sequences` whose lengths are equal, and those without padding or masks.

    A model that fixes the number of steps gets that many, with a mask where there is padding.
    """
    lengths = np.count_nonzero(np.asarray(data.features_mask), axis=1)
    is_fixed = has_fixed_steps(model, data)
    groups = np.zeros_like(lengths) if is_fixed else lengths
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        for rows in np.array_split(members, -(-len(members) // size)):
            batch = data[rows] if is_fixed else _with_steps(data[rows], group)
            if not model._declared_masks() and np.asarray(batch.features_mask).all():
                batch = replace(batch, features_mask=None, labels_mask=None)
            yield rows, batch


def unpadded_runs(model: ModelInterface, data: DataSet) -> Iterator[DataSet]:
    """As `unpadded_batches`, but the examples stay in their order."""
    lengths = np.count_nonzero(np.asarray(data.features_mask), axis=1)
    for rows in np.split(np.arange(len(data)), np.flatnonzero(np.diff(lengths)) + 1):
        yield from (batch for _, batch in unpadded_batches(model, data[rows], len(rows)))


def are_sequences(model: ModelInterface, data: object) -> bool:
    """Whether this is a table of them, whose layout is known, for a model that takes some."""
    if not isinstance(data, Table) or not isinstance(data.features_mask, np.ndarray):
        return False
    return np.ndim(data.features) == 3 and takes_sequences(model)  # type: ignore[arg-type]


def check_layout(model: ModelInterface, data: Any) -> None:
    """With as many steps as columns, a table in the other layout fits the input's shape."""
    if not are_sequences(model, data) or data.features.shape[1] != data.features.shape[2]:
        return
    name = _inputs(model)[0]
    declared, (_, first, last) = model._layer_types().get(name), model._graph[name].type.shape
    is_last = declared.channels_last if declared else isinstance(last, int)
    if (declared or isinstance(first, int) != is_last) and is_last != (time_axis(data) == 1):
        wanted, found = ("NWC", "NCW") if is_last else ("NCW", "NWC")
        raise DataError(
            f"the model takes sequences as {wanted}, and the table has them as {found}. Read it "
            f"with format={wanted!r}"
        )


def has_fixed_steps(model: ModelInterface, data: Any) -> bool:
    dims = model._graph[_inputs(model)[0]].type.dims or ()
    return isinstance(dims[time_axis(data)], int)


def _layout(model: ModelInterface, columns: list[str]) -> _Layout:
    """A graph's features lie along the axis that has their number, or else the last."""
    inputs = _inputs(model)
    if not takes_sequences(model):
        found = ", ".join(str(model._graph[name].type) for name in inputs)
        raise DataError(f"{option('sequence')} is for a model of sequences, and this takes {found}")
    type = model._graph[inputs[0]].type
    _, first, last = (size if isinstance(size, int) else None for size in type.dims or ())
    if declared := model._layer_types().get(inputs[0]):
        is_last = declared.channels_last
    else:
        is_last = last == len(columns) or (first != len(columns) and last is not None) or not first
    if (last if is_last else first) not in (None, len(columns)):
        shown = ", ".join(columns[:12]) + (", …" if columns[12:] else "")
        raise DataError(
            f"the model takes {type}, found {len(columns)} columns of features: {shown}. Leave "
            f"out what is no feature, such as the time, with {option('ignore')}"
        )
    return _Layout("NWC", first) if is_last else _Layout("NCW", last)


def time_axis(data: Any) -> int:
    """Of a table of sequences, and of its labels if each step has some."""
    names = data.feature_names
    return 1 if isinstance(names, AxisNames) and names.channels_last else 2


def feature_axis(model: ModelInterface, data: Any) -> int | None:
    """Of sequences, if they or the model show it."""
    if isinstance(data.feature_names, AxisNames) and data.features_mask is not None:
        return 3 - time_axis(data)
    declared = model._layer_types().get(_inputs(model)[0])
    return declared and (2 if declared.channels_last else 1)


def answers_channels_last(model: ModelInterface, data: Any) -> bool:
    """The layout of an output for each step of `data`. A graph's shapes tell, or else its input."""
    output = model._prediction_outputs()[0]
    if declared := model._layer_types().get(output):
        return bool(declared.channels_last)
    steps = data.features.shape[time_axis(data)]
    sizes = (model._graph[output].type.dims or (None, None, None))[1:]
    first, last = (2 if not isinstance(size, int) else size == steps for size in sizes)
    return first > last if first != last else time_axis(data) == 1


def _with_steps(data: Any, count: int) -> Any:
    """Cut or padded at the end."""

    def resized(array: Array) -> Array:
        axis = time_axis(data) if array.ndim == 3 else 1
        steps = np.moveaxis(array, axis, 0)[:count]
        padding = np.zeros((count - len(steps), *steps.shape[1:]), steps.dtype)
        return np.ascontiguousarray(np.moveaxis(np.concatenate([steps, padding]), 0, axis))

    of_labels = () if data.labels_mask is None else ("labels", "labels_mask")
    parts = "features", "features_mask", *of_labels
    return replace(data, **{part: resized(getattr(data, part)) for part in parts})
