"""Plots, the report, summaries and diagrams show the right things, and names only as text."""

import base64
import copy
import io
import itertools
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image
from scipy import special
from sklearn import metrics

import dl4py
from dl4py import ConfigurationError, DataError, nn
from dl4py.evaluation import (
    Evaluation,
    EvaluationBinary,
    EvaluationReport,
    RegressionEvaluation,
    ROCMultiClass,
)

NAMES = ["<img src=x>", r"$\frac$", "_a\x1b[31m\n"]
SHOWN = [*NAMES[:2], r"_a\x1b[31m\n"]
rng = np.random.default_rng(2)
CLASSES, SCORES = rng.integers(3, size=60), special.softmax(rng.normal(size=(60, 3)), 1)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.links = [], []
        self.feed(html)

    def handle_data(self, data):
        self.texts.append(data)

    def handle_starttag(self, tag, attributes):
        self.links += [value for key, value in attributes if key in ("src", "href")]

    @property
    def mistakes(self):
        return [int(x.split()[1]) for x in self.texts if x.startswith("example ")]

    @property
    def thumbnails(self):
        data = (x.partition(",")[2] for x in self.links if "svg" not in x[:20])
        return [np.array(Image.open(io.BytesIO(base64.b64decode(x)))) for x in data]


def drawn_texts(figure):
    figure.draw_without_rendering()  # an unescaped formula fails here
    return [x.get_text().replace(r"\$", "$") for x in figure.findobj(Text)]


def saved(report, folder, **options):
    report.save(folder / "report.html", **options)
    return Page((folder / "report.html").read_text("utf-8"))


def branching(first, second, third):
    return (
        nn.GraphBuilder()
        .add_input("in", nn.InputType.feed_forward(4))
        .add_layer(first, nn.DenseLayer(n_out=5), "in")
        .add_layer(second, nn.DenseLayer(n_out=6), "in")
        .add_vertex("all", nn.MergeVertex(), "in", first, second)
        .add_layer(third, nn.OutputLayer(n_out=3), "all")
        .set_outputs(third)
        .build()
    )


@pytest.mark.parametrize(
    "kind", [Evaluation, EvaluationBinary, ROCMultiClass, RegressionEvaluation]
)
def test_class_names_stay_text(kind):
    evaluation = kind(NAMES)
    evaluation.eval(np.eye(3)[CLASSES], SCORES)
    for text in evaluation.stats(), " ".join(drawn_texts(evaluation.plot())):
        assert all(name in text for name in SHOWN)
        assert "\x1b" not in text


def test_the_plotted_counts_are_the_confusion_matrix():
    evaluation = Evaluation()
    evaluation.eval(CLASSES, SCORES)
    figure = evaluation.plot()
    cells = {x.get_position(): int(x.get_text()) for x in figure.axes[0].texts}
    expected = metrics.confusion_matrix(CLASSES, SCORES.argmax(1))
    assert cells == {(j + 0.5, i + 0.5): count for (i, j), count in np.ndenumerate(expected)}
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_report_stands_alone_and_shows_the_worst_pictures(tmp_path):
    pictures = rng.integers(256, size=(60, 3, 5, 7), dtype="uint8")
    report = EvaluationReport(NAMES)
    for rows in slice(7), slice(7, None):
        report.eval(CLASSES[rows], SCORES[rows])
    page = saved(report, tmp_path, title="</title><img src=y>", examples=pictures)
    assert all(link.startswith("data:image/") for link in page.links)
    assert {*SHOWN, f"{metrics.roc_auc_score(CLASSES, SCORES, multi_class='ovr'):.4f}"} <= {
        *page.texts
    }
    worst = np.argsort(SCORES[range(60), CLASSES] - SCORES.max(1))[:24]
    assert page.mistakes == list(worst)
    np.testing.assert_equal(page.thumbnails, list(pictures[worst].transpose(0, 2, 3, 1)))
    with pytest.raises(DataError, match="60 examples were evaluated, but 59"):
        report.save(tmp_path / "other.html", examples=pictures[1:])


