import itertools

import numpy as np
import pytest
from scipy import special, stats
from support.namespaces import Call, each_call

from dl4py import SameDiff, ShapeError
from dl4py.ops.record import distinct

Z, Y = distinct(4, 3), distinct(3, 4).T
CLASSES = np.array([2, 0, 1, 2])
ONE_HOT = np.eye(3)[CLASSES]
COUNTS = ONE_HOT * 300 + 200
WEIGHTS = np.array([[0.5], [0], [2], [1]])
SQUARES = WEIGHTS * (Z - Y) ** 2
LOG_P = special.log_softmax(Z, 1)
BINARY = -stats.bernoulli.logpmf(ONE_HOT, special.expit(Z))
PAIRS = [[2 * np.mean([(a - b) ** 2 for a, b in itertools.combinations(e, 2)])] for e in Z - Y]
# Two steps spell the label 1 as (1, 1), (blank, 1) or (1, blank).
SPELT = special.logsumexp([LOG_P[0, a] + LOG_P[1, b] for a, b in [(1, 1), (0, 1), (1, 0)]])

CALLS = [
    Call("absolute_difference", Y, Z, expected=abs(Z - Y).mean()),
    Call("mean_squared_error", Y, Z, WEIGHTS, reduction="none", expected=SQUARES),
    Call("mean_squared_error", Y, Z, WEIGHTS, reduction="sum", expected=SQUARES.sum()),
    Call(
        "mean_squared_error",
        Y,
        Z,
        WEIGHTS,
        reduction="mean_by_weight",
        expected=SQUARES.sum() / 10.5,
    ),
    Call("mean_squared_error", Y, Z, WEIGHTS, expected=SQUARES.sum() / 9),
    Call("mean_squared_error", Y, Z, 0, expected=0),
    Call("mean_pairwise_squared_error", Y, Z, reduction="none", expected=PAIRS),
    Call("huber_loss", Y, Z, delta=0.7, expected=special.huber(0.7, Z - Y).mean()),
    Call("hinge_loss", ONE_HOT, Z, expected=np.maximum(0, np.where(ONE_HOT, 1 - Z, 1 + Z)).mean()),
    Call("cosine_distance", Y, Z, expected=1 - np.trace(Y @ Z.T) / 4),
    Call("log_loss", ONE_HOT, special.expit(Z), expected=BINARY.mean()),
    Call(
        "log_poisson",
        COUNTS,
        Z,
        expected=(-stats.poisson.logpmf(COUNTS, np.exp(Z)) - special.gammaln(COUNTS + 1)).mean(),
    ),
    Call("sigmoid_cross_entropy", ONE_HOT, Z, expected=BINARY.mean()),
    Call("softmax_cross_entropy", ONE_HOT, Z, expected=-LOG_P[range(4), CLASSES].mean()),
    Call(
        "softmax_cross_entropy",
        ONE_HOT,
        Z,
        WEIGHTS[:, 0],
        label_smoothing=0.3,
        expected=-(WEIGHTS * (ONE_HOT * 0.7 + 0.1) * LOG_P).sum() / 3,
    ),
    Call("sparse_softmax_cross_entropy", CLASSES, Z, expected=-LOG_P[range(4), CLASSES]),
    Call(
        "weighted_cross_entropy_with_logits", ONE_HOT, Z, 3.0, expected=BINARY * (1 + 2 * ONE_HOT)
    ),
    Call("ctc_loss", [[1]], LOG_P[None], [1], [2], expected=[-SPELT]),
    Call("l2_loss", Z, expected=np.vdot(Z, Z) / 2),
]


@each_call(CALLS)
def test_values(call):
    call.check("loss")


def test_losses_become_loss_variables_until_those_are_set():
    sd = SameDiff()
    z = sd.var("z", Z)
    sd.loss.mean_squared_error(Y, z, name="error")
    sd.loss.l2_loss(z).rename("penalty")
    assert sd.loss_variables == ["error", "penalty"]
    np.testing.assert_allclose(sd.calculate_gradients({}, ["z"])["z"], (Z - Y) / 6 + Z)
    sd.set_loss_variables("penalty")
    assert sd.loss_variables == ["penalty"]


def test_a_loss_in_a_branch_is_no_loss_variable():
    sd = SameDiff()
    z = sd.var("z", Z)
    chosen = sd.if_cond(sd.sum(z) < 100, lambda: sd.loss.l2_loss(z), lambda: sd.sum(z))
    assert sd.loss_variables == []
    np.testing.assert_allclose(chosen.eval(), np.vdot(Z, Z) / 2)


@pytest.mark.parametrize(
    ("labels", "predictions", "weights"), [(Y[:1], Z, WEIGHTS), (Y[:1], Z[:1], WEIGHTS)]
)
def test_a_batch_of_one_does_not_broadcast_silently(labels, predictions, weights):
    sd, feeds = SameDiff(), {"labels": labels, "predictions": predictions, "weights": weights}
    inputs = (sd.placeholder(name, (None, x.shape[1]), "float64") for name, x in feeds.items())
    loss = sd.loss.mean_squared_error(*inputs)
    with pytest.raises(ShapeError, match="must"):
        loss.eval(feeds)
