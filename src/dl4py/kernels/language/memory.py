"""Pointers, a task's scratch memory, and variables."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import ClassVar, Generic, Self, TypeVar

from dl4py.kernels.language.listing import LISTING, Symbol, intrinsic, new_name, write
from dl4py.kernels.language.values import (
    EVERY_LANE,
    Float,
    Index,
    Int,
    Ints,
    Mask,
    Vec,
    as_int,
    choose,
    floats,
    splat,
    when,
)
from dl4py.kernels.machine import LANES, LINE

_MOST_ON_STACK = 4096  # floats in one block. The caller's thread may have a stack of only 128 KB

_S = TypeVar("_S", bound=Symbol)


class Pointer(Symbol):
    """The address of a float."""

    type = "ptr"
    element: ClassVar[str] = "float"

    def __add__(self, offset: Index) -> Self:
        return self.of(f"getelementptr {self.element}, {self}, {as_int(offset)}")

    def read(self, kind: builtins.type[_S]) -> _S:
        return kind.of(f"load {kind.type}, {self}, align 1")

    def load(self, mask: Mask | None = None, stride: Int | None = None) -> Vec:
        """Lanes outside the mask are not read, and hold zero."""
        vector = f"<{LANES} x {self.element}>"
        if mask is None and stride is None:
            return self._as_floats(f"load {vector}, {self}, align 1")
        name, where = self._masked("load" if stride is None else "gather", stride)
        wanted = EVERY_LANE if mask is None else mask
        return self._as_floats(
            intrinsic(vector, name, where, "i32 1", wanted, f"{vector} zeroinitializer")
        )

    def broadcast(self) -> Vec:
        return splat(Vec, self.read(Float))

    def store(self, value: Symbol, mask: Mask | None = None, stride: Int | None = None) -> None:
        stored = self._from_floats(value) if isinstance(value, Vec) else value
        if mask is None and stride is None:
            write(f"store {stored}, {self}, align 1")
        else:
            name, where = self._masked("store" if stride is None else "scatter", stride)
            write(
                intrinsic(
                    "void", name, stored, where, "i32 1", EVERY_LANE if mask is None else mask
                )
            )

    def store_nontemporal(self, value: Vec) -> None:
        """Past the caches, to an address that is a multiple of the vector's size."""
        if (fence := "fence seq_cst") not in (releases := LISTING.get().releases):
            releases.append(fence)
        write(f"store {value}, {self}, align {4 * LANES}, !nontemporal !{{i32 1}}")

    def store_first(self, value: Vec) -> None:
        """Only the first lane."""
        lane = Int.of(f"extractelement {self._from_floats(value)}, i32 0")
        write(f"store {self.element} {lane.name}, {self}, align 1")

    def copy(self, source: Pointer, count: Index) -> None:
        """So many elements, to here. A single one is not worth a call."""
        end = self.of(f"getelementptr {self.element}, ptr null, {as_int(count)}")
        with when(as_int(count) < 2):
            write(
                f"store {self.element} {source.of(f'load {self.element}, {source}').name}, {self}"
            )
        with when(as_int(count) >= 2):
            size = Int.of(f"ptrtoint {end} to i64")
            write(intrinsic("void", "memcpy.p0.p0.i64", self, source, size, "i1 false"))

    def _masked(self, access: str, stride: Int | None) -> tuple[str, str]:
        """The intrinsic's name, and its address or addresses."""
        name = f"masked.{access}.v{LANES}{self.element.replace('float', 'f32')}"
        if stride is None:
            return f"{name}.p0", str(self)
        numbers = ", ".join(f"i64 {lane}" for lane in range(LANES))
        offsets = Ints.of(f"mul {splat(Ints, stride)}, <{numbers}>")
        addresses = self.of(f"getelementptr {self.element}, {self}, {offsets}")
        return f"{name}.v{LANES}p0", f"<{LANES} x ptr> {addresses.name}"

    def _as_floats(self, instruction: str) -> Vec:
        return Vec.of(instruction)

    def _from_floats(self, value: Vec) -> Vec | str:
        return value

    def prefetch(self) -> None:
        """Any address will do: one that is not mapped is passed over."""
        write(intrinsic("void", "prefetch.p0", self, "i32 0", "i32 2", "i32 1"))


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
        write(f"store {self.element} {own.name}, {self}, align 1")

    def broadcast(self) -> Vec:
        return self.index().to_floats()

    def _as_floats(self, instruction: str) -> Vec:
        return Vec.of(f"sitofp <{LANES} x {self.element}> {Vec.of(instruction).name} to {Vec.type}")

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
        name = f"%{new_name()}"
        listing.allocations.append(f"{name} = alloca [{count} x float], align 64")
        return Pointer(name)
    listing.declarations |= {"declare noalias ptr @malloc(i64)", "declare void @free(ptr)"}
    # Not aligned_alloc, whose offcuts would keep freed tensors from merging.
    block = Pointer.of(f"call ptr @malloc({as_int(4 * (count + LINE))})")
    listing.releases.append(f"call void @free({block})")
    return Pointer.of(intrinsic("ptr", "ptrmask.p0.i64", block + LINE, as_int(-4 * LINE)))


def clear(row: Pointer, length: Index) -> None:
    write(intrinsic("void", "memset.p0.i64", row, "i8 0", as_int(length) * 4, "i1 false"))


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
    return Register(as_int(start))
