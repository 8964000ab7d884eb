"""Non-maximum suppression, by TensorFlow's definition. A box is two opposite corners."""

import math
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.table import find
from dl4py.ops.suppression import NonMaxSuppression

# The second overlaps the first by exactly a half, and the third does by 0.82.
_BOXES = np.array([[0, 0, 1, 1], [0, 0, 1, 0.5], [1, 1.1, 0, 0.1], [5, 5, 6, 6], [7, 5, 8, 6]])
_SCORES = np.array([0.9, 0.8, 0.7, 0.25, 0.95])
_OVERLAPS = np.maximum(distinct(5, 5, low=0, high=1), np.eye(5))


def _choosing(*inputs: Any, **keywords: Any) -> Any:
    """A sample. Its indices have no derivative, and jump at a tie."""
    return sample(*inputs, constant=tuple(range(len(inputs))), **keywords)


def _indices(*indices: int) -> Any:
    return lambda *_: np.array(indices, "int32")


def _add_suppression(name: str, doc: str, *samples: Any, given_overlaps: bool = False) -> None:
    def rule(
        boxes: Value,
        scores: Value,
        max_output_size_input: Value | None = None,
        overlap_threshold_input: Value | None = None,
        score_threshold_input: Value | None = None,
        *,
        max_output_size: int | None = None,
        overlap_threshold: float = 0.5,
        score_threshold: float = -math.inf,
    ) -> Value:
        if max_output_size_input is None and max_output_size is None:
            raise ConfigurationError("expected max_output_size, as an input or in i_args")
        dtype = "float64" if boxes.dtype == "float64" else "float32"

        def scalar(given: Value | None, argument: float | None, dtype: str) -> Value:
            value = given or boxes.graph.active.constant(argument, dtype)
            return ops.reshape(ops.cast(value, dtype), [])

        kept = NonMaxSuppression(given_overlaps)(
            ops.cast(boxes, dtype),
            ops.cast(scores, dtype),
            scalar(max_output_size_input, max_output_size, "int64"),
            scalar(overlap_threshold_input, overlap_threshold, dtype),
            scalar(score_threshold_input, score_threshold, dtype),
        )
        return ops.cast(kept, "int32")

    rule.__doc__ = f"{doc}\n\nAn input takes the place of the argument of the same name."
    for attach in reversed(samples):
        attach(rule)
    named(name, gives="int32", data_decides_sizes=True)(rule)


_TIE = (
    "ND4J drops a box whose overlap equals the threshold. dl4py keeps it, as TensorFlow and "
    "ND4J's `non_max_suppression` do."
)
_add_suppression(
    "non_max_suppression",
    "The indices of the best boxes that overlap no better one too much, best first.",
    _choosing(_BOXES, _SCORES, max_output_size=4),
    _choosing(_BOXES, _SCORES, 9, 0.9, 0.5, score_threshold=0.5),
    _choosing(_BOXES, _SCORES, max_output_size=4, score_threshold=2),
    _choosing(
        _BOXES,
        _SCORES,
        max_output_size=5,
        overlap_threshold=0.4,
        differs="ND4J fills the places of suppressed boxes with zeros, which read as box 0. dl4py "
        "gives only the boxes that are kept, as TensorFlow does.",
        reference=_indices(4, 0, 3),
    ),
    _choosing(
        _BOXES,
        _SCORES,
        max_output_size=4,
        score_threshold=0.25,
        differs="ND4J keeps a box whose score equals the threshold. dl4py drops it, as TensorFlow "
        "and ND4J's `non_max_suppression_v3` do.",
        reference=_indices(4, 0, 1),
    ),
    _choosing(_BOXES, _SCORES, rejected="expected max_output_size"),
    _choosing(_BOXES, _SCORES, -1, rejected="cannot be negative"),
    _choosing(_BOXES, _SCORES, 3, 1.5, rejected="from 0 to 1, found 1.5"),
)
sd_method(
    "image.non_max_suppression(boxes, scores, max_output_size, *, iou_threshold, score_threshold)",
    doc="""The indices of the best boxes, best first, but for those that overlap a better one.

    A box is two opposite corners. It is kept if its score is above `score_threshold`, and its
    intersection over union with each box kept before is at most `iou_threshold`.""",
    overlap_threshold="iou_threshold",
)(find("non_max_suppression").rule)
_add_suppression(
    "non_max_suppression_v3",
    "The same as `non_max_suppression`.",
    _choosing(_BOXES, _SCORES, max_output_size=9, overlap_threshold=0.6, score_threshold=0.25),
    _choosing(_BOXES.astype("float32"), _SCORES.astype("float32"), 5, np.float32(0.4)),
    _choosing(_BOXES, _SCORES, 5, differs=_TIE, reference=_indices(4, 0, 1, 3)),
    _choosing(
        *(_BOXES * [1, 0, 1, 0], _SCORES, 3),
        differs="ND4J gives a box without area again and again. dl4py gives it once, as TensorFlow "
        "does.",
        reference=_indices(4, 0, 1),
    ),
)
_add_suppression(
    "non_max_suppression_overlaps",
    "`non_max_suppression` for a matrix of the boxes' overlaps, in place of the boxes.",
    _choosing(_OVERLAPS, _SCORES, max_output_size=2, overlap_threshold=0.7, score_threshold=0.5),
    _choosing(_OVERLAPS.T, _SCORES, 4),
    _choosing(
        *(_OVERLAPS, _SCORES, 4),
        overlap_threshold=0.7,
        differs="ND4J sizes its output for the thresholds 0.5 and 0, whatever is given, and so "
        "loses boxes or crashes. dl4py gives all that are kept, as TensorFlow does.",
        reference=_indices(4, 0, 1, 2),
    ),
    _choosing(
        *(np.zeros((5, 5)), _SCORES, 3),
        differs="Where a box's overlap with itself is below the threshold, ND4J gives it again and "
        "again. dl4py gives it once, as TensorFlow does.",
        reference=_indices(4, 0, 1),
    ),
    _choosing(np.eye(5) + 0.5, _SCORES, 2, differs=_TIE, reference=_indices(4, 0)),
    _choosing(
        *(_OVERLAPS, _SCORES, 5, 1.0, 0.75),
        differs="ND4J ignores thresholds that come as inputs. dl4py uses them, as TensorFlow does.",
        reference=_indices(4, 0, 1),
    ),
    _choosing(_BOXES, _SCORES, 4, rejected="expected overlaps [n, n]"),
    given_overlaps=True,
)
