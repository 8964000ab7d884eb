"""Every figure against scikit-learn, fed in uneven batches."""

import pickle

import numpy as np
import pytest
from scipy import special, stats
from sklearn import calibration, metrics

from dl4py import ConfigurationError, DataError
from dl4py.evaluation import (
    ROC,
    Evaluation,
    EvaluationBinary,
    EvaluationCalibration,
    RegressionEvaluation,
    ROCBinary,
    ROCMultiClass,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
approx, rng = pytest.approx, np.random.default_rng(0)
CLASSES = rng.integers(4, size=210)
SCORES = special.softmax(rng.normal(size=(210, 4)) + np.eye(4)[CLASSES], 1)
TAGS = rng.random((210, 4)) < 0.3
CHANCES = special.expit(rng.normal(size=(210, 4)) + 2 * TAGS - 1).round(2)  # with ties
KINDS = [
    Evaluation,
    EvaluationBinary,
    ROCBinary,
    ROCMultiClass,
    EvaluationCalibration,
    RegressionEvaluation,
]


def fed(evaluation, *arrays, **options):
    for rows in slice(1), slice(1, 17), slice(17, None):
        evaluation.eval(*(x[rows] for x in arrays), **options)
    return evaluation


def assert_same(found, expected):
    table = expected.to_frame()  # that of images also has the IoU
    np.testing.assert_allclose(found.to_frame()[table.columns], table, rtol=1e-10)


@pytest.mark.parametrize("axis", [1, -1])
def test_a_segmenters_iou(axis):
    true, scores = CLASSES.reshape(21, 2, 5), np.pad(SCORES, [(0, 0), (0, 1)]).reshape(21, 2, 5, 5)
    counted = np.arange(210).reshape(true.shape) % 7 > 0
    seen = fed(Evaluation(), true, np.moveaxis(scores, -1, axis), counted, axis=axis)
    found, pixels = Evaluation().merge(seen), (true[counted], scores.argmax(-1)[counted])
    by_class = metrics.jaccard_score(*pixels, average=None)
    assert [found.iou(n) for n in range(4)] == approx(by_class) == [*found.to_frame()["IoU"][:4]]
    for average in "macro", "micro", "weighted":
        assert found.iou(average=average) == approx(metrics.jaccard_score(*pixels, average=average))
    assert f"Mean IoU: {by_class.mean():.4f}" in found.stats()
    assert "IoU" not in fed(Evaluation(), CLASSES, SCORES).stats()


def test_iou_of_masks_that_may_overlap():
    maps = (x.reshape(21, 2, 5, 4) for x in (TAGS, CHANCES))
    expected = metrics.jaccard_score(TAGS, CHANCES > 0.5, average="macro")
    assert fed(EvaluationBinary(), *maps, axis=-1).iou() == approx(expected)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_averages_with_classes_that_are_absent_or_never_predicted(average):
    scores, classes = np.pad(SCORES, [(0, 0), (0, 2)]), np.r_[CLASSES[:-3], 4, 4, 4]
    for found, true, said in (
        (fed(Evaluation(), classes, scores), classes, scores.argmax(1)),
        (fed(EvaluationBinary(), TAGS, CHANCES * [1, 1, 1, 0]), TAGS, CHANCES * [1, 1, 1, 0] > 0.5),
    ):
        expected = metrics.precision_recall_fscore_support(
            true, said, beta=2, average=average, zero_division=0
        )
        figures = found.precision(average=average), found.recall(average=average)
        assert (*figures, found.f_beta(2, average=average)) == approx(expected[:3])


def test_classification():
    found, said = fed(Evaluation("abcd"), np.eye(4)[CLASSES], SCORES), SCORES.argmax(1)
    np.testing.assert_equal(found.confusion_matrix, metrics.confusion_matrix(CLASSES, said))
    assert found.accuracy == metrics.accuracy_score(CLASSES, said)
    assert found.top_n_accuracy(3) == metrics.top_k_accuracy_score(CLASSES, SCORES, k=3)
    assert found.f1("c") == found.f1(2) == approx(metrics.f1_score(CLASSES == 2, said == 2))
    assert found.matthews_correlation(1) == approx(
        metrics.matthews_corrcoef(CLASSES == 1, said == 1)
    )
    assert found.false_positive_rate(1) == approx(1 - metrics.recall_score(CLASSES != 1, said != 1))
    np.testing.assert_allclose(
        found.to_frame().T, metrics.precision_recall_fscore_support(CLASSES, said)
    )
    assert f"F1 (macro): {metrics.f1_score(CLASSES, said, average='macro'):.4f}" in found.stats()


def test_stats_of_two_classes_name_the_one_that_they_are_for():
    labels, scores = CLASSES % 2, SCORES[:, :1]
    found = fed(Evaluation(["benign", "malignant"]), labels, scores)
    assert f"F1 (class malignant): {metrics.f1_score(labels, scores > 0.5):.4f}" in found.stats()


def test_a_choice_counts_whole_if_any_of_its_classes_is_unmasked():
    kept = TAGS.any(1)
    expected = metrics.accuracy_score(CLASSES[kept], SCORES[kept].argmax(1))
    assert fed(Evaluation(), np.eye(4)[CLASSES], SCORES, TAGS).accuracy == expected


def test_a_constant_output_is_not_always_among_the_best():
    found = fed(Evaluation(), CLASSES, np.ones((210, 4)))
    assert found.top_n_accuracy(2) == np.mean(CLASSES < 2)


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_two_classes_are_judged_by_the_second(threshold):
    true, chance = TAGS[:, 0], CHANCES[:, 0]
    for scores in chance, chance[:, None], np.c_[1 - chance, chance]:
        found = fed(Evaluation(["no", "yes"], threshold=threshold), true, scores)
        assert found.f1() == approx(metrics.f1_score(true, chance > (threshold or 0.5)))
        assert fed(ROC(["no", "yes"]), true, scores).calculate_auc() == approx(
            metrics.roc_auc_score(true, chance)
        )


def test_multi_label():
    thresholds = [0.2, 0.5, 0.6, 0.7]
    found, said = fed(EvaluationBinary(threshold=thresholds), TAGS, CHANCES), thresholds < CHANCES
    counts = [
        found.true_negatives,
        found.false_positives,
        found.false_negatives,
        found.true_positives,
    ]
    expected = metrics.multilabel_confusion_matrix(TAGS, said).reshape(4, 4)
    np.testing.assert_equal(np.transpose(counts), expected)
    assert found.accuracy == approx(1 - metrics.hamming_loss(TAGS, said))
    assert found.subset_accuracy == approx(metrics.accuracy_score(TAGS, said))


def test_curves():
    found, true, chance = fed(ROCBinary(), TAGS, CHANCES), TAGS[:, 2], CHANCES[:, 2]
    np.testing.assert_allclose(
        found.get_roc_curve(2), metrics.roc_curve(true, chance, drop_intermediate=False)
    )
    precision, recall, _ = metrics.precision_recall_curve(true, chance)
    np.testing.assert_allclose(
        found.get_precision_recall_curve(2)[:2], [precision[::-1], recall[::-1]]
    )
    assert found.calculate_aucpr(2) == approx(metrics.auc(recall, precision))
    assert found.average_precision() == approx(metrics.average_precision_score(TAGS, CHANCES))
    found.eval(TAGS[:9], 1 - CHANCES[:9])  # the areas are not stale
    expected = metrics.roc_auc_score(np.r_[TAGS, TAGS[:9]], np.r_[CHANCES, 1 - CHANCES[:9]])
    assert found.calculate_auc() == approx(expected)


def test_curves_in_steps_are_those_of_scores_rounded_down():
    found, rounded = fed(ROCMultiClass(threshold_steps=20), CLASSES, SCORES), np.floor(SCORES * 20)
    assert found.calculate_auc() == approx(metrics.roc_auc_score(np.eye(4)[CLASSES], rounded))
    assert found.average_precision(1) == approx(
        metrics.average_precision_score(CLASSES == 1, rounded[:, 1])
    )


def test_a_class_without_examples_has_no_area_and_leaves_the_mean():
    found = fed(ROCMultiClass(), CLASSES, np.pad(SCORES, [(0, 0), (0, 1)]))
    assert np.isnan(found.calculate_auc(4))
    assert found.calculate_auc() == approx(
        metrics.roc_auc_score(CLASSES, SCORES, multi_class="ovr")
    )


def test_calibration():
    found = fed(EvaluationCalibration(reliability_bins=5), CLASSES, SCORES)
    right, confidence = SCORES.argmax(1) == CLASSES, SCORES.max(1)
    for label, true, chance in (None, right, confidence), (3, CLASSES == 3, SCORES[:, 3]):
        observed, predicted = calibration.calibration_curve(true, chance, n_bins=5)
        counts = (counts := np.histogram(chance, 5, (0, 1))[0])[counts > 0]
        np.testing.assert_allclose(
            found.get_reliability_diagram(label), [predicted, observed, counts]
        )
        error = np.average(np.abs(observed - predicted), weights=counts)
        assert found.expected_calibration_error(label) == approx(error)
    assert found.brier_score(3) == approx(metrics.brier_score_loss(true, chance))
    np.testing.assert_equal(
        tuple(found.get_probability_histogram(3)), np.histogram(chance, 50, (0, 1))
    )
    np.testing.assert_equal(
        found.get_residual_plot(3).counts, np.histogram(abs(true - chance), 50, (0, 1))[0]
    )
    pooled = fed(EvaluationCalibration(), TAGS, CHANCES).get_reliability_diagram()
    np.testing.assert_allclose(
        pooled[1::-1], calibration.calibration_curve(TAGS.ravel(), CHANCES.ravel(), n_bins=10)
    )


@pytest.mark.parametrize("offset", [0, 1e8])
def test_regression_also_far_from_zero(offset):
    true, said = SCORES + offset, SCORES + CHANCES / 5 + offset
    found = fed(RegressionEvaluation("abcd"), true, said)
    for name in "mean_squared_error", "mean_absolute_error", "root_mean_squared_error":
        assert getattr(found, name)() == approx(getattr(metrics, name)(true, said))
    assert found.r_squared() == approx(metrics.r2_score(true, said))
    assert found.relative_squared_error("b") == approx(1 - metrics.r2_score(true[:, 1], said[:, 1]))
    assert found.pearson_correlation(1) == approx(stats.pearsonr(true[:, 1], said[:, 1])[0])
    assert np.isnan(fed(RegressionEvaluation(), np.full(210, 0.1), said[:, 0]).r_squared())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(30, 7), (21, 2, 5)])
