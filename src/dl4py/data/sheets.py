"""Finds the table in the first rows of a CSV file as people save it, and has pandas parse it."""

import csv
import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dl4py.data.columns import plain, positions
from dl4py.errors import ConfigurationError, DataError
from dl4py.files import as_path

Column: TypeAlias = str | int
"""A name in the header, or a position from 0. The last is −1."""

_DELIMITERS = "\t;|,"  # in a tie or a single column, commas are likelier to be decimal marks
_SAMPLED_LINES = 256
_TOTALS = "total", "totals", "grand total", "sum"
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?|true|false", re.IGNORECASE)


class _Row(NamedTuple):
    number: int
    """From 1, as a spreadsheet counts."""
    cells: list[str]
    """Stripped, and without the empty ones at the end."""
    width: int
    """With them."""


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    encoding: str
    copy: bytes | None
    """In place of a pipe, which can be read only once, or of lines that pandas would miscount."""
    delimiter: str
    header: list[str] | None
    width: int
    skipped: int
    """The rows above the data."""
    cells: Any = None
    """A frame of numbers and text, with NaN where a cell is empty. Its index numbers the rows."""

    @staticmethod
    def sample(
        source: str | os.PathLike[str],
        named: Sequence[Column],
        *,
        header: bool | None,
        delimiter: str | None,
        encoding: str,
    ) -> "Sheet":
        """The first rows, as text. The columns `named` by the caller help to find the header."""
        import pandas as pd

        if delimiter is not None and len(delimiter) != 1:
            raise ConfigurationError(f"delimiter must be one character, found {delimiter!r}")
        path = as_path(source)
        with _opened(path, encoding) as file:
            lines = list(islice(file, _SAMPLED_LINES))
            is_plain = file.seekable() and file.newlines in ("\n", "\r\n")
            copy = None if is_plain else "".join([*lines, file.read()]).encode(encoding)
        chosen = max(delimiter or _DELIMITERS, key=lambda one: _regularity(path, lines, one))
        rows = list(_rows(path, lines, chosen))
        names = {plain(name) for name in named if isinstance(name, str)}
        top, start = _layout(path, rows, names, header) if rows else (None, 0)
        if not top and header is None and not delimiter and chosen == ",":
            _check_not_one_column(path, rows[: start + 1])
        if not (body := [row for row in rows[start:] if not top or row.cells != top.cells]):
            raise DataError(f"{path} holds no rows of data")
        width, skipped = len(top.cells) if top else _usual_width(body), body[0].number - 1
        sheet = Sheet(path, encoding, copy, chosen, top and top.cells, width, skipped)
        places = range(max(width, *(len(row.cells) for row in body)))
        cells = [[cell or np.nan for _, cell in zip_longest(places, row.cells)] for row in body]
        return sheet._with_rows(pd.DataFrame(cells, [row.number for row in body], dtype=object))

    def parsed(self, texts: Collection[int], mark: str | None) -> "Sheet":
        """Read all rows. The columns `texts` stay text, as do decimals that have another `mark`."""
        import pandas as pd

        is_old = pd.__version__.split(".") < ["3", "1"]  # its default drops the last digits
        exact: dict[str, Any] = {"float_precision": "round_trip"} if is_old else {}

        def read(width: int) -> Any:
            # Read as empty, a repeated header does not turn the numbers around it into text.
            names = zip_longest(range(width), self.header or (), fillvalue="")
            empty: Any = {at: ["", "" if at in texts or looks_numeric(x) else x] for at, x in names}
            with warnings.catch_warnings(action="ignore"):  # of columns with numbers and text
                return pd.read_csv(
                    io.BytesIO(self.copy) if self.copy else self.path,
                    encoding=self.encoding,
                    compression=None,
                    sep=self.delimiter,
                    skipinitialspace=True,
                    skiprows=self.skipped,
                    skip_blank_lines=False,
                    names=range(width),
                    index_col=False,
                    dtype=dict.fromkeys(texts, object),
                    decimal=mark or "\0",
                    keep_default_na=False,
                    na_values=empty,
                    **exact,
                )

        try:
            cells = read(self.width + 1)  # one more, for the cells that must not be there
        except (pd.errors.ParserError, UnicodeError):
            cells = read(self._checked_width())
        has_line_breaks = False
        for at in [at for at, dtype in cells.dtypes.items() if dtype.kind not in "biuf"]:
            codes, distinct = pd.factorize(cells[at].to_numpy(object))
            stripped = [x.strip() or np.nan if isinstance(x, str) else x for x in distinct]
            has_line_breaks |= any(isinstance(x, str) and "\n" in x for x in stripped)
            cells[at] = pd.Series(np.array([*stripped, np.nan], object)[codes], dtype=object)
        if has_line_breaks:  # pandas lets a stray quote swallow the rows below it
            self._checked_width()
        cells.index += self.skipped + 1
        return self._with_rows(cells)

    def _checked_width(self) -> int:
        """Of the longest row. This is slow, but names the faults that pandas cannot."""
        with _opened(self.path, self.encoding, self.copy) as file:
            return max(row.width for row in _rows(self.path, file, self.delimiter, strict=True))

    def _with_rows(self, cells: Any) -> "Sheet":
        """Without empty rows, repeated headers and a last row of totals."""
        import pandas as pd

        idle = np.arange(len(cells))
        for at, name in zip_longest(cells, self.header or (), fillvalue=""):
            if idle.size:
                column = cells[at].to_numpy()[idle]
                spelled = name if column.dtype == object else pd.to_numeric(name, errors="coerce")
                idle = idle[pd.isna(column) | (column == spelled)]
        cells = cells.drop(cells.index[idle]) if idle.size else cells
        if cells.empty:
            raise DataError(f"{self.path} holds no rows of data")
        first = cells[cells.iloc[-1].first_valid_index()]
        if len(first) > 1 and _is_total(first.iloc[-1]) and not any(map(_is_total, first[:-1])):
            cells = cells[:-1]
        if (is_extra := cells.iloc[:, self.width :].notna().to_numpy()).any():
            row = cells.iloc[is_extra.any(1).argmax()]
            raise DataError(
                f"{self.path}, row {row.name}: expected {self.width} cells, found "
                f"{row.last_valid_index() + 1}. A cell that holds the delimiter must be "
                "in quotes"
            )
        return replace(self, cells=cells)

    @cached_property
    def columns(self) -> list[int]:
        """Those that hold data: not an empty margin, nor the unnamed index that pandas writes."""
        names = self.header or [""] * self.width
        filled = [at for at, name in enumerate(names) if name or self.cells[at].count()]
        return filled[1:] if self.header and names[filled[0]] in ("", "Unnamed: 0") else filled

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
        place = f"row {self.cells.index[row]}, column {position + 1}{name}"
        return DataError(f"{self.path}, {place}: {problem}")


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


