import numpy as np
import pytest

from dl4py import DataSet
from dl4py.data import checksums


@pytest.mark.parametrize("row", [0, 17, 31])
def test_the_sample_of_a_large_batch_covers_each_example(row):
    x, y = np.zeros((32, 3, 64, 64), "float32"), np.zeros(32)
    before = checksums.of_batch(DataSet(x, y))
    assert checksums.of_batch(DataSet(np.asfortranarray(x), y)) == before
    x[row, :, :, 5] = 1
    after = checksums.of_batch(DataSet(x, y))
    assert (after[0] != before[0], after[1:]) == (True, before[1:])


def test_named_arrays_count_in_any_order_and_texts_by_their_content():
    def of(**features):
        return checksums.of_data_set(DataSet(features, {}))

    def texts(count):
        return np.array(["a" * count, "b"], object)

    assert of(a=np.eye(2), b=texts(9)) == of(b=texts(9), a=np.eye(2)) != of(a=np.eye(2), b=texts(8))
