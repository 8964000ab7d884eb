"""A named value of a SameDiff, with NumPy's operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Constant, Placeholder, Value, Variable
from dl4py.library.dtypes import as_numbers
from dl4py.samediff.subscripts import subscript

if TYPE_CHECKING:
    from dl4py.samediff.model import SameDiff
    from dl4py.samediff.namespaces.namespace import Input


_Operator: TypeAlias = Callable[["SDVariable", "Input"], "SDVariable"]


def _operators(
    op: str, for_floats: str = "", for_booleans: str = ""
) -> tuple[_Operator, _Operator]:
    """A binary operator and its reflected form. The variable's type may choose another op."""

    def apply(variable: SDVariable, x: Input, y: Input) -> SDVariable:
        chosen = for_floats if variable._value.type.is_float else ""
        chosen = for_booleans if variable.dtype == "bool" else chosen
        return variable._op(chosen or op, *paired(x, y))

    return lambda self, other: apply(self, self, other), lambda self, other: apply(
        self, other, self
    )


class SDVariable:
    """A SameDiff makes these. `==` asks whether two are the same; `eq` compares elements."""

    __slots__ = "_sd", "_value"
    __array_ufunc__ = None  # `array * variable` must reach __rmul__

    def __init__(self, sd: SameDiff, value: Value) -> None:
        self._sd, self._value = sd, value

    @property
    def name(self) -> str:
        return self._value.name

    @property
    def dtype(self) -> str:
        return self._value.dtype

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """With None for a size that only the data will tell; None if that goes for the rank."""
        dims = self._value.type.dims
        return None if dims is None else tuple(x if isinstance(x, int) else None for x in dims)

    @property
    def kind(self) -> Literal["variable", "constant", "placeholder", "array"]:
        """A "variable" is trainable, and an "array" is what an op gives."""
        match self._value.producer.op:
            case Variable(name) if name not in self._sd._frozen:
                return "variable"
            case Variable() | Constant():
                return "constant"
            case Placeholder():
                return "placeholder"
        return "array"

    def rename(self, name: str) -> Self:
        self._sd._rename(self._value, self._sd._scoped(name))
        return self

    def eval(self, feeds: Mapping[str, ArrayLike] | None = None) -> NDArray[Any]:
        """This variable's array, computed from the feeds that it depends on."""
        given = {} if feeds is None else self._sd._feeds(feeds)
        return self._sd.output(given, [self])[self.name]

    def set_array(self, array: ArrayLike) -> None:
        """Give a variable or a constant other values, of the same shape."""
        self._sd._set_array(self._value, array)

    def convert_to_constant(self) -> Self:
        """Training leaves it as it is from now on."""
        self._sd._set_trainable(self._value, False)
        return self

    def convert_to_variable(self) -> Self:
        self._sd._set_trainable(self._value, True)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SDVariable) and self._value is other._value

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r} {self._value.type}>"

    def __bool__(self) -> NoReturn:
        raise ConfigurationError(
            f"{self.name!r} has no value while the graph is built. Use if_cond, or & and |"
        )

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self.name!r} cannot be iterated over. Use unstack")

    def __getitem__(self, index: Any) -> SDVariable:
        return subscript(self, index)

    def _op(self, op: str, *inputs: Input, **arguments: Any) -> SDVariable:
        [output] = self._sd._apply(op, inputs, arguments, None)
        return output

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __matmul__, __rmatmul__ = _operators("matmul")
    # "divide" would truncate integers, which `/` never does in Python. "realdiv" refuses them.
    __truediv__, __rtruediv__ = _operators("realdiv", for_floats="divide")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("floormod")
    __pow__, __rpow__ = _operators("Pow")
    __and__, __rand__ = _operators("bitwise_and", for_booleans="boolean_and")
    __or__, __ror__ = _operators("bitwise_or", for_booleans="boolean_or")
    __xor__, __rxor__ = _operators("bitwise_xor", for_booleans="boolean_xor")
    __lt__ = _operators("less")[0]
    __le__ = _operators("less_equal")[0]
    __gt__ = _operators("greater")[0]
    __ge__ = _operators("greater_equal")[0]

    def __neg__(self) -> SDVariable:
        return self._op("neg", self)

    def __abs__(self) -> SDVariable:
        return self._op("abs", self)

    def __invert__(self) -> SDVariable:
        return self._op("boolean_not" if self.dtype == "bool" else "toggle_bits", self)

    def eq(self, other: Input) -> SDVariable:
        """Where the elements are equal."""
        return self._op("equals", *paired(self, other))

    def neq(self, other: Input) -> SDVariable:
        """Where the elements differ."""
        return self._op("not_equals", *paired(self, other))


def paired(x: Input, y: Input) -> tuple[Input, Input]:
    """The operands of an op that computes in x's type, such that no number is cut unseen."""
    if isinstance(x, SDVariable) and isinstance(y, SDVariable):
        if "float" not in x.dtype and not np.can_cast(y.dtype, x.dtype):
            raise ShapeError(
                f"{x.name!r} is {x.dtype} and {y.name!r} is {y.dtype}. Cast one of them"
            )
        return x, y
    if isinstance(x, SDVariable):
        return x, _constant_beside(x, y)
    if isinstance(y, SDVariable):
        return _constant_beside(y, x), y
    dtype = np.result_type(as_numbers("a constant", x), as_numbers("a constant", y))
    if dtype.kind == "f" and not any(isinstance(each, np.ndarray | np.generic) for each in (x, y)):
        dtype = np.dtype("float32")
    return np.asarray(x, dtype), np.asarray(y, dtype)


def alike(inputs: Sequence[Input]) -> list[Input]:
    """`paired`, for any number of operands."""
    leader = next((x for x in inputs if isinstance(x, SDVariable)), None)
    return [x if leader is None else paired(leader, x)[1] for x in inputs]


def _constant_beside(variable: SDVariable, constant: Input) -> NDArray[Any]:
    array = as_numbers(f"a constant beside {variable.name!r}", constant)
    if "float" in variable.dtype:
        return array.astype(float)
    with np.errstate(invalid="ignore"):
        converted = array.astype(variable.dtype)
    if not np.array_equal(converted, array):
        raise ShapeError(f"{variable.name!r} is {variable.dtype}, and {array} is not. Cast first")
    return converted
