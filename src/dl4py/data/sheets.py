"""Finds the table in the first rows of a CSV file as people save it, and has pandas parse it."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dl4py.data.columns import plain, positions
from dl4py.errors import ConfigurationError, DataError, option

Column: TypeAlias = str | int  # a name in the header, or a position from 0; the last is −1

_DELIMITERS = "\t;|,"  # in a tie or a single column, commas are likelier to be decimal marks
_SAMPLED_LINES = 256
_QUOTED = r'([^"]*+"[^"]*+"(?![^"\n{}]))*+[^"]*'  # each closing quote ends its cell
_AS_IT_IS: Any = {"skipinitialspace": True, "skip_blank_lines": False, "keep_default_na": False}
_TOTALS = "total", "totals", "grand total", "sum"
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?|true|false", re.IGNORECASE)


class _Row(NamedTuple):
    number: int  # from 1, as a spreadsheet counts
    lines_above: int
    cells: list[str]  # stripped, and without the empty ones at the end
    width: int  # with them


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    delimiter: str
    header: list[str] | None
    width: int
    encoding: str
    skipped: int  # rows above the data
    copy: bytes | None  # of a pipe, or of a file whose rows pandas would miscount
    cells: Any = None  # a frame with NaN where a cell is empty, whose index numbers the rows
    mark: str = "."  # of decimals
    had_total: bool = False  # a last row of totals was dropped

    def parsed(self, texts: Collection[int], mark: str, width: int = 0) -> "Sheet":
        """Read all rows. The columns `texts` stay text, as do decimals that have another `mark`."""
        import pandas as pd

        places = range((width or self.cells.shape[1]) + 1)  # one for cells that must not be there
        # Read as empty, a repeated header does not turn the numbers around it into text.
        names = zip_longest(places, self.header or (), fillvalue="")
        empty = {at: ["", "" if at in texts or looks_numeric(x) else x] for at, x in names}
        source = io.BytesIO(self.copy) if self.copy else self.path  # only a path gets threads
        options: Any = {"sep": self.delimiter, "skiprows": self.skipped, "encoding": self.encoding}
        options |= {"names": places, "dtype": dict.fromkeys(texts, object), "na_values": empty}
        if pd.__version__.split(".") < ["3", "1"]:  # its default drops the last digits
            options["float_precision"] = "round_trip"
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                cells = pd.read_csv(source, decimal=mark, compression=None, **options, **_AS_IT_IS)
        except pd.errors.ParserError as error:  # a longer row, whose other cells may be empty
            if width:
                raise DataError(f"{self.path}: {error}") from None
            text = (self.copy or self.path.read_bytes()).decode(self.encoding)
            return self.parsed(texts, mark, _widest(self.path, text, self.delimiter))
        for at in [at for at, dtype in cells.dtypes.items() if dtype.kind not in "biuf"]:
            codes, distinct = pd.factorize(cells[at].to_numpy(object))
            stripped = [x.strip() or np.nan if isinstance(x, str) else x for x in distinct]
            cells[at] = pd.Series(np.array([*stripped, np.nan], object)[codes], dtype=object)
        cells.index += self.skipped + 1
        return replace(self, mark=mark)._with_rows(cells)

    def _with_rows(self, cells: Any) -> "Sheet":
        """Without empty rows, repeated headers and a last row of totals."""
        import pandas as pd

        idle = np.arange(len(cells))
        for at, name in zip_longest(cells, self.header or (), fillvalue=""):
            column = cells[at].to_numpy()[idle]
            spelled = name if column.dtype == object else pd.to_numeric(name, errors="coerce")
            idle = idle[pd.isna(column) | (column == spelled)]
        if (cells := cells.drop(cells.index[idle]) if idle.size else cells).empty:
            raise DataError(f"{self.path} holds no rows of data")
        first = cells[cells.iloc[-1].first_valid_index()]
        ends_in_total = len(first) > 1 and _is_total(first.iloc[-1])
        if had_total := ends_in_total and not any(map(_is_total, first[:-1])):
            cells = cells[:-1]
        if (is_long := cells.iloc[:, self.width :].notna().to_numpy().any(1)).any():
            row, advice = cells.iloc[is_long.argmax()], "Quote a cell that holds the delimiter"
            problem = f"expected {self.width} cells, found {row.last_valid_index() + 1}"
            raise DataError(f"{self.path}, row {row.name}: {problem}. {advice}")
        return replace(self, cells=cells, had_total=had_total)

    @cached_property
    def columns(self) -> list[int]:
        """Those that hold data: not an empty margin, nor the unnamed index that pandas writes."""
        names = self.header or [""] * self.width
        filled = [at for at, name in enumerate(names) if name or self.cells[at].count()]
        return filled[1:] if self.header and names[filled[0]] in ("", "Unnamed: 0") else filled

    def find(self, column: Column) -> int:
        """The position of a column. Letter case matters only where it tells two names apart."""
        if isinstance(column, str) and self.header:
            return positions([column], self.header, str(self.path))[0]
        if isinstance(column, str):
            raise DataError(f"{self.path} has no header that names {column!r}. Give its position")
        if not -len(columns := self.columns) <= column < len(columns):
            raise DataError(f"{self.path} has {len(columns)} columns, so none is at {column}")
        return columns[column]

    def name(self, position: int) -> str:
        return self.header[position] if self.header else str(position)

    def error(self, row: int, position: int, problem: str) -> DataError:
        name = f" ({self.header[position]!r})" if self.header else ""
        place = f"row {self.cells.index[row]}, column {position + 1}{name}"
        return DataError(f"{self.path}, {place}: {problem}")


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def sample(path: Path, names: set[str], header: bool | None, sep: str | None, code: str) -> Sheet:
    """The first rows, as text. The `names` that the caller asks for help to find the header."""
    import pandas as pd

    if sep is not None and len(sep) != 1:
        raise ConfigurationError(f"delimiter must be one character, found {sep!r}")
    lines, text = _read(path, code)
    chosen = max(sep or _DELIMITERS, key=lambda one: _regularity(path, lines, one))
    if not re.compile(_QUOTED.format(re.escape(chosen))).fullmatch(text, 0, text.rfind('"') + 2):
        _widest(path, text, chosen)  # pandas would read "1.5"2 as 1.52
    rows = list(_rows(path, lines, chosen))
    top, start = _layout(path, rows, {*map(plain, names)}, header) if rows else (None, 0)
    if not top and header is None and not sep and chosen == ",":
        _check_not_one_column(path, rows[: start + 1])
    if not (body := rows[start:]):
        raise DataError(f"{path} holds no rows of data")
    width, skipped = len(top.cells) if top else _usual_width(body), body[0].number - 1
    above = "".join(lines[: body[0].lines_above])  # pandas skips quoted titles wrongly
    copy = text.replace(above, "\n" * skipped, 1).encode(code) if text else None
    sheet = Sheet(path, chosen, top and top.cells, width, code, skipped, copy)
    places = range(max(width, *(row.width for row in body)))
    cells = [[cell or np.nan for _, cell in zip_longest(places, row.cells)] for row in body]
    return sheet._with_rows(pd.DataFrame(cells, [row.number for row in body], dtype=object))


def _read(path: Path, encoding: str) -> tuple[list[str], str]:
    """The first lines, and all the text unless pandas can be trusted with the file itself."""
    try:
        with path.open(encoding=encoding) as file:
            lines = [*islice(file, _SAMPLED_LINES)]
            if not file.seekable():
                return lines, "".join([*lines, file.read()])
            file.seek(0)
            has_quotes = any('"' in block for block in iter(lambda: file.read(2**16), ""))
            is_plain = file.newlines in ("\n", "\r\n") and not has_quotes
        return lines, "" if is_plain else path.read_text(encoding)
    except UnicodeError:
        name, advice = encoding.removesuffix("-sig").upper(), 'give its encoding, such as "cp1252"'
        raise DataError(f'{path} is not {name} text. Save it as "CSV UTF-8", or {advice}') from None
    except LookupError:
        raise ConfigurationError(f"there is no text encoding {encoding!r}") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None


def _rows(path: Path, lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[_Row]:
    """Those that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = above = 0
    try:
        for number, record in enumerate(reader, 1):
            if filled := [at for at, cell in enumerate(record) if cell.strip()]:
                yield _Row(number, above, [*map(str.strip, record[: filled[-1] + 1])], len(record))
            above = reader.line_num
    except csv.Error as error:
        raise DataError(f"{path}, row {number + 1}: {error}. Check its quotes") from None


