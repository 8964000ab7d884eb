"""A compiled float32 graph beside the interpreter, which runs it in float64 under autograd."""

import numpy as np
import pytest

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.kernels import machine
from dl4py.runtime import Executor, Variables
from dl4py.runtime.program import Program

needs_kernels = pytest.mark.skipif(
    not machine.is_supported(), reason="no kernels for this processor"
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def executor(build, arrays, dtype):
    """Each array is a variable, in `dtype` if it holds floats."""
    graph, variables, values = Graph(), Variables(), {}
    for name, array in arrays.items():
        own = dtype if array.dtype.kind == "f" else array.dtype.name
        variables.assign(name, array, own)
        values[name] = graph.variable(name, Type(own, array.shape))
    y = ops.named(build(**values), "y")
    ops.named(y * normal(*y.shape, seed=9).astype(dtype), "loss")
    return Executor(graph, variables, optimize=dtype == "float32")


def assert_close(found, expected, what, tolerance):
    scale = max(expected[expected.isfinite()].abs().tolist(), default=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def check(build, fixed=(), tolerance=1e-5, **arrays):
    """Values and gradients. It gives the kernels and ops that ran, and "PyTorch" if that did."""
    compiled, plain = (executor(build, arrays, dtype) for dtype in ("float32", "float64"))
    trainable = [name for name, x in arrays.items() if name not in fixed and x.dtype.kind == "f"]
    ran, call = set(), Program.__call__

    def noting(self, *arguments, **options):
        for step in self.table.listing.values():
            ran.update([step.kernel, *step.ops.split(" + ")], [] if step.tasks else ["PyTorch"])
        return call(self, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "__call__", noting)
        found = compiled.gradients({}, "loss", trainable, ["y"])
        inferred = compiled.run({}, ["y"])["y"]
    expected = plain.gradients({}, "loss", trainable, ["y"])
    assert_close(inferred, expected.outputs["y"], "inference", tolerance)
    assert_close(found.outputs["y"], expected.outputs["y"], "training", tolerance)
    assert found.gradients.keys() == expected.gradients.keys()
    for name, gradient in expected.gradients.items():
        assert_close(found.gradients[name], gradient, name, tolerance)
    return ran
