"""The Deeplearning4j stack in Python: open a trained model, fine-tune it, save it."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from dl4py import forking  # noqa: F401  (its hooks must be in place before anything runs)
from dl4py.errors import (
    ConfigurationError,
    DataError,
    Dl4pyError,
    FormatError,
    PortabilityWarning,
    ShapeError,
    UnsupportedError,
    ValidationError,
)
from dl4py.limits import Limits

if TYPE_CHECKING:
    from dl4py import data, debug, evaluation, listeners, nd4j, nn, ops, train, zoo
    from dl4py.data import DataSet
    from dl4py.debug import validate
    from dl4py.formats import save
    from dl4py.formats.importing.custom import register_import_rule
    from dl4py.jobs.convert import convert
    from dl4py.jobs.evaluate import evaluate
    from dl4py.jobs.finetune import finetune
    from dl4py.nn.featurize import TransferLearningHelper
    from dl4py.nn.transfer import TransferLearning
    from dl4py.pipeline.answers import Answers
    from dl4py.runtime.workspaces import configure
    from dl4py.samediff import SameDiff, SDVariable
    from dl4py.samediff.custom import register_op
    from dl4py.samediff.gradient_check import check_gradients
    from dl4py.sources import load

# oneDNN, which runs PyTorch's convolutions, LSTMs and more on a CPU, generates code for each shape.
# It keeps 1,024 primitives of up to 1 MB, and PyTorch as many of each kind for each thread, so
# inputs of varying size would fill gigabytes. A step of EfficientNet-B3 needs about 270. The sizes
# can be set only like this, and are read when a cache is first used.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "512")
os.environ.setdefault("LRU_CACHE_CAPACITY", "8")

__all__ = [
    "Answers",
    "ConfigurationError",
    "DataError",
    "DataSet",
    "Dl4pyError",
    "FormatError",
    "Limits",
    "PortabilityWarning",
    "SDVariable",
    "SameDiff",
    "ShapeError",
    "TransferLearning",
    "TransferLearningHelper",
    "UnsupportedError",
    "ValidationError",
    "check_gradients",
    "configure",
    "convert",
    "data",
    "debug",
    "evaluate",
    "evaluation",
    "finetune",
    "listeners",
    "load",
    "nd4j",
    "nn",
    "ops",
    "register_import_rule",
    "register_op",
    "save",
    "train",
    "validate",
    "zoo",
]

# Imported on first use, so that `dl4py --help` does not wait for torch.
_HOMES = {
    "Answers": "pipeline.answers",
    "DataSet": "data",
    "SDVariable": "samediff",
    "SameDiff": "samediff",
    "TransferLearning": "nn.transfer",
    "TransferLearningHelper": "nn.featurize",
    "check_gradients": "samediff.gradient_check",
    "register_import_rule": "formats.importing.custom",
    "register_op": "samediff.custom",
    "validate": "debug",
    "configure": "runtime.workspaces",
    "convert": "jobs.convert",
    "evaluate": "jobs.evaluate",
    "finetune": "jobs.finetune",
    "load": "sources",
    "save": "formats",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"dl4py.{_HOMES[name]}"), name)
        if name in __all__:
            return importlib.import_module(f"dl4py.{name}")
        raise AttributeError(f"module 'dl4py' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
