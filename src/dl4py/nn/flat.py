"""DL4J's flat vectors of parameters and of updater state. Here they are views, made on request."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from dl4py.errors import ShapeError
from dl4py.nn.configuration import Configuration
from dl4py.nn.layer import setting
from dl4py.nn.scope import Parameter
from dl4py.ops.record import Array
from dl4py.train.updaters import Updater


def views(parameters: Sequence[Parameter], flat: Array) -> dict[str, Array]:
    """Each parameter's part of a flat vector, in its own shape. Writing to one writes through."""
    if flat.size != (count := sum(parameter.size for parameter in parameters)):
        raise ShapeError(f"the network has {count} parameters, but {flat.size} were given")
    pieces = np.split(flat.reshape(-1), np.cumsum([parameter.size for parameter in parameters]))
    return {
        p.name: piece.reshape(p.shape, order=p.order)
        for p, piece in zip(parameters, pieces, strict=False)
    }


def flatten(
    parameters: Sequence[Parameter], value: Callable[[Parameter], Any], dtype: str
) -> Array:
    flat = np.empty(sum(parameter.size for parameter in parameters), dtype)
    for parameter, view in zip(parameters, views(parameters, flat).values(), strict=True):
        view[...] = value(parameter)
    return flat


class _Block(NamedTuple):
    """A stretch of the flat parameters with equal updaters. Its states lie one after another."""

    updater: Updater
    span: slice


class UpdaterLayout:
    """Converts between state by parameter name and DL4J's updaterState vector."""

    def __init__(self, configuration: Configuration, parameters: Sequence[Parameter]) -> None:
        self._parameters, self._dtype = parameters, configuration.dtype
        self._blocks: list[_Block] = []
        self._count = 0
        for (updater, _), members in groupby(_walk(configuration, parameters), _block_key):
            start, self._count = self._count, self._count + sum(p.size for p in members)
            self._blocks.append(_Block(updater, slice(start, self._count)))
        self._depth = max((len(block.updater._initial_state) for block in self._blocks), default=0)
        self._exchanges = list(_exchanges(configuration, parameters))

    def flatten(self, state: Mapping[str, Sequence[Array]]) -> Array:
        def part(parameter: Parameter, index: int) -> Any:
            parts = state.get(parameter.name) or parameter.rule.updater._initial_state
            return parts[index] if index < len(parts) else 0

        rows = [
            flatten(self._parameters, lambda p, index=index: part(p, index), self._dtype)  # type: ignore[misc]
            for index in range(self._depth)
        ]
        self._exchange(rows)
        return np.concatenate(
            [np.empty(0, self._dtype), *(rows[i][span] for i, span in self._pieces())]
        )

    def unflatten(self, flat: Array) -> dict[str, list[Array]]:
        sizes = [span.stop - span.start for _, span in self._pieces()]
        if flat.size != sum(sizes):
            raise ShapeError(
                f"the updaters have {sum(sizes)} state values, but {flat.size} were given"
            )
        rows = np.zeros((self._depth, self._count), self._dtype)
        pieces = np.split(flat.reshape(-1), np.cumsum(sizes))
        for (index, span), piece in zip(self._pieces(), pieces, strict=False):
            rows[index, span] = piece
        self._exchange(rows)
        shaped = [views(self._parameters, row) for row in rows]
        return {
            p.name: [row[p.name] for row in shaped[: len(p.rule.updater._initial_state)]]
            for p in self._parameters
        }

    def _exchange(self, rows: Iterable[Array]) -> None:
        for row, (first, last) in product(rows, self._exchanges):
            row[first], row[last] = row[last].copy(), row[first].copy()

    def _pieces(self) -> Iterator[tuple[int, slice]]:
        for updater, span in self._blocks:
            for index in range(len(updater._initial_state)):
                yield index, span


def _block_key(parameter: Parameter) -> tuple[Updater, str | None]:
    """A pretraining-only parameter shares a block only with others of its own layer."""
    return parameter.rule.updater, parameter.vertex if parameter.pretrain_only else None


def _walk(configuration: Configuration, parameters: Sequence[Parameter]) -> Iterator[Parameter]:
    for vertex, members in groupby(parameters, lambda parameter: parameter.vertex):
        if setting(configuration.vertices[vertex].layer, "bias_updated_last"):
            yield from sorted(members, key=lambda parameter: parameter.role == "bias")
        else:
            yield from members


def _exchanges(
    configuration: Configuration, parameters: Sequence[Parameter]
) -> Iterator[tuple[slice, slice]]:
    """Where DL4J gives a bias's own updater to the last weights, their states trade places."""
    end = 0
    for vertex, members in groupby(parameters, lambda parameter: parameter.vertex):
        first, *others = members
        start, end = end, end + first.size + sum(p.size for p in others)
        shifted = setting(configuration.vertices[vertex].layer, "bias_updated_last")
        if shifted and first.role == "bias" and first.rule.updater != others[0].rule.updater:
            yield slice(start, start + first.size), slice(end - first.size, end)
