"""A small language for vector code. Running a kernel's Python function writes its LLVM IR.

Python's own `for` and `if` act while the code is written, so they unroll and specialise it.
`loop` and `when` are the ones that end up in the machine code.
"""

from __future__ import annotations

import builtins
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

from dl4py.kernels.machine import LANES, LINE

TOGETHER = 4
"""So many chains of instructions are interleaved."""
_PAGE = 1024  # floats
_MOST_ON_STACK = 4 * _PAGE  # in one block. The caller's thread may have a stack of only 128 KB
_FLOATS, _BITS, _WORDS = (f"<{LANES} x {element}>" for element in ("float", "i1", "i32"))


@dataclass
class Listing:
    """The function that is being written."""

    allocations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    declarations: set[str] = field(default_factory=set)


LISTING: ContextVar[Listing] = ContextVar("listing")


def _write(*lines: str) -> None:
    LISTING.get().lines.extend(lines)


def _new_name() -> str:
    listing = LISTING.get()
    return f"v{len(listing.lines)}.{len(listing.allocations)}"


def _call(result: str, name: str, *arguments: object) -> str:
    """The text that calls an intrinsic. Each argument prints as its type and its name."""
    types = ", ".join(
        x.type if isinstance(x, Symbol) else str(x).rpartition(" ")[0] for x in arguments
    )
    LISTING.get().declarations.add(f"declare {result} @llvm.{name}({types})")
    return f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"


@dataclass(frozen=True, eq=False)
class Symbol:
    """A value that exists only when the kernel runs."""

    name: str
    type: ClassVar[str]

    @classmethod
    def of(cls, instruction: str) -> Self:
        name = f"%{_new_name()}"
        _write(f"{name} = {instruction}")
        return cls(name)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this value is not known until the kernel runs. Use `when` or `choose`")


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
        return self.of(f"xor {self}, {_EVERY_LANE.name}")

    def any(self) -> Bit:
        return Bit.of(_call("i1", f"vector.reduce.or.v{LANES}i1", self))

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
        return Bit.of(f"icmp ult {self}, {_index(size).name}")

    def to_floats(self) -> Vec:
        return _splat(Vec, Float.of(f"sitofp {self} to float"))


class Float(Symbol):
    type = "float"

    def is_zero(self) -> Bit:
        return Bit.of(f"fcmp oeq {self}, 0.0")

    def to_int(self) -> Int:
        return Int.of(f"fptosi {self} to i64")


class _Word(Symbol):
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
        return self.of(_call(_WORDS, f"umax.v{LANES}i32", self, other))

    def largest(self) -> Words:
        return _splat(Words, _Word.of(_call("i32", f"vector.reduce.umax.v{LANES}i32", self)))

    def to_floats(self) -> Vec:
        """Of words below 2³¹."""
        return Vec.of(f"sitofp {self} to {_FLOATS}")

    def bitcast(self) -> Vec:
        return Vec.of(f"bitcast {self} to {_FLOATS}")


class _Ints(Symbol):
    type = f"<{LANES} x i64>"


