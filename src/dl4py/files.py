"""Writing a file so that an earlier one stays whole until the new one is."""

import errno
import os
import secrets
import shutil
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

from dl4py.errors import FormatError

_NAME_START = 48  # characters, of up to 4 bytes each: the partial file's name must fit too
_SAMPLES, _SAMPLE_BYTES = 64, 4096
_PROTECTED = "it is write-protected. Choose another name, or allow writing with chmod u+w"


class SaveFailed(FormatError, OSError):
    """The system refused to write, as when the disk is full. It keeps the system's `errno`."""


def as_path(path: str | os.PathLike[str]) -> Path:
    """With ~ expanded. Path's own method would refuse a name such as ~old.zip."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_protected(path: Path) -> bool:
    """A rename would replace such a file all the same, and `os.access` lets root write to any."""
    try:
        return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))
    except OSError:
        return False


def writable(path: str | os.PathLike[str]) -> Path:
    """Raise now what writing to `path` would raise after the work is done."""
    target = as_path(path)
    if target.is_dir():
        cause = "it is a folder"
    elif target.exists() and not target.is_file():
        cause = "it is a device or a pipe, which saving would replace with a file"
    elif is_protected(target):
        cause = _PROTECTED
    elif not os.access(target.parent, os.W_OK | os.X_OK):
        cause = f"{target.parent} is missing or read-only"
    else:
        return target
    raise FormatError(f"cannot save {target}: {cause}")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """The new file takes the place and the permissions of the earlier one, through any link."""
    target = path.resolve()
    partial = target.with_name(f".{target.name[:_NAME_START]}.{secrets.token_hex(4)}.partial")
    try:
        if is_protected(target):
            raise PermissionError(errno.EACCES, _PROTECTED)
        with partial.open("xb") as file:
            with suppress(OSError):  # there is none, or this file system has no permissions
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except SaveFailed:
        raise
    except OSError as error:
        failure = SaveFailed(f"cannot save {path}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None
    finally:
        with suppress(OSError):
            partial.unlink()
    _sync_names(target.parent)


def unused_name(start: Path, suffix: str = "") -> Path:
    """The first of START, START1, START2 and so on, with `suffix`, that names nothing yet."""
    names = (Path(f"{start}{number or ''}{suffix}") for number in count())
    return next(name for name in names if not os.path.lexists(name))


def back_up(path: Path) -> None:
    """Copy an earlier run's log.csv, if there is one, to log.old.csv, log.old1.csv and so on."""
    if path.exists():
        aside = unused_name(path.with_name(f"{path.stem}.old"), path.suffix)
        with path.open("rb") as earlier, replacing(aside) as file:
            with suppress(OSError):
                shutil.copymode(path, file.name)
            shutil.copyfileobj(earlier, file)


def move_aside(paths: Sequence[Path]) -> None:
    """Move an earlier run's files into a new folder beside them: old/, old1/ and so on."""
    if paths:
        (aside := unused_name(paths[0].with_name("old"))).mkdir()
        for path in paths:
            path.rename(aside / path.name)


def fingerprint(path: Path) -> int:
    """Of the name and an even sample of the bytes. Sync tools change a file's inode and mtime."""
    checksum = zlib.crc32(os.fsencode(path.resolve().name))
    if path.is_file():
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(start)
                checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
    return checksum


def append_to_log(path: Path, entry: bytes, *, ending: bytes = b"") -> None:
    """Add all of `entry`, before the file's `ending`, or none.

    A log is not worth a training run, so a full disk or a locked file only gives a warning.
    """
    try:
        with path.open("r+b", buffering=0) as file:
            start = file.seek(-len(ending), os.SEEK_END)
            try:
                rest = entry + ending
                while rest:
                    rest = rest[file.write(rest) :]
            except BaseException:
                file.truncate(file.seek(start) + len(ending))
                file.write(ending)
                raise
    except OSError as error:
        warnings.warn(f"cannot add to {path}, so it has a gap: {error.strerror}", stacklevel=1)


def _sync_names(folder: Path) -> None:
    """So that a power cut keeps renames in their order. Not every system can sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
