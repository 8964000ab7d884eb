import pytest
import torch

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy
from dl4py.ops.record import distinct
from dl4py.runtime import Executor, Variables


@pytest.mark.parametrize("as_if_normalized", [False, True])
@pytest.mark.parametrize("eps", [0, 0.1])
@pytest.mark.parametrize("mask", [None, (2, 1, 5), (2, 3, 5)])
def test_the_written_gradient_is_autograds_for_the_formula(as_if_normalized, eps, mask):
    op = SoftmaxCrossEntropy(eps, as_if_normalized)
    feeds = {"labels": distinct(2, 3, 5, low=0), "logits": distinct(5, 3, 2).T * 3}

    def gradients(apply):
        graph = Graph()
        terms = apply(*(graph.placeholder(name, Type.of(x)) for name, x in feeds.items()))
        loss = ops.reduce("sum", terms * distinct(*mask) if mask else terms) / 7
        return Executor(graph, Variables()).gradients(feeds, loss.name, [*feeds])

    found, expected = gradients(op), gradients(op.decompose)
    torch.testing.assert_close(found.loss, expected.loss, rtol=1e-13, atol=0)
    for name in feeds:
        torch.testing.assert_close(
            found.gradients[name], expected.gradients[name], rtol=1e-7, atol=1e-14
        )
