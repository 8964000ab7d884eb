"""How a SameDiff graph is trained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

from dl4py.errors import ConfigurationError
from dl4py.train.controls import Controls
from dl4py.train.regularization import Coefficient, Decay, Regularization
from dl4py.train.updaters import Updater

_NAME_LISTS = ("features", "labels", "features_masks", "labels_masks")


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
        self._regularization()

    def _controls(self) -> Controls:
        return Controls(**{x.name: getattr(self, x.name) for x in fields(Controls)})

    def _regularization(self) -> Regularization:
        return Regularization.of(self.l1, self.l2, self.weight_decay)

    def _placeholders(self) -> list[str]:
        return [name for key in _NAME_LISTS for name in getattr(self, key) if name]

    def _renamed(self, old: str, new: str) -> Self:
        lists = {key: [new if x == old else x for x in getattr(self, key)] for key in _NAME_LISTS}
        predictions = new if self.predictions == old else self.predictions
        return replace(self, **lists, predictions=predictions)  # type: ignore[arg-type]
