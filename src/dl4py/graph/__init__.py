"""The one graph: typed values, the nodes that make them, and subgraphs. Internal."""

from dl4py.graph.core import (
    Constant,
    Default,
    Graph,
    Node,
    Op,
    Operand,
    Placeholder,
    RandomState,
    Value,
    Variable,
)
from dl4py.graph.function import Function, trace
from dl4py.graph.macro import Macro, known, known_shape, known_size
from dl4py.graph.origin import Origin
from dl4py.graph.traits import Trait
from dl4py.graph.types import Dim, Shape, Type, UnknownRank
from dl4py.graph.usage import Role

__all__ = [
    "Constant",
    "Default",
    "Dim",
    "Function",
    "Graph",
    "Macro",
    "Node",
    "Op",
    "Operand",
    "Origin",
    "Placeholder",
    "RandomState",
    "Role",
    "Shape",
    "Trait",
    "Type",
    "UnknownRank",
    "Value",
    "Variable",
    "known",
    "known_shape",
    "known_size",
    "trace",
]
