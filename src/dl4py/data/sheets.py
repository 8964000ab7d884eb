"""Finds the table in a CSV file as people save it: its delimiter, its header and its rows."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.columns import plain, positions
from dl4py.errors import ConfigurationError, DataError
from dl4py.files import as_path

Column: TypeAlias = str | int
"""A name in the header, or a position from 0. The last is −1."""

_DELIMITERS = "\t;|,"  # in a tie, commas are likelier to be decimal marks
_SAMPLED_ROWS = 200
_TOTALS = "total", "totals", "grand total", "sum"
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?|true|false", re.IGNORECASE)


class _Row(NamedTuple):
    number: int
    """From 1, as a spreadsheet counts."""
    cells: list[str]
    """Stripped, and without the empty ones at the end."""


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    delimiter: str
    header: list[str] | None
    cells: Array
    """Text, as [rows, columns]."""
    row_numbers: Array

    @staticmethod
    def read(
        source: str | os.PathLike[str],
        named: Sequence[Column],
        *,
        header: bool | None,
        delimiter: str | None,
        encoding: str,
    ) -> "Sheet":
        """`named` are the columns that the caller will ask for, which helps to find the header."""
        if delimiter is not None and len(delimiter) != 1:
            raise ConfigurationError(f"delimiter must be one character, found {delimiter!r}")
        path = as_path(source)
        try:
            with path.open(encoding=encoding, newline="") as file:
                lines = file.readlines()
        except UnicodeError:
            raise DataError(
                f"{path} is not {encoding.removesuffix('-sig').upper()} text. Save it as "
                '"CSV UTF-8", or give its encoding, such as "cp1252" or "utf-16"'
            ) from None
        except LookupError:
            raise ConfigurationError(f"there is no text encoding {encoding!r}") from None
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from None
        chosen = delimiter or max(_DELIMITERS, key=lambda one: _regularity(path, lines, one))
        if not delimiter and not _regularity(path, lines, chosen):
            chosen = "\t"  # there is one column, so a comma is part of its cell
        rows = list(_rows(path, lines, chosen, strict=True))
        names = {plain(name) for name in named if isinstance(name, str)}
        top, start = _layout(path, rows[:_SAMPLED_ROWS], names, header) if rows else (None, 0)
        if not top and header is None and not delimiter and chosen == ",":
            _check_not_one_column(path, rows[: start + 1])
        body = [row for row in rows[start:] if not top or row.cells != top.cells]
        if not body:
            raise DataError(f"{path} holds no rows of data")
        if len(body) > 1 and [row for row in body if _is_total(row)] == body[-1:]:
            body.pop()
        numbers = np.array([row.number for row in body])
        return Sheet(path, chosen, top and top.cells, _grid(path, body, top), numbers)

    @property
    def columns(self) -> list[int]:
        """Those that hold data: not an empty margin, nor the unnamed index that pandas writes."""
        places = range(self.cells.shape[1])
        if self.header is None:
            return [at for at in places if self.cells[:, at].any()]
        filled = [at for at in places if self.header[at] or self.cells[:, at].any()]
        return filled[1:] if self.header[filled[0]] in ("", "Unnamed: 0") else filled

    def find(self, column: Column) -> int:
        """The position of a column. Letter case matters only where it tells two names apart."""
        if not isinstance(column, str):
            if not -len(columns := self.columns) <= column < len(columns):
                raise DataError(f"{self.path} has {len(columns)} columns, so none is at {column}")
            return columns[column]
        if self.header is None:
            raise DataError(
                f"{self.path} has no header that names {column!r}. Give the column's position"
            )
        return positions([column], self.header, str(self.path))[0]

    def name(self, position: int) -> str:
        return self.header[position] if self.header else str(position)

    def error(self, row: int, position: int, problem: str) -> DataError:
        name = f" ({self.header[position]!r})" if self.header else ""
        place = f"row {self.row_numbers[row]}, column {position + 1}{name}"
        return DataError(f"{self.path}, {place}: {problem}")

    def texts(self, position: int) -> Array:
        cells: Array = self.cells[:, position]
        if (empty := np.flatnonzero(cells == "")).size:
            raise self.error(empty[0], position, "the cell is empty. Fill it or remove the row")
        return cells


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _rows(path: Path, lines: Iterable[str], delimiter: str, *, strict: bool) -> Iterator[_Row]:
    """Those that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, record in enumerate(reader, 1):
            cells = list(map(str.strip, record))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(number, cells)
    except csv.Error as error:
        raise DataError(f"{path}, row {number + 1}: {error}. Check its quotes") from None


def _usual_width(rows: Sequence[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    widths = [width for width in counts if width > 1]
    if len(rows[-1].cells) == 1 and 2 * counts[1] > len(rows):
        return 1
    return max(widths, key=lambda width: (counts[width], width))


def _regularity(path: Path, lines: Sequence[str], delimiter: str) -> int:
    """How many of the first rows this delimiter cuts into several cells, if it makes a table."""
    try:
        rows = list(islice(_rows(path, lines, delimiter, strict=False), _SAMPLED_ROWS))
    except DataError:
        return 0
    return sum(len(row.cells) > 1 for row in rows) if rows and _usual_width(rows) > 1 else 0


def _layout(
    path: Path, rows: Sequence[_Row], names: set[str], header: bool | None
) -> tuple[_Row | None, int]:
    """The header, and where the data starts. What stands above them is a title."""
    width = _usual_width(rows)
    wide = [at for at, row in enumerate(rows) if len(row.cells) >= width]
    if header is not False and names:
        for at in wide:
            if names <= set(map(plain, rows[at].cells)):
                return rows[at], at + 1
    if header:
        return rows[wide[0]], wide[0] + 1
    numeric = (at for at, row in enumerate(rows) if any(map(looks_numeric, row.cells)))
    start = next(numeric, wide[0])
    if header is False:
        return None, start
    top, *others = wide
    for at in others:  # a wide title has a gap below it, or fewer names than the header
        is_title = rows[at].number > rows[top].number + 1 or "" in rows[top].cells[1:]
        if at != top + 1 or not is_title or any(map(looks_numeric, rows[at].cells)):
            break
        top = at
    if not any(map(looks_numeric, cells := rows[top].cells)):
        return rows[top], top + 1
    counting = [cell for cell in cells if looks_numeric(cell)]
    if len(counting) > 1 and counting == [str(number) for number in range(len(counting))]:
        raise DataError(
            f"{path}, row {rows[top].number}: 0, 1, … may be data, or a header as pandas writes "
            "it. Say which with the option header"
        )
    return None, start


def _is_total(row: _Row) -> bool:
    return next(filter(None, row.cells)).casefold().rstrip(":") in _TOTALS


def _check_not_one_column(path: Path, rows: Sequence[_Row]) -> None:
    cells, widths = rows[-1].cells, [len(row.cells) for row in rows[-2:]]
    if widths == [1, 2] and all(cell.lstrip("-").isdecimal() for cell in cells):
        raise DataError(
            f"{path}, row {rows[-1].number}: {','.join(cells)!r} may be two numbers under a "
            "title, or one with a decimal comma under a header. Give the delimiter"
        )


def _grid(path: Path, body: Sequence[_Row], header: _Row | None) -> Array:
    width = len(header.cells) if header else _usual_width(body)
    cells = np.full((len(body), width), "", object)
    for target, row in zip(cells, body, strict=True):
        if len(row.cells) > width:
            raise DataError(
                f"{path}, row {row.number}: expected {width} cells, found {len(row.cells)}. A "
                "cell that holds the delimiter must be in quotes"
            )
        target[: len(row.cells)] = row.cells
    return cells
