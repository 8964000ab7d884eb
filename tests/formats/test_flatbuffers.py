"""SameDiff's files: what survives saving, and what is refused."""

import json
import time
import warnings

import numpy as np
import pytest
from support import java_graphs
from support.flat_graphs import (
    CONTROL_FEEDS,
    CONTROL_FLOW,
    JAVA_LIMITS,
    batch,
    edited,
    fit,
    limit_graph,
    mlp,
    normal,
    op,
    parameters,
    reloaded,
)
from support.named_ops import each_sample

import dl4py
from dl4py import FormatError, PortabilityWarning, SameDiff, UnsupportedError, nn, ops, train
from dl4py.data import ImagePreProcessingScaler, NormalizerStandardize
from dl4py.formats.flatbuffers import op_json
from dl4py.formats.flatbuffers.nodes import op_hash
from dl4py.graph import Op, Type
from dl4py.ops import elementwise
from dl4py.ops.host import HostCall
from dl4py.ops.pooling import MaxPoolWithArgmax
from dl4py.ops.record import Primitive
from dl4py.ops.reduction import CumulativeLogSumExp

X = normal(5, 4)
quietly = pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")


@pytest.fixture
def path(tmp_path):
    dl4py.save(fit(mlp(), 1), tmp_path / "model.fb")
    return tmp_path / "model.fb"


def described(sd):
    return [(name, x.kind, x.dtype, x.shape) for name, x in sd.variables.items()]


def with_core_op(build):
    sd = SameDiff()
    sd._add("core", [sd.placeholder("x", [None, 4], "float64")], ["out"], lambda x: [build(x)])
    return sd


def test_names_kinds_and_settings_survive(tmp_path):
    decay = train.WeightDecay(0.1, apply_lr=False)
    sd = mlp(l1=0.1, l2=train.StepSchedule(0.1, 0.5, 2), weight_decay=decay, predictions="out")
    sd["b"].convert_to_constant().rename("layer/b:0")
    sd.set_outputs("out")
    sd.class_names, sd.preprocessor = "abc", NormalizerStandardize().fit(X)
    again = reloaded(fit(sd, 2), tmp_path)
    assert described(again) == described(sd)
    for setting in "inputs", "outputs", "loss_variables", "training_config", "class_names":
        assert getattr(again, setting) == getattr(sd, setting)
    np.testing.assert_allclose(again.preprocessor(X), sd.preprocessor(X))
    with pytest.raises(dl4py.ShapeError, match="'x'"):
        again.output(X[:, :3])


def test_outputs_and_a_preprocessor_without_training(tmp_path):
    sd = mlp()
    sd.training_config, sd.preprocessor = None, ImagePreProcessingScaler(fit_label=True)
    again = reloaded(sd, tmp_path, outputs=["tanh"])
    assert (again.outputs, sd.outputs, again.training_config) == (["tanh"], ["loss"], None)
    assert again.preprocessor == sd.preprocessor


@quietly
@pytest.mark.parametrize("updater", [train.AMSGrad(), train.AdaBelief(), train.Sgd(0.1)], ids=str)
def test_training_resumes_bit_for_bit(updater, tmp_path):
    sd = SameDiff(seed=7)
    x, w = sd.placeholder("x", [None, 4], "float64"), sd.var("w", normal(4, 3))
    noisy = op(sd, "dropout_inverted", x, keep=0.5) @ w + sd.var("b", normal(3))
    error = noisy - sd.placeholder("y", [None, 3], "float64")
    sd.set_loss_variables(error * error)
    sd.training_config = train.TrainingConfig(updater=updater, features="x", labels="y")
    sd.set_learning_rate(train.ExponentialSchedule(0.01, 0.9), "b")
    again = reloaded(fit(sd, 2), tmp_path)
    for model in sd, again:
        model.fit(batch(sd), epochs=2, batch_size=3, progress=False)
    np.testing.assert_equal(parameters(again), parameters(sd))


