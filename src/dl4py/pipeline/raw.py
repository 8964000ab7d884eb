"""Turns each kind of raw input into chunks of examples that the first layer takes."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dl4py.data import DataSet, ImageFolder, ImagePreprocessor, Table
from dl4py.data.arrays import Array, is_a, unwrapped
from dl4py.data.chunks import read_csv_chunks
from dl4py.data.columns import AxisNames, frame_in_order, frame_names, plain
from dl4py.data.dataset import Batches, in_order, is_batched
from dl4py.data.folders import find_images
from dl4py.data.inference import rows_per_batch
from dl4py.data.prefetch import prefetched
from dl4py.data.sequences import Steps, steps_of
from dl4py.errors import DataError, located, option, unknown_name
from dl4py.files import as_path
from dl4py.pipeline import features
from dl4py.pipeline.answers import ExampleIds
from dl4py.pipeline.features import ReadOptions
from dl4py.pipeline.images import image_preprocessor, image_type
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.pixels import is_one_image, pixels_of, refuse_image_options
from dl4py.pipeline.scaling import is_raw, scaled
from dl4py.pipeline.sequences import as_sequences

_IMAGES_PER_BATCH = 16
_BATCHES_PER_CHUNK = 4
_ARRAY_SUFFIXES = ".npy", ".npz"
_WORKBOOK_SUFFIXES = ".xlsx", ".xls", ".ods"


class Chunk(NamedTuple):
    data: DataSet
    origin: ExampleIds


class RawReader:
    def __init__(self, model: ModelInterface, options: ReadOptions, batch_size: int | None) -> None:
        self._model, self._options, self._batch_size = model, options, batch_size
        self._device = model._variables.device.type

    def chunks(self, raw: Any) -> Iterator[Chunk]:
        """They are read as they are asked for, or a few ahead."""
        raw = self._simplified(raw)
        if isinstance(raw, ImageFolder):
            is_unknown = self._model.preprocessor is None and not self._options.pixels
            return self._images(raw.paths, raw._preprocessor if is_unknown else None)
        if is_a(raw, "pandas", "DataFrame"):
            return self._frame(raw)
        if isinstance(raw, list | tuple) and not raw:
            raise DataError("there is nothing to predict: the input is empty")
        if isinstance(raw, list | tuple) and self._is_item(raw[0]):
            return self._listed(raw)
        if self._options.sequence is not None:
            raise DataError(f"{option('sequence')} names a column of a CSV file or of a frame")
        if isinstance(raw, DataSet):
            return self._in_memory(raw)
        if is_batched(raw):
            return self._stream(Batches(raw, None, _IMAGES_PER_BATCH, needs_labels=False))
        return self._in_memory(self._batched(DataSet(raw, {})))

    def _simplified(self, raw: Any) -> Any:
        """Files and images come in a list, however they were given."""
        if isinstance(raw, Mapping):
            inputs = self._model._feature_inputs()
            if unknown := [name for name in raw if name not in inputs]:
                raise unknown_name("input", unknown[0], inputs)
            if len(inputs) > 1 or not raw:
                return raw
            [raw] = raw.values()
        if is_a(raw, "pandas", "Series") and self._is_named_row(raw):
            return raw.to_frame().T
        if is_a(raw, "pandas", "DataFrame"):
            return raw
        if isinstance(raw, io.IOBase | bytes):
            raise DataError("expected a path, found a file's content. Pass PIL.Image.open(file)")
        if isinstance(raw, Iterator):  # such as a glob
            start = [*islice(raw, 1)]
            return chain(start, raw) if is_batched(start) else [*start, *raw]
        if isinstance(raw := unwrapped(raw), np.ndarray) and raw.dtype.kind in "OU":
            raw = raw.tolist()
        return [raw] if self._is_item(raw) else raw

    def _is_item(self, x: object) -> bool:
        """Whether this is a file or one image. Lists of anything else spell one array."""
        return _is_path(x) or isinstance(x, Image.Image) or self._is_image(x)

    def _is_named_row(self, series: Any) -> bool:
        names = {*map(plain, self._model.feature_names or ())}
        return any(isinstance(x, str) and plain(x) in names for x in series.index)

    def _batched(self, data: DataSet) -> DataSet:
        x: Any = data.features
        return DataSet(x[None], {}) if self._is_one_example(x) else data

    def _is_one_example(self, x: Any) -> bool:
        """A vector, or one image, without the batch's axis."""
        dims = self._model._graph[self._model._feature_inputs()[0]].type.dims or ()
        is_row = isinstance(x, np.ndarray) and x.size > 1 and x.ndim == 1 and x.shape == dims[1:]
        return is_row or is_one_image(self._model, x, self._options)

    def _is_image(self, x: Any) -> bool:
        """As Pillow gives it, [height, width] or [height, width, channels], and to be read so."""
        if not is_one_image(self._model, x, self._options):
            return False
        images = pixels_of(self._model, x[None], self._options, is_raw=True)
        return images is not None and images.shape[1:] == x.shape

    def _listed(self, items: Sequence[Any]) -> Iterator[Chunk]:
        items = [*map(_checked, items)]
        others = self
        if not all(map(_holds_rows, items)):  # then `pixels` and `size` are meant for the images
            others = RawReader(
                self._model, replace(self._options, pixels=None, size=None), self._batch_size
            )
        for holds_rows, group in groupby(items, _holds_rows):
            if holds_rows:
                yield from chain.from_iterable(map(others._file, group))
            else:
                yield from self._images([*chain.from_iterable(map(_images_at, group))])

    def _file(self, path: Path) -> Iterator[Chunk]:
        model, options, file = self._model, self._options, str(path)
        if path.suffix.lower() in _ARRAY_SUFFIXES:
            yield from self._arrays(
                self._batched(features.read_features(model, path, options)), file
            )
        elif options.sequence is not None:
            yield self._sequences(features.read_table_steps(model, path, options), file)
        else:
            start, keywords = 0, features.csv_options(model, options)
            for data in read_csv_chunks(path, partial(self._fed, path), self._device, **keywords):
                yield from self._arrays(data, file, start)
                start += len(data)

    def _fed(self, path: Path, table: Table) -> DataSet:
        """Scaled and cast, so that little is left for the one thread that runs the model."""
        data: DataSet = features.reshaped(self._model, table, path)
        with located(str(path)):
            data = self._scaled(data)
        dtype = self._model._graph[self._model._feature_inputs()[0]].dtype
        if dtype == "float32" and isinstance(data.features, np.ndarray):
            return replace(data, features=data.features.astype(dtype))
        return data

    def _frame(self, frame: Any) -> Iterator[Chunk]:
        model, options = self._model, self._options
        if model.feature_names and frame_names(frame):
            with located("the frame"):
                rows = frame_in_order(frame, model.feature_names)
        else:
            rows = features.feature_columns(frame, options)
        names = AxisNames(map(str, rows.columns), is_counted=not frame_names(rows))
        table = Table(rows, {}, feature_names=names)
        if options.sequence is None:
            yield from self._arrays(features.reshaped(model, table, "the frame"))
        else:
            [column] = features.frame_positions(frame, [options.sequence])
            yield self._sequences(steps_of(table, frame.iloc[:, column]))

    def _sequences(self, steps: Steps, file: str = "") -> Chunk:
        with located(file):
            return Chunk(
                self._scaled(as_sequences(self._model, steps)), ExampleIds(file, steps.ids)
            )

    def _stream(self, batches: Batches) -> Iterator[Chunk]:
        start = 0
        for batch in batches:
            yield from self._in_memory(batch, start)
            start += len(batch)

    def _in_memory(self, data: DataSet, start: int = 0) -> Iterator[Chunk]:
        data = in_order(replace(data, labels={}, labels_mask=None), self._model.feature_names)
        is_raw(data, self._model._scaler, by_contract=True)  # refuses an edited table
        if isinstance(data, Table) and getattr(data.features, "ndim", 0) == 2:
            data = features.reshaped(self._model, data, "the table")
        return self._arrays(data, "", start)

    def _arrays(self, data: DataSet, file: str = "", start: int = 0) -> Iterator[Chunk]:
        is_plain = not data.feature_names and data.features_mask is None
        x = data.features
        images = pixels_of(self._model, x, self._options, is_raw=not file) if is_plain else None
        if images is not None:
            yield from self._images(
                images, origin=ExampleIds(file, range(start, start + len(data)))
            )
            return
        with located(file):
            refuse_image_options(self._options)
        size = _BATCHES_PER_CHUNK * (self._batch_size or rows_per_batch(data.features))
        for at in range(0, len(data), size):
            with located(file):
                chunk = self._scaled(data[at : at + size])
            yield Chunk(chunk, ExampleIds(file, range(start + at, start + at + len(chunk))))

    def _scaled(self, data: DataSet) -> DataSet:
        return scaled(data, self._model._scaler) if self._model._scaler else data

    def _images(
        self,
        images: Any,
        preprocessor: ImagePreprocessor | None = None,
        origin: ExampleIds | None = None,
    ) -> Iterator[Chunk]:
        options, size = self._options, self._batch_size or _IMAGES_PER_BATCH
        file, keys = origin or ("", [x if _is_path(x) else at for at, x in enumerate(images)])
        if not preprocessor and not isinstance(self._model.preprocessor, ImagePreprocessor):
            with located(file or (keys[0] if _is_path(keys[0]) else "")):
                image_type(self._model)
        preprocess = preprocessor or image_preprocessor(
            self._model, options.pixels, options.size, images
        )

        def read(start: int) -> Chunk:
            rows = slice(start, start + size)
            with located(file):
                return Chunk(DataSet(preprocess([*images[rows]]), {}), ExampleIds(file, keys[rows]))

        starts = range(0, len(images), size)
        return prefetched(read, starts, self._device) if len(starts) > 1 else map(read, starts)


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _checked(item: Any) -> Path | Image.Image | Array:
    if isinstance(item, Image.Image | np.ndarray):
        return item
    if not _is_path(item) or item == "":
        raise DataError(f"expected a path or an image, found {item!r}")
    return as_path(item)


def _holds_rows(item: object) -> bool:
    suffixes = *features.TABLE_SUFFIXES, *_ARRAY_SUFFIXES
    return isinstance(item, Path) and item.suffix.lower() in suffixes and not item.is_dir()


def _images_at(item: Any) -> Iterable[Any]:
    if not isinstance(item, Path):
        return [item]
    if not os.path.exists(item):  # noqa: PTH110  (Path.exists raises for a long text)
        raise DataError(f"expected images, a table or arrays at {item}, found nothing")
    if item.is_dir():
        if not (images := find_images(item)):
            raise DataError(f"the folder {item} holds no images")
        return images
    if item.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise DataError(f"{item} is a workbook. Save its sheet as CSV")
    return [item]
