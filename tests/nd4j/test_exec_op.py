"""Calling an op by name: arguments, the caller's arrays, mistakes."""

import numpy as np
import pytest
import torch

from dl4py import ConfigurationError, DataError, Dl4pyError, ShapeError, nd4j

A, B = np.arange(6.0).reshape(2, 3), np.arange(15.0).reshape(5, 3)


@pytest.mark.parametrize(
    "output",
    [np.empty((2, 5)), np.empty((2, 5), order="F"), np.empty((4, 12))[::-2, 1:11:2]],
    ids=["C", "F", "view"],
)
def test_results_go_into_the_callers_arrays(output):
    [result] = nd4j.exec_op("mmul", [A, B], i_args=[0, 1], t_args=[2], outputs=[output])
    assert result is output
    np.testing.assert_array_equal(output, 2 * A @ B.T)


def test_inputs_may_be_any_view_and_an_output_may_overlap_them():
    x = B.copy()
    nd4j.exec_op("subtract", [x[::-1], np.broadcast_to(x[0], (5, 3))], outputs=[x])
    np.testing.assert_array_equal(x, B[::-1] - B[0])
    [y] = nd4j.exec_op("add", [A.astype(">f4"), np.asfortranarray(A, "float32")])
    np.testing.assert_array_equal(y, 2 * A)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"name": "matmull"}, ConfigurationError, "Did you mean 'matmul'"),
        ({"inputs": [A]}, ConfigurationError, "op 'add': expected the inputs x, y, found 1"),
        ({"inputs": A}, ConfigurationError, "inputs must be a list"),
        ({"inputs": [A, B]}, ShapeError, r"op 'add': shapes \[2, 3\] and \[5, 3\]"),
        ({"i_args": [1]}, ConfigurationError, r"expected no i_args, found 1: \[1\]"),
        ({"name": "matmul", "i_args": [0.5]}, ConfigurationError, r"i_args cannot be \[0.5\]"),
        (
            {"name": "avgpool2d", "inputs": [A], "i_args": [2]},
            ConfigurationError,
            "the i_args .*×2",
        ),
        ({"outputs": [np.empty((3, 2))]}, ShapeError, r"float64\[2, 3\], found float64\[3, 2\]"),
        ({"outputs": [np.empty((2, 3), int)]}, ShapeError, r"found int64\[2, 3\]"),
        ({"outputs": [np.broadcast_to(0.0, (2, 3))]}, DataError, "can be written to"),
        ({"outputs": []}, ConfigurationError, "it gives 1 outputs, found 0"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        nd4j.exec_op(**{"name": "add", "inputs": [A, A]} | options)


_ROWS = np.arange(6).reshape(3, 2)


@pytest.mark.parametrize(
    ("name", "inputs", "i_args", "message"),
    [
        ("add", [_ROWS, [[1], [1, 2]]], [], "input 1 must be an array of numbers"),
        ("add", [None, _ROWS], [], "input 0 must be an array of numbers"),
        ("matmul", [np.eye(2, dtype="uint32")] * 2, [], "uint32.* is not supported"),
        ("conv2d", [np.ones((1, 1, 2, 0)), np.ones((1,) * 4)], [1] * 8, "empty"),
        ("concat_bp", [_ROWS, _ROWS], [0], "only floats have a gradient"),
        ("segment_sum_bp", [_ROWS * 1.0, [0, 0, 1], _ROWS * 1.0], [], "expected a gradient"),
        ("segment_max", [_ROWS > 0, [0, 0, 1]], [], "expected numbers"),
        ("choose", [_ROWS, _ROWS], [-1], "mode is one of"),
    ],
)
def test_odd_inputs_get_our_own_errors(name, inputs, i_args, message):
    with pytest.raises(Dl4pyError, match=message):
        nd4j.exec_op(name, inputs, i_args=i_args)


def test_unsigned_rows_can_be_decreased():
    [found] = nd4j.exec_op("scatter_sub", [np.uint8([5, 7]), [1], np.uint8([3])])
    assert found.tolist() == [5, 4]


def test_backward_ops_give_gradients_under_inference_mode():
    dy = A @ B.T
    with torch.inference_mode():
        [tanh] = nd4j.exec_op("tanh_bp", [A, A])
        [softmax] = nd4j.exec_op("softmax_bp", [A, A])
        left, right = nd4j.exec_op("matmul_bp", [A, B.T, dy])
    y = np.exp(A) / np.exp(A).sum(1, keepdims=True)
    np.testing.assert_allclose(tanh, A * (1 - np.tanh(A) ** 2))
    np.testing.assert_allclose(softmax, y * (A - (A * y).sum(1, keepdims=True)))
    np.testing.assert_allclose(left, dy @ B)
    np.testing.assert_allclose(right, A.T @ dy)
