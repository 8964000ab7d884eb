"""Builds a SameDiff from another framework's nodes, and collects all that it must refuse."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dl4py.errors import Dl4pyError, FormatError, UnsupportedError
from dl4py.formats.importing.rules import MISFIT, Imported, rules_of
from dl4py.formats.importing.sharing import Merging
from dl4py.formats.importing.weights import find_weights
from dl4py.graph import Graph, Origin, Value
from dl4py.ops import identity
from dl4py.samediff import SameDiff
from dl4py.samediff.batch_norm import Statistic, store_statistics

_UNNAMED = "~"


class Refused:
    """Stands for the outputs of a node that was refused, and of all that depends on one."""


REFUSED = Refused()


class Importer:
    def __init__(self, framework: str, device: str) -> None:
        self.framework, self.rules = framework, rules_of(framework)
        self._sd = SameDiff(device=device)
        self._refusals: dict[str, dict[str, None]] = defaultdict(dict)
        self.statistics: list[Statistic] = []
        """Of the batch norms that the file has in training mode."""

    @property
    def graph(self) -> Graph:
        """Where nodes go now: the model's graph, or the body of a loop or a branch."""
        return self._sd._graph.active

    @contextmanager
    def at(self, node_name: str, op_type: str, scope: str = "") -> Iterator[None]:
        """Blame errors on this node, and keep automatic names apart from the file's.

        Without a `scope` of its own, it has that of the node that it is a part of.
        """
        origin = Origin("node", node_name, op_type, scope or self.graph.origin.scope)
        with self.graph.scope(_UNNAMED, origin):
            yield

    def refuse(self, what: str, node_name: str) -> Refused:
        self._refusals[what][node_name] = None  # once, though a loop's body may be read again
        return REFUSED

    def node(
        self,
        name: str,
        op_type: str,
        inputs: Sequence[Value | Refused | None],
        attributes: Mapping[str, Any],
        **known: Any,
    ) -> Sequence[Value] | Refused:
        """Add a node by its rule. `known` holds further fields of Imported."""
        if not (rule := self.rules.by_type.get(op_type)):
            return self.refuse(op_type, name)
        refusals = [self.refuse(f"{op_type} {what}", name) for what in rule.refusals(attributes)]
        values = [x for x in inputs if not isinstance(x, Refused)]
        if refusals or len(values) < len(inputs):
            return REFUSED
        with self.at(name, op_type):
            if rule.takes_context:
                values.insert(0, state := self.graph.random_state())
                known["stream"] = state.graph.unique_name("stream")
            op = Imported(self.framework, op_type, tuple(attributes.items()), **known)
            rule.check_call(op, values)
            try:
                return self.graph.apply(op, *values)
            except UnsupportedError as error:
                return self.refuse(f"{op_type} {error}", name)
            except Dl4pyError:
                raise
            except (ArithmeticError, IndexError, TypeError, ValueError) as error:
                raise FormatError(f"{MISFIT}: {error}") from error

    def named(self, value: Value, name: str) -> Value:
        """`value` under the file's name: itself, unless it has one already."""
        is_new = value.graph is self.graph and value.name.startswith(_UNNAMED)
        with self.graph.scope(_UNNAMED, value.producer.origin):
            return self.graph.rename(value if is_new else identity(value), name)

    def store_statistics(self) -> None:
        """Once every node that reads one is there."""
        store_statistics(self._sd, self.statistics)

    def finish(self, outputs: Sequence[str], merging: Merging = "nothing") -> SameDiff:
        """The model, or one error that lists everything unsupported."""
        if self._refusals:
            found = self._refusals.items()
            lines = (f"\n  {x} ({len(y)}×, as in {next(iter(y))!r})" for x, y in found)
            raise UnsupportedError(
                f"these {self.rules.title} ops are not supported:{''.join(lines)}\n"
                "dl4py.register_import_rule adds a rule for an op"
            )
        graph = self._sd._graph
        self._sd.set_outputs(*outputs)
        for value, traits in find_weights(graph, [graph[x] for x in outputs], merging).items():
            self._sd._set_trainable(value, True, **traits)
        return self._sd
