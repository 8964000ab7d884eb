"""What happens to a product's results while they are still in the first-level cache."""

from typing import Any, NamedTuple

from dl4py.kernels.activations import ACTIVATIONS, is_costly
from dl4py.kernels.language import Index, Int, Pointer, overlapping_lanes


class Epilogue(NamedTuple):
    """out = activation(result + bias + residual). All are tensors, or in a kernel pointers."""

    out: Any
    bias: Any = None
    residual: Any = None
    before: Any = None
    """Where to keep what the activation was given, for its gradient."""

    def prefetch(self, position: Int) -> None:
        for tensor in self.out, self.residual:
            if tensor is not None:
                (tensor + position).prefetch()

    def finish(
        self, results: Pointer, position: Int, column: Index, length: Index, activation: str | None
    ) -> None:
        """Write part of one row, from `column` on, to `position` in the output."""
        for at in overlapping_lanes(length, interleaved=is_costly(activation)):
            x = at.load(results)
            if self.bias is not None:
                x += at.load(self.bias + column)
            if self.residual is not None:
                x += at.load(self.residual + position)
            if self.before is not None:
                at.store(self.before + position, x)
            at.store(self.out + position, ACTIVATIONS[activation].forward(x))
