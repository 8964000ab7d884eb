"""Updaters, schedules, listeners and the record of a training run."""

from dl4py.train.config import TrainingConfig
from dl4py.train.history import History
from dl4py.train.listener import TrainingListener
from dl4py.train.regularization import WeightDecay
from dl4py.train.schedules import (
    CosineSchedule,
    CycleSchedule,
    ExponentialSchedule,
    FixedSchedule,
    InverseSchedule,
    MapSchedule,
    PolySchedule,
    RampSchedule,
    Schedule,
    SigmoidSchedule,
    StepSchedule,
)
from dl4py.train.updaters import (
    AdaBelief,
    AdaDelta,
    AdaGrad,
    Adam,
    AdaMax,
    AMSGrad,
    Nadam,
    Nesterovs,
    NoOp,
    RmsProp,
    Sgd,
    Updater,
)

__all__ = [
    "AMSGrad",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "AdaMax",
    "Adam",
    "CosineSchedule",
    "CycleSchedule",
    "ExponentialSchedule",
    "FixedSchedule",
    "History",
    "InverseSchedule",
    "MapSchedule",
    "Nadam",
    "Nesterovs",
    "NoOp",
    "PolySchedule",
    "RampSchedule",
    "RmsProp",
    "Schedule",
    "Sgd",
    "SigmoidSchedule",
    "StepSchedule",
    "TrainingConfig",
    "TrainingListener",
    "Updater",
    "WeightDecay",
]
