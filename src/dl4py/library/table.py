"""The table of ND4J's named ops, which serves `exec_op`, SameDiff and `.fb` files alike.

A row is a rule: a function that builds the op from core ops. Its signature is the op's schema.
Positional parameters are the inputs, and keywords are the arguments (see `arguments`) or groups of
them (see `attributes`).
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, get_args, get_origin

from dl4py.errors import ConfigurationError, UnsupportedError, unknown_name
from dl4py.graph import Graph, Macro, Operand, Type, Value
from dl4py.library.arguments import Schema
from dl4py.library.attributes import flattened
from dl4py.library.left_out import LEFT_OUT
from dl4py.library.samples import SAMPLES, F, Sample
from dl4py.ops.randomness import Distribution, Random
from dl4py.ops.shape import Sizes, pack

DTypes: TypeAlias = str | int | Sequence[str | int]
"""The element type of each output: its name, or the input's position or the argument's name that
has it."""


class Legacy(NamedTuple):
    """How Java addresses an op that is not, or not only, one of libnd4j's named ones.

    A node's scalar and extra parameters are the t_args, and its dimensions the i_args.
    """

    family: str
    """As in the FlatBuffers schema: "TRANSFORM_SAME", "SCALAR", "REDUCE_3" and so on."""
    number: int


@dataclass(frozen=True)
class Context:
    """The first parameter of a rule that draws random numbers or may have no inputs."""

    state: Value
    stream: str
    source: str = ""

    def constant(self, value: Any, dtype: str | None = None) -> Value:
        return self.state.graph.active.constant(value, dtype)

    def random(
        self,
        distribution: Distribution,
        shape: Sizes | Value,
        dtype: str,
        *parameters: Value,
        seed: int = 0,
    ) -> Value:
        """Each call draws other numbers, unless there is a seed."""
        sizes = shape if isinstance(shape, Value) else pack(shape, self.state)
        op = Random(distribution, dtype, self.stream, seed, self.source)
        return op(self.state, sizes, *parameters)


@dataclass(frozen=True, eq=False)
class NamedOp:
    name: str
    rule: Callable[..., Value | Sequence[Value]]
    synonyms: tuple[str, ...] = ()
    legacy: tuple[Legacy, ...] = ()
    origin: Literal["libnd4j", "legacy", "dl4py"] = "libnd4j"
    """Who knows it by this name. A "legacy" op is written to files under its first address."""
    gives: DTypes | Callable[..., DTypes] = 0
    """For when shapes are too unknown to try the rule. A function gets what the rule would, with
    Types for Values and without the Context. A single type is repeated for a fixed tuple."""
    data_decides_sizes: bool = False
    """The sizes of its outputs cannot be inferred from those of its inputs."""
    counts_outputs_by_shape: bool = False
    """So it cannot be added to a graph where that shape is unknown."""

    @property
    def samples(self) -> list[Sample]:
        return SAMPLES[self.rule]

    @cached_property
    def flat_rule(self) -> Callable[..., Value | Sequence[Value]]:
        return flattened(self.rule)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.flat_rule, eval_str=True)

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.signature)

    @cached_property
    def takes_context(self) -> bool:
        return any(x.annotation is Context for x in self.signature.parameters.values())

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        parameters = [x for x in self.signature.parameters.values() if x.kind is not x.KEYWORD_ONLY]
        return parameters[self.takes_context :]

    def describe_inputs(self) -> str:
        """As in "x, weights, [bias]"."""
        words = (f"{x.name}…" if x.kind is x.VAR_POSITIONAL else x.name for x in self.inputs)
        pairs = zip(words, self.inputs, strict=True)
        return ", ".join(word if x.default is x.empty else f"[{word}]" for word, x in pairs)

    def apply(self, graph: Graph, *inputs: Operand, **arguments: Any) -> tuple[Value, ...]:
        """Add the op to a graph, as one node. Inputs that are None are left out."""
        given = [x for x in inputs if x is not None]
        self.check_input_count(len(given))
        stream = ""
        if self.takes_context:
            given.insert(0, state := graph.random_state())
            # The count sets it apart from the streams that a loaded graph came with.
            stream = f"{state.graph.unique_name('stream')}@{len(state.graph.nodes)}"
        return graph.apply(self.bound(arguments, stream), *given)

    def bound(self, arguments: dict[str, Any], stream: str = "") -> "Named":
        return Named(self.name, tuple(self.schema.complete(arguments).items()), stream)

    def check_input_count(self, count: int) -> None:
        listed = [x for x in self.inputs if x.kind is not x.VAR_POSITIONAL]
        least = sum(x.default is x.empty for x in listed)
        if count < least or (count > len(listed) and listed == self.inputs):
            expected = f"the inputs {text}" if (text := self.describe_inputs()) else "no inputs"
            raise ConfigurationError(f"expected {expected}, found {count}")


@dataclass(frozen=True)
class Named(Macro):
    """A named op in a graph. If its rule takes a Context, the random state is its first input."""

    name: str
    items: tuple[tuple[str, Any], ...]
    stream: str = ""

    @property
    def label(self) -> str:
        return self.name

    @property
    def record(self) -> NamedOp:
        return find(self.name)

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.items)

    def expand(self, *inputs: Value) -> tuple[Value, ...]:
        record = self.record
        given = (Context(inputs[0], self.stream), *inputs[1:]) if record.takes_context else inputs
        results = record.flat_rule(*given, **self.arguments)
        return (results,) if isinstance(results, Value) else tuple(results)

    def infer_unranked(self, *types: Type) -> tuple[Type, ...]:
        record = self.record
        return unranked(
            record.gives, record.signature, types[record.takes_context :], self.arguments
        )


def unranked(
    gives: DTypes | Callable[..., DTypes],
    signature: inspect.Signature,
    inputs: Sequence[Type],
    arguments: dict[str, Any],
    count: int | None = None,
) -> tuple[Type, ...]:
    """A rule's output types without trying it. `count` is their number, where a file tells."""
    dtypes = gives(*inputs, **arguments) if callable(gives) else gives
    if isinstance(dtypes, str | int):
        returned = signature.return_annotation
        dtypes = [dtypes] * (
            count or (len(get_args(returned)) if get_origin(returned) is tuple else 1)
        )
    names = (arguments.get(x, x) if isinstance(x, str) else inputs[x].dtype for x in dtypes)
    return tuple(Type(name, None) for name in names)[:count]


