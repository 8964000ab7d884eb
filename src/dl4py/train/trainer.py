"""One update of a model's variables from their gradients, in DL4J's order of operations."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from dl4py.runtime import Gradients, Variables
from dl4py.train.constraints import Constraint
from dl4py.train.normalization import GradientNormalization, Normalizer, clip_by_global_norm
from dl4py.train.regularization import Regularization
from dl4py.train.schedules import Clock, current
from dl4py.train.state import TrainingState
from dl4py.train.updaters import RateUpdater, Updater

_KERAS_CLIPPING = {"clipnorm": "clip_l2_per_layer", "clipvalue": "clip_element_wise_absolute_value"}
_MODERATE = 1e12
"""No step of this size takes a finite float32 to infinity."""


@dataclass(frozen=True)
class LayerRule:
    """What DL4J does to a layer as a whole, its running statistics included."""

    variables: tuple[str, ...]
    normalization: GradientNormalization
    constraints: tuple[tuple[str, Constraint], ...]
    """Each with the name of its variable, in the order that they apply."""


@dataclass(frozen=True)
class UpdateRule:
    """How one variable is updated."""

    updater: Updater
    regularization: Regularization = field(default_factory=Regularization)
    layer: LayerRule | None = None
    pretrain_only: bool = False
    """Its penalty is no part of a supervised score."""
    ascends: bool = False
    """The step is added, so that the loss grows."""
    clipped_with: str | None = field(default=None, compare=False)
    """A variable with which it is one in Keras, and so shares a `clipnorm`."""


class Trainer:
    """Applies a model's update rules to its variables, and advances its training state."""

    def __init__(
        self,
        variables: Variables,
        rules: Mapping[str, UpdateRule],
        seed: int,
        *,
        pretraining: bool = False,
    ) -> None:
        self.variables, self._pretraining = variables, pretraining
        self.state = TrainingState(seed)
        self.set_rules(rules)

    def set_rules(
        self, rules: Mapping[str, UpdateRule], max_grad_norm: float | None = None
    ) -> None:
        """Change settings, such as a learning rate. Every variable keeps its own state."""
        self.rules, self.max_grad_norm = dict(rules), max_grad_norm
        self._step: _Step | None = None
        self._penalized: dict[Regularization, list[str]] = defaultdict(list)
        for name, rule in rules.items():
            if rule.regularization and (self._pretraining or not rule.pretrain_only):
                self._penalized[rule.regularization].append(name)

    def penalty(self) -> Tensor | float:
        return sum(
            regularization.penalty([self.variables[name] for name in names], self.state.clock)
            for regularization, names in self._penalized.items()
        )

    def score(self, found: Gradients) -> Tensor:
        return found.loss + self.penalty() if self._penalized else found.loss

    def apply(self, found: Gradients) -> bool:
        """Take one step, or none if a gradient or a new value is not finite.

        Variables without a gradient stay.
        """
        step = self._step_for(found)
        if not step.take(found, self.variables, self.state.clock):
            return False
        self._tick()
        return True

    def apply_if(self, condition: Tensor, found: Gradients) -> Tensor:
        """As `apply`, but the device decides, so nothing waits for it. The clock moves anyway."""
        condition = self._step_for(found).take_if(
            condition, found, self.variables, self.state.clock
        )
        self._tick()
        return condition

    def _step_for(self, found: Gradients) -> "_Step":
        names = tuple(found.gradients), tuple(found.updates)
        step = self._step  # only one step's blocks can own the updater's state
        if not step or step.names != names or step.owned is not self.state.updater:
            step = self._step = _Step(self, *names)
        return step

    def _tick(self) -> None:
        iteration, epoch = self.state.clock
        self.state.clock = Clock(iteration + 1, epoch)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_step": None}


