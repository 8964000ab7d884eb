"""DL4J's and SameDiff's files, made by someone who means harm or damaged on the way."""

import json
import math
import struct
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import damage, flat_graphs
from support.archives import entries, rewritten
from support.cases import all_cases, variants
from support.damage import Document, load_or_refuse, saved
from support.examples import examples

import dl4py
from dl4py import FormatError, Limits, UnsupportedError, nd4j, nn
from dl4py.graph import Op

FIXTURES = Path(__file__).parent / "fixtures"
HUGE = 2**31 - 8


def network(folder, case="graves_lstm"):
    [found] = (x for x in all_cases() if x.name == case)
    return saved(next(variants(found)).network(), folder / f"{case}.zip")


def graph(folder):
    return saved(flat_graphs.CONTROL_FLOW["loop in loop"](), folder / "loops.fb")


def with_key(path, key, value):
    """Wherever it occurs."""
    document = Document(path)
    path.write_bytes(document.with_values({x: value for x in document.places if x[-1] == key}))
    return path


@pytest.mark.parametrize("make", [network, graph])
@pytest.mark.parametrize("limit", ["nodes", "nesting"])
def test_a_limit_is_named_and_can_be_lifted(make, limit, tmp_path):
    with pytest.raises(FormatError, match=rf"limit {limit} is 1\. .*Limits\({limit}=\.\.\.\)"):
        dl4py.load(path := make(tmp_path), limits=Limits(**{limit: 1}))
    assert dl4py.load(path, limits=Limits(**{limit: math.inf})).inputs


def test_zeros_may_shrink_beyond_the_ratio_up_to_the_extra_bytes(tmp_path):
    path = rewritten(network(tmp_path), {"zeros": bytes(10**7)})
    assert dl4py.load(path).inputs
    with pytest.raises(FormatError, match="limit zip_expansion is 100"):
        dl4py.load(path, limits=Limits(extra_bytes=10**6))
    assert dl4py.load(path, limits=Limits(extra_bytes=0, zip_expansion=math.inf)).inputs


@pytest.mark.parametrize("name", ["../up", "a/../../up", "/etc/up", "C:up", "..\\up"])
def test_a_name_that_leaves_the_archive_is_refused(name, tmp_path):
    with pytest.raises(FormatError, match="leads out of the archive"):
        dl4py.load(rewritten(network(tmp_path), {name: b""}))


def two_layers(folder):
    builder = nn.GraphBuilder()
    builder.add_input("x", nn.InputType.feed_forward(2))
    builder.add_layer("a", nn.DenseLayer(n_out=2), "x")
    builder.add_layer("b", nn.OutputLayer(n_out=3), "a")
    return saved(builder.set_outputs("b").build(), folder / "two.zip")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("vertexInputs", {"a": ["b"], "b": ["a"]}, "cycle .*: a, b"),
        ("vertexInputs", {"a": ["x"], "b": ["gone"]}, "layer 'b': .* named 'gone'"),
        ("topologicalOrderStr", ["x", "b", "a"], "'b' after its inputs"),
        ("hasBias", "false", "layer 'a': expected true or false as has_bias"),
        ("iterationCount", math.inf, "counts of iterations"),
        ("dtype", "onnx", "no dtype 'onnx'"),
    ],
)
def test_a_wrong_configuration_is_explained(key, value, message, tmp_path):
    path = two_layers(tmp_path)
    document = Document(path)
    places = [x for x in document.places if x[-1] == key] or [
        ("dl4py.json", "input_types", "x", key)
    ]
    path.write_bytes(document.with_values(dict.fromkeys(places, value)))
    with pytest.raises(FormatError, match=message):
        dl4py.load(path)


def test_a_size_that_is_no_integer_is_refused_before_noise_is_drawn(tmp_path):
    layer = nn.OutputLayer(
        n_in=2, n_out=3, weight_noise=nn.WeightNoise(distribution=nn.NormalDistribution(0, 1))
    )
    path = with_key(saved(nn.MultiLayerNetwork([layer]), tmp_path / "noisy.zip"), "nout", 1e300)
    with pytest.raises(FormatError, match="n_out"):
        dl4py.load(path)


def test_a_size_that_is_no_number_is_refused(tmp_path):
    path = with_key(network(tmp_path, "variational_loss"), "encoderLayerSizes", [3, math.nan])
    with pytest.raises(FormatError, match="whole number as encoder_layer_sizes"):
        dl4py.load(path)


def test_as_in_dl4j_parameters_outrank_the_marker_and_names_may_be_in_any_encoding(tmp_path):
    params, parts = dl4py.load(path := two_layers(tmp_path)).params(), entries(path)
    text = parts["configuration.json"].replace(b'"a"', '"größe"'.encode("cp1252"))
    again = dl4py.load(rewritten(path, {"configuration.json": text, "noParams.marker": b""}))
    np.testing.assert_array_equal(again.params(), params)


def test_a_normaliser_of_no_known_kind_is_not_passed_over(tmp_path):
    stored = b"\0\x0aNORMALIZER\0\0\0\1\0\x07MIN_MAY"
    with pytest.raises(FormatError, match=r"normalizer\.bin: .* found 'MIN_MAY'"):
        dl4py.load(rewritten(two_layers(tmp_path), {"normalizer.bin": stored}))


def test_any_byte_but_zero_is_true(tmp_path):
    nd4j.write_binary([False, True], path := tmp_path / "flags")
    path.write_bytes(path.read_bytes()[:-1] + b"\x07")
    assert nd4j.read_binary(path).view("uint8").tolist() == [0, 1]


