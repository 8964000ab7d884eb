"""How the training loop gets along with the compiled step: its arena, and its order of work."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.runs import lstm, sequences

from dl4py import nn
from dl4py.data import DataSet
from dl4py.kernels import machine
from dl4py.runtime import arenas, program
from dl4py.runtime.replica import REPLICA

pytestmark = pytest.mark.skipif(not machine.is_supported(), reason="needs dl4py's own kernels")

X, Y = np.random.default_rng(0).normal(size=(12, 4)), np.arange(12) % 3


def mlp():
    layers = [nn.DenseLayer(n_out=n, activation="tanh", name=f"dense{n}") for n in (5, 6, 7)]
    return nn.MultiLayerNetwork(
        [*layers, nn.OutputLayer(n_out=3, name="out")], input_type=nn.InputType.feed_forward(4)
    )


@pytest.mark.parametrize(
    "fit",
    [
        lambda: mlp().fit(X, Y, batch_size=3, progress=False),
        lambda: mlp().fit(X, Y, batch_size=3, gradient_accumulation=2, progress=False),
        lambda: mlp().to_samediff().fit(X, Y, batch_size=3, progress=False),
        lambda: lstm().fit([sequences()], progress=False),
    ],
    ids=["network", "accumulation", "graph", "truncated BPTT"],
)
def test_no_gradient_outlives_its_step(fit, monkeypatch):
    lent, counts, lend, give_back = set(), [], arenas.lend, arenas.give_back

    def lending(arena):
        lent.add(arena.span)
        counts.append(len(lent))
        return lend(arena)

    monkeypatch.setattr(arenas, "lend", lending)
    monkeypatch.setattr(arenas, "give_back", lambda x: lent.discard(x.span) or give_back(x))
    fit()
    assert (counts[:3], max(counts), lent) == ([1, 1, 1], 1, set())


def test_each_gradient_is_announced_before_the_earlier_layers_are_differentiated(monkeypatch):
    net, events, walk = mlp(), [], program.walk
    call = net._runner.labelled(DataSet(X, Y))
    replica = SimpleNamespace(seed=int, arrive=lambda name, _: events.append(name.split("_")[0]))
    monkeypatch.setattr(program, "walk", lambda *x: events.append("kernels") or walk(*x))
    token = REPLICA.set(replica)
    try:
        net._runner.gradients(call, net._assembly.scores)
    finally:
        REPLICA.reset(token)
    names = [x for x in events if x != "kernels"]
    assert names == [x for x in ("out", "dense7", "dense6", "dense5") for _ in "Wb"]
    assert all(events[events.index(name) - 1] == "kernels" for name in names)