_EVERY_LANE = Mask("splat (i1 true)")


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
        return self.of(_call(_FLOATS, f"fabs.v{LANES}f32", self))

    def fma(self, factor: Floats, term: Floats) -> Vec:
        """With one rounding, for certain."""
        return self.of(_call(_FLOATS, f"fma.v{LANES}f32", self, floats(factor), floats(term)))

    def ldexp(self, n: Vec) -> Vec:
        """Times 2ⁿ, for a whole n from −252 to 254."""
        if LANES == 16:
            scale = "x86.avx512.mask.scalef.ps.512"
            return self.of(_call(_FLOATS, scale, self, n, self, "i16 -1", "i32 4"))
        half = (n * 0.5).rounded("floor")  # 2ⁿ itself may not be a normal float
        first, second = ((k + (2**23 + 127)).shift_bits(23) for k in (half, n - half))
        return self * first * second

    def with_sign_of(self, other: Vec) -> Vec:
        return self.of(_call(_FLOATS, f"copysign.v{LANES}f32", self, other))

    def widened(self) -> Doubles:
        return Doubles.of(f"fpext {self} to {Doubles.type}")

    def sqrt(self) -> Vec:
        return self.of(_call(_FLOATS, f"sqrt.v{LANES}f32", self))

    def maximum(self, other: Vec) -> Vec:
        return clamp(self, other)

    def is_nan(self) -> Mask:
        return Mask.of(f"fcmp uno {self}, {self.name}")

    def bitcast(self) -> Words:
        return Words.of(f"bitcast {self} to {_WORDS}")

    def permuted(self, lanes: Words) -> Vec:
        name = "x86.avx512.permvar.sf.512" if LANES == 16 else "x86.avx2.permps"
        return self.of(_call(_FLOATS, name, self, lanes))

    def shift_bits(self, places: int) -> Vec:
        return (self.bitcast() * (1 << places)).bitcast()

    def rounded(self, how: str) -> Vec:
        """By "floor", "ceil", "trunc" or "roundeven"."""
        return self.of(_call(_FLOATS, f"{how}.v{LANES}f32", self))

    def frexp(self) -> tuple[Vec, Vec]:
        """For a positive normal float, (m, e) such that it is m·2ᵉ, with m from 1 to 2."""
        bits = self.bitcast()
        return ((bits & 0x7FFFFF) ^ (127 << 23)).bitcast(), (bits >> 23).to_floats() - 127

    def first(self) -> Float:
        return Float.of(f"extractelement {self}, i32 0")

    def total(self) -> Vec:
        """The sum of the lanes, in every lane."""
        call = _call("float", f"vector.reduce.fadd.v{LANES}f32", "float -0.0", self)
        return _splat(Vec, Float.of(call.replace("call", "call reassoc")))

    def largest(self) -> Vec:
        """NaN if any lane is."""
        call = _call("float", f"vector.reduce.fmax.v{LANES}f32", self).replace("call", "call nnan")
        return choose(self.is_nan().any(), float("nan"), _splat(Vec, Float.of(call)))


class Doubles(Symbol):
    type = f"<{LANES} x double>"
    __add__: Callable[[Doubles, Doubles | float], Doubles] = _operator("fadd")
    __sub__: Callable[[Doubles, Doubles | float], Doubles] = _operator("fsub")
    __mul__: Callable[[Doubles, Doubles | float], Doubles] = _operator("fmul")
    __truediv__: Callable[[Doubles, Doubles], Doubles] = _operator("fdiv")

    def rounded(self) -> Doubles:
        return self.of(_call(self.type, f"roundeven.v{LANES}f64", self))

    def narrowed(self) -> Vec:
        return Vec.of(f"fptrunc {self} to {_FLOATS}")


Index: TypeAlias = Int | int
Floats: TypeAlias = Vec | float
_S = TypeVar("_S", bound=Symbol)


def _index(value: Index) -> Int:
    return value if isinstance(value, Int) else Int(str(int(value)))


def _float(value: float) -> str:
    [rounded] = struct.unpack("f", struct.pack("f", value))
    return f"float 0x{struct.pack('>d', rounded).hex()}"


def floats(value: Floats) -> Vec:
    return value if isinstance(value, Vec) else Vec(f"splat ({_float(value)})")


def words(value: Index) -> Words:
    """Its low 32 bits, in every lane."""
    return _splat(Words, _Word.of(f"trunc {_index(value)} to i32"))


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
    permute = "x86.avx512.permvar.sf.512" if LANES == 16 else "x86.avx2.permps"
    entries = Vec(f"<{', '.join(map(_float, table))}>")
    return Vec.of(_call(_FLOATS, permute, entries, index.bitcast()))


def _like(model: Symbol, value: Any) -> Symbol:
    if isinstance(model, Doubles) and not isinstance(value, Symbol):
        return Doubles(f"splat (double 0x{struct.pack('>d', value).hex()})")
    if isinstance(value, Symbol):
        assert type(value) is type(model), f"{value} does not go with {model}"
        return value
    if isinstance(model, Words):
        return words(value)
    return floats(value) if isinstance(model, Vec) else _index(value)


