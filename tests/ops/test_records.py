"""The tests that every op gets from the samples in its record."""

import importlib
import pickle
import pkgutil
import re

import numpy as np
import pytest
import scipy
import torch
from support.graphs import central_differences, run
from support.strides import Call, check_with_unit_axes

import dl4py.ops
from dl4py.errors import ShapeError
from dl4py.graph import Graph, Op, Type
from dl4py.ops.control import ControlFlow
from dl4py.ops.elementwise import Elementwise
from dl4py.ops.normalization import BatchNormTraining
from dl4py.ops.passthrough import LoosenShape
from dl4py.ops.randomness import Random
from dl4py.ops.record import Composite, Primitive, distinct
from dl4py.runtime import Executor, Variables, to_numpy

for module in pkgutil.iter_modules(dl4py.ops.__path__):
    importlib.import_module(f"dl4py.ops.{module.name}")

RECORDS = [
    op
    for op in Op.registry.values()
    if issubclass(op, Primitive)
    and op not in (Primitive, Composite, ControlFlow, Elementwise)
    and op.__module__.startswith("dl4py")
]
SAMPLES = [sample for record in RECORDS for sample in record.samples()]


def each(condition):
    chosen = [sample for sample in SAMPLES if condition(sample)]
    return pytest.mark.parametrize("sample", chosen, ids=lambda sample: sample.op.label)


def is_deterministic(sample):
    return not sample.rejected and not isinstance(sample.op, Random)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def build(sample, typed=None, apply=None):
    """The sample's outputs and feeds. Integer inputs are constants unless `typed` is given."""
    graph, feeds, inputs = Graph(), {}, []
    for position, array in enumerate(sample.inputs):
        if array is None or (typed is None and array.dtype.kind == "i"):
            inputs.append(None if array is None else graph.constant(array))
        else:
            feeds[f"x{position}"] = array
            type = Type(array.dtype.name, typed(position, array) if typed else array.shape)
            inputs.append(graph.placeholder(f"x{position}", type))
    if isinstance(sample.op, Random):
        inputs.insert(0, graph.random_state())
    return as_tuple((apply or sample.op.outputs)(*inputs)), feeds


def assert_reference(sample, actual):
    for found, expected in zip(actual, as_tuple(sample.op.reference(*sample.inputs)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.__name__)
def test_every_op_has_a_sample(record):
    assert any(type(sample.op) is record and not sample.rejected for sample in record.samples())


@each(is_deterministic)
@pytest.mark.parametrize("optimize", [True, False])
def test_values_match_the_reference(sample, optimize):
    assert_reference(sample, run(*build(sample), optimize=optimize))


@each(lambda sample: not sample.rejected)
def test_inferred_types_are_the_actual_ones(sample):
    outputs, feeds = build(sample)
    for value, actual in zip(outputs, run(outputs, feeds, optimize=False), strict=True):
        assert (value.dtype, value.rank) == (actual.dtype.name, actual.ndim)
        assert value.type.admits(actual.shape)
        assert value.type.is_static or sample.op.data_decides_sizes
        assert value.type.values in (None, tuple(actual.ravel().tolist()))


@each(is_deterministic)
@pytest.mark.parametrize(
    "typed",
    [
        lambda position, x: tuple(f"n{position}_{axis}" for axis in range(x.ndim)),
        lambda position, x: (None,) * x.ndim,
        lambda position, x: None,
    ],
    ids=["symbols", "unknown sizes", "unknown rank"],
)
def test_an_unknown_never_blocks_a_run(sample, typed):
    outputs, feeds = build(sample, typed)
    actual = run(outputs, feeds)
    assert_reference(sample, actual)
    for value, array in zip(outputs, actual, strict=True):
        assert value.dtype == array.dtype.name
        assert value.type.admits(array.shape)


@each(lambda sample: is_deterministic(sample) and isinstance(sample.op, Composite))
def test_decompositions_match_the_reference(sample):
    assert_reference(sample, run(*build(sample, apply=sample.op.decompose)))


def differentiable_inputs(sample):
    floats = (i for i, x in enumerate(sample.inputs) if x is not None and x.dtype == "float64")
    return [f"x{position}" for position in floats if position not in sample.constant]


@each(lambda s: is_deterministic(s) and s.op.has_true_gradient and differentiable_inputs(s))
def test_gradients_match_central_differences(sample):
    outputs, feeds = build(sample)
    names = differentiable_inputs(sample)
    # The first output carries the gradient; the others of batch norm are detached on purpose.
    output = dl4py.ops.cast(outputs[0] if sample.op.label != "While" else outputs[1], "float64")
    loss = dl4py.ops.reduce("sum", output * distinct(*output.shape)).name
    executor = Executor(output.graph, Variables())
    gradients = executor.gradients(feeds, loss, names).gradients
    for name in names:
        x = feeds[name]
        at = np.random.default_rng(0).permutation(x.size)[:24]
        numeric = central_differences(
            lambda x, name=name: executor.run(feeds | {name: x}, [loss])[loss].item(), x, at=at
        )
        found = to_numpy(gradients.get(name, torch.zeros(x.shape))).ravel()[at]
        np.testing.assert_allclose(found, numeric, rtol=1e-5, atol=1e-6, err_msg=name)


def has_gradient(sample):
    is_refused = sample.op.label in ("Backward", "eig")
    return is_deterministic(sample) and differentiable_inputs(sample) and not is_refused


@each(has_gradient)
@pytest.mark.parametrize("cuts", [1, pytest.param(None, marks=pytest.mark.sweep, id="all")])
def test_gradients_with_unit_axes_and_permuted_views(sample, cuts):
    attached = 1 if isinstance(sample.op, BatchNormTraining) else None
    varied = [int(name[1:]) for name in differentiable_inputs(sample)]
    check_with_unit_axes(
        Call(lambda _, *inputs: sample.op.outputs(*inputs)[:attached], sample.inputs, varied),
        cuts=0 if isinstance(sample.op, ControlFlow | LoosenShape) else cuts,  # these hold shapes
        dtypes=["float64"] if isinstance(sample.op, ControlFlow) else ["float64", "float32"],
        is_derivative=sample.op.has_true_gradient,
    )


@each(is_deterministic)
def test_inputs_are_not_written_to_and_graphs_pickle(sample):
    outputs, feeds = build(sample)
    copies = {name: array.copy() for name, array in feeds.items()}
    graph = pickle.loads(pickle.dumps(outputs[0].graph))
    assert_reference(sample, run([graph[value.name] for value in outputs], copies))
    np.testing.assert_equal(copies, feeds)


@each(lambda sample: sample.rejected)
def test_bad_inputs_are_rejected_when_the_graph_is_built(sample):
    with pytest.raises(ShapeError, match=re.escape(sample.rejected)):
        build(sample)


@each(lambda sample: isinstance(sample.op, Random))
def test_random_ops_follow_their_distribution(sample):
    [drawn] = run(*build(sample))
    distribution = sample.op.reference(*sample.inputs)
    # Kolmogorov's test, at the steps, so that it holds for discrete distributions too.
    values, counts = np.unique(drawn, return_counts=True)
    distance = np.abs(counts.cumsum() / drawn.size - distribution.cdf(values)).max()
    assert scipy.stats.kstwo(drawn.size).sf(distance) > 0.01


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@each(is_deterministic)
def test_values_match_the_reference_on_cuda(sample):
    outputs, feeds = build(sample)
    names = [value.name for value in outputs]
    results = Executor(outputs[0].graph, Variables("cuda")).run(feeds, names)
    assert_reference(sample, [to_numpy(results[name]) for name in names])
