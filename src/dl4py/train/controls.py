"""The training settings that every kind of model takes alike. They select by role and scope."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

from dl4py.errors import ConfigurationError, located, unknown_name
from dl4py.graph.scopes import is_within
from dl4py.train.constraints import Constraint, Constraints
from dl4py.train.normalization import GradientNormalization
from dl4py.train.parameters import Parameter, depths
from dl4py.train.regularization import Regularization, listed
from dl4py.train.rules import LayerRule, UpdateRule
from dl4py.train.schedules import ScaledSchedule, check_positive, check_range
from dl4py.train.updaters import NoOp, RateUpdater

_SPARED = {"bias": ("bias",), "norm": ("norm_scale", "norm_shift"), "embedding": ("embedding",)}
_CONSTRAINED = {"weights": ("weight", "embedding"), "biases": ("bias",)}
PENALTIES = "l1", "l2", "weight_decay"
BIAS_PENALTIES = "l1_bias", "l2_bias", "weight_decay_bias"
BY_SCOPE = "gradient_normalization", "gradient_normalization_threshold", "constraints"


class Override(NamedTuple):
    """One of a layer's training settings, for the parameters of one scope or, with "", for all."""

    scope: str
    setting: str
    value: Any
    """A weight decay is pairs of its coefficient and `apply_lr`, which any file can hold."""


@dataclass(frozen=True, kw_only=True)
class Controls:
    max_grad_norm: float | None = None
    """Scales all gradients down together, so that their joint L2 norm is at most this."""
    no_decay: Sequence[str] = ()
    """What no penalty or decay applies to: "bias", "norm", "embedding", or scopes."""
    layer_decay: float | None = None
    """Each block's learning rate over that of the next one."""
    gradient_normalization: str | None = None
    gradient_normalization_threshold: float | None = None
    constraints: Constraints = ()
    """These three are as for a layer, with each scope for one. A network's are in its layers."""
    overrides: Sequence[Override] = ()
    """The settings of a graph's biases and added layers. `TransferLearning` writes these."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "no_decay", listed(self.no_decay))
        object.__setattr__(self, "constraints", listed(self.constraints))
        object.__setattr__(self, "overrides", tuple(Override(*x) for x in self.overrides))
        for name, off in ("max_grad_norm", math.inf), ("layer_decay", 1):
            if (value := getattr(self, name)) == off:
                object.__setattr__(self, name, None)
            elif value is not None:
                check_range(name, value)
                check_positive(name, value)
        for name, kind in ("no_decay", str), ("constraints", Constraint):
            if strays := [x for x in getattr(self, name) if not isinstance(x, kind)]:
                raise ConfigurationError(f"{name} takes a {kind.__name__}, found {strays[0]!r}")
        GradientNormalization.of(self.gradient_normalization, self.gradient_normalization_threshold)

    def _within(self, parameters: Sequence[Parameter]) -> Self:
        """Without the names that an edit has left with nothing to select."""
        names = {x.name for x in parameters}
        kept = [x for x in self.no_decay if x in _SPARED or any(y.is_in(x) for y in parameters)]
        constraints = _renaming(self.constraints, lambda x: x if x in names else None)
        return replace(self, no_decay=kept, constraints=constraints)

    def _following(self, old: str, new: str) -> Self:
        """For a variable that was renamed, and so may have left a scope."""
        is_spared = any(is_within(old, x) for x in self.no_decay if x not in _SPARED)
        rename = partial(_renaming, name=lambda x: new if x == old else x)
        return replace(
            self,
            no_decay=[*self.no_decay, new] if is_spared else self.no_decay,
            constraints=rename(self.constraints),
            overrides=[
                x._replace(value=rename(x.value)) if x.setting == "constraints" else x
                for x in self.overrides
            ],
        )

    def _overridden(self, scope: str) -> dict[str, Any]:
        return {x.setting: x.value for y in ("", scope) for x in self.overrides if x.scope == y}


@dataclass(frozen=True)
class Policy:
    """Turns the rules that a model's layers or configuration give into those that it trains by."""

    controls: Controls = field(default_factory=Controls)

    def applied(
        self, rules: Mapping[str, UpdateRule], parameters: Sequence[Parameter]
    ) -> dict[str, UpdateRule]:
        controls, result = self.controls, dict(rules)
        for name in _spared(controls.no_decay, parameters) & rules.keys():
            result[name] = _without_decay(result[name])
        if decay := controls.layer_decay:
            for name, depth in depths(parameters).items():
                if depth and name in rules and not isinstance(rules[name].updater, NoOp):
                    result[name] = _scaled(result[name], decay**depth)
        for layer in _layer_rules(controls, parameters):
            result |= {x: replace(result[x], layer=layer) for x in rules.keys() & layer.variables}
        return result


def _renaming(constraints: Constraints, name: Callable[[str], str | None]) -> Constraints:
    """A variable whose name becomes None is left out, and so is a constraint that has none left."""
    renamed = (
        x if isinstance(x.params, str) else replace(x, params=[*filter(None, map(name, x.params))])
        for x in listed(constraints)
    )
    return tuple(x for x in renamed if x.params)


def _spared(selectors: Sequence[str], parameters: Sequence[Parameter]) -> set[str]:
    names = set()
    for selector in selectors:
        if selector in _SPARED:
            names |= {x.name for x in parameters if x.role in _SPARED[selector]}
        elif found := {x.name for x in parameters if x.is_in(selector)}:
            names |= found
        else:
            known = [*_SPARED, *dict.fromkeys(x.scope for x in parameters)]
            raise unknown_name("role or scope for no_decay named", selector, known)
    return names


def _without_decay(rule: UpdateRule) -> UpdateRule:
    updater = rule.updater
    if isinstance(updater, RateUpdater):
        updater = replace(updater, decoupled_decay=0.0)
    return replace(rule, updater=updater, regularization=Regularization())


def _scaled(rule: UpdateRule, factor: float) -> UpdateRule:
    if not isinstance(updater := rule.updater, RateUpdater):
        raise ConfigurationError(f"{type(updater).__name__} has no learning rate to scale")
    rate = ScaledSchedule(updater.learning_rate, factor)
    return replace(rule, updater=replace(updater, learning_rate=rate))


def _layer_rules(controls: Controls, parameters: Sequence[Parameter]) -> list[LayerRule]:
    by_scope, rules = defaultdict(list), []
    for parameter in (x for x in parameters if x.trainable):
        by_scope[parameter.scope].append(parameter)
    names = [x.name for x in parameters]  # a frozen one's constraint waits until it is thawed
    for constraint in listed(controls.constraints):
        for name in () if isinstance(constraint.params, str) else {*constraint.params} - {*names}:
            raise unknown_name("variable to constrain named", name, names)
    for scope, members in by_scope.items():
        settings = vars(controls) | controls._overridden(scope)
        mode, threshold, given = (settings[key] for key in BY_SCOPE)
        normalization = GradientNormalization.of(mode, threshold)
        if normalization.mode != "none" or given:
            pairs = tuple((x.name, c) for c in given for x in members if _is_constrained(x, c))
            rules.append(LayerRule(tuple(x.name for x in members), normalization, pairs))
    return rules


def _is_constrained(parameter: Parameter, constraint: Constraint) -> bool:
    if isinstance(group := constraint.params, str):
        is_chosen = group == "all" or parameter.role in _CONSTRAINED[group]
    else:
        is_chosen = parameter.name in group
    if is_chosen:
        with located(f"{type(constraint).__name__} on {parameter.name}"):
            constraint.check(parameter.rank)
    return is_chosen
