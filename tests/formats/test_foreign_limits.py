"""Keras, ONNX and TensorFlow files that are damaged, or ask for more than the limits allow."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import h5py
import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from support.foreign_damage import damage_proto, damaged_bytes, damaged_json, with_config
from support.onnx_text import assert_like_runtime, floats, parsed, saved
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.tensor_pb2 import TensorProto

import dl4py
from dl4py.errors import Dl4pyError, FormatError

KERNEL = floats(3, 2)


def functional(name, layers):
    """In Keras 2's JSON, a chain of these layers."""
    start = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 3]}}
    names = ["x", *(layer["config"]["name"] for layer in layers)]
    called = [x | {"inbound_nodes": [[[y, 0, 0]]]} for x, y in zip(layers, names, strict=False)]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[names[-1], 0, 0]]}
    return {
        "class_name": "Functional",
        "config": {"name": name, "layers": [start, *called], **ends},
    }


def relu(name):
    return {"class_name": "Activation", "config": {"name": name, "activation": "relu"}}


def h5(folder, model=None, **dataset):
    config = {"name": "d", "units": 2, "activation": "linear", "use_bias": False}
    dense = {"class_name": "Dense", "config": config}
    with h5py.File(path := folder / "model.h5", "w") as file:
        file.attrs["keras_version"] = "2.15.0"
        file.attrs["model_config"] = json.dumps(model or functional("m", [dense, relu("r")]))
        weights = file.create_group("model_weights")
        weights.attrs["layer_names"] = [] if model else ["d"]
        weights.create_group("d").attrs["weight_names"] = ["kernel:0"]
        weights.create_dataset("d/kernel:0", **(dataset or {"data": KERNEL}))
    return path


def assert_right(path):
    x = floats(5, 3)
    np.testing.assert_allclose(dl4py.load(path).output(x), (x @ KERNEL).clip(0), 1e-5, 1e-6)


def test_compressed_weights_from_several_threads(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(assert_right, [h5(tmp_path, data=KERNEL, compression="gzip")] * 6))


def _kernel_of(path):
    return dl4py.load(path).params()


@pytest.mark.sweep
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_and_threads_each_read_their_own_file(tmp_path):
    paths = []
    for i in range(12):
        (folder := tmp_path / str(i)).mkdir()
        paths.append(h5(folder, data=KERNEL + i))
    alone = [*map(_kernel_of, paths)]  # which leaves a reader waiting, for the forks to inherit
    with multiprocessing.get_context("fork").Pool(2) as forks, ThreadPoolExecutor(2) as threads:
        forked = forks.map_async(_kernel_of, paths, chunksize=1)
        np.testing.assert_array_equal([*threads.map(_kernel_of, paths)], alone)
        np.testing.assert_array_equal(forked.get(60), alone)
    assert_right(paths[0])


def test_an_array_that_was_never_written_is_not_read_as_zeros(tmp_path):
    with pytest.raises(FormatError, match=r"expected 24 bytes at .*kernel:0, found 0"):
        dl4py.load(h5(tmp_path, shape=(3, 2), dtype="float32"))


def test_a_group_that_holds_itself(tmp_path):
    with h5py.File(path := h5(tmp_path), "a") as file:
        file["model_weights/d/again"] = file["model_weights"]
    assert_right(path)


def test_a_stall_of_the_hdf5_library_ends_and_the_next_file_opens(tmp_path):
    """The library walks a heap of texts for ever if it meets a free block of no size."""
    content = bytearray((path := h5(tmp_path)).read_bytes())
    first = content.index(b"GCOL") + 16
    content[first : first + 16] = bytes(16)
    (stalling := tmp_path / "stalling.h5").write_bytes(content)
    with pytest.raises(FormatError, match=r"stalling\.h5: .*gave no answer.*hdf5_seconds"):
        dl4py.load(stalling, limits=dl4py.Limits(hdf5_seconds=0.3))
    assert_right(path)


def test_keras_layers_that_are_missing_or_form_a_cycle(tmp_path):
    model = functional("m", [relu("a"), relu("b")])
    model["config"]["layers"][1]["inbound_nodes"] = [[["b", 0, 0]]]
    with pytest.raises(FormatError, match=r"layers \['[ab]', '[ab]'\] form a cycle"):
        dl4py.load(h5(tmp_path, model))
    model["config"]["layers"][1]["inbound_nodes"] = [[["gone", 0, 0]]]
    with pytest.raises(FormatError, match="'gone' is not in its model"):
        dl4py.load(h5(tmp_path, model))


