"""From a sheet's text to numbers and classes."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dl4py.data.arrays import Array, blocks
from dl4py.data.columns import composed
from dl4py.data.sheets import Sheet, looks_numeric
from dl4py.errors import DataError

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
_MOST_NUMBERED_CLASSES = 1000
"""Unless there are more rows than that."""


class Distinct(NamedTuple):
    """A column as its different cells, in the order in which they first appear."""

    sheet: Sheet
    position: int
    codes: Array
    """Which of them each row has."""
    cells: list[Any]

    def error(self, cell: object, problem: str) -> DataError:
        row = np.argmax(self.codes == self.cells.index(cell))
        return self.sheet.error(int(row), self.position, problem)


def distinct(sheet: Sheet, position: int) -> Distinct:
    codes, cells = sheet.cells[position].factorize()
    if codes[row := codes.argmin()] < 0:
        raise sheet.error(row, position, "the cell is empty. Fill it or remove the row")
    return Distinct(sheet, position, codes, cells.tolist())


def decimal_mark(sheet: Sheet, columns: Sequence[int], *, is_whole: bool) -> str | None:
    """The mark that the cells show: 1.5 and 1,234.5 have one reading each, and 1,234 has two."""
    texts = {at: x for at in columns if (x := sheet.cells[at].to_numpy()).dtype == object}
    found = ((at, x) for at in texts for x in dict.fromkeys(texts[at]) if isinstance(x, str))
    cells = [(at, cell) for at, cell in found if "." in cell or "," in cell]
    if cells and sheet.delimiter != ";" and not any("," in cell for _, cell in cells):
        return "."
    readings = [[mark for mark in ".," if _SPELLINGS[mark].fullmatch(x)] for _, x in cells]
    if ["."] in readings or [","] in readings:
        return max(".,", key=lambda mark: readings.count([mark]))
    if is_whole and [".", ","] in readings:
        position, cell = cells[readings.index([".", ","])]
        raise distinct(sheet, position).error(
            cell,
            f"{cell!r} has decimals or thousands, and no other cell shows which. Give the "
            "decimal mark, '.' or ',', with the option decimal",
        )
    return None


def numbers(sheet: Sheet, columns: Sequence[int], mark: str) -> Array:
    """[rows, columns]."""
    parsed = [_numbers(sheet, position, mark) for position in columns]
    table = np.empty((len(sheet.cells), len(columns)))
    for rows in blocks(table):  # transposed within the cache
        table[rows] = np.transpose([column[rows] for column in parsed])
    return table


def _numbers(sheet: Sheet, position: int, mark: str) -> Array:
    values: Array = sheet.cells[position].to_numpy()
    if values.dtype != object and np.isfinite(values).all():
        return values
    column = distinct(sheet, position)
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


def classes(
    columns: Sequence[tuple[Sheet, int, str]], class_names: Sequence[str] | None
) -> tuple[list[Array], list[str]]:
    """The class numbers in each (sheet, position, decimal mark), and the names that they share."""
    labels = [_labels(*column, is_listed=class_names is not None) for column in columns]
    names = _class_names(labels) if class_names is None else list(class_names)
    numbering = {composed(name): number for number, name in enumerate(names)}
    is_named = any(text in numbering for column in labels for text in column.cells)
    if not is_named and not all(map(looks_numeric, names)):
        numbering = {str(number): number for number in range(len(names))}
    for column in labels:
        if unknown := [text for text in column.cells if text not in numbering]:
            known = f"{names[:20]}{' and more' if len(names) > 20 else ''}"
            raise column.error(unknown[0], f"{unknown[0]!r} is none of the classes {known}")
    return [np.take([numbering[text] for text in x.cells], x.codes) for x in labels], names


def _labels(sheet: Sheet, position: int, mark: str, *, is_listed: bool) -> Distinct:
    """One spelling for each class: 1, 1.0 and 1,00 are the same, as are TRUE and true."""
    column = distinct(sheet, position)
    if all(cell.lower() in _TRUTHS for cell in column.cells):
        return column._replace(cells=[cell.lower() for cell in column.cells])
    values = np.array([_number(cell, mark) for cell in column.cells])
    is_number = np.isfinite(values)
    if (is_class := is_number & (values == np.floor(values))).all():
        return column._replace(cells=[str(int(value)) for value in values])
    if is_listed or is_number[column.codes].mean() <= 0.5:
        return column._replace(cells=[*map(composed, column.cells)])
    cell = column.cells[at := is_class.argmin()]
    advice = "Set regression, if it is a quantity" if is_number[at] else "Correct the cell"
    problem = f"expected a class number, found {cell!r}. {advice}, or give class_names"
    raise column.error(cell, problem)


def _check_distinct(found: dict[str, Distinct]) -> None:
    """Oak beside oak is likelier a slip than a class. Single letters may well differ by case."""
    spellings: dict[str, str] = {}
    for text, column in found.items():
        key = " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".\0").split())
        if len(key) > 1 and (first := spellings.setdefault(key, text)) != text:
            advice = "Spell them alike, or list both in class_names"
            raise column.error(text, f"{text!r} and {first!r} seem to be one class. {advice}")


def _class_names(labels: Sequence[Distinct]) -> list[str]:
    """Numbers from 0 stay what they are, so that a file which lacks a class is numbered alike."""
    found = {text: column for column in labels for text in column.cells}
    if not all(name.removeprefix("-").isdecimal() for name in found):
        _check_distinct(found)
        return sorted(found)
    names = sorted(found, key=int)
    if int(names[0]) < 0:
        return names
    if int(last := names[-1]) >= max(_MOST_NUMBERED_CLASSES, sum(len(x.codes) for x in labels)):
        advice = "Set regression, if it is a quantity, or give class_names"
        raise found[last].error(last, f"{last} is too large for a class number. {advice}")
    return [str(number) for number in range(int(last) + 1)]
