import numpy as np
import pytest
from support.namespaces import Call, each_call

from dl4py import SameDiff, ShapeError, nd4j
from dl4py.ops.record import distinct

X, Y = distinct(2, 3, 5), distinct(2, 4, 5)
LENGTHS = np.array([1, 3, 0])

CALLS = [
    Call("shape", X, expected=[2, 3, 5]),
    Call("rank", X, expected=3),
    Call("size", X, expected=30),
    Call("size_at", X, 0, expected=2),
    Call("reshape", X, (-1, 6), expected=np.reshape),
    Call("reshape", X, np.array([10, 3]), expected=np.reshape),
    Call("flatten", X, expected=X.ravel()),
    Call("flatten", [X, Y], "f", expected=np.append(X.ravel("F"), Y.ravel("F"))),
    Call("permute", X, (1, 2, 0), expected=np.transpose),
    Call("permute", X, np.array([2, 0, 1]), expected=np.transpose),
    Call("transpose", X, expected=X.T),
    Call("expand_dims", X, -2, expected=np.expand_dims),
    Call("squeeze", X[:, :1], 1, expected=np.squeeze),
    Call("concat", [X, Y], 1, expected=np.concatenate),
    Call("stack", [X, 2 * X], -1, expected=np.stack),
    Call("unstack", X, 1, expected=tuple(X.swapaxes(0, 1))),
    Call("unstack", X, 0, count=2, expected=tuple(X)),
    Call("split", Y, 2, 1, expected=tuple(np.split(Y, 2, 1))),
    Call("split_v", X, [1, 4], -1, expected=(X[..., :1], X[..., 1:])),
    Call("tile", X, (2, 1, 3), expected=np.tile),
    Call("tile", X, np.array([1, 2, 2]), expected=np.tile),
    Call("repeat", X, 2, 0, expected=np.repeat),
    Call("repeat", X, np.array([2, 0, 1]), 1, expected=np.repeat),
    Call("reverse", X, (0, 2), expected=np.flip),
    Call("create", (2, 3), "int32", expected=np.zeros),
    Call("fill", np.array([2, 3]), 0.1, "float64", expected=np.full),
    Call("ones_like", X, expected=np.ones_like),
    Call("zeros_like", X, "int32", expected=np.zeros_like),
    Call("range", 1, 2, 0.3, expected=np.arange),
    Call("range", 7, np.array(0), -2, "int64", expected=np.arange),
    Call("range", 0.5, np.array(3), expected=np.arange),
    Call("linspace", -1, 2, 7, expected=np.linspace),
    Call("linspace", 0.5, np.array(2.0), 4, expected=np.linspace),
    Call("one_hot", LENGTHS, 4, expected=np.eye(4)[LENGTHS]),
    Call("one_hot", LENGTHS, 4, 0, 3, 1, expected=np.eye(4)[LENGTHS].T * 2 + 1),
    Call("sequence_mask", LENGTHS, expected=np.arange(3) < LENGTHS[:, None]),
    Call("sequence_mask", LENGTHS, 5, expected=np.arange(5) < LENGTHS[:, None]),
    Call("sequence_mask", LENGTHS, np.array(4), expected=np.arange(4) < LENGTHS[:, None]),
]


@each_call(CALLS)
def test_method(call):
    call.check("")


def test_the_other_sizes_stay_known_beside_an_unknown_batch():
    sd = SameDiff()
    x = sd.placeholder("x", (None, 3, 4))
    assert sd.reshape(x, (-1, 12)).shape == (None, 12)
    assert sd.tile(x, (1, 2, 1)).shape == (None, 6, 4)
    assert sd.repeat(x, 2, -1).shape == (None, 3, 8)
    assert sd.fill(sd.shape(x), 1).shape == (None, 3, 4)
    assert sd.one_hot(x, 5).shape == (None, 3, 4, 5)


def test_unstack_asks_for_a_count_that_it_cannot_infer():
    sd = SameDiff()
    with pytest.raises(ShapeError, match="number of outputs is not known"):
        sd.unstack(sd.placeholder("x", (None, 3)))


@pytest.mark.parametrize(("blocks", "i_args"), [([], [2]), ([[2, 2]], [])])
def test_space_to_batch_takes_blocks_as_an_argument_or_as_an_input(blocks, i_args):
    image = np.arange(1.0, 5).reshape(1, 2, 2, 1)
    [batch] = nd4j.exec_op("space_to_batch", [image, *blocks, [[0, 0], [0, 0]]], i_args=i_args)
    np.testing.assert_array_equal(batch, np.arange(1.0, 5).reshape(4, 1, 1, 1), strict=True)
