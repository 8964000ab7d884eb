"""Ops on the bits of integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value, known_size
from dl4py.graph.types import same_dtype
from dl4py.library import distinct, named, pairwise, sample, sd_method
from dl4py.library.arguments import DTypeCode
from dl4py.library.pairwise import computed
from dl4py.ops.bitcast import Bitcast
from dl4py.ops.elementwise import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    shift_left,
    shift_right,
)
from dl4py.ops.record import Array

_SIGNED = np.array([[-7], [100]], "int32"), np.array([0, 2, 31], "int32")
_UNSIGNED = np.array([[2**63 + 9], [6]], "uint64"), np.array([1, 5, 63], "uint64")
_BYTES = np.array([[200], [7]], "uint8"), np.array([1, 2, 7], "uint8")


def _width(*operands: Value) -> int:
    if "int" not in (dtype := same_dtype(*(x.type for x in operands))):
        raise ShapeError(f"expected integers, found {dtype}")
    return np.iinfo(dtype).bits


def _unsigned(x: Value) -> Value:
    """The bits of x in an int64, with zeros before them."""
    wide, width = ops.cast(x, "int64"), _width(x)
    return wide if width == 64 else bitwise_and(wide, 2**width - 1)


def _shift_in_zeros(x: Value, count: Value) -> Value:
    """An int64 shifted right by 0 to 63 bits."""
    return bitwise_and(shift_right(x, count), bitwise_not(shift_left(-2, 63 - count)))


def _count(y: Value) -> Value:
    """Counts wrap as in Java: at 64 for 64-bit integers, and at 32 for the others."""
    return bitwise_and(ops.cast(y, "int64"), max(_width(y), 32) - 1)


def _left(x: Value, y: Value) -> Value:
    return shift_left(ops.cast(x, "int64"), _count(y))


def _right(x: Value, y: Value) -> Value:
    shift = _shift_in_zeros if x.dtype == "uint64" else shift_right
    return shift(ops.cast(x, "int64"), _count(y))


def _rotated(x: Value, count: Value) -> Value:
    bits, last = _unsigned(x), _width(x) - 1
    left, right = bitwise_and(count, last), bitwise_and(-count, last)
    return bitwise_or(shift_left(bits, left), _shift_in_zeros(bits, right))


def _rolled(x: Array, counts: Array) -> Array:
    """Rotates 32 binary digits to the left, as text."""

    def roll(number: int, count: int) -> int:
        digits = f"{number % 2**32:032b}"
        return int(digits[count:] + digits[:count], 2)

    return np.asarray(np.frompyfunc(roll, 2, 1)(x, counts), "uint32").view("int32")


def _enter(name: str, text: str, build: Callable[..., Value], sd: str, **on_negatives: Any) -> None:
    @named(name, doc=f"{text}.")
    @sd_method(f"bitwise.{sd}", paired=True)
    @sample(*_SIGNED, **on_negatives)
    @sample(*_UNSIGNED)
    @sample(*_BYTES)
    @sample([1.0], [2.0], rejected="expected integers")
    def rule(x: Value, y: Value) -> Value:
        _width(x, y)
        return ops.cast(build(x, y), x.dtype)


for _word, _op in ("and", bitwise_and), ("or", bitwise_or), ("xor", bitwise_xor):
    _enter(
        f"bitwise_{_word}",
        f"x {_word} y, bit by bit",
        lambda x, y, op=_op: computed(op, x, y, any_sign=True),
        sd=_word if _word == "xor" else f"{_word}_",
    )
_enter("shift_bits", "x shifted left by a count of bits", _left, sd="left_shift(x, count)")
_enter(
    "rshift_bits",
    "x shifted right by a count of bits, keeping its sign",
    _right,
    sd="right_shift(x, count)",
)

_SMEARED = "ND4J fills a negative number with ones; rotating its binary digits does not."
_enter(
    "cyclic_shift_bits",
    "x rotated left by a count of bits",
    lambda x, y: _rotated(x, _count(y)),
    reference=_rolled,
    differs=_SMEARED,
    sd="left_shift_cyclic(x, count)",
)
_enter(
    "cyclic_rshift_bits",
    "x rotated right by a count of bits",
    lambda x, y: _rotated(x, -_count(y)),
    reference=lambda x, y: _rolled(x, -y),
    differs=_SMEARED,
    sd="right_shift_cyclic(x, count)",
)


@named("toggle_bits", gives=lambda *arrays: range(len(arrays)))
@sample(*_SIGNED)
@sample(_BYTES[0])
@sample([1.0], rejected="expected integers")
def toggle_bits(first: Value, *others: Value) -> list[Value]:
    """Each array with every bit flipped."""
    _width(first, *others)
    return [computed(bitwise_not, x, any_sign=True) for x in (first, *others)]


@named("bits_hamming_distance", gives="int64")
@sd_method("bitwise.bits_hamming_distance", paired=True)
@sample(np.array([[7, 0, 99]], "int32"), np.array([[2, 5, 1000]], "int32"))
@sample(
    np.array([7, -1], "int8"),
    np.array([2, 0], "int8"),
    reference=lambda x, y: np.int64(np.unpackbits((x ^ y).view("uint8")).sum()),
    differs="ND4J counts 64 bits in a negative number of any type; NumPy's unpackbits does not.",
)
@sample([1, 2], [1], rejected="one shape")
def bits_hamming_distance(x: Value, y: Value) -> Value:
    """How many bits differ between two arrays."""
    positions = np.arange(_width(x, y))
    if not x.type.admits(y.shape):
        raise ShapeError(f"expected arrays of one shape, found {x.type} and {y.type}")
    differences = ops.unsqueeze(bitwise_xor(_unsigned(x), _unsigned(y)), x.rank)
    return ops.reduce("sum", bitwise_and(shift_right(differences, positions), 1))


@named("compare_and_bitpack", gives="uint8")
@sample(distinct(3, 16), 0.5)
@sample(distinct(3, 5), 0.5, rejected="a multiple of 8")
def compare_and_bitpack(x: Value, threshold: Value) -> Value:
    """x > threshold, with each 8 results along the last axis in one byte, the first on top."""
    if (size := known_size(x, -1)) % 8:
        raise ShapeError(f"expected a last axis that is a multiple of 8, found {x.type}")
    above = pairwise.GREATER(x, ops.cast(ops.reshape(threshold, []), x.dtype))
    bits = ops.reshape(ops.cast(above, "int64"), [*ops.sizes(x)[:-1], size // 8, 8])
    return ops.cast(ops.reduce("sum", bits * 2 ** np.arange(7, -1, -1), [-1]), "uint8")


@named("bitcast", gives="dtype")
@sample(distinct(3, 2).astype("float32"), dtype="int32")
@sample(distinct(3, 2).astype("float32"), dtype="uint8")
@sample(np.arange(6, dtype="int32").reshape(3, 2), dtype="int64")
def bitcast(x: Value, *, dtype: DTypeCode) -> Value:
    """The same bytes as another type. A narrower one adds a last axis; a wider one uses it up."""
    return Bitcast(dtype)(x)
