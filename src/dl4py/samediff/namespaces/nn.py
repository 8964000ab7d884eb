"""`sd.nn`: activations, dense layers, normalisation and attention."""

from __future__ import annotations

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.library.table import find
from dl4py.samediff.namespaces.generated import GeneratedNN
from dl4py.samediff.namespaces.namespace import Input
from dl4py.samediff.variable import SDVariable


class SDNN(GeneratedNN):
    """`sd.nn`: activations, dense layers, normalisation and attention."""

    def softmax_derivative(
        self, x: Input, gradient: Input, axis: int = -1, *, name: str | None = None
    ) -> SDVariable:
        """The gradient of x, given that of its softmax."""
        return self._op("softmax_bp", x, gradient, axis=axis, name=name)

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
