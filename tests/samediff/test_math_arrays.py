import numpy as np
from support.namespaces import Call, each_call

from dl4py import SameDiff, check_gradients
from dl4py.ops.record import distinct

VECTORS = [distinct(2), distinct(3), distinct(4)]

CALLS = [
    Call("eye", 3, expected=np.eye),
    Call("eye", 2, 3, (4,), "float64", expected=np.tile(np.eye(2, 3), (4, 1, 1))),
    Call("eye", np.array(3), 2, expected=np.eye),
    Call("diag", distinct(3), expected=np.diag),
    Call("diag_part", distinct(3, 3), expected=np.diag),
    Call("set_diag", np.ones((2, 3)), np.array([4.0, 5]), expected=[[4, 1, 1], [1, 5, 1]]),
    Call("trace", distinct(2, 3, 5), expected=lambda x: np.trace(x, axis1=1, axis2=2)),
    Call("meshgrid", VECTORS, expected=tuple(np.meshgrid(*VECTORS))),
    Call("meshgrid", VECTORS, False, expected=tuple(np.meshgrid(*VECTORS, indexing="ij"))),
]


@each_call(CALLS)
def test_method(call):
    call.check("math")


def test_diag_under_a_max_loss():
    sd = SameDiff()
    matrix = sd.math.diag(sd.var("x", [4, 2], "float64"))
    sd.set_loss_variables(sd.max(matrix))
    np.testing.assert_array_equal(matrix.eval(), [[4, 0], [0, 2]])
    np.testing.assert_array_equal(sd.calculate_gradients({}, ["x"])["x"], [1, 0])
    check_gradients(sd, {})
