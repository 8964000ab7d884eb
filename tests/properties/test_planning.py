"""An optimised plan gives the plain plan's outputs, gradients and running statistics."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.examples import NUDGE, assert_agree, examples, nudged
from support.random_graphs import graphs
from support.random_networks import image_networks, sequence_networks

from dl4py.nn.assembly import SCORE
from dl4py.runtime import Executor, OpListener, Variables, observed_by, to_numpy


def stored(weights):
    variables = Variables()
    for name, value in weights.items():
        variables.assign(name, value, value.dtype.name)
    return variables


class NudgedDerivatives(OpListener):
    """Nudges each term of the backward pass before it is added to the others.

    A gradient that is 0 for all inputs, as a bias's before a batch norm is, moves with none of
    them. Its rounding error is a share of the terms that cancel, and this shows their size.
    """

    def __init__(self, sign):
        self._sign, self._seen, self._generator = sign, set(), torch.Generator().manual_seed(0)

    def after_op(self, execution):
        pending = [getattr(x, "grad_fn", None) for x in execution._outputs]
        while pending:
            if (derivative := pending.pop()) and derivative not in self._seen:
                self._seen.add(derivative)
                derivative.register_hook(lambda terms, _: tuple(map(self._nudged, terms)))
                pending += [earlier for earlier, _ in derivative.next_functions]

    def _nudged(self, x):
        if x is None:
            return None
        return x * (1 + self._sign * NUDGE * torch.randn(x.shape, generator=self._generator))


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
        with observed_by([NudgedDerivatives(sign)] if sign else []):
            return results(reference, feeds | nudged({"in": feeds["in"]}, sign), *call)

    before = {name: np.copy(x) for name, x in feeds.items()}
    (values, gradients), (plain_values, plain_gradients) = results(executor, feeds, *call), plain()
    np.testing.assert_equal(feeds, before)
    np.testing.assert_equal({name: to_numpy(x) for name, x in executor.variables.items()}, weights)
    assert_agree(values, plain_values, lambda: [plain(1)[0], plain(-1)[0]])
    assert_agree(gradients, plain_gradients, lambda: [plain(1)[1], plain(-1)[1]])


def check_two_steps(graph, variables, feeds, *call):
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
    check_two_steps(executor.graph, net._variables, feeds, outputs, [SCORE], learning[first:])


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
    check_two_steps(sd._graph, sd._variables, feeds, sd.outputs, sd.loss_variables, wanted)
