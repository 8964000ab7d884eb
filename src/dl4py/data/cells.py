"""From a sheet's text to numbers and classes."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.columns import composed
from dl4py.data.sheets import Sheet, looks_numeric
from dl4py.errors import ConfigurationError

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


def decimal_mark(sheet: Sheet, columns: Sequence[int], given: str | None) -> str:
    """The mark that the cells show: 1.5 and 1,234.5 have one reading each, and 1,234 has two."""
    if given is not None:
        if given not in _SPELLINGS:
            raise ConfigurationError(f"decimal must be '.' or ',', found {given!r}")
        return given
    if sheet.delimiter != ";" and not any("," in "".join(sheet.cells[:, at]) for at in columns):
        return "."
    shown, doubtful = {".": 0, ",": 0}, None
    for position in columns:
        for cell in dict.fromkeys(sheet.cells[:, position]):
            if "." in cell or "," in cell:
                marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell)]
                if len(marks) == 1:
                    shown[marks[0]] += 1
                elif marks:
                    doubtful = doubtful or (position, cell)
    if doubtful and not any(shown.values()):
        position, cell = doubtful
        raise sheet.error(
            list(sheet.cells[:, position]).index(cell),
            position,
            f"{cell!r} has decimals or thousands, and no other cell shows which. Give the "
            "decimal mark, '.' or ',', with the option decimal",
        )
    return max(shown, key=shown.__getitem__)


def numbers(sheet: Sheet, columns: Sequence[int], mark: str) -> Array:
    """[rows, columns]."""
    table = np.empty((len(sheet.cells), len(columns)))
    for target, position in zip(table.T, columns, strict=True):
        cells = sheet.texts(position)
        target[:] = _parsed(cells, mark)
        if (bad := np.flatnonzero(~np.isfinite(target))).size:
            cell = cells[bad[0]]
            if _SPELLINGS[_OTHER_MARK[mark]].fullmatch(cell) and np.isnan(target[bad[0]]):
                advice = f"The file's decimal mark is {mark!r}"
            else:
                advice = "Correct the cell, or leave the column out"
            raise sheet.error(bad[0], position, f"expected a number, found {cell!r}. {advice}")
    return table


def _parsed(cells: Array, mark: str) -> Array:
    """NaN where a cell is no number."""
    import pandas as pd

    codes, distinct = pd.factorize(cells)
    if mark == "." and "_" not in "".join(distinct):  # Python would read 1_0 as 10
        with suppress(ValueError):
            return np.asarray(distinct.astype(float)[codes])
    return np.asarray(np.array([_number(cell, mark) for cell in distinct])[codes])


def _number(cell: str, mark: str) -> float:
    if not _SPELLINGS[mark].fullmatch(cell):
        return _TRUTHS.get(cell.lower(), np.nan)
    digits = re.sub(rf"\{_OTHER_MARK[mark]}|{_GROUPING}", "", cell)
    return float(digits.replace(mark, ".").replace("−", "-"))


def classes(
    columns: Sequence[tuple[Sheet, int, str]], class_names: Sequence[str] | None
) -> tuple[list[Array], list[str]]:
    """The class numbers in each (sheet, position, decimal mark), and the names that they share."""
    import pandas as pd

    labels = [_label_texts(*column, is_listed=class_names is not None) for column in columns]
    found = set().union(*map(set, labels))
    names = _class_names(found, columns, labels) if class_names is None else list(class_names)
    numbering = {composed(name): number for number, name in enumerate(names)}
    if found.isdisjoint(numbering) and not all(map(looks_numeric, names)):
        numbering = {str(number): number for number in range(len(names))}
    numbered = []
    for (sheet, position, _), texts in zip(columns, labels, strict=True):
        mapped = pd.Series(texts).map(numbering)
        if (unknown := np.flatnonzero(mapped.isna())).size:
            more = " and more" if len(names) > 20 else ""
            problem = f"{texts[unknown[0]]!r} is none of the classes {names[:20]}{more}"
            raise sheet.error(unknown[0], position, problem)
        numbered.append(mapped.to_numpy("int64"))
    return numbered, names


def _label_texts(sheet: Sheet, position: int, mark: str, *, is_listed: bool) -> Array:
    """One spelling for each class: 1, 1.0 and 1,00 are the same, as are TRUE and true."""
    cells = sheet.texts(position)
    if all(cell.lower() in _TRUTHS for cell in set(cells)):
        return np.array([cell.lower() for cell in cells], object)
    values = _parsed(cells, mark)
    is_number = np.isfinite(values)
    if is_number.all() and (values == np.floor(values)).all():
        return np.array([str(int(value)) for value in values], object)
    if is_listed or is_number.mean() <= 0.5:
        return np.array([*map(composed, cells)], object)
    row = np.flatnonzero(~is_number | (values != np.floor(values)))[0]
    advice = "Set regression, if it is a quantity" if is_number[row] else "Correct the cell"
    raise sheet.error(
        row,
        position,
        f"expected a class number, found {cells[row]!r}. {advice}, or give class_names",
    )


def _check_distinct(columns: Sequence[tuple[Sheet, int, str]], labels: Sequence[Array]) -> None:
    """Oak beside oak is likelier a slip than a class. Single letters may well differ by case."""
    spellings: dict[str, str] = {}
    for (sheet, position, _), texts in zip(columns, labels, strict=True):
        for text in dict.fromkeys(texts):
            key = " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".\0").split())
            if len(key) > 1 and (first := spellings.setdefault(key, text)) != text:
                raise sheet.error(
                    list(texts).index(text),
                    position,
                    f"{text!r} and {first!r} seem to be one class. Spell them alike, or list "
                    "both in class_names",
                )


def _class_names(
    found: set[str], columns: Sequence[tuple[Sheet, int, str]], labels: Sequence[Array]
) -> list[str]:
    """Numbers from 0 stay what they are, so that a file which lacks a class is numbered alike."""
    if not all(name.removeprefix("-").isdecimal() for name in found):
        _check_distinct(columns, labels)
        return sorted(found)
    names = sorted(found, key=int)
    if int(names[0]) < 0:
        return names
    if int(names[-1]) >= max(_MOST_NUMBERED_CLASSES, sum(map(len, labels))):
        at = next(at for at, texts in enumerate(labels) if names[-1] in texts)
        sheet, position, _ = columns[at]
        raise sheet.error(
            list(labels[at]).index(names[-1]),
            position,
            f"{names[-1]} is too large for a class number. Set regression, if it is a quantity, "
            "or give class_names",
        )
    return [str(number) for number in range(int(names[-1]) + 1)]
