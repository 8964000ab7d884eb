"""Branches, loops, functions and lists in each of TensorFlow's spellings, against TensorFlow."""

import pickle
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import list_ops

import dl4py
from dl4py.ops.record import distinct

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.errors.PortabilityWarning")
v1 = tf.compat.v1

X = distinct(4, 3).astype("float32")
W = distinct(3, 3).astype("float32")
SPELLINGS = ["frames", "functions", "lowered"]


@contextmanager
def frames():
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def frozen(function, spelling, shape=(None, 3)):
    """The GraphDef of a function of x and the integer n, which ends in Identity nodes."""
    specs = tf.TensorSpec(shape, "float32", "x"), tf.TensorSpec((), "int32", "n")
    if spelling == "frames":
        with frames(), tf.Graph().as_default() as graph:
            results = function(*(v1.placeholder(x.dtype, x.shape, x.name) for x in specs))
            tf.identity(results, "result")
        return graph.as_graph_def()
    traced = tf.function(lambda x, n: tf.identity(function(x, n), "result"), autograph=False)
    concrete = traced.get_concrete_function(*specs)
    if spelling == "functions" and not concrete.variables:
        return concrete.graph.as_graph_def()  # freezing would inline the calls
    lower = spelling == "lowered"
    return convert_variables_to_constants_v2(concrete, lower).graph.as_graph_def()


def loaded(definition, folder):
    (path := folder / "model.pb").write_bytes(definition.SerializeToString())
    return dl4py.load(path)


def result(model, n, x=X, **options):
    return model.output({"x": x, "n": n}, ["result"], **options)["result"]


def assert_like(function, model, n, x=X):
    """The result and the gradient of its sum are those of running the function eagerly."""
    with tf.GradientTape() as tape:
        tape.watch(fed := tf.constant(x))
        expected = function(fed, tf.constant(n))
    np.testing.assert_allclose(result(model, n, x), expected, rtol=1e-4, atol=1e-5, strict=True)
    gradient = tape.gradient(expected, fed, unconnected_gradients="zero")
    model.set_loss_variables("result")
    found = model.calculate_gradients({"x": x, "n": n}, "x")["x"]
    np.testing.assert_allclose(found, tf.convert_to_tensor(gradient), rtol=1e-4, atol=1e-5)


def branches(x, n):
    def inner():
        return tf.cond(n > 2, lambda: x @ W, lambda: tf.ones((2, 5)))

    return tf.cond(n > 0, inner, lambda: tf.tanh(x)) + tf.cond(n > 0, lambda: 1.0, lambda: x[0, 0])


def cases(x, n):
    return tf.switch_case(n - 1, [lambda: x * x, lambda: x @ W, lambda: -x, lambda: x[:1]])


def nested_loops(x, n):
    def outer(i, y):
        def inner(j, z):
            return j + 1, tf.cond(j > 0, lambda: tf.tanh(z @ W), lambda: z + x)

        return [i + 1, tf.while_loop(lambda j, _: j <= i, inner, [0, y])[1]]

    return tf.while_loop(lambda i, _: i < n, outer, [0, x], maximum_iterations=2)[1]


def growing_state(x, n):
    def step(i, y):
        return i + 1, tf.concat([y, x * y[-1]], 0)

    shapes = [tf.TensorShape(()), tf.TensorShape((None, 3))]
    return tf.while_loop(lambda i, _: i < n, step, [0, x], shapes)[1]


def loop_in_a_branch(x, n):
    return tf.cond(n > 1, lambda: tf.scan(lambda a, b: tf.tanh(a * b), x, reverse=True), lambda: x)


def mapped(x, n):
    return tf.map_fn(lambda row: tf.map_fn(lambda y: y * row, row), x)


def growing_array(x, n):
    def step(i, array):
        return i + 1, array.write(i, x[: i + 1] * 2)

    array = tf.TensorArray("float32", 0, dynamic_size=True, infer_shape=False)
    return tf.while_loop(lambda i, _: i <= n, step, [0, array])[1].concat()


