"""The work of loading grows as the file does. Calls are counted, as times would vary."""

import cProfile

import load_scaling
import numpy as np
import pytest
from google.protobuf import text_format
from support.onnx_text import parsed, saved
from tensorboard.compat.proto.graph_pb2 import GraphDef

import dl4py


def calls_to_load(path):
    with cProfile.Profile() as profile:
        dl4py.load(path)
    return sum(entry.callcount for entry in profile.getstats())


def assert_linear(write, size):
    dl4py.load(write(size))  # pays for imports and caches
    small, large = (calls_to_load(write(n)) for n in (size, 10 * size))
    assert small < large < 11 * small


@pytest.mark.parametrize("suffix", load_scaling.WRITERS)
def test_a_chain_of_layers(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(load_scaling, "WIDTH", 2)
    monkeypatch.setattr(load_scaling, "KERNEL", np.eye(2, dtype="float32"))

    def write(blocks):
        load_scaling.WRITERS[suffix](path := tmp_path / f"{blocks}.{suffix}", blocks)
        return path

    assert_linear(write, 20)


def test_weights_that_are_each_made_from_the_last(tmp_path):
    def write(n):
        nodes = (f"w{i + 1} = Transpose(w{i}) x{i + 1} = MatMul(x{i}, w{i})\n" for i in range(n))
        ends = f"(float[1, 2] x0) => (float[1, 2] x{n}) <float[2, 2] w0 = {{1, 2, 3, 4}}>"
        return saved(parsed(f"g {ends} {{ {''.join(nodes)} }}"), tmp_path)

    assert_linear(write, 30)


def test_a_bias_that_all_layers_share_and_weights_in_a_branch(tmp_path):
    def write(n):
        layers = (
            f"w{i} = Constant<value = float[2, 2] {{1, 2, 3, {i}}}>()\n"
            f"x{i + 1} = Gemm(x{i}, w{i}, b)\n"
            for i in range(n)
        )
        deep = f"deep () => (float[1, 2] x{n}) <float[2] b = {{0, 0}}> {{ {''.join(layers)} }}"
        branches = (
            f"then_branch = {deep}, else_branch = idle () => (float[1, 2] z) {{ z = Neg(x0) }}"
        )
        text = f"g (float[1, 2] x0, bool c) => (float[1, 2] y) {{ y = If<{branches}>(c) }}"
        return saved(parsed(text), tmp_path)

    assert_linear(write, 30)
    assert len(dl4py.load(write(30))._parameters()) == 60


def test_switches_along_a_chain_of_identities(tmp_path):
    def write(n):
        start = 'name: "x0" op: "Placeholder" attr { key: "dtype" value { type: DT_BOOL } }'
        graph = text_format.Parse(f"node {{ {start} }}", GraphDef())
        for i in range(n):
            graph.node.add(name=f"x{i + 1}", op="Identity", input=[f"x{i}"])
            graph.node.add(name=f"switch{i}", op="Switch", input=["x0", f"x{i}"])
        (path := tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
        return path

    assert_linear(write, 30)
