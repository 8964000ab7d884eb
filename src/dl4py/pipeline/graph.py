"""A model's preprocessor as core ops, for files that take raw input and give the labels' units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from dl4py import ops
from dl4py.data.images import ImagePreprocessor
from dl4py.data.normalizers import FittedNormalizer, Normalizer
from dl4py.data.scaling import SMALLEST_SPREAD, Scaling
from dl4py.errors import (
    ConfigurationError,
    DataError,
    ShapeError,
    UnsupportedError,
    located,
    option,
)
from dl4py.graph import Type, Value
from dl4py.graph.types import product
from dl4py.pipeline.codec import is_data
from dl4py.pipeline.images import UnknownPixels, image_preprocessor, implied_color
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.resizing import resized

_COARSEST = 0.01
"""Of a raw feature's spread: the widest gap between its float32 values that is accepted."""


def raw_name(name: str) -> str:
    """A program that still feeds scaled values by the old name fails, and scales nothing twice."""
    return f"raw_{name}"


@dataclass(frozen=True)
class Preprocessing:
    """What goes before a model's inputs and after its outputs. One that is absent is left alone."""

    inputs: Mapping[str, ImagePreprocessor | Scaling]
    outputs: Mapping[str, Scaling]
    columns: int | None = None
    """Of the table that feeds the only input."""
    masks: Mapping[str, str] = field(default_factory=dict)
    """By input: the placeholder that a graph has declared as its mask."""

    @staticmethod
    def of(
        model: ModelInterface, wanted: bool | None = None, *, for_java: bool = False
    ) -> Preprocessing:
        """`wanted` is `save`'s `preprocessing`: None takes whatever the model has stored."""
        preprocessor = model.preprocessor
        if wanted and preprocessor is None:
            preprocessor = _implied(model)
        elif for_java and wanted is None and preprocessor is None and swaps_java_colors(model):
            preprocessor = _implied_images(model, for_java)
        if wanted is False or preprocessor is None:
            return Preprocessing({}, {})
        if not is_data(preprocessor):
            raise UnsupportedError(
                f"the preprocessor {preprocessor!r} is code, which no file can hold. Use one from "
                f"dl4py.data, or pass {option('preprocessing', False)} for a file that takes what "
                "it returns"
            )
        masks = model._declared_masks()
        names = [name for name in model._feature_inputs() if name not in masks.values()]
        if isinstance(preprocessor, ImagePreprocessor):
            images = [name for name in names if len(model._graph[name].type.dims or ()) == 4]
            return Preprocessing(dict.fromkeys(images or names, preprocessor), {})
        assert isinstance(preprocessor, Normalizer)
        how = _implied_images(model, for_java)
        quantities = [x for x in model._prediction_outputs() if model._label_scaler(x)]
        return Preprocessing(
            dict.fromkeys(names, how) if how else _scalings(preprocessor, names, of_labels=False),
            _scalings(preprocessor, quantities, of_labels=True),
            len(model.feature_names or ()) or None,
            masks,
        )

    def raw_type(self, name: str, type: Type) -> Type:
        """What `features` takes for an input of the model that has this `type`."""
        step = self.inputs[name]
        if isinstance(step, ImagePreprocessor):
            channels = "channels" if step.color == "L" else 3
            return Type("uint8", (type.shape[0], "raw_height", "raw_width", channels))
        size = product(type.shape[1:]) if type.dims else None
        is_table = _is_for_rows(step, type) or (self.columns and size == self.columns)
        return Type("float32", (type.shape[0], size) if is_table and type.rank > 2 else type.dims)

    def features(
        self,
        name: str,
        raw: Value,
        type: Type,
        mask: Value | None = None,
        *,
        of_labels: bool = False,
    ) -> Value:
        """The model's input of this `type`, from a value of its `raw_type`."""
        step = self.inputs[name]
        with located(f"input {name!r}"):
            if isinstance(step, ImagePreprocessor):
                return scaled_pixels(step, resized(step, raw, may_reorder=True), type)
            _check_takes_floats(type)
            if not of_labels:
                _check_resolution(step)
            x = ops.cast(raw, _arithmetic_dtype(type.dtype))
            x = x if _is_for_rows(step, type) else _reshaped(x, type)
            axis = step.axis(x.shape)
            x = (x - _along(axis, step.offset, x)) / _along(axis, step.spread, x)
            if (step.low, step.high) != (0, 1):
                x = x * float(step.high - step.low) + float(step.low)
            if mask and x.rank == 3 and step.zeroes_masked:
                x = ops.where(ops.equal(ops.unsqueeze(mask, axis), 0), 0, x)
            return ops.cast(_reshaped(x, type), type.dtype)

    def labels(self, name: str, y: Value) -> Value:
        """The model's output, in the labels' units."""
        step, y = self.outputs[name], ops.cast(y, _arithmetic_dtype(y.dtype))
        if (step.low, step.high) != (0, 1):
            y = (y - float(step.low)) / float(step.high - step.low)
        with located(f"output {name!r}"):
            axis = step.axis(y.shape)
            return y * _along(axis, step.spread, y) + _along(axis, step.offset, y)


