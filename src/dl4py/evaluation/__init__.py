"""Measures of how well a model predicts."""

from dl4py.evaluation.binary import EvaluationBinary
from dl4py.evaluation.calibration import EvaluationCalibration
from dl4py.evaluation.classification import Evaluation
from dl4py.evaluation.regression import RegressionEvaluation
from dl4py.evaluation.report import EvaluationReport
from dl4py.evaluation.roc import ROC, ROCBinary, ROCMultiClass

__all__ = [
    "ROC",
    "Evaluation",
    "EvaluationBinary",
    "EvaluationCalibration",
    "EvaluationReport",
    "ROCBinary",
    "ROCMultiClass",
    "RegressionEvaluation",
]
