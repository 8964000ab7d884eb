"""The samples of ND4J's named ops, as test parameters."""

import numpy as np
import pytest

from dl4py import nd4j
from dl4py.library.table import OPS

# Without those that tests register as users would.
RECORDS = [
    op for op in dict.fromkeys(OPS.values()) if op.rule.__module__.startswith("dl4py.library")
]
CASES = [(op, number, sample) for op in RECORDS for number, sample in enumerate(op.samples)]
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def each_sample(condition=lambda op, sample: True):
    """Ids are "family-name-number", for `pytest -k`."""
    chosen = [
        pytest.param(op, sample, id=f"{family(op)}-{op.name}-{number}")
        for op, number, sample in CASES
        if condition(op, sample)
    ]
    return pytest.mark.parametrize(("op", "sample"), chosen)


def family(op):
    return getattr(op, "forward", op).rule.__module__.rpartition(".")[2]


def positional(op, sample):
    return op.schema.encode(op.schema.complete(sample.arguments))._asdict()


def execute(op, sample):
    return nd4j.exec_op(op.name, sample.inputs, **positional(op, sample), seed=0)


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def assert_same(sample, actual, expected):
    """In number, shapes, types and values."""
    if sample.holds:
        for outputs in actual, expected:
            assert sample.holds(*outputs)
        assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
        return
    if sample.canonical:
        actual, expected = (listed(sample.canonical(*outputs)) for outputs in (actual, expected))
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if tolerance := TOLERANCES.get(ours.dtype.name):
            np.testing.assert_allclose(
                ours.astype(float), theirs.astype(float), tolerance, tolerance
            )
        else:
            np.testing.assert_array_equal(ours, theirs)


def java_outputs(sample, run):
    """Some of ND4J's random ops heed no seed, so a right one now and then fails its test by chance.

    A wrong distribution fails every draw.
    """
    for _ in range(3):
        outputs = run()
        if not sample.holds or sample.holds(*outputs):
            break
    return outputs