def scaled_pixels(preprocessor: ImagePreprocessor, pixels: Value, type: Type) -> Value:
    """The model's input of this `type`, from NCHW floats in 0…255 of its size and channel order."""
    x = pixels
    if (preprocessor.scale, {*preprocessor.mean}, {*preprocessor.std}) != (1, {0}, {1}):
        _check_takes_floats(type)
        x = x * preprocessor.scale
        x = (x - _along(1, preprocessor.mean, x)) / _along(1, preprocessor.std, x)
    x = _reshaped(ops.move_axis(x, 1, -1) if preprocessor.format == "NHWC" else x, type)
    if not type.admits(x.type.dims):
        raise ShapeError(f"the preprocessor gives {x.type}, but the model takes {type}")
    return ops.cast(x, type.dtype)


def _implied(model: ModelInterface) -> ImagePreprocessor:
    """By a model that scales pixels in its own first layers."""
    try:
        return image_preprocessor(model)
    except DataError as error:
        advice = f", and {error} to convert" if isinstance(error, UnknownPixels) else ""
        raise ConfigurationError(
            f"{option('preprocessing', True)}, but the model's preprocessor is None{advice}"
        ) from None


def _implied_images(model: ModelInterface, for_java: bool) -> ImagePreprocessor | None:
    """What a normaliser for pixels stands for. Without a size, the file is left to take arrays."""
    if not (color := implied_color(model)):
        return None
    if for_java and color == "RGB" and isinstance(model.preprocessor, FittedNormalizer):
        return None  # Java feeds floats either way, so other arrays would be reordered unseen
    try:
        return image_preprocessor(model)
    except UnknownPixels as error:
        if color == "BGR" and not for_java:  # its callers have RGB
            raise UnknownPixels(
                f"{error} to convert, or {option('preprocessing', False)} for a file that takes "
                "scaled BGR arrays"
            ) from None
    return None


def swaps_java_colors(model: ModelInterface) -> bool:
    """Whether a model without an ImagePreprocessor is known to want RGB, where Java has BGR."""
    is_imported = model._images.loader in ("keras", "pillow")
    if not (model.preprocessor or is_imported) or implied_color(model) != "RGB":
        return False
    return model._graph[model._feature_inputs()[0]].type.is_float


def _scalings(normalizer: Normalizer, names: Sequence[str], of_labels: bool) -> dict[str, Scaling]:
    return {name: x for name in names if (x := normalizer._scaling(name, of_labels))}


def _arithmetic_dtype(dtype: str) -> str:
    """Raw units may lie beyond the range of a 16-bit float."""
    return "float64" if dtype == "float64" else "float32"


def _check_resolution(scaling: Scaling) -> None:
    """Raw input is float32, which cannot tell apart such values as the seconds of a Unix time."""
    offset, spread = map(np.ravel, np.broadcast_arrays(scaling.offset, scaling.spread))
    is_constant = (spread == 1) | (spread <= SMALLEST_SPREAD)
    steps = np.spacing(np.abs(offset).astype("float32"))
    for at in np.flatnonzero((steps > _COARSEST * spread) & ~is_constant):
        raise UnsupportedError(
            f"feature {at} varies by {spread[at]:.3g} around {offset[at]:.6g}, where raw float32 "
            f"values lie {steps[at]:.3g} apart. Subtract a constant from that column, or save with "
            f"{option('preprocessing', False)} and scale it yourself"
        )


def _check_takes_floats(type: Type) -> None:
    if not type.is_float:
        raise UnsupportedError(f"the preprocessor gives floats, but the model takes {type.dtype}")


def _is_for_rows(scaling: Scaling, type: Type) -> bool:
    """Whether it has a statistic for each column of rows that are folded afterwards."""
    if len(dims := type.dims or ()) < 3:
        return False
    return product(dims[1:]) == np.size(scaling.offset) != dims[scaling.axis(dims)]


def _reshaped(x: Value, type: Type) -> Value:
    """Each example in the shape of `type`, where that has as many values on other axes."""
    if type.dims is None or x.rank == type.rank:
        return x
    size = product(example := type.shape[1:])
    fits = isinstance(size, int) and size == product(x.shape[1:])
    return ops.reshape(x, [ops.size(x, 0), *example]) if fits else x  # type: ignore[list-item]


def _along(axis: int, statistic: ArrayLike, x: Value) -> np.ndarray:
    values = np.ravel(statistic).astype(x.dtype)
    if values.size == 1:
        return values.reshape(())
    if x.rank < 2 or (isinstance(x.shape[axis], int) and x.shape[axis] != values.size):
        raise ShapeError(f"the preprocessor is for {values.size} features, found {x.type}")
    return values.reshape(-1, *[1] * (x.rank - 1 - x.type.axis(axis)))
