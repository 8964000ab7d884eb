"""From a sheet's text to numbers and classes."""

import re
import unicodedata
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.columns import composed
from dl4py.data.sheets import Sheet, looks_numeric
from dl4py.errors import DataError, in_command, option

_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = r"[\s'\u2019]"
_SPELLINGS = {
    mark: re.compile(
        rf"[-+−]?(?=\{mark}?\d)([1-9]\d{{0,2}}((\{other}|{_GROUPING})\d{{3}})+|\d*)"
        rf"(\{mark}\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_TRUTHS = {"true": 1.0, "false": 0.0}
_CACHED_ROWS = 4096  # a block that is transposed stays in the cache
_MOST_NUMBERED_CLASSES = 1000  # unless there are more rows than that


class Distinct(NamedTuple):
    """A column as its different cells, in the order in which they first appear."""

    sheet: Sheet
    position: int
    codes: Array  # which of them each row has
    cells: list[Any]

    def error(self, cell: object, problem: str) -> DataError:
        row = int(np.argmax(self.codes == self.cells.index(cell)))
        return self.sheet.error(row, self.position, problem)


def distinct(sheet: Sheet, position: int) -> Distinct:
    codes, cells = sheet.cells[position].factorize()
    if codes[row := codes.argmin()] < 0:
        raise sheet.error(row, position, "the cell is empty. Fill it or remove the row")
    return Distinct(sheet, position, codes, cells.tolist())


def parsed(sample: Sheet, columns: list[int], texts: list[int], decimal: str | None) -> Sheet:
    """All rows, with the decimal mark that the `columns` show."""
    mark = decimal or mark_shown(sample, columns)[0]
    sheet = sample.parsed(texts, mark or ".")
    if mark or (sheet.delimiter != ";" and not any(mark_shown(sheet, columns))):
        return sheet
    if unclear := [at for at in columns if sheet.cells[at].dtype.kind in "fO"]:
        sheet = sample.parsed([*texts, *unclear], ".")
    mark, doubts = mark_shown(sheet, columns)
    if doubts and not mark:
        position, cell = doubts[0]
        advice = f"Give the decimal mark, '.' or ',', with {option('decimal')}"
        problem = f"{cell!r} has decimals or thousands, and no other cell shows which. {advice}"
        raise distinct(sheet, position).error(cell, problem)
    return replace(sheet, mark=mark or ".")


def mark_shown(sheet: Sheet, columns: list[int]) -> tuple[str | None, list[tuple[int, str]]]:
    """By cells such as 1.5, and those that have two readings: 1,234, or 1.234 between `;`."""
    found: dict[str, list[tuple[int, str]]] = {".": [], ",": [], ".,": []}
    for at in [at for at in columns if sheet.cells[at].dtype == object]:
        for cell in [x for x in sheet.cells[at].unique() if isinstance(x, str)]:
            marks = "".join(mark for mark in ".," if _SPELLINGS[mark].fullmatch(cell))
            if marks and (marks == "." or "," in cell or (sheet.delimiter == ";" and "." in cell)):
                found[marks].append((at, cell))
    return max([None, ".", ","], key=lambda mark: len(found[mark]) if mark else 0), found[".,"]


def numbers(sheet: Sheet, columns: list[int]) -> Array:
    values = [_numbers(sheet, position) for position in columns]
    table = np.empty((len(sheet.cells), len(columns)))
    for start in range(0, len(table), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        np.stack([column[rows] for column in values], 1, out=table[rows])
    return table


def _numbers(sheet: Sheet, position: int) -> Array:
    values: Array = sheet.cells[position].to_numpy()
    if values.dtype != object and np.isfinite(values).all():
        return values
    column, mark = distinct(sheet, position), sheet.mark
    values = np.array([_number(x, mark) if isinstance(x, str) else float(x) for x in column.cells])
    if not (is_number := np.isfinite(values)).all():
        cell = column.cells[is_number.argmin()]
        advice = "Correct the cell, or leave the column out"
        if np.isfinite(_number(str(cell), _OTHER_MARK[mark])):
            advice = f"The file's decimal mark is {mark!r}"
        raise column.error(cell, f"expected a number, found {str(cell)!r}. {advice}")
    return np.take(values, column.codes)


def _number(cell: str, mark: str) -> float:
    if not _SPELLINGS[mark].fullmatch(cell):
        return _TRUTHS.get(cell.lower(), np.nan)
    digits = re.sub(rf"\{_OTHER_MARK[mark]}|{_GROUPING}", "", cell)
    return float(digits.replace(mark, ".").replace("−", "-"))


def classes(columns: list[Distinct], given: list[str] | None) -> tuple[list[Array], list[str]]:
    """The class numbers in each column, and the names that they share."""
    labels = [_labels(column, is_listed=given is not None) for column in columns]
    names = _class_names(labels) if given is None else given
    numbering = {composed(name): number for number, name in enumerate(names)}
    is_named = any(text in numbering for column in labels for text in column.cells)
    if not is_named and not all(map(looks_numeric, names)):
        numbering = {str(number): number for number in range(len(names))}
    for column in labels:
        if unknown := [text for text in column.cells if text not in numbering]:
            known = f"{names[:20]}{' and more' if len(names) > 20 else ''}"
            raise column.error(unknown[0], f"{unknown[0]!r} is none of the classes {known}")
    return [np.take([numbering[text] for text in x.cells], x.codes) for x in labels], names


def _labels(column: Distinct, *, is_listed: bool) -> Distinct:
    """One spelling for each class: 1, 1.0 and 1,00 are the same, as are TRUE and true."""
    if all(cell.lower() in _TRUTHS for cell in column.cells):
        return column._replace(cells=[cell.lower() for cell in column.cells])
    values = np.array([_number(cell, column.sheet.mark) for cell in column.cells])
    is_number = np.isfinite(values)
    if (is_class := is_number & (values == np.floor(values))).all():
        return column._replace(cells=[str(int(value)) for value in values])
    if is_listed or is_number[column.codes].mean() <= 0.5:
        return column._replace(cells=[*map(composed, column.cells)])
    cell = column.cells[at := is_class.argmin()]
    advice = _for_a_quantity() if is_number[at] else "Correct the cell"
    problem = f"expected a class number, found {cell!r}. {_or_listed(advice)}"
    raise column.error(cell, problem)


def _for_a_quantity() -> str:
    return f"For a quantity, pass {option('regression', True)}"


def _or_listed(advice: str) -> str:
    """The commands have no such option."""
    return advice if in_command.get() else f"{advice}, or give class_names"


def _class_names(labels: list[Distinct]) -> list[str]:
    """Numbers from 0 stay what they are, so that a file which lacks a class is numbered alike."""
    found = {text: column for column in labels for text in column.cells}
    if not all(name.removeprefix("-").isdecimal() for name in found):
        spellings: dict[str, str] = {}
        for text, column in found.items():  # Oak beside oak is likely a slip, but A beside a is not
            key = " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".\0").split())
            if len(key) > 1 and (first := spellings.setdefault(key, text)) != text:
                advice = _or_listed("Spell them alike")
                raise column.error(text, f"{text!r} and {first!r} seem to be one class. {advice}")
        return sorted(found)
    names = sorted(found, key=int)
    if int(names[0]) < 0:
        return names
    if int(last := names[-1]) >= max(_MOST_NUMBERED_CLASSES, sum(len(x.codes) for x in labels)):
        advice = _or_listed(_for_a_quantity())
        raise found[last].error(last, f"{last} is too large for a class number. {advice}")
    return [str(number) for number in range(int(last) + 1)]
