"""What made a node, in the user's terms."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["unknown", "layer", "loss", "node", "variable", "call"]
"""A layer, its loss, a node of a file, a named result of `sd.*`, or a call that is under way."""


@dataclass(frozen=True, slots=True)
class Origin:
    """All the nodes that one layer or one node of a file adds have equal origins."""

    kind: Kind = "unknown"
    name: str = ""
    op: str = ""
    """The layer's class, or the op's type."""
    scope: str = ""
    """The layer or module that it belongs to, such as "encoder.layer.3.attention"."""
    line: str = ""
    """Of the user's program."""

    def __bool__(self) -> bool:
        return self.kind != "unknown"

    def __str__(self) -> str:
        match self.kind:
            case "layer" | "node":
                return f"{self.kind} {self.name!r}" + (f" ({self.op})" if self.op else "")
            case "loss":
                return f"the loss of layer {self.name!r}"
            case "variable":
                return f"variable {self.name!r} ({self.op or 'made'} at {self.line})"
            case "call":
                return f"{self.name} at {self.line}"
        return ""
