"""An optimised plan gives the plain plan's outputs, gradients and running statistics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.examples import assert_agree, examples, nudged
from support.random_graphs import graphs
from support.random_networks import image_networks, sequence_networks

from dl4py.nn.assembly import SCORE
from dl4py.runtime import Executor, Variables, to_numpy


def stored(weights):
    variables = Variables()
    for name, value in weights.items():
        variables.assign(name, value, value.dtype.name)
    return variables


def results(executor, feeds, outputs, losses, wanted, step):
    """The results of inference and training, and apart from those the gradients."""
    found = executor.gradients(feeds, losses, wanted, outputs, seed=1, step=step)
    kinds = {
        "output": executor.run(feeds, outputs),
        "output in training": found.outputs,
        "score": {"": found.loss},
        "update": found.updates,
    }
    values = {f"{kind} {key}": x for kind, table in kinds.items() for key, x in table.items()}
    gradients = {f"gradient for {name}": x for name, x in found.gradients.items()}
    return [{name: to_numpy(x) for name, x in table.items()} for table in (values, gradients)]


def check_step(executor, weights, feeds, *call):
    def plain(sign=0):
        reference = Executor(executor.graph, stored(nudged(weights, sign)), optimize=False)
        return results(reference, feeds | nudged({"in": feeds["in"]}, sign), *call)

    before = {name: np.copy(x) for name, x in feeds.items()}
    (values, gradients), (plain_values, plain_gradients) = results(executor, feeds, *call), plain()
    np.testing.assert_equal(feeds, before)
    np.testing.assert_equal({name: to_numpy(x) for name, x in executor.variables.items()}, weights)
    assert_agree(values, plain_values, lambda: [plain(1)[0], plain(-1)[0]])
    # A gradient that cancels, as a bias's before a batch norm does, is the others' rounding error.
    floor = 1e-5 * max((np.abs(x).max() for x in plain_gradients.values()), default=0) + 1e-6
    assert_agree(gradients, plain_gradients, lambda: [plain(1)[1], plain(-1)[1]], floor)


def check_plans(graph, variables, feeds, *call):
    """The second step reuses the plans, so nothing of the first's data or weights may linger."""
    weights = {name: to_numpy(x) for name, x in variables.items()}
    executor = Executor(graph, stored(weights))
    check_step(executor, weights, feeds, *call, 0)
    weights = {name: np.asarray(x * np.float32(0.875)) for name, x in weights.items()}
    for name, value in weights.items():
        executor.variables.assign(name, value, "float32")
    check_step(executor, weights, feeds | {"in": np.flip(feeds["in"]).copy()}, *call, 1)


def check_network(example, choices):
    net, runner = example.model, example.model._runner
    executor, feeds = runner._prepare(runner.labelled(example.data))
    # Fine-tuning leaves the first layers alone, and a value that is asked for cannot be fused away.
    learning = ["in", *net._trainer.rules]
    first = choices.draw(st.sampled_from([1, 1, 0, len(learning) // 2]), label="first learner")
    inner = choices.draw(st.lists(st.sampled_from(list(net.layers)), max_size=1), label="inner")
    outputs = list(dict.fromkeys([*net.outputs, *inner]))
    check_plans(executor.graph, net._variables, feeds, outputs, [SCORE], learning[first:])


@pytest.mark.sweep
@examples(60)
@given(image_networks(), st.data())
def test_image_networks(example, choices):
    check_network(example, choices)


@pytest.mark.sweep
@examples(20)
@given(sequence_networks(), st.data())
def test_sequence_networks(example, choices):
    check_network(example, choices)


@pytest.mark.sweep
@examples(80)
@given(graphs())
def test_graphs(example):
    sd = example.model
    wanted = ["in", *(name for name, x in sd.variables.items() if x.kind == "variable")]
    feeds = dict(example.data.features)
    check_plans(sd._graph, sd._variables, feeds, sd.outputs, sd.loss_variables, wanted)
