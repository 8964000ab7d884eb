"""Matrix products, and functions of matrices."""

from string import ascii_lowercase

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.writing.native import native
from dl4py.formats.onnx.writing.table import exports
from dl4py.graph import Value
from dl4py.ops.einsum import Einsum
from dl4py.ops.linalg import Linear, MatMul
from dl4py.ops.matrix_functions import MatrixFunction
from dl4py.ops.shape import squeeze


@exports(MatMul)
def _matmul(op: MatMul, a: Value, b: Value) -> Value:
    # ONNX Runtime fuses a transposed matrix wrongly with a vector, so vectors become matrices.
    ranks = [None if x.type.dims is None else x.rank for x in (a, b)]
    if ranks[1] == 1 and ranks[0]:
        return squeeze(op(a, ops.unsqueeze(b, 1)), -1)
    if ranks[0] == 1 and ranks[1]:
        return squeeze(op(ops.unsqueeze(a, 0), b), -2)
    return native("MatMul", a, b)


@exports(Linear)
def _linear(op: Linear, x: Value, w: Value, b: Value | None) -> Value | None:
    are_matrices = all(y.type.dims is not None and y.rank == 2 for y in (x, w))
    return native("Gemm", x, w, b) if are_matrices and x.type.is_float else None


@exports(Einsum)
def _einsum(op: Einsum, *operands: Value) -> Value:
    """Spelt out, with no "..." and no broadcasting: runtimes differ on both."""
    terms, output = op.terms(len(operands))
    labels = [_labels(term, x.rank) for term, x in zip(terms, operands, strict=True)]
    unnamed = max(sum(isinstance(label, int) for label in own) for own in labels)
    kept = _labels(output, len(output.replace("...", "")) + unnamed)
    distinct = dict.fromkeys(label for own in labels for label in own)
    if len(distinct) > len(ascii_lowercase):
        raise UnsupportedError(f"ONNX's Einsum has 26 letters, and this takes {len(distinct)}")
    letters = dict(zip(distinct, ascii_lowercase, strict=False))
    axes = [[*zip(own, x.shape, strict=True)] for own, x in zip(labels, operands, strict=True)]
    wide = {label for own in axes for label, size in own if size != 1}
    inputs, spelt = [], []
    for x, own in zip(operands, axes, strict=True):
        spread = [i for i, (label, size) in enumerate(own) if size == 1 and label in wide]
        inputs.append(squeeze(x, *spread) if spread else x)
        spelt.append("".join(letters[label] for i, (label, _) in enumerate(own) if i not in spread))
    # A scalar is a plain factor, and an empty term is beyond ONNX's shape inference.
    tensors = [x for x in inputs if x.rank]
    equation = ",".join(filter(None, spelt)) + "->" + "".join(letters[label] for label in kept)
    factors = [x for x in inputs if not x.rank]
    y = native("Einsum", *tensors, equation=equation) if tensors else factors.pop()
    for factor in factors:
        y = ops.mul(y, factor)
    return y


def _labels(term: str, rank: int) -> list[str | int]:
    """One for each axis. Those under "..." are numbered from its end, as they broadcast."""
    front, rest, back = term.partition("...")
    return [*front, *range(len(front + back) - rank if rest else 0, 0), *back]


@exports(MatrixFunction)
def _matrix_function(op: MatrixFunction, *matrices: Value) -> Value:
    if op.name != "determinant":
        raise UnsupportedError("ONNX has no decomposition or solver")
    return native("Det", *matrices)
