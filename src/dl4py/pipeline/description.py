"""What a model knows of its data besides the numbers. It is all saved with the model."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

from dl4py.data.class_names import are_numbers, starts_with
from dl4py.data.columns import plain
from dl4py.data.dataset import Batches
from dl4py.data.normalizers import Features, Normalizer
from dl4py.errors import ConfigurationError


class Description:
    _class_names: list[str] | None = None
    _feature_names: list[str] | None = None
    _preprocessor: Callable[[Any], Any] | None = None
    _image_loader: str | None = None
    """How the model's source reads images: a key of `images.LOADERS`."""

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
        """Turns raw data into what `output` takes. The model never applies it by itself."""
        return self._preprocessor

    @preprocessor.setter
    def preprocessor(self, preprocessor: Callable[[Any], Any] | None) -> None:
        if isinstance(preprocessor, Normalizer):
            preprocessor._serve(self._features())
            preprocessor._feature_names = preprocessor._feature_names or self._feature_names
        self._preprocessor = preprocessor

    def _describe_as(
        self, source: "Description", *, inputs: bool = True, outputs: bool = True
    ) -> None:
        if inputs:
            self._feature_names, self._preprocessor = source._feature_names, source._preprocessor
            self._image_loader = source._image_loader
        if outputs:
            self.class_names = source.class_names

    def _features(self) -> dict[tuple[str, bool], Features]:
        """Of the sequences and images that go in and come out, where the model knows its axes."""
        return {}

    def _class_count(self) -> int | None:
        """The width of the only output, where that is known."""
        return None

    def _adopt_feature_names(self, training: Batches) -> None:
        if training.feature_names and not self._feature_names:
            self.feature_names = training.feature_names

    def _adopt_class_names(self, found: list[str]) -> None:
        """The model has been trained on these classes, so other names no longer hold."""
        own = self.class_names or []
        if own and (starts_with(own, found) or are_numbers(found)):
            return
        count = self._class_count() or len(own)
        self.class_names = found if count and len(found) == max(count, 2) else None


def _texts(names: Iterable[object] | None) -> list[str] | None:
    return None if names is None else [str(name) for name in names]
