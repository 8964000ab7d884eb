"""How much a model file may ask of the machine that loads it."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from numbers import Real

from dl4py.errors import ConfigurationError, FormatError

LOOP_READS = 2
"""A loop's body is read once more if a size changes between turns, and so are the loops in it."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What `load` allows one file. Each default is well above real models; `math.inf` lifts it."""

    zip_expansion: float = 100
    """How many times its own size an archive unpacks to. What is over counts as `extra_bytes`."""
    extra_bytes: float = 2**30
    """Memory for arrays that the file declares and does not hold, in all."""
    nesting: float = 64
    """How deep JSON, models in models, subgraphs and functions are nested."""
    nodes: float = 200_000
    """Layers or ops, with those of subgraphs and of inlined functions."""
    folding_bytes: float = 2**30
    """Memory for the constants that are computed while loading, in all."""
    folding_steps: float = 10_000
    """Turns of the loops that are run while loading, in all."""
    hdf5_seconds: float = 30
    """How long the HDF5 library may go without an answer."""

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not isinstance(value, Real) or not float(value) >= 0:
                raise ConfigurationError(
                    f"Limits: expected {limit.name} to be a number from 0 up, found {value!r}"
                )


class LimitExceeded(FormatError):
    """Code that falls back on an error must let this one through."""


@dataclass
class _Load:
    limits: Limits
    spent: Counter[str] = field(default_factory=Counter)


_load: ContextVar[_Load | None] = ContextVar("load", default=None)


@contextmanager
def enforcing(limits: Limits | None) -> Iterator[None]:
    """Inside, one file is being loaded. None keeps the limits that are in force."""
    if not isinstance(limits, Limits | None):
        raise ConfigurationError(f"limits takes a dl4py.Limits, found {limits!r}")
    token = _load.set(_Load(limits or in_force()))
    try:
        yield
    finally:
        _load.reset(token)


def in_force() -> Limits:
    load = _load.get()
    return load.limits if load else Limits()


def exceeded(limit: str, found: str) -> LimitExceeded:
    """The error for passing the field `limit`. `found` is a clause, such as "it has 9 nodes"."""
    return LimitExceeded(
        f"{found}, and the limit {limit} is {getattr(in_force(), limit):,}. "
        f"If you trust the file, raise it with load(..., limits=dl4py.Limits({limit}=...))"
    )


def check(limit: str, amount: float, what: str) -> None:
    """Refuse one amount that is over the limit. `what` names it, such as "the depth of loops"."""
    if amount > getattr(in_force(), limit):
        raise exceeded(limit, f"{what} is {amount:,}")


def spend(limit: str, amount: int, what: str) -> None:
    """Add to this load's total, before the work is done. Outside a load, nothing is limited."""
    if load := _load.get():
        load.spent[limit] += max(amount, 0)
        check(limit, load.spent[limit], f"with {what}, the total")


def spend_on_table(what: str, *sizes: int, arrays: int = 1) -> None:
    """Before a layer, an op or a rule computes this many constants of these sizes, in 64 bits."""
    spend("folding_bytes", 8 * arrays * math.prod(max(int(x), 1) for x in sizes), what)


@contextmanager
def nested(what: str) -> Iterator[None]:
    """One level deeper, for a reader that recurses into `what`, such as "subgraphs"."""
    depths = load.spent if (load := _load.get()) else Counter[str]()
    depths["nesting"] += 1
    try:
        check("nesting", depths["nesting"], f"the depth of {what}")
        yield
    finally:
        depths["nesting"] -= 1
