import numpy as np
import pytest
from support.namespaces import Call, each_call

from dl4py import SameDiff, nd4j
from dl4py.library.rules.random import follows

SHAPE = 50, 60

CALLS = [
    Call("uniform", SHAPE, -1, 3, holds=follows("uniform", -1, 4)),
    Call("normal", SHAPE, 1, 3, "float64", holds=follows("norm", 1, 3)),
    Call("normal_truncated", SHAPE, 1, 3, holds=follows("truncnorm", -2, 2, 1, 3)),
    Call("log_normal", SHAPE, 1, 0.5, holds=follows("lognorm", 0.5, 0, np.e)),
    Call("bernoulli", SHAPE, 0.2, holds=follows("bernoulli", 0.2)),
    Call("binomial", SHAPE, 7, 0.2, holds=follows("binom", 7, 0.2)),
    Call("exponential", SHAPE, 4, holds=follows("expon", 0, 0.25)),
]


@each_call(CALLS)
def test_method(call):
    call.check("random")


def test_each_node_and_each_run_draws_other_numbers():
    sd = SameDiff()
    a, b = (sd.random.uniform([9]) for _ in range(2))
    drawn = [x for _ in range(2) for x in sd.output({}, [a, b]).values()]
    assert np.unique(drawn).size == 36


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_uniform_stays_below_its_limit_in_narrow_floats(dtype):
    assert SameDiff().random.uniform([50_000], dtype=dtype).eval().astype(float).max() < 1


def test_an_ops_own_seed_gives_dropout_and_its_backward_pass_one_mask():
    x, call = np.ones(SHAPE), {"i_args": [7], "t_args": [0.5]}
    [forward] = nd4j.exec_op("dropout", [x], **call)
    [backward] = nd4j.exec_op("dropout_bp", [x, 3 * x], **call)
    assert 0 < np.count_nonzero(forward) < x.size
    np.testing.assert_array_equal(backward, 3 * forward)
