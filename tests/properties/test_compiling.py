"""A compiled graph gives the interpreter's outputs and gradients, step after step."""

import copy
import os
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, reject
from support.examples import assert_agree, examples, nudged
from support.op_graphs import Sketch
from support.oracle import needs_kernels
from support.random_graphs import graphs

from dl4py import DataSet
from dl4py.compiler import grouping
from dl4py.errors import ConfigurationError
from dl4py.kernels import machine
from dl4py.runtime import Executor, Variables, arenas, to_numpy
from dl4py.train import Nesterovs, TrainingConfig

pytestmark = needs_kernels

QUICK = 12
SEEDS = int(os.environ.get("DL4PY_EXAMPLES", 300))


@pytest.fixture(autouse=True)
def poisoned_arenas(monkeypatch):
    """Whatever is read before it is written is NaN."""
    take = arenas.take

    def poisoned(size):
        arena = take(size)
        arena.bytes[:size] = 0xFF
        return arena

    monkeypatch.setattr(arenas, "take", poisoned)


def stored(weights):
    variables = Variables()
    for name, value in weights.items():
        variables.assign(name, value, "float32")
    return variables


def results(executor, sketch, feeds):
    found = executor.gradients(feeds, sketch.losses, sketch.watched, sketch.outputs)
    kinds = {
        "output": executor.run(feeds, sketch.outputs),
        "output in training": found.outputs,
        "gradient for": found.gradients,
    }
    return {f"{kind} {key}": to_numpy(x).copy() for kind in kinds for key, x in kinds[kind].items()}


def check_step(executor, sketch):
    weights = {name: to_numpy(x).copy() for name, x in executor.variables.items()}
    floats = {name: x for name, x in sketch.feeds.items() if x.dtype == "float32"}

    def plain(sign=0):
        reference = Executor(sketch.graph, stored(nudged(weights, sign)), optimize=False)
        return results(reference, sketch, sketch.feeds | nudged(floats, sign))

    found, expected = results(executor, sketch, sketch.feeds), plain()
    np.testing.assert_equal({name: to_numpy(x) for name, x in executor.variables.items()}, weights)
    assert_agree(found, expected, lambda: map(plain, (1, -1, 3, -3)), floor=2e-5)
    return found


def check(seed, monkeypatch):
    """The second step reuses the programs, after the frozen weights have changed too."""
    if seed % 3 == 0:
        monkeypatch.setattr(grouping, "LEAST_FUSED", 1)
    print(sketch := Sketch(seed))
    executor = Executor(sketch.graph, stored(sketch.weights))
    found = check_step(executor, sketch)
    for name, x in executor.variables.items():
        step = np.tanh(found.get(f"gradient for {name}", np.float32(1))) / 16
        x -= torch.as_tensor(step)
    check_step(executor, sketch)


@pytest.mark.parametrize(
    "seed",
    [*range(QUICK), *(pytest.param(n, marks=pytest.mark.sweep) for n in range(QUICK, SEEDS))],
)
def test_random_graphs(seed, monkeypatch):
    check(seed, monkeypatch)


@pytest.mark.sweep
@examples(40)
@given(graphs())
def test_weights_after_updater_steps(example):
    """A variable without a gradient stays as it is: momentum and decay would show zeros."""

    def trained(is_compiled, sign=0):
        sd = copy.deepcopy(example.model)
        sd.training_config = TrainingConfig(updater=Nesterovs(0.01), features=["in"], l2=0.1)
        data = DataSet(nudged(example.data.features, sign), {})
        with mock.patch.object(machine, "is_supported", return_value=is_compiled):
            sd.fit([data] * 3, progress=False)
        return {name: to_numpy(x) for name, x in sd._variables.items()}

    try:
        expected = trained(False)
    except ConfigurationError:  # no variable reaches a loss, or one only through a comparison
        reject()
    assert_agree(trained(True), expected, lambda: [trained(False, sign) for sign in (1, -1)])
