"""The tests that every named op gets from its samples. tests/interop runs them in ND4J too."""

import re
from functools import partial

import numpy as np
import pytest
from support.graphs import central_differences, run
from support.named_ops import RECORDS, assert_same, each_sample, execute, family, listed
from support.strides import Call, check_with_unit_axes

from dl4py import Dl4pyError, ops
from dl4py.graph import Graph, Type
from dl4py.library.backward import BackwardOp
from dl4py.ops.record import distinct
from dl4py.runtime import Executor, Variables, to_numpy


def build(op, sample, typed=None):
    """The outputs and feeds. Inputs that are not floats are constants unless `typed` is given."""
    graph, feeds, inputs = Graph(), {}, []
    for position, array in enumerate(sample.inputs):
        if typed is None and (array.dtype.kind != "f" or position in sample.constant):
            inputs.append(graph.constant(array))
        else:
            feeds[f"x{position}"] = array
            type = Type(array.dtype.name, typed(array) if typed else array.shape)
            inputs.append(graph.placeholder(f"x{position}", type))
    return op.apply(graph, *inputs, **sample.arguments), feeds


def runs(op, sample):
    return not sample.rejected


@pytest.mark.parametrize("op", RECORDS, ids=lambda op: f"{family(op)}-{op.name}")
def test_every_op_has_a_docstring_and_a_sample_that_something_outside_checks(op):
    samples = [sample for sample in op.samples if not sample.rejected]
    assert samples
    assert op.rule.__doc__
    for sample in samples:
        in_nd4j = op.origin == "libnd4j" and not sample.differs
        # A derived op is right if its forward op's gradient is, which differences check.
        assert in_nd4j or sample.reference or sample.holds or isinstance(op, BackwardOp)


@each_sample(lambda op, sample: sample.reference)
def test_values_match_the_reference(op, sample):
    assert_same(sample, execute(op, sample), listed(sample.reference(*sample.inputs)))


@each_sample(runs)
def test_inferred_types_are_the_actual_ones(op, sample):
    outputs, feeds = build(op, sample)
    copies = {name: array.copy() for name, array in feeds.items()}
    actual = run(outputs, copies)
    assert_same(sample, actual, execute(op, sample))
    np.testing.assert_equal(copies, feeds)
    for value, array in zip(outputs, actual, strict=True):
        assert (value.dtype, value.rank) == (array.dtype.name, array.ndim)
        assert value.type.admits(array.shape)
        assert value.type.is_static or op.data_decides_sizes


@each_sample(lambda op, sample: runs(op, sample) and not op.counts_outputs_by_shape)
@pytest.mark.sweep
def test_an_unknown_never_blocks_a_run(op, sample):
    expected = execute(op, sample)
    for typed in (lambda x: (None,) * x.ndim), (lambda x: None):
        outputs, feeds = build(op, sample, typed)
        actual = run(outputs, feeds)
        assert_same(sample, actual, expected)
        for value, array in zip(outputs, actual, strict=True):
            assert value.dtype == array.dtype.name
            assert value.type.admits(array.shape)


def differentiable(op, sample):
    if sample.rejected or op.name.endswith(("_bp", "Bp", "_grad")):
        return []
    floats = (i for i, x in enumerate(sample.inputs) if x.dtype == "float64" and x.size)
    return [f"x{position}" for position in floats if position not in sample.constant]


@each_sample(differentiable)
def test_gradients_match_central_differences(op, sample):
    outputs, feeds = build(op, sample)
    actual = run(outputs, feeds)
    weighted = (
        ops.cast(value, "float64") * distinct(*array.shape)
        for value, array in zip(outputs, actual, strict=True)
    )
    losses = [value.name for value in weighted]
    executor = Executor(outputs[0].graph, Variables())
    gradients = executor.gradients(feeds, losses, differentiable(op, sample)).gradients
    for name in differentiable(op, sample):

        def loss(x, name=name):
            return sum(y.sum().item() for y in executor.run(feeds | {name: x}, losses).values())

        at = np.random.default_rng(0).permutation(feeds[name].size)[:12]
        found = to_numpy(gradients[name]).ravel()[at] if name in gradients else 0 * at
        numeric = central_differences(loss, feeds[name], at=at)
        np.testing.assert_allclose(found, numeric, rtol=1e-5, atol=1e-6, err_msg=name)


@each_sample(differentiable)
@pytest.mark.sweep
def test_gradients_with_unit_axes_and_permuted_views(op, sample):
    varied = [int(name[1:]) for name in differentiable(op, sample)]
    check_with_unit_axes(
        Call(partial(op.apply, **sample.arguments), sample.inputs, varied),
        cuts=0 if sample.arguments.get("full_matrices") else 3,  # a tall one has no gradient
        dtypes=["float64"] if op.takes_context else ["float64", "float32"],  # draws differ by type
    )


@each_sample(lambda op, sample: sample.rejected)
def test_bad_calls_are_rejected(op, sample):
    with pytest.raises(Dl4pyError, match=re.escape(sample.rejected)):
        execute(op, sample)
