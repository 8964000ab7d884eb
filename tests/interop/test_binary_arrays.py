"""Every numeric type crosses in ND4J's binary files."""

import numpy as np
import pytest

from dl4py import nd4j
from dl4py.library.dtypes import DATA_TYPES


def values(dtype, shape):
    array = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    if "int" in dtype:
        return (np.iinfo(dtype).max - array.astype(dtype) * 3).astype(dtype)
    return (array % 3 == 0 if dtype == "bool" else array / -4).astype(dtype)


@pytest.mark.parametrize("dtype", DATA_TYPES)
def test_both_ways(dtype, jvm, tmp_path):
    arrays = [np.asarray(values(dtype, shape)) for shape in [(2, 3, 5), (4,), ()]]
    for number, array in enumerate(arrays):
        nd4j.write_binary(np.asarray(array, order="F"), tmp_path / f"ours{number}")
    read = jvm.evaluate(
        f"""var read = new ArrayList<INDArray>();
        for (int i = 0; i < arrays.length; i++) {{
            Nd4j.saveBinary(arrays[i].dup('f'), new File("{tmp_path}/theirs" + i));
            read.add(Nd4j.readBinary(new File("{tmp_path}/ours" + i)));
        }}
        return read;""",
        *arrays,
    )
    for number, array in enumerate(arrays):
        for found in read[number], nd4j.read_binary(tmp_path / f"theirs{number}"):
            np.testing.assert_array_equal(found, array, strict=True)


def test_an_empty_array_has_no_data_buffer(jvm, tmp_path):
    jvm.evaluate(
        f'Nd4j.saveBinary(Nd4j.empty(DataType.UBYTE), new File("{tmp_path}/a")); return 0;'
    )
    found = nd4j.read_binary(tmp_path / "a")
    np.testing.assert_array_equal(found, np.empty(0, "uint8"), strict=True)
