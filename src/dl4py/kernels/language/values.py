"""Scalars and vectors in registers, and the arithmetic on them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

from dl4py.kernels.language.listing import LISTING, Symbol, intrinsic, new_name, write
from dl4py.kernels.machine import LANES

_FLOATS, _BITS, _WORDS = (f"<{LANES} x {element}>" for element in ("float", "i1", "i32"))


class Bit(Symbol):
    type = "i1"

    def __and__(self, other: Bit) -> Self:
        return self.of(f"and {self}, {other.name}")

    def __or__(self, other: Bit) -> Self:
        return self.of(f"or {self}, {other.name}")

    def __invert__(self) -> Self:
        return self.of(f"icmp eq {self}, zeroinitializer")


class Mask(Bit):
    type = _BITS

    def __invert__(self) -> Mask:
        return self.of(f"xor {self}, {EVERY_LANE.name}")

    def any(self) -> Bit:
        return Bit.of(intrinsic("i1", f"vector.reduce.or.v{LANES}i1", self))

    def to_floats(self) -> Vec:
        return choose(self, 1, floats(0))


def _operator(instruction: str, result: type[Symbol] | None = None, swap: bool = False) -> Any:
    def apply(self: Symbol, other: Any) -> Symbol:
        pair = self, _like(self, other)
        a, b = pair[::-1] if swap else pair
        return (result or type(self)).of(f"{instruction} {a}, {b.name}")

    return apply


class Int(Symbol):
    """Division and remainder take operands from 0 to 2⁶³."""

    type = "i64"
    __add__: Callable[[Int, Index], Int] = _operator("add nsw")
    __sub__: Callable[[Int, Index], Int] = _operator("sub nsw")
    __mul__: Callable[[Int, Index], Int] = _operator("mul nsw")
    __radd__: Callable[[Int, int], Int] = __add__
    __rsub__: Callable[[Int, int], Int] = _operator("sub nsw", swap=True)
    __rmul__: Callable[[Int, int], Int] = __mul__
    __floordiv__: Callable[[Int, Index], Int] = _operator("udiv")
    __rfloordiv__: Callable[[Int, int], Int] = _operator("udiv", swap=True)
    __mod__: Callable[[Int, Index], Int] = _operator("urem")
    __lt__: Callable[[Int, Index], Bit] = _operator("icmp slt", Bit)
    __ge__: Callable[[Int, Index], Bit] = _operator("icmp sge", Bit)
    equals: ClassVar[Callable[[Int, Index], Bit]] = _operator("icmp eq", Bit)

    def split(self, size: Index) -> tuple[Int, Int]:
        return self // size, self % size

    def is_within(self, size: Index) -> Bit:
        return Bit.of(f"icmp ult {self}, {as_int(size).name}")

    def to_floats(self) -> Vec:
        return splat(Vec, Float.of(f"sitofp {self} to float"))


class Float(Symbol):
    type = "float"

    def is_zero(self) -> Bit:
        return Bit.of(f"fcmp oeq {self}, 0.0")

    def to_int(self) -> Int:
        return Int.of(f"fptosi {self} to i64")


class Int32(Symbol):
    type = "i32"


class Words(Symbol):
    """LANES unsigned integers of 32 bits, which wrap around."""

    type = _WORDS
    __add__: Callable[[Words, Words | int], Words] = _operator("add")
    __mul__: Callable[[Words, Words | int], Words] = _operator("mul")
    __and__: Callable[[Words, Words | int], Words] = _operator("and")
    __xor__: Callable[[Words, Words | int], Words] = _operator("xor")
    __rshift__: Callable[[Words, int], Words] = _operator("lshr")

    def maximum(self, other: Words) -> Words:
        return self.of(intrinsic(_WORDS, f"umax.v{LANES}i32", self, other))

    def largest(self) -> Words:
        return splat(Words, Int32.of(intrinsic("i32", f"vector.reduce.umax.v{LANES}i32", self)))

    def to_floats(self) -> Vec:
        """Of words below 2³¹."""
        return Vec.of(f"sitofp {self} to {_FLOATS}")

    def bitcast(self) -> Vec:
        return Vec.of(f"bitcast {self} to {_FLOATS}")


class Ints(Symbol):
    type = f"<{LANES} x i64>"


EVERY_LANE = Mask("splat (i1 true)")


class Vec(Symbol):
    """LANES floats. A product and a sum may merge, and nothing else is reordered."""

    type = _FLOATS
    __add__: Callable[[Vec, Floats], Vec] = _operator("fadd contract")
    __sub__: Callable[[Vec, Floats], Vec] = _operator("fsub contract")
    __mul__: Callable[[Vec, Floats], Vec] = _operator("fmul contract")
    __truediv__: Callable[[Vec, Floats], Vec] = _operator("fdiv")
    __radd__: Callable[[Vec, float], Vec] = __add__
    __rsub__: Callable[[Vec, float], Vec] = _operator("fsub contract", swap=True)
    __rmul__: Callable[[Vec, float], Vec] = __mul__
    __rtruediv__: Callable[[Vec, float], Vec] = _operator("fdiv", swap=True)
    __lt__: Callable[[Vec, Floats], Mask] = _operator("fcmp olt", Mask)
    __le__: Callable[[Vec, Floats], Mask] = _operator("fcmp ole", Mask)
    __gt__: Callable[[Vec, Floats], Mask] = _operator("fcmp ogt", Mask)
    __ge__: Callable[[Vec, Floats], Mask] = _operator("fcmp oge", Mask)
    equals: ClassVar[Callable[[Vec, Floats], Mask]] = _operator("fcmp oeq", Mask)

    def __neg__(self) -> Vec:
        return self.of(f"fneg {self}")

    def __abs__(self) -> Vec:
        return self.of(intrinsic(_FLOATS, f"fabs.v{LANES}f32", self))

    def fma(self, factor: Floats, term: Floats) -> Vec:
        """With one rounding, for certain."""
        return self.of(intrinsic(_FLOATS, f"fma.v{LANES}f32", self, floats(factor), floats(term)))

    def ldexp(self, n: Vec) -> Vec:
        """Times 2ⁿ, for a whole n from −252 to 254."""
        if LANES == 16:
            scale = "x86.avx512.mask.scalef.ps.512"
            return self.of(intrinsic(_FLOATS, scale, self, n, self, "i16 -1", "i32 4"))
        half = (n * 0.5).rounded("floor")  # 2ⁿ itself may not be a normal float
        first, second = ((k + (2**23 + 127)).shift_bits(23) for k in (half, n - half))
        return self * first * second

    def with_sign_of(self, other: Vec) -> Vec:
        return self.of(intrinsic(_FLOATS, f"copysign.v{LANES}f32", self, other))

    def widened(self) -> Doubles:
        return Doubles.of(f"fpext {self} to {Doubles.type}")

    def sqrt(self) -> Vec:
        return self.of(intrinsic(_FLOATS, f"sqrt.v{LANES}f32", self))

    def maximum(self, other: Vec) -> Vec:
        return clamp(self, other)

    def is_nan(self) -> Mask:
        return Mask.of(f"fcmp uno {self}, {self.name}")

    def bitcast(self) -> Words:
        return Words.of(f"bitcast {self} to {_WORDS}")

    def permuted(self, lanes: Words) -> Vec:
        name = "x86.avx512.permvar.sf.512" if LANES == 16 else "x86.avx2.permps"
        return self.of(intrinsic(_FLOATS, name, self, lanes))

    def shift_bits(self, places: int) -> Vec:
        return (self.bitcast() * (1 << places)).bitcast()

    def rounded(self, how: str) -> Vec:
        """By "floor", "ceil", "trunc" or "roundeven"."""
        return self.of(intrinsic(_FLOATS, f"{how}.v{LANES}f32", self))

    def frexp(self) -> tuple[Vec, Vec]:
        """For a positive normal float, (m, e) such that it is m·2ᵉ, with m from 1 to 2."""
        bits = self.bitcast()
        return ((bits & 0x7FFFFF) ^ (127 << 23)).bitcast(), (bits >> 23).to_floats() - 127

    def first(self) -> Float:
        return Float.of(f"extractelement {self}, i32 0")

    def total(self) -> Vec:
        """The sum of the lanes, in every lane."""
        call = intrinsic("float", f"vector.reduce.fadd.v{LANES}f32", "float -0.0", self)
        return splat(Vec, Float.of(call.replace("call", "call reassoc")))

    def largest(self) -> Vec:
        """NaN if any lane is."""
        call = intrinsic("float", f"vector.reduce.fmax.v{LANES}f32", self).replace(
            "call", "call nnan"
        )
        return choose(self.is_nan().any(), float("nan"), splat(Vec, Float.of(call)))


class Doubles(Symbol):
    type = f"<{LANES} x double>"
    __add__: Callable[[Doubles, Doubles | float], Doubles] = _operator("fadd")
    __sub__: Callable[[Doubles, Doubles | float], Doubles] = _operator("fsub")
    __mul__: Callable[[Doubles, Doubles | float], Doubles] = _operator("fmul")
    __truediv__: Callable[[Doubles, Doubles], Doubles] = _operator("fdiv")

    def rounded(self) -> Doubles:
        return self.of(intrinsic(self.type, f"roundeven.v{LANES}f64", self))

    def narrowed(self) -> Vec:
        return Vec.of(f"fptrunc {self} to {_FLOATS}")


Index: TypeAlias = Int | int
Floats: TypeAlias = Vec | float
_S = TypeVar("_S", bound=Symbol)


def as_int(value: Index) -> Int:
    return value if isinstance(value, Int) else Int(str(int(value)))


def _float(value: float) -> str:
    [rounded] = struct.unpack("f", struct.pack("f", value))
    return f"float 0x{struct.pack('>d', rounded).hex()}"


def floats(value: Floats) -> Vec:
    return value if isinstance(value, Vec) else Vec(f"splat ({_float(value)})")


def words(value: Index) -> Words:
    """Its low 32 bits, in every lane."""
    return splat(Words, Int32.of(f"trunc {as_int(value)} to i32"))


def _as_words(numbers: Iterable[int]) -> Words:
    return Words(f"<{', '.join(f'i32 {number}' for number in numbers)}>")


LANE_NUMBERS = _as_words(range(LANES))


def rounded_off(x: Vec) -> Vec:
    """If the last instruction is the product `x`, no sum will merge with it."""
    lines = LISTING.get().lines
    lines[-1] = lines[-1].replace(f"{x.name} = fmul contract", f"{x.name} = fmul")
    return x


def looked_up(table: Sequence[float], index: Vec) -> Vec:
    """Of LANES numbers, those that the lowest bits of the lanes of `index` name."""
    return Vec(f"<{', '.join(map(_float, table))}>").permuted(index.bitcast())


def _like(model: Symbol, value: Any) -> Symbol:
    if isinstance(model, Doubles) and not isinstance(value, Symbol):
        return Doubles(f"splat (double 0x{struct.pack('>d', value).hex()})")
    if isinstance(value, Symbol):
        assert type(value) is type(model), f"{value} does not go with {model}"
        return value
    if isinstance(model, Words):
        return words(value)
    return floats(value) if isinstance(model, Vec) else as_int(value)


def splat(kind: type[_S], element: Symbol) -> _S:
    first = kind.of(f"insertelement {kind.type} poison, {element}, i32 0")
    return kind.of(f"shufflevector {first}, {kind.type} poison, {_WORDS} zeroinitializer")


def choose(condition: Bit, a: _S | float, b: _S) -> _S:
    return b.of(f"select {condition}, {_like(b, a)}, {b}")


@contextmanager
def when(condition: Bit, then_go_to: str | None = None) -> Iterator[None]:
    label = new_name()
    write(f"br {condition}, label %{label}.then, label %{label}.end", f"{label}.then:")
    yield
    write(f"br label %{then_go_to or f'{label}.end'}", f"{label}.end:")


def least(a: Int, b: Index) -> Int:
    return Int.of(intrinsic("i64", "smin.i64", a, as_int(b)))


def most(a: Int, b: Index) -> Int:
    return Int.of(intrinsic("i64", "smax.i64", a, as_int(b)))


def clamp(x: Vec, low: Floats | None = None, high: Floats | None = None) -> Vec:
    """NaN stays NaN."""
    x = x if low is None else choose(x < low, low, x)
    return x if high is None else choose(x > high, high, x)


def first_lanes(count: Int) -> Mask:
    return Mask.of(f"icmp sgt {words(least(count, LANES))}, {LANE_NUMBERS.name}")


def shuffled(vectors: Sequence[Vec], picks: Sequence[int]) -> Vec:
    """For each lane, the element at that position in all the vectors, one after another."""
    result = Vec("poison")
    for n, x in enumerate(vectors):
        lanes = (LANES + at % LANES if at // LANES == n else own for own, at in enumerate(picks))
        result = Vec.of(f"shufflevector {result}, {x}, {_as_words(lanes)}")
    return result


def transposed(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of a square of LANES vectors: its halves, interleaved log₂ LANES times."""
    half = LANES // 2
    picks = [
        _as_words(start + lane // 2 + lane % 2 * LANES for lane in range(LANES))
        for start in (0, half)
    ]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [Vec.of(f"shufflevector {a}, {b}, {pick}") for a, b in pairs for pick in picks]
    return [*rows]
