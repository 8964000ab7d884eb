"""Where each of dl4py's classes lives in Java, and the keys that break the naming rule."""

# `settings` first: it declares the fields that layers share.
from dl4py.formats.dl4j.classes import settings  # isort: skip
from dl4py.formats.dl4j.classes import (
    attention,
    basic,
    capsules,
    convolution,
    detection,
    functions,
    keras_layers,
    locally_connected,
    loss_layers,
    noise,
    recurrent,
    structure,
    training,
    unsupervised,
)

__all__ = [
    "attention",
    "basic",
    "capsules",
    "convolution",
    "detection",
    "functions",
    "keras_layers",
    "locally_connected",
    "loss_layers",
    "noise",
    "recurrent",
    "settings",
    "structure",
    "training",
    "unsupervised",
]