@pytest.mark.sweep
def test_a_report_of_1000_classes_stays_small(tmp_path):
    classes, report = np.arange(2000) % 1000, EvaluationReport()
    report.eval(
        classes, special.softmax(rng.normal(size=(2000, 1000)) + 4 * np.eye(1000)[classes], 1)
    )
    page = saved(report, tmp_path)
    assert {*map(str, range(1000))} <= {*page.texts}
    assert (tmp_path / "report.html").stat().st_size < 1_000_000


@pytest.mark.sweep
@pytest.mark.parametrize(("activation", "loss"), [("sigmoid", "xent"), ("identity", "mse")])
def test_a_report_takes_its_task_from_the_model_and_skips_padding(activation, loss, tmp_path):
    layers = [nn.RnnOutputLayer(n_out=3, activation=activation, loss=loss)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(4), seed=1)
    x, y = rng.normal(size=(9, 4, 5)), rng.integers(2, size=(9, 3, 5))
    mask = np.broadcast_to(np.arange(5) < 3, (9, 5))
    report = net.evaluate(
        dl4py.DataSet(x, y, labels_mask=mask), batch_size=4, evaluations=EvaluationReport()
    )
    assert type(report.evaluations[0]) is type(net.evaluate(x, y))
    page = saved(
        report, tmp_path, examples=pd.Series([f"<i>{i}" for i in range(9)], range(9, 0, -1))
    )
    assert page.mistakes == list(np.argsort(-abs(net.output(x) - y)[..., :3].max((1, 2))))
    assert [x for x in page.texts if x.startswith("<i>")] == [f"<i>{i}" for i in page.mistakes]


@pytest.mark.parametrize("as_graph", [False, True])
def test_layer_names_stay_text(as_graph):
    model = branching(*NAMES).to_samediff() if as_graph else branching(*NAMES)
    summary = copy.deepcopy(model.summary())
    page = Page(summary._repr_html_())
    assert isinstance(summary, str)
    assert all(f"\n{name} " in summary for name in SHOWN)
    assert not page.links
    assert {*SHOWN} <= {*page.texts} & {*drawn_texts(model.plot(NAMES[2]))}


def test_a_diagram_puts_layers_below_their_inputs():
    net = branching("a", "b", "out")
    y = {x.get_text(): -x.get_window_extent().y1 for x in net.plot().axes[0].texts}
    assert y["in"] < min(y["a"], y["b"]) <= max(y["a"], y["b"]) < y["all"] < y["out"]
    assert drawn_texts(net.plot(["a"]))[:4] == ["in", "4", "a", "Dense  5"]
    with pytest.raises(ConfigurationError, match="Did you mean 'out'"):
        net.plot(["outt"])


@pytest.mark.sweep
def test_efficientnet_fits_a_page_with_no_text_on_another():
    net = dl4py.zoo.EfficientNetB0()
    figure = net.plot()
    assert {*net.layers} <= {*drawn_texts(figure)}
    assert 1 < figure.get_figwidth() / figure.get_figheight() < 2
    boxes = [x.get_window_extent() for x in figure.axes[0].texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_the_positive_class_stays_text():
    (evaluation := Evaluation(NAMES[1:])).eval([0, 1], [[0.8, 0.2], [0.1, 0.9]])
    assert f"Precision (class {SHOWN[2]}): 1.0" in evaluation.stats()


def test_names_in_any_script_are_shown_as_written_and_line_up():
    names = ["猫\u3000犬", "a\u00a0b\u200cc", "e\u0301\u202e"]
    (evaluation := Evaluation(names)).eval(np.arange(3), np.eye(3))
    starts = [re.split(r"(?<= )\d", line)[0] for line in evaluation.stats().splitlines()[-3:]]
    gap = starts[0].removeprefix(f"  {names[0]}")
    assert starts[1:] == [f"  {names[1]}  {gap}", f"  e\u0301\\u202e{gap[1:]}"]
