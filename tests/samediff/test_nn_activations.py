import numpy as np
from scipy.special import expit
from support.namespaces import Call, each_call

from dl4py.ops.record import distinct

X, SLOPES = distinct(2, 3, 5, low=-4, high=8), distinct(3)
SOFTPLUS = np.logaddexp(X, 0)
CALLS = [
    Call("relu", X, expected=X.clip(0)),
    Call("relu", X, 0.5, expected=np.maximum),
    Call("relu6", X, expected=X.clip(0, 6)),
    Call("leaky_relu", X, 0.2, expected=np.maximum(X, 0.2 * X)),
    Call("elu", X, 0.5, expected=np.where(X > 0, X, 0.5 * np.expm1(X))),
    Call("prelu", X, SLOPES, [2], expected=np.where(X > 0, X, X * SLOPES[:, None])),
    Call("crelu", X, expected=np.concatenate([X, -X], -1).clip(0)),
    Call("selu", X, expected=1.050700987 * np.where(X > 0, X, 1.673263242 * np.expm1(X))),
    Call("gelu", X, expected=X * expit(1.702 * X)),
    Call("precise_gelu", X, expected=X * expit(np.sqrt(8 / np.pi) * (X + (0.044715 * X) ** 3))),
    Call("swish", X, expected=X * expit(X)),
    Call("mish", X, expected=X * np.tanh(SOFTPLUS)),
    Call("sigmoid", X, expected=expit),
    Call("log_sigmoid", X, expected=X - SOFTPLUS),
    Call("hard_sigmoid", X, expected=np.interp(X, [-2.5, 2.5], [0, 1])),
    Call("tanh", X, expected=np.tanh),
    Call("hard_tanh", X, expected=X.clip(-1, 1)),
    Call("softplus", X, expected=SOFTPLUS),
    Call("softsign", X, expected=X / (1 + abs(X))),
    Call("hard_tanh_derivative", X, expected=abs(X) <= 1),
    Call("softsign_derivative", X, expected=(1 + abs(X)) ** -2),
    Call("leaky_relu_derivative", X, 0.2, expected=np.where(X < 0, 0.2, 1)),
    Call("sigmoid_derivative", X, SOFTPLUS, expected=SOFTPLUS * expit(X) * expit(-X)),
]


@each_call(CALLS)
def test_method(call):
    call.check("nn")
