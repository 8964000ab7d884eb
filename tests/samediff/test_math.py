import numpy as np
import pytest
import scipy
from support.namespaces import Call, each_call

from dl4py import SameDiff, ShapeError, UnsupportedError, check_gradients, nd4j
from dl4py.ops.record import distinct

X, Y = distinct(3, 4, low=-5, high=7), distinct(4)
UNIT, POSITIVE = distinct(3, 4, low=-0.9, high=0.9), distinct(3, 4, low=1.1, high=3)
ODD = np.array([1, np.nan, -np.inf])
ARRAYS = list(distinct(3, 2, 4))


def rational_tanh(x):
    z = 2 * x / 3
    return 1.7159 * np.sign(z) * (1 - 1 / (1 + abs(z) + z**2 + 1.41645 * z**4))


CALLS = [
    *(
        Call(name, X, expected=getattr(np, name))
        for name in [
            "abs",
            "ceil",
            "cos",
            "cosh",
            "exp",
            "expm1",
            "floor",
            "sign",
            "sin",
            "sinh",
            "square",
            "tan",
            "tanh",
        ]
    ),
    *(
        Call(name, POSITIVE, expected=getattr(np, name))
        for name in ("log", "log1p", "reciprocal", "sqrt")
    ),
    *(
        Call(f"a{name}", UNIT, expected=getattr(np, f"arc{name}"))
        for name in ("cos", "sin", "sinh", "tan", "tanh")
    ),
    Call("acosh", POSITIVE, expected=np.arccosh),
    Call("cube", X, expected=X**3),
    Call("erf", X, expected=scipy.special.erf),
    Call("erfc", X, expected=scipy.special.erfc),
    Call("is_finite", ODD, expected=np.isfinite),
    Call("is_infinite", ODD, expected=np.isinf),
    Call("is_nan", ODD, expected=np.isnan),
    Call("log", POSITIVE, base=2, expected=np.log2),
    Call("neg", X, expected=-X),
    Call("rational_tanh", X, expected=rational_tanh),
    Call("rectified_tanh", X, expected=np.tanh(X).clip(0)),
    Call("round", np.array([-2.5, 0.49999999999999994, 0.5, np.inf]), expected=[-3, 0, 1, np.inf]),
    Call("rsqrt", POSITIVE, expected=POSITIVE**-0.5),
    Call("step", X, 1.5, expected=np.greater),
    Call("add", X, Y, expected=np.add),
    Call("add", [1, 2, 3, 4], X, expected=np.add),
    Call("sub", X, 2, expected=np.subtract),
    Call("rsub", X, Y, expected=Y - X),
    Call("mul", X, Y > 0, expected=np.multiply),
    Call("div", X, Y, expected=np.divide),
    Call("div", np.array([-7, 7]), 2, expected=[-3, 3]),
    Call("rdiv", X, Y, expected=Y / X),
    Call("floor_div", X, Y, expected=np.floor_divide),
    Call("truncate_div", X, Y, expected=np.trunc(X / Y)),
    Call("floor_mod", X, Y, expected=np.mod),
    Call("mod", np.array([-7, 7]), 2, expected=np.fmod),
    Call("pow", POSITIVE, Y, expected=np.power),
    Call("squared_difference", X, Y, expected=(X - Y) ** 2),
    Call("max", X, Y, expected=np.maximum),
    Call("min", X, Y, expected=np.minimum),
    Call("atan2", X, Y, expected=np.arctan2),
    Call("and_", X > 0, Y > 0, expected=np.logical_and),
    Call("or_", X > 0, Y > 0, expected=np.logical_or),
    Call("xor", X.clip(0), Y.clip(0), expected=np.logical_xor),
    Call("clip_by_value", X, -1, 2.5, expected=np.clip),
    Call("merge_add", ARRAYS, expected=np.sum(ARRAYS, 0)),
    Call("merge_avg", ARRAYS, expected=np.mean(ARRAYS, 0)),
    Call("merge_max", ARRAYS, expected=np.max(ARRAYS, 0)),
    Call("merge_max_index", ARRAYS, dtype=np.int64, expected=np.argmax(ARRAYS, 0)),
]


@each_call(CALLS)
def test_method(call):
    call.check("math")


def on_truths(method):
    return lambda sd, x, y: getattr(sd.math, method)(x > 0, y > 0)