def test_onnx_nodes_in_any_order_but_a_cycle(tmp_path):
    text = "g (float[2, 3] x) => (float[2, 3] y) {{ y = Neg(a) \n a = Relu({}) }}"
    assert_like_runtime(saved(parsed(text.format("x")), tmp_path), {"x": floats(2, 3)})
    with pytest.raises(FormatError, match=r"\['y', 'a'\] form a cycle"):
        dl4py.load(saved(parsed(text.format("y")), tmp_path))


def onnx_functions(levels, calls):
    functions = '<domain: "f", opset_import: ["": 21]> f0 (x) => (y) { y = Relu(x) }'
    for level in range(levels):
        body = "".join(f"t{i + 1} = f.f{level}(t{i})\n" for i in range(calls))
        functions += f"""<domain: "f", opset_import: ["f": 1]>
            f{level + 1} (t0) => (t{calls}) {{ {body} }}"""
    return parsed(f"g (float[3] x) => (float[3] y) {{ y = f.f{levels}(x) }} {functions}", f=1)


def test_a_limit_can_be_set(tmp_path):
    path = saved(onnx_functions(3, 2), tmp_path)
    with pytest.raises(FormatError, match="number of nodes is 23, and the limit nodes is 22"):
        dl4py.load(path, limits=dl4py.Limits(nodes=22))
    assert dl4py.load(path, limits=dl4py.Limits(nodes=23)).outputs == ["y"]


def test_branches_around_a_refused_op_are_read_once(tmp_path):
    node = "y0 = Unknown(x)"
    for i in range(25):
        node = f"""y{i + 1} = If(c) <then_branch = a () => (float[3] y{i}) {{ {node} }},
            else_branch = b () => (float[3] z) {{ z = Relu(x) }}>"""
    model = parsed(f"g (float[3] x, bool c) => (float[3] y25) {{ {node} }}")
    with pytest.raises(dl4py.errors.UnsupportedError, match=r"Unknown \(1×"):
        dl4py.load(saved(model, tmp_path))


def tensorflow_functions(levels, top=None):
    def function(name, op):
        return f"""function {{
            signature {{ name: "{name}" input_arg {{ name: "x" }} output_arg {{ name: "y" }} }}
            node_def {{ name: "a" op: "{op}" input: "x" }}
            node_def {{ name: "b" op: "{op}" input: "a:y:0" }}
            ret {{ key: "y" value: "b:y:0" }} }}"""

    library = function("f0", "Neg") + "".join(function(f"f{i + 1}", f"f{i}") for i in range(levels))
    top = top or f'{_PLACEHOLDER} node {{ name: "y" op: "f{levels}" input: "x" }}'
    return f"{top} library {{ {library} }}"


_PLACEHOLDER = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
_FILLED = """node { name: "c" op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT
    tensor_shape { dim { size: 100000 } dim { size: 30000 } } float_val: [1, 2] } } } }"""
_UNPACK = 'node { name: "y" op: "Unpack" input: "x" attr { key: "num" value { i: 1000000000 } } }'


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('op: "Pack"', "no inputs"),
        ('op: "ConcatV2" input: "c"', "only the axis"),
        ('op: "Split" input: ["c", "x"] attr { key: "num_split" value { i: 0 } }', "from 1 up"),
        ('op: "Sum" input: ["x", "c"]', "at most 1,048,576 numbers"),
        ('op: "StridedSlice" input: ["c", "c", "c", "c"]', "at most 256 numbers for begin"),
        ('op: "StridedSlice" input: ["c", "c", "c", "c", "c"]', "do not fit the op"),
        ('op: "StridedSliceGrad" input: "c"', "do not fit the op"),
        ('op: "Tile" input: ["c", "c"]', "at most 256 numbers for the multiples"),
    ],
)
def test_tensorflow_nodes_with_too_few_or_too_many_operands(node, message, tmp_path):
    axes = """node { name: "c" op: "Const" attr { key: "value" value { tensor { dtype: DT_INT32
        tensor_shape { dim { size: 200000000 } } int_val: 0 } } } }"""
    (path := tmp_path / "graph.pbtxt").write_text(
        f'{_PLACEHOLDER} {axes} node {{ name: "y" {node} }}'
    )
    with pytest.raises(Dl4pyError, match=message):
        dl4py.load(path)


def test_a_size_that_overflows_is_the_files_fault(tmp_path):
    graph = text_format.Parse(_PLACEHOLDER, GraphDef())
    text_format.Parse("dim { size: -1 }" * 4, graph.node[0].attr["shape"].shape)
    graph.node.add(name="y", op="SpaceToDepth", input=["x"]).attr["block_size"].i = 2**40
    with pytest.raises(FormatError, match=r"'y' \(SpaceToDepth\): .*not fit.*too large"):
        dl4py.load(saved_graph(graph, tmp_path))


