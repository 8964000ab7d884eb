"""Finds a learning rate that suits a trained model, and schedules it.

The size of the weights only bounds it. Of two ResNet-18s with the same weights, the one whose
batch norms still normalise trains best at many times the rate that destroys the one in which an
exporter has folded them. What does carry over between models is the size of a step in function
space: how far it moves the features that the head reads.
"""

import math
import statistics
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from dl4py.data.arrays import Array
from dl4py.data.dataset import Batches
from dl4py.jobs.models import AnyModel
from dl4py.runtime.executor import WHOLE
from dl4py.train import CosineSchedule, RampSchedule, Schedule
from dl4py.train.schedules import Clock, current
from dl4py.train.updaters import RateUpdater

_ALONG_GRADIENT, _AT_RANDOM = 0.5, 0.05
"""How far a critical step moves the features: as a share of their norm, and of their spread."""
_PEAK_OVER_CRITICAL = 2.25
"""After its warm-up Adam steps by a fraction of the rate, since its gradients disagree."""
_FULL_WARM_UP = 6
"""Steps. With fewer, the peak is lower in proportion, so that the first step stays as small."""
_HIGHEST_PEAK, _HIGHEST_FOR_HEAD = 1e-2, 3e-3
_HIGHEST_SHARE = 0.03
"""Of a typical weight. Batch norm hides from the features how much of a filter a step erases."""
_LOWEST_SHARE, _HIGHEST_FLOOR = 0.01, 3e-3
"""Where batch norms follow the weights, a step counts by its share of them. Alike classes lie
close together, so their spread alone would ask for a rate at which such a model hardly moves."""
_FIRST_PROBE, _PROBE_EXAMPLES = 1e-6, 16


def default_rate(model: AnyModel, features: str, batches: Batches, epochs: int, seed: int) -> float:
    """Adam's peak rate, from one backward pass and about ten forward passes.

    Adam moves each parameter by about the rate: at first against its gradient's sign, and later,
    as the batches disagree, more and more at random. Each kind of step has a critical rate, by how
    far it moves the `features` of other examples, and the peak follows their geometric mean. The
    model is left as it was.
    """
    shuffled = (data for data, _ in batches.epoch(np.random.default_rng(seed)) if data)
    first = next(shuffled)
    others = [*islice(shuffled, math.ceil(_PROBE_EXAMPLES / len(first)))] or [first]

    def measure() -> Array:
        found = [model._training_value(batch, features) for batch in others]
        return np.concatenate(found, dtype=float)

    start = measure()
    norm, spread = np.linalg.norm(start), np.linalg.norm(start - start.mean(axis=0))
    gradients = next(model._backpropagate(first, None, WHOLE)).gradients
    downhill = {name: x.sign() for name, x in gradients.items() if name not in _head(model)}
    if not downhill or not spread:  # only the head trains, or the data tells nothing
        return _head_rate(model)
    stored = {name: model._variables[name].clone() for name in downhill}
    rng = np.random.default_rng(seed)
    random = {name: _random_signs(x, rng) for name, x in stored.items()}

    def movement(signs: dict[str, Tensor], unit: float, rate: float) -> float:
        for name, sign in signs.items():
            torch.sub(stored[name], sign, alpha=rate, out=model._variables[name])
        return float(np.linalg.norm(measure() - start) / unit)

    weights = [x.name for x in model._parameters() if x.role == "weight" and x.name in stored]
    sizes = [size for name in weights if (size := _rms(stored[name]))] or [math.inf]
    highest = min(_HIGHEST_SHARE * statistics.median(sizes), _HIGHEST_PEAK)
    factor = _PEAK_OVER_CRITICAL * min(_warm_up(epochs * (batches.count or 1)) / _FULL_WARM_UP, 1)
    try:
        critical = statistics.geometric_mean(
            critical_rate(partial(movement, *step), _HIGHEST_PEAK / factor)
            for step in ((downhill, _ALONG_GRADIENT * norm), (random, _AT_RANDOM * spread))
        )
    finally:
        for name, x in stored.items():
            model._variables[name].copy_(x)
    is_normalized = len(model._graph.updates) >= len(weights) > 0  # two statistics for each norm
    floor = min(_LOWEST_SHARE * statistics.median(sizes), _HIGHEST_FLOOR) if is_normalized else 0
    peak = min(max(factor * critical, floor), highest)
    return float(f"{peak:.2g}")  # the printed rate repeats the run


def _random_signs(like: Tensor, rng: np.random.Generator) -> Tensor:
    signs = rng.integers(2, size=like.shape, dtype="int8") * 2 - 1
    return torch.empty_like(like, dtype=torch.int8).copy_(torch.as_tensor(signs))


def critical_rate(movement: Callable[[float], float], highest: float) -> float:
    """Where `movement` reaches 1. It grows in proportion to the rate at first, then more slowly."""
    rate, below = min(_FIRST_PROBE, highest), None
    while (moved := movement(rate)) < 1:
        if rate >= highest:
            return highest
        below = rate, moved
        rate = min(rate * max(1 / max(moved, 0.01), 1.5), highest)
    if not below:
        return rate / moved if math.isfinite(moved) else rate / 10
    low, moved_less = below
    share = (1 - moved_less) / (moved - moved_less) if math.isfinite(moved) else 0
    return low + share * (rate - low)


def _head_rate(model: AnyModel) -> float:
    """The head fits already, so a step moves it by at most 1% of a typical weight."""
    return min(_rms(model._variables[_head(model)[0]]) / 100, _HIGHEST_FOR_HEAD)


def _rms(x: Tensor) -> float:
    return float(x.float().square().mean().sqrt())


def schedule(model: AnyModel, peak: float, iterations: int) -> None:
    [head] = model.outputs
    model.set_learning_rate(_rise_and_fall(peak, iterations))
    model.set_learning_rate(_rise_and_fall(min(peak, _head_rate(model)), iterations), head)


def peak_rate(model: AnyModel, iterations: int) -> float:
    """What `schedule` set, also in a checkpoint."""
    updaters = (x.updater for x in model._trainer.rules.values())
    first = max(current(x.learning_rate, Clock()) for x in updaters if isinstance(x, RateUpdater))
    return first * _warm_up(iterations)


def _rise_and_fall(peak: float, iterations: int) -> Schedule:
    """A short warm-up, while Adam's estimates are poor, and then half a cosine."""
    return RampSchedule(CosineSchedule(peak, iterations), _warm_up(iterations))


def _warm_up(iterations: int) -> int:
    return math.ceil(iterations / 10)


def _head(model: AnyModel) -> tuple[str, str]:
    [head] = model.outputs
    return f"{head}_W", f"{head}_b"
