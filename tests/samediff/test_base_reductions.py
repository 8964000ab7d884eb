import numpy as np
import pytest
from support.namespaces import Call, each_call

from dl4py import ConfigurationError, SameDiff, ShapeError, UnsupportedError, check_gradients, nd4j
from dl4py.ops.record import distinct

X, Y = distinct(2, 3, 5), distinct(5, 3, 2).T
ODD = np.array([-np.inf, -2, -1, 0, 1, 1 + 1e-7, 1, 3, 4, 5, np.inf, np.nan])
CONDITIONS = {
    "close": np.isclose(ODD, 1),
    "not_close": abs(ODD - 1) > 1e-5,
    "less": ODD < 1,
    "greater": ODD > 1,
    "less_equal": ODD <= 1,
    "greater_equal": ODD >= 1,
    "abs_less": abs(ODD) < 1,
    "abs_greater": abs(ODD) > 1,
    "is_inf": np.isinf(ODD),
    "is_nan": np.isnan(ODD),
    "equal": ODD == 1,
    "not_equal": ODD != 1,
    "abs_greater_equal": abs(ODD) >= 1,
    "abs_less_equal": abs(ODD) <= 1,
    "is_finite": np.isfinite(ODD),
    "not_finite": ~np.isfinite(ODD),
}

CALLS = [
    Call("sum", X, (0, 2), expected=np.sum),
    Call("sum", X, keep_dims=True, expected=X.sum(keepdims=True)),
    Call("mean", X, expected=np.mean),
    Call("mean", np.array([[1, 2], [4, 4]]), 0, expected=np.mean),
    Call("prod", X, 1, expected=np.prod),
    Call("max", X, -1, expected=np.max),
    Call("min", X, 0, expected=np.min),
    Call("norm1", X, 1, expected=np.linalg.norm(X, 1, 1)),
    Call("norm2", X, 1, expected=np.linalg.norm(X, 2, 1)),
    Call("norm_max", X, 1, expected=np.linalg.norm(X, np.inf, 1)),
    Call("squared_norm", X, expected=np.vdot(X, X)),
    Call("any", X > 1.5, 1, expected=np.any),
    Call("all", X < 1.5, 1, expected=np.all),
    Call("variance", X, 0, expected=X.var(0, ddof=1)),
    Call("variance", X, (0, 1), bias_corrected=False, expected=np.var),
    Call("std", X, 2, keep_dims=True, expected=X.std(2, ddof=1, keepdims=True)),
    Call("argmax", X, expected=np.argmax),
    Call("argmin", X, 1, expected=np.argmin),
    Call("dot", X, Y, 1, expected=np.einsum("ijk,ijk->ik", X, Y)),
    Call("cumsum", X, 0, expected=np.cumsum),
    Call("cumsum", np.array([1, 2, 4], "int32"), exclusive=True, reverse=True, expected=[6, 4, 0]),
    Call("cumprod", X, 1, expected=np.cumprod),
    Call("is_numeric_tensor", X, expected=True),
    *(Call("match_condition_count", ODD, x, 1, expected=y.sum()) for x, y in CONDITIONS.items()),
]


@each_call(CALLS)
def test_values(call):
    call.check(None)


@pytest.mark.parametrize(("method", "sign"), [("max", 1), ("min", -1), ("norm_max", 1)])
def test_the_first_of_equal_extremes_gets_the_gradient(method, sign):
    sd = SameDiff()
    sd.set_loss_variables(getattr(sd, method)(sd.var("x", sign * np.array([[1.0, 3], [3, 3]]))))
    np.testing.assert_array_equal(sd.calculate_gradients({}, ["x"])["x"], [[0, 1], [0, 0]])


def test_a_bias_corrected_std_has_the_right_gradient():
    sd = SameDiff()
    sd.set_loss_variables(sd.std(sd.var("x", distinct(2, 3)), bias_corrected=True))
    check_gradients(sd)


@pytest.mark.parametrize("method", ["std", "variance", "norm2"])
def test_a_lone_zero_gives_no_nan(method):
    sd = SameDiff()
    sd.set_loss_variables(result := getattr(sd, method)(sd.var("x", [0.0])))
    assert result.eval() == 0
    assert sd.calculate_gradients({}, ["x"])["x"] == 0


def test_bad_axes_are_refused():
    sd = SameDiff()
    x = sd.var("x", X)
    with pytest.raises(ShapeError, match="no axis 3"):
        sd.sum(x, 3)
    with pytest.raises(ConfigurationError, match="axis is empty"):
        sd.sum(x, ())
    with pytest.raises(UnsupportedError, match="empty input of axes"):
        nd4j.exec_op("reduce_sum", [X, np.zeros(0, "int32")])


def test_javas_largest_int_means_all_axes():
    np.testing.assert_allclose(nd4j.exec_op("reduce_sum", [X], i_args=[2**31 - 1]), [X.sum()])
