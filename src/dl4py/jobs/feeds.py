"""The inputs that a job checks a model on."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np

from dl4py.errors import DataError, located
from dl4py.files import as_path
from dl4py.jobs.models import AnyModel
from dl4py.ops.record import Array
from dl4py.runtime.feeds import checked, trial_array

Feeds: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Array]


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, as a memory map, or those of a .npz by name."""
    with _reading(str(path)):
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return np.lib.format.open_memmap(path, "r")
        with zipfile.ZipFile(path) as archive:
            entries = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name.removesuffix(".npy"): _entry(archive, name) for name in entries}


def _entry(archive: zipfile.ZipFile, name: str) -> Array:
    with _reading(f"{archive.filename}: {name}"), archive.open(name) as entry:
        return np.lib.format.read_array(entry)


@contextmanager
def _reading(place: str) -> Iterator[None]:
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


def read_feeds(model: AnyModel, inputs: Sequence[str], source: Feeds | None) -> dict[str, Array]:
    """From arrays, from a .npy or .npz file or, without either, seeded numbers."""
    graph, rng = model._graph, np.random.default_rng(0)
    if source is None:
        return {name: trial_array(graph[name].type, rng) for name in inputs}
    if isinstance(source, str | os.PathLike):
        place, source = str(source), read_arrays(as_path(source))
    else:
        place = "the input"
    named = source if isinstance(source, Mapping) else dict.fromkeys(inputs[:1], source)
    given = {name: np.asarray(x) for name, x in named.items()}
    if sorted(given) != sorted(inputs):
        raise DataError(f"expected the arrays {list(inputs)} in {place}, found {list(given)}")
    if given and not any(x.size for x in given.values()):
        raise DataError(f"{place} holds no examples")
    with located(place):
        return checked(graph, {name: given[name] for name in inputs})
