"""One update of a model's variables from their gradients, in DL4J's order of operations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from dl4py.kernels.machine import beside_kernels
from dl4py.kernels.update import can_fuse
from dl4py.runtime import Gradients, Variables
from dl4py.train.normalization import GlobalClipper, GradientNormalization, Normalizer
from dl4py.train.rules import UpdateRule
from dl4py.train.schedules import Clock
from dl4py.train.update.block import Block, UpdaterState
from dl4py.train.update.flat import FlatUpdate
from dl4py.train.update.fused import FusedUpdate
from dl4py.train.updaters import NoOp

_KERAS_CLIPPING = {"clipnorm": "clip_l2_per_layer", "clipvalue": "clip_element_wise_absolute_value"}


class Step:
    """The work of an update, laid out once for the gradients and statistics that were `found`."""

    def __init__(
        self,
        variables: Variables,
        rules: Mapping[str, UpdateRule],
        max_grad_norm: float | None,
        found: Gradients,
        state: UpdaterState,
    ) -> None:
        self._variables, self._state = variables, state
        self._layout = self._layout_of(found)
        self._weights = variables.several([*found.gradients, *found.updates])
        alike = {x: replace(rules[x], layer=None, pretrain_only=False) for x in found.gradients}
        self._blocks = _blocks(alike, variables, state)
        self._after_penalties = [*_keras_clippers(self._blocks, rules, variables.device)]

        layers = dict.fromkeys(filter(None, (rules[name].layer for name in found.gradients)))
        self._constraints = [entry for layer in layers for entry in layer.constraints]
        moving = {*found.gradients, *found.updates}
        groups: dict[GradientNormalization, list[list[str]]] = defaultdict(list)
        for layer in layers:
            if layer.normalization.mode != "none":
                groups[layer.normalization].append([n for n in layer.variables if n in moving])
        self._before_penalties: list[Normalizer | GlobalClipper] = [
            Normalizer(kind, group, variables.device) for kind, group in groups.items()
        ]
        if max_grad_norm and self._blocks:  # with PyTorch's epsilon
            self._before_penalties.append(GlobalClipper((*self._blocks,), max_grad_norm, 1e-6))

        # To DL4J the change of a running statistic is one more gradient of its layer.
        normalized = {name for group in groups.values() for layer in group for name in layer}
        self._changes = [name for name in found.updates if name in normalized]
        self._statistics = {x: variables[x] for x in found.updates if x not in normalized}
        self._blocks += _blocks(dict.fromkeys(self._changes, UpdateRule(NoOp())), variables, {})

    def suits(self, found: Gradients, state: UpdaterState) -> bool:
        return state is self._state and self._layout_of(found) == self._layout

    def take(self, found: Gradients, clock: Clock) -> bool:
        """Or change nothing, if a gradient, a statistic or the update is not finite."""
        update = self._fastest
        update.begin(self._given(found), clock)
        self._prepare(update)
        if is_taken := update.commit():
            self._constrain()
        return is_taken

    def take_if(self, condition: Tensor, found: Gradients, clock: Clock) -> Tensor:
        update = self._flat
        for vector in update.gather(self._given(found), clock):
            condition = condition & vector.isfinite().all()
        self._prepare(update)
        constrained = self._variables.several(dict.fromkeys(name for name, _ in self._constraints))
        guarded = [*(part for block in self._blocks for part in block.state), *constrained]
        earlier = [x.clone() for x in guarded]
        condition = update.commit_if(condition)
        self._constrain()
        for x, before in zip(guarded, earlier, strict=True):
            torch.where(condition, x, before, out=x)
        return condition

    def _given(self, found: Gradients) -> dict[str, Tensor]:
        given = found.gradients | found.updates
        for name in self._changes:
            given[name] = self._variables[name] - given[name]
        return given

    def _prepare(self, update: FlatUpdate | FusedUpdate) -> None:
        """Everything that comes before the updater."""
        for clipper in self._before_penalties:
            clipper.apply(update)
        update.add_penalties()
        for clipper in self._after_penalties:
            clipper.apply(update)

    def _constrain(self) -> None:
        for name, constraint in self._constraints:
            beside_kernels(constraint.apply, self._variables[name])

    def _layout_of(self, found: Gradients) -> object:
        return tuple(found.gradients), tuple(found.updates), self._variables.replacements

    @cached_property
    def _fastest(self) -> FlatUpdate | FusedUpdate:
        if not can_fuse(self._weights):
            return self._flat
        is_clipped = bool(self._before_penalties or self._after_penalties)
        return FusedUpdate(self._blocks, self._statistics, is_clipped)

    @cached_property
    def _flat(self) -> FlatUpdate:
        return FlatUpdate(self._blocks, self._statistics)


def _blocks(
    rules: Mapping[str, UpdateRule], variables: Variables, state: UpdaterState
) -> list[Block]:
    members: dict[tuple[UpdateRule, torch.dtype], list[str]] = defaultdict(list)
    for name, rule in rules.items():
        members[rule, variables[name].dtype].append(name)
    return [Block(rule, names, variables, state) for (rule, _), names in members.items()]


def _keras_clippers(
    blocks: Sequence[Block], rules: Mapping[str, UpdateRule], device: torch.device
) -> Iterator[Normalizer | GlobalClipper]:
    together: dict[float, list[Block]] = defaultdict(list)
    for block in blocks:
        if most := getattr(block.updater, "global_clipnorm", None):
            together[most].append(block)
    for most, members in together.items():
        yield GlobalClipper((*members,), most)
    for block in blocks:
        for setting, mode in _KERAS_CLIPPING.items():
            if most := getattr(block.updater, setting, None):
                groups = _as_in_keras(block.names, rules)
                yield Normalizer(GradientNormalization(mode, most), groups, device)


def _as_in_keras(names: Iterable[str], rules: Mapping[str, UpdateRule]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[rules[name].clipped_with or name].append(name)
    return [*groups.values()]
