"""Ready-made listeners, for the `listeners` argument of `output` and `fit`."""

from dl4py.listeners.checkpoints import CheckpointListener
from dl4py.listeners.early_stopping import EarlyStoppingListener
from dl4py.listeners.execution import ExecDebuggingListener, NonFiniteListener
from dl4py.listeners.printing import EvaluativeListener, PerformanceListener, ScoreIterationListener
from dl4py.listeners.profiling import ProfilingListener
from dl4py.listeners.table import CSVListener
from dl4py.listeners.tensorboard import TensorBoardListener
from dl4py.runtime import OpExecution, OpListener

__all__ = [
    "CSVListener",
    "CheckpointListener",
    "EarlyStoppingListener",
    "EvaluativeListener",
    "ExecDebuggingListener",
    "NonFiniteListener",
    "OpExecution",
    "OpListener",
    "PerformanceListener",
    "ProfilingListener",
    "ScoreIterationListener",
    "TensorBoardListener",
]
