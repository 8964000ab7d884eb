"""One step of an LSTM on one vector of units, forwards and backwards.

Gates come in the order input, forget, candidate, output. A state is h and c.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dl4py.kernels import activations
from dl4py.kernels.activations import Activation
from dl4py.kernels.language import Vec, choose, clamp, floats

Vecs: TypeAlias = Sequence[Vec]

ACTIVATIONS = activations.ACTIVATIONS | {
    "softsign": Activation(
        lambda x: x / (1 + abs(x)), lambda x, dy: dy / ((1 + abs(x)) * (1 + abs(x)))
    ),
    "hard_sigmoid": Activation(
        lambda x: clamp(0.2 * x + 0.5, 0, 1), lambda x, dy: choose(abs(x) > 2.5, 0, dy * 0.2)
    ),
}


class Cell(NamedTuple):
    """The names of its activations, and whether a masked step holds the state or zeroes it."""

    gate: str | None
    candidate: str | None
    output: str | None
    holds: bool


class StepGradients(NamedTuple):
    gates: Vecs
    """Before their activations."""
    state: Vecs
    """For h, only the part that does not pass through the recurrent weights."""
    peepholes: Vecs
    mask: Vec


class Step:
    def __init__(self, cell: Cell, mask: Vec | None, peepholes: Vecs, limit: Vec | None) -> None:
        self._gates = [ACTIVATIONS[x] for x in (cell.gate, cell.gate, cell.candidate, cell.gate)]
        self._output, self._peepholes, self._limit = ACTIVATIONS[cell.output], peepholes, limit
        self._is_held = mask.equals(0) if mask is not None and cell.holds else None
        self._factor = None if cell.holds else mask

    def forward(self, inputs: Vecs, state: Vecs) -> tuple[Vecs, Vecs]:
        """The next state, and of each gate what its gradient reads: its output or its input."""
        z, c = [*inputs], state[1]
        for n, peephole in enumerate(self._peepholes[:2]):
            z[n] += peephole * c
        i, f, g = (self._gates[n].forward(z[n]) for n in range(3))
        c = self._limited(f * c + i * g)
        if self._peepholes:
            z[3] += self._peepholes[2] * c
        o = self._gates[3].forward(z[3])
        after = [o * self._output.forward(c), c]
        if self._is_held is not None:
            after = [choose(self._is_held, *pair) for pair in zip(state, after, strict=True)]
        if self._factor is not None:
            after = [x * self._factor for x in after]
        gates = zip(self._gates, z, (i, f, g, o), strict=True)
        return after, [y if gate.reads_output else x for gate, x, y in gates]

    def backward(self, kept: Vecs, before: Vec, dh: Vec, dc: Vec) -> StepGradients:
        """From the gates that `forward` gave, the c that it took, and its results' gradients."""
        gates = zip(self._gates, kept, strict=True)
        i, f, g, o = (x if gate.reads_output else gate.forward(x) for gate, x in gates)
        c = self._limited(unlimited := f * before + i * g)
        shown, zero = self._output.forward(c), floats(0)
        held, for_mask = [zero, zero], dh * o * shown + dc * c
        if self._is_held is not None:
            held = [choose(self._is_held, d, zero) for d in (dh, dc)]
            dh, dc = (choose(self._is_held, zero, d) for d in (dh, dc))
        if self._factor is not None:
            dh, dc = dh * self._factor, dc * self._factor

        do = self._gates[3].backward(kept[3], dh * shown)
        dc += self._output.backward(shown if self._output.reads_output else c, dh * o)
        if self._peepholes:
            dc += do * self._peepholes[2]
        if self._limit is not None:
            dc = choose(abs(unlimited) > self._limit, zero, dc)
        di, df, dg = (
            self._gates[n].backward(kept[n], dc * x) for n, x in enumerate((g, before, i))
        )
        dc = dc * f + held[1]
        if self._peepholes:
            dc += di * self._peepholes[0] + df * self._peepholes[1]
        for_peepholes = [di * before, df * before, do * c] if self._peepholes else []
        return StepGradients([di, df, dg, do], [held[0], dc], for_peepholes, for_mask)

    def _limited(self, c: Vec) -> Vec:
        return c if self._limit is None else clamp(c, -self._limit, self._limit)
