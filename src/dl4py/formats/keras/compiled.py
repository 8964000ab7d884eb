"""The loss that a Keras model was compiled with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dl4py.formats.keras.settings import is_built_in
from dl4py.nn.activations import ActivationLike
from dl4py.nn.keras.losses import FUNCTIONS, KerasLoss

# Functions and classes differ only in case and underscores.
_FUNCTIONS = {name.replace("_", ""): name for name in FUNCTIONS} | {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
    "bce": "binary_crossentropy",
    "kld": "kl_divergence",
    "kullbackleiblerdivergence": "kl_divergence",
    "huberloss": "huber",
}
_USUAL = {
    "axis": (-1,),
    "ignore_class": (None,),
    "reduction": ("auto", "sum_over_batch_size", "mean"),
}


class StoredLoss(NamedTuple):
    stored: Any
    weight: float


def losses_of(
    compiled: Mapping[str, Any], paths: Sequence[tuple[Any, ...]], names: Sequence[str]
) -> list[StoredLoss | bool | None]:
    """What the file says of each output's loss: None if nothing, False if it has none."""
    if compiled.get("loss") is None:
        return [None] * len(paths)
    places = {path: place for place, path in enumerate(sorted(paths))}  # Keras sorts dicts

    def own(stored: Any, path: tuple[Any, ...], name: str, otherwise: Any) -> Any:
        if isinstance(stored, list) and not any(map(_is_nest, stored)):
            return stored[places[path]] if places[path] < len(stored) else None
        is_by_name = isinstance(stored, dict) and not (path and isinstance(path[0], str))
        for step in [name] if is_by_name else path:
            if _is_nest(stored):
                items = stored if isinstance(stored, dict) else dict(enumerate(stored))
                stored = items.get(step, otherwise)
        return None if _is_nest(stored) else stored

    losses: list[StoredLoss | bool | None] = []
    for path, name in zip(paths, names, strict=True):
        loss = own(compiled["loss"], path, name, None)
        weight = own(compiled.get("loss_weights") or 1.0, path, name, 1.0)
        losses.append(bool(loss) and isinstance(weight, int | float) and StoredLoss(loss, weight))
    return losses


def _is_nest(stored: Any) -> bool:
    return isinstance(stored, list) or (isinstance(stored, dict) and "class_name" not in stored)


def loss_for(
    given: StoredLoss | bool | None, activation: ActivationLike, keras_version: tuple[int, int]
) -> KerasLoss | None:
    """An output's loss, or None where dl4py lacks it. Then `fit` refuses that output.

    A model that was never compiled gets the loss that goes with a softmax or a sigmoid.
    """
    if given is None:
        natural = {"softmax": "categorical_crossentropy", "sigmoid": "binary_crossentropy"}
        given = isinstance(activation, str) and StoredLoss(natural.get(activation), 1.0)
    if not isinstance(given, StoredLoss):
        return None
    name, config = _named(given.stored)
    if name is None or any(config.get(key, usual[0]) not in usual for key, usual in _USUAL.items()):
        return None
    return KerasLoss(
        name,
        given.weight,
        from_logits=bool(config.get("from_logits")),
        label_smoothing=config.get("label_smoothing") or 0.0,
        delta=config.get("delta", 1.0),
        keras_version=keras_version[0],
    )


def _named(stored: Any) -> tuple[str | None, Mapping[str, Any]]:
    """A loss is stored as a name, as a function or as an object with settings."""
    config = stored["config"] if isinstance(stored, dict) else stored
    if isinstance(stored, dict) and not is_built_in(stored):
        # Keras 2 says "builtins" of any function, but has none of this name, which users like.
        is_unclear = stored["module"] == "builtins" and config != "huber_loss"
        if not is_unclear:
            return None, {}
    name = stored["class_name"] if isinstance(config, dict) else str(config)
    return _FUNCTIONS.get(name.lower().replace("_", "")), config if isinstance(config, dict) else {}
