"""Sums of products in Einstein's notation."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Dim, Shape, Trait, Type, Value
from dl4py.graph.types import broadcast, clash, same_dtype, unify
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct

_REST = "..."
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class Einsum(Primitive):
    """NumPy's `einsum`. Axes under "..." that the output leaves out are summed."""

    equation: str

    traits = Trait.MATMUL

    def terms(self, count: int) -> tuple[list[str], str]:
        left, arrow, output = self.equation.replace(" ", "").partition("->")
        terms, uses = left.split(","), Counter(filter(str.isalpha, left))
        if not all(map(_TERM.fullmatch, [*terms, output])):
            raise ShapeError(f"expected letters and '...' in the terms of {self.equation!r}")
        if len(terms) != count:
            raise ShapeError(f"{self.equation!r} takes {len(terms)} inputs, found {count}")
        if not arrow:
            output = _REST + "".join(sorted(letter for letter in uses if uses[letter] == 1))
        if wrong := [x for x in output if x.isalpha() and (x not in uses or output.count(x) > 1)]:
            raise ShapeError(f"{wrong[0]!r} must be in an input, and only once in the output")
        return terms, output

    def infer(self, *operands: Type) -> Type:
        if (dtype := same_dtype(*operands)) == "bool":
            raise ShapeError("expected numbers, found bool. Cast first")
        terms, output = self.terms(len(operands))
        sizes: dict[str, Shape] = {_REST: ()}
        for term, operand in zip(terms, operands, strict=True):
            for label, dims in _labelled(term, operand.dims).items():
                before = sizes.get(label, ())
                if label != _REST and before and 1 not in before + dims and clash(*before, *dims):
                    raise ShapeError(f"the sizes of {label!r} differ: {before[0]} and {dims[0]}")
                sizes[label] = broadcast(before, dims)
        if _REST in output and any(
            _REST in term and x.dims is None for term, x in zip(terms, operands, strict=True)
        ):
            return Type(dtype, None)
        return Type(dtype, sum((sizes[label] for label in re.findall(r"\.\.\.|.", output)), ()))

    def run(self, *operands: Tensor) -> Tensor:
        dtype = operands[0].dtype
        # Integers of any type wrap around as int64 does, which alone has all the kernels.
        wide = operands if dtype.is_floating_point else [x.long() for x in operands]
        return torch.einsum(self.equation.replace(" ", ""), *wide).to(dtype)

    def reference(self, *operands: Array) -> Any:
        return np.einsum(self.equation, *operands)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls("bij, bjk -> bki"), distinct(2, 3, 4), distinct(2, 4, 5))
        yield Sample(cls("...ij,j...->i..."), distinct(2, 1, 3, 4), distinct(4, 5))
        yield Sample(cls("b...aa"), distinct(2, 4, 3, 3))
        yield Sample(cls("bA,,c"), distinct(2, 3), 1.5, distinct(4))
        yield Sample(cls("ij,ij->j"), np.array([[1, 2, 3]], "uint32"), np.ones((2, 3), "uint32"))
        yield Sample(cls("ij,jk"), distinct(2, 3), distinct(4, 5), rejected="'j' differ: 3 and 4")
        yield Sample(cls("ij->k"), distinct(2, 3), rejected="'k' must be in an input")
        yield Sample(cls("ij"), distinct(2, 3, 4), rejected="'ij' does not fit 3 axes")


def _labelled(term: str, dims: Sequence[Dim] | None) -> dict[str, Shape]:
    """The size that each letter of a term stands for, and the sizes under its "..."."""
    front, rest, back = term.partition(_REST)
    letters = front + back
    dims = (None,) * len(letters) if dims is None else tuple(dims)
    if len(dims) < len(letters) or (len(dims) > len(letters) and not rest):
        raise ShapeError(f"{term!r} does not fit {len(dims)} axes")
    end = len(dims) - len(back)
    sizes: dict[str, Shape] = {_REST: dims[len(front) : end]}
    for letter, dim in zip(letters, dims[: len(front)] + dims[end:], strict=True):
        sizes[letter] = (unify(sizes.get(letter, (None,))[0], dim, f"the sizes of {letter!r}"),)
    return sizes


def einsum(equation: str, *operands: Value) -> Value:
    return Einsum(equation)(*operands)
