"""A file that is read in chunks gives the rows, or the error, of one that is read whole."""

import numpy as np
import pytest

from dl4py import DataError
from dl4py.data import chunks, read_csv

OPTIONS = dict.fromkeys(["features", "decimal", "header", "delimiter"]) | {"ignore": ["id"]}
HEADER, ROWS = "id,a,b", [f"r{at},{at / 8},{at % 7}" for at in range(400)]
WHOLE_NUMBERS = [f"r{at},{at},1" for at in range(300)]


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_SIZE", 1000)

    def write(lines, encoding="utf-8-sig", newline="\n"):
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding, newline=newline)
        return tmp_path / "t.csv", OPTIONS | {"encoding": encoding}

    return write


STREAMED = {
    "clean": [HEADER, *ROWS],
    "titles": ['"Report, 2020"', "", HEADER, *ROWS, "", ",,"],
    "decimal commas": [x.replace(",", ";").replace(".", ",") for x in (HEADER, *ROWS)],
    "repeated header": [HEADER, *ROWS, HEADER, *ROWS],
    "whole numbers": [HEADER, *WHOLE_NUMBERS],
}
READ_WHOLE = {
    "total": [HEADER, *ROWS, "Total,1,2"],
    "totals between": [HEADER, *(x for row in ROWS for x in (row, "sum,1.5,2"))],
    "late decimal comma": [HEADER, *WHOLE_NUMBERS, 'x,"1,234",1', *WHOLE_NUMBERS, 'y,"1,5",1'],
    "line ends in cells": [
        HEADER,
        *(f'"r\n\n\n\n\n{row[1:]}'.replace(",", '",', 1) for row in ROWS),
    ],
}


@pytest.mark.parametrize("name", STREAMED | READ_WHOLE)
@pytest.mark.parametrize("form", [(), ("utf-16", "\r\n")])
def test_chunks_hold_the_rows_of_the_whole_file(written, monkeypatch, name, form):
    path, options = written((STREAMED | READ_WHOLE)[name], *form)
    if name in STREAMED:
        monkeypatch.delattr(chunks, "read_csv")
    found = [
        chunk.features
        for chunk in chunks.read_csv_chunks(path, lambda table: table, "cpu", **options)
    ]
    assert np.array_equal(np.concatenate(found), read_csv(path, **options).features)


@pytest.mark.parametrize("row", ["x,,1", "x,n/a,1", "x,1,2,3"])
def test_a_late_mistake_has_its_place_in_the_file(written, row):
    path, options = written([HEADER, *ROWS, row, *ROWS])
    with pytest.raises(DataError, match=r"t\.csv, row 402"):
        list(chunks.read_csv_chunks(path, lambda table: table, "cpu", **options))
