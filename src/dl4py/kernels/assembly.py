"""The steps of a program, as they are written down. Calling a kernel adds one, and runs nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from dl4py.kernels.buffer import Argument, Buffer, Source, Storage
from dl4py.kernels.machine import LINE

T = TypeVar("T")
_MOST_MEMOIZED = 2048
_OUTSIDE = Argument(0)


class Launch(NamedTuple):
    """Tasks that may run at once. Each is a call of the machine code with its number."""

    name: str
    address: int
    tasks: int
    operands: Sequence[int | Buffer]


@dataclass(eq=False)
class Slot:
    """Holds what a `Call` gave: a tensor of PyTorch's own, or any other object."""

    order: Sequence[int] | None = None
    """How a tensor's axes probably lie in memory."""
    source: Source | None = None

    @property
    def key(self) -> Hashable:
        return self.source.key if self.source else None


class Call(NamedTuple):
    """A call out to Python. Buffers arrive as tensors, slots as their contents."""

    name: str
    function: Callable[..., Any]
    operands: Sequence[Any]
    results: Sequence[Slot] = ()


@dataclass(eq=False)
class Label:
    """A place among the steps."""

    operands: Sequence[Buffer] = ()
    """They count as in use here."""


class Jump(NamedTuple):
    """Goes on at the label, unless the one operand, a bool, is true."""

    label: Label | None
    """None ends the run with a `Fault`."""
    operands: Sequence[Buffer] = ()


class Fault(Exception):
    """The data failed a check. The interpreter can say which, and why."""


Step: TypeAlias = Launch | Call | Label | Jump


@dataclass
class _Loop:
    start: int
    """Its position among the steps."""
    invariants: set[Storage | Slot]


@dataclass
class Assembly:
    steps: list[Step] = field(default_factory=list)
    owners: list[Any] = field(default_factory=list)
    """For each step, the `owner` when it was added: the node that it is part of."""
    owner: Any = None
    loop: _Loop | None = None
    in_body: bool = False
    """A run may pass over the steps that are added now."""


_CURRENT: ContextVar[Assembly] = ContextVar("assembly")


@contextmanager
def assembling() -> Iterator[Assembly]:
    token = _CURRENT.set(assembly := Assembly())
    try:
        yield assembly
    finally:
        _CURRENT.reset(token)


def emit(step: Step) -> None:
    assembly = _CURRENT.get()
    assembly.steps.append(step)
    assembly.owners.append(assembly.owner)


def require(condition: Buffer) -> None:
    emit(Jump(None, [condition]))


def memoized(driver: Callable[..., None]) -> Callable[..., None]:
    """For a driver of launches alone, on tuples of buffers and floats and with hashable options.

    It runs once for each choice of layouts, numbers and options. Its launches are then copied, as
    the layers of a model mostly repeat. Of where a buffer lies, it sees only whether that is the
    arena, and the offset within a cache line.
    """

    @functools.lru_cache(_MOST_MEMOIZED)
    def recorded(layouts: Any, **options: Any) -> tuple[list[Storage], list[Any]]:
        groups = [tuple(map(_stand_in, group)) for group in layouts]
        with assembling() as assembly:
            driver(*groups, **options)
        return [x.storage for x in _places(tuple(groups)) if isinstance(x, Buffer)], assembly.steps

    def replayed(*groups: Sequence[Buffer | float], **options: Any) -> None:
        layouts = tuple([tuple(map(_layout, group)) for group in groups])
        stand_ins, launches = recorded(layouts, **options)
        given = (x for group in groups for x in group if isinstance(x, Buffer))
        places = {
            stand_in: (x.storage, x.offset - x.offset % LINE)
            for stand_in, x in zip(stand_ins, given, strict=True)
        }

        def moved(x: Buffer) -> Buffer:
            if x.storage not in places:
                places[x.storage] = Storage(x.storage.size), 0
            storage, offset = places[x.storage]
            return Buffer(storage, x.dtype, x.shape, x.strides, x.offset + offset)

        for launch in launches:
            operands = [moved(x) if type(x) is Buffer else x for x in launch.operands]
            emit(launch._replace(operands=operands))

    return replayed


def _layout(x: Buffer | float) -> Any:
    if isinstance(x, Buffer):
        return x.storage.source and _OUTSIDE, x.dtype, x.shape, x.strides, x.offset % LINE
    return x.hex()


