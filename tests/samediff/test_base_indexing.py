"""SameDiff's methods that pick, scatter, group and search elements."""

import numpy as np
import pytest
from support.namespaces import Call, each_call

from dl4py import DataError, SameDiff, check_gradients
from dl4py.ops.record import distinct

X, UPDATES = distinct(5, 3), distinct(4, 3)
ROWS, SORTED, UNSORTED = (
    np.array([4, 0, 4, 1]),
    np.array([0, 0, 1, 2, 2]),
    np.array([2, 0, 2, 1, 0]),
)
REPEATS = np.array([5, 2, 5, 9, 2, 2])
UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
UFUNCS |= {"max": np.maximum, "min": np.minimum}
FOLDS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "max": np.max, "min": np.min}


def scattered(ufunc):
    result = X.copy()
    ufunc.at(result, ROWS, UPDATES)
    return result


def grouped(fold, ids):
    return np.stack([fold(X[ids == i], axis=0) for i in range(3)])


CALLS = [
    Call("gather", X, np.array([[2, 0], [2, 1]]), 1, expected=np.take),
    Call("gather", X, 3, expected=X[3]),
    Call("gather_nd", X, np.array([[4, 0], [1, 2]]), expected=X[[4, 1], [0, 2]]),
    Call("slice", X, [1, 0], [-1, 2], expected=X[1:, :2]),
    Call("slice", X, np.array([1, 1]), [3, 2], expected=X[1:4, 1:]),
    Call("strided_slice", X, [4, 0], [0, 3], [-2, 2], expected=X[4:0:-2, ::2]),
    Call("strided_slice", X, [1], [0], np.array([2]), end_mask=1, expected=X[1::2]),
    Call("reverse_sequence", X[:2], np.array([2, 3]), expected=[X[0, [1, 0, 2]], X[1, ::-1]]),
    Call("invert_permutation", np.array([3, 0, 1, 2]), expected=np.argsort),
    Call("argwhere", X > 0, expected=np.argwhere),
    Call("in_top_k", X, UNSORTED, 2, expected=X.argmin(1) != UNSORTED),
    Call("unique", REPEATS, expected=([5, 2, 9], [0, 1, 0, 2, 1, 1])),
    Call("unique_with_counts", REPEATS, expected=([5, 2, 9], [0, 1, 0, 2, 1, 1], [2, 3, 1])),
    Call("list_diff", REPEATS, [2, 7], expected=([5, 5, 9], [0, 2, 3])),
    Call("confusion_matrix", SORTED, UNSORTED, expected=[[1, 0, 1], [0, 0, 1], [1, 1, 0]]),
    Call("confusion_matrix", [1, 1], [0, 0], 2, weights=[0.5, 2], expected=[[0, 0], [2.5, 0]]),
    *(Call(f"scatter_{k}", X, ROWS, UPDATES, expected=scattered(f)) for k, f in UFUNCS.items()),
    Call("scatter_update", X, ROWS, UPDATES, expected=[*UPDATES[[1, 3]], *X[2:4], UPDATES[2]]),
    *(Call(f"segment_{k}", X, SORTED, expected=grouped(f, SORTED)) for k, f in FOLDS.items()),
    *(
        Call(f"unsorted_segment_{k}", X, UNSORTED, 3, expected=grouped(f, UNSORTED))
        for k, f in FOLDS.items()
    ),
    Call(
        "unsorted_segment_sqrt_n",
        X,
        UNSORTED,
        np.array(3),
        expected=grouped(lambda rows, axis: rows.sum(axis) / np.sqrt(len(rows)), UNSORTED),
    ),
    Call("dynamic_partition", X, UNSORTED, 3, expected=tuple(X[i == UNSORTED] for i in range(3))),
    Call("dynamic_stitch", [[2, 0], [1]], [X[:2], X[2:3]], expected=X[[1, 2, 0]]),
]


@each_call(CALLS)
def test_values(call):
    call.check(None)


def test_gradient_of_one_gathered_column_under_a_corrected_std():
    sd, values = SameDiff(), distinct(2, 3)
    loss = sd.std(sd.gather(sd.var("x", values), [0], axis=1), bias_corrected=True)
    sd.set_loss_variables(loss)
    np.testing.assert_allclose(loss.eval(), values[:, 0].std(ddof=1))
    check_gradients(sd)


def test_gradients_of_repeated_rows_add_up():
    sd, fed = SameDiff(), np.random.default_rng(0).integers(4, size=(3, 7))
    table, ids = sd.var("table", X), sd.placeholder("ids", [None, 7], "int32")
    first = sd.gather(table, ids)
    sd.set_loss_variables(sd.sum(first + 2 * sd.gather(table, ids)))
    assert first.shape == (None, 7, 3)
    gradient = sd.calculate_gradients({"ids": fed}, ["table"])["table"]
    uses = np.bincount(fed.ravel(), minlength=5)
    np.testing.assert_array_equal(gradient, 3 * np.outer(uses, np.ones(3)))


@pytest.mark.parametrize("bad", [5, -1])
@pytest.mark.parametrize(
    "build", [SameDiff.gather, lambda sd, x, ids: sd.scatter_add(x, ids, UPDATES[:2])]
)
def test_an_index_out_of_range_is_a_data_error(build, bad):
    sd = SameDiff()
    result = build(sd, sd.var("x", X), sd.placeholder("ids", [None], "int64")).rename("y")
    with pytest.raises(DataError, match=f"'y'.*indices from 0 to 4, found {bad}"):
        result.eval({"ids": [0, bad]})


def test_sizes_are_inferred_under_an_unknown_batch_size():
    sd = SameDiff()
    x, ids = sd.placeholder("x", [None, 3]), sd.placeholder("ids", [None], "int64")
    assert sd.slice(x, [1, 1], [2, -1]).shape == (2, 2)
    assert sd.segment_max(x, ids).shape == (None, 3)
    assert sd.unsorted_segment_mean(x, ids, 4).shape == (4, 3)
    assert sd.confusion_matrix(ids, ids, 4).shape == (4, 4)
    assert sd.reverse_sequence(x, ids).shape == (None, 3)