def test_a_loaded_batch_norm_is_saved_as_a_graph(tmp_path):
    model = dl4py.load(FIXTURES / "batch_norm.zip")
    again = dl4py.load(saved(model, tmp_path / "model.fb"))
    np.testing.assert_array_equal(again["1_mean"].eval(), model.param_table()["1_mean"])


@dataclass(frozen=True)
class Foreign(Op):
    def __post_init__(self):
        pytest.fail("a file made an object of a class that is not dl4py's")


@pytest.mark.parametrize(
    "op",
    [
        {"class": "Foreign", "fields": {}},
        {"class": "this.Class", "fields": {}},
        {"function": "eval"},
        {"class": "Cast", "fields": {"dtype": "_inductor"}},
        {"class": "Imported", "fields": {"framework": "this", "op_type": "", "attributes": []}},
        {"array": "AAAAAAAAAAA=", "dtype": "object", "shape": [1]},
    ],
)
def test_the_extension_of_an_fb_file_reaches_only_our_tables(op, tmp_path):
    document = Document(path := saved(flat_graphs.mlp(), tmp_path / "model.fb"))
    original = {"op": op, "inputs": ["x"]}
    path.write_bytes(document.with_values({("dl4py", "originals"): {"out": original}}))
    before = set(sys.modules)
    with pytest.raises((FormatError, UnsupportedError)):
        dl4py.load(path)
    assert set(sys.modules) == before


@pytest.mark.parametrize("name", ["this.Class", "dl4py.custom.Path", "dl4py.SameDiff"])
def test_a_class_in_a_zip_is_never_imported(name, tmp_path):
    with pytest.raises(UnsupportedError, match="not one of dl4py's"):
        dl4py.load(with_key(two_layers(tmp_path), "iupdater", {"@class": name}))
    assert "this" not in sys.modules


def bomb(folder, name, size):
    """The size is only declared, which is all that is looked at."""
    with zipfile.ZipFile(path := folder / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, b"[]")
        archive.getinfo(name).file_size = size
    return path


def hostile(folder):
    """Small files that ask for much, with what their refusal must say."""
    yield bomb(folder, "coefficients.bin", 2**40), "zip_expansion"
    yield bomb(folder, "configuration.json", 10**8), "zip_expansion"
    for case, key, cause in [
        ("graves_lstm", "nout", "parameters, but coefficients.bin holds"),
        ("conv_lstm", "nout", "configuration.json"),
        ("capsules", "routings", "folding_steps"),
        ("variational_gaussian", "numSamples", "folding_steps"),
        ("locally_connected_1d_same", "kernel", "folding_bytes"),
        ("stack_vertex_rows", "stackSize", "limit nodes"),
    ]:
        path = network(folder, case)
        if case == "graves_lstm":
            path = with_key(with_key(path, "nin", HUGE), "size", HUGE)
        yield with_key(path, key, HUGE), cause
    parts = entries(two_layers(folder))
    array = b"\0\x10MIXED_DATA_TYPES" + struct.pack(">q", 2**40) + b"\0\x04LONG"
    for cause, changes in {
        "cut short": {"coefficients.bin": array},
        "nesting": {"configuration.json": "[" * 10**6},
        "limit nodes": {"configuration.json": json.dumps({"confs": [{}] * 10**6})},
    }.items():
        (path := folder / f"{cause}.zip").write_bytes(damage.zipped(parts | changes))
        yield path, cause
    sd = dl4py.SameDiff()
    flat_graphs.op(sd, "unstack", sd.placeholder("x", [2, 3]))
    yield with_key(saved(sd, folder / "unstack.fb"), "placeholders", {"x": [HUGE, 3]}), "nodes"


@pytest.mark.sweep
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_refusals_take_little_time_and_memory(tmp_path):
    causes = dict(hostile(tmp_path))
    command = [sys.executable, Path(damage.__file__).with_name("capped.py"), *causes]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    for (path, cause), (message, seconds) in zip(
        causes.items(), map(json.loads, lines), strict=True
    ):
        assert cause in message.removeprefix(str(path))
        assert seconds < 2, path.name


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    paths = [*sorted(FIXTURES.glob("*.zip")), *sorted(FIXTURES.glob("*.fb"))]
    folder = tmp_path_factory.mktemp("seeds")
    paths += [*damage.graphs(folder), two_layers(folder), network(folder, "gru_and_attention")]
    return folder / "mutant", {path: Document(path) for path in paths}


NUMBERS = st.integers(0, 2**16)
CHANGES = st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=4)


@pytest.mark.sweep
@examples(500)
@given(which=NUMBERS, changes=CHANGES)
def test_a_file_with_other_values_loads_or_is_refused(seeds, which, changes):
    scratch, documents = seeds
    load_or_refuse(scratch, [*documents.values()][which % len(documents)].mutated(changes))


@pytest.mark.sweep
@examples(500)
@given(which=NUMBERS, changes=CHANGES)
def test_a_file_with_other_bytes_loads_or_is_refused(seeds, which, changes):
    scratch, documents = seeds
    path = [*documents][which % len(documents)]
    parts = entries(path) if path.suffix == ".zip" else {"": path.read_bytes()}
    for where, what in changes:
        name = [*parts][what // 256 % len(parts)]
        at = where % len(parts[name])
        parts[name] = parts[name][:at] + bytes([what % 256]) + parts[name][at + 1 :]
    load_or_refuse(scratch, parts.get("") or damage.zipped(parts))
