"""The way from raw input to the labels' units in NumPy, which `convert` holds a file's graph to."""

from collections.abc import Mapping, Sequence

import numpy as np

from dl4py.data.images import ImagePreprocessor
from dl4py.data.normalizers import Normalizer
from dl4py.jobs.feeds import Feeds, read_feeds
from dl4py.jobs.models import AnyModel
from dl4py.ops.record import Array
from dl4py.pipeline.graph import Preprocessing
from dl4py.pipeline.scaling import in_label_units


class RawPath:
    """Arrays go by the model's own names. With `preprocessing=False`, every step is left out."""

    def __init__(self, model: AnyModel, preprocessing: bool | None, for_java: bool) -> None:
        self.model, self._steps = model, Preprocessing.of(model, preprocessing, for_java=for_java)
        inputs = self._steps.inputs
        self.images = {name: x for name, x in inputs.items() if isinstance(x, ImagePreprocessor)}
        own = None if preprocessing is False else model.preprocessor
        self._normalizer = own if isinstance(own, Normalizer) else None

    def feeds(self, given: Feeds | None) -> dict[str, Array]:
        """Seeded rows lie in the normaliser's range, and seeded images need resizing."""
        graph, rng = self.model._graph, np.random.default_rng(0)
        types = {x: self._steps.raw_type(x, graph[x].type) for x in self._steps.inputs}
        feeds = read_feeds(self.model, self.model._feature_inputs(), given, types)
        for name, step in self._steps.inputs.items():
            x, type = feeds[name], types[name]
            if not isinstance(step, ImagePreprocessor):
                x = x.astype(type.dtype)
                x = x.reshape(len(x), -1) if np.size(step.offset) == x[:1].size else x
                x = step.apply(x, None, backwards=True) if given is None else x
                x = x.reshape(feeds[name].shape)
                feeds[name] = x.reshape(len(x), -1) if type.dims and x.ndim > type.rank else x
            elif given is None:
                more = max(step.height, step.width) // 3 + 3
                shape = len(x), step.height + more, step.width + 2 * more, 3
                feeds[name] = rng.integers(256, size=shape, dtype="uint8")
            elif x.dtype != "uint8":
                feeds[name] = _images_of(step, x)
        return feeds

    def features(self, raw: Mapping[str, Array]) -> dict[str, Array]:
        """What the first layers take."""
        features = dict(raw)
        for name in filter(raw.__contains__, self._steps.inputs):
            step, x = self._steps.inputs[name], raw[name]
            if isinstance(step, ImagePreprocessor):
                x = step(x)
            elif self._normalizer:
                is_for_rows = np.size(step.offset) == x[:1].size
                x = self._normalizer({name: x if is_for_rows else self._reshaped(name, x)})[name]
            features[name] = self._reshaped(name, x)
        return features

    def label_scaler(self, output: str) -> Normalizer | None:
        return self._normalizer and self.model._label_scaler(output)

    def answers(self, features: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        """In the labels' units."""
        answers = self.model.output(features, outputs)
        for name, y in answers.items():
            if scaler := self.label_scaler(name):
                answers[name] = in_label_units(y.astype("float64"), name, scaler)
        return answers

    def _reshaped(self, name: str, x: Array) -> Array:
        type = self.model._graph[name].type
        if type.dims is None or type.rank == x.ndim:
            return x
        return x.reshape(len(x), *(n if isinstance(n, int) else -1 for n in type.shape[1:]))


def in_levels(how: ImagePreprocessor, features: Array) -> Array:
    """Undoes the scaling and the layout of a model's input: NHWC, on the scale of 0…255."""
    if how.format == "NHWC":
        x = features.reshape(-1, how.height, how.width, len(how.color))
    else:
        x = np.moveaxis(features.reshape(-1, len(how.color), how.height, how.width), 1, -1)
    levels: Array = (x.astype("float64") * how.std + how.mean) / how.scale
    return levels


def _images_of(how: ImagePreprocessor, features: Array) -> Array:
    """The images that come nearest to an array which is a model's input already."""
    pixels = in_levels(how, features).round().clip(0, 255).astype("uint8")
    return pixels[..., ::-1] if how.color == "BGR" else pixels
