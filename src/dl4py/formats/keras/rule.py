"""Import rules. A rule is a function whose keyword parameters are the settings it understands."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.keras.settings import (
    FOR_TRAINING,
    Moves,
    activation_for,
    is_built_in,
    with_training,
)
from dl4py.formats.keras.stored import WEIGHTS
from dl4py.library.attributes import flattened
from dl4py.nn.layer import Layer
from dl4py.nn.layers.masking import Unmasked
from dl4py.nn.layers.pooling import space_axes
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.ops.record import Array
from dl4py.runtime.feeds import CHANNELS_FIRST, CHANNELS_LAST


@dataclass(frozen=True)
class Site:
    """Where a Keras layer is applied."""

    shape: tuple[int | None, ...]
    """Of its first input, with the batch axis."""
    channels_last: bool
    """The layout of its first input, or the model's where nothing has settled that."""
    loss: Any
    """As Keras stores it, for an output; None if the model has none; False for an inner layer."""
    is_masked: bool
    weights: list[Array]
    keras_version: tuple[int, int]

    is_output: bool
    shapes: tuple[tuple[int | None, ...], ...] = ()
    """Of all its inputs. Attention's are the query, the value, and then any key and
    `attention_mask`; a rule that takes the latter names it, and is given its shape."""
    class_name: str = ""
    is_version_guessed: bool = False
    is_given_state: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    def format(self, data_format: str | None = None) -> str | None:
        """dl4py's name for Keras's `data_format`, or for the model's."""
        last = self.channels_last if data_format is None else data_format == "channels_last"
        return (CHANNELS_LAST if last else CHANNELS_FIRST).get(self.rank)

    @property
    def channel_axis(self) -> int:
        return self.rank - 1 if self.channels_last else 1

    def axes(self, axis: int | Sequence[int]) -> tuple[int, ...]:
        """Keras's `axis`, counted from the front and in order. The batch's is refused."""
        axes = sorted(a % self.rank for a in ([axis] if isinstance(axis, int) else axis))
        if not axes or 0 in axes:
            raise UnsupportedError(f"axis={axis}")
        return tuple(axes)

    def sizes(self, axes: Iterable[int]) -> list[int]:
        if not all(sizes := [self.shape[axis] or 0 for axis in axes]):
            raise UnsupportedError("on an input of unknown size")
        return sizes

    def space(self, data_format: str) -> list[int]:
        return self.sizes(space_axes(self.rank, data_format == "channels_last"))

    def require_version(self) -> None:
        if self.is_masked and self.is_version_guessed:
            raise UnsupportedError(
                "on a masked input, where Keras's versions differ. Save the model as .keras, or "
                'add the "keras_version" that wrote it to the JSON'
            )

    def ending_mask(self, imported: "Imported", *, hidden: bool = False) -> "Imported":
        if not self.is_masked:
            return imported
        return replace(imported, layer=Unmasked(imported.layer, hidden))

    def named(self, *keys: str | bool) -> dict[str, Array]:
        """The weights under these keys. False stands for one that the layer is set not to have."""
        present = [key for key in keys if isinstance(key, str)]
        if len(present) != len(self.weights):
            raise FormatError(f"expected {len(present)} weight arrays, found {len(self.weights)}")
        return dict(zip(present, self.weights, strict=True))


@dataclass(frozen=True)
class Imported:
    layer: Layer
    parameters: Mapping[str, Array] = field(default_factory=dict)
    preprocessor: InputPreProcessor | None = None
    moves: Moves = field(default_factory=dict)


Rule: TypeAlias = Callable[..., Imported]

RULES: dict[str, Rule] = {}
TAKE_MASKS: set[str] = set()
"""The layers that heed a mask or pass it on. In Keras, all others end it unseen."""
GENERAL_SETTINGS = {"name", "dtype", "trainable", "time_major", "return_state", WEIGHTS}
_TAKEN_FOR_ALL = ("_initializer", "seed", *FOR_TRAINING)


def rule(*class_names: str, takes_mask: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(class_names, flattened(function)))
        TAKE_MASKS.update(class_names if takes_mask else ())
        return function

    return register


def apply_rule(class_name: str, site: Site, settings: Mapping[str, Any]) -> Imported:
    """A setting that the rule does not name is refused, unless it is off, an initialiser or a
    seed. Regularisers and constraints go to the parameters that have the usual keys.

    The call's arguments, such as `use_causal_mask`, count as settings. A recurrent layer's rule
    sees neither `initial_state` nor `return_state`: those go through `Scope.carried` and `carry`.
    Any other layer with several outputs appends the later ones to `Scope.further_outputs`.
    """
    taken, site = check_rule(class_name, settings), replace(site, class_name=class_name)
    imported = RULES[class_name](site, **taken)
    layer = with_training(imported.layer, imported.parameters.keys(), settings, imported.moves)
    imported = replace(imported, layer=layer)
    return imported if class_name in TAKE_MASKS else site.ending_mask(imported, hidden=True)


def wrapped(site: Site, stored: Mapping[str, Any], **changes: Any) -> Imported:
    """The layer inside a wrapper."""
    kind = stored["class_name"]
    settings = {key: x for key, x in stored["config"].items() if key not in GENERAL_SETTINGS}
    try:
        if not is_built_in(stored):
            raise UnsupportedError("")
        return apply_rule(kind, site, settings | changes)
    except UnsupportedError as error:
        raise UnsupportedError(f"around {kind} {error}".strip()) from None


def check_rule(class_name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the rule takes."""
    if class_name not in RULES:
        raise UnsupportedError("")
    understood = inspect.signature(RULES[class_name]).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in understood.values()):
        return dict(settings)
    if isinstance(settings.get("activation"), dict) and "activation" in understood:
        activation_for(settings["activation"])  # before a PReLU's weights are miscounted
    for key, value in settings.items():
        if key not in understood and value and not key.endswith(_TAKEN_FOR_ALL):
            shown = value.get("class_name", value) if isinstance(value, dict) else value
            raise UnsupportedError(f"{key}={shown}")
    return {key: value for key, value in settings.items() if key in understood}


def require(**settings: tuple[Any, Any]) -> None:
    """Refuse each (found, supported) pair that differs."""
    for key, (found, supported) in settings.items():
        if found != supported:
            raise UnsupportedError(f"{key}={found}")
