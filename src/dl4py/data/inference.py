"""Runs a model on a stream or a large input batch by batch, and joins the results."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dl4py.data.arrays import Array, Arrays, as_array, rows_of, unwrapped
from dl4py.data.dataset import Batches, check_batch_size, is_batched
from dl4py.errors import DataError

Run: TypeAlias = Callable[[Arrays, Arrays | None], dict[str, Array]]
"""From features and their mask to results by name."""
MayCut: TypeAlias = Callable[[Arrays, Arrays | None], bool]
"""Whether each row of those gives alone what it gives among the others."""

_ROWS = 32
_BATCH_BYTES = 2**18
"""Small examples go in batches of this size, which hides the cost of a call."""
_LARGE = 2
"""An array in memory is cut if it makes more batches than this."""


class Results(NamedTuple):
    arrays: dict[str, Array]
    fed_by_name: bool


def in_batches(
    run: Run,
    x: Any,
    mask: Arrays | None,
    batch_size: int | None,
    may_cut: MayCut,
    prepare: Callable[[Any], Any],
) -> Results:
    """Without a `batch_size`, arrays are cut only if they are large and `may_cut` agrees."""
    if batch_size is not None:
        check_batch_size(batch_size)
    elif mask is None and _is_one_plain_batch(x):
        return Results(run(x, None), type(x) is dict)
    if is_batched(x):
        if mask is not None:
            raise DataError("features_mask goes with arrays. Put a batch's mask in its DataSet")
        batches = iter(Batches(x, None, batch_size or _ROWS, needs_labels=False, prepare=prepare))
        first = next(batches)
        parts = ((run(b.features, b.features_mask), len(b)) for b in chain([first], batches))
        return Results(_joined(parts), isinstance(first.features, Mapping))
    x, mask = unwrapped(prepare(x)), unwrapped(mask)
    if batch_size:
        x, mask = _as_arrays(x), _as_arrays(mask)
    cut = _Cutter(run, x, mask)
    size = batch_size or cut.harmless_size(may_cut)
    return Results(cut.results(size) if size else run(x, mask), isinstance(x, Mapping))


def _is_one_plain_batch(x: object) -> bool:
    """What a server passes. To look at it more closely would take longer than a small model."""
    arrays = x.values() if type(x) is dict else [x]
    return all(type(a) is np.ndarray and a.shape[:1] <= (_ROWS * _LARGE,) for a in arrays)


class _Cutter:
    def __init__(self, run: Run, x: Any, mask: Any) -> None:
        self._run, self._x, self._mask = run, x, mask
        feeds = [*_each(x), *_each(mask)]
        self._arrays = [feed for feed in feeds if isinstance(feed, np.ndarray) and feed.ndim]
        self._lengths = sorted({len(array) for array in self._arrays})
        self._has_only_arrays = all(isinstance(f, np.ndarray) or np.isscalar(f) for f in feeds)

    def results(self, size: int) -> dict[str, Array]:
        if len(self._lengths) != 1:
            raise DataError(
                f"batch_size needs inputs with one number of examples, found {self._lengths}"
            )
        [length] = self._lengths
        starts = range(0, length or 1, size)
        return _joined((self._rows(at, at + size), min(size, length - at)) for at in starts)

    def harmless_size(self, may_cut: MayCut) -> int | None:
        """A batch size for a large input. A graph may mix its rows, or have no batch axis."""
        if len(self._lengths) != 1 or not self._has_only_arrays:
            return None
        size = _rows_for(self._arrays)
        is_mapped = any(isinstance(array, np.memmap) for array in self._arrays)
        if self._lengths[0] <= size * (1 if is_mapped else _LARGE):
            return None
        return size if may_cut(self._x, self._mask) else None

    def _rows(self, start: int, stop: int) -> dict[str, Array]:
        rows = slice(start, stop)
        return self._run(rows_of(self._x, rows), rows_of(self._mask, rows))


def rows_per_batch(features: Arrays) -> int:
    return _rows_for(_each(features))


def _rows_for(arrays: Iterable[Array]) -> int:
    return max(_BATCH_BYTES // max(sum(array[:1].nbytes for array in arrays), 1), _ROWS)


def _has_rows(result: object, count: int) -> bool:
    return isinstance(result, np.ndarray) and result.shape[:1] == (count,)


def _joined(parts: Iterable[tuple[dict[str, Array], int]]) -> dict[str, Array]:
    """From each batch's results and its number of examples."""
    results, counts = zip(*parts, strict=True)
    if len(results) == 1:
        return dict(results[0])
    joined = {}
    for name in list(results[0]):
        arrays = [result.pop(name) for result in results]
        if not all(map(_has_rows, arrays, counts)):
            raise DataError(
                f"{name!r} has no row for each example, so the batches' results cannot be joined. "
                "Call output on each batch"
            )
        if len(shapes := sorted({array.shape[1:] for array in arrays})) > 1:
            raise DataError(
                f"the rows of {name!r} are {list(shapes[0])} in one batch and {list(shapes[1])} "
                "in another. Pad the batches to one length, or call output on each"
            )
        joined[name] = np.concatenate(arrays)
    return joined


def _each(arrays: Any) -> list[Any]:
    if isinstance(arrays, Mapping):
        return list(arrays.values())
    return [] if arrays is None else [arrays]


def _as_arrays(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: _as_arrays(value) for name, value in given.items()}
    return as_array("inputs", given) if isinstance(given, list | tuple) else given
