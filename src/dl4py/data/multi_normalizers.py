"""Normalisers for several inputs or outputs. Those go by name here, and by position in DL4J."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TypeAlias

from dl4py.data.normalizers import (
    FixedNormalizer,
    ImagePreProcessingScaler,
    Normalizer,
    NormalizerMinMaxScaler,
    NormalizerStandardize,
    Summaries,
)
from dl4py.data.scaling import Scaling
from dl4py.errors import ConfigurationError, DataError, unknown_name

Part: TypeAlias = NormalizerStandardize | NormalizerMinMaxScaler
"""The normaliser of one array. An output's has the statistics of its labels as `mean` or `min`."""


@dataclass(eq=False, kw_only=True)
class MultiNormalizer(Normalizer):
    inputs: dict[str, Part] = field(default_factory=dict)
    outputs: dict[str, Part] = field(default_factory=dict)

    def _new_part(self, name: str, of_labels: bool) -> Part | None:
        raise NotImplementedError

    def _learn(self, features: Summaries, labels: Summaries) -> None:
        self.inputs, self.outputs = self._parts(features, False), self._parts(labels, True)

    def _parts(self, summaries: Summaries, of_labels: bool) -> dict[str, Part]:
        parts = {}
        for name, summary in summaries.items():
            if name is None:
                raise DataError(f"a {type(self).__name__} is fitted to dicts of arrays by name")
            if part := self._new_part(name, of_labels):
                parts[name] = part
                part._learn({name: summary}, {})
        return parts

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling | None:
        if not (parts := self.outputs if of_labels else self.inputs):
            raise ConfigurationError("the normaliser has no statistics yet. Call its fit first")
        if (name := _named(name, parts)) not in parts:
            raise unknown_name("output" if of_labels else "input", name, parts)
        return parts[name]._scaling(None, False)

    def _part(self, name: str | None, of_labels: bool) -> tuple[Part, bool] | None:
        parts = self.outputs if of_labels else self.inputs
        part = parts and parts.get(_named(name, parts))
        return (part, False) if part else None


def _named(name: str | None, known: Collection[str]) -> str:
    if name is None and len(known) != 1:
        raise DataError(f"the normaliser takes the arrays {list(known)}. Pass a dict by name")
    return next(iter(known)) if name is None else name


@dataclass(eq=False, kw_only=True)
class MultiNormalizerStandardize(MultiNormalizer):
    """A NormalizerStandardize for each input, and with `fit_label` for each output."""

    fit_label: bool = False
    format: str | None = None

    def __post_init__(self) -> None:
        self._new_part("", False)  # checks the format

    def _new_part(self, name: str, of_labels: bool) -> Part:
        return NormalizerStandardize(format=self.format)


@dataclass(eq=False)
class MultiNormalizerMinMaxScaler(MultiNormalizer):
    """A NormalizerMinMaxScaler for each input, and with `fit_label` for each output."""

    min_range: float = 0.0
    max_range: float = 1.0
    _: KW_ONLY
    fit_label: bool = False
    format: str | None = None

    def __post_init__(self) -> None:
        self._new_part("", False)  # checks the range and the format

    def _new_part(self, name: str, of_labels: bool) -> Part:
        return NormalizerMinMaxScaler(self.min_range, self.max_range, format=self.format)


@dataclass(eq=False, kw_only=True)
class MultiNormalizerHybrid(MultiNormalizer):
    """Scales the named `inputs` and `outputs` each in its own way.

    The others go as `all_inputs` or `all_outputs` says, or else stay as they are.
    """

    all_inputs: Part | None = None
    all_outputs: Part | None = None

    def __post_init__(self) -> None:
        named = *self.inputs.values(), *self.outputs.values()
        for part in *named, self.all_inputs, self.all_outputs:
            if not isinstance(part, Part | None):
                raise ConfigurationError(
                    f"expected a NormalizerStandardize or NormalizerMinMaxScaler, found {part!r}"
                )
        self.fit_label = bool(self.outputs or self.all_outputs)

    def _learn(self, features: Summaries, labels: Summaries) -> None:
        for kind, parts, found in (
            ("input", self.inputs, features),
            ("output", self.outputs, labels),
        ):
            for name in parts:
                if name not in found and None not in found:
                    raise unknown_name(kind, name, map(str, found))
        super()._learn(features, labels)

    def _new_part(self, name: str, of_labels: bool) -> Part | None:
        part = self._chosen(name, of_labels)
        return part and replace(part)

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling | None:
        part = self._chosen(_named(name, self.outputs if of_labels else self.inputs), of_labels)
        return part._scaling(None, False) if part else None

    def _chosen(self, name: str, of_labels: bool) -> Part | None:
        if of_labels:
            return self.outputs.get(name, self.all_outputs)
        return self.inputs.get(name, self.all_inputs)


@dataclass
class ImageMultiPreProcessingScaler(FixedNormalizer):
    """An ImagePreProcessingScaler for the named inputs. The others stay as they are."""

    inputs: Sequence[str]
    min_range: float = 0.0
    max_range: float = 1.0
    _: KW_ONLY
    max_pixel_val: float = 255.0

    def __post_init__(self) -> None:
        if isinstance(self.inputs, str) or not self.inputs:
            raise ConfigurationError(f"expected a list of input names, found {self.inputs!r}")
        self.inputs = tuple(self.inputs)
        self._scaling(self.inputs[0], False)  # checks the range

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling | None:
        if _named(name, self.inputs) not in self.inputs:
            return None
        scaler = ImagePreProcessingScaler(
            self.min_range, self.max_range, max_pixel_val=self.max_pixel_val
        )
        return scaler._scaling(name, of_labels)