@pytest.mark.parametrize("axis", [1, -1])
def test_masked_sequences_and_images_count_as_their_rows(kind, shape, axis):
    kept, labels = np.arange(210) % 11 > 2, np.eye(4)[CLASSES]
    kept[:10] = False  # so the first batch is all padding
    arrays = (np.where(kept[:, None], x, np.nan).reshape(*shape, 4) for x in (labels, SCORES))
    found = fed(kind(), *(np.moveaxis(x, -1, axis) for x in arrays), kept.reshape(shape), axis=axis)
    assert_same(found, fed(kind(), labels[kept], SCORES[kept]))


@pytest.mark.parametrize(
    "kind", [EvaluationBinary, ROCBinary, EvaluationCalibration, RegressionEvaluation]
)
def test_a_mask_for_each_output(kind):
    mask = SCORES > 0.15
    found, alone = (
        fed(kind(), TAGS, CHANCES, mask),
        fed(kind(), TAGS[mask[:, 2], 2], CHANCES[mask[:, 2], 2]),
    )
    np.testing.assert_allclose(found.to_frame().iloc[2], alone.to_frame().iloc[0])


@pytest.mark.parametrize("kind", KINDS)
def test_merging_equals_seeing_everything(kind):
    labels = np.eye(4)[CLASSES]
    first, second = fed(kind(), labels[:50], SCORES[:50]), fed(kind(), labels[50:], SCORES[50:])
    before = first.stats()
    merged = kind().merge(first).merge(pickle.loads(pickle.dumps(second))).merge(kind())
    assert_same(merged, fed(kind(), labels, SCORES))
    assert first.stats() == before