@quietly
def test_a_new_random_op_does_not_repeat_a_loaded_one(tmp_path):
    sd = SameDiff()
    op(sd, "dropout_inverted", sd.constant("x", np.ones(99)), keep=0.5, names=["old"])
    again = reloaded(sd, tmp_path)
    op(again, "dropout_inverted", again["x"], keep=0.5, names=["new"])
    assert not np.array_equal(*again.output({}, ["old", "new"], train=True).values())


def test_the_updater_can_be_left_out(tmp_path):
    again = reloaded(fit(mlp(), 2), tmp_path, updater=False)
    assert (again.iteration_count, again.training_state.updater) == (2, {})


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow_survives(name, tmp_path):
    sd = CONTROL_FLOW[name]()
    sd.set_loss_variables("out")
    again = reloaded(reloaded(sd, tmp_path), tmp_path)
    assert described(again) == described(sd)
    for feeds in CONTROL_FEEDS:
        np.testing.assert_array_equal(again["out"].eval(feeds), sd["out"].eval(feeds))
        np.testing.assert_equal(again.calculate_gradients(feeds), sd.calculate_gradients(feeds))


def test_a_random_op_without_inputs_stays_in_its_loop(tmp_path):
    sd = SameDiff()

    def step(i, total):
        return [i + 1, total + op(sd, "distribution_uniform", low=0, high=1, shape=(3,))]

    sd.while_loop([0, np.zeros(3, "float32")], lambda i, _: i < 4, step, names=["i", "sum"])
    with pytest.warns(PortabilityWarning, match="without inputs in a loop"):
        again = reloaded(sd, tmp_path)
    np.testing.assert_array_equal(again["sum"].eval(), sd["sum"].eval())


@quietly
@each_sample(lambda op, sample: not sample.rejected)
@pytest.mark.sweep
def test_every_named_op_survives(op, sample, tmp_path):
    sd = SameDiff()
    inputs = [sd.constant(f"in{index}", x) for index, x in enumerate(sample.inputs)]
    [first, *_] = sd._apply(op.name, inputs, sample.arguments, None)
    again = reloaded(sd, tmp_path)
    assert described(again) == described(sd)
    assert again[first.name]._value.producer.op == first._value.producer.op


def test_every_core_op_is_data():
    kinds = {cls for cls in Op.registry.values() if issubclass(cls, Primitive)} - {HostCall}
    samples = [
        x for cls in kinds if "samples" in vars(cls) and cls != Primitive for x in cls.samples()
    ]
    assert len(samples) > 100
    for sample in samples:
        stored = json.dumps(op_json.to_json(sample.op))
        again = op_json.from_json(json.loads(stored))
        assert json.dumps(op_json.to_json(again)) == stored
        assert again == sample.op or hasattr(again, "bodies")


def test_a_renamed_class_or_field_keeps_its_name_in_files(monkeypatch):
    monkeypatch.setitem(op_json.STORED_NAMES, "MaxPoolWithArgmax.window", "kernel")
    pool = MaxPoolWithArgmax(ops.Window((3, 2)))
    stored = op_json.to_json(pool)
    assert (stored["class"], [*stored["fields"]]) == ("MaxPoolWithPositions", ["kernel"])
    assert op_json.read_op(json.loads(json.dumps(stored))) == pool


def test_core_ops_without_a_rule_are_saved_with_one_warning(tmp_path):
    def running_sums(x):
        return ops.tanh(elementwise.Unary("erfinv")(elementwise.erf(CumulativeLogSumExp(0)(x) / 9)))

    sd = with_core_op(lambda x: x)
    out = running_sums(sd["out"]._value).name
    with pytest.warns(
        PortabilityWarning, match="DL4J cannot open .* CumulativeLogSumExp, erfinv"
    ) as caught:
        again = reloaded(sd, tmp_path)
    assert len(caught) == 1
    np.testing.assert_allclose(again.output(X, out)[out], np.tanh(np.logaddexp.accumulate(X) / 9))
    with pytest.raises(UnsupportedError, match="Leave out strict if the file is for dl4py"):
        dl4py.save(sd, tmp_path / "strict.fb", strict=True)
    assert [x.name for x in tmp_path.iterdir()] == ["model.fb"]


