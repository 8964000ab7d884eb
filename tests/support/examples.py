"""What the property tests share: how many examples they draw, and when two results agree.

Each run draws the same examples. `DL4PY_EXAMPLES=2000 pytest tests/properties` draws that many new
ones for each property, and `--hypothesis-seed` repeats such a run.
"""

import os
from dataclasses import dataclass

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from dl4py import DataSet

TOLERANCE = 2e-5
"""As a share of an array's largest value."""
NUDGE = 1e-5
"""A relative change that is well above float32's rounding, and far below any fault's effect."""


def examples(count):
    asked = int(os.environ.get("DL4PY_EXAMPLES", 0))
    return settings(
        max_examples=asked or count,
        derandomize=not asked,
        database=None,
        deadline=None,
        print_blob=True,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


@dataclass(repr=False)
class Example:
    model: object
    data: DataSet
    recipe: list[str]

    def __repr__(self):
        return "\n".join(["", *self.recipe])


class Chooser:
    """Hypothesis makes the choices, and shrinks each towards its first option."""

    def __init__(self, draw):
        self._draw = draw
        self.rng = np.random.default_rng(self.number(0, 99))

    def pick(self, *options):
        return options[self.number(0, len(options) - 1)]

    def number(self, low, high):
        return self._draw(st.integers(low, high))

    def maybe(self):
        return self._draw(st.booleans())

    def order(self, count):
        return tuple(self._draw(st.permutations(range(count))))

    def floats(self, *shape):
        return np.asarray(self.rng.normal(size=shape), "float32")


def nudged(arrays, sign):
    rng = np.random.default_rng(0)
    return {
        name: np.asarray(x * (1 + sign * NUDGE * rng.normal(size=x.shape)), x.dtype)
        for name, x in arrays.items()
    }


def assert_agree(found, expected, neighbours, floor=1e-6):
    """`neighbours()` gives what is expected for nudged inputs.

    A random model can be ill-conditioned, or sit on a kink. Where rounding can explain a
    difference, the neighbours differ by more.
    """
    assert found.keys() == expected.keys()
    excess = {}
    for name, wanted in expected.items():
        assert (found[name].shape, found[name].dtype) == (wanted.shape, wanted.dtype), name
        assert np.isfinite(wanted).all(), name
        gap = _largest(found[name] - wanted) - TOLERANCE * _largest(wanted) - floor
        if not gap <= 0:
            excess[name] = gap
    others = [*neighbours()] if excess else ()
    for name, gap in excess.items():
        sway = max(_largest(other[name] - expected[name]) for other in others)
        assert gap <= 2 * sway, (
            f"{name!r} is off by {_largest(found[name] - expected[name]):.3g}, with values up to "
            f"{_largest(expected[name]):.3g} that a nudge moves by {sway:.3g}"
        )


def _largest(x):
    return np.abs(x).max(initial=0)
