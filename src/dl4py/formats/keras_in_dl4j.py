"""How a DL4J `.zip` holds the objects that only the Keras reader makes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dl4py.errors import UnsupportedError
from dl4py.formats.dl4j.codec import OWN_PACKAGE, Field, InTraining, Json, Key, java, remark
from dl4py.formats.dl4j.custom import given_for
from dl4py.formats.keras.custom import Lambda
from dl4py.formats.keras.operation import Operation
from dl4py.nn.keras.adjusted_losses import AdjustedLoss, LossHuber
from dl4py.nn.keras.losses import KerasLoss
from dl4py.nn.keras.wrappers import WithLoss
from dl4py.nn.layers.scaling import LayerScale
from dl4py.nn.losses import LossL2, LossLike, WeightedLoss, loss_function
from dl4py.train import keras_updaters as like_keras
from dl4py.train import updaters
from dl4py.train.schedules import FixedSchedule

_SAME_IN_DL4J = {
    "categorical_crossentropy": "mcxent",
    "sparse_categorical_crossentropy": "mcxent",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mean_absolute_error",
}
_NEAREST_LOSSES = _SAME_IN_DL4J | {
    "binary_crossentropy": "xent",
    "cosine_similarity": "cosine_proximity",
    "huber": "mse",
}
"""The others have DL4J's names."""


class _GivenAgain(Field):
    """Code is never stored, so the user gives it on each load."""

    def write(self, value: Any, json: Json) -> None:
        pass

    def read(self, json: Json) -> Any:
        if not (found := given_for(json["key"], is_built_in=True)):
            raise UnsupportedError(
                "a Lambda's function is not in the file. Give it again: "
                f'dl4py.load(path, custom_layers={{"{json["key"]}": lambda x: ...}})'
            )
        return found[1]


def _nearest_loss(loss: KerasLoss) -> LossLike:
    """With the weights that make up for DL4J's sum over outputs, where it takes any."""
    nearest = loss_function(_NEAREST_LOSSES.get(loss.function, loss.function))
    if loss.from_logits:  # a cross-entropy of the logits themselves would be NaN
        return LossL2()
    if not isinstance(nearest, WeightedLoss) or not (size := loss.output_size):
        return nearest
    weight = loss.weight / (size if loss._cross_entropy == "binary" else 1)
    return nearest if weight == 1 else replace(nearest, weights=[weight] * size)


def _loss_keys(loss: KerasLoss) -> Json:
    if loss.from_logits:
        remark(InTraining("has no cross-entropy of logits to train by"))
    elif loss.output_rank != 2:
        remark(InTraining("would sum the loss over steps, where Keras averages"))
    elif loss.function not in _SAME_IN_DL4J or loss.label_smoothing or not loss.sees_logits:
        remark(InTraining(f"would train by another loss than {loss.function}"))
    return {}


def _nearest_rms_prop(rms: like_keras.KerasRmsProp) -> updaters.Updater:
    """With as much state, or DL4J could not open the file."""
    if (count := len(rms._initial_state)) == 1:
        return updaters.RmsProp(rms.learning_rate, rms.rho, rms.epsilon)
    kind = updaters.Adam if count == 2 else updaters.AMSGrad
    return kind(rms.learning_rate, rms.momentum, rms.rho, rms.epsilon)


_NEAREST: dict[type, Callable[[Any], Any]] = {
    like_keras.Momentum: lambda x: updaters.Nesterovs(x.learning_rate, x.momentum),
    like_keras.KerasAdadelta: lambda x: updaters.AdaDelta(x.rho, x.epsilon),
    like_keras.KerasAdagrad: lambda x: updaters.AdaGrad(x.learning_rate, x.epsilon),
    like_keras.KerasAdamax: lambda x: updaters.AdaMax(x.learning_rate, x.beta1, x.beta2, x.epsilon),
    like_keras.KerasNadam: lambda x: updaters.Nadam(x.learning_rate, x.beta1, x.beta2, x.epsilon),
    like_keras.KerasRmsProp: _nearest_rms_prop,
    like_keras.KerasCosineDecay: lambda x: FixedSchedule(x.warmup_target or x.value_at(0, 0)),
    like_keras.KerasPolynomialDecay: lambda x: FixedSchedule(x.initial_learning_rate),
}


def register() -> None:
    java(f"{OWN_PACKAGE}.keras", Operation)
    java(f"{OWN_PACKAGE}.keras", Lambda, name="Function", function=_GivenAgain())
    java(OWN_PACKAGE, LayerScale, data_format=Key("dataFormat"))
    java(OWN_PACKAGE, KerasLoss, stand_in=_nearest_loss, extra=_loss_keys)
    java(
        OWN_PACKAGE,
        WithLoss,
        stand_in=lambda x: x.layer,
        difference=InTraining("has no loss on such an output to train by"),
    )
    other_loss = InTraining("would train with a simpler loss")
    java(OWN_PACKAGE, LossHuber, stand_in=lambda _: LossL2(), difference=other_loss)
    java(
        OWN_PACKAGE,
        AdjustedLoss,
        stand_in=lambda x: loss_function(x.loss),
        difference=other_loss,
        loss=Key("loss"),
    )
    for cls, nearest in _NEAREST.items():
        name = cls.__name__.removeprefix("Keras")
        difference = InTraining(f"lacks Keras's {name} to train by")
        java(OWN_PACKAGE, cls, stand_in=nearest, difference=difference)
