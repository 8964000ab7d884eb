"""Uniform random numbers as an element-wise op, which fuses with the dropout that they are for."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dl4py.compiler.native import Native, Pointwise, is_dense_tensor
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels.assembly import Slot
from dl4py.kernels.buffer import Buffer, Storage, empty, strides_for
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import LANE_NUMBERS, Int, Pointer, Vec, Words, first_lanes, words
from dl4py.ops.randomness import KEY_STEPS, RANDOM_BITS, Random, random_bits


@dataclass(eq=False)
class RandomSlot(Slot):
    """A run's `RandomStreams`. Kernels are given its `keys` for the streams that they draw from."""

    keys: Storage = field(default_factory=lambda: Storage(0))
    streams: dict[str, str] = field(default_factory=dict)
    """The source of each."""

    def buffer(self) -> Buffer:
        self.keys.size = 8 * len(self.streams)
        return Buffer(self.keys, "float32", (len(self.streams), 2), (2, 1))


@Kernel
def _next_key(task: Int, state: Pointer, key: Pointer) -> None:
    pair, (first, second) = first_lanes(Int("2")), KEY_STEPS
    key.store(current := state.load(pair), pair)
    state.store((current.bitcast() + LANE_NUMBERS * (second - first) + first).bitcast(), pair)


class NextKey(Native):
    """`RandomStreams.next_key`, as the bits of two floats."""

    stream: str
    source: str

    def infer(self, state: Type) -> tuple[Type, Type]:
        return Type("float32", ()), Type("float32", ())

    def lower(self, node: Node, state: RandomSlot) -> tuple[Buffer, Buffer]:
        state.streams.setdefault(self.stream, self.source)
        _next_key(1, state.buffer()[[*state.streams].index(self.stream)], key := empty(2))
        return key[0], key[1]


def uniform(first: Vec, second: Vec, *offsets: Vec) -> Vec:
    """From the bits of a key, and of terms that add up to an element's row-major position."""
    position = functools.reduce(operator.add, (x.bitcast() for x in offsets), words(0))
    bits: Words = random_bits(position, first.bitcast(), second.bitcast())
    return bits.to_floats() * (1 / (1 << RANDOM_BITS))


class Uniform(Pointwise):
    """It takes a key and the offsets along each axis, so the memory order changes no number."""

    shape: tuple[int, ...]
    rule = staticmethod(uniform)

    def infer(self, *_: Type) -> Type:
        return Type("float32", self.shape)


def _offsets(shape: Sequence[int]) -> list[np.ndarray]:
    grid = np.indices(shape, "uint32", sparse=True)
    pairs = zip(grid, strides_for(shape), strict=True)
    return [(x * np.uint32(stride)).view("float32") for x, stride in pairs if x.size > 1]


@pattern(Random)
def counter_based(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(Random() as op, [Value() as state, _], _, [y]) if is_dense_tensor(y):
            if op.is_counter_based(math.prod(y.type.sizes)):
                key = NextKey(op.stream, op.source).outputs(state)
                return Uniform(y.type.sizes)(*key, *_offsets(y.type.sizes))
    return None
