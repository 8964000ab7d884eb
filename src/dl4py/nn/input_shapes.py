"""A network for inputs of other sizes, with the same parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dl4py.errors import ShapeError, unknown_name
from dl4py.nn.assembly import Assembly
from dl4py.samediff.builder import checked_shape

if TYPE_CHECKING:
    from dl4py.nn.network import Network


def with_input_shapes(network: Network, shapes: Mapping[str, Sequence[int | None]]) -> Network:
    """The first size is passed over, since a network takes any batch size."""
    inputs = dict(network._configuration.inputs)
    for name, shape in shapes.items():
        if not (type := inputs.get(name)):
            raise unknown_name("input", name, inputs)
        if len(shape) != type.rank:
            raise ShapeError(f"input {name!r} has {type.rank} axes, found the shape {shape}")
        _, *sizes = checked_shape(name, shape)
        size = sizes.pop(-1 if type.channels_last else 0)
        inputs[name] = replace(type, size=size, space=tuple(sizes))
    assembly = Assembly(replace(network._configuration, inputs=inputs))
    return network._rebuilt(network.__class__, assembly)