def array_ops(x, n):
    rows = tf.TensorArray("float32", 5, clear_after_read=False, element_shape=[3])
    rows = rows.scatter([3, 0, 4, 1], x)
    pieces = tf.TensorArray("float32", 2, infer_shape=False).split(x, [n, 4 - n])
    size = tf.cast(rows.size(), "float32")
    return tf.concat([rows.gather([4, 3, 4]) * size, pieces.read(1), rows.stack()], 0)


@tf.function(autograph=False)
def top(y):
    values, indices = tf.math.top_k(y, 2)
    return values, tf.cast(indices, "float32"), tf.unstack(y, axis=1)[2]


@tf.function(autograph=False)
def twice(y):
    return top(y)[0] * top(y * y)[1] + top(y)[2][:, None]


def calls(x, n):
    return twice(x) + twice(x + 1)


FLOWS = [
    branches,
    cases,
    nested_loops,
    growing_state,
    loop_in_a_branch,
    mapped,
    growing_array,
    array_ops,
    calls,
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("function", FLOWS)
def test_results_and_gradients_are_tensorflows(function, spelling, tmp_path):
    model = loaded(frozen(function, spelling), tmp_path)
    assert model.inputs == ["x", "n"]
    for n in range(4) if function in (branches, cases) else (0, 3):
        assert_like(function, model, n)
    dl4py.save(model, tmp_path / "model.fb")
    for copy in dl4py.load(tmp_path / "model.fb"), pickle.loads(pickle.dumps(model)):
        assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
        np.testing.assert_array_equal(result(copy, 3), result(model, 3))
    observed = result(model, 2, listeners=[dl4py.listeners.OpListener()])
    np.testing.assert_allclose(observed, result(model, 2), atol=1e-6)


def stack_ops(x, n):
    items = list_ops.empty_tensor_list(None, tf.float32)
    for row in x[0], x[1] * 2, x[2]:
        items = list_ops.tensor_list_push_back(items, row)
    items, last = list_ops.tensor_list_pop_back(items, tf.float32)
    items = list_ops.tensor_list_set_item(items, n, last, resize_if_index_out_of_bounds=True)
    items = list_ops.tensor_list_resize(items, list_ops.tensor_list_length(items) + 1)
    return list_ops.tensor_list_stack(items, tf.float32)


def scatter_ops(x, n):
    items = list_ops.tensor_list_scatter(x[:2], [2, 0], [3])
    items = list_ops.tensor_list_scatter(x[2:], [n, 5], input_handle=items)
    shape = list_ops.tensor_list_element_shape(items, tf.int32)
    picked = list_ops.tensor_list_gather(items, [5, n, 0, 2], tf.float32)
    return picked * tf.cast(shape, "float32")


def concat_ops(x, n):
    items = list_ops.tensor_list_set_item(list_ops.tensor_list_reserve(None, 3, tf.float32), 1, x)
    joined, lengths = tf.raw_ops.TensorListConcatV2(
        input_handle=items,
        element_shape=[-1, -1],
        leading_dims=tf.cast([n, 4, 2], "int64"),
        element_dtype=tf.float32,
    )
    nothing = list_ops.tensor_list_stack(list_ops.empty_tensor_list([3], tf.float32), tf.float32)
    return tf.concat([joined, nothing], 0) + tf.cast(lengths, "float32")


@pytest.mark.parametrize("function", [stack_ops, scatter_ops, concat_ops])
def test_lists(function, tmp_path):
    model = loaded(frozen(function, "functions"), tmp_path)
    for n in 1, 3:
        np.testing.assert_array_equal(result(model, n), function(X, n), strict=True)


def test_misused_lists_raise(tmp_path):
    def read(x, n):
        return tf.TensorArray("float32", 2, infer_shape=False).write(0, x).read(n)

    model = loaded(frozen(read, "frames"), tmp_path)
    with pytest.raises(dl4py.DataError, match="index 2 is outside a list of length 2"):
        result(model, 2)
    with pytest.raises(dl4py.UnsupportedError, match="'TensorArray:1' is a list"):
        model.output({}, ["TensorArray:1"])


@pytest.mark.parametrize(
    ("kind", "spelling"),
    [
        ("SimpleRNN", "lowered"),
        # TensorFlow takes seconds to trace these.
        pytest.param("LSTM", "lowered", marks=pytest.mark.whole_model),
        pytest.param("GRU", "functions", marks=pytest.mark.whole_model),
    ],
)
def test_keras_recurrent_layers(kind, spelling, tmp_path):
    recurrent = getattr(tf_keras.layers, kind)(5, return_sequences=True, go_backwards=True)
    layers = tf_keras.Sequential([tf_keras.layers.Masking(input_shape=(None, 3)), recurrent])
    x = distinct(2, 6, 3).astype("float32")
    x[0, 4:] = 0

    def function(x, n):
        return layers(x)

    assert_like(function, loaded(frozen(function, spelling, (None, None, 3)), tmp_path), 0, x)


def checked(x, n):
    def step(i, y):
        with tf.control_dependencies([v1.assert_less(i, 3, message="too many steps")]):
            return i + 1, y * 2

    def never():
        with tf.control_dependencies([tf.Assert(False, ["negative", tf.as_string(n)])]):
            return tf.identity(x)

    return tf.while_loop(lambda i, _: i < n, step, [0, tf.cond(n < 0, never, lambda: x)])[1]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_assertions_fail_where_tensorflows_do(spelling, tmp_path):
    model = loaded(frozen(checked, spelling), tmp_path)
    np.testing.assert_array_equal(result(model, 3), X * 8)
    with pytest.raises(dl4py.DataError, match="assertion failed: too many steps"):
        result(model, 4)
    with pytest.raises(dl4py.DataError, match="assertion failed: negative"):
        result(model, -1)


def test_a_learning_phase_is_off_unless_it_is_fed(tmp_path):
    def function(x, n):
        phase = v1.placeholder_with_default(False, (), "keras_learning_phase")
        for _ in range(2):
            x = tf.cond(phase, lambda x=x: x * 2, lambda x=x: x + 1)
        return x * v1.placeholder_with_default([1.0], [None], "scale")

    model = loaded(frozen(function, "frames"), tmp_path)
    assert (model.inputs, model.outputs) == (["x", "n"], ["result"])
    np.testing.assert_array_equal(model.output(X), X + 1 + 1)
    found = model.output({"x": X, "keras_learning_phase": True, "scale": [1, 2, 3]})
    np.testing.assert_allclose(found["result"], X * 4 * [1, 2, 3], rtol=1e-6)


def test_a_merge_tells_which_input_it_took(tmp_path):
    def function(x, n):
        sides = tf.raw_ops.Switch(data=x, pred=n > 0)
        return tf.raw_ops.Merge(inputs=[sides[1], -sides[0]])[1]

    model = loaded(frozen(function, "frames"), tmp_path)
    assert [result(model, n) for n in (0, 1)] == [1, 0]


def test_any_tensor_can_be_a_condition(tmp_path):
    def function(x, n):
        yes, no = (tf.function(lambda y=y: tf.constant(y)).get_concrete_function() for y in (1, 0))
        settings = {"input": [], "Tout": ["int32"], "then_branch": yes, "else_branch": no}
        return tf.concat([tf.raw_ops.If(cond=y, **settings) for y in (n, x[:n] * 0)], 0)

    model = loaded(frozen(function, "functions"), tmp_path)
    assert [result(model, n).tolist() for n in (0, 2)] == [[0, 0], [1, 1]]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_weight_inside_a_branch_in_a_loop_gets_its_gradient(spelling, tmp_path):
    def function(x, n, weight=lambda: tf.constant(W, name="kernel")):
        def step(i, h):
            return i + 1, tf.cond(i > 0, lambda: tf.tanh(h @ weight()), lambda: h * 2)

        return tf.while_loop(lambda i, _: i < n, step, [0, x])[1]

    model, kernel = loaded(frozen(function, spelling), tmp_path), tf.Variable(W)
    [name] = (name for name, x in model.variables.items() if x.kind == "variable")
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(function(tf.constant(X), 3, lambda: kernel))
    model.set_loss_variables(model.sum(model["result"]))
    found = model.calculate_gradients({"x": X, "n": 3}, [name])[name]
    np.testing.assert_allclose(found, tape.gradient(total, kernel), rtol=1e-4, atol=1e-5)