def test_a_convolution_of_no_channels(tmp_path):
    graph = GraphDef()
    for name, sizes in ("x", (1, 4, 4, 0)), ("w", (1, 1, 3, 2)):
        node = text_format.Parse(_PLACEHOLDER, graph).node[-1]
        node.name = name
        for size in sizes:
            node.attr["shape"].shape.dim.add(size=size)
    attributes = graph.node.add(name="y", op="Conv2D", input=["x", "w"]).attr
    attributes["strides"].list.i[:], attributes["padding"].s = [1] * 4, b"SAME"
    with pytest.raises(Dl4pyError, match=r"'y' \(Conv2D\): .*channels"):
        dl4py.load(saved_graph(graph, tmp_path))


def saved_graph(graph, folder):
    (path := folder / "graph.pb").write_bytes(graph.SerializeToString())
    return path


def tensorflow_frames(depth, innermost="Identity"):
    """Loops in loops, as TensorFlow 1 spells them. Each makes its variable longer."""

    def node(name, op, *inputs, attributes=""):
        return f'node {{ name: "{name}" op: "{op}" input: {list(inputs)} {attributes} }}'

    def loop(i):
        frame = f'attr {{ key: "frame_name" value {{ s: "loop{i}" }} }}'
        return [
            node(f"start{i}", "Identity", "x", *[f"^merge{i - 1}"] * (i > 1)),
            node(f"enter{i}", "Enter", f"start{i}", attributes=frame),
            node(f"merge{i}", "Merge", f"enter{i}", f"next{i}"),
            node(f"switch{i}", "Switch", f"merge{i}", "go"),
            *(loop(i + 1) if i < depth else [node(f"exit{i + 1}", innermost, f"switch{i}:1")]),
            node(f"join{i}", "ConcatV2", f"switch{i}:1", f"exit{i + 1}", "axis"),
            node(f"next{i}", "NextIteration", f"join{i}"),
            node(f"exit{i}", "Exit", f"switch{i}"),
        ]

    def constant(name, tensor):
        value = f'attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}'
        return node(name, "Const", attributes=value)

    return "".join(
        [
            constant("x", "dtype: DT_FLOAT tensor_shape { dim { size: 2 } }"),
            constant("axis", "dtype: DT_INT32 int_val: 0"),
            constant("go", "dtype: DT_BOOL bool_val: false"),
            *loop(1),
        ]
    )


def onnx_shifting_loops(depth, width):
    """Each turn of a body changes the size of one more of its variables."""

    def names(stem, i):
        return [f"{stem}{i}_{k}" for k in range(width)]

    def loop(i):
        old, new = names("old", i), names("new", i)
        shifts = "".join(f"{b} = Neg({a})\n" for a, b in zip(old, new[1:], strict=False))
        return f"""{", ".join(names("end", i))} = Loop(n, "", {", ".join("x" * width)})
            <body = step (i{i}, go{i}, {", ".join(old)}) => (on{i}, {", ".join(new)}) {{
                on{i} = Identity(go{i})
                {new[0]} = Concat <axis = 0> ({old[0]}, x)
                {shifts} {loop(i + 1) if i < depth else ""} }}>"""

    return parsed(f"g (float[3] x, int64 n) => (float[?] end1_{width - 1}) {{ {loop(1)} }}")


def test_nested_loops_whose_variables_grow(tmp_path):
    model = dl4py.load(saved(onnx_shifting_loops(2, 4), tmp_path))
    [found] = model.output({"x": floats(3), "n": np.array(5)}, model.outputs).values()
    np.testing.assert_array_equal(found, -np.tile(floats(3), 3))
    (path := tmp_path / "graph.pbtxt").write_text(tensorflow_frames(3))
    assert dl4py.load(path).output({}, ["exit1"])["exit1"].shape == (2,)


@pytest.mark.parametrize(("depth", "width", "turns"), [(1, 20, 21), (3, 10, 2), (1, 70, 71)])
def test_a_body_counts_twice_however_far_a_change_of_size_goes(depth, width, turns, tmp_path):
    nodes = 1 + sum((width + 2) * 2**level for level in range(1, depth + 1))
    path = saved(onnx_shifting_loops(depth, width), tmp_path)
    model = dl4py.load(path, limits=dl4py.Limits(nodes=nodes))
    [found] = model.output({"x": floats(3), "n": np.array(turns)}, model.outputs).values()
    expected = -np.tile(floats(3), 3) if turns > width else floats(3)
    np.testing.assert_array_equal(found, expected)


