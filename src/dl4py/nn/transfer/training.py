"""The training configuration of an edited graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dl4py.errors import UnsupportedError
from dl4py.nn.assembly import labels_name
from dl4py.nn.configuration import Vertex
from dl4py.nn.grafting import Graft
from dl4py.nn.labels import classifies
from dl4py.nn.layer import setting
from dl4py.samediff import SameDiff
from dl4py.samediff.batches import placeholders_of
from dl4py.train.config import TrainingConfig
from dl4py.train.controls import BIAS_PENALTIES, BY_SCOPE, PENALTIES, Controls, Override
from dl4py.train.regularization import decays, listed
from dl4py.train.updaters import Sgd

_FOR_THE_GRAPH = "updater", *PENALTIES, *BY_SCOPE
_FOR_BIASES = "bias_updater", *BIAS_PENALTIES
_FOR_ADDED_LAYERS = (
    "activation", "weight_init", "bias_init", "gain_init", "dropout", "weight_noise",
    "convolution_mode",
)  # fmt: skip


class GraphTraining:
    def __init__(self, source: SameDiff, settings: Mapping[str, Any]) -> None:
        known = {"seed", *_FOR_THE_GRAPH, *_FOR_BIASES, *_FOR_ADDED_LAYERS}
        if refused := [key for key, value in settings.items() if value and key not in known]:
            raise UnsupportedError(f"a graph cannot be trained with {refused[0]}")
        self._source, self._settings = source, settings
        self._given = {key: settings[key] for key in _FOR_THE_GRAPH if key in settings}
        was_waiting = source.training_config and not source.loss_variables
        self.waits_for_a_loss = bool(was_waiting or self._given or settings.keys() & _FOR_BIASES)
        """Whether there are settings to keep even without a loss, for a head that comes later."""
        self.layer_defaults = {key: settings[key] for key in _FOR_ADDED_LAYERS if key in settings}

    def configure(
        self,
        sd: SameDiff,
        graft: Graft,
        added: Mapping[str, Vertex],
        heads: Sequence[str],
        controls: Controls,
    ) -> None:
        """`heads` are the added output layers."""
        config = self._source.training_config or TrainingConfig(updater=Sgd(), features=())
        config = _with_inputs(replace(config, **vars(controls) | self._given), sd, graft, heads)
        sd.training_config = replace(config, overrides=self._overrides(controls, added))
        rates = {} if "updater" in self._settings else self._source._rates
        for x in (x for x in sd._parameters() if x.name in rates and x.scope not in added):
            if x.role != "bias" or "bias_updater" not in self._settings:
                sd._rates[x.name] = rates[x.name]

    def _overrides(self, controls: Controls, added: Mapping[str, Vertex]) -> list[Override]:
        """Those of the source that no new setting ends, and the new ones."""
        ended = self._settings
        kept = [x for x in controls.overrides if x.setting not in ended and x.scope not in added]
        given = [("", key, self._settings.get(key)) for key in _FOR_BIASES]
        for name, vertex in added.items():
            given += ((name, x, setting(vertex.layer, x)) for x in (*_FOR_THE_GRAPH, *_FOR_BIASES))
        return [*kept, *(_override(*x) for x in given if x[-1] is not None)]


def _with_inputs(
    config: TrainingConfig, sd: SameDiff, graft: Graft, heads: Sequence[str]
) -> TrainingConfig:
    def kept(names: Sequence[str], masks: Sequence[str | None]) -> dict[str, str | None]:
        pairs = dict.fromkeys(names) | dict(zip(names, masks, strict=False))
        return {x: mask if mask in sd else None for x, mask in pairs.items() if x in sd}

    labels = kept(config.labels, config.labels_masks) | dict.fromkeys(map(labels_name, heads))
    features = kept(config.features, config.features_masks)
    taken = {*labels, *labels.values(), *features.values()}
    inputs = placeholders_of(sd._graph, sd.outputs + sd.loss_variables, training=True)
    features = dict.fromkeys(x for x in inputs if x not in taken) | features
    predictions = config.predictions if config.predictions in sd and not heads else None
    if len(labels) == len(heads) == 1 and classifies(graft.objectives[heads[0]]):
        predictions = heads[0]
    return replace(
        config,
        features=[*features],
        features_masks=[*features.values()] if any(features.values()) else (),
        labels=[*labels],
        labels_masks=[*labels.values()] if any(labels.values()) else (),
        predictions=predictions,
    )


def _override(scope: str, key: str, value: Any) -> Override:
    if key.startswith("weight_decay"):
        value = tuple((x.coeff, x.apply_lr) for x in decays(value))
    elif key == "constraints":  # a layer's go by its keys, and a graph's by variable
        value = tuple(
            x
            if isinstance(x.params, str)
            else replace(x, params=[f"{scope}_{y}" for y in x.params])
            for x in listed(value)
        )
    return Override(scope, key, value)