def test_stats_of_many_classes_lists_the_weakest():
    found, classes = Evaluation(), np.arange(50_000)[::250]  # too many for a dense matrix
    found.eval(classes, np.where(classes == 750, 0, classes)[:, None] == np.arange(50_000))
    lines = found.stats().splitlines()
    assert (len(lines), lines[7].split()[0], found.accuracy) == (27, "750", 199 / 200)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Evaluation().eval(CLASSES + 1, SCORES), DataError, "0 to 3, found 4 in example"),
        (lambda: Evaluation().eval(CLASSES[1:], SCORES), DataError, r"found \[209\]"),
        (lambda: Evaluation().eval(CLASSES, SCORES[:, 0]), DataError, "labels from 0 to 1"),
        (lambda: Evaluation().eval(CLASSES, SCORES, np.ones(4)), DataError, "expected a mask"),
        (lambda: Evaluation().eval(CLASSES.astype(str), SCORES), DataError, "must be numbers"),
        (lambda: Evaluation("abc").eval(CLASSES, SCORES), DataError, "3 class names"),
        (lambda: Evaluation().f1(), DataError, "nothing has been evaluated"),
        (lambda: fed(Evaluation(), CLASSES, SCORES).f1(4), ConfigurationError, "no class 4"),
        (lambda: fed(Evaluation(), CLASSES, SCORES).eval([0], [0.1]), DataError, "expected 4"),
        (lambda: ROC().eval(CLASSES, SCORES), DataError, "ROCMultiClass"),
        (lambda: ROC().merge(ROC(threshold_steps=5)), ConfigurationError, "threshold_steps=5"),
        (lambda: ROC("ab").merge(ROC("ba")), ConfigurationError, "class names differ"),
        (lambda: EvaluationCalibration().eval(CLASSES, SCORES * 3), DataError, "from 0 to 1"),
        (lambda: RegressionEvaluation().eval(CLASSES, SCORES), DataError, "like the predictions"),
        (lambda: RegressionEvaluation().eval([np.nan], [1]), DataError, "label is NaN"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
