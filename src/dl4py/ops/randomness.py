"""Random numbers, as a pure function of the run's random state and the node's stream."""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
import scipy
import torch
from torch import Tensor

from dl4py.errors import DataError
from dl4py.graph import Type, Value
from dl4py.ops.record import Array, Primitive, Sample, Samples
from dl4py.ops.shape import Sizes, check_sizes, pack

RANDOM_BITS = 24
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
"""What each draw adds to the two words of its stream's key. Philox has the same Weyl sequence."""
_CHUNK = 1 << 15  # so many words stay in the cache

_Words = TypeVar("_Words", bound=Any)


def random_bits(position: _Words, first: Any, second: Any) -> _Words:
    """A counter-based generator: the triple32 hash of Wellons, with two words of a key mixed in.

    It takes unsigned words of 32 bits: NumPy's here, and vector registers in the kernels.
    """
    x: _Words = position + first
    x ^= x >> 17
    x *= 0xED5AD4BB
    x ^= second
    x ^= x >> 11
    x *= 0xAC4C1B51
    x ^= x >> 15
    x *= 0x31848BAB
    x >>= 32 - RANDOM_BITS
    return x


def _counter_based_uniform(shape: list[int], key: Array) -> Tensor:
    out = torch.empty(shape, dtype=torch.float32, device="cpu")
    flat = out.numpy().reshape(-1)
    positions = np.arange(min(flat.size, _CHUNK), dtype="uint32")
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        part[:] = random_bits(positions[: part.size], key[:1] + start, key[1]).view("int32")
        part *= 2.0**-RANDOM_BITS
    return out


class RandomStreams:
    """The random state of one run.

    Each node draws from a stream of its own, so what it gets does not depend on which other nodes
    the plan holds. Inside a loop it goes on drawing from the same stream.
    """

    def __init__(self, seed: int, step: int, device: torch.device) -> None:
        self.device = device
        self._key = seed, step
        self._generators: dict[str, torch.Generator] = {}
        self._keys: dict[str, Array] = {}

    def restarted(self) -> "RandomStreams":
        """It gives the same numbers again."""
        return RandomStreams(*self._key, self.device)

    def generator(self, stream: str, source: str = "") -> torch.Generator:
        if stream not in self._generators:
            seed = int.from_bytes(self._digest(source or stream, 7))
            self._generators[stream] = torch.Generator(self.device).manual_seed(seed)
        return self._generators[stream]

    def keys(self, sources: Mapping[str, str]) -> Array:
        """Starts these streams, and gives their state: two words each, which a draw advances."""
        digests = (self._digest(source or stream, 8) for stream, source in sources.items())
        keys = np.frombuffer(bytearray().join(digests), "uint32").reshape(-1, 2)
        self._keys.update(zip(sources, keys, strict=True))
        return keys

    def next_key(self, stream: str, source: str = "") -> Array:
        if stream not in self._keys:
            self.keys({stream: source})
        key = self._keys[stream].copy()
        self._keys[stream] += np.array(KEY_STEPS, "uint32")
        return key

    def _digest(self, name: str, size: int) -> bytes:
        return hashlib.blake2b(repr((*self._key, name)).encode(), digest_size=size).digest()


def _truncated_normal(shape: list[int], **options: Any) -> Tensor:
    mass = math.erf(math.sqrt(2))  # within two standard deviations
    return (torch.rand(shape, **options) * 2 - 1).mul(mass).erfinv() * math.sqrt(2)


