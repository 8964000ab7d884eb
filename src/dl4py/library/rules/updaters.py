"""One step of each updater, as an op: from a gradient and a state to a step and the next state.

Training does not use these, but `dl4py.train.updaters`, which works in place.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.library import distinct, named, sample
from dl4py.library.indices import single

Results = tuple[Value, ...]
Formula = TypeVar("Formula", bound=Callable[..., Results])

_SAMPLED = {"rate": 0.3, "epsilon": 0.01, "beta2": 0.95}


def _updater(name: str, *synonyms: str, outputs: int = 0) -> Callable[[Formula], Formula]:
    """Enters a formula whose keywords are its settings, or else `moments`.

    It has an output for each array that it takes, unless `outputs` says otherwise.
    """

    def enter(formula: Formula) -> Formula:
        spec = inspect.getfullargspec(formula)
        arrays, is_timed = spec.args, spec.kwonlyargs == ["moments"]
        keys = _Moments._fields[:-1] if is_timed else spec.kwonlyargs

        def plain(*inputs: Value, settings: tuple[float, ...] = ()) -> Results:
            return formula(*inputs[: len(arrays)], **_settings(arrays, keys, inputs, settings))

        def timed(*inputs: Value, settings: tuple[float, ...] = (), iteration: int = 0) -> Results:
            moments = _Moments(**_settings(arrays, keys, inputs, settings), t=iteration + 1)
            return formula(*inputs[: len(arrays)], moments=moments)

        rule: Callable[..., Results] = timed if is_timed else plain
        rule.__doc__ = f"{formula.__doc__}\n\nIt takes {_described(arrays, keys)}."
        states = [distinct(2, 3, low=0.1, high=3 - i / 2) for i in range(1, len(arrays))]
        values = [_SAMPLED.get(key, 0.8) for key in keys]
        clock = {"iteration": 2} if is_timed else {}
        sample(distinct(2, 3), *states, rejected="and 0 t_args")(rule)
        sample(distinct(2, 3), *states, *values)(rule)
        sample(distinct(2, 3), *states, settings=values, **clock)(rule)
        named(name, *synonyms, gives=[0] * (outputs or len(arrays)))(rule)
        return formula

    return enter


def _described(arrays: Sequence[str], keys: Sequence[str]) -> str:
    return f"the inputs {', '.join(arrays)}; and {', '.join(keys)} as t_args or as further inputs"


def _settings(
    arrays: Sequence[str], keys: Sequence[str], inputs: Sequence[Value], t_args: Sequence[float]
) -> dict[str, Value]:
    """Checks a call, and gives its settings by name. Inputs go before t_args, as in ND4J."""
    given, scalars = inputs[: len(arrays)], inputs[len(arrays) :]
    if len(given) < len(arrays) or len(scalars or t_args) != len(keys):
        found = f"{len(inputs)} inputs and {len(t_args)} t_args"
        raise ConfigurationError(f"expected {_described(arrays, keys)}, found {found}")
    first = given[0]
    if not first.type.is_float or not all(first.type.admits(x.shape) for x in given):
        found = " and ".join(str(x.type) for x in given)
        raise ShapeError(f"expected floats of one shape, found {found}")
    scalars = scalars or [first.graph.active.constant(x, first.dtype) for x in t_args]
    pairs = zip(keys, scalars, strict=True)
    return {key: ops.cast(single(x, key), first.dtype) for key, x in pairs}


def _blend(old: Value, new: Value, decay: Value) -> Value:
    return decay * old + (1 - decay) * new


@_updater("apply_sgd", "ApplyGradientDescent", outputs=1)
def _apply_sgd(parameters: Value, gradient: Value, *, rate: Value) -> Results:
    """The parameters after a step of gradient descent."""
    return (parameters - rate * gradient,)


@_updater("sgd_updater")
def _sgd(gradient: Value, *, rate: Value) -> Results:
    """The step of gradient descent."""
    return (rate * gradient,)


@_updater("nesterovs_updater")
def _nesterovs(gradient: Value, velocity: Value, *, rate: Value, momentum: Value) -> Results:
    """The step with Nesterov's momentum, and the next state."""
    velocity = momentum * velocity - rate * gradient
    return rate * gradient - momentum * velocity, velocity


