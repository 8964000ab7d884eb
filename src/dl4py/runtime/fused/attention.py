"""Attention that no gradient passes through."""

from dataclasses import dataclass

from torch import Tensor

from dl4py.graph import Op
from dl4py.kernels.attention import attend


@dataclass(frozen=True)
class FixedAttention(Op):
    scale: float

    def run(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        return attend(q, k, v, bias, self.scale)
