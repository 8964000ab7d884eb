"""The charts of the evaluations."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dl4py.display.charts import BLUE, GREY, ORANGE, panels
from dl4py.display.text import as_label
from dl4py.errors import DataError
from dl4py.evaluation.accumulator import Accumulator, formatted
from dl4py.evaluation.binary import EvaluationBinary
from dl4py.evaluation.calibration import EvaluationCalibration
from dl4py.evaluation.classification import Evaluation
from dl4py.evaluation.regression import RegressionEvaluation
from dl4py.evaluation.roc import _Curves
from dl4py.evaluation.rows import Array, ratio

_CLASSES, _CURVES, _WEAK_CURVES, _POINTS = 25, 10, 5, 500
_WHOLE: Any = {"integer": True, "steps": [1, 2, 5, 10]}
_UNIT = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def confusions(evaluation: Evaluation) -> Figure:
    shown = occurring = evaluation._occurring()
    if not len(shown):
        raise DataError("there is nothing to plot: the masks left no example")
    title = "Confusion matrix"
    if is_part := len(shown) > _CLASSES:
        pairs = evaluation._commonest_confusions(_CLASSES**2)
        involved = dict.fromkeys([*(x for pair in pairs for x in pair[:2]), *shown])
        shown = np.array(list(involved)[:20])
        title = f"The {len(shown)} most confused of {len(occurring):,} classes"
    names = [as_label(evaluation._names[index], 20) for index in shown]
    side = 2.6 + 0.17 * max(len(shown), 6) + 0.05 * max(map(len, names))
    figure, (matrix, *_) = _beside_f1(evaluation, (side + 0.9, side), is_part)
    counts = evaluation._among(shown)
    shares = ratio(counts, evaluation._columns()["Examples"][shown, None], 0)
    cells = matrix.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", lw=0.5)
    points = 72 * (side - 1.6) / len(shown)  # of a cell's side, roughly
    size = min(10, 0.6 * points, 1.4 * points / len(str(counts.max())))
    for (row, column), count in np.ndenumerate(counts):
        if count:
            color = "white" if shares[row, column] > 0.55 else "#1c2733"
            where = column + 0.5, row + 0.5
            matrix.text(*where, count, ha="center", va="center", color=color, size=size)
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    middles = np.arange(len(shown)) + 0.5
    matrix.set_xticks(middles, names, **(slanted if 6 * max(map(len, names)) > points else {}))
    matrix.set_yticks(middles, names)
    matrix.set(title=title, xlabel="predicted", ylabel="true", ylim=(len(shown), 0))
    matrix.tick_params(length=0)
    matrix.spines[:].set_visible(False)
    bar = figure.colorbar(cells, format="{x:.0%}", label="share of the true class", aspect=30)
    bar.ax.tick_params(labelsize=9)
    bar.ax.spines[:].set_visible(False)
    return figure


def decisions(evaluation: EvaluationBinary) -> Figure:
    columns, shown = evaluation._columns(), evaluation._occurring()
    title = "Precision and recall"
    if is_part := len(shown) > _CLASSES:
        title, shown = f"The 20 weakest of {len(shown):,} labels", evaluation._weakest_first()[:20]
    figure, (bars, *_) = _beside_f1(evaluation, (6, 1.6 + 0.26 * len(shown)), is_part)
    places = np.arange(len(shown))
    for offset, name, color in (-0.19, "Precision", BLUE), (0.19, "Recall", ORANGE):
        bars.barh(places + offset, columns[name][shown], 0.36, color=color, label=name.lower())
    bars.set_yticks(places, [as_label(evaluation._names[index]) for index in shown])
    bars.set(title=title, xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6))
    bars.grid(axis="y", visible=False)
    figure.legend(
        loc="outside lower left" if is_part else "outside lower center", ncols=2, frameon=False
    )
    return figure


def _beside_f1(
    evaluation: Accumulator[Any], size: tuple[float, float], is_part: bool
) -> tuple[Figure, list[Any]]:
    """A panel for some of the classes needs a second that shows them all."""
    if not is_part:
        return panels(1, size)
    figure, axes = panels(2, (size[0] * 0.8, size[1]), width_ratios=(5, 3))
    scores = evaluation._columns()["F1"][evaluation._occurring()]
    axes[1].hist(scores, 20, range=(0, 1), color=BLUE, rwidth=0.9)
    axes[1].set(title=f"All {len(scores):,}", xlabel="F1", ylabel="classes")
    axes[1].yaxis.set_major_locator(MaxNLocator("auto", **_WHOLE))
    return figure, axes


def curves(evaluation: _Curves) -> Figure:
    figure, (roc, precision_recall) = panels(2, (5.7 if evaluation._width > 1 else 4.8, 3.9))
    columns = evaluation._columns()
    shown = defined = np.flatnonzero(~np.isnan(columns["AUC"]))
    if is_part := len(defined) > _CURVES:
        shown = evaluation._weakest_first()[:_WEAK_CURVES]

    def points(index: int) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        false_alarms, recall, _ = evaluation.get_roc_curve(index)
        precision = evaluation.get_precision_recall_curve(index).precision
        return (false_alarms, recall), (recall, precision)

    def draw(curves: Any, name: str, index: int | None, **style: Any) -> None:
        areas = evaluation.calculate_auc(index), evaluation.average_precision(index)
        label = f"{areas[0]:.3f}  {areas[1]:.3f}  {name}"  # a name's leading _ would hide it
        roc.plot(*_thinned(*curves[0]), label=label, **style)
        precision_recall.plot(*_thinned(*curves[1]), drawstyle="steps-pre", **style)

    for index in shown.tolist():
        name = as_label(evaluation._names[index], 20)
        draw(points(index), name, index, lw=1 if is_part else 1.5)
    if is_part:
        grid = np.linspace(0, 1, _POINTS) ** 2
        means = np.mean([[_at(grid, *curve) for curve in points(i)] for i in defined.tolist()], 0)
        draw([(grid, x) for x in means], f"mean of {len(defined):,}", None, color="#1c2733", lw=2.2)
    _diagonal(roc)
    auc, area = formatted(evaluation.calculate_auc()), formatted(evaluation.average_precision())
    mean = "mean " if evaluation._width > 1 else ""
    roc.set(title=f"ROC ({mean}AUC {auc})", **_UNIT)
    roc.set(xlabel="false positive rate", ylabel="true positive rate")
    precision_recall.set(title=f"Precision and recall ({mean}AP {area})", **_UNIT)
    precision_recall.set(xlabel="recall", ylabel="precision")
    if mean and len(shown):
        title = "AUC and AP" + (" of the weakest" if is_part else "")
        style: Any = {"fontsize": 9, "title_fontsize": 9, "frameon": False, "alignment": "left"}
        figure.legend(title=title, loc="outside right center", **style)
    return figure


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """Points at even distances along the curve, so that its corners survive."""
    travelled = np.r_[0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))]
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], 2 * _POINTS)))
    return x[kept], y[kept]


def _at(grid: Array, x: Array, y: Array) -> Array:
    """The curve's height where it first reaches each point of the grid."""
    return np.asarray(y[np.searchsorted(x, grid).clip(1, len(x) - 1)])