@contextmanager
def _opened(path: Path, encoding: str, copy: bytes | None = None) -> Iterator[io.TextIOWrapper]:
    try:
        with (
            io.BytesIO(copy) if copy else path.open("rb") as raw,
            io.TextIOWrapper(raw, encoding) as file,
        ):
            yield file
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding.removesuffix('-sig').upper()} text. Save it as "
            '"CSV UTF-8", or give its encoding, such as "cp1252" or "utf-16"'
        ) from None
    except LookupError:
        raise ConfigurationError(f"there is no text encoding {encoding!r}") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None


def _rows(path: Path, lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[_Row]:
    """Those that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, record in enumerate(reader, 1):
            cells = list(map(str.strip, record))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(number, cells, len(record))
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
        rows = list(_rows(path, lines, delimiter))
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


def _is_total(cell: object) -> bool:
    return isinstance(cell, str) and cell.casefold().rstrip(":") in _TOTALS


def _check_not_one_column(path: Path, rows: Sequence[_Row]) -> None:
    cells, widths = rows[-1].cells, [len(row.cells) for row in rows[-2:]]
    if widths == [1, 2] and all(cell.lstrip("-").isdecimal() for cell in cells):
        raise DataError(
            f"{path}, row {rows[-1].number}: {','.join(cells)!r} may be two numbers under a "
            "title, or one with a decimal comma under a header. Give the delimiter"
        )
