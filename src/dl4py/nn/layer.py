"""What a layer is: frozen configuration that emits ops. It has no forward or backward code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict

import numpy as np

from dl4py.errors import ConfigurationError
from dl4py.nn.activations import ActivationLike
from dl4py.nn.dropout import InputNoise
from dl4py.nn.initializers import WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.signal import Signal
from dl4py.nn.weight_noise import ParameterNoise
from dl4py.train.constraints import Constraint, Constraints
from dl4py.train.regularization import Coefficient, Decay, listed
from dl4py.train.updaters import Updater

if TYPE_CHECKING:
    from dl4py.nn.scope import Scope

_KINDS: dict[str, tuple[type, str]] = {
    "updater": (Updater, "an updater such as Adam(1e-3)"),
    "bias_updater": (Updater, "an updater such as Adam(1e-3)"),
    "weight_noise": (ParameterNoise, "nn.DropConnect or nn.WeightNoise"),
    "constraints": (Constraint, "a constraint such as nn.NonNegativeConstraint()"),
}


class LayerDefaults(TypedDict, total=False):
    """The settings that a network gives to each layer that leaves them at None."""

    activation: ActivationLike
    weight_init: WeightInitLike
    bias_init: float
    gain_init: float
    updater: Updater
    bias_updater: Updater
    l1: Coefficient
    l2: Coefficient
    weight_decay: Decay
    l1_bias: Coefficient
    l2_bias: Coefficient
    weight_decay_bias: Decay
    gradient_normalization: str
    gradient_normalization_threshold: float
    constraints: Constraints
    dropout: InputNoise
    weight_noise: ParameterNoise
    convolution_mode: str


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Three optional fields mean the same in every layer that has them, and the network acts on
    them: `n_in` and `data_format` are inferred or checked, and `dropout` is applied to the input.
    """

    name: str | None = None

    input_rank: ClassVar[int | None] = None
    """The axes of the input: 2 for rows, 3 for sequences, 4 for images. None takes any."""
    keeps_size: ClassVar[bool] = False
    """Whether the output has the input's features, so that a later `n_in` tells their number."""

    takes_integers: ClassVar[bool] = False
    """Other layers get integers and booleans converted to the network's type."""
    any_layouts: ClassVar[bool] = False
    """Whether its inputs may differ in their layouts."""

    is_lookup: ClassVar[bool] = False
    """Its weights are an embedding."""
    is_batch_norm: ClassVar[bool] = False

    infers_n_in: ClassVar[bool] = True
    """False where `n_in` is not the size of the input, as for an embedding's vocabulary."""
    _counts: ClassVar[tuple[str, ...]] = ()
    """The fields that, like `n_in` and `n_out`, take a positive whole number."""

    def takes(self) -> InputType | None:
        """All that it knows of its input, where that is more than `n_in` and the rank."""
        return None

    def fitted(self, *inputs: InputType) -> Self:
        """With any further settings that follow from its inputs, as far as those are known."""
        return self

    @property
    def is_element_wise(self) -> bool:
        """Whether it treats all axes alike, and so need not know which holds the channels."""
        return False

    def __post_init__(self) -> None:
        if not isinstance(dropout := getattr(self, "dropout", None), InputNoise | None):
            raise ConfigurationError(
                f"dropout={dropout!r} is ambiguous: DL4J would keep that share and Keras drop it. "
                f"Write nn.Dropout(keep={dropout!r}) or nn.Dropout(rate={dropout!r})"
            )
        if (constraints := getattr(self, "constraints", None)) is not None:
            object.__setattr__(self, "constraints", listed(constraints))  # hashable
        for name, (kind, example) in _KINDS.items():
            given = getattr(self, name, None)
            for value in listed(given) if name == "constraints" else [given]:
                if not isinstance(value, kind | None):
                    raise ConfigurationError(f"expected {example}, found {name}={value!r}")
        for name in "n_in", "n_out", *self._counts:
            if isinstance(getattr(self, name, None), np.integer):  # as `y.max() + 1` is
                object.__setattr__(self, name, int(getattr(self, name)))
            if (size := getattr(self, name, None)) is not None and (size < 1 or size % 1):
                raise ConfigurationError(f"{name} must be a positive whole number, found {size}")

    def build(self, scope: Scope, *args: Any, **kwargs: Any) -> Signal:
        """Declare parameters on `scope`, in DL4J's storage order, and compute from the signals."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class GraphVertex(Layer):
    """What DL4J calls a vertex: it may have several inputs, and only a graph can hold it."""


@dataclass(frozen=True, kw_only=True)
class TrainedLayer(Layer):
    """A layer with parameters that learn."""

    updater: Updater | None = None
    gradient_normalization: str | None = None
    """DL4J's names in snake case, such as "clip_l2_per_layer". "none" overrides the network's."""
    gradient_normalization_threshold: float | None = None
    constraints: Constraints | None = None
    """A layer that has any, or an empty list, takes none from the network."""


@dataclass(frozen=True, kw_only=True)
class WeightedLayer(TrainedLayer):
    """A layer with weights and biases. Settings left at None come from the network."""

    n_in: int | None = None
    activation: ActivationLike | None = None
    weight_init: WeightInitLike | None = None
    bias_init: float | None = None
    bias_updater: Updater | None = None
    l1: Coefficient | None = None
    l2: Coefficient | None = None
    weight_decay: Decay | None = None
    l1_bias: Coefficient | None = None
    l2_bias: Coefficient | None = None
    weight_decay_bias: Decay | None = None
    dropout: InputNoise | None = None
    weight_noise: ParameterNoise | None = None

    bias_updated_last: ClassVar[bool] = False
    """DL4J's updater walks this layer's bias last, although the bias is stored first."""


@dataclass(frozen=True)
class Wrapper(Layer):
    """Changes how another layer runs. Settings belong to the wrapped layer."""

    layer: Layer

    adds_inputs: ClassVar[bool] = False
    """Whether it takes further inputs for itself, after those of the wrapped layer."""

    def fitted(self, *inputs: InputType) -> Self:
        return replace(self, layer=self.layer.fitted(*inputs))


def unwrapped(layer: Layer) -> Layer:
    return unwrapped(layer.layer) if isinstance(layer, Wrapper) else layer


def receiver(layer: Layer) -> Layer:
    """What decides the input's axes: the wrapped layer, unless a wrapper rearranges them for it."""
    if isinstance(layer, Wrapper) and not (layer.input_rank or layer.is_element_wise):
        return receiver(layer.layer)
    return layer


def edit_unwrapped(layer: Layer, edit: Callable[[Layer], Layer]) -> Layer:
    if isinstance(layer, Wrapper):
        return replace(layer, layer=edit_unwrapped(layer.layer, edit))
    return edit(layer)


def setting(layer: Layer, name: str) -> Any:
    """A setting of the layer or of the one it wraps; None if it has none of that name."""
    return getattr(unwrapped(layer), name, None)


def with_settings(layer: Layer, settings: Mapping[str, Any], *, overwrite: bool = True) -> Layer:
    """The layer with those of `settings` that it has, or only with those that it leaves open."""

    def edit(inner: Layer) -> Layer:
        names = {field.name for field in fields(inner)} & settings.keys()
        changes = {n: settings[n] for n in names if overwrite or getattr(inner, n) is None}
        return replace(inner, **changes) if changes else inner

    return edit_unwrapped(layer, edit)


def trained_like(layer: Layer, other: Layer) -> Layer:
    """For a wrapper's second layer, which the network's settings do not reach."""
    names = "updater", "bias_updater"
    return with_settings(other, {name: setting(layer, name) for name in names}, overwrite=False)
