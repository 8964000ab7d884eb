"""Exact arithmetic on integers, one at a time: counters, lengths and positions are few."""

from collections.abc import Callable, Sequence
from typing import Any

from dl4py.kernels.assembly import require
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.gather import Axis, positions
from dl4py.kernels.language import (
    Bit,
    Int,
    IntPointer,
    Pointer,
    Register,
    Vec,
    choose,
    counter,
    least,
    loop,
    most,
    when,
)
from dl4py.kernels.loops import copy, dense

_ZERO, _ONE = Int("0"), Int("1")


def _wrapping(instruction: str) -> Callable[[Int, Int], Int]:
    return lambda a, b: Int.of(f"{instruction} {a}, {b.name}")


def _test(condition: Callable[[Int, Int], Bit]) -> Callable[[Int, Int], Int]:
    return lambda a, b: choose(condition(a, b), 1, _ZERO)


_add, _sub, _mul = map(_wrapping, ("add", "sub", "mul"))


def _trunc_div(a: Int, b: Int) -> Int:
    """The processor traps on a divisor of 0, and on the least integer over −1."""
    is_trap = _add(b, _ONE).is_within(2)
    return choose(is_trap, _mul(a, b), _wrapping("sdiv")(a, choose(is_trap, 1, b)))


def _floor_div(a: Int, b: Int) -> Int:
    rest = _sub(a, _mul(quotient := _trunc_div(a, b), b))
    is_above = ((rest < 0) & (b >= 0)) | ((rest >= 1) & (b < 0))
    return choose(is_above, _sub(quotient, _ONE), quotient)


_DIVISIONS: dict[str, Callable[..., Int]] = {
    "trunc_div": _trunc_div,
    "floor_div": _floor_div,
    "trunc_mod": lambda a, b: _sub(a, _mul(_trunc_div(a, b), b)),
    "floor_mod": lambda a, b: _sub(a, _mul(_floor_div(a, b), b)),
}
RULES: dict[str, Callable[..., Int]] = {
    **_DIVISIONS,
    "Cast": lambda a: a,
    "Where": lambda condition, a, b: choose(condition.equals(0), b, a),
    "abs": lambda a: most(a, _sub(_ZERO, a)),
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "minimum": least,
    "maximum": most,
    "equal": _test(Int.equals),
    "not_equal": _test(lambda a, b: (a < b) | (b < a)),
    "less": _test(lambda a, b: a < b),
    "less_equal": _test(lambda a, b: b >= a),
    "greater": _test(lambda a, b: b < a),
    "greater_equal": _test(lambda a, b: a >= b),
}
"""By the labels of their ops. They wrap round, as NumPy's do."""


@Kernel
def _integers(
    task: Int, inputs: Sequence[tuple[IntPointer, Int]], out: IntPointer, count: int, *, rule: str
) -> None:
    for n in loop(count):
        (out + n).store_index(RULES[rule](*((x + n * stride).index() for x, stride in inputs)))


def mapped(rule: str, operands: Sequence[Buffer], shape: Sequence[int], dtype: str) -> Buffer:
    if rule in _DIVISIONS:
        zero = mapped("sub", [divisor := operands[1]] * 2, divisor.shape, divisor.dtype)
        are_valid = mapped("not_equal", [divisor, zero], divisor.shape, "bool")
        require(reduced("minimum", are_valid, divisor.size, "bool"))
    inputs = tuple((x, 0) if x.size == 1 else (dense(x.expand(*shape)), 1) for x in operands)
    _integers(1, inputs, out := empty(*shape, dtype=dtype), out.size, rule=rule)
    return out


@Kernel
def _reduce_integers(
    task: Int, x: IntPointer, out: IntPointer, rows: int, length: int, *, rule: str
) -> None:
    for row in loop(rows):
        total = Register((x + row * length).index())
        for n in loop(length, start=1):
            total.value = RULES[rule](total.value, (x + (row * length + n)).index())
        (out + row).store_index(total.value)


