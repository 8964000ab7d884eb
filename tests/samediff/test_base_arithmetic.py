import numpy as np
from support.namespaces import Call, each_call

from dl4py import SameDiff
from dl4py.ops.record import distinct

X, Y = np.array([[0.0, 1.5, 2], [2, 0, -1.5]]), np.array([0.0, 2, 1])
A, B = distinct(3, 2), distinct(5, 3)
CALLS = [
    Call("eq", X, Y, expected=np.equal),
    Call("neq", X, 2, expected=np.not_equal),
    Call("gt", X, Y, expected=np.greater),
    Call("gte", X, Y, expected=np.greater_equal),
    Call("lt", 1.5, X, expected=np.less),
    Call("lte", X, Y, expected=np.less_equal),
    Call("maximum", X, Y, expected=np.maximum),
    Call("minimum", X, 1, expected=np.minimum),
    Call("assign", X, Y, expected=np.stack([Y, Y])),
    Call("identity", X, expected=X),
    Call("stop_gradient", X, expected=X),
    Call("cast", X, np.int32, expected=np.trunc(X)),
    Call("mmul", A, B, transpose_a=True, transpose_b=True, transpose_result=True, expected=B @ A),
    Call("where", X > 0, X, Y, expected=np.where),
    Call("where", X > 0, 1, 0.5, expected=np.where),
    Call("where", np.array([False, True]), X, 9, expected=np.array([[9, 9, 9], X[1]])),
    Call("match_condition", X, "abs_greater", 1, expected=abs(X) > 1),
    Call("replace_where", X, 9, "less", expected=np.where(X < 0, 9, X)),
    Call("replace_where", X, Y, "close", 1.9, epsilon=0.2, expected=np.where(X == 2, Y, X)),
]


@each_call(CALLS)
def test_method(call):
    call.check(None)


def test_no_gradient_flows_through_stop_gradient():
    sd = SameDiff()
    x = sd.var("x", X)
    sd.set_loss_variables((x * sd.stop_gradient(x)).name)
    np.testing.assert_array_equal(sd.calculate_gradients({}, ["x"])["x"], X)
