"""A model beyond the 2 GB that one protocol buffer can hold."""

import numpy as np
import pytest
from support.onnx_writing import run_file

import dl4py

pytestmark = pytest.mark.whole_model


def test_arrays_beyond_2_gb_run_in_onnx_runtime(tmp_path):
    rows, width, path = 100_000, 1024, tmp_path / "large.onnx"
    sd = dl4py.SameDiff()
    ids = sd.placeholder("ids", (None,), "int64")
    table = np.arange(rows, dtype="float32")[:, None] + np.arange(width, dtype="float32")
    parts = [sd.gather(sd.var(f"table{n}", table + n), ids) for n in range(7)]
    sd.concat(parts, 1, name="rows")
    dl4py.save(sd, path)
    del sd, ids, parts

    assert path.stat().st_size < 2**20
    assert path.with_name("large.onnx.data").stat().st_size > 2**31 + table.nbytes
    picked = np.array([0, 54_321, rows - 1])
    [found] = run_file(path, {"ids": picked})
    np.testing.assert_array_equal(found, np.hstack([table[picked] + n for n in range(7)]))
    for file in tmp_path.iterdir():  # pytest would keep them
        file.unlink()