def reduced(rule: str, x: Buffer, length: int, dtype: str) -> Buffer:
    """Over each run of so many elements, in row-major order."""
    out = empty(x.size // length, dtype=dtype)
    _reduce_integers(1, dense(x), out, out.size, length, rule=rule)
    return out


@Kernel
def _accumulate_integers(
    task: Int, x: IntPointer, out: IntPointer, size: int, length: int, *, rule: str
) -> None:
    for first in loop(size, step=length):
        total = Register((x + first).index())
        (out + first).store_index(total.value)
        for n in loop(first + length, start=first + 1):
            total.value = RULES[rule](total.value, (x + n).index())
            (out + n).store_index(total.value)


def accumulated(rule: str, x: Buffer) -> Buffer:
    """Along the last axis."""
    out = empty(*x.shape, dtype=x.dtype)
    _accumulate_integers(1, dense(x), out, x.size, x.shape[-1], rule=rule)
    return out


@Kernel
def _top_k(
    task: Int,
    x: IntPointer,
    length: int,
    k: int,
    out: IntPointer,
    order: IntPointer,
    *,
    smallest: bool,
) -> None:
    for n in loop(length):
        own, rank = (x + n).index(), counter()
        for m in loop(length):
            other = (x + m).index()
            is_ahead = (other < own if smallest else own < other) | (other.equals(own) & (m < n))
            rank.value += choose(is_ahead, 1, _ZERO)
        with when((place := rank.value) < k):
            (out + place).store_index(own)
            (order + place).store_index(n)


def top_k(x: Buffer, k: int, *, smallest: bool) -> tuple[Buffer, Buffer]:
    """Of a short vector, and their positions. Each element counts those that come before it."""
    out, order = empty(k, dtype=x.dtype), empty(k, dtype="int64")
    _top_k(1, dense(x), x.size, k, out, order, smallest=smallest)
    return out, order


@Kernel
def _argmax(task: Int, x: Pointer, out: IntPointer, rows: int, length: int, sign: Vec) -> None:
    for row in loop(rows):
        best, place = Register((x + row * length).broadcast() * sign), counter()
        for n in loop(length, start=1):
            own = (x + (row * length + n)).broadcast() * sign
            is_better = (own > best.value) | (own.is_nan() & best.value.equals(best.value))
            with when(is_better.any()):
                best.value, place.value = own, n
        (out + row).store_index(place.value)


def argmax(x: Buffer, *, smallest: bool) -> Buffer:
    """Of floats, along the last axis. The first NaN wins, as in PyTorch."""
    out = empty(*x.shape[:-1], dtype="int64")
    _argmax(1, dense(x), out, out.size, x.shape[-1], -1.0 if smallest else 1.0)
    return out


@Kernel
def _scatter(task: Int, updates: IntPointer, at: IntPointer, count: int, out: IntPointer) -> None:
    for n in loop(count):
        (out + (at + n).index()).store_index((updates + n).index())


def scattered(x: Buffer, indices: Buffer, updates: Buffer) -> Buffer:
    """Of vectors. The last update of an element wins."""
    at = positions(indices[:, None], [Axis(-x.size, x.size)], None)
    _scatter(1, dense(updates), at, at.size, out := copy(x, empty(x.size, dtype=x.dtype)))
    return out


@Kernel
def _count(task: Int, turns: IntPointer, goes_on: Any, end: int, *, starts: bool) -> None:
    turns.store_index(turn := _ZERO if starts else turns.index() + 1)
    goes_on.store_index(choose(turn < end, 1, _ZERO))


@Kernel
def _copy_item(
    task: Int,
    source: Pointer,
    target: Pointer,
    turns: IntPointer,
    size: int,
    strides: tuple[int, int],
) -> None:
    turn = turns.index()
    (target + turn * strides[1]).copy(source + turn * strides[0], size)


class Counter:
    """The turn that a loop is in, from 0 up to `end`."""

    def __init__(self, end: int) -> None:
        self._turn, self.goes_on, self._end = empty(1, dtype="int64"), empty(1, dtype="bool"), end
        _count(1, self._turn, self.goes_on, end, starts=True)

    def advance(self) -> None:
        _count(1, self._turn, self.goes_on, self._end, starts=False)

    def read(self, sequence: Buffer) -> Buffer:
        """This turn's item. Each must be row-major."""
        item = empty(*sequence.shape[1:], dtype=sequence.dtype)
        _copy_item(1, sequence, item, self._turn, item.size, (sequence.strides[0], 0))
        return item

    def write(self, item: Buffer, sequence: Buffer) -> None:
        _copy_item(1, dense(item), sequence, self._turn, item.size, (0, sequence.strides[0]))