def _splat(kind: type[_S], element: Symbol) -> _S:
    first = kind.of(f"insertelement {kind.type} poison, {element}, i32 0")
    return kind.of(f"shufflevector {first}, {kind.type} poison, {_WORDS} zeroinitializer")


def choose(condition: Bit, a: _S | float, b: _S) -> _S:
    return b.of(f"select {condition}, {_like(b, a)}, {b}")


def least(a: Int, b: Index) -> Int:
    return Int.of(_call("i64", "smin.i64", a, _index(b)))


def most(a: Int, b: Index) -> Int:
    return Int.of(_call("i64", "smax.i64", a, _index(b)))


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


class Pointer(Symbol):
    """The address of a float."""

    type = "ptr"
    element: ClassVar[str] = "float"

    def __add__(self, offset: Index) -> Self:
        return self.of(f"getelementptr {self.element}, {self}, {_index(offset)}")

    def read(self, kind: builtins.type[_S]) -> _S:
        return kind.of(f"load {kind.type}, {self}, align 1")

    def load(self, mask: Mask | None = None, stride: Int | None = None) -> Vec:
        """Lanes outside the mask are not read, and hold zero."""
        vector = f"<{LANES} x {self.element}>"
        if mask is None and stride is None:
            return self._as_floats(f"load {vector}, {self}, align 1")
        name, where = self._masked("load" if stride is None else "gather", stride)
        wanted = _EVERY_LANE if mask is None else mask
        return self._as_floats(
            _call(vector, name, where, "i32 1", wanted, f"{vector} zeroinitializer")
        )

    def broadcast(self) -> Vec:
        return _splat(Vec, self.read(Float))

    def store(self, value: Symbol, mask: Mask | None = None, stride: Int | None = None) -> None:
        stored = self._from_floats(value) if isinstance(value, Vec) else value
        if mask is None and stride is None:
            _write(f"store {stored}, {self}, align 1")
        else:
            name, where = self._masked("store" if stride is None else "scatter", stride)
            _write(
                _call("void", name, stored, where, "i32 1", _EVERY_LANE if mask is None else mask)
            )

    def store_nontemporal(self, value: Vec) -> None:
        """Past the caches, to an address that is a multiple of the vector's size."""
        if (fence := "fence seq_cst") not in (releases := LISTING.get().releases):
            releases.append(fence)
        _write(f"store {value}, {self}, align {4 * LANES}, !nontemporal !{{i32 1}}")

    def store_first(self, value: Vec) -> None:
        """Only the first lane."""
        lane = Int.of(f"extractelement {self._from_floats(value)}, i32 0")
        _write(f"store {self.element} {lane.name}, {self}, align 1")

    def copy(self, source: Pointer, count: Index) -> None:
        """So many elements, to here. A single one is not worth a call."""
        end = self.of(f"getelementptr {self.element}, ptr null, {_index(count)}")
        with when(_index(count) < 2):
            _write(
                f"store {self.element} {source.of(f'load {self.element}, {source}').name}, {self}"
            )
        with when(_index(count) >= 2):
            size = Int.of(f"ptrtoint {end} to i64")
            _write(_call("void", "memcpy.p0.p0.i64", self, source, size, "i1 false"))

    def _masked(self, access: str, stride: Int | None) -> tuple[str, str]:
        """The intrinsic's name, and its address or addresses."""
        name = f"masked.{access}.v{LANES}{self.element.replace('float', 'f32')}"
        if stride is None:
            return f"{name}.p0", str(self)
        numbers = ", ".join(f"i64 {lane}" for lane in range(LANES))
        offsets = _Ints.of(f"mul {_splat(_Ints, stride)}, <{numbers}>")
        addresses = self.of(f"getelementptr {self.element}, {self}, {offsets}")
        return f"{name}.v{LANES}p0", f"<{LANES} x ptr> {addresses.name}"

    def _as_floats(self, instruction: str) -> Vec:
        return Vec.of(instruction)

    def _from_floats(self, value: Vec) -> Vec | str:
        return value

    def prefetch(self) -> None:
        """Any address will do: one that is not mapped is passed over."""
        _write(_call("void", "prefetch.p0", self, "i32 0", "i32 2", "i32 1"))


