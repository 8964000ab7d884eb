"""What an op says about stored values among its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Role: TypeAlias = Literal["weight", "bias", "embedding", "norm_scale", "norm_shift", "statistic"]
Form: TypeAlias = Literal[
    "rearrange", "lookup", "adjust", "matmul",
    "add", "subtract", "multiply", "divide", "invert", "root",
]  # fmt: skip
"""The part that an op can play in a layer that is spelled out in arithmetic.

"rearrange" moves, repeats or casts elements. "adjust" negates or rounds its first input,
and "root" is the square root or its inverse.
"""


@dataclass(frozen=True)
class Usage:
    form: Form | None = None
    roles: Mapping[int, Role] = field(default_factory=dict)
    """By position, the inputs that are trained if they are stored floats."""
    statistics: tuple[int, ...] = ()
    """The inputs that never are, whatever else they reach."""
    channels: int | None = None
    """The axis of its result that its parameters run along."""


PLAIN = Usage()
LINEAR: Mapping[int, Role] = {1: "weight", 2: "bias"}
BILINEAR: Mapping[int, Role] = {0: "weight", 1: "weight"}
RECURRENT: Mapping[int, Role] = {1: "weight", 2: "weight", 3: "bias"}
NORM: Mapping[int, Role] = {1: "norm_scale", 2: "norm_shift"}
TABLE: Mapping[int, Role] = {0: "embedding"}
