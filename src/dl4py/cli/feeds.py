"""The inputs that a command checks a model on."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dl4py.errors import DataError, located
from dl4py.graph import Graph
from dl4py.nn.network import Network
from dl4py.ops.record import Array
from dl4py.runtime.feeds import checked, trial_array
from dl4py.samediff import SameDiff


def graph_of(model: Network | SameDiff) -> Graph:
    return model._graph if isinstance(model, SameDiff) else model._assembly.graph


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


def read_feeds(
    model: Network | SameDiff, inputs: Sequence[str], path: Path | None
) -> dict[str, Array]:
    """From a .npy or .npz file or, without one, seeded numbers."""
    graph, rng = graph_of(model), np.random.default_rng(0)
    if path is None:
        return {name: trial_array(graph[name].type, rng) for name in inputs}
    stored = read_arrays(path)
    given = dict.fromkeys(inputs[:1], stored) if isinstance(stored, np.ndarray) else stored
    if sorted(given) != sorted(inputs):
        raise DataError(f"expected a .npz with the arrays {list(inputs)}, found {list(given)}")
    if given and not any(x.size for x in given.values()):
        raise DataError(f"{path} holds no examples")
    with located(str(path)):
        return checked(graph, {name: given[name] for name in inputs})