SMOOTH = {
    "add": (lambda sd, x, y: sd.math.add(x, y), np.add),
    "sub": (lambda sd, x, y: sd.math.sub(x, y), np.subtract),
    "mul": (lambda sd, x, y: sd.math.mul(x, y), np.multiply),
    "div": (lambda sd, x, y: sd.math.div(x, y), np.divide),
    "rsub": (lambda sd, x, y: sd.math.rsub(x, y), lambda x, y: y - x),
    "rdiv": (lambda sd, x, y: sd.math.rdiv(x, y), lambda x, y: y / x),
    "mmul": (SameDiff.mmul, np.matmul),
    "min": (SameDiff.minimum, np.minimum),
    "max": (SameDiff.maximum, np.maximum),
    "assign": (SameDiff.assign, lambda x, y: y),
    "atan2": (lambda sd, x, y: sd.math.atan2(x, y), np.arctan2),
    "merge_add": (lambda sd, x, y: sd.math.merge_add([x, y]), np.add),
    "squared_difference": (
        lambda sd, x, y: sd.math.squared_difference(x, y),
        lambda x, y: (x - y) ** 2,
    ),
}
FLAT = {
    "eq": (SameDiff.eq, np.equal),
    "neq": (SameDiff.neq, np.not_equal),
    "gt": (SameDiff.gt, np.greater),
    "lt": (SameDiff.lt, np.less),
    "gte": (SameDiff.gte, np.greater_equal),
    "lte": (SameDiff.lte, np.less_equal),
    "or": (on_truths("or_"), lambda x, y: (x > 0) | (y > 0)),
    "and": (on_truths("and_"), lambda x, y: (x > 0) & (y > 0)),
    "xor": (on_truths("xor"), lambda x, y: (x > 0) ^ (y > 0)),
    "truncate_div": (lambda sd, x, y: sd.math.truncate_div(x, y), lambda x, y: np.trunc(x / y)),
}


@pytest.mark.parametrize("name", SMOOTH | FLAT)
def test_pairwise_ops_have_numpys_values_and_pass_a_gradient_check(name):
    build, reference = (SMOOTH | FLAT)[name]
    sd, feeds = SameDiff(), {"x": distinct(4, 4, low=-5, high=7), "y": distinct(4, 4).T}
    result = build(sd, *(sd.placeholder(key, (None, 4), "float64") for key in feeds))
    np.testing.assert_allclose(result.eval(feeds), reference(*feeds.values()))
    sd.set_loss_variables((sd.cast(result, "float64") * distinct(4)).name)
    check_gradients(sd, feeds)
    gradients = sd.calculate_gradients(feeds, ["x", "y"])
    assert any(gradient.any() for gradient in gradients.values()) == (name in SMOOTH)


def test_the_mean_of_one_array_of_one_element_keeps_its_axis():
    sd = SameDiff()
    mean = sd.math.merge_avg([sd.var("x", np.array([3.0]))])
    sd.set_loss_variables(mean.name)
    np.testing.assert_array_equal(mean.eval(), [3.0], strict=True)
    np.testing.assert_array_equal(sd.calculate_gradients({}, ["x"])["x"], [1.0], strict=True)


def test_a_double_constant_beside_floats_leaves_them_floats():
    sd = SameDiff()
    product = sd.math.mul(sd.var("x", [1.0, 2.0]), sd.constant("half", np.float64(0.5)))
    np.testing.assert_array_equal(product.eval(), np.float32([0.5, 1]), strict=True)


def test_floats_are_not_cut_to_fit_integers():
    sd = SameDiff()
    counts, weights = sd.constant("counts", [1, 2]), sd.var("weights", [0.5, 1.5])
    with pytest.raises(ShapeError, match="'counts' is int64 and 'weights' is float32"):
        sd.math.mul(counts, weights)
    with pytest.raises(ShapeError, match=r"'counts' is int64, and 0\.5 is not"):
        sd.math.mul(0.5, counts)


@pytest.mark.parametrize("name", ["igamma", "igammac", "zeta"])
def test_the_gradient_for_a_special_functions_parameter_is_refused(name):
    sd = SameDiff()
    [y] = sd._apply(name, [sd.var("a", [2.5]), sd.var("x", [0.5])], {}, None)
    sd.set_loss_variables(y.name)
    assert y.eval() == nd4j.exec_op(name, [np.float32([2.5]), np.float32([0.5])])[0]
    assert sd.calculate_gradients({}, ["x"])["x"] != 0
    with pytest.raises(UnsupportedError, match="only for its last input"):
        sd.calculate_gradients({}, ["a"])
