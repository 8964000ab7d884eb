"""Reads a large CSV file in chunks, which several threads parse.

A chunk is trusted only where the rest of the file cannot change its reading. Otherwise `read_csv`
reads the whole file, and so it alone settles what is ambiguous and names what is wrong.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from dl4py.data.cells import mark_shown, numbers
from dl4py.data.dataset import DataSet
from dl4py.data.prefetch import prefetched
from dl4py.data.sheets import Sheet
from dl4py.data.tables import Table, _select, read_csv
from dl4py.errors import DataError

_CHUNK_SIZE = 2**23  # characters


def read_csv_chunks(
    path: Path, prepare: Callable[[Table], DataSet], device: str, **options: Any
) -> Iterator[DataSet]:
    """The rows of `read_csv` without labels, in order. The threads also `prepare` them."""
    done = 0
    if path.is_file() and path.stat().st_size > 2 * _CHUNK_SIZE:
        with suppress(DataError):
            parse, texts = _parser(path, **options)
            for chunk in prefetched(lambda text: prepare(parse(text)), texts, device):
                yield chunk
                done += len(chunk)
            return
    if done < len(table := read_csv(path, **options)):
        yield prepare(table[done:])


def _parser(
    path: Path, *, features: Any, ignore: Any, decimal: str | None, **form: Any
) -> tuple[Callable[[str], Table], Iterator[str]]:
    layout = form["header"], form["delimiter"], form["encoding"]
    head = _select(path, [None, features, ignore, None], decimal, *layout, whole=False)
    mark = decimal or mark_shown(head.sheet, head.features)[0]

    def parse(text: str) -> Table:
        sheet = replace(head.sheet, copy=text.encode(), encoding="utf-8", skipped=0)
        sheet = sheet.parsed((), mark or ".")
        needs_mark = not mark and any(sheet.cells[at].dtype.kind != "i" for at in head.features)
        may_be_total = sheet.had_total or len(sheet.cells) == 1
        if needs_mark or may_be_total or sheet.columns != head.sheet.columns:
            raise DataError(f"{path} has to be read whole")
        return Table(numbers(sheet, head.features), {}, **head.names())

    return parse, _texts(head.sheet)


def _texts(sheet: Sheet) -> Iterator[str]:
    """Whole lines. A cut inside a quoted cell makes that chunk fail to parse."""
    source = io.BytesIO(sheet.copy) if sheet.copy else sheet.path.open("rb")
    with io.TextIOWrapper(source, sheet.encoding) as file:
        for _ in islice(file, sheet.skipped):
            pass
        while text := file.read(_CHUNK_SIZE):
            yield text + file.readline()
