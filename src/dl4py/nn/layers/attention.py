"""Dot-product attention over sequences."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar, Self

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.initializers import Fans
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import GraphVertex
from dl4py.nn.layers.recurrent import require_sequences
from dl4py.nn.layers.samediff_defined import SameDiffDefinedLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.attention import Attention, join_heads, mask_bias, split_heads


@dataclass(frozen=True, kw_only=True)
class AttendingLayer(SameDiffDefinedLayer):
    n_out: int | None = None
    """Needed with `project_input`. Without it, the output is as wide as the input."""
    n_heads: int = 1
    head_size: int | None = None
    """n_out / n_heads unless given."""
    project_input: bool = False
    """Whether Wq, Wk and Wv [n_heads, head_size, inputs] make the heads, and Wo joins them."""
    data_format: str | None = None

    activation: ClassVar[None] = None  # type: ignore[misc]
    _counts = "n_heads", "head_size", "n_queries", "n_in_queries", "n_in_keys", "n_in_values"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.project_input:
            if self.n_heads != 1:
                raise ConfigurationError(f"{self.n_heads} heads need project_input=True")
        elif not self.n_out:
            raise ConfigurationError("project_input=True needs n_out")
        elif not self.head_size and self.n_out % self.n_heads:
            raise ConfigurationError(
                f"n_out={self.n_out} does not divide among {self.n_heads} heads. Give head_size"
            )

    @property
    def _head_size(self) -> int:
        return self.head_size or (self.n_out or 0) // self.n_heads

    def _attention(
        self, scope: Scope, query_size: int, keys: Signal, values: Signal
    ) -> Callable[[Value], Value]:
        """From queries to what they find, both [batch, steps, features].

        The keys and values are projected here, once, however often it is called.
        """
        wq, wk, wv, wo = self._projections(scope, query_size, keys.size, values.size)
        k, v = split_heads(_steps(keys), wk), split_heads(_steps(values), wv)
        bias = _mask_bias(keys, values)
        op = Attention(1 / math.sqrt(self._head_size if self.project_input else query_size))

        def attend(queries: Value) -> Value:
            return join_heads(op(split_heads(queries, wq), k, v, bias), wo)

        return attend

    def _projections(self, scope: Scope, *sizes: int) -> list[Value | None]:
        """Wq, Wk, Wv and Wo, for the sizes of the queries, keys and values."""
        if not self.project_input:
            if len(found := {*sizes, self.n_out or sizes[0]}) > 1:
                raise ShapeError(
                    "without project_input=True, its inputs and n_out must have one size, "
                    f"found {' and '.join(map(str, sorted(found)))}"
                )
            return [None] * 4
        assert self.n_out
        heads, head_size = self.n_heads, self._head_size
        shapes = [*((heads, head_size, size) for size in sizes), (heads * head_size, self.n_out)]
        fans = [*(Fans(size, head_size) for size in sizes), Fans(heads * head_size, self.n_out)]
        if not isinstance(self, GraphVertex):  # DL4J's layers have the two kinds of fans swapped
            fans = [*[fans[3]] * 3, fans[1]]
        return list(map(scope.weight, ("Wq", "Wk", "Wv", "Wo"), shapes, fans))


@dataclass(frozen=True, kw_only=True)
class SelfAttentionLayer(AttendingLayer):
    """Each step attends to all unmasked steps. Masked steps get an output too."""

    input_rank = 3

    def build(self, scope: Scope, x: Signal) -> Signal:
        return _from_steps(self._attention(scope, x.size, x, x)(_steps(x)), like=x)


@dataclass(frozen=True, kw_only=True)
class LearnedSelfAttentionLayer(AttendingLayer):
    """The learned queries Q [1, n_in, n_queries] attend to the input, giving n_queries steps."""

    n_queries: int

    input_rank = 3

    def build(self, scope: Scope, x: Signal) -> Signal:
        q = scope.weight("Q", (1, x.size, self.n_queries), Fans(x.size, self.n_queries))
        queries = ops.expand(ops.move_axis(q, 1, 2), [ops.size(x.value, 0), 1, 1])
        return _from_steps(self._attention(scope, x.size, x, x)(queries), like=x).without_mask()


@dataclass(frozen=True, kw_only=True)
class RecurrentAttentionLayer(AttendingLayer):
    """yₜ = activation(xₜ·W + b + aₜ·RW), where aₜ is what yₜ₋₁ finds in the whole input; a₀ = 0."""

    n_out: int
    project_input: bool = True
    activation: ActivationLike = "tanh"  # type: ignore[misc]
    has_bias: bool = True

    input_rank = 3

    def build(self, scope: Scope, x: Signal) -> Signal:
        n = self.n_out
        w = scope.weight("W", (x.size, n), Fans(x.size, n))
        recurrent = scope.weight("RW", (n, n), Fans(n, n))
        attend = self._attention(scope, n, x, x)
        b = scope.bias("b", n) if self.has_bias else None

        def step(previous: Value, started: Value, direct: Value) -> list[Value]:
            found = ops.gather(attend(ops.unsqueeze(previous, 1)), 0, axis=1)
            y = activate(self.activation, direct + started * (found @ recurrent))
            return [y, ops.maximum(started, 1), y]

        state = [ops.full(shape, 0, like=x.value) for shape in ([ops.size(x.value, 0), n], [1])]
        *_, steps = ops.scan(step, state, [ops.linear(ops.move_axis(x.value, 2, 0), w, b)])
        return x.like(ops.move_axis(steps, 0, 2))


@dataclass(frozen=True, kw_only=True)
class AttentionVertex(AttendingLayer, GraphVertex):
    """Takes queries, keys and values. The output has the queries' steps, zero at masked ones."""

    n_in_queries: int | None = None
    n_in_keys: int | None = None
    n_in_values: int | None = None

    n_in: ClassVar[None] = None  # type: ignore[misc]
    constraints: ClassVar[None] = None  # type: ignore[misc]
    infers_n_in = False

    def takes(self) -> InputType:
        sizes = {self.n_in_queries, self.n_in_keys, self.n_in_values}
        size = sizes.pop() if len(sizes) == 1 else None
        return InputType.recurrent(size, format=self.data_format or "NCW")

    def fitted(self, *inputs: InputType) -> Self:
        queries, keys, values = inputs
        return replace(
            self,
            n_in_queries=queries.size or self.n_in_queries,
            n_in_keys=keys.size or self.n_in_keys,
            n_in_values=values.size or self.n_in_values,
        )

    def build(self, scope: Scope, queries: Signal, keys: Signal, values: Signal) -> Signal:
        queries = _sequence(queries, self.n_in_queries)
        keys, values = _sequence(keys, self.n_in_keys), _sequence(values, self.n_in_values)
        found = self._attention(scope, queries.size, keys, values)(_steps(queries))
        return _from_steps(found, like=queries).zero_masked()


def _sequence(x: Signal, size: int | None) -> Signal:
    require_sequences(x)
    return x.like(ops.ensure_shape(x.value, (None, size, None)))


def _steps(x: Signal) -> Value:
    return ops.move_axis(x.value, 1, 2)


def _from_steps(steps: Value, like: Signal) -> Signal:
    return like.like(ops.move_axis(steps, 2, 1))


def _mask_bias(keys: Signal, values: Signal) -> Value | None:
    masks = [x.mask for x in (keys, values) if x.mask]
    return mask_bias(reduce(ops.minimum, masks)) if masks else None
