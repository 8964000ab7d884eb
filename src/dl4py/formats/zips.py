"""Zip archives whose entries unpack to no more than they declare, and the limits allow."""

import os
import zipfile
from pathlib import PureWindowsPath
from typing import IO, Any

from dl4py import limits
from dl4py.errors import FormatError

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile cannot bound the others' output
_JSON_COST = 32  # the bytes of Python objects that one byte of text can turn into


class Archive(zipfile.ZipFile):
    def read(self, name: str | zipfile.ZipInfo, pwd: Any = None) -> bytes:
        """Without a count, zipfile inflates a gigabyte before it looks at the declared size."""
        entry = name if isinstance(name, zipfile.ZipInfo) else self.getinfo(name)
        with self.open(entry) as stream:
            return stream.read(entry.file_size + 1)  # reaching the end checks the CRC


def opened(file: IO[bytes]) -> Archive:
    """With every entry's header checked, since zipfile reports those in errors of many kinds."""
    size = file.seek(0, os.SEEK_END)
    try:
        archive = Archive(file)
        for entry in archive.infolist():
            _check_entry(entry, size)
            archive.open(entry).close()
    except (RuntimeError, ValueError, OverflowError) as error:
        raise zipfile.BadZipFile(error) from None
    _check_expansion(archive.infolist(), size)
    return archive


def _check_entry(entry: zipfile.ZipInfo, archive_size: int) -> None:
    # Nothing is unpacked to disk here, but `save` hands unknown entries on to whoever does that.
    path = PureWindowsPath(entry.filename)  # which splits at both kinds of slash
    if path.anchor or ".." in path.parts:
        raise FormatError(f"the name of the entry {entry.filename!r} leads out of the archive")
    if entry.compress_type not in _METHODS:
        raise FormatError(
            f"expected {entry.filename!r} to be stored or deflated, found the compression method "
            f"{entry.compress_type}. Zip it again with the usual settings"
        )
    if entry.header_offset < 0 or entry.header_offset + entry.compress_size > archive_size:
        raise zipfile.BadZipFile(f"{entry.filename!r} lies outside its {archive_size} bytes")


def _check_expansion(entries: list[zipfile.ZipInfo], size: int) -> None:
    """Untrained weights and updater states shrink a thousandfold, so a ratio alone will not do."""
    needed = sum(x.file_size * (_JSON_COST if x.filename.endswith(".json") else 1) for x in entries)
    allowed = limits.in_force()
    if (surplus := needed - size * allowed.zip_expansion) > allowed.extra_bytes:
        raise limits.exceeded(
            "zip_expansion",
            f"its entries would take {needed:,} bytes, which is {needed // size:,} times its size",
        )
    limits.spend("extra_bytes", int(max(surplus, 0)), "the archive's entries")
