"""Every named op, saved by dl4py and run by SameDiff: nothing is silently wrong or unreadable."""

import warnings
from contextlib import suppress

import numpy as np
import pytest
from support.flat_graphs import normal, op
from support.jvm import JavaError
from support.named_ops import RECORDS, assert_same, family, java_outputs

import dl4py
from dl4py.formats.flatbuffers.java_limits import ignores_incoming_gradient
from dl4py.train import Sgd, TrainingConfig


def graph_of(record, sample):
    """The graph, its outputs' names, and the variables that its loss has a gradient for."""
    sd, varied = dl4py.SameDiff(), []
    for position, x in enumerate(sample.inputs):
        varies = x.dtype == "float64" and x.size and position not in sample.constant
        (sd.var if varies else sd.constant)(f"in{position}", x)
        varied += [f"in{position}"] * bool(varies)
    outputs = sd._apply(record.name, [*sd.variables.values()], sample.arguments, None)
    return sd, [x.rename(f"out{index}").name for index, x in enumerate(outputs)], varied


def saved(sd, path):
    """Whether it is meant for Java."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dl4py.save(sd, path)
    return not caught


def usable(record):
    return [sample for sample in record.samples if not sample.rejected and not sample.differs]


def has_one_gradient(record, sample):
    is_tie = record.name in ("maximum", "minimum") and np.equal(*sample.inputs).any()
    return not (is_tie or record.takes_context or hasattr(record, "forward"))


def check_gradients(jvm, sd, results, varied, path):
    """Java may refuse to differentiate, but not give other numbers."""
    is_loss = ignores_incoming_gradient(sd["out0"]._value.producer.op)
    terms = [
        name if is_loss else op(sd, "reduce_sum", sd[name] * normal(*x.shape))
        for name, x in results.items()
        if x.dtype == "float64" and x.size
    ]
    sd.set_loss_variables(*terms)
    sd.training_config = TrainingConfig(updater=Sgd(), features=[])
    if not terms or not varied or not saved(sd, path):
        return
    theirs = {}
    with suppress(JavaError):
        theirs = jvm.run_graph(path, {}, varied, True)
    ours = theirs and sd.calculate_gradients({}, varied)
    for name, gradient in theirs.items():
        np.testing.assert_allclose(gradient.ravel(), ours[name].ravel(), 1e-4, 1e-5)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: f"{family(record)}-{record.name}")
def test_java_runs_what_is_saved_without_a_warning(jvm, record, tmp_path):
    path = tmp_path / "op.fb"
    for sample in usable(record):
        sd, names, varied = graph_of(record, sample)
        if saved(sd, path):
            ours = sd.output({}, names)
            theirs = java_outputs(sample, lambda x=names: [*map(jvm.run_graph(path, {}, x).get, x)])
            assert_same(sample, [*map(ours.get, names)], theirs)
            if has_one_gradient(record, sample):
                check_gradients(jvm, sd, ours, varied, path)
