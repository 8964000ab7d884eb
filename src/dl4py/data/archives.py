"""NumPy's .npy and .npz files, opened without unpickling."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dl4py.data.arrays import Array
from dl4py.errors import DataError


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, as a memory map, or those of a .npz by name."""
    with _output_spec(str(path)):
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return np.lib.format.open_memmap(path, "r")
        with zipfile.ZipFile(path) as archive:
            entries = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name.removesuffix(".npy"): _entry(archive, name) for name in entries}


def _entry(archive: zipfile.ZipFile, name: str) -> Array:
    with _output_spec(f"{archive.filename}: {name}"), archive.open(name) as entry:
        return np.lib.format.read_array(entry)


@contextmanager
def _output_spec(place: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():  # NumPy would advise to unpickle them
            raise DataError(
                f"{place} holds Python objects, which are never opened. Save numbers, or text "
                "with .astype(str)"
            ) from None
        raise DataError(f"{place} is not a .npy or .npz file, or is cut short ({error})") from None
