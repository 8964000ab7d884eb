"""The inputs that a job checks a model on."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from dl4py.data.archives import read_arrays
from dl4py.errors import DataError, located
from dl4py.files import as_path
from dl4py.jobs.models import AnyModel
from dl4py.ops.record import Array
from dl4py.runtime.feeds import checked, trial_array

Feeds: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Array]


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
