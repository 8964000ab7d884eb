"""The LLVM IR of the function that is being written."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ClassVar, Self


@dataclass
class Listing:
    allocations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    declarations: set[str] = field(default_factory=set)

    @property
    def body(self) -> str:
        return "\n".join(self.allocations + self.lines + self.releases)

    @property
    def imports(self) -> str:
        return "\n".join(sorted(self.declarations))


LISTING: ContextVar[Listing] = ContextVar("listing")


@contextmanager
def writing() -> Iterator[Listing]:
    token = LISTING.set(listing := Listing())
    try:
        yield listing
    finally:
        LISTING.reset(token)


def write(*lines: str) -> None:
    LISTING.get().lines.extend(lines)


def new_name() -> str:
    listing = LISTING.get()
    return f"v{len(listing.lines)}.{len(listing.allocations)}"


def intrinsic(result: str, name: str, *arguments: object) -> str:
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
        name = f"%{new_name()}"
        write(f"{name} = {instruction}")
        return cls(name)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this value is not known until the kernel runs. Use `when` or `choose`")
