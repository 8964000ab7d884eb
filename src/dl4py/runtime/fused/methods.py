"""The ways to multiply an input by weights, each with its two gradients."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from dl4py.graph import Node
from dl4py.kernels import convolution, depthwise, products, winograd
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Sliding, in_rows, new_image
from dl4py.kernels.transposed import multiply_transposed
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.linalg import Linear
from dl4py.ops.window import Window

LEAST_DENSE_WORK = 1 << 22
"""With fewer multiplications, a backward pass written in Python costs more than fusing saves."""


class Method(Protocol):
    """Equal methods prepare weights alike, whatever the sizes of their inputs."""

    def scaled(self, w: Tensor, factors: Tensor) -> Tensor:
        """Weights whose outputs are so many times as large."""

    def prepare(self, w: Tensor) -> Any: ...

    def arranged(self, x: Tensor) -> Tensor:
        """An input, output or gradient in the memory order that the kernels take."""

    def new_output(self, shape: tuple[int, ...]) -> Tensor: ...

    def forward(
        self, x: Tensor, prepared: Any, epilogue: Epilogue, activation: str | None
    ) -> None: ...

    def input_gradient(self, dy: Tensor, w: Tensor, shape: torch.Size) -> Tensor: ...

    def weight_gradient(self, dy: Tensor, x: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Dense:
    def scaled(self, w: Tensor, factors: Tensor) -> Tensor:
        return w * factors

    def prepare(self, w: Tensor) -> products.Packed:
        return products.pack_matrix(w)

    def arranged(self, x: Tensor) -> Tensor:
        return x.contiguous()

    def new_output(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device="cpu")

    def forward(self, x: Tensor, prepared: Any, epilogue: Epilogue, activation: str | None) -> None:
        products.multiply(x, x.numel() // x.shape[-1], prepared, epilogue, activation)

    def input_gradient(self, dy: Tensor, w: Tensor, shape: torch.Size) -> Tensor:
        self.forward(dy, self.prepare(w.T), Epilogue(dx := dy.new_empty(shape)), None)
        return dx

    def weight_gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        shape = 1, x.numel() // x.shape[-1], x.shape[-1], dy.shape[-1]
        return multiply_transposed(x, dy, shape)[0, :, 0]


@dataclass(frozen=True, eq=False)
class Direct:
    sliding: Sliding
    kernels: ClassVar[Any] = convolution

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def scaled(self, w: Tensor, factors: Tensor) -> Tensor:
        return w * factors.view(-1, 1, 1, 1)

    def prepare(self, w: Tensor) -> Any:
        return self.kernels.prepare(w)

    def arranged(self, x: Tensor) -> Tensor:
        return in_rows(x)

    def new_output(self, shape: tuple[int, ...]) -> Tensor:
        return new_image(*shape)

    def forward(self, x: Tensor, prepared: Any, epilogue: Epilogue, activation: str | None) -> None:
        self.kernels.convolve(x, prepared, self.sliding, epilogue, activation)

    def input_gradient(self, dy: Tensor, w: Tensor, shape: torch.Size) -> Tensor:
        dx: Tensor = self.kernels.input_gradient(dy, w, self.sliding, shape)
        return dx

    def weight_gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        dw: Tensor = self.kernels.weight_gradient(dy, x, self.sliding)
        return dw


class Winograd(Direct):
    kernels: ClassVar[Any] = winograd


class Depthwise(Direct):
    kernels: ClassVar[Any] = depthwise

    def scaled(self, w: Tensor, factors: Tensor) -> Tensor:
        return w * factors.view(-1, 1)


def sliding(window: Window, node: Node) -> Sliding | None:
    """How the window moves over the node's first input, if the kernels can follow it."""
    x, y = node.inputs[0], node.outputs[0]
    if not x or type(window) is not Window or window.dilation != (1, 1):
        return None
    pads = window.pads(x.type.sizes[2:])
    if min(map(min, pads)) < 0:
        return None
    fields = window.size, window.stride, [before for before, _ in pads], y.type.sizes[2:]
    return Sliding(*(tuple(map(int, field)) for field in fields))


def method_for(node: Node, learning: bool, replayed: bool) -> Method | None:
    """For a node whose sizes are all known."""
    shapes = [x.type.sizes for x in node.inputs if x]
    match node.op:
        case Linear() if len(shapes[0]) > 1 and len(shapes[1]) == 2:
            work = math.prod(shapes[0]) * shapes[1][1]
            return None if learning and not replayed and work < LEAST_DENSE_WORK else Dense()
        case Conv(window, groups=1) if moves := sliding(window, node):
            pays = winograd.pays(moves, shapes[0][0], shapes[1][1], shapes[1][0], learning)
            return Winograd(moves) if pays else Direct(moves)
        case DepthwiseConv(window) if moves := sliding(window, node):
            *_, channels, multiplier = shapes[1]
            return (
                Depthwise(moves) if multiplier == 1 and depthwise.takes(moves, channels) else None
            )
    return None
