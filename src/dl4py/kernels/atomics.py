"""What the kernel language needs to run threads: atomics, futexes, and calls of native code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dl4py.kernels.compiling import machine_code
from dl4py.kernels.language import (
    LISTING,
    Bit,
    Index,
    Int,
    Listing,
    Pointer,
    _call,
    _index,
    _new_name,
    _write,
    when,
)

_SYS_FUTEX, _FUTEX_WAIT_PRIVATE, _FUTEX_WAKE_PRIVATE = 202, 128, 129  # Linux on x86-64


@dataclass(frozen=True)
class Word:
    """Eight bytes that threads share. Indexing gives the words that follow it."""

    address: Int

    def __getitem__(self, position: Index) -> "Word":
        return Word(self.address + 8 * position)

    @property
    def pointer(self) -> Pointer:
        return Pointer.of(f"inttoptr {self.address} to ptr")

    def load(self) -> Int:
        return Int.of(f"load atomic i64, {self.pointer} seq_cst, align 8")

    def is_true(self) -> Bit:
        """Of its first byte alone, which need not be aligned."""
        return Bit.of(f"icmp ne i8 {Int.of(f'load i8, {self.pointer}').name}, 0")

    def store(self, value: Index) -> None:
        """A release: a later load may pass it, unless there is a `fence` between them."""
        _write(f"store atomic {_index(value)}, {self.pointer} release, align 8")

    def fetch_add(self, value: Index) -> Int:
        return Int.of(f"atomicrmw add {self.pointer}, {_index(value)} seq_cst")

    def compare_exchange(self, expected: Int, new: Int) -> Bit:
        outcome = Int.of(f"cmpxchg {self.pointer}, {expected}, {new} seq_cst seq_cst")
        return Bit.of(f"extractvalue {{ i64, i1 }} {outcome.name}, 1")

    def futex_wait(self, expected: int) -> None:
        """Sleeps if the word has this value. It may wake for no reason."""
        call("syscall", _SYS_FUTEX, self.address, _FUTEX_WAIT_PRIVATE, expected, 0)

    def futex_wake(self) -> None:
        call("syscall", _SYS_FUTEX, self.address, _FUTEX_WAKE_PRIVATE, 1)

    def save_float_mode(self) -> None:
        """This thread's rounding, and whether it flushes denormals."""
        _write(_call("void", "x86.sse.stmxcsr", self.pointer))

    def restore_float_mode(self) -> None:
        _write(_call("void", "x86.sse.ldmxcsr", self.pointer))


def fence() -> None:
    _write("fence seq_cst")


def pause() -> None:
    _write(_call("void", "x86.sse2.pause"))


def call(function: str | Int, *arguments: Index) -> Int:
    """A C function of integers and addresses, by its name or its address."""
    if isinstance(function, str):
        LISTING.get().declarations.add(f"declare i64 @{function}(...)")
    target = f"@{function}" if isinstance(function, str) else Word(function).pointer.name
    return Int.of(f"call i64 (...) {target}({', '.join(str(_index(x)) for x in arguments)})")


@contextmanager
def repeat() -> Iterator[Callable[[Bit], None]]:
    """A loop that only its `break_if` ends, which is what it gives."""
    label = f"{_new_name()}.repeat"

    def break_if(condition: Bit) -> None:
        with when(condition, then_go_to=f"{label}.end"):
            pass

    _write(f"br label %{label}", f"{label}:")
    yield break_if
    _write(f"br label %{label}", f"{label}.end:")


def native(function: Callable[..., Int | None], count: int) -> int:
    """The address of a C function of so many `Int`s."""
    parameters = [Int(f"%parameter{n}") for n in range(count)]
    token = LISTING.set(listing := Listing())
    try:
        result = function(*parameters)
    finally:
        LISTING.reset(token)
    lines = [
        f"define i64 @entry({', '.join(map(str, parameters))}) nounwind {{",
        *listing.allocations,
        *listing.lines,
        f"ret {_index(0 if result is None else result)} }}",
        *sorted(listing.declarations),
    ]
    return machine_code(function.__name__.lstrip("_"), "\n".join(lines))
