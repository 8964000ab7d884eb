"""What runs threads: atomics, futexes, clocks, and calls of native code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dl4py.kernels.language.listing import LISTING, intrinsic, new_name, write
from dl4py.kernels.language.memory import Pointer, scratch
from dl4py.kernels.language.values import Bit, Index, Int, Int32, as_int, when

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
        write(f"store atomic {as_int(value)}, {self.pointer} release, align 8")

    def fetch_add(self, value: Index) -> Int:
        return Int.of(f"atomicrmw add {self.pointer}, {as_int(value)} seq_cst")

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
        write(intrinsic("void", "x86.sse.stmxcsr", self.pointer))

    def restore_float_mode(self) -> None:
        write(intrinsic("void", "x86.sse.ldmxcsr", self.pointer))


def fence() -> None:
    write("fence seq_cst")


def pause() -> None:
    write(intrinsic("void", "x86.sse2.pause"))


def call(function: str | Int, *arguments: Index) -> Int:
    """A C function of integers and addresses, by its name or its address."""
    if isinstance(function, str):
        LISTING.get().declarations.add(f"declare i64 @{function}(...)")
    target = f"@{function}" if isinstance(function, str) else Word(function).pointer.name
    return Int.of(f"call i64 (...) {target}({', '.join(str(as_int(x)) for x in arguments)})")


@contextmanager
def repeat() -> Iterator[Callable[[Bit], None]]:
    """A loop that only its `break_if` ends, which is what it gives."""
    label = f"{new_name()}.repeat"

    def break_if(condition: Bit) -> None:
        with when(condition, then_go_to=f"{label}.end"):
            pass

    write(f"br label %{label}", f"{label}:")
    yield break_if
    write(f"br label %{label}", f"{label}.end:")


def nanoseconds(clock: Index) -> Int:
    LISTING.get().declarations.add("declare i32 @clock_gettime(i64, ptr)")
    Int32.of(f"call i32 @clock_gettime({as_int(clock)}, {(time := scratch(4))})")
    return time.read(Int) * 10**9 + (time + 2).read(Int)
