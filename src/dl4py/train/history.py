"""The record of one call to `fit`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class History:
    """The scores of one call of `fit`."""

    scores: list[float] = field(default_factory=list)
    """One for each iteration, from before its update."""
    epoch_scores: list[float] = field(default_factory=list)
    """The mean of `scores` in each epoch."""
    validation_scores: list[float] = field(default_factory=list)
    """One after each epoch, if there was validation data."""
    validation_accuracies: list[float] = field(default_factory=list)
    """One after each epoch, if there was validation data and the model classifies."""

    def plot(self) -> "Figure":
        """The training curve. Show it in a notebook, or call `savefig` on it."""
        from dl4py.display.charts import BLUE, ORANGE, panels

        figure, axes = panels(2 if self.validation_accuracies else 1, (4.8, 3.6))
        per_iteration = max(len(self.epoch_scores), 1) / max(len(self.scores), 1)
        times = np.arange(len(self.scores)) * per_iteration
        is_smoothed = (window := len(self.scores) // 30) > 1
        if is_smoothed:
            axes[0].plot(times, self.scores, color=BLUE, alpha=0.22, lw=0.8)
        mean = np.full(window, 1 / window) if is_smoothed else [1]
        curve = [np.convolve(x, mean, "valid") if len(x) else x for x in (times, self.scores)]
        axes[0].plot(*curve, color=BLUE, label="training")
        epochs = range(1, len(self.validation_scores) + 1)
        held_out: Any = {"color": ORANGE, "marker": "o" if len(epochs) <= 40 else "", "ms": 4}
        if self.validation_scores:
            axes[0].plot(epochs, self.validation_scores, label="held out", **held_out)
        axes[0].set(title="Score", xlabel="epoch")
        axes[0].legend(frameon=False)
        if self.validation_accuracies:
            axes[1].plot(epochs, self.validation_accuracies, **held_out)
            axes[1].set(title="Held-out accuracy", xlabel="epoch", ylim=(0, 1.02))
            axes[1].set_xlim(axes[0].get_xlim())
            axes[1].yaxis.set_major_formatter("{x:.0%}")
        for panel in axes:
            panel.xaxis.get_major_locator().set_params(integer=True)
        return figure
