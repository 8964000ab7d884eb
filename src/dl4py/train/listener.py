"""The calls that the training loop makes to whoever watches it."""

from typing import Any

from dl4py.train.history import History


class TrainingListener:
    """Override what you need. `model.iteration_count` and `model.epoch_count` are up to date.

    At each call the model is at a whole step, so it may be saved. `model.stop_training()` ends
    the fit.
    """

    _hears_last = False

    def on_fit_start(self, model: Any) -> None:
        pass

    def on_epoch_start(self, model: Any) -> None:
        """Also before the rest of an epoch that was broken off."""

    def iteration_done(self, model: Any, score: float) -> None:
        """After an update. `score` is that batch's from before it."""

    def on_epoch_end(self, model: Any, history: History) -> None:
        """After an epoch and its validation."""

    def on_fit_end(self, model: Any, history: History) -> None:
        """Before `fit` returns. Not if it raises."""

    def on_interrupt(self, model: Any) -> None:
        """After Ctrl-C, before `fit` raises KeyboardInterrupt."""
