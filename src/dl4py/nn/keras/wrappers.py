"""Wrappers that fit a layer to what Keras lets its equal do. DL4J has no such classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from dl4py import ops
from dl4py.errors import option
from dl4py.graph import Value
from dl4py.nn.input_type import InputType
from dl4py.nn.keras.losses import KerasLoss
from dl4py.nn.layer import Wrapper, unwrapped, with_settings
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.nn.scope import Parameter, Scope
from dl4py.nn.signal import Signal
from dl4py.ops.passthrough import Identity
from dl4py.ops.reduction import Softmax
from dl4py.ops.requiring import require
from dl4py.ops.shape import Transpose
from dl4py.train.regularization import Regularization


@dataclass(frozen=True)
class TrainedAsInKeras(Wrapper):
    """Changes nothing in inference, so DL4J reads it as the wrapped layer."""

    penalties: Sequence[tuple[str, float, float]] = ()
    """(key, l1, l2), in place of the layer's own."""
    fixed: Sequence[str] = ()
    """The keys of parameters that the Keras layer does not have. They keep their neutral value."""
    lacks: str = ""
    """What Keras does in training and dl4py cannot. Then it refuses to train, unless frozen."""

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        first = len(scope.parameters)
        y = scope.build(self.layer, *inputs)
        scope.parameters[first:] = map(self._adjusted, scope.parameters[first:])
        if not self.lacks:
            return y
        message = (
            f"it cannot train as in Keras, since dl4py lacks {self.lacks}. "
            f"Freeze the layer, by finetune's {option('freeze')} or with TransferLearning, which "
            "can also replace or remove it"
        )

        def refused(x: Signal) -> Signal:
            never = scope.graph.active.constant(False, "bool")
            return x.like(scope.by_mode(require(x.value, never, message), x.value))

        scope.objectives[:] = [x._replace(logits=refused(x.logits)) for x in scope.objectives]
        return refused(y)

    def _adjusted(self, parameter: Parameter) -> Parameter:
        for key, l1, l2 in self.penalties:
            if key == parameter.own_key:
                regularization = Regularization.of(l1 or None, l2 or None, None)
                rule = replace(parameter.rule, regularization=regularization)
                parameter = replace(parameter, rule=rule)
        return replace(parameter, trainable=False) if parameter.own_key in self.fixed else parameter


@dataclass(frozen=True)
class WithLoss(Wrapper):
    """A loss on any layer's result, whose last axis holds the outputs."""

    loss: KerasLoss

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        y = scope.build(self.layer, *inputs)
        logits, activation = _before_activation(y.to_array())
        seen = Signal.from_array(logits, True, y.mask)
        mask = seen.broadcast_mask() if y.mask and y.keras_masking else None
        scope.minimize(self.loss, seen, activation, mask)
        return y


def _before_activation(array: Value) -> tuple[Value, str]:
    """What a sigmoid or a softmax over the last axis made the array from, and which it was."""
    value, order = array, tuple(range(array.rank))  # the array's axes, among those of `value`
    while type(op := value.producer.op) in (Identity, Transpose) and (
        x := value.producer.inputs[0]
    ):
        value = x
        order = tuple(op.permutation[a] for a in order) if isinstance(op, Transpose) else order
    is_softmax = op in (Softmax(order[-1]), Softmax(order[-1] - array.rank))
    if (is_softmax or op == ops.sigmoid) and (logits := value.producer.inputs[0]):
        return ops.transpose(logits, order), "softmax" if is_softmax else "sigmoid"
    return array, "identity"


@dataclass(frozen=True)
class _Rearranging(Wrapper):
    """Takes the array as it lies, and gives the wrapped layer other axes."""

    infers_n_in = False
    is_element_wise = True

    def _fitted_to(self, x: InputType) -> Self:
        sizes = {"n_in": x.size} if unwrapped(self.layer).infers_n_in else {}
        layer = with_settings(self.layer, sizes | {"data_format": x.format})
        return replace(self, layer=layer.fitted(x))


@dataclass(frozen=True)
class OverAxes(_Rearranging):
    """Gives a layer these axes, joined into one, for its features, and all others for time."""

    axes: Sequence[int]

    def fitted(self, *inputs: InputType) -> Self:
        shape = None, *inputs[0].shape
        size = math.prod(shape[axis] or 0 for axis in self.axes) or None
        return self._fitted_to(InputType(size, (None,)))

    def build(self, scope: Scope, x: Signal) -> Signal:
        order = [0, *self.axes, *(axis for axis in range(1, x.rank) if axis not in self.axes)]
        moved = ops.transpose(x.to_array(), order)
        batch, *sizes = ops.sizes(moved)
        count = len(self.axes)
        joined = ops.reshape(moved, [batch, math.prod(sizes[:count]), math.prod(sizes[count:])])
        y = scope.build(self.layer, Signal(joined)).value
        y = ops.reshape(y, [batch, ops.size(y, 1) if count == 1 else sizes[0], *sizes[1:]])
        array = ops.transpose(y, [order.index(axis) for axis in range(x.rank)])
        return x.like(Signal.from_array(array, x.channels_last).value)


@dataclass(frozen=True)
class EachStep(_Rearranging):
    """Runs any layer on each index of axis 1, as Keras's TimeDistributed does."""

    channels_last: bool = field(kw_only=True)
    """The layout of one step."""
    preprocessor: InputPreProcessor | None = field(default=None, kw_only=True)

    def fitted(self, *inputs: InputType) -> Self:
        if self.preprocessor:  # only before layers that have nothing to infer
            return self
        first, *rest = shape = inputs[0].shape[1:]
        if self.channels_last and rest:
            return self._fitted_to(InputType(shape[-1], shape[:-1], channels_last=True))
        return self._fitted_to(InputType(first, tuple(rest)))

    def build(self, scope: Scope, x: Signal) -> Signal:
        batch, time, *step = ops.sizes(array := x.to_array())
        steps = Signal.from_array(ops.reshape(array, [batch * time, *step]), self.channels_last)
        if self.preprocessor:
            steps = self.preprocessor.apply(steps, ops.gather(ops.shape_of(steps.value), 0, axis=0))
        y = scope.build(self.layer, steps).to_array()
        y = ops.reshape(y, [batch, time, *ops.sizes(y)[1:]])
        if x.mask and y.rank == 3:
            return replace(x, value=Signal.from_array(y, True).value, channels_last=True)
        return Signal.from_array(y, None)
