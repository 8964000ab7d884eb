"""What a kernel needs of weights that are not learning: made once, and again when they change."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from torch import Tensor

from dl4py.forking import new_lock
from dl4py.graph import Constant, Node, Op, Value, Variable
from dl4py.ops.elementwise import Binary, Cast, Clip, Unary
from dl4py.ops.indexing import Concat
from dl4py.ops.passthrough import Identity, StopGradient
from dl4py.ops.shape import Reshape, Transpose
from dl4py.runtime.tensors import Variables, to_tensor

_PLAIN = {Binary, Cast, Clip, Concat, Identity, Reshape, StopGradient, Transpose, Unary}
_MOST_OPS = 32  # in one recipe, counted along every path
_SMALL = 4096
_VERSION = operator.attrgetter("_version")  # counts the writes to a tensor


@dataclass(frozen=True)
class Recipe:
    """How a value follows from variables and constants alone. Equal recipes give equal values."""

    op: Hashable
    inputs: tuple["Recipe", ...] = ()

    @property
    def size(self) -> int:
        return 1 + sum(x.size for x in self.inputs)

    def variables(self) -> Iterable[str]:
        if isinstance(self.op, Variable):
            yield self.op.name
        for x in self.inputs:
            yield from x.variables()

    def make(self, variables: Variables) -> Tensor:
        op: Any = self.op
        if isinstance(op, Variable):
            return variables[op.name]
        if isinstance(op, _Array):
            return to_tensor(op.array, op.array.dtype.name)
        inputs = (x.make(variables) for x in self.inputs)
        result: Tensor = op.run(
            *(x.tolist() if n in op.integer_inputs else x for n, x in enumerate(inputs))
        )
        return result


class _Array:
    """A constant. Each plan makes its own small ones, and shares the large ones with the graph."""

    def __init__(self, constant: Constant) -> None:
        self.array = x = constant.array
        self._key = x.dtype, x.shape, x.tobytes() if x.size <= _SMALL else id(x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Array) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def recipes(nodes: Sequence[Node]) -> dict[Value, Recipe]:
    found: dict[Value, Recipe] = {}
    for node in nodes:
        if isinstance(node.op, Constant | Variable):
            found[node.outputs[0]] = Recipe(
                _Array(node.op) if isinstance(node.op, Constant) else node.op
            )
        elif type(node.op) in _PLAIN and all(x in found for x in node.inputs):
            recipe = Recipe(node.op, tuple(found[x] for x in node.inputs if x))
            if recipe.size <= _MOST_OPS:
                found[node.outputs[0]] = recipe
    return found


class Stamp:
    """Reads the same as before, unless one of these variables was written to or replaced."""

    def __init__(self, names: Iterable[str], variables: Variables) -> None:
        self._names, self._variables = list(names), variables

    def read(self) -> list[int]:
        tensors = self._variables.several(self._names)
        return [self._variables.replacements, *map(_VERSION, tensors)]


class HoldsWeights(Op):
    """A program takes such an op over from its node, so that the weights go when the model does."""


class Prepared(HoldsWeights):
    """Gives `function` of the recipes' values. A model's plans share one, and so its memory."""

    _alive: ClassVar[WeakValueDictionary[Hashable, "Prepared"]] = WeakValueDictionary()

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Recipe | None], variables: Variables
    ) -> None:
        self._function, self._inputs, self._variables = function, inputs, variables
        self.names = {name for x in inputs if x for name in x.variables()}
        self._stamp = Stamp(self.names, variables)
        self._lock, self._seen, self._result = new_lock(), list[int](), None

    @classmethod
    def shared(
        cls, function: Callable[..., Any], inputs: Sequence[Recipe | None], variables: Variables
    ) -> "Prepared":
        key = function, *inputs, id(variables)
        return cls._alive.setdefault(key, cls(function, inputs, variables))

    def run(self) -> Any:
        with self._lock:  # a recording relies on there being one result for each stamp
            if (stamp := self._stamp.read()) != self._seen:
                inputs = (x and x.make(self._variables) for x in self._inputs)
                self._result, self._seen = self._function(*inputs), stamp
            return self._result
