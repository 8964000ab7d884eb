"""The inputs that a command checks a model on."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dl4py.errors import DataError
from dl4py.graph import Graph
from dl4py.nn.network import Network
from dl4py.ops.record import Array
from dl4py.runtime.feeds import checked, trial_array
from dl4py.samediff import SameDiff


def graph_of(model: Network | SameDiff) -> Graph:
    return model._graph if isinstance(model, SameDiff) else model._assembly.graph


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, as a memory map, or those of a .npz by name."""
    try:
        stored = np.load(path, "r")
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            return dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not a .npy or .npz file of numbers: {error}") from None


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
    return checked(graph, {name: given[name] for name in inputs})
