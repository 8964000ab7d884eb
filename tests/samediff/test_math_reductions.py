import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial import distance
from support.namespaces import Call, each_call

from dl4py import SameDiff, check_gradients
from dl4py.ops.record import distinct

X = distinct(4, 3)
WHOLE = X.round()
P = special.softmax(X, 1)
NORMS = np.linalg.norm(X, axis=1, keepdims=True)
U, V = distinct(4, 3, low=0.1), distinct(3, 4, low=0.2).T
DISTANCES = {
    "euclidean_distance": distance.euclidean,
    "manhattan_distance": distance.cityblock,
    "cosine_similarity": lambda u, v: 1 - distance.cosine(u, v),
    "cosine_distance": distance.cosine,
    "jaccard_distance": lambda u, v: 2 - 2 / (1 + distance.braycurtis(u, v)),
}

CALLS = [
    Call("asum", X, 1, expected=abs(X).sum(1)),
    Call("amean", X, expected=abs(X).mean()),
    Call("amax", X, 0, expected=abs(X).max(0)),
    Call("amin", X, 0, expected=abs(X).min(0)),
    Call("argamax", X, 1, expected=abs(X).argmax(1)),
    Call("argamin", X, expected=abs(X).argmin()),
    Call("count_non_zero", WHOLE, 1, expected=np.count_nonzero),
    Call("count_zero", WHOLE, expected=(WHOLE == 0).sum()),
    Call("entropy", P, 1, expected=stats.entropy(P, axis=1)),
    Call("log_entropy", P, 1, expected=np.log(stats.entropy(P, axis=1))),
    Call("shannon_entropy", P, 1, expected=stats.entropy(P, base=2, axis=1)),
    Call("log_sum_exp", X, 0, keep_dims=True, expected=special.logsumexp(X, 0, keepdims=True)),
    *(Call(name, U, V, 1, expected=[*map(f, U, V)]) for name, f in DISTANCES.items()),
    Call("euclidean_distance", U, V[0], 1, expected=distance.cdist(U, V[:1])[:, 0]),
    Call(
        "jaccard_distance",
        (X > 0) * 1.0,
        (V > 1) * 1.0,
        expected=distance.jaccard((X > 0).ravel(), (V > 1).ravel()),
    ),
    Call(
        "hamming_distance", WHOLE, V.round(), 1, expected=[*map(distance.hamming, WHOLE, V.round())]
    ),
    Call("first_index", np.array([[0, 2, 3], [1, 0, 1]]), "greater", 1, 1, expected=[1, -1]),
    Call("last_index", np.array([[0, 2, 3], [1, 0, 1]]), "greater", 1, 1, expected=[2, -1]),
    Call("moments", X, 0, expected=(X.mean(0), X.var(0))),
    Call(
        "normalize_moments",
        4,
        (X - 2).sum(0),
        ((X - 2) ** 2).sum(0),
        shift=2,
        expected=(X.mean(0), X.var(0)),
    ),
    Call("standardize", X, 0, expected=stats.zscore),
    Call("clip_by_norm", X, 2.0, 1, expected=X * np.minimum(1, 2 / NORMS)),
    Call("clip_by_avg_norm", X, 0.6, 1, expected=X * np.minimum(1, 0.6 * 3 / NORMS)),
    Call("is_max", X, 0, expected=X.max(0) == X),
    Call("zero_fraction", WHOLE, expected=(WHOLE == 0).mean()),
    Call("is_non_decreasing", np.sort(WHOLE, None), expected=True),
    Call("is_strictly_increasing", np.sort(WHOLE, None), expected=False),
]


@each_call(CALLS)
def test_values(call):
    call.check("math")


def between_column_slices(method, matrix):
    sd = SameDiff()
    columns = sd.var("matrix", matrix)
    x, y = columns[:, :4], columns[:, 4:]
    sd.set_loss_variables(result := getattr(sd.math, method)(x, y + y, 0))
    return sd, result


@pytest.mark.parametrize("method", DISTANCES)
def test_distances_between_column_slices_have_the_right_gradients(method):
    check_gradients(between_column_slices(method, distinct(3, 8, low=0.1))[0])


@pytest.mark.parametrize("method", DISTANCES)
def test_columns_of_zeros_give_scipys_values_and_finite_gradients(method):
    matrix = distinct(3, 8, low=0.1)
    matrix[:, [0, 1, 4, 6]] = 0  # both, only x, only y, neither
    sd, result = between_column_slices(method, matrix)
    with np.errstate(invalid="ignore"):
        expected = [*map(DISTANCES[method], matrix.T[:4], 2 * matrix.T[4:])]
    np.testing.assert_allclose(result.eval(), expected, atol=1e-12)
    gradient = sd.calculate_gradients({}, ["matrix"])["matrix"]
    assert np.isfinite(gradient).all()
    assert not gradient[:, [0, 4]].any()
    assert gradient[:, [3, 7]].all()
