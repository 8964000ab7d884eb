"""How a job turns images into a model's input."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dl4py.data import ImagePreprocessor
from dl4py.errors import DataError
from dl4py.jobs.messages import note
from dl4py.jobs.models import AnyModel, image_type
from dl4py.zoo.parts import IMAGENET_MEAN, IMAGENET_STD

_USUAL_SIDE = 224
PIXELS: dict[str, dict[str, Any]] = {
    "raw": {},
    "unit": {"scale": 1 / 255},
    "signed": {"scale": 2 / 255, "mean": [1]},
    "imagenet": {"scale": 1 / 255, "mean": IMAGENET_MEAN, "std": IMAGENET_STD},
    "caffe": {"color": "BGR", "mean": (103.939, 116.779, 123.68)},
}


def image_preprocessor(model: AnyModel, pixels: str | None) -> ImagePreprocessor:
    """The model's own, or one that fits its input. Says so where it has to assume."""
    if isinstance(model.preprocessor, ImagePreprocessor):
        stored = model.preprocessor
        if pixels is None:
            return stored
        neutral = replace(
            stored, color="L" if stored.color == "L" else "RGB", scale=1, mean=[0], std=[1]
        )
        return replace(neutral, **PIXELS[pixels])
    type = image_type(model)
    if type.size == 1 and pixels in ("imagenet", "caffe"):
        raise DataError(f"--pixels {pixels} is for colour, and the model takes grey images")
    height, width = (side or _USUAL_SIDE for side in type.space)
    settings: dict[str, Any] = {"color": "L" if type.size == 1 else "RGB", "format": type.format}
    if pixels:
        settings |= PIXELS[pixels]
    elif model.preprocessor:
        settings |= _as_settings(model.preprocessor, 1 if type.size == 1 else 3)
    else:
        note(
            f"the model stores no preprocessing, so it gets {height} × {width} pixels in "
            "0…255. If it was trained on others, pass --pixels"
        )
    return ImagePreprocessor(height=height, width=width, **settings)


def _as_settings(normalizer: Callable[[Any], Any], channels: int) -> dict[str, Any]:
    """A DL4J normaliser scales and shifts each channel. DL4J's image loader feeds it BGR."""
    black, white = normalizer(np.multiply.outer([0.0, 255.0], np.ones(channels)))
    std = 255 / (white - black)
    return {"color": "BGR" if channels == 3 else "L", "mean": -black * std, "std": std}
