"""RotaryEmbedding. The standard's function for it needs the input's rank when the model loads."""

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.rules.windows import Flag
from dl4py.graph import Value, known_size
from dl4py.library.recurrence import expect
from dl4py.ops.shape import stack


@rule("RotaryEmbedding", statistics=(1, 2))
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """`x` is [batch, heads, steps, size], or [batch, steps, heads · size]."""
    shape, size = ops.sizes(x), known_size(x, -1)
    if is_joined := x.rank != 4:
        if x.rank != 3 or num_heads < 1 or size % num_heads:
            raise ShapeError("expected 4 axes, or 3 and a num_heads that divides the last")
        x = ops.reshape(x, [*shape[:2], num_heads, size := size // num_heads])
    turned = rotary_embedding_dim or size
    if turned % 2 or not 0 < turned <= size:
        raise ShapeError(f"expected an even number of features to turn, up to {size}")
    tables = [ops.gather(t, position_ids, 0) if position_ids else t for t in (cos, sin)]
    for table in tables:
        expect("angles for each step", table, None, None, turned // 2)
    cos, sin = (ops.unsqueeze(table, 2 if is_joined else 1) for table in tables)
    front, rest = ops.slice_axis(x, 3, 0, turned), ops.slice_axis(x, 3, turned)
    if interleaved:
        a, b = (ops.slice_axis(front, 3, start, step=2) for start in (0, 1))
    else:
        a, b = ops.split(front, 2, 3)
    pairs = stack([a * cos - b * sin, a * sin + b * cos], 4 if interleaved else 3)
    return ops.reshape(ops.concat([ops.reshape(pairs, ops.sizes(front)), rest], 3), shape)
