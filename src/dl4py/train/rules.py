"""How each of a model's variables is updated."""

from dataclasses import dataclass, field

from dl4py.train.constraints import Constraint
from dl4py.train.normalization import GradientNormalization
from dl4py.train.regularization import Regularization
from dl4py.train.updaters import Updater


@dataclass(frozen=True)
class LayerRule:
    """What DL4J does to a layer as a whole, its running statistics included."""

    variables: tuple[str, ...]
    normalization: GradientNormalization
    constraints: tuple[tuple[str, Constraint], ...]
    """Each with the name of its variable, in the order that they apply."""


@dataclass(frozen=True)
class UpdateRule:
    """How one variable is updated."""

    updater: Updater
    regularization: Regularization = field(default_factory=Regularization)
    layer: LayerRule | None = None
    pretrain_only: bool = False
    """Its penalty is no part of a supervised score."""
    ascends: bool = False
    """The step is added, so that the loss grows."""
    clipped_with: str | None = field(default=None, compare=False)
    """A variable with which it is one in Keras, and so shares a `clipnorm`."""