class IntPointer(Pointer):
    """Its vectors are converted to floats as they are loaded. None can be stored."""

    element = "i64"

    def index(self) -> Int:
        found = Int.of(f"load {self.element}, {self}, align 1")
        return (
            found if self.element == "i64" else Int.of(f"sext {self.element} {found.name} to i64")
        )

    def store_index(self, value: Int) -> None:
        """Its lowest bits, if it does not fit."""
        own = value if self.element == "i64" else Int.of(f"trunc {value} to {self.element}")
        _write(f"store {self.element} {own.name}, {self}, align 1")

    def broadcast(self) -> Vec:
        return self.index().to_floats()

    def _as_floats(self, instruction: str) -> Vec:
        return Vec.of(f"sitofp <{LANES} x {self.element}> {Vec.of(instruction).name} to {_FLOATS}")

    def _from_floats(self, value: Vec) -> str:
        raise TypeError("floats cannot be stored as integers")


class _WordPointer(IntPointer):
    element = "i32"


class _BoolPointer(IntPointer):
    """In registers, true is 1.0 and false is 0.0."""

    element = "i8"

    def store_index(self, value: Int) -> None:
        super().store_index(choose(value.equals(0), 0, Int("1")))

    def _as_floats(self, instruction: str) -> Vec:
        found = Vec.of(instruction).name
        return Mask.of(f"icmp ne <{LANES} x i8> {found}, zeroinitializer").to_floats()

    def _from_floats(self, value: Vec) -> str:
        return f"<{LANES} x i8> {Vec.of(f'zext {value > 0} to <{LANES} x i8>').name}"


POINTERS = {"float32": Pointer, "int64": IntPointer, "int32": _WordPointer, "bool": _BoolPointer}


def gather(addresses: Sequence[Pointer]) -> Vec:
    result = Vec("poison")
    for lane, address in enumerate(addresses):
        result = Vec.of(f"insertelement {result}, {address.read(Float)}, i32 {lane}")
    return result


def scratch(count: Index) -> Pointer:
    """Floats that start on a cache line, and last until the task ends.

    A few lie on the stack. More come from the heap, and are asked for outside any `loop` or `when`.
    """
    listing = LISTING.get()
    if isinstance(count, int) and count <= _MOST_ON_STACK:
        name = f"%{_new_name()}"
        listing.allocations.append(f"{name} = alloca [{count} x float], align 64")
        return Pointer(name)
    listing.declarations |= {"declare noalias ptr @malloc(i64)", "declare void @free(ptr)"}
    # Not aligned_alloc, whose offcuts would keep freed tensors from merging.
    block = Pointer.of(f"call ptr @malloc({_index(4 * (count + LINE))})")
    listing.releases.append(f"call void @free({block})")
    return Pointer.of(_call("ptr", "ptrmask.p0.i64", block + LINE, _index(-4 * LINE)))


class Register(Generic[_S]):
    """A variable that a `loop` or a `when` can change."""

    def __init__(self, initial: _S) -> None:
        self._kind, self._cell = type(initial), scratch(LANES)
        self.value = initial

    @property
    def value(self) -> _S:
        return self._cell.read(self._kind)

    @value.setter
    def value(self, new: _S) -> None:
        self._cell.store(new)


def accumulator() -> Register[Vec]:
    return Register(floats(0))


def counter(start: Index = 0) -> Register[Int]:
    return Register(_index(start))


