"""CUDA graphs. Without a GPU, a list of PyTorch's calls stands in for the driver's recording."""

import numpy as np
import pytest
import torch
from support.core_samples import RECORDS
from support.graphs import placeholder
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dl4py
from dl4py import nn, ops, zoo
from dl4py.compiler.simplify.planner import plan
from dl4py.graph import Graph, Trait, Type
from dl4py.kernels import machine
from dl4py.ops.elementwise import Binary
from dl4py.ops.shape import Reshape
from dl4py.runtime import Executor, OpListener, Variables, replay
from dl4py.train import Adam, ExponentialSchedule

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(62, 2, 9, 7)).astype("float32"), RNG.integers(3, size=62)
ON_HOST = {"_local_scalar_dense", "is_nonzero", "nonzero", "equal", "lift_fresh"}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Recorder(TorchDispatchMode):
    """It listens below autograd, and repeats each kernel on the same tensors."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, kernel, _, args=(), kwargs=None):
        assert kernel.overloadpacket.__name__ not in ON_HOST
        results = kernel(*args, **kwargs or {})
        if not kernel.is_view and "empty" not in kernel.overloadpacket.__name__:
            self.calls.append((kernel, args, kwargs or {}, results))
        return results

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for kernel, args, kwargs, results in self.calls:
            for old, new in zip(*map(tree_leaves, (results, kernel(*args, **kwargs))), strict=True):
                if old is not None:
                    old.copy_(new)


@pytest.fixture
def recorders(monkeypatch):
    """Plans and records as for a GPU."""

    def record(compute, device):
        with Recorder() as recorder:
            results = compute()
        made.append(recorder)
        return recorder.replay, results

    made = []
    monkeypatch.setattr(machine, "is_supported", lambda: False)
    monkeypatch.setattr("dl4py.compiler.precision.CPU", None)
    monkeypatch.setattr(replay, "replays_on", lambda device: True)
    monkeypatch.setattr(replay, "record", record)
    return made


def cnn(dropout=None, **options):
    layers = [
        nn.ConvolutionLayer(n_out=5, kernel_size=3, activation="identity", has_bias=False),
        nn.BatchNormalization(),
        nn.ActivationLayer(activation="swish"),
        nn.SubsamplingLayer(kernel_size=2),
        nn.OutputLayer(n_out=3, dropout=dropout or nn.Dropout(keep=0.6)),
    ]
    pictures = nn.InputType.convolutional(9, 7, 2)
    return nn.MultiLayerNetwork(layers, input_type=pictures, updater=Adam(0.01), **options)


def train_and_run(network):
    """Each epoch has 15 batches of 4 and one of 2. Then a parameter changes under a recording."""
    scores = network.fit(X, Y, epochs=2, batch_size=4, progress=False).scores
    outputs = [network.output(X[i : i + 3]) for i in range(12)]
    network.set_param("1_beta", network.param_table()["1_beta"] + 1)
    return scores, network.params(), [*outputs, network.output(X[:3])]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_replays_see_new_feeds_masks_and_weights(recorders, monkeypatch, precision):
    found = train_and_run(cnn(precision=precision))
    assert [recorder.replays for recorder in recorders] == [5, 5, 3]
    monkeypatch.setattr(replay, "replays_on", lambda device: False)
    np.testing.assert_equal(found, train_and_run(cnn(precision=precision)))


def test_results_are_copies_and_a_variable_that_moves_is_followed(recorders):
    graph, variables = Graph(), Variables()
    variables.assign("w", [1, 2, 3], "float64")
    ops.named(placeholder(graph, "x", 3) * graph.variable("w", Type("float64", (3,))), "y")
    executor = Executor(graph, variables)
    results = [executor.run({"x": np.full(3, n)}, ["y"])["y"] for n in range(13)]
    np.testing.assert_array_equal(np.stack(results), np.outer(range(13), [1, 2, 3]))
    assert recorders[0].replays == 3
    variables.rearrange("w", lambda _: torch.tensor([4, 5, 6]).double())
    assert executor.run({"x": np.ones(3)}, ["y"])["y"].tolist() == [4, 5, 6]


def test_a_failed_recording_warns_and_changes_no_number(recorders, monkeypatch):
    def fail(compute, device):
        raise RuntimeError("operation not permitted when stream is capturing")

    expected = train_and_run(cnn())
    monkeypatch.setattr(replay, "record", fail)
    with pytest.warns(UserWarning, match="runs op by op: operation not permitted"):
        np.testing.assert_equal(train_and_run(cnn()), expected)


def test_a_schedule_or_a_listener_prevents_recording(recorders):
    train_and_run(cnn(nn.Dropout(keep=ExponentialSchedule(0.9, 0.99))))
    assert len(recorders) == 1  # inference has no dropout
    watched = cnn()
    watched.add_listeners(OpListener())
    train_and_run(watched)
    assert len(recorders) == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: Reshape()(x, n),
        lambda x, n: ops.gather(x, n, axis=0),
        lambda x, n: Binary("floor_div")(n, n),
        lambda x, n: ops.reduce("prod", x),
        lambda x, n: ops.if_else(ops.less(ops.reduce("sum", x), 0), lambda: [x], lambda: [-x])[0],
    ],
    ids=["computed shape", "indices", "integer division", "product", "branch"],
)
def test_plans_with_work_on_the_host_are_not_recorded(build):
    graph = Graph()
    x, n = placeholder(graph, "x", 2, 3), placeholder(graph, "n", 2, dtype="int64")
    feeds = {"x": x.type, "n": n.type}
    assert replay.suits(plan(graph, feeds, [ops.tanh(x).name], training=False))
    assert not replay.suits(plan(graph, feeds, [build(x, n).name], training=False))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "sample",
    [
        x
        for op in RECORDS
        for x in op.samples()
        if Trait.CAPTURABLE in x.op.traits and not x.rejected
    ],
    ids=lambda sample: sample.op.label,
)
def test_no_op_that_may_be_recorded_reads_a_tensor(sample):
    graph, inputs, tensors = Graph(), [], []
    for position, x in enumerate(sample.inputs):
        if x is None or position in sample.op.integer_inputs:
            inputs.append(x if x is None else graph.constant(x))
            tensors.append(x if x is None else x.tolist())
        else:
            inputs.append(graph.placeholder(str(position), Type(x.dtype.name, x.shape)))
            tensors.append(torch.tensor(x, device="meta", requires_grad=x.dtype.kind == "f"))
    [node] = {value.producer for value in sample.op.outputs(*inputs)}
    if not replay._can_record(node):
        assert not all(x.type.is_float for x in inputs if x)
        return
    if isinstance(sample.op, ops.BatchNormTraining):  # the meta kernel cannot take a single row
        tensors[0] = torch.cat([tensors[0]] * 2)
    with Recorder():  # and the meta device has no elements to read
        [y, *_] = tree_leaves(sample.op.run(*tensors))
        if y.requires_grad:
            y.sum().backward()
    assert y.is_meta


@pytest.mark.sweep
@pytest.mark.parametrize("make", [zoo.EfficientNetB0, zoo.LeNet])
def test_the_zoos_training_steps_can_be_recorded(make):
    network = make(num_classes=3)
    graph, rules = network._assembly.graph, list(network._trainer.rules)
    names = network.inputs[0], f"{network.outputs[0]}/labels"
    feeds = {x: Type("float32", (2, *(n or 64 for n in graph[x].shape[1:]))) for x in names}
    results = ["/score", *rules, *(x.name for x in graph.updates.values())]
    step = plan(graph, feeds, results, training=True, watched=rules)
    assert replay.suits(step)


@needs_cuda
@pytest.mark.filterwarnings("error:a CUDA graph")
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 3e-2)])
def test_cuda_graphs_change_no_number(precision, tolerance):
    found = train_and_run(cnn(device="cuda", precision=precision))
    dl4py.configure(cuda_graphs=False)
    try:
        expected = train_and_run(cnn(device="cuda", precision=precision))
    finally:
        dl4py.configure(cuda_graphs=True)
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=tolerance)
