"""Average pooling and resizing over one or two axes. Both are linear, and take each axis alone."""

import math
from collections.abc import Sequence

import numpy as np

from dl4py.compiler.native import Anchor, is_dense_tensor, is_float32
from dl4py.compiler.patterns.convolution import Convolution
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels.buffer import Buffer
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.resampling import SparseMatrix, resample
from dl4py.ops.convolution import Conv
from dl4py.ops.pooling import AvgPool
from dl4py.ops.resize import Resize
from dl4py.ops.shape import move_axis, reshape
from dl4py.ops.window import Window


class Resample(Anchor):
    """Applies one matrix along the height of images, and another along their width."""

    down: SparseMatrix
    across: SparseMatrix

    columns = 1

    def infer(self, x: Type) -> Type:
        return x.with_shape(*x.shape[:2], self.down.shape[0], self.across.shape[0])

    def vjp(self, grad: Value, *_: Value) -> tuple[Value]:
        return (Resample(self.down.transposed(), self.across.transposed())(grad),)

    def multiply(self, node: Node, epilogue: Epilogue, x: Buffer) -> None:
        resample(x, self.down, self.across, epilogue)


def _resampled(x: Value, matrices: Sequence[SparseMatrix]) -> Value:
    if len(matrices) == 2:
        return Resample(*matrices)(x)
    y = Resample(matrices[0], SparseMatrix.identity(1))(reshape(x, [*x.type.sizes, 1]))
    return reshape(y, y.type.sizes[:-1])


@pattern(AvgPool)
def average_pool(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(AvgPool(window, count_padding), [Value() as x], _, [y]) if is_float32(node):
            space, windows, matrices = x.type.sizes[2:], y.type.sizes[2:], []
            if len(space) > 2 or min(map(min, window.pads(space))) < 0:
                return None
            for axis, (before, _after) in enumerate(window.margins(space, windows)):
                starts = np.arange(windows[axis])[:, None] * window.stride[axis] - before
                cells = starts + np.arange(window.size[axis]) * window.dilation[axis]
                is_real = (cells >= 0) & (cells < space[axis])
                if not is_real.any(1).all():
                    return None
                rows, counts = is_real.nonzero()[0], (is_real | count_padding).sum(1)
                shape = windows[axis], space[axis]
                matrices.append(SparseMatrix(shape, rows, cells[is_real], 1 / counts[rows]))
            return _resampled(x, matrices)
    return None


@pattern(Resize)
def resize(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(Resize() as op, [Value() as x, _], _, [y]) if x.dtype == "float32":
            if not is_dense_tensor(x) or not is_dense_tensor(y) or x.rank not in (3, 4):
                return None
            old, new = x.type.sizes, y.type.sizes
            changes = dict(op.changes(old, [new[axis] for axis in op.axes]))
            channels = x.rank - 1 if 1 in changes else 1
            if changes.keys() & {0, channels} or any(t.outside.any() for t in changes.values()):
                return None
            matrices = {n: SparseMatrix.identity(old[n]) for n in range(1, x.rank) if n != channels}
            for axis, (indices, weights, _outside) in changes.items():
                rows = np.arange(new[axis]).repeat(indices.shape[1])
                entries = rows, indices.ravel(), weights.ravel()
                matrices[axis] = SparseMatrix((new[axis], old[axis]), *entries)
            return move_axis(
                _resampled(move_axis(x, channels, 1), [*matrices.values()]), 1, channels
            )
    return None


@pattern(Convolution)
def convolve_before_resampling(node: Node, uses: Uses) -> Value | None:
    """A 1 × 1 convolution commutes with it, and then fewer pixels or channels are worked on."""
    match node:
        case Node(
            Convolution(geometry), [Value(producer=Node(Resample() as op)) as y, Value() as w]
        ):
            [x], (outputs, inputs, *_) = filter(None, y.producer.inputs), w.type.sizes
            pays = math.prod(x.type.sizes) <= math.prod(y.type.sizes) and outputs <= inputs
            if geometry.is_pointwise and pays and len(uses[y]) == 1:
                return op(Conv(Window((1, 1)))(x, w, None))
    return None
