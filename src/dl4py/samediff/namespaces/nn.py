"""`sd.nn`: activations, dense layers, normalisation and attention."""

from __future__ import annotations

from collections.abc import Sequence

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.library.table import find
from dl4py.samediff.namespaces.generated import GeneratedNN
from dl4py.samediff.namespaces.namespace import Input, Names
from dl4py.samediff.variable import SDVariable


class SDNN(GeneratedNN):
    """`sd.nn`: activations, dense layers, normalisation and attention."""

    def softmax_derivative(
        self, x: Input, gradient: Input, axis: int = -1, *, name: str | None = None
    ) -> SDVariable:
        """The gradient of x, given that of its softmax."""
        return self._op("softmax_bp", x, gradient, axis=axis, name=name)

    def batch_norm(
        self,
        x: Input,
        mean: Input,
        variance: Input,
        gamma: Input,
        beta: Input,
        *,
        axis: int | Sequence[int] = 1,
        epsilon: float = 1e-5,
        name: str | None = None,
    ) -> SDVariable:
        """gamma·(x − mean)/√(variance + epsilon) + beta, where `axis` holds the channels.

        The statistics are inputs like any other: nothing computes or updates them.
        """
        return self._op(
            "batchnorm", x, mean, variance, gamma, beta, axis=axis, epsilon=epsilon, name=name
        )

    def multi_head_dot_product_attention(
        self,
        queries: Input,
        keys: Input,
        values: Input,
        wq: Input,
        wk: Input,
        wv: Input,
        wo: Input,
        mask: Input | None = None,
        *,
        scaled: bool = True,
        name: str | None = None,
    ) -> SDVariable:
        """`dot_product_attention` in several heads.

        wq, wk and wv [heads, head size, features] make them, and wo [heads · head size, out]
        joins them.
        """
        inputs = queries, keys, values, wq, wk, wv, wo, mask
        return self._op("multi_head_dot_product_attention", *inputs, scaled=scaled, name=name)

    def dropout(
        self,
        x: Input,
        *,
        keep: float | None = None,
        rate: float | None = None,
        name: str | None = None,
    ) -> SDVariable:
        """In training, zeroes elements at random and scales the others up. Otherwise it is x.

        Give the chance to `keep` an element, as in DL4J, or the `rate` at which they are dropped.
        """
        if rate is None and keep is not None:
            chance = keep
        elif keep is None and rate is not None:
            chance = 1 - rate
        else:
            raise ConfigurationError("dropout takes exactly one of keep and rate")
        if not 0 < chance <= 1:
            found = f"keep={keep}" if rate is None else f"rate={rate}"
            raise ConfigurationError(f"dropout needs 0 < keep ≤ 1 or 0 ≤ rate < 1, found {found}")

        def build(x: Value) -> list[Value]:
            [dropped] = find("dropout_inverted").apply(x.graph.active, x, keep=chance)
            return [ops.by_mode(dropped, x)]

        return self._sd._add("dropout", [x], None if name is None else [name], build)[0]

    def top_k(
        self, x: Input, k: int, *, sorted: bool = True, names: Names = None
    ) -> tuple[SDVariable, ...]:
        """The k largest elements along the last axis, largest first, and their positions.

        Unless they are `sorted`, they keep their order in x.
        """
        return self._ops("top_k", x, k=k, is_sorted=sorted, names=names)

    def leaky_relu_derivative(
        self, x: Input, alpha: float = 0.01, *, name: str | None = None
    ) -> SDVariable:
        """alpha below zero, and 1 elsewhere."""
        return self._op("leakyreluderivative", x, scalar=alpha, name=name)

    def sigmoid_derivative(
        self, x: Input, gradient: Input, *, name: str | None = None
    ) -> SDVariable:
        """The gradient of x, given that of sigmoid(x)."""
        return self._op("sigmoid_bp", x, gradient, name=name)
