"""The inputs that a job checks a model on."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from dl4py.data.archives import read_arrays
from dl4py.data.decoding import decoded
from dl4py.data.folders import image_suffixes
from dl4py.errors import DataError, Dl4pyError, located
from dl4py.files import as_path
from dl4py.graph import Type
from dl4py.jobs.models import AnyModel
from dl4py.ops.record import Array
from dl4py.pipeline.graph import raw_name
from dl4py.pipeline.images import candidates, fitting_sizes
from dl4py.runtime.feeds import checked, trial_array

Feeds: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Array]


def read_feeds(
    model: AnyModel, inputs: Sequence[str], source: Feeds | None, raw: Mapping[str, Type] = {}
) -> dict[str, Array]:
    """From arrays, from a .npy or .npz file, from an image or, without any, seeded numbers.

    An input in `raw` may also come in that type, and under its raw name.
    """
    graph, rng = model._graph, np.random.default_rng(0)
    if source is None:
        return {name: trial_array(_trial_type(model, name), rng) for name in inputs}
    if isinstance(source, str | os.PathLike):
        place, path = str(source), as_path(source)
        is_image = (
            any(type.dtype == "uint8" for type in raw.values())
            and path.suffix.lower() in image_suffixes()
        )
        source = np.asarray(decoded(path, "RGB", "drop"))[None] if is_image else read_arrays(path)
    else:
        place = "the input"
    named = source if isinstance(source, Mapping) else dict.fromkeys(inputs[:1], source)
    own_names = {raw_name(name): name for name in raw}
    given = {own_names.get(name, name): np.asarray(x) for name, x in named.items()}
    if sorted(given) != sorted(inputs):
        raise DataError(f"expected the arrays {list(inputs)} in {place}, found {list(given)}")
    if given and not any(x.size for x in given.values()):
        raise DataError(f"{place} holds no examples")
    taken = {name: given[name] for name, type in raw.items() if _is_of(type, given[name])}
    with located(place):
        return taken | checked(graph, {name: given[name] for name in inputs if name not in taken})


def _trial_type(model: AnyModel, name: str) -> Type:
    """An image input may leave its size open, though its layers fit only some."""
    type = model._graph[name].type
    if type.dims and type.rank == 4 and not all(isinstance(n, int) for n in type.shape[1:]):
        with suppress(Dl4pyError):
            fitting = fitting_sizes(model)
            how = next(
                iter(candidates(model, "raw", fitting and (fitting[0][0], fitting[1][0])).values())
            )
            image = [how.height, how.width]
            image.insert(0 if how.format == "NCHW" else 2, len(how.color))
            return type.with_shape(type.shape[0], *image)
    return type


def _is_of(type: Type, x: Array) -> bool:
    return type.admits(x.shape) and (
        x.dtype.kind in "iuf" if type.is_float else x.dtype == type.dtype
    )
