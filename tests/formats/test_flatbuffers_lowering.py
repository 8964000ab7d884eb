"""Core ops as ND4J's named ops. tests/interop/test_lowering.py runs the same files in Java."""

import numpy as np
import pytest
from support.core_samples import CORE_OPS, RECORDS, model_of, saved_for_java

import dl4py
from dl4py import nn
from dl4py.formats.flatbuffers import tables
from dl4py.formats.flatbuffers.lowering.arithmetic import FUNCTIONS
from dl4py.formats.flatbuffers.lowering.table import REFUSED, RULES
from dl4py.library.table import Named
from dl4py.ops import elementwise
from dl4py.ops.randomness import Random
from dl4py.ops.record import Composite
from dl4py.train import Adam

quietly = pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")
X = np.random.default_rng(0).normal(size=(5, 2, 7, 6)).astype("float32")
Y = np.eye(3, dtype="float32")[[0, 2, 1, 1, 0]]


def without_our_field(path):
    """The model as Java reads it."""
    stored = tables.decode(path.read_bytes())
    (bare := path.with_name("bare.fb")).write_bytes(tables.encode(stored | {"dl4py": None}))
    return dl4py.load(bare)


def network():
    layers = [
        nn.ConvolutionLayer(n_out=4, kernel_size=(3, 2), activation="relu"),
        nn.BatchNormalization(),
        nn.SubsamplingLayer(kernel_size=(2, 2)),
        nn.DenseLayer(n_out=6, dropout=nn.Dropout(keep=0.8)),
        nn.OutputLayer(n_out=3),
    ]
    input_type = nn.InputType.convolutional(7, 6, 2)
    return nn.MultiLayerNetwork(layers, input_type=input_type, updater=Adam(0.01))


def test_every_core_op_has_a_rule_or_a_reason_to_have_none():
    functions = {*elementwise._UNARY, *elementwise._BINARY} - FUNCTIONS.keys()
    others = {op.__name__ for op in CORE_OPS if op not in RULES and not issubclass(op, Composite)}
    assert functions | others == set(" ".join(REFUSED.values()).split())


@pytest.mark.parametrize("record", [x for x in RECORDS if x in RULES and x is not Random])
def test_the_named_ops_compute_what_the_core_op_does(record, tmp_path):
    portable = 0
    for sample in (x for x in record.samples() if not x.rejected):
        if getattr(sample.op, "activation", elementwise.tanh).__class__ is not elementwise.Unary:
            continue  # code, which no file holds
        sd, feeds, names = model_of(sample, free_batch=True)
        if saved_for_java(sd, tmp_path / "op.fb"):
            portable += 1
            found = without_our_field(tmp_path / "op.fb").output(feeds, names)
            for name, expected in sd.output(feeds, names).items():
                np.testing.assert_allclose(found[name], expected, 1e-6, 1e-7, strict=True)
    assert portable


@quietly
def test_java_sees_every_name_the_same_weights_and_a_free_batch(tmp_path):
    graph = network().to_samediff()
    dl4py.save(graph, tmp_path / "model.fb")
    bare = without_our_field(tmp_path / "model.fb")
    assert all(isinstance(x.op, Named) for x in bare._graph.nodes if x.inputs)
    tensors = {name for name, x in graph._graph.values.items() if x.type.is_tensor}
    assert tensors <= bare._graph.values.keys()
    assert set(bare._trainable()) == set(graph._trainable())
    for x in X, X[:1]:
        [found] = bare.output({graph.inputs[0]: x}, graph.outputs).values()
        np.testing.assert_allclose(found, graph.output(x), 1e-5)


@quietly
def test_training_resumes_bit_for_bit(tmp_path):
    graph = network().to_samediff()
    graph.fit([(X, Y)])
    dl4py.save(graph, tmp_path / "model.fb")
    again = dl4py.load(tmp_path / "model.fb")
    assert again.fit([(X, Y)] * 3).scores == graph.fit([(X, Y)] * 3).scores
    np.testing.assert_array_equal(again.output(X), graph.output(X))


@quietly
@pytest.mark.parametrize("activation", ["hardsigmoid", "elu", nn.ActivationLReLU(0.3)])
def test_an_lstms_activation_is_saved_and_its_length_stays_free(activation, tmp_path):
    layers = [nn.LSTM(n_out=4, activation=activation), nn.RnnOutputLayer(n_out=3)]
    model = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(7))
    dl4py.save(model, path := tmp_path / "model.fb", strict=True)
    again, bare = dl4py.load(path), without_our_field(path)
    for x in X[:, 0], X[:1, 0, :, :1]:
        np.testing.assert_allclose(again.output(x), model.output(x), 1e-6)
        [found] = bare.output({again.inputs[0]: x}, again.outputs).values()
        np.testing.assert_allclose(found, model.output(x), 1e-5)
