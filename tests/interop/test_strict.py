"""DL4J bears out both the refusals of `strict` and the files that it lets through."""

import numpy as np
from support.cases import each_variant
from support.dl4j_faults import each_example
from support.jvm import JavaError

import dl4py

STEPS = 3


def trains_alike(variant, jvm, path, dtype="float64"):
    ours = variant.network(dtype)
    data = variant.data(ours)
    dl4py.save(ours, path)
    try:
        theirs = jvm.load(path)
        expected = theirs.fit(data, STEPS)
    except JavaError:
        return False
    scores = ours.fit([data] * STEPS, progress=False).scores
    return (
        len(scores) == len(expected)
        and np.allclose(scores, expected, rtol=1e-5)
        and np.allclose(ours.params(), theirs.params(), rtol=1e-4, atol=1e-6)
    )


@each_example
def test_dl4j_trains_alike_just_where_strict_accepts(example, jvm, tmp_path):
    alike = trains_alike(example.variant, jvm, tmp_path / "model.zip", example.dtype)
    assert alike == (example.fault is None)


@each_variant(lambda variant: variant.difference("training") and not variant.masked)
def test_a_case_that_is_said_to_train_otherwise_does(variant, jvm, tmp_path):
    assert not trains_alike(variant, jvm, tmp_path / "model.zip")
