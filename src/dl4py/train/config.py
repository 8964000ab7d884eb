"""How a SameDiff graph is trained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

from dl4py.errors import ConfigurationError
from dl4py.train.controls import BIAS_PENALTIES, PENALTIES, Controls
from dl4py.train.parameters import Parameter
from dl4py.train.regularization import Coefficient, Decay, Regularization, WeightDecay
from dl4py.train.rules import UpdateRule
from dl4py.train.schedules import Rate
from dl4py.train.updaters import RateUpdater, Updater

_NAME_LISTS = ("features", "labels", "features_masks", "labels_masks")
_PENALTIES_BY_ROLE = {"weight": PENALTIES, "embedding": PENALTIES, "bias": BIAS_PENALTIES}


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(Controls):
    """The updater, and the placeholders that a batch's arrays are fed to.

    As in DL4J, regularisation applies to every trainable variable that `no_decay` does not spare.
    """

    updater: Updater
    features: Sequence[str]
    labels: Sequence[str] = ()
    features_masks: Sequence[str | None] = ()
    """In the order of `features`, with None for one that has no mask."""
    labels_masks: Sequence[str | None] = ()
    l1: Coefficient | None = None
    l2: Coefficient | None = None
    weight_decay: Decay | None = None
    minimize: bool = True
    predictions: str | None = None
    """What `evaluate` compares with the labels, where the graph leaves that in doubt."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.updater, Updater):
            raise ConfigurationError(f"expected an updater such as Adam(), found {self.updater!r}")
        for key in _NAME_LISTS:
            given = getattr(self, key)
            object.__setattr__(self, key, (given,) if isinstance(given, str) else tuple(given))
        for kind in "features", "labels":
            if len(masks := getattr(self, f"{kind}_masks")) > len(names := getattr(self, kind)):
                raise ConfigurationError(f"the masks {masks} outnumber the {kind} {names}")
        self._rule()

    def _controls(self) -> Controls:
        return Controls(**{x.name: getattr(self, x.name) for x in fields(Controls)})

    def _rule(self, parameter: Parameter | None = None) -> UpdateRule:
        """With the overrides for this parameter, if one is given."""
        own, role = (self._overridden(parameter.scope), parameter.role) if parameter else ({}, "")
        updater = (role == "bias" and own.get("bias_updater")) or own.get("updater", self.updater)
        keys = zip(PENALTIES, _PENALTIES_BY_ROLE.get(role, ()), strict=False)
        given = {penalty: own[key] for penalty, key in keys if key in own}
        if "weight_decay" in given:
            given["weight_decay"] = tuple(WeightDecay(*x) for x in given["weight_decay"])
        # Biases take the weights' penalties only while they have none of their own.
        settings = given if given and role == "bias" else vars(self) | given
        penalties = Regularization.of(*map(settings.get, PENALTIES))
        return UpdateRule(updater, penalties, ascends=not self.minimize)

    def _at_rate(self, rate: Rate) -> Self:
        overrides = [x._replace(value=at_rate(x.value, rate)) for x in self.overrides]
        return replace(self, updater=at_rate(self.updater, rate), overrides=overrides)

    def _placeholders(self) -> list[str]:
        return [name for key in _NAME_LISTS for name in getattr(self, key) if name]

    def _renamed(self, old: str, new: str) -> Self:
        lists = {key: [new if x == old else x for x in getattr(self, key)] for key in _NAME_LISTS}
        predictions = new if self.predictions == old else self.predictions
        return replace(self, **lists, predictions=predictions)  # type: ignore[arg-type]


def at_rate(updater: Updater, rate: Rate | None) -> Updater:
    """One that has no learning rate stays as it is."""
    is_changed = rate is not None and isinstance(updater, RateUpdater)
    return replace(updater, learning_rate=rate) if is_changed else updater  # type: ignore[call-arg]