class _Step:
    """The work of an update, laid out once for the trainable variables and the statistics."""

    def __init__(
        self, trainer: Trainer, trainable: tuple[str, ...], statistics: tuple[str, ...]
    ) -> None:
        self.names, self._max_grad_norm = (trainable, statistics), trainer.max_grad_norm
        self.owned = trainer.state.updater
        members: dict[tuple[UpdateRule, torch.dtype], list[str]] = defaultdict(list)
        for name in trainable:
            rule = replace(trainer.rules[name], layer=None, pretrain_only=False)
            members[rule, trainer.variables[name].dtype].append(name)
        self._blocks = [_Block(rule, names, trainer) for (rule, _), names in members.items()]
        self._gradients = {
            name: view for block in self._blocks for name, view in block.gradients.items()
        }

        self._clipped_together: dict[float, list[Tensor]] = defaultdict(list)
        for block in self._blocks:
            if most := getattr(block.updater, "global_clipnorm", None):
                self._clipped_together[most].append(block.gradient)

        layers = dict.fromkeys(filter(None, (trainer.rules[name].layer for name in trainable)))
        self._constraints = [entry for layer in layers for entry in layer.constraints]
        moving = {*trainable, *statistics}
        alike: dict[GradientNormalization, list[list[str]]] = defaultdict(list)
        for layer in layers:
            if layer.normalization.mode != "none":
                alike[layer.normalization].append([n for n in layer.variables if n in moving])
        device = trainer.variables.device
        self._normalizers = [Normalizer(kind, group, device) for kind, group in alike.items()]
        normalized = {name for group in alike.values() for layer in group for name in layer}
        self._normalized_statistics = [name for name in statistics if name in normalized]

    def take(self, found: Gradients, variables: Variables, clock: Clock) -> bool:
        vectors = self._gather(found)
        norms = [*map(_norm, vectors)]
        if not all(map(_is_finite, vectors, norms)):
            return False
        # Copying the state would slow every step, so it is done only where one may overflow.
        is_risky = any(map(_Block.is_risky, self._blocks, norms, repeat(clock)))
        earlier = [(x, x.clone()) for block in self._blocks for x in block.state if is_risky]
        updates = self._make_steps(found, variables, clock)
        if not all(block.stays_finite(variables) for block in self._blocks):
            for part, before in earlier:
                part.copy_(before)
            return False
        self._commit(updates, variables)
        return True

    def take_if(
        self, condition: Tensor, found: Gradients, variables: Variables, clock: Clock
    ) -> Tensor:
        """A step that is not taken becomes zeros, so no kernel is launched for each variable."""
        for vector in self._gather(found):
            condition = condition & vector.isfinite().all()
        guarded = [part for block in self._blocks for part in block.state]
        guarded += variables.several(dict.fromkeys(name for name, _ in self._constraints))
        earlier = [x.clone() for x in guarded]
        updates = self._make_steps(found, variables, clock)
        for block in self._blocks:
            condition = condition & block.would_be_finite(variables)
        for block in self._blocks:
            block.gradient.masked_fill_(~condition, 0)
        self._commit(_chosen(condition, updates, variables), variables)
        for x, before in zip(guarded, earlier, strict=True):
            torch.where(condition, x, before, out=x)
        return condition

    def _gather(self, found: Gradients) -> list[Tensor]:
        """Lay the gradients end to end. It gives them and the statistics, in a few vectors."""
        if self._gradients:
            given = [found.gradients[name] for name in self._gradients]
            torch._foreach_copy_([*self._gradients.values()], given)
        flat = [block.gradient for block in self._blocks]
        return [*flat, _flat(found.updates.values())] if found.updates else flat

    def _make_steps(
        self, found: Gradients, variables: Variables, clock: Clock
    ) -> dict[str, Tensor]:
        """Turn the gradients into steps, and give the new statistics. No variable changes yet."""
        updates = self._normalize(found.updates, variables) if self._normalizers else found.updates
        if self._max_grad_norm:  # with PyTorch's epsilon
            clip_by_global_norm([x.gradient for x in self._blocks], self._max_grad_norm, 1e-6)
        for block in self._blocks:
            block.add_penalties(variables, clock)
        for most, vectors in self._clipped_together.items():
            clip_by_global_norm(vectors, most)
        for block in self._blocks:
            block.make_steps(variables, clock)
        return updates

    def _commit(self, updates: dict[str, Tensor], variables: Variables) -> None:
        for block in self._blocks:
            block.commit(variables)
        if updates:
            torch._foreach_copy_(variables.several(updates), [*updates.values()])
        for name, constraint in self._constraints:
            constraint.apply(variables[name])

    def _normalize(self, updates: dict[str, Tensor], variables: Variables) -> dict[str, Tensor]:
        """To DL4J the change of a running statistic is one more gradient of its layer."""
        changes = {name: variables[name] - updates[name] for name in self._normalized_statistics}
        for normalizer in self._normalizers:
            normalizer.apply(self._gradients | changes)
        return updates | {name: variables[name] - change for name, change in changes.items()}


