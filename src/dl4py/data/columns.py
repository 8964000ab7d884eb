"""Finds named columns, so that a table gives the same features however it orders them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dl4py.data.arrays import is_a
from dl4py.errors import DataError

_SHOWN = 30


class AxisNames(list[str]):
    """Features' names that know their axis. It is None if they only count a file's columns."""

    def __init__(
        self, names: Iterable[str] = (), axis: int | None = 1, *, is_counted: bool = False
    ) -> None:
        super().__init__(names)
        self.axis, self.channels_last = None if is_counted else axis, axis == 2


def composed(name: str) -> str:
    """An accent may be part of its letter or follow it, as in names from macOS."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).casefold().strip("# ")


def positions(wanted: Sequence[str], header: Sequence[str], owner: str = "the data") -> list[int]:
    """Of each wanted column. Letter case matters only where it tells two names apart."""
    if list(wanted) == list(header):
        return [*range(len(header))]
    exact, alike = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for at, name in enumerate(header):
        exact[name].append(at)
        alike[plain(name)].append(at)
    chosen = set(wanted)
    found = {
        name: exact[name] or [at for at in alike[plain(name)] if header[at] not in chosen]
        for name in wanted
    }
    if missing := [name for name in wanted if not found[name]]:
        names = f"columns {_listed(missing)}" if missing[1:] else f"column {missing[0]!r}"
        raise DataError(f"{owner} has no {names}, only {_listed(header)}")
    for name, places in found.items():
        if len(places) > 1:
            raise DataError(f"{owner} has {len(places)} columns named {name!r}. Rename one")
    return [found[name][0] for name in wanted]


def _listed(names: Sequence[str]) -> str:
    return f"{list(names[:_SHOWN])}{' and more' if len(names) > _SHOWN else ''}"


def only_array(features: Any) -> Any:
    """Names belong to a model's only input, which may also be given in a dict."""
    is_one = isinstance(features, Mapping) and len(features) == 1
    return next(iter(features.values())) if is_one else features


def with_only_array(features: Any, array: Any) -> Any:
    return dict.fromkeys(features, array) if isinstance(features, Mapping) else array


def frame_names(features: Any) -> list[str] | None:
    """The columns of a pandas frame, unless it only numbers them."""
    if not is_a(frame := only_array(features), "pandas", "DataFrame"):
        return None
    return [*map(str, frame.columns)] if any(isinstance(x, str) for x in frame.columns) else None


def frame_in_order(features: Any, names: Sequence[str] | None) -> Any:
    """Those columns of a frame. Features without names stay as they are."""
    if not names or (found := frame_names(features)) in (None, names):
        return features
    return with_only_array(features, only_array(features).iloc[:, positions(names, found or ())])
