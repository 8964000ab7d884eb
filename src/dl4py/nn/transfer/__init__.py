"""Transfer learning: a new model from parts of a trained one."""

from dl4py.nn.transfer.builder import TransferLearning

__all__ = ["TransferLearning"]
