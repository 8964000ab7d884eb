"""Rules for products of matrices."""

from typing import NamedTuple

from dl4py import ops
from dl4py.formats.flatbuffers.lowering.layout import cells, common_shape, stretched
from dl4py.formats.flatbuffers.lowering.table import call, lowers, require
from dl4py.graph import Op, Value
from dl4py.ops import linalg
from dl4py.ops.einsum import Einsum
from dl4py.ops.shape import squeeze

_UNNAMED = "0123456789"
"""Labels for the axes under "...", counted from the last."""


@lowers(linalg.MatMul)
def _matmul(op: Op, a: Value, b: Value) -> Value:
    require(a.type.is_float, "floats in a product")
    if b.rank == 1:
        return squeeze(a @ ops.unsqueeze(b, 1), -1)
    if a.rank == 1:
        return squeeze(ops.unsqueeze(a, 0) @ b, -2)
    if a.rank > 2 and b.rank == 2:
        rows = ops.reshape(a, [-1, ops.size(a, -1)])
        return ops.reshape(rows @ b, [*ops.sizes(a)[:-1], ops.size(b, 1)])
    if a.shape[:-2] != b.shape[:-2] or None in a.shape[:-2]:
        stack = common_shape(ops.sizes(a)[:-2], ops.sizes(b)[:-2])
        a, b = (stretched(x, [*stack, *ops.sizes(x)[-2:]]) for x in (a, b))
    return call("matmul", a, b)


class _Term(NamedTuple):
    value: Value
    labels: str

    def summed(self, kept: str) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(ops.reduce("sum", self.value, tuple(axes)), _among(self.labels, kept))

    def arranged(self, labels: str) -> Value:
        return ops.transpose(self.value, [*map(self.labels.index, labels)])

    def sizes(self, labels: str) -> list[int | Value]:
        return [ops.size(self.value, self.labels.index(label)) for label in labels]

    def matrices(self, stack: str, rows: str, columns: str) -> Value:
        shape = [*self.sizes(stack), cells(self.sizes(rows)), cells(self.sizes(columns))]
        return ops.reshape(self.arranged(stack + rows + columns), shape)


def _among(labels: str, others: str, *, found: bool = True) -> str:
    return "".join(label for label in labels if (label in others) == found)


def _contracted(a: _Term, b: _Term, kept: str) -> _Term:
    a, b = a.summed(kept + b.labels), b.summed(kept + a.labels)
    shared = _among(a.labels, b.labels)
    stack, inner = _among(shared, kept), _among(shared, kept, found=False)
    rows, columns = (_among(x.labels, shared, found=False) for x in (a, b))
    product = a.matrices(stack, rows, inner) @ b.matrices(stack, inner, columns)
    shape = [*ops.sizes(product)[:-2], *a.sizes(rows), *b.sizes(columns)]
    return _Term(ops.reshape(product, shape), stack + rows + columns)


@lowers(Einsum)
def _einsum(op: Einsum, *operands: Value) -> Value:
    equations, output = op.terms(len(operands))
    terms = []
    for x, labels in zip(operands, equations, strict=True):
        labels = labels.replace("...", _UNNAMED[: x.rank - len(labels) + 3][::-1])
        require(len(set(labels)) == x.rank, "an equation without a diagonal")
        terms.append(_Term(x, labels))
    output = output.replace("...", _among(_UNNAMED[::-1], "".join(x.labels for x in terms)))
    result, *rest = terms
    while rest:
        other, *rest = rest
        result = _contracted(result, other, output + "".join(x.labels for x in rest))
    return result.summed(output).arranged(output)
