"""What a model knows of its data besides the numbers. It is all saved with the model."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from dl4py.data.class_names import are_numbers, starts_with
from dl4py.data.columns import plain
from dl4py.data.dataset import Batches, DataSet, in_order
from dl4py.data.folders import ImageFolder
from dl4py.data.images import LOADERS, ImagePreprocessor
from dl4py.data.normalizers import Features, Normalizer
from dl4py.errors import ConfigurationError, Note, unknown_name
from dl4py.pipeline.scaling import Scaler, is_raw, scaled


class ImageType(NamedTuple):
    height: int | None
    width: int | None
    channels: int | None
    format: Literal["NCHW", "NHWC"]


class ImageMetadata(NamedTuple):
    """What a model's file tells of its images besides the preprocessor. Its reader settles that."""

    loader: str | None = None
    """How its framework resizes: a key of `LOADERS`. None if the model was built here."""
    is_bgr: bool | None = None
    """Whether it was trained on the channel order of DL4J's loader. None until it is trained."""
    type: ImageType | None = None
    """Where the shape of the only input does not show it."""
    fault: str | None = None
    """Why the preprocessor_config.json beside the file cannot be followed."""
    is_native: bool = False
    """Whether DL4J or dl4py wrote the file, so that no such config is meant for it."""

    def to_json(self) -> dict[str, Any]:
        return {"image_loader": self.loader, "image_bgr": self.is_bgr, "image_type": self.type}

    @staticmethod
    def from_json(json: Mapping[str, Any], preprocessor: object) -> "ImageMetadata":
        """dl4py 0.1.0 stored no such keys, and gave a normaliser Pillow's pixels as BGR."""
        if isinstance(preprocessor, Normalizer) and "image_loader" not in json:
            return ImageMetadata("pillow", is_bgr=True, is_native=True)
        if (loader := json.get("image_loader")) not in (None, *LOADERS):
            raise unknown_name("image loader", loader, LOADERS)
        type = ImageType(*stored) if (stored := json.get("image_type")) else None
        is_bgr = json.get("image_bgr", False if json else None)
        return ImageMetadata(loader, None if is_bgr is None else bool(is_bgr), type, is_native=True)


class Metadata:
    _class_names: list[str] | None = None
    _feature_names: list[str] | None = None
    _preprocessor: Callable[[Any], Any] | None = None
    _images = ImageMetadata()

    @property
    def class_names(self) -> list[str] | None:
        """What the outputs stand for. `fit` takes them from a folder or a table."""
        return self._class_names

    @class_names.setter
    def class_names(self, names: Iterable[object] | None) -> None:
        self._class_names = _texts(names)

    @property
    def feature_names(self) -> list[str] | None:
        """The columns of the only input, which are picked by name from a table or a frame.

        `fit` takes them from its data, if unset. The model's normaliser goes by the same names.
        """
        own, fitted = self._feature_names, getattr(self._preprocessor, "_feature_names", None)
        if own and fitted and [*map(plain, own)] != [*map(plain, fitted)]:
            raise ConfigurationError(
                f"the model takes the columns {own}, but its normaliser was fitted to {fitted}. "
                "Fit that to the model's columns in their order, or set model.feature_names"
            )
        return own or fitted

    @feature_names.setter
    def feature_names(self, names: Iterable[object] | None) -> None:
        self._feature_names = names = _texts(names)
        normalizer = self._preprocessor
        if isinstance(normalizer, Normalizer) and normalizer._feature_names not in (None, names):
            normalizer = copy.copy(normalizer)  # other models may share it
            normalizer._feature_names = None
        self.preprocessor = normalizer

    @property
    def preprocessor(self) -> Callable[[Any], Any] | None:
        """Turns raw data into what the first layer takes.

        `predict` always applies it. `fit`, `evaluate` and `output` apply it to a table as
        `read_csv` gave it, and never to arrays. `fit` takes it from a folder of images.
        """
        return self._preprocessor

    @preprocessor.setter
    def preprocessor(self, preprocessor: Callable[[Any], Any] | None) -> None:
        if isinstance(preprocessor, Normalizer):
            if isinstance(self._preprocessor, ImagePreprocessor):
                self._settle_channel_order()
            preprocessor._serve(self._features())
            preprocessor._feature_names = preprocessor._feature_names or self._feature_names
        self._preprocessor = preprocessor

    @property
    def _scaler(self) -> Scaler | None:
        """The preprocessor, if it is for tables and arrays."""
        return None if isinstance(self._preprocessor, ImagePreprocessor) else self._preprocessor

    def _as_input(self, data: Any) -> Any:
        """With the model's columns, and scaled if it is known to be raw."""
        needs_scaling = self._scaler and is_raw(data, self._scaler)
        data = in_order(data, self.feature_names)
        return scaled(data, self._scaler) if self._scaler and needs_scaling else data

    def _as_features(self, data: Any) -> Any:
        """As `_as_input`, where labels play no part."""
        if isinstance(data, DataSet):
            data = replace(data, labels={}, labels_mask=None)
        self._note_other_preprocessor(data)
        return self._as_input(data)

    def _note_other_preprocessor(self, data: object) -> None:
        own = self._preprocessor
        is_for_images = isinstance(own, ImagePreprocessor)
        if isinstance(data, ImageFolder) and is_for_images and data._preprocessor != own:
            warnings.warn(
                f"the folder is read with its own {data._preprocessor}, but predict and saved "
                f"files use the model's {own}",
                Note,
                stacklevel=3,
            )

    def _copy_metadata(
        self, source: "Metadata", *, inputs: bool = True, outputs: bool = True
    ) -> None:
        if inputs:
            self._feature_names, self._preprocessor = source._feature_names, source._preprocessor
            self._images = source._images
        if outputs:
            self.class_names = source.class_names

    def _features(self) -> dict[tuple[str, bool], Features]:
        """Of the sequences and images that go in and come out, where the model knows its axes."""
        return {}

    def _label_scaler(self, output: str) -> Normalizer | None:
        """The normaliser, if this output gives labels that it scales."""
        return None

    def _class_count(self) -> int | None:
        """The width of the only output, where that is known."""
        return None

    def _adopt_feature_names(self, training: Batches) -> None:
        if training.feature_names and not self._feature_names:
            self.feature_names = training.feature_names

    def _adopt_label_names(self, training: object) -> None:
        """Those of a table's label columns, if it has several."""

    def _adopt_preprocessor(self, training: Batches) -> None:
        """The weights now expect images as this folder gives them. Arrays in Python are RGB."""
        if isinstance(training.source, ImageFolder):
            self._preprocessor = training.source._preprocessor
        self._settle_channel_order()

    def _settle_channel_order(self) -> None:
        if self._images.is_bgr is None:
            is_bgr = getattr(self._preprocessor, "color", None) == "BGR"
            self._images = self._images._replace(is_bgr=is_bgr)

    def _adopt_class_names(self, found: list[str]) -> None:
        """The model has been trained on these classes, so other names no longer hold."""
        own = self.class_names or []
        if own and (starts_with(own, found) or are_numbers(found)):
            return
        count = self._class_count() or len(own)
        self.class_names = found if count and len(found) == max(count, 2) else None


def _texts(names: Iterable[object] | None) -> list[str] | None:
    return None if names is None else [str(name) for name in names]
