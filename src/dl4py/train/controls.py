"""The training settings that every kind of model takes alike. They select by role and scope."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dl4py.errors import ConfigurationError, located, unknown_name
from dl4py.train.constraints import Constraint, Constraints
from dl4py.train.normalization import GradientNormalization
from dl4py.train.parameters import Parameter, depths
from dl4py.train.regularization import Regularization, listed
from dl4py.train.schedules import ScaledSchedule, check_positive, check_range
from dl4py.train.trainer import LayerRule, UpdateRule
from dl4py.train.updaters import RateUpdater

_SPARED = {"bias": ("bias",), "norm": ("norm_scale", "norm_shift"), "embedding": ("embedding",)}
_CONSTRAINED = {"weights": ("weight", "embedding"), "biases": ("bias",)}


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "no_decay", listed(self.no_decay))
        object.__setattr__(self, "constraints", listed(self.constraints))
        if self.max_grad_norm == math.inf:
            object.__setattr__(self, "max_grad_norm", None)
        for name in "max_grad_norm", "layer_decay":
            if (value := getattr(self, name)) is not None:
                check_range(name, value)
                check_positive(name, value)
        for name, kind in ("no_decay", str), ("constraints", Constraint):
            if strays := [x for x in getattr(self, name) if not isinstance(x, kind)]:
                raise ConfigurationError(f"{name} takes a {kind.__name__}, found {strays[0]!r}")
        self._normalization()

    def _normalization(self) -> GradientNormalization:
        return GradientNormalization.of(
            self.gradient_normalization, self.gradient_normalization_threshold
        )


@dataclass(frozen=True)
class Policy:
    """Turns the rules that a model's layers or configuration give into those that it trains by."""

    controls: Controls = field(default_factory=Controls)
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    """By parameter."""

    def applied(
        self, rules: Mapping[str, UpdateRule], parameters: Sequence[Parameter]
    ) -> dict[str, UpdateRule]:
        controls, result = self.controls, dict(rules)
        for name in _spared(controls.no_decay, parameters) & rules.keys():
            result[name] = _without_decay(result[name])
        for name, factor in self._factors(parameters).items():
            if name in rules and factor != 1:
                result[name] = _scaled(result[name], factor)
        for layer in _layer_rules(controls, [x for x in parameters if x.trainable]):
            result |= {x: replace(result[x], layer=layer) for x in rules.keys() & layer.variables}
        return result

    def _factors(self, parameters: Sequence[Parameter]) -> Mapping[str, float]:
        if not (decay := self.controls.layer_decay):
            return self.rate_factors
        pairs = depths(parameters).items()
        return {name: decay**depth * self.rate_factors.get(name, 1) for name, depth in pairs}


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
    normalization, constraints = controls._normalization(), listed(controls.constraints)
    if normalization.mode == "none" and not constraints:
        return []
    by_scope = defaultdict(list)
    for parameter in parameters:
        by_scope[parameter.scope].append(parameter)
    names = [x.name for x in parameters]
    for constraint in constraints:
        for name in () if isinstance(constraint.params, str) else {*constraint.params} - {*names}:
            raise unknown_name("trainable variable to constrain named", name, names)
    return [
        LayerRule(
            tuple(x.name for x in members),
            normalization,
            tuple((x.name, c) for c in constraints for x in members if _is_constrained(x, c)),
        )
        for members in by_scope.values()
    ]


def _is_constrained(parameter: Parameter, constraint: Constraint) -> bool:
    if isinstance(group := constraint.params, str):
        is_chosen = group == "all" or parameter.role in _CONSTRAINED[group]
    else:
        is_chosen = parameter.name in group
    if is_chosen:
        with located(f"{type(constraint).__name__} on {parameter.name}"):
            constraint.check(parameter.rank)
    return is_chosen