def test_a_mode_is_portable(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", [None, 4], "float64")
    sd._add("mode", [x * 2, x], ["out"], lambda *sides: [ops.by_mode(*sides)])
    again = reloaded(sd, tmp_path, strict=True)
    np.testing.assert_array_equal([again.output(X), again.output(X, train=True)], [X, 2 * X])


def test_code_is_refused_and_the_old_file_stays(path):
    before, call = path.read_bytes(), HostCall(max, Type("float32", ()))
    with pytest.raises(UnsupportedError, match=r"'out'.*the function of HostCall, which is code"):
        dl4py.save(with_core_op(lambda x: call(ops.cast(x, "int64"))), path)
    assert path.read_bytes() == before


@quietly
def test_a_network_is_saved_as_its_graph(tmp_path):
    layers = [nn.DenseLayer(n_out=6), nn.BatchNormalization(), nn.OutputLayer(n_out=3)]
    network = nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(4))
    graph, again = network.to_samediff(), reloaded(network, tmp_path)
    np.testing.assert_allclose(again.output(X), network.output(X), 1e-6)
    assert again._graph.updates.keys() == graph._graph.updates.keys() != set()
    assert described(again) == described(graph)
    with pytest.raises(UnsupportedError, match=r"needs a name that ends in \.fb"):
        dl4py.save(again, tmp_path / "model.zip")


def test_a_gradient_that_java_gets_wrong_is_warned_of(tmp_path):
    sd = mlp()
    sd.set_loss_variables(sd["loss"] * 0.5)
    with pytest.warns(PortabilityWarning, match="may get the gradient of log_loss wrong"):
        dl4py.save(sd, tmp_path / "model.fb")
    with pytest.raises(UnsupportedError, match=r"log_loss wrong\n.* only for inference"):
        dl4py.save(sd, tmp_path / "model.fb", strict=True)


def test_op_hashes():
    assert (op_hash("add"), op_hash("conv2d")) == (-5176033361941572836, 7325441780195652299)


@pytest.mark.parametrize("name", java_graphs.CONTROL_FLOW)
def test_javas_control_flow(name):
    sd, (_, reference) = (
        dl4py.load(java_graphs.FIXTURES / f"{name}.fb"),
        java_graphs.CONTROL_FLOW[name],
    )
    for feeds in CONTROL_FEEDS:
        np.testing.assert_allclose(sd["out"].eval(feeds), reference(**feeds))


def test_javas_trained_classifier():
    sd = dl4py.load(java_graphs.FIXTURES / "mlp.fb")
    assert (sd.training_config.updater, sd.training_config.l2) == (train.Adam(0.05), 0.01)
    assert (sd.iteration_count, sd.loss_variables, sd["one"].kind) == (2, ["loss"], "constant")
    given = parameters(sd)
    assert sd.training_state.updater.keys() == given.keys()
    scores = np.exp(np.maximum(X @ given["w"] + 0.25, 0) @ given["head"] + given["head_bias"])
    np.testing.assert_allclose(sd["out"].eval({"x": X}), scores / scores.sum(1, keepdims=True))


@pytest.mark.parametrize("hint", [[7, 4], [-1, 9], [4], []], ids=str)
def test_javas_shapes_are_hints(path, hint, tmp_path):
    def as_from_java(graph):
        graph["dl4py"], graph["variables"][0]["shape"] = None, hint

    expected = dl4py.load(path)["out"].eval({"x": X})
    sd = dl4py.load(edited(path, as_from_java))
    for model in sd, reloaded(sd, tmp_path):
        np.testing.assert_array_equal(model["out"].eval({"x": X}), expected)


def test_nodes_may_come_in_any_order(path):
    expected = dl4py.load(path)["out"].eval({"x": X})
    sd = dl4py.load(
        edited(path, lambda graph: [graph[x].reverse() for x in ("nodes", "variables")])
    )
    np.testing.assert_array_equal(sd["out"].eval({"x": X}), expected)


