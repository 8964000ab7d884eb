"""Gradients of an op whose inputs and incoming gradients are permuted views with unit axes.

An axis of size 1 may have any stride, so a tensor that has one can pass for several memory formats.
A kernel that picks its loop by one test and its offsets by another then reads the wrong elements.
"""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, DataError, ShapeError
from dl4py.graph import Graph, Type
from dl4py.runtime import Executor, Variables, to_numpy

STEP = 1e-6
TOLERANCES = {"float64": 1e-9, "float32": 1e-4}
"""Both types are run, since fused kernels and oneDNN take only float32."""


@dataclass(frozen=True)
class Call:
    apply: Callable
    """From a graph and the inputs' values to the outputs that carry a gradient."""
    inputs: tuple
    varied: Collection[int]
    """The positions of the inputs to differentiate. The others are constants."""

    @property
    def arrays(self):
        return {position: self.inputs[position] for position in self.varied}

    def __str__(self):
        return f"shapes {[None if x is None else x.shape for x in self.inputs]}"

    def outputs(self, orders, dtype):
        """Each varied input is fed with its axes in the given order, and transposed back."""
        graph, values = Graph(), []
        for position, x in enumerate(self.inputs):
            if order := orders.get(position):
                fed = graph.placeholder(f"x{position}", Type(dtype, x.transpose(order).shape))
                values.append(ops.transpose(fed, np.argsort(order).tolist()))
            elif position in self.varied:
                values.append(graph.placeholder(f"x{position}", Type(dtype, x.shape)))
            else:
                values.append(x if x is None else graph.constant(x, _narrowed(x, dtype)))
        return [y for y in self.apply(graph, *values) if y.type.is_float]

    def results(self):
        outputs = self.outputs({}, "float64")
        feeds = {f"x{position}": x for position, x in self.arrays.items()}
        found = outputs and _executor(outputs).run(feeds, [y.name for y in outputs])
        return [to_numpy(found[y.name]) for y in outputs]


def _narrowed(x, dtype):
    return dtype if x.dtype == "float64" else None


def _executor(values, optimize=False):
    return Executor(values[0].graph, Variables(), optimize=optimize)


def with_unit_axes(call, rng):
    """The calls that the op also takes with some of these sizes cut to 1, in a random order.

    A sample gives axes the same size only if they must agree, so these are cut together.
    """
    sizes = sorted({n for x in call.arrays.values() for n in x.shape} - {0, 1})
    cuts = [x for count in range(len(sizes)) for x in itertools.combinations(sizes, count + 1)]
    for position in rng.permutation(len(cuts)):
        smaller = replace(call, inputs=tuple(_cut(x, cuts[position]) for x in call.inputs))
        try:
            results = smaller.results()
        except (ConfigurationError, DataError, ShapeError):  # a window or an index does not fit
            continue
        if all(np.isfinite(y).all() for y in results):  # the spread of one value, say, is not
            yield smaller


def _cut(x, sizes):
    is_setting = x is None or not x.ndim or (x.ndim == 1 and x.dtype.kind == "i")
    return x if is_setting else x[tuple(slice(1 if n in sizes else n) for n in x.shape)]


class Loss:
    """The outputs' sum under `weights`. With `rng`, every tensor gets a random memory order."""

    def __init__(self, call, weights, rng=None, dtype="float64", optimize=False):
        def order(x):
            return tuple(rng.permutation(x.ndim).tolist() if rng else range(x.ndim))

        self._orders = {position: order(x) for position, x in call.arrays.items()}
        outputs, orders, terms = call.outputs(self._orders, dtype), [*map(order, weights)], []
        for y, w, axes in zip(outputs, weights, orders, strict=True):
            # Where the weights are broadcast, the incoming gradient is an expanded view.
            if summed := [axis for axis, step in enumerate(w.strides) if w.size and not step]:
                y = ops.reduce("sum", y, summed, keep_dims=True)
                w = w[tuple(slice(None if step else 1) for step in w.strides)]
            flat = ops.cast(ops.reshape(ops.transpose(y, axes), [w.size]), "float64")
            terms.append(flat * w.transpose(axes).ravel())
        self._terms, self._executor = [x.name for x in terms], _executor(terms, optimize)
        self.description = f"{call}, {dtype}, {optimize=}, inputs {self._orders}, outputs {orders}"

    def __call__(self, arrays):
        found = self._executor.run(self._feeds(arrays), self._terms)
        return sum(x.sum().item() for x in found.values())

    def gradients(self, arrays):
        feeds = self._feeds(arrays)
        found = self._executor.gradients(feeds, self._terms, [*feeds]).gradients
        dense = (to_numpy(found[k]) if k in found else np.zeros(x.shape) for k, x in feeds.items())
        pairs = zip(self._orders.items(), dense, strict=True)
        return {position: x.transpose(np.argsort(order)) for (position, order), x in pairs}

    def _feeds(self, arrays):
        return {f"x{i}": arrays[i].transpose(order).copy() for i, order in self._orders.items()}


def check_gradients(call, rng, *, layouts=1, dtypes=tuple(TOLERANCES), is_derivative=True):
    """Central differences check the gradient in row-major order, and that checks the others."""
    if not (results := call.results()):
        return
    for broadcast in False, True:
        weights = [_weights(y.shape, rng, broadcast) for y in results]
        plain = Loss(call, weights)
        expected = plain.gradients(call.arrays)
        if is_derivative:
            _check_directional_derivatives(plain, call.arrays, expected, rng)
        for _, dtype, optimize in itertools.product(range(layouts), dtypes, (False, True)):
            loss = Loss(call, weights, rng, dtype, optimize)
            for position, found in loss.gradients(call.arrays).items():
                atol = TOLERANCES[dtype] * np.abs(expected[position]).max(initial=1)
                where = f"input {position} of {loss.description}"
                np.testing.assert_allclose(found, expected[position], 0, atol, False, where)


def check_with_unit_axes(call, cuts, **options):
    """The call itself, and at most `cuts` of those that have unit axes."""
    rng = np.random.default_rng(0)
    for each in call, *itertools.islice(with_unit_axes(call, rng), cuts):
        check_gradients(each, rng, **options)


def _weights(shape, rng, broadcast):
    stored = [1 if broadcast and rng.random() < 0.5 else size for size in shape]
    weights = rng.normal(size=stored)
    return np.broadcast_to(weights, shape) if broadcast else weights


def _check_directional_derivatives(loss, arrays, gradients, rng):
    for position, x in arrays.items():
        direction = rng.normal(size=x.shape)
        ahead, behind = (loss(arrays | {position: x + h * direction}) for h in (STEP, -STEP))
        np.testing.assert_allclose(
            (gradients[position] * direction).sum(),
            (ahead - behind) / (2 * STEP),
            rtol=1e-5,
            atol=1e-6,
            equal_nan=False,
            err_msg=f"input {position} of {loss.description}",
        )
