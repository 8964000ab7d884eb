"""Tables of calls to a namespace's methods, with results from outside the project."""

import inspect

import numpy as np
import pytest

from dl4py import SameDiff
from support.named_ops import listed


class Call:
    """Arrays, alone or in a list, become placeholders whose first size is unknown.

    `expected` is the result, a tuple of results, or a function of the arguments that gives it.
    `holds` takes its place for a random op.
    """

    def __init__(self, method, /, *args, expected=None, holds=None, **kwargs):
        self.method, self.args, self.kwargs = method, args, kwargs
        self.expected, self.holds = expected, holds

    def check(self, namespace):
        sd, feeds = SameDiff(), {}

        def fed(x):
            if isinstance(x, list) and x and isinstance(x[0], np.ndarray):
                return [*map(fed, x)]
            if not isinstance(x, np.ndarray):
                return x
            feeds[name := f"x{len(feeds)}"] = x
            return sd.placeholder(name, x.shape and (None, *x.shape[1:]), x.dtype)

        method = getattr(getattr(sd, namespace) if namespace else sd, self.method)
        naming = {"name": "result"} if "name" in inspect.signature(method).parameters else {}
        kwargs = {key: fed(x) for key, x in self.kwargs.items()}
        results = listed(method(*map(fed, self.args), **kwargs, **naming))
        assert not naming or results[0] == sd["result"]
        actual = list(sd.output(feeds, results).values())
        if self.holds:
            assert self.holds(*actual)
            return
        expected = self.expected(*self.args) if callable(self.expected) else self.expected
        expected = expected if isinstance(expected, tuple) else (expected,)
        for variable, ours, theirs in zip(results, actual, expected, strict=True):
            assert (variable.dtype, ours.shape) == (ours.dtype.name, np.shape(theirs))
            tolerance = 1e-7 if ours.dtype == "float64" else 1e-5
            np.testing.assert_allclose(ours.astype(float), theirs, tolerance, tolerance)


def each_call(calls):
    return pytest.mark.parametrize("call", calls, ids=lambda call: call.method)
