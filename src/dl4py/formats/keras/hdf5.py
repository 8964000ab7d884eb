"""HDF5 files as trees of plain data, read so that nothing outside the file is ever touched."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from dl4py import limits
from dl4py.errors import FormatError
from dl4py.formats.keras.hdf5_process import Process, borrowed
from dl4py.ops.record import Array

_ENTRIES_PER_LAYER = 10  # its groups, its weights, and the optimiser's arrays for those

Dataset: TypeAlias = Callable[[], Array]


@dataclass(eq=False)
class Group:
    path: str
    attributes: dict[str, Any]
    """Those that are text, or lists of it."""
    members: dict[str, "Group | Dataset | None"] = field(default_factory=dict)
    """None stands for a link."""

    def _find(self, path: str) -> "Group | Dataset | None":
        found: Group | Dataset | None = self
        for name in filter(None, path.split("/")):
            if not isinstance(found, Group) or name not in found.members:
                return None
            if (found := found.members[name]) is None:
                raise FormatError(f"expected data at {path}, found a link, which is not followed")
        return found

    def group(self, path: str) -> "Group | None":
        return found if isinstance(found := self._find(path), Group) else None

    def array(self, path: str) -> Array:
        if not callable(read := self._find(path)):
            raise FormatError(f"expected an array at {self.path}/{path}, found none")
        return read()

    def names(self, attribute: str) -> list[str]:
        """Keras cuts a list that is too long for one attribute into numbered pieces."""
        pieces = [attribute] if attribute in self.attributes else []
        while (piece := f"{attribute}{len(pieces)}") in self.attributes:
            pieces.append(piece)
        return [name for piece in pieces for name in self.attributes[piece]]

    def leaves(self) -> Iterator[str]:
        """The paths of all arrays and links."""
        for name, member in self.members.items():
            if isinstance(member, Group):
                yield from (f"{name}/{path}" for path in member.leaves())
            else:
                yield name


@contextmanager
def opened(path: Path) -> Iterator[Group]:
    with _opened(None, str(path.absolute()), path.stat().st_size) as root:
        yield root


@contextmanager
def unpacked(archive: zipfile.ZipFile, entry: str) -> Iterator[Group]:
    with archive.open(entry) as file, _opened(file, None, archive.getinfo(entry).file_size) as root:
        yield root


@contextmanager
def _opened(content: IO[bytes] | None, path: str | None, size: int) -> Iterator[Group]:
    with borrowed() as process:
        process.ask(content, open=path, size=size)
        try:
            yield _Reader(process, size).root()
        finally:
            if process.is_sound:
                process.ask(close=True)


@dataclass
class _Reader:
    process: Process
    unread: int
    """Of the file's bytes. Arrays come to more if they are compressed, or are read twice."""

    def root(self) -> Group:
        most = float(limits.in_force().nodes) * _ENTRIES_PER_LAYER
        top, *entries = self.process.ask(outline=most)
        if len(entries) >= most:
            raise limits.exceeded("nodes", f"the HDF5 data has over {most:,.0f} groups and arrays")
        groups = {0: Group("", top["attributes"])}
        for number, entry in enumerate(entries, 1):
            parent, name = groups[entry["parent"]], entry["name"]
            path = f"{parent.path}/{name}"
            limits.check("nesting", path.count("/"), "the depth of HDF5 groups")
            if "attributes" in entry:
                parent.members[name] = groups[number] = Group(path, entry["attributes"])
            else:
                parent.members[name] = partial(self._array, path) if "array" in entry else None
        return groups[0]

    def _array(self, path: str) -> Array:
        found = self.process.ask(read=path, most=self.unread)
        if (size := found["size"]) > self.unread:
            limits.spend("extra_bytes", size - self.unread, f"the array {path}")
            found = self.process.ask(read=path, most=size)
        self.unread = max(self.unread - size, 0)
        array: Array = found["array"]
        return array