def _chosen(condition: Tensor, new: dict[str, Tensor], old: Variables) -> dict[str, Tensor]:
    """The new statistics if `condition` holds, and else the old ones."""
    if not new:
        return new
    chosen = torch.where(condition, _flat(new.values()), _flat(old.several(new)))
    pieces = chosen.split_with_sizes([x.numel() for x in new.values()])
    return {name: piece.view_as(x) for (name, x), piece in zip(new.items(), pieces, strict=True)}


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([x.flatten() for x in tensors])


def _norm(x: Tensor) -> float:
    return math.sqrt(torch.dot(x, x))  # as fast as a sum, and it bounds every element


def _is_finite(x: Tensor, norm: float) -> bool:
    return math.isfinite(norm) or bool(x.isfinite().all())  # the norm alone may overflow


class _Block:
    """Variables with one rule, whose gradients and state lie end to end for one updater call."""

    def __init__(self, rule: UpdateRule, names: list[str], trainer: Trainer) -> None:
        self._rule, self.updater, self._sign = rule, rule.updater, 1 if rule.ascends else -1
        parameters = [trainer.variables[name] for name in names]
        sizes = [parameter.numel() for parameter in parameters]

        def views(flat: Tensor) -> list[Tensor]:
            pieces = zip(torch.split(flat, sizes), parameters, strict=True)
            return [piece.as_strided(like.shape, like.stride()) for piece, like in pieces]

        # float16 would round epsilon and most squared gradients to zero.
        wide = torch.promote_types(parameters[0].dtype, torch.float32)
        self._is_narrow = wide != parameters[0].dtype
        self.gradient = parameters[0].new_empty(sum(sizes), dtype=wide)
        self.gradients = dict(zip(names, views(self.gradient), strict=True))
        self.state = [torch.full_like(self.gradient, x) for x in rule.updater._initial_state]
        for name, *parts in zip(names, *map(views, self.state), strict=True):
            for part, earlier in zip(parts, trainer.state.updater.get(name, ()), strict=False):
                part.copy_(earlier)
            trainer.state.updater[name] = tuple(parts)
        as_in_keras = defaultdict(list)
        for name in names:
            as_in_keras[trainer.rules[name].clipped_with or name].append(name)
        self._clippers = [
            Normalizer(
                GradientNormalization(mode, most), [*as_in_keras.values()], self.gradient.device
            )
            for setting, mode in _KERAS_CLIPPING.items()
            if (most := getattr(rule.updater, setting, None))
        ]

    def is_risky(self, gradient_norm: float, clock: Clock) -> bool:
        return self._is_narrow or not gradient_norm * max(self._rate(clock), 1) < _MODERATE

    def add_penalties(self, variables: Variables, clock: Clock) -> None:
        if regularization := self._rule.regularization:
            gradients = [*self.gradients.values()]
            regularization.add_to_gradients(gradients, variables.several(self.gradients), clock)

    def make_steps(self, variables: Variables, clock: Clock) -> None:
        updater, regularization = self.updater, self._rule.regularization
        parameters = variables.several(self.gradients)
        gradients, rate = [*self.gradients.values()], self._rate(clock)
        for clipper in self._clippers:
            clipper.apply(self.gradients)
        updater._step(self.gradient, self.state, clock)
        regularization.add_to_steps(gradients, parameters, clock, rate)
        if isinstance(updater, RateUpdater) and updater.decoupled_decay:
            torch._foreach_add_(gradients, parameters, alpha=updater.decoupled_decay * rate)

    def stays_finite(self, variables: Variables) -> bool:
        is_moderate = not self._is_narrow and _norm(self.gradient) < _MODERATE
        return is_moderate or bool(self.would_be_finite(variables))

    def would_be_finite(self, variables: Variables) -> Tensor:
        if not self.gradient.numel():
            return self.gradient.new_ones((), dtype=torch.bool)
        parameters, steps = variables.several(self.gradients), [*self.gradients.values()]
        moved = torch._foreach_add(parameters, steps, alpha=self._sign)
        largest = torch.stack(torch._foreach_norm([x for x in moved if x.numel()], math.inf))
        return largest.to(parameters[0].dtype).isfinite().all()

    def commit(self, variables: Variables) -> None:
        steps = [*self.gradients.values()]
        torch._foreach_add_(variables.several(self.gradients), steps, alpha=self._sign)

    def _rate(self, clock: Clock) -> float:
        updater = self.updater
        return current(updater.learning_rate, clock) if isinstance(updater, RateUpdater) else 1.0