def _elementwise(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(shape: list[int], *parameters: Tensor, generator: Any, **_: Any) -> Tensor:
        if not all(((x >= 0) & x.isfinite()).all() for x in parameters):
            raise DataError("the parameters of this distribution must be finite and not negative")
        return draw(*(x.expand(shape).contiguous() for x in parameters), generator=generator)

    return kernel


def _categorical(shape: list[int], chances: Tensor, dtype: Any, **options: Any) -> Tensor:
    bounds = chances.double().cumsum(-1).contiguous()
    drawn = torch.rand(shape, dtype=bounds.dtype, **options) * bounds[..., -1:]
    return torch.searchsorted(bounds, drawn, right=True)


class _Row(NamedTuple):
    kernel: Callable[..., Tensor]
    reference: Callable[..., Any]


Distribution: TypeAlias = Literal[
    "uniform",
    "normal",
    "truncated_normal",
    "gamma",
    "poisson",
    "binomial",
    "categorical",
    "permutation",
]
_DISTRIBUTIONS: dict[Distribution, _Row] = {
    "uniform": _Row(torch.rand, lambda shape: scipy.stats.uniform),
    "normal": _Row(torch.randn, lambda shape: scipy.stats.norm),
    "truncated_normal": _Row(_truncated_normal, lambda shape: scipy.stats.truncnorm(-2, 2)),
    # The public Gamma takes no generator.
    "gamma": _Row(_elementwise(torch._standard_gamma), lambda shape, k: scipy.stats.gamma(k)),
    "poisson": _Row(_elementwise(torch.poisson), lambda shape, rate: scipy.stats.poisson(rate)),
    "binomial": _Row(_elementwise(torch.binomial), lambda shape, n, p: scipy.stats.binom(n, p)),
    "categorical": _Row(
        _categorical, lambda shape, p: scipy.stats.rv_discrete(values=(range(len(p)), p))
    ),
    "permutation": _Row(
        lambda shape, **options: torch.randperm(*shape, **options),
        lambda shape: scipy.stats.randint(0, *shape),
    ),
}


class Random(Primitive):
    """Draws from a distribution in its standard form, such as U[0, 1) or N(0, 1).

    Its parameters, if it has any, follow the shape and get no gradient.
    """

    distribution: Distribution
    dtype: str
    stream: str
    seed: int = 0
    """Any but 0 takes the place of the stream, and so gives the same numbers in every run."""
    source: str = ""
    """Streams that name the same source give the same numbers as each other."""
    integer_inputs = (1,)

    def infer(self, state: Type, shape: Type, *parameters: Type) -> Type:
        check_sizes(shape.elements)
        return Type(self.dtype, shape.elements)

    def infer_unranked(self, *types: Type) -> Type:
        return Type(self.dtype, None)

    def is_counter_based(self, count: int) -> bool:
        """Whether on a CPU each number is a hash of its position, which kernels can compute too."""
        is_fresh_uniform = (self.distribution, self.dtype, self.seed) == ("uniform", "float32", 0)
        return is_fresh_uniform and count <= 2**32

    def run(self, state: RandomStreams, shape: list[int], *parameters: Tensor) -> Tensor:
        check_sizes(shape)
        if state.device.type == "cpu" and self.is_counter_based(math.prod(shape)):
            return _counter_based_uniform(shape, state.next_key(self.stream, self.source))
        if self.seed:
            generator = torch.Generator(state.device).manual_seed(self.seed)
        else:
            generator = state.generator(self.stream, self.source)
        draw, dtype = _DISTRIBUTIONS[self.distribution].kernel, getattr(torch, self.dtype)
        fixed = (x.detach() for x in parameters)
        return draw(shape, *fixed, generator=generator, dtype=dtype, device=state.device).to(dtype)

    def reference(self, shape: Any, *parameters: Any) -> Any:
        """The distribution that the elements follow."""
        return _DISTRIBUTIONS[self.distribution].reference(shape, *parameters)

    @classmethod
    def samples(cls) -> Samples:
        shape = [20, 30, 7]
        yield Sample(cls("uniform", "float32", "sample"), shape)
        yield Sample(cls("normal", "float64", "sample"), shape)
        yield Sample(cls("truncated_normal", "float32", "sample", seed=7), shape)
        yield Sample(cls("gamma", "float64", "sample"), shape, 0.7)
        yield Sample(cls("poisson", "int32", "sample"), shape, 3.5)
        yield Sample(cls("binomial", "float64", "sample"), shape, 9.0, 0.3)
        yield Sample(cls("categorical", "int64", "sample"), shape, [0.25, 0.0, 0.625, 0.125])
        yield Sample(cls("permutation", "int64", "sample"), [50])


def random(distribution: Literal["uniform", "normal"], shape: Sizes, like: Value) -> Value:
    """Fresh numbers in each run, with the element type of `like`."""
    state = like.graph.active.random_state()
    op = Random(distribution, like.dtype, stream=state.graph.unique_name("stream"))
    return op(state, pack(shape, like))