def tensorflow_shifting_loop(width):
    """Three turns, in each of which a variable takes the place of the next. The first grows."""
    graph = text_format.Parse(tensorflow_frames(1), GraphDef())
    del graph.node[2:]  # which leaves x and axis

    def add(name, op, *inputs):
        return graph.node.add(name=name, op=op, input=inputs)

    for i in range(width):
        add(f"enter{i}", "Enter", "x").attr["frame_name"].s = b"loop"
        add(f"merge{i}", "Merge", f"enter{i}", f"next{i}")
        add(f"switch{i}", "Switch", f"merge{i}", "go")
        add(f"next{i}", "NextIteration", f"step{i}")
        add(f"exit{i}", "Exit", f"switch{i}")
        if i:
            add(f"step{i}", "Neg", f"switch{i - 1}:1")
    add("step0", "ConcatV2", "switch0:1", "x", "axis")
    add("size", "Size", "merge0")
    add("most", "Const").attr["value"].tensor.MergeFrom(TensorProto(dtype="DT_INT32", int_val=[8]))
    add("go", "Less", "size", "most")
    return graph


@pytest.mark.parametrize("order", [list, reversed])
def test_a_tensorflow_1_loop_counts_twice_too(order, tmp_path):
    graph = GraphDef(node=order(tensorflow_shifting_loop(20).node))
    path = saved_graph(graph, tmp_path)
    nodes = len(graph.node) + 22  # the steps and the condition, once more
    ends = dl4py.load(path, limits=dl4py.Limits(nodes=nodes)).output({})
    assert [ends[f"exit{i}"].size for i in range(20)] == [8, 6, 4, *[2] * 17]
    with pytest.raises(FormatError, match=f": the number of nodes is {nodes},"):
        dl4py.load(path, limits=dl4py.Limits(nodes=nodes - 1))


def test_a_body_is_read_twice_and_the_sizes_that_no_turn_changes_stay_known():
    sd, readings = dl4py.SameDiff(), []
    x = sd.placeholder("x", (2, 5), "float32")

    def step(i, first, *rest):
        readings.append(i)
        _, inner = sd.while_loop([0, first], lambda j, _: j < 1, lambda j, y: [j + 1, y + y])
        return [i + 1, sd.concat([first, x], axis=0), inner, *rest[:-2], rest[-1] + x]

    ends = sd.while_loop([0, *[x] * 12], lambda i, *_: i < 3, step)
    assert [y.shape for y in ends] == [(), *[(None, 5)] * 11, (2, 5)]
    assert len(readings) == 2


def greedy_graph_defs():
    graph = text_format.Parse(_PLACEHOLDER, GraphDef())
    graph.node.add(name="merge", op="Merge", input=["x"] * 2000)
    graph.node.add(name="y", op="AddN", input=["merge:1"] * 2000)
    yield "nesting", graph
    graph = text_format.Parse(_PLACEHOLDER + _UNPACK, GraphDef())
    for i in range(20_000):
        graph.library.function.add().signature.name = f"f{i}"
    yield "nodes", graph


def test_branches_that_share_their_nodes_count_them_each(tmp_path):
    graph = text_format.Parse(_PLACEHOLDER, GraphDef())
    graph.node.add(name="switch", op="Switch", input=["x", "x"])
    for i in range(100):
        graph.node.add(name=f"step{i}", op="Neg", input=[f"step{i - 1}" if i else "switch:1"])
        graph.node.add(name=f"merge{i}", op="Merge", input=["switch", f"step{i}"])
        graph.node.add(name=f"y{i}", op="Neg", input=[f"merge{i}"])
    with pytest.raises(FormatError, match="branches inlined, the number of nodes is 1,035"):
        dl4py.load(saved_graph(graph, tmp_path), limits=dl4py.Limits(nodes=1000))


