"""The optimizer step. `step` orders its operations, which `fused` or `flat` carries out."""

from dl4py.train.update.step import Step

__all__ = ["Step"]
