"""What a layer builds with: its parameters, the training mode, its loss."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, located
from dl4py.graph import Graph, Type, Value, Variable
from dl4py.graph import Role as GraphRole
from dl4py.nn.activations import ActivationLike
from dl4py.nn.constraints import with_keys
from dl4py.nn.initializers import Fans, initializer
from dl4py.nn.layer import Layer, WeightedLayer, setting, with_settings
from dl4py.nn.losses import Loss
from dl4py.nn.signal import Signal
from dl4py.train.normalization import GradientNormalization
from dl4py.train.regularization import Regularization
from dl4py.train.rules import LayerRule, UpdateRule
from dl4py.train.updaters import NoOp, Sgd

CARRIED_IN, CARRIED_OUT, PRETRAIN_LOSS = "/carried_in", "/carried_out", "/pretrain_loss"

Initial = ArrayLike | Callable[[np.random.Generator], ArrayLike]
Order = Literal["C", "F"]
Role = Literal["weight", "bias", "unregularized", "state"]
_ROLES_BY_KEY: dict[str, GraphRole] = {
    "gamma": "norm_scale",
    "g": "norm_scale",
    "beta": "norm_shift",
    "vb": "bias",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    vertex: str
    shape: tuple[int, ...]
    order: Order
    """How DL4J flattens it."""
    role: Role
    initial: Initial
    rule: UpdateRule
    """Also where it is frozen, since DL4J's files may keep its updater state."""
    trainable: bool
    pretrain_only: bool
    """Supervised training leaves it alone, as it does an autoencoder's decoder."""
    own_key: str
    """What its layer calls it: `key` without the prefix of a wrapper such as Bidirectional."""
    key: str

    @property
    def size(self) -> int:
        return int(math.prod(self.shape))

    def drawn(self, seed: int) -> ArrayLike:
        """Its initial value, from a generator of its own."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        return self.initial(rng) if callable(self.initial) else self.initial


class Objective(NamedTuple):
    """What an output layer asks to be minimised."""

    loss: Loss
    logits: Signal
    activation: ActivationLike
    features_mask: Value | None
    """Shaped to broadcast against the logits."""


@dataclass(frozen=True)
class Scope:
    """Given to a layer's `build`, which declares its parameters and state through it."""

    graph: Graph
    dtype: str
    vertex: str
    layer: Layer
    """Whose settings apply: the innermost layer that is being built."""
    prefix: str = ""
    frozen: bool = False
    infers: bool = False
    """Whether the layer runs as in inference although it learns."""
    keeps_dropout: bool = field(default=False, kw_only=True)
    """Whether it drops out although it is frozen."""
    owner: str = ""
    """The layer whose parameters this one shares, if any."""
    keeps_updater_state: bool = True
    pretrain_only: bool = False
    parameters: list[Parameter] = field(default_factory=list)
    objectives: list[Objective] = field(default_factory=list)
    further_outputs: list[Signal] = field(default_factory=list)
    """What the layer gives beside its result. An OutputVertex takes one of them."""
    first_states: list[Value] = field(default_factory=list)
    """What `carried` hands out in place of the layer's own initial state, in turn."""
    last_states: list[Value] = field(default_factory=list)
    _updated: dict[Value, str] = field(default_factory=dict)
    """The state parameters that another use of a shared layer has updated in this step."""

    @property
    def never_trains(self) -> bool:
        return self.infers or (self.frozen and not self.keeps_dropout)

    def build(self, layer: Layer, *inputs: Signal, **changes: Any) -> Signal:
        """Build a layer, or a wrapped one with `changes` to this scope."""
        scope = replace(self, layer=layer, **changes)
        if noise := getattr(layer, "dropout", None):
            inputs = tuple(x.like(scope.by_mode(noise(x.value), x.value)) for x in inputs)
        first = len(self.parameters)
        outer, self.graph.inference_only = self.graph.inference_only, scope.never_trains
        output = layer.build(scope, *inputs)
        self.graph.inference_only = outer
        # A wrapper's rule comes last and wins, so that both directions count as one layer.
        if rule := _layer_rule(layer, declared := self.parameters[first:]):
            self.parameters[first:] = [
                replace(p, rule=replace(p.rule, layer=rule)) for p in declared
            ]
        return output

    def settled_layer(self) -> Layer:
        """The layer once it is built: its constraints name their keys, and its loss is fitted."""
        settled: dict[str, Any] = {}
        if constraints := setting(self.layer, "constraints"):
            roles = {parameter.own_key: parameter.role for parameter in self.parameters}
            settled["constraints"] = with_keys(constraints, roles)
        if self.objectives and isinstance(loss := setting(self.layer, "loss"), Loss):
            settled["loss"] = loss._fitted(self.objectives[0].logits.type)
        return with_settings(self.layer, settled)

    def by_mode(self, training: Value, inference: Value) -> Value:
        """A frozen layer runs as in inference."""
        return inference if self.never_trains else ops.by_mode(training, inference)

    def weight(self, key: str, shape: tuple[int, ...], fans: Fans, order: Order = "C") -> Value:
        scheme = initializer(getattr(self.layer, "weight_init", None), fans)
        return self.parameter(
            key, shape, lambda rng: scheme.sample(rng, shape, fans), "weight", order
        )

    def bias(self, key: str, size: int) -> Value:
        return self.parameter(key, (size,), getattr(self.layer, "bias_init", None) or 0.0, "bias")

    def parameter(
        self, key: str, shape: tuple[int, ...], initial: Initial, role: Role, order: Order = "C"
    ) -> Value:
        """Declare a parameter. One with the role "state" changes only through `update`."""
        if not all(isinstance(size, Integral) for size in shape):
            raise ConfigurationError(
                f"expected whole numbers as n_in and n_out, found {list(shape)}"
            )
        name, learns = f"{self.owner or self.vertex}_{self.prefix}{key}", role != "state"
        rule = self._rule(role) if learns and self.keeps_updater_state else UpdateRule(NoOp())
        trainable = learns and not self.frozen
        self.parameters.append(
            Parameter(
                name,
                self.vertex,
                shape,
                order,
                role,
                initial,
                rule,
                trainable,
                self.pretrain_only,
                key,
                self.prefix + key,
            )
        )
        value = self._variable(name, shape, self._role_in_graph(key, role))
        noise = getattr(self.layer, "weight_noise", None)
        if noise and (role == "weight" or (role == "bias" and noise.covers_biases)):
            return self.by_mode(noise(value), value)
        return value

    def update(self, state: Value, new: Value) -> None:
        """Set a state parameter with each training step."""
        if not self.never_trains:
            self.graph.updates[self._updated.get(state, state.name)] = new

    def carried(self, key: str, initial: Value) -> Value:
        """Recurrent state: `initial`, or what `carry` left in the piece of the sequence before."""
        if self.first_states:
            initial = ops.ensure_shape(self.first_states.pop(0), (None, *initial.shape[1:]))
        return self.between_pieces(initial, key + CARRIED_IN)

    def carry(self, key: str, last: Value) -> None:
        self.last_states.append(last)
        self.between_pieces(last, key + CARRIED_OUT)

    def between_pieces(self, state: Value, key: str) -> Value:
        return ops.named(state, f"{self.vertex}/{self.prefix}{key}")

    def pretrain(self, total: Value) -> None:
        """Offer an unsupervised loss, summed over the examples, for `pretrain` to minimise."""
        ops.named(total, self.vertex + PRETRAIN_LOSS)

    def minimize(
        self,
        loss: Loss,
        logits: Signal,
        activation: ActivationLike,
        features_mask: Value | None = None,
    ) -> None:
        seen = loss.activation_seen(activation)
        self.objectives.append(Objective(loss, logits, seen, features_mask))

    def _role_in_graph(self, key: str, role: Role) -> GraphRole:
        """`role` says which of the layer's settings apply, and this says what the parameter is."""
        if role in ("state", "bias"):
            return "bias" if role == "bias" else "statistic"
        return _ROLES_BY_KEY.get(key, "embedding" if self.layer.is_lookup else "weight")

    def _variable(self, name: str, shape: tuple[int, ...], role: GraphRole) -> Value:
        """The uses of a shared layer have one variable, and update their state in turn."""
        value = self.graph.values.get(name)
        if value is None or not isinstance(value.producer.op, Variable):
            type, is_of_norm = Type(self.dtype, shape), self.layer.is_batch_norm
            scope = self.owner or self.vertex
            return self.graph.variable(name, type, role=role, scope=scope, in_batch_norm=is_of_norm)
        if value.shape != shape:
            raise ShapeError(
                f"it needs the shape {list(shape)} for the shared parameter {name!r}, "
                f"which has {list(value.shape)}"
            )
        if name in self.graph.updates:
            value = self.by_mode(self.graph.updates[name], value)
            self._updated[value] = name
        return value

    def _rule(self, role: Role) -> UpdateRule:
        layer = self.layer
        updater = getattr(layer, "updater", None) or Sgd()
        if not isinstance(layer, WeightedLayer) or role == "unregularized":
            return UpdateRule(updater, pretrain_only=self.pretrain_only)
        l1, l2, decay = layer.l1, layer.l2, layer.weight_decay
        if role == "bias":
            updater = layer.bias_updater or updater
            l1, l2, decay = layer.l1_bias, layer.l2_bias, layer.weight_decay_bias
        regularization = Regularization.of(l1, l2, decay)
        return UpdateRule(updater, regularization, pretrain_only=self.pretrain_only)


def _layer_rule(layer: Layer, parameters: list[Parameter]) -> LayerRule | None:
    normalization = GradientNormalization.of(
        setting(layer, "gradient_normalization"), setting(layer, "gradient_normalization_threshold")
    )
    roles = {parameter.own_key: parameter.role for parameter in parameters}
    constraints = []
    for constraint in with_keys(setting(layer, "constraints"), roles):
        for parameter in parameters:
            if parameter.own_key in constraint.params:
                with located(f"{type(constraint).__name__} on {parameter.key}"):
                    constraint.check(len(parameter.shape))
                constraints.append((parameter.name, constraint))
    if normalization.mode == "none" and not constraints:
        return None
    return LayerRule(tuple(p.name for p in parameters), normalization, tuple(constraints))
