"""A model's variables, its update rules and its training state, as one."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dl4py.runtime import Gradients, Variables
from dl4py.train.penalty import Penalty
from dl4py.train.rules import UpdateRule
from dl4py.train.schedules import Clock
from dl4py.train.state import TrainingState
from dl4py.train.update import Step


class Trainer:
    """Applies a model's update rules to its variables, and advances its training state."""

    def __init__(
        self,
        variables: Variables,
        rules: Mapping[str, UpdateRule],
        seed: int,
        *,
        pretraining: bool = False,
    ) -> None:
        self.variables, self._pretraining = variables, pretraining
        self.state = TrainingState(seed)
        self.set_rules(rules)

    def set_rules(
        self, rules: Mapping[str, UpdateRule], max_grad_norm: float | None = None
    ) -> None:
        """Change settings, such as a learning rate. Every variable keeps its own state."""
        self.rules, self.max_grad_norm = dict(rules), max_grad_norm
        self._step: Step | None = None
        self._penalty: Penalty | None = None
        self._penalized = {
            name: rule.regularization
            for name, rule in rules.items()
            if rule.regularization and (self._pretraining or not rule.pretrain_only)
        }
        self.is_flow_checked = False
        """Whether a gradient is known to reach each variable that these rules train."""

    def penalty(self) -> Tensor | float:
        penalty = self._penalty
        if not penalty or penalty.replacements != self.variables.replacements:
            penalty = self._penalty = Penalty(self.variables, self._penalized)
        return penalty(self.state.clock)

    def score(self, found: Gradients) -> Tensor:
        return found.loss + self.penalty() if self._penalized else found.loss

    def apply(self, found: Gradients) -> bool:
        """Take one step, or none if a gradient or a new value is not finite.

        Variables without a gradient stay.
        """
        if not self._step_for(found).take(found, self.state.clock):
            return False
        self._tick()
        return True

    def apply_if(self, condition: Tensor, found: Gradients) -> Tensor:
        """As `apply`, but the device decides, so nothing waits for it. The clock moves anyway."""
        condition = self._step_for(found).take_if(condition, found, self.state.clock)
        self._tick()
        return condition

    def _step_for(self, found: Gradients) -> Step:
        step, state = self._step, self.state.updater  # only one step's blocks can own that
        if not (step and step.suits(found, state)):
            step = self._step = Step(self.variables, self.rules, self.max_grad_norm, found, state)
        return step

    def _tick(self) -> None:
        iteration, epoch = self.state.clock
        self.state.clock = Clock(iteration + 1, epoch)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_step": None, "_penalty": None}
