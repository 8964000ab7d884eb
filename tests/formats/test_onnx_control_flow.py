"""ONNX's If, Loop, Scan, sequences and functions, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest
from support.onnx_text import (
    assert_like_runtime,
    floats,
    loaded,
    parsed,
    runtime_outputs,
    saved,
)

from dl4py.errors import DataError, FormatError, ShapeError, UnsupportedError

BRANCH = """g (double[n, 3] x, bool[1] which) => (double[] y) {
    y = If(which) <
        then_branch = a () => (double[] square) { square = Mul(x, x) },
        else_branch = b () => (double[] both) { both = Concat<axis=0>(x, x) }
    >
}"""
LOOP = """g (double[n, 3] x, int64 most, double limit) => (double[] last, double[] y) {
    go = Constant<value = bool {1}>()
    last, y = Loop(most, go, x) <body = step (int64 i, bool on, double[n, 3] state) => (
        bool more, double[] next, double[n, 3] out
    ) {
        turn = Cast<to=11>(i)
        square = Mul(x, x)
        next = Add(state, square)
        out = Mul(next, turn)
        more = Less(turn, limit)
    }>
}"""
GROWING = """g (double[n, 3] x, int64 most) => (double[] y) {
    y = Loop(most, , x) <body = outer (int64[1] i, bool on, double[] rows) => (more, next) {
        more = Identity(on)
        count = Squeeze(i)
        power = Loop(count, on, x) <body = inner (int64 j, bool go, double[] p) => (also, q) {
            also = Identity(go)
            q = Mul(p, x)
        }>
        next = Concat<axis=0>(rows, power)
    }>
}"""
SCAN = """g (double[a, b, c] x, double[b, c, a] other) => (double[] total, double[] y, double[] z) {
    start = ReduceSum<keepdims=0, axes=[1]>(x)
    total, y, z = Scan(start, x, other) <
        num_scan_inputs = 2,
        scan_input_axes = [-2, 0], scan_input_directions = [1, 0],
        scan_output_axes = [2, -2], scan_output_directions = [0, 1],
        body = step (double[] sum, double[] u, double[] v) => (next, p, q) {
            turned = Transpose(v)
            p = Mul(sum, turned)
            next = Add(p, u)
            q = Mul(v, v)
        }
    >
}"""
COLLECTING = """g (double[n, 3] x, int64 most) => (double[] y)
<int64[1] zero = {0}, int64[1] one = {1}> {
    none = SequenceEmpty<dtype=11>()
    all = Loop(most, , none) <body = step (int64 i, bool on, seq(double[]) some) => (more, next) {
        more = Identity(on)
        stop = Add(i, one)
        part = Slice(x, zero, stop, one)
        square = Mul(part, part)
        next = SequenceInsert(some, square)
    }>
    y = ConcatFromSequence<axis=-1>(all)
}"""
SEQUENCES = """g (double[n, 5] x, int64 at) => (y, picked, count, uneven)
<int64 two = {2}> {
    columns = SplitToSequence<axis=1, keepdims=0>(x)
    picked = SequenceAt(columns, at)
    fewer = SequenceErase(columns, at)
    shorter = SequenceErase(fewer)
    more = SequenceInsert(shorter, picked, two)
    count = SequenceLength(more)
    scaled = SequenceMap(more, picked) <
        body = f (double[] u, double[] v) => (double[] w) { p = Mul(u, v) w = Add(p, picked) }
    >
    y = ConcatFromSequence<axis=1, new_axis=1>(scaled)
    pairs = SplitToSequence<axis=-1>(x, two)
    rest = SequenceAt(pairs, two)
    both = SequenceConstruct(rest, x)
    uneven = ConcatFromSequence<axis=1>(both)
}"""
FUNCTIONS = """g (double[n, 3] x, bool which) => (double[] y) {
    once = local.Scale(x)
    twice = local.Scale<factor=-3.0>(once, x)
    y = local.Either<slope=0.25>(twice, which)
}
<domain: "local", opset_import: ["": 21]>
Scale <factor: float = 2.0> (x, low) => (y) {
    factor = Constant<value_float: float = @factor>()
    same = CastLike(factor, x)
    scaled = Mul(x, same)
    y = Clip(scaled)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
Either <slope, axis> (x, which) => (y) {
    y = If(which) <
        then_branch = a () => (double[] scaled) { scaled = local.Scale<factor: float = @slope>(x) },
        else_branch = b () => (double[] flat) { flat = Flatten<axis: int = @axis>(x) }
    >
}"""


def doubles(*shape):
    return floats(*shape, dtype="float64")


X = doubles(2, 3)
MODELS = {
    "if": (BRANCH, 21, [{"x": X, "which": [which]} for which in (True, False)]),
    "loop": (LOOP, 21, [{"x": X, "most": most, "limit": 2.0} for most in (9, 2)]),
    "nested loops": (GROWING, 21, [{"x": X, "most": most} for most in (3, 0)]),
    "scan": (SCAN, 11, [{"x": doubles(2, 3, 4), "other": doubles(3, 4, 2)}]),
    "collecting loop": (COLLECTING, 21, [{"x": X, "most": most} for most in (3, 1)]),
    "sequences": (SEQUENCES, 21, [{"x": doubles(3, 5), "at": at} for at in (1, -2)]),
    "functions": (FUNCTIONS, 21, [{"x": X, "which": which} for which in (True, False)]),
}


def written(name, folder):
    text, opset, feeds = MODELS[name]
    return saved(parsed(text, opset, local=1), folder), feeds


@pytest.mark.parametrize("name", MODELS)
def test_results_and_gradients_are_onnx_runtimes(name, tmp_path):
    path, all_feeds = written(name, tmp_path)
    model = assert_like_runtime(path, *all_feeds)
    model.set_loss_variables("y")
    for feeds in all_feeds:
        step = doubles(*feeds["x"].shape)[::-1] * 1e-6
        above, below = (
            runtime_outputs(path, feeds | {"x": feeds["x"] + x})["y"].sum() for x in (step, -step)
        )
        gradient = model.calculate_gradients(feeds, ["x"])["x"]
        assert (gradient * step).sum() == pytest.approx((above - below) / 2, rel=1e-5)


@pytest.mark.whole_model  # starting Python takes seconds
def test_a_fresh_process_runs_the_fb_file_without_the_onnx_package(tmp_path):
    path, [feeds] = written("scan", tmp_path)
    assert_like_runtime(path)
    np.savez(tmp_path / "feeds.npz", **feeds)
    script = """
import sys, numpy, dl4py
numpy.save("y.npy", dl4py.load("model.fb").output(dict(numpy.load("feeds.npz")))["y"])
assert "onnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), runtime_outputs(path, feeds)["y"])


def test_a_loop_of_no_turns_stacks_nothing(tmp_path):
    found = loaded(LOOP, tmp_path).output({"x": X, "most": 0, "limit": 2})
    np.testing.assert_array_equal(found["last"], X)
    assert found["y"].shape == (0, 2, 3)


def test_a_branch_need_not_fit_data_that_never_enters_it(tmp_path):
    text = """g (float[2, 3] x, bool thin) => (float[] y) <int64[1] axis = {1}> {
        y = If(thin) <
            then_branch = a () => (float[] fewer) { fewer = Squeeze(x, axis) },
            else_branch = b () => (float[] same) { same = Identity(x) }
        >
    }"""
    model = loaded(text, tmp_path)
    np.testing.assert_array_equal(model.output({"x": X, "thin": False})["y"], X.astype("float32"))
    with pytest.raises(ShapeError, match=r"node 'fewer'.*has the size 3"):
        model.output({"x": X, "thin": True})


def test_a_branch_that_shapes_decide(tmp_path):
    text = """g (float[n, m] x) => (float[] y) <int64[1] one = {1}> {
        width = Shape<start=1>(x)
        thin = Equal(width, one)
        squeezed = If(thin) <
            then_branch = a () => (float[] fewer) { fewer = Squeeze(x, one) },
            else_branch = b () => (float[] same) { same = Identity(x) }
        >
        y = Transpose(squeezed)
    }"""
    assert_like_runtime(saved(parsed(text), tmp_path), {"x": floats(2, 1)}, {"x": floats(2, 3)})


def test_optionals_between_nodes(tmp_path):
    text = """g (float[2] x) => (float[] y, bool some, bool none) {
        maybe = Optional(x)
        some = OptionalHasElement(maybe)
        none = OptionalHasElement()
        y = OptionalGetElement(maybe)
    }"""
    assert_like_runtime(saved(parsed(text), tmp_path), {"x": floats(2)})


def test_a_position_outside_a_sequence_names_the_node(tmp_path):
    with pytest.raises(DataError, match=r"node 'picked'.*outside a list of length 5"):
        loaded(SEQUENCES, tmp_path).output({"x": doubles(3, 5), "at": 5}, ["picked"])


def test_a_body_keeps_its_names_apart_from_those_of_the_function_that_runs_it(tmp_path):
    text = SEQUENCES.replace("picked", "input_sequence")  # as the standard's SequenceMap has it
    with pytest.raises(UnsupportedError, match="SequenceMap with a body that reads 'input_seq"):
        loaded(text, tmp_path)


def test_a_function_whose_opset_defines_an_op_differently_is_refused(tmp_path):
    text = """g (float[2, 3, 5] x) => (float[] y) { y = local.F(x) }
    <domain: "local", opset_import: ["": 11]> F (x) => (y) { y = Softmax(x) }"""
    with pytest.raises(FormatError, match="Softmax is of opset 11"):
        loaded(text, tmp_path, local=1)
    text = """g (float[2, 3, 5, 1] x, bool go) => (float[] y) { y = local.F(x, go) }
    <domain: "local", opset_import: ["": 19]> F (x, go) => (y) {
        y = If(go) <then_branch = a () => (p) {p = DFT(x)}, else_branch = b () => (q) {q = Neg(x)}>
    }"""
    with pytest.raises(FormatError, match="DFT is of opset 19"):
        loaded(text, tmp_path, 20, local=1)


def test_two_functions_of_one_name_are_damage(tmp_path):
    text = """g (float[2] x) => (float[] y) { y = local.F(x) }
    <domain: "local", opset_import: ["": 21]> F (x) => (y) { y = Neg(x) }
    <domain: "local", opset_import: ["": 21]> F (x) => (y) { y = Abs(x) }"""
    with pytest.raises(FormatError, match=r"two functions.*'F'"):
        loaded(text, tmp_path, local=1)


def test_a_function_that_calls_itself_is_damage(tmp_path):
    text = """g (float[2] x) => (float[] y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.G(x) }
    <domain: "local", opset_import: ["local": 1]> G (x) => (y) { y = local.F(x) }"""
    with pytest.raises(FormatError, match="calls itself"):
        loaded(text, tmp_path, local=1)