def _widest(path: Path, text: str, delimiter: str) -> int:
    """Slow, but it names the faults that pandas cannot."""
    lines = (line[0] for line in re.finditer(".*\n?", text))
    return max(row.width for row in _rows(path, lines, delimiter, strict=True))


def _usual_width(rows: Sequence[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    if len(rows[-1].cells) == 1 and 2 * counts[1] > len(rows):
        return 1
    return max(counts.keys() - {1}, key=lambda width: (counts[width], width))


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
    named = next(([at] for at in wide if names and names <= {*map(plain, rows[at].cells)}), [])
    if header or (named and header is None):
        return rows[at := (named or wide)[0]], at + 1
    start = next((at for at, row in enumerate(rows) if any(map(looks_numeric, row.cells))), wide[0])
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
        problem = "0, 1, … may be data, or a header as pandas writes it"
        raise DataError(f"{path}, row {rows[top].number}: {problem}. Set {option('header')}")
    return None, start


def _is_total(cell: object) -> bool:
    return isinstance(cell, str) and cell.casefold().rstrip(":") in _TOTALS


def _check_not_one_column(path: Path, rows: Sequence[_Row]) -> None:
    cells, widths = rows[-1].cells, [len(row.cells) for row in rows[-2:]]
    if widths == [1, 2] and all(cell.lstrip("-").isdecimal() for cell in cells):
        place = f"{path}, row {rows[-1].number}: {','.join(cells)!r}"
        problem = "may be two numbers under a title, or one with a decimal comma under a header"
        raise DataError(f"{place} {problem}. Give the delimiter")
