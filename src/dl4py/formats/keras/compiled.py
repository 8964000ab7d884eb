"""The loss that a Keras model was compiled with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dl4py import nn
from dl4py.formats.keras.settings import is_built_in
from dl4py.nn.activations import ActivationLike
from dl4py.nn.keras_losses import AdjustedLoss, LossHuber
from dl4py.nn.losses import LossLike

# Keras's names, in lower case and without underscores.
_LOSSES = {
    **dict.fromkeys(("categoricalcrossentropy", "sparsecategoricalcrossentropy"), "mcxent"),
    **dict.fromkeys(("meansquarederror", "mse"), "mse"),
    **dict.fromkeys(("meanabsoluteerror", "mae"), "mean_absolute_error"),
    **dict.fromkeys(("kldivergence", "kullbackleiblerdivergence", "kld"), "kl_divergence"),
    **dict.fromkeys(("huber", "huberloss"), "huber"),
    "binarycrossentropy": "xent",
    "cosinesimilarity": "cosine_proximity",
    "poisson": "poisson",
}
_SUMMED_BY_DL4J = ("xent", "poisson", "huber")  # over the outputs, where Keras averages
_SQUASHED_BY = {"mcxent": "softmax", "xent": "sigmoid"}
_USUAL = {"axis": (-1,), "ignore_class": (None,), "reduction": ("auto", "sum_over_batch_size")}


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


def loss_for(given: Any, activation: ActivationLike, width: int | None) -> LossLike | None:
    """dl4py's loss for an output, or None where it has no equal. Then `fit` refuses that output.

    A model that was never compiled gets the loss that goes with a softmax or a sigmoid.
    """
    if given is None:
        natural = {"softmax": "categorical_crossentropy", "sigmoid": "binary_crossentropy"}
        given = isinstance(activation, str) and StoredLoss(natural.get(activation), 1.0)
    if not given or not width:
        return None
    name, config = _named(given.stored)
    if name is None or any(config.get(key, usual[0]) not in usual for key, usual in _USUAL.items()):
        return None
    squashing = _SQUASHED_BY.get(name)
    of_logits = squashing if config.get("from_logits") and activation == "identity" else None
    if squashing and not of_logits and activation != squashing:
        return None
    loss: LossLike = LossHuber(config.get("delta", 1.0)) if name == "huber" else name
    factor = given.weight / (width if name in _SUMMED_BY_DL4J else 1)
    smoothing = config.get("label_smoothing") or 0.0
    if name == "xent" and factor != 1 and not (of_logits or smoothing):
        return nn.LossBinaryXENT(weights=[factor] * width)
    is_plain = factor == 1 and not (of_logits or smoothing)
    return loss if is_plain else AdjustedLoss(loss, factor, smoothing, of_logits)


def _named(stored: Any) -> tuple[str | None, Mapping[str, Any]]:
    """A loss is stored as a name, as a function or as an object with settings."""
    config = stored["config"] if isinstance(stored, dict) else stored
    if isinstance(stored, dict) and not is_built_in(stored):
        # Keras 2 says "builtins" of any function, but has none of this name, which users like.
        is_unclear = stored["module"] == "builtins" and config != "huber_loss"
        if not is_unclear:
            return None, {}
    name = stored["class_name"] if isinstance(config, dict) else str(config)
    return _LOSSES.get(name.lower().replace("_", "")), config if isinstance(config, dict) else {}