def _stand_in(layout: Any) -> Buffer | float:
    if isinstance(layout, str):
        return float.fromhex(layout)
    return Buffer(Storage(0, layout[0]), *layout[1:])


@contextmanager
def looping(invariants: Sequence[Buffer]) -> Iterator[None]:
    """For the steps of a loop. Weights that are not stored are still packed once, before it."""
    assembly = _CURRENT.get()
    outer, assembly.loop = assembly.loop, _Loop(len(assembly.steps), {*map(_memory, invariants)})
    yield
    assembly.loop = outer


def _before_the_loop(function: Callable[..., T], operands: tuple[Any, ...]) -> T:
    assembly = _CURRENT.get()
    loop = assembly.loop
    if not loop or not all(x.key or _memory(x) in loop.invariants for x in _places(operands)):
        return function(*operands)
    with assembling() as own:
        result = function(*operands)
    place = slice(loop.start, loop.start)
    assembly.steps[place], assembly.owners[place] = own.steps, [assembly.owner] * len(own.steps)
    loop.start += len(own.steps)
    loop.invariants.update(map(_memory, _places(result)))
    return result


@dataclass(eq=False)
class Recipe:
    """Steps that read stored values alone, and so run again only when one of those has changed."""

    parts: Sequence[Sequence[Step]]
    """The steps of the recipes that it builds on, and then its own."""
    results: list[Storage | Slot]
    returned: Any
    bound: Any = None
    """For the runtime, which keeps the results here."""


class Hoisted(NamedTuple):
    recipe: Recipe
    position: int

    @property
    def key(self) -> Hashable:
        return self


_RECIPES: WeakValueDictionary[Hashable, Recipe] = WeakValueDictionary()
_MOST_PARTS = 32


def hoisted(function: Callable[..., T], *operands: Any, key: Hashable = None) -> T:
    """`function(*operands)`, moved out of the runs if every buffer and slot among them is stored.

    Plans that make an equal call share its results, as they do packed weights. It is equal if the
    operands are, and the `key` or else the function. Results that no run reads are not kept.
    """
    places = [*_places(operands)]
    if not all(x.key for x in places):
        return function(*operands) if key else _before_the_loop(function, operands)
    sources = (_memory(x).source for x in places)
    earlier = {id(part): part for x in sources if isinstance(x, Hoisted) for part in x.recipe.parts}
    if len(earlier) > _MOST_PARTS:
        return function(*operands)
    if not (recipe := _RECIPES.get(key := (key or function, _keys(operands)))):
        with assembling() as assembly:
            returned = function(*_moved(operands, _inside))
        made = dict.fromkeys(x for x in map(_memory, _places(returned)) if not x.source)
        recipe = _RECIPES[key] = Recipe([*earlier.values(), assembly.steps], [*made], returned)
    may_fault = any(type(step) is Jump for step in recipe.parts[-1])
    if may_fault and (_CURRENT.get().in_body or not recipe.results):  # it runs if it is reached
        return function(*operands)
    outside = {
        x: replace(x, source=Hoisted(recipe, position)) for position, x in enumerate(recipe.results)
    }
    outside |= {_inside(x): x for x in map(_memory, places)}
    result: T = _moved(recipe.returned, lambda x: outside.get(x, x))
    return result


def _inside(x: Storage | Slot) -> Storage | Slot:
    return x.source.recipe.results[x.source.position] if isinstance(x.source, Hoisted) else x


def _memory(x: Buffer | Slot) -> Storage | Slot:
    return x.storage if isinstance(x, Buffer) else x


def _places(x: object) -> Iterator[Buffer | Slot]:
    if isinstance(x, Buffer | Slot):
        yield x
    elif isinstance(x, tuple):
        for part in x:
            yield from _places(part)


def _moved(x: Any, move: Callable[[Any], Any]) -> Any:
    if isinstance(x, tuple):
        return tuple.__new__(type(x), [_moved(part, move) for part in x])
    if isinstance(x, Buffer):
        return Buffer(move(x.storage), x.dtype, x.shape, x.strides, x.offset)
    return move(x) if isinstance(x, Slot) else x


def _keys(x: Any) -> Hashable:
    if isinstance(x, tuple | list):
        return tuple(map(_keys, x))
    # As text, −0.0 differs from 0.0, and NaN equals itself.
    return x.key if isinstance(x, Buffer | Slot) else x.hex() if isinstance(x, float) else x