OPS: dict[str, NamedOp] = {}
"""By name and by synonym."""
LEGACY: dict[Legacy, NamedOp] = {}


def add(op: NamedOp) -> None:
    names = op.name, *op.synonyms
    if taken := [key for key in (*names, *op.legacy) if key in OPS or key in LEGACY]:
        raise ConfigurationError(f"there is already an op {taken[0]!r}")
    OPS.update(dict.fromkeys(names, op))
    LEGACY.update(dict.fromkeys(op.legacy, op))


def find(name: str) -> NamedOp:
    if name not in OPS:
        for reason, names in LEFT_OUT.items():
            if name in names:
                raise UnsupportedError(f"the op {name!r} is left out because {reason}")
        raise unknown_name("op", name, OPS)
    return OPS[name]


def named(
    name: str,
    *synonyms: str,
    doc: str = "",
    legacy: Sequence[Legacy] = (),
    origin: Literal["libnd4j", "legacy", "dl4py"] = "libnd4j",
    gives: DTypes | Callable[..., DTypes] = 0,
    data_decides_sizes: bool = False,
    counts_outputs_by_shape: bool = False,
) -> Callable[[F], F]:
    """Enters a rule in the table. It stays a plain function, which other rules may call.

    `doc` is the docstring of a rule that a function makes for each op of a family.
    """
    traits = data_decides_sizes, counts_outputs_by_shape

    def enter(rule: F) -> F:
        rule.__doc__ = doc or rule.__doc__
        add(NamedOp(name, rule, synonyms, tuple(legacy), origin, gives, *traits))
        return rule

    return enter
