"""softmax(scale·q·kᵀ + bias)·v and its gradients, by FlashAttention's method: no score is stored.

A block of queries is a panel, so the softmax needs no reduction across lanes, and keys and values
are not transposed.
"""

from dl4py.kernels.attention.backward import gradients
from dl4py.kernels.attention.forward import attend
from dl4py.kernels.attention.operands import Dropout, Operands, statistics_shape

__all__ = ["Dropout", "Operands", "attend", "gradients", "statistics_shape"]
