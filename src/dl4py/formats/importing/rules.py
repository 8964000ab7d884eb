"""Import rules. A rule is a function of values whose keywords are the attributes it understands.

A keyword that is annotated with a Literal takes only those values. Two keywords are no attributes,
and are filled in for a rule that names them: `opset` and `output_count`. A rule that draws random
numbers, or may have no inputs, takes a Context first. Attributes that several rules share come as
one group (see `library.attributes`).
"""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from dl4py.errors import FormatError, ShapeError, UnsupportedError
from dl4py.graph import Macro, Role, Type, UnknownRank, Value
from dl4py.graph.usage import Form, Usage
from dl4py.library.attributes import flattened
from dl4py.library.samples import F
from dl4py.library.table import Context, DTypes, unranked

MISFIT = "its inputs and attributes do not fit the op"
_FILLED_IN = ("opset", "output_count")


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Value | Sequence[Value]]
    gives: DTypes | Callable[..., DTypes] = 0
    """As for a named op, where the file does not tell."""
    usage: Usage = field(default_factory=Usage)
    is_custom: bool = False
    """A user's rule answers for every version of its op."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        return {key: x for key, x in self.signature.parameters.items() if x.kind is x.KEYWORD_ONLY}

    @cached_property
    def takes_context(self) -> bool:
        return any(x.annotation is Context for x in self.signature.parameters.values())

    def refusals(self, attributes: Mapping[str, Any]) -> list[str]:
        """The attributes that the rule does not understand, or not with these values."""
        found = []
        for key, value in attributes.items():
            if key not in self.keywords or key in _FILLED_IN:
                found.append(f"with the attribute {key}")
            elif get_origin(kind := self.keywords[key].annotation) is Literal:
                found += [] if value in get_args(kind) else [f"with {key}={value!r}"]
        return found

    def arguments(self, node: "Imported") -> dict[str, Any]:
        defaults = {key: x.default for key, x in self.keywords.items() if x.default is not x.empty}
        filled = {key: getattr(node, key) for key in _FILLED_IN if key in self.keywords}
        return defaults | filled | node.arguments

    def check_call(self, node: "Imported", inputs: Sequence[object]) -> None:
        if not inputs:
            raise FormatError("it has no inputs")
        try:
            bound = self.signature.bind(*inputs, **self.arguments(node))
        except TypeError as error:
            raise FormatError(f"{MISFIT}: {error}") from None
        for key, value in bound.arguments.items():
            if value is None and self.signature.parameters[key].annotation is Value:
                raise FormatError(f"its input {key} is missing")


@dataclass(frozen=True)
class Rules:
    """One framework's rules, by op type."""

    title: str
    by_type: dict[str, Rule] = field(default_factory=dict)

    def __call__(
        self,
        *op_types: str,
        gives: DTypes | Callable[..., DTypes] = 0,
        form: Form | None = None,
        roles: Mapping[int, Role] | None = None,
        statistics: tuple[int, ...] = (),
    ) -> Callable[[F], F]:
        """Enters a rule. It stays a plain function, which other rules may call."""

        def enter(function: F) -> F:
            assert self.by_type.keys().isdisjoint(op_types), op_types
            usage = Usage(form, roles or {}, statistics)
            self.by_type.update(dict.fromkeys(op_types, Rule(flattened(function), gives, usage)))
            return function

        return enter


def forward(function: Callable[..., Value], inputs: str = "x") -> Callable[..., Value]:
    """A rule without attributes, which passes the inputs of these names to `function`."""

    def rule(*values: Value) -> Value:
        return function(*values)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind, annotation=Value) for name in inputs.split()]
    rule.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return rule


FRAMEWORKS = {"onnx": Rules("ONNX"), "tensorflow": Rules("TensorFlow")}


def rules_of(framework: str) -> Rules:
    rules = FRAMEWORKS[framework]
    importlib.import_module(f"dl4py.formats.{framework}.rules")  # on first use, as they are many
    return rules


@dataclass(frozen=True, eq=False)
class Imported(Macro):
    """A node of another framework's graph, which stays one node in ours.

    If its rule takes a Context, the random state is its first input.
    """

    framework: str
    op_type: str
    attributes: tuple[tuple[str, Any], ...]
    """Numbers, strings, arrays, and tuples of those. An element type goes by NumPy's name."""
    opset: int = 0
    output_count: int | None = None
    dtypes: tuple[str, ...] | None = None
    """Of the outputs, where the file tells."""
    stream: str = ""
    may_not_run: bool = False
    """It is in a branch or a loop, so shapes that do not fit are an error only once it runs."""

    @property
    def label(self) -> str:
        return self.op_type

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.attributes)

    @property
    def usage(self) -> Usage:
        return self.rule.usage

    @cached_property
    def rule(self) -> Rule:
        rules = rules_of(self.framework)
        if self.op_type not in rules.by_type:
            raise UnsupportedError(f"there is no rule for {rules.title}'s {self.op_type}")
        return rules.by_type[self.op_type]

    def expand(self, *inputs: Any) -> tuple[Value, ...]:
        rule = self.rule
        given = (Context(inputs[0], self.stream), *inputs[1:]) if rule.takes_context else inputs
        results = rule.function(*given, **rule.arguments(self))
        outputs = (results,) if isinstance(results, Value) else tuple(results)
        if len(outputs) < (self.output_count or 0):
            raise UnsupportedError(f"with {self.output_count} outputs")
        return outputs[: self.output_count]

    def infer_from(self, inputs: Sequence[Value | None]) -> tuple[Type, ...]:
        try:
            return super().infer_from(inputs)
        except ShapeError:
            if self.may_not_run:
                raise UnknownRank from None
            raise

    def infer_unranked(self, *types: Type) -> tuple[Type, ...]:
        rule, gives = self.rule, self.dtypes or self.rule.gives
        inputs = types[rule.takes_context :]
        return unranked(gives, rule.signature, inputs, rule.arguments(self), self.output_count)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "rule"}
