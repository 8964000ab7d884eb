"""Where in its epoch an unfinished run stands. It is saved with the model."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from torch import Tensor

from dl4py.errors import FormatError
from dl4py.tensors import to_numpy, to_tensor


@dataclass
class Position:
    cut: tuple[int, ...] = ()
    """Tells whether later data is cut into the same batches."""
    batches: int = 0
    """How many of this epoch's are done."""
    examples: int = 0
    iterations: int = 0
    score_sum: float = 0.0
    carried: dict[str, Tensor] = field(default_factory=dict)
    """What the next piece of a batch starts from, if truncated BPTT is in the middle of one."""
    processes: int = 1
    best: tuple[int, float] | None = None
    """The epoch that early stopping would go back to, and its score."""

    def advance(self, score: float, carried: dict[str, Tensor], sizes: Sequence[int]) -> None:
        """By one update, which is made of batches of these sizes."""
        self.iterations += 1
        self.score_sum += score
        self.carried = carried
        if not carried:
            self.batches += len(sizes)
            self.examples += sum(sizes)

    def rewind(self) -> None:
        """To the start of an epoch."""
        self.batches = self.examples = self.iterations = 0
        self.score_sum, self.carried = 0.0, {}

    def to_json(self) -> dict[str, Any] | None:
        if not (self.iterations or self.best):
            return None
        return vars(self) | {"carried": {name: _packed(x) for name, x in self.carried.items()}}

    @classmethod
    def from_json(cls, json: dict[str, Any] | None) -> Self:
        if json is None:
            return cls()
        counts = {key: json[key] for key in ("batches", "examples", "iterations", "processes")}
        if not all(isinstance(count, int) and 0 <= count < 2**63 for count in counts.values()):
            raise FormatError(f"expected counts for the place in the epoch, found {counts}")
        best = json["best"] and (int(json["best"][0]), float(json["best"][1]))
        return cls(
            cut=tuple(map(int, json["cut"])),
            score_sum=float(json["score_sum"]),
            carried={name: _unpacked(**x) for name, x in json["carried"].items()},
            best=best or None,
            **counts,
        )


def _packed(x: Tensor) -> dict[str, Any]:
    """As doubles, which hold every narrower float exactly."""
    data = base64.b64encode(to_numpy(x.double()).tobytes()).decode()
    return {"shape": list(x.shape), "data": data}


def _unpacked(shape: list[int], data: str) -> Tensor:
    return to_tensor(np.frombuffer(base64.b64decode(data)).reshape(shape), "float64")