@contextmanager
def when(condition: Bit, then_go_to: str | None = None) -> Iterator[None]:
    label = _new_name()
    _write(f"br {condition}, label %{label}.then, label %{label}.end", f"{label}.then:")
    yield
    _write(f"br label %{then_go_to or f'{label}.end'}", f"{label}.end:")


def loop(stop: Index, *, start: Index = 0, step: Index = 1) -> Iterator[Int]:
    position, head = counter(start), f"{_new_name()}.loop"
    _write(f"br label %{head}", f"{head}:")
    index = position.value
    with when(index < stop, then_go_to=head):
        yield index
        position.value = index + step


class Lanes(NamedTuple):
    """One vector's place in a row."""

    start: Int
    mask: Mask | None

    def load(self, row: Pointer) -> Vec:
        return (row + self.start).load(self.mask)

    def stream(self, row: Pointer) -> Vec:
        """Load from a long run of memory. The processor's own foresight ends with each page."""
        (row + self.start + _PAGE).prefetch()
        return self.load(row)

    def store(self, row: Pointer, value: Vec, *, streamed: bool = False) -> None:
        if streamed and self.mask is None:
            (row + self.start).store_nontemporal(value)
        else:
            (row + self.start).store(value, self.mask)

    def add(self, row: Pointer, value: Vec) -> None:
        self.store(row, self.load(row) + value)


def lanes(length: Index) -> Iterator[Lanes]:
    """Goes along a row. The body is written twice: for whole vectors, and for what is left."""
    whole = _index(length) // LANES * LANES
    for start in loop(whole, step=LANES):
        yield Lanes(start, None)
    with when(whole < length):
        yield Lanes(whole, first_lanes(_index(length) - whole))


def in_turn(count: int) -> Iterator[int]:
    """Like `range`, but interleaves the bodies: a long chain of instructions leaves a core waiting.

    They must be alike, with no branch and no `Register`.
    """
    first = len(lines := LISTING.get().lines)
    yield from range(count)
    each = (len(lines) - first) // count
    lines[first:] = [line for n in range(each) for line in lines[first + n :: each]]


def overlapping_lanes(
    length: Index, *, interleaved: bool = False, is_long: bool = False
) -> Iterator[Lanes]:
    """For a body that may run twice on a lane. It spares the masked store, which can be slow.

    If `interleaved`, the body is written for several vectors `in_turn`. If the row `is_long`, at
    least a vector, it is not written again with a mask.
    """
    size, done = _index(length), Int("0")
    if interleaved:
        done = size - size % (TOGETHER * LANES)
        for start in loop(done, step=TOGETHER * LANES):
            for n in in_turn(TOGETHER):
                yield Lanes(start + n * LANES, None)
    for start in loop(choose(size < LANES, 0, size), start=done, step=LANES):
        yield Lanes(least(start, size - LANES), None)
    if not is_long:
        with when(size < LANES):
            yield Lanes(Int("0"), first_lanes(size))


def nanoseconds(clock: Index) -> Int:
    LISTING.get().declarations.add("declare i32 @clock_gettime(i64, ptr)")
    _Word.of(f"call i32 @clock_gettime({_index(clock)}, {(time := scratch(4))})")
    return time.read(Int) * 10**9 + (time + 2).read(Int)


def grouped_lanes(length: Index) -> Iterator[list[Lanes]]:
    """Like `overlapping_lanes`, but several vectors at once, so that they share an inner loop."""
    length, done = _index(length), counter()
    is_short = length < LANES
    for count, spared in (TOGETHER, TOGETHER // 2), (TOGETHER // 2, 0):
        stop = choose(is_short, 0, length - spared * LANES)  # the rest suits the smaller group
        for start in loop(stop, start=done.value, step=count * LANES):
            yield [Lanes(least(start + n * LANES, length - LANES), None) for n in range(count)]
            done.value = start + count * LANES
    with when(is_short):
        yield [Lanes(Int("0"), first_lanes(length))]


def clear(row: Pointer, length: Index) -> None:
    _write(_call("void", "memset.p0.i64", row, "i8 0", _index(length) * 4, "i1 false"))
