"""`predict`: raw input goes through the preprocessor and the model, batch by batch."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dl4py.data import DataSet, ImagePreprocessor, Table
from dl4py.data.arrays import Array
from dl4py.data.class_names import check_label_columns
from dl4py.data.columns import only_array
from dl4py.data.dataset import check_batch_size
from dl4py.data.inference import rows_per_batch
from dl4py.data.tables import Columns
from dl4py.errors import DataError, UnsupportedError, located
from dl4py.pipeline.answers import Answers, Classes, ExampleIds
from dl4py.pipeline.features import ReadOptions
from dl4py.pipeline.images import image_preprocessor
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.raw import RawReader
from dl4py.pipeline.scaling import in_label_units
from dl4py.pipeline.sequences import answers_channels_last, check_layout, unpadded_batches


class Result(NamedTuple):
    """Of one chunk."""

    values: dict[str, Array]
    origin: ExampleIds
    mask: Array | None


class Predictor(ModelInterface):
    @abstractmethod
    def output(self, x: Any, outputs: Sequence[str], *, batch_size: int | None = None) -> Any: ...

    def predict(
        self,
        raw: Any,
        *,
        batch_size: int | None = None,
        pixels: str | None = None,
        size: tuple[int, int] | None = None,
        sequence: str | int | None = None,
        label: Columns = None,
        ignore: Columns = None,
        header: bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Answers:
        """Class names and probabilities, or values in the labels' units, from raw input.

        That is a path or several (images, folders of them, CSV, .npy and .npz files), Pillow images
        or arrays of pixels, a frame or a table, arrays in raw units, or a dict of those by input.

        `pixels` and `size` say how to read images, where the model does not know. The column
        `sequence` says which rows form a sequence. A model without `feature_names` takes all
        columns but `label` and `ignore`. The other options are those of `read_csv`.
        """
        options = ReadOptions(
            label=label,
            ignore=ignore,
            pixels=pixels,
            size=size,
            sequence=sequence,
            header=header,
            delimiter=delimiter,
            decimal=decimal,
            encoding=encoding,
        )
        return answers(self, [*results(self, raw, options, batch_size)])

    def image_preprocessor(
        self, *, pixels: str | None = None, size: tuple[int, int] | None = None
    ) -> ImagePreprocessor:
        """How `predict` reads images with these options. An ImageFolder takes it."""
        return image_preprocessor(self, pixels, size)

    def _as_input(self, data: Any) -> Any:
        check_layout(self, data)
        check_label_columns(_label_columns(data), self.class_names)
        return super()._as_input(data)

    def _adopt_label_names(self, training: object) -> None:
        if self.class_names or not (names := _label_columns(training)):
            return
        if self._class_count() == len(names):
            output = self._prediction_outputs()[0]
            spec, self.class_names = self._output_spec(output), names
            if not spec.activation or spec != self._output_spec(output):
                self.class_names = None  # they would make an output of unknown kind a classifier's


def _label_columns(data: object) -> list[str]:
    """Their names, if a table has several and a header."""
    if not isinstance(data, Table) or not isinstance(data.labels, np.ndarray):
        return []
    return data.label_names if data.label_names[1:] and data._named_axis else []


def results(
    model: Predictor, raw: Any, options: ReadOptions, batch_size: int | None = None
) -> Iterator[Result]:
    """Only a few chunks of the input are in memory at a time."""
    if batch_size is not None:
        check_batch_size(batch_size)
    run = _Runner(model, batch_size)
    for data, origin in RawReader(model, options, run.batch_size).chunks(raw):
        with located(origin.file or ("" if isinstance(key := origin.keys[0], int) else key)):
            values = run(data)
        mask = only_array(data.features_mask)
        yield Result(values, origin, mask if isinstance(mask, np.ndarray) else None)


def answers(model: Predictor, parts: Sequence[Result]) -> Answers:
    masks = [part.mask for part in parts if part.mask is not None]
    are_sequences = len(masks) == len(parts)
    values = _joined([part.values for part in parts], pads=are_sequences)
    mask = _padded(masks, 0) if are_sequences else None
    classes = {}
    for name, array in values.items():
        if scaler := model._label_scaler(name):
            values[name] = in_label_units(array, name, scaler)
        elif found := Classes.of(array, model._output_spec(name), model._class_names_of(name)):
            classes[name] = found
    return Answers(values, classes, [part.origin for part in parts], mask)


class _Runner:
    def __init__(self, model: Predictor, batch_size: int | None) -> None:
        self._model, self._outputs = model, model._prediction_outputs()
        self._pinned = model._pinned_batch_size()
        self.batch_size = self._pinned or batch_size

    def __call__(self, data: DataSet) -> dict[str, Array]:
        size = self.batch_size or rows_per_batch(data.features)
        if isinstance(data, Table) and data.features_mask is not None:
            return self._sequences(data, size)
        return self._outputs_for(data, size)

    def _sequences(self, data: Table, size: int) -> dict[str, Array]:
        check_layout(self._model, data)
        rows, batches = zip(*unpadded_batches(self._model, data, size), strict=True)
        values = _joined([self._outputs_for(batch, size) for batch in batches], pads=True)
        order = np.argsort(np.concatenate(rows))
        values = {name: x[order] for name, x in values.items()}
        if len(values) == 1 and (x := values[name := self._outputs[0]]).ndim == 3:
            is_last, mask = answers_channels_last(self._model, data), np.asarray(data.features_mask)
            if x.shape[1 if is_last else 2] == mask.shape[1] and x.dtype.kind == "f":
                values[name] = np.where(np.expand_dims(mask, 2 if is_last else 1), x, np.nan)
        return values

    def _outputs_for(self, data: DataSet, size: int) -> dict[str, Array]:
        """A last batch that is short of a pinned size is filled up with other examples."""
        count = len(data)
        if (fed := count + -count % (self._pinned or 1)) > count:
            data = data[np.arange(fed) % count]
        x = data.features if data.features_mask is None else data
        outputs = self._model.output(x, self._outputs, batch_size=size)
        if odd := [name for name, x in outputs.items() if np.shape(x)[:1] != (fed,)]:
            raise UnsupportedError(
                f"the output {odd[0]!r} has no row for each example. Get it from the model's output"
            )
        return {name: x[:count] for name, x in outputs.items()}


def _joined(parts: Sequence[Mapping[str, Array]], *, pads: bool) -> dict[str, Array]:
    joined = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        if len(shapes := sorted({x.shape[1:] for x in arrays})) > 1 and not pads:
            raise DataError(
                f"{name!r} is {list(shapes[0])} for some examples and {list(shapes[1])} for "
                "others. Call predict on each input"
            )
        fill = np.nan if arrays[0].dtype.kind == "f" else 0
        joined[name] = _padded(arrays, fill) if shapes[1:] else np.concatenate(arrays)
    return joined


def _padded(arrays: Sequence[Array], fill: float) -> Array:
    """Joined, with `fill` after the shorter sequences."""
    most = np.max([x.shape for x in arrays], 0)
    widths = [[(0, 0), *((0, n) for n in (most - x.shape)[1:])] for x in arrays]
    pairs = zip(arrays, widths, strict=True)
    return np.concatenate([np.pad(x, width, constant_values=fill) for x, width in pairs])