def test_all_unknown_ops_are_listed(path):
    def rename(graph):
        for node in graph["nodes"]:
            node["opName"] = node["opName"].replace("matmul", "magic")
            node["opNum"] += 900 * (node["opName"] == "tanh")

    listed = r"magic \(2×, as in node 'matmul'\), tanh \(TRANSFORM_STRICT 929\) \(1×"
    with pytest.raises(UnsupportedError, match=listed):
        dl4py.load(edited(path, rename))


def _set_extras(**changes):
    return lambda graph: graph.update(dl4py=json.dumps(json.loads(graph["dl4py"]) | changes))


def _feed_back(graph):
    graph["nodes"][0]["inputPaired"][0] = graph["nodes"][2]["inputPaired"][0]


def _foreign(name):
    return _set_extras(originals={"tanh": {"op": {"class": name, "fields": {}}, "inputs": []}})


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (_set_extras(version=3, novelty=1), UnsupportedError, "format version 3.*Upgrade"),
        (_foreign("os.system"), UnsupportedError, "not supported: os.system"),
        (_feed_back, FormatError, r"\['matmul', 'add'\] form a cycle"),
        (lambda x: x["variables"].pop(1), FormatError, r"node 'matmul'.*the id \(2, 0\)"),
        (lambda x: x["nodes"].pop(0), FormatError, "node 'add' takes 'matmul', which nothing"),
        (lambda x: x["variables"][1].update(ndarray=None), FormatError, "'w': expected an array"),
        (
            lambda x: x["updaterState"][0].update(keys=["M", "G"]),
            FormatError,
            "updater state: expected",
        ),
        (lambda x: x.update(trainingConfig="{"), FormatError, "the training configuration"),
        (lambda x: x.update(lossVariables=["gone"]), FormatError, "no variable 'gone'"),
        (lambda x: x.update(nodes=None), FormatError, "expected a SameDiff graph"),
    ],
)
def test_wrong_files_are_explained(path, edit, error, message):
    with pytest.raises(error, match=message):
        dl4py.load(edited(path, edit))


def test_cut_files(path):
    data = path.read_bytes()
    for size in range(0, len(data) - 8, 97):
        path.write_bytes(data[:size])
        with pytest.raises(FormatError):
            dl4py.load(path)


@pytest.mark.parametrize("name", ["ours", "mlp", "branch_in_loop"])
def test_damage_gives_our_errors_only(name, path):
    if name == "ours":
        dl4py.save(CONTROL_FLOW["loop in loop"](), path)
    data = (path if name == "ours" else java_graphs.FIXTURES / f"{name}.fb").read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = np.frombuffer(data, "uint8").copy()
        damaged[rng.integers(len(data), size=2)] = rng.choice([0, 1, 2, 5, 48, 127, 255], 2)
        path.write_bytes(damaged.tobytes())
        try:
            with warnings.catch_warnings(action="ignore"):
                dl4py.load(path)
        except (FormatError, UnsupportedError):
            refused += 1
    assert refused > 50


def test_a_long_chain_takes_linear_time(tmp_path):
    def seconds(length):
        sd = SameDiff()
        x = sd.placeholder("x", [2])
        for _ in range(length):
            x = -x
        start = time.process_time()
        assert reloaded(sd, tmp_path).outputs == [x.name]
        return time.process_time() - start

    assert seconds(4000) < 24 * seconds(500)


@pytest.mark.parametrize(("build", "warning"), JAVA_LIMITS)
def test_what_java_computes_otherwise_is_warned_of(build, warning, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        dl4py.save(limit_graph(build), tmp_path / "graph.fb")
    assert [warning in str(x.message) for x in caught] == [True] * bool(warning)


def test_a_distance_of_all_pairs_is_refused(tmp_path):
    def make_complex(graph):
        graph["nodes"][0]["properties"].append({"name": "isComplex", "b": [True]})
        graph["dl4py"] = None

    sd = limit_graph(lambda sd, x, k: sd.math.euclidean_distance(x, x, 1))
    dl4py.save(sd, path := tmp_path / "graph.fb")
    with pytest.raises(UnsupportedError, match="euclidean of all pairs"):
        dl4py.load(edited(path, make_complex))
