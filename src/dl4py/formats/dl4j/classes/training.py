"""Updaters, schedules and constraints."""

from collections.abc import Callable
from typing import Any

from dl4py.errors import UnsupportedError
from dl4py.formats.dl4j.codec import (
    OWN_PACKAGE,
    SHARED_FIELDS,
    Field,
    InTraining,
    Json,
    Key,
    OwnKey,
    Remark,
    decode,
    encode,
    java,
    remark,
)
from dl4py.train import constraints, schedules, updaters
from dl4py.train.schedules import FixedSchedule, Rate, Schedule

_SCHEDULES = "org.nd4j.linalg.schedule"
_UPDATERS = "org.nd4j.linalg.learning.config"
_CONSTRAINTS = "org.deeplearning4j.nn.conf.constraint"


def warns(difference: Remark, applies: Callable[[Any], object] = bool) -> Callable[[Any], Json]:
    """An `extra` that adds no key, and has `save` say where DL4J will act differently."""

    def extra(value: Any) -> Json:
        if applies(value):
            remark(difference)
        return {}

    return extra


def schedule_to_json(rate: Rate) -> Any:
    return encode(rate if isinstance(rate, Schedule) else FixedSchedule(float(rate)))


def schedule_from_json(json: Json) -> Any:
    schedule = decode(json)
    return schedule.value if isinstance(schedule, FixedSchedule) else schedule


class RateKeys(Field):
    """A number under one key, or a schedule, which wins, under another: Java's spellings of it."""

    def __init__(self, number: str, *schedule: str) -> None:
        self._number, self._schedule = number, schedule

    def write(self, value: Rate, json: Json) -> None:
        if isinstance(value, Schedule):
            json |= {self._number: "NaN", **dict.fromkeys(self._schedule, encode(value))}
        else:
            json[self._number] = float(value)

    def read(self, json: Json) -> Any:
        for key in self._schedule:
            if json.get(key):
                return decode(json[key])
        return json.get(self._number)


def _base_schedule(ramp: schedules.RampSchedule) -> Schedule:
    base = ramp.base_schedule
    return base if isinstance(base, Schedule) else FixedSchedule(base)


class _RampBase(Key):
    def read(self, json: Json) -> Any:
        if self.key not in json:
            raise UnsupportedError(
                "DL4J saves a RampSchedule without its settings, and cannot open this file either"
            )
        return super().read(json)


SHARED_FIELDS.update(
    decoupled_decay=OwnKey(
        "dl4pyDecoupledDecay", InTraining("would train without the weight decay")
    ),
    **{
        name: OwnKey(f"dl4py{name.title().replace('_', '')}", InTraining(f"lacks {name}"))
        for name in ("clipnorm", "clipvalue", "global_clipnorm")
    },
    learning_rate=RateKeys("learningRate", "learningRateSchedule"),
    momentum=RateKeys("momentum", "momentumISchedule"),
    schedule_type=Key("scheduleType", str.upper, str.lower),
)
java(
    _UPDATERS,
    updaters.AdaDelta,
    updaters.AdaGrad,
    updaters.Adam,
    updaters.AdaMax,
    updaters.AMSGrad,
    updaters.Nadam,
    updaters.Nesterovs,
    updaters.NoOp,
    updaters.RmsProp,
    updaters.Sgd,
)
java(
    _SCHEDULES,
    schedules.CycleSchedule,
    schedules.ExponentialSchedule,
    schedules.FixedSchedule,
    schedules.InverseSchedule,
    schedules.SigmoidSchedule,
    schedules.StepSchedule,
)
java(
    _SCHEDULES,
    schedules.MapSchedule,
    values=Key(
        "values",
        lambda values: {str(start): value for start, value in values},
        lambda json: {int(start): value for start, value in json.items()},
    ),
)
java(
    _SCHEDULES,
    schedules.PolySchedule,
    extra=warns(InTraining("its PolySchedule grows where dl4py's falls")),
)
java(
    _SCHEDULES,
    schedules.RampSchedule,
    base_schedule=_RampBase("baseSchedule"),
    stand_in=_base_schedule,
    difference=InTraining("would train without the RampSchedule's warm-up"),
)
java(
    OWN_PACKAGE,
    schedules.CosineSchedule,
    stand_in=lambda cosine: FixedSchedule(cosine.initial_value),
    difference=InTraining("would train at the CosineSchedule's initial value"),
)
# With AdaBelief in its place, DL4J 1.0.0-M2.1 cannot even open a file that has updater state.
java(
    _UPDATERS,
    updaters.AdaBelief,
    stand_in=lambda belief: updaters.Adam(**vars(belief)),
    difference=InTraining("would train with Adam in place of AdaBelief"),
)

_PARAMS = Key("params", absent=())
java(
    _CONSTRAINTS,
    constraints.MaxNormConstraint,
    constraints.NonNegativeConstraint,
    constraints.UnitNormConstraint,
    params=_PARAMS,
)
java(
    _CONSTRAINTS,
    constraints.MinMaxNormConstraint,
    params=_PARAMS,
    extra=warns(
        InTraining("its MinMaxNormConstraint goes wrong at a rate below 1"),
        lambda constraint: constraint.rate != 1,
    ),
)