def reliability(evaluation: EvaluationCalibration) -> Figure:
    figure, (diagram, histogram) = panels(2)
    predicted, observed, _ = evaluation.get_reliability_diagram()
    is_choice = not evaluation._totals.other_batches
    xlabel = "probability of the predicted class" if is_choice else "predicted probability"
    _diagonal(diagram)
    diagram.plot(predicted, observed, "o-", color=BLUE, markersize=5)
    title = f"Reliability (error {formatted(evaluation.expected_calibration_error())})"
    ylabel = "share that is right" if is_choice else "share that is positive"
    diagram.set(title=title, xlabel=xlabel, ylabel=ylabel, **_UNIT)
    counts = evaluation._reliability(None)[0]
    width = 1 / len(counts)
    histogram.bar((np.arange(len(counts)) + 0.5) * width, counts, 0.9 * width, color=BLUE)
    histogram.set(title="Predictions in each bin", xlabel=xlabel, xlim=_UNIT["xlim"])
    histogram.yaxis.set_major_locator(MaxNLocator("auto", **_WHOLE))
    return figure


def scatter(evaluation: RegressionEvaluation) -> Figure:
    points, fits = evaluation._totals.sample.points, evaluation._columns()["R²"]
    figure, axes = panels(points.shape[2], (4.2, 3.9))
    for column, panel in enumerate(axes):
        true, predicted = points[..., column].T
        panel.scatter(true, predicted, 12, BLUE, alpha=0.45, linewidths=0, rasterized=True)
        low, high = np.sort([*panel.get_xlim(), *panel.get_ylim()])[[0, -1]]
        _diagonal(panel, low, high)
        is_named = evaluation.class_names or evaluation._width > 1
        name = f"{as_label(evaluation._names[column])}: " if is_named else ""
        panel.set(title=f"{name}R² {formatted(fits[column])}", xlabel="true", ylabel="predicted")
        panel.set(xlim=(low, high), ylim=(low, high))
    return figure


def _diagonal(panel: Any, low: float = 0, high: float = 1) -> None:
    panel.plot([low, high], [low, high], "--", color=GREY, lw=1, zorder=1)