def greedy_files(folder):
    """Each file is made when its turn comes, and goes with the limit that it passes."""
    yield "nodes", saved(onnx_functions(40, 2), folder)
    yield "nesting", saved(onnx_functions(500, 1), folder)
    yield "nodes", saved(onnx_shifting_loops(12, 40), folder)
    model = parsed("g () => (float[9, 9] y) { y = Relu(w) }")
    values, at = map(onnx.numpy_helper.from_array, (floats(1), np.array([0])), ("w", "at"))
    model.graph.sparse_initializer.add(values=values, indices=at, dims=[10**5, 10**5])
    yield "extra_bytes", saved(model, folder)
    mel = """g () => (float[9, 9] y) <int64 n = {100000}, float a = {0}, float b = {99}>
        { y = MelWeightMatrix(n, n, n, a, b) }"""
    yield "folding_bytes", saved(parsed(mel), folder)
    texts = {"nodes": tensorflow_functions(40), "extra_bytes": _FILLED}
    for limit, text in (
        *texts.items(),
        ("nodes", _PLACEHOLDER + _UNPACK),
        ("nodes", tensorflow_frames(30)),
        ("nodes", tensorflow_functions(8, top=tensorflow_frames(10, innermost="f8"))),
        ("nodes", 'node { name: "x" op: "NoOp" }' * 200_001),
        ("extra_bytes", (_FILLED + _FILLED.replace('"c"', '"d"')).replace("30000", "2500")),
    ):
        (folder / "graph.pbtxt").write_text(text)
        yield limit, folder / "graph.pbtxt"
    for limit, graph in greedy_graph_defs():
        yield limit, saved_graph(graph, folder)
    model = functional("m", [relu("r")])
    for _ in range(12):
        model = functional("m", [model])
        model["config"]["layers"][1]["inbound_nodes"] *= 10
    yield "nodes", h5(folder, model)
    path = h5(folder, shape=(10**5, 10**5), dtype="float32", chunks=(9, 9), compression="gzip")
    with h5py.File(path, "a") as file:
        file["model_weights/d/kernel:0"][0, 0] = 1
    yield "extra_bytes", path


# It has no main guard, as a user's script may not.
_UNDER_A_CAP = """
import json, re, resource, sys, time
import dl4py.formats.onnx.reader, dl4py.formats.onnx.rules
import dl4py.formats.tensorflow.reader, dl4py.formats.tensorflow.rules

used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 2 * 10**9,) * 2)
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        dl4py.load(path)
    except dl4py.errors.FormatError as error:
        print(json.dumps([str(error), time.process_time() - start]))
"""


@pytest.mark.sweep
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_refusals_take_little_time_and_memory(tmp_path):
    files = {
        x.rename(tmp_path / str(i)): limit for i, (limit, x) in enumerate(greedy_files(tmp_path))
    }
    (script := tmp_path / "script.py").write_text(_UNDER_A_CAP)
    lines = subprocess.check_output([sys.executable, script, *files], text=True).splitlines()
    for limit, (message, seconds) in zip(files.values(), map(json.loads, lines), strict=True):
        assert f"the limit {limit} is" in message
        assert seconds < 2


def damaged_onnx(folder, random):
    model = onnx_functions(1, 2) if random.randrange(4) == 0 else parsed("""
        g (float[N, 2, 5, 7] x, int64 n) => (float[N, ?] y)
        <float[3, 2, 1, 1] w = {1, 2, 3, 4, 5, 6}, int64[2] shape = {0, -1}> {
            a = Conv <strides = [2, 1], pads = [0, 1, 1, 0]> (x, w)
            b = MaxPool <kernel_shape = [2, 3]> (a)
            c = Reshape(b, shape)
            y = Loop(n, "", c) <body = step (int64 i, bool go, float s) => (bool on, float t) {
                on = Identity(go)
                t = Softmax <axis = 1> (s) }>
        }""")  # fmt: skip
    return damaged_proto(model, folder, random)


def damaged_tensorflow(folder, random):
    text = tensorflow_functions(1) + _FILLED.replace("0000", "") + _UNPACK.replace("0" * 9, "")
    text = text.replace('name: "y" op: "Unpack" input: "x"', 'name: "z" op: "Unpack" input: "c"')
    return damaged_proto(
        text_format.Parse(text.replace("i: 1", "i: 10"), GraphDef()), folder, random
    )


def damaged_proto(message, folder, random):
    damage_proto(message, random)
    content = message.SerializeToString(deterministic=True)
    (path := folder / "model").write_bytes(
        content if random.randrange(4) else damaged_bytes(content, random)
    )
    return path


def damaged_keras(folder, random):
    if random.randrange(20):
        return with_config(h5(folder), folder / "damaged.h5", lambda x: damaged_json(x, random))
    (path := folder / "damaged.h5").write_bytes(damaged_bytes(h5(folder).read_bytes(), random))
    return path


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("damaged", [damaged_onnx, damaged_tensorflow, damaged_keras])
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_file_loads_or_is_refused_by_name(damaged, tmp_path_factory, seed):
    path, message = damaged(tmp_path_factory.mktemp("damaged"), Random(seed)), None
    try:
        dl4py.load(path, limits=dl4py.Limits(hdf5_seconds=2))
    except Dl4pyError as error:
        message = str(error)
    assert message is None or message.startswith(os.fspath(path))
