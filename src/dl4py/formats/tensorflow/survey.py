"""Goes over a graph and the functions that it reaches, before anything is built."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from dl4py.errors import FormatError
from dl4py.formats.importing.importer import Importer
from dl4py.formats.tensorflow import dataflow
from dl4py.formats.tensorflow.functions import CALL, FUNCTIONAL, Functional
from dl4py.formats.tensorflow.nodes import ARGUMENT, Body, Node

WITHOUT_RESULT = ("NoOp", "PrintV2", "TensorArrayCloseV3")

_OWN = {  # the ops that the reader builds itself, with their attributes
    "Const": ("dtype", "value"),
    "Placeholder": ("dtype", "shape"),
    "PrintV2": ("output_stream", "end"),
    "Enter": ("frame_name", "is_constant", "parallel_iterations"),
}


class Survey:
    """Tells the importer what is refused, so that one error can list it all."""

    def __init__(self, importer: Importer, library: Mapping[str, Body]) -> None:
        self._importer, self._library = importer, library
        self._open: list[Body] = []
        self._done: set[Body] = set()
        self.refused: set[Node] = set()
        self.calls: dict[Node, tuple[Functional, list[Body]]] = {}
        self.checks: set[Node] = set()
        """The nodes that stand for an Assert, so that waiting for one of them matters."""

    def visit(self, body: Body) -> None:
        dataflow.normalize(body)
        self._open.append(body)
        for node in body.nodes.values():
            for problem in [*self._follow(node), *self._problems(node)]:
                self.refuse(node, problem)
        self._find_checks(body)
        self._done.add(self._open.pop())

    def refuse(self, node: Node, problem: str) -> None:
        name = f"{node.function}/{node.name}" if node.function else node.name
        self._importer.refuse(f"{node.op} {problem}".strip(), name)
        self.refused.add(node)

    def _functions(self, node: Node) -> list[Body]:
        if node.op in self._library:
            return [self._library[node.op]]
        names: list[str] = []
        for key in FUNCTIONAL.get(node.op, CALL).functions:
            value = node.attributes.get(key)
            given = value if key == "branches" and isinstance(value, tuple) and value else [value]
            names += [x if isinstance(x, str) else f"<{key}>" for x in given]
        if missing := [name for name in names if name not in self._library]:
            raise FormatError(f"node {node.name!r} takes {missing[0]!r}, which the library lacks")
        return [self._library[name] for name in names]

    def _follow(self, node: Node) -> Iterator[str]:
        """Visit the functions that a node takes."""
        if functions := self._functions(node):
            self.calls[node] = CALL if node.op in self._library else FUNCTIONAL[node.op], functions
        for function in functions:
            if function in self._open:
                yield "of a function that calls itself"
            elif function not in self._done:
                self.visit(function)

    def _problems(self, node: Node) -> list[str]:
        if node in self.calls:
            functional, _ = self.calls[node]
            known = (*functional.functions, *functional.hints)
        elif node.op in (*_OWN, *WITHOUT_RESULT, *dataflow.KINDS, ARGUMENT):
            known = _OWN.get(node.op, ())
        elif rule := self._importer.rules.by_type.get(node.op):
            return node.problems or rule.refusals(node.attributes)
        else:
            return [""]
        return node.problems or [
            f"with the attribute {x}" for x in node.attributes if x not in known
        ]

    def _find_checks(self, body: Body) -> None:
        """An Assert's outcome goes on by control dependencies, and through guards and calls."""
        followers: dict[str, list[Node]] = defaultdict(list)
        pending = []
        for node in body.nodes.values():
            passed = node.inputs if node.op in ("Identity", "Merge") else []
            for name in *node.after, *(x.node for x in passed):
                followers[name] += [node] * (node.op != "Const")
            called = self.calls[node][1] if node in self.calls else []
            if node.op == "Assert" or any(self.checks & {*x.nodes.values()} for x in called):
                pending.append(node)
        while pending:
            if (node := pending.pop()) not in self.checks:
                self.checks.add(node)
                pending += followers[node.name]