@_updater("ada_grad_updater")
def _ada_grad(gradient: Value, squares: Value, *, rate: Value, epsilon: Value) -> Results:
    """AdaGrad's step, and the next state."""
    squares = squares + gradient * gradient
    return rate * gradient / (ops.sqrt(squares) + epsilon), squares


@_updater("rms_prop_updater")
def _rms_prop(
    gradient: Value, square: Value, *, rate: Value, decay: Value, epsilon: Value
) -> Results:
    """RmsProp's step, and the next state."""
    square = _blend(square, gradient * gradient, decay)
    return rate * gradient / (ops.sqrt(square) + epsilon), square


@_updater("ada_delta_updater")
def _ada_delta(
    gradient: Value, square: Value, step_square: Value, *, rho: Value, epsilon: Value
) -> Results:
    """AdaDelta's step, and the next state."""
    square = _blend(square, gradient * gradient, rho)
    step = gradient * ops.sqrt((step_square + epsilon) / (square + epsilon))
    return step, square, _blend(step_square, step * step, rho)


class _Moments(NamedTuple):
    """The settings of Adam and its relatives, and the step's number."""

    rate: Value
    beta1: Value
    beta2: Value
    epsilon: Value
    t: int

    @property
    def corrected_rate(self) -> Value:
        return self.rate / (1 - self.beta1**self.t)

    def usable(self, factor: Value) -> Value:
        """ND4J puts epsilon in the place of a factor that is 0, infinite or NaN."""
        is_usable = ops.logical_and(ops.not_equal(factor, 0), ops.equal(factor - factor, 0))
        return ops.where(is_usable, factor, self.epsilon)

    def advanced(self, square: Value, mean: Value, gradient: Value) -> tuple[Value, Value]:
        return _blend(square, gradient * gradient, self.beta2), _blend(mean, gradient, self.beta1)

    def step(self, square: Value, mean: Value) -> Value:
        factor = self.usable(self.corrected_rate * ops.sqrt(1 - self.beta2**self.t))
        return factor * mean / (ops.sqrt(square) + self.epsilon)


@_updater("adam_updater")
def _adam(gradient: Value, square: Value, mean: Value, *, moments: _Moments) -> Results:
    """Adam's step, and the next state."""
    square, mean = moments.advanced(square, mean, gradient)
    return moments.step(square, mean), square, mean


@_updater("ams_grad_updater")
def _ams_grad(
    gradient: Value, square: Value, mean: Value, largest: Value, *, moments: _Moments
) -> Results:
    """AMSGrad's step, and the next state."""
    square, mean = moments.advanced(square, mean, gradient)
    largest = ops.maximum(largest, square)
    return moments.step(largest, mean), square, mean, largest


@_updater("adabelief_updater")
def _ada_belief(gradient: Value, variance: Value, mean: Value, *, moments: _Moments) -> Results:
    """AdaBelief's step, and the next state."""
    mean = _blend(mean, gradient, moments.beta1)
    variance = _blend(variance, (gradient - mean) ** 2, moments.beta2) + moments.epsilon
    return moments.step(variance, mean), variance, mean


@_updater("ada_max_updater")
def _ada_max(gradient: Value, peak: Value, mean: Value, *, moments: _Moments) -> Results:
    """AdaMax's step, and the next state."""
    mean = _blend(mean, gradient, moments.beta1)
    peak = ops.maximum(moments.beta2 * peak, ops.absolute(gradient)) + 1e-32
    return moments.usable(moments.corrected_rate) * mean / peak, peak, mean


@_updater("nadam_updater")
def _nadam(gradient: Value, square: Value, mean: Value, *, moments: _Moments) -> Results:
    """Nadam's step, and the next state."""
    square, mean = moments.advanced(square, mean, gradient)
    ahead = _blend(mean, gradient, moments.beta1)
    return moments.corrected_rate * ahead / (ops.sqrt(square) + moments.epsilon), square, mean
