"""Plans a graph for given outputs and feeds, and runs the plan. Internal."""

from dl4py.runtime.executor import WHOLE, Executor, Gradients, Part
from dl4py.runtime.observing import OpExecution, OpListener, observed_by
from dl4py.tensors import Variables, to_numpy

__all__ = [
    "WHOLE",
    "Executor",
    "Gradients",
    "OpExecution",
    "OpListener",
    "Part",
    "Variables",
    "observed_by",
    "to_numpy",
]
