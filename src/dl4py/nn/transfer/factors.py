"""Finds the numbers in a graph that were computed from a width which has changed.

No shape shows them: an attention's scale, the divisor of a mean, label smoothing's share. So they
go by their value, from the resized tensors up to the next weights.
"""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial

from dl4py.errors import ShapeError
from dl4py.graph import Constant, Node, Value
from dl4py.graph.expansion import form_of, has_kernel, is_weighted
from dl4py.graph.walks import stored_inputs

_FORMULAS: dict[str, Callable[[int], float]] = {
    "{}": float,
    "({} − 1)": lambda n: n - 1,
    "√{}": math.sqrt,
    "√√{}": lambda n: n**0.25,  # queries and keys may each take half of the scale
}
_COMMON = 2, 3, 6, math.sqrt(2)
"""With their inverses, in GELU and hard swish. They count only next to a sum over the width."""
_is_close = partial(math.isclose, rel_tol=1e-3)  # a file may hold float16


def refit_factors(
    nodes: Sequence[Node],
    fed: Container[Value | None],
    resized: Mapping[Value | None, Mapping[int, int]],
    given: Container[str],
) -> dict[str, int]:
    """The new divisors of means in layers and their losses. Other such numbers must be `given`.

    `resized` has, for tensors and arrays, the new size for each old one.
    """
    widths = {x: dict(sizes) for x, sizes in resized.items()}
    reached: dict[Node, dict[int, int]] = {}
    for node in nodes:
        if met := {old: new for x in node.inputs for old, new in widths.get(x, {}).items()}:
            reached[node] = met
            if not is_weighted(node, fed):
                widths |= {x: met | widths.get(x, {}) for x in node.outputs}
    numbers = [(node, *x) for node in reached for x in _numbers(node, fed) if x[0] not in given]
    confidences = {x for *_, x in numbers if 0.5 < x < 1}
    before_sums, divisors = _before_matmuls([*reached], fed), {}
    for node, name, number in numbers:
        for old, new in reached[node].items():
            has_axis = any(old in resized.get(x, ()) for x in node.inputs)
            is_summed = node.outputs[0] in fed and not has_axis
            if _is_any(number, _COMMON) and not is_summed and node not in before_sums:
                continue
            is_own_mean = node.origin.kind == "loss" or (node.origin.kind == "layer" and is_summed)
            if is_own_mean and form_of(node) == "divide" and number == old:
                divisors[name] = new
            elif formula := _formula(node, number, old, confidences):
                raise ShapeError(
                    f"{node.origin} has {name!r} = {number:.4g}, which is {formula} for the old "
                    f"width, and the new one is {new}. Give that constant its new value, or the "
                    "same again, with TransferLearning.set_array"
                )
    return divisors


def _formula(node: Node, number: float, old: int, confidences: set[float]) -> str | None:
    for share in (1 - x for x in confidences):
        if any(_is_close(number * n, share) for n in (old, old - 1)):
            return f"label smoothing's share of {share:.2g}"
    if form_of(node) in ("add", "subtract") or node.origin.kind == "loss" or abs(number) == 1:
        return None
    found = (text for text, formula in _FORMULAS.items() if _is_any(number, [formula(old)]))
    return next((("" if abs(number) > 1 else "1/") + x.format(old) for x in found), None)


def _is_any(number: float, factors: Sequence[float]) -> bool:
    """Or the inverse of one."""
    return any(_is_close(abs(number), x) or _is_close(abs(number) * x, 1) for x in factors)


def _before_matmuls(nodes: Sequence[Node], fed: Container[Value | None]) -> set[Node]:
    """The matmuls of data with data, and the nodes that scale and rearrange their operands."""
    found = {x for x in nodes if has_kernel(x) and not is_weighted(x, fed)}
    for node in reversed(nodes):
        sources = (x.producer for x in node.inputs if x and node in found)
        found |= {x for x in sources if form_of(x) in ("rearrange", "multiply", "divide")}
    return found


def _numbers(node: Node, fed: Container[Value | None]) -> Iterator[tuple[str, float]]:
    """The scalar operands and attributes of arithmetic, by name."""
    if form_of(node) in ("add", "subtract", "multiply", "divide") or has_kernel(node):
        yield from ((key, x) for key, x in node.op.arguments.items() if isinstance(x, float))
        scalars = (x for x in node.inputs if x and x.type.is_float and x.type.dims in ((), (1,)))
        for x in stored_inputs(scalars, fed):
            if isinstance(op := x.producer.op, Constant) and op.array.size == 1:
                yield x.name, float(op.array.item())
