"""Random numbers. The file draws from the same distributions, with its runtime's generator."""

import zlib
from functools import partial

import ml_dtypes

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.writing.native import native
from dl4py.formats.onnx.writing.table import exports
from dl4py.graph import Value
from dl4py.ops.randomness import Random
from dl4py.ops.reduction import cumsum
from dl4py.ops.searching import SearchSorted, sort
from dl4py.ops.shape import Expand

_EXACT_SEEDS = 2**24  # the attribute is a float32


@exports(Random)
def _random(op: Random, state: Value, shape: Value, *parameters: Value) -> Value:
    draw = partial(_draw, op, shape)
    match op.distribution:
        case "uniform":  # the cast must not round up to 1
            below_one = 1 - float(ml_dtypes.finfo(op.dtype).epsneg)  # type: ignore[no-untyped-call]
            return ops.cast(ops.clip(draw("Uniform"), high=below_one), op.dtype)
        case "normal":
            return ops.cast(draw("Normal"), op.dtype)
        case "truncated_normal":
            [drawn] = ops.while_loop(
                lambda x: ops.reduce("sum", _is_far(x)),
                lambda x: [ops.where(_is_far(x), draw("Normal", salt=1), x)],
                [draw("Normal")],
            )
            return ops.cast(drawn, op.dtype)
        case "permutation":
            return ops.cast(sort(draw("Uniform"))[1], op.dtype)
        case "categorical":
            bounds = cumsum(ops.cast(parameters[0], "float64"), -1)
            drawn = draw("Uniform") * ops.slice_axis(bounds, -1, -1)
            return ops.cast(SearchSorted(after_equals=True)(bounds, drawn), op.dtype)
    raise UnsupportedError(f"ONNX has no {op.distribution} distribution")


def _draw(op: Random, shape: Value, kind: str, salt: int = 0) -> Value:
    key = op.seed or op.source
    seed = float(zlib.crc32(repr((key, salt)).encode()) % _EXACT_SEEDS) if key else None
    like = Expand()(shape.graph.active.constant(0.0, "float64"), shape)
    return native(f"Random{kind}Like", like, shape=like.type.dims, seed=seed)


def _is_far(x: Value) -> Value:
    return ops.greater(ops.absolute(x), 2)
