"""The preprocessor_config.json that transformers saves beside an image model."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from dl4py.data import ImagePreprocessor
from dl4py.errors import Dl4pyError, UnsupportedError
from dl4py.pipeline.images import image_type, implied_color, takes_images
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.metadata import ImageType

FILE_NAME = "preprocessor_config.json"

_NEAREST, _BILINEAR, _BICUBIC = 0, 2, 3
_FILTERS = {_NEAREST: "nearest", _BILINEAR: "bilinear", _BICUBIC: "bicubic"}
_STEPS = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip_channel_order"}
_HARMLESS_STEPS = {"do_convert_rgb", "do_reduce_labels"}
_OTHER_SETTINGS = {"keep_aspect_ratio", "size_divisor", "include_top", "rescale_offset"}
_CROPS_BELOW = 384  # ConvNeXt stretches an image to this size and larger ones


class _Defaults(NamedTuple):
    """What a class of processors does where the file is silent."""

    size_is_shortest_edge: bool
    resample: int
    do_center_crop: bool


_FAMILIES = {
    **dict.fromkeys(("", "ViT", "Segformer"), _Defaults(False, _BILINEAR, False)),
    **dict.fromkeys(("Beit", "Blip", "Pvt"), _Defaults(False, _BICUBIC, False)),
    "DeiT": _Defaults(False, _BICUBIC, True),
    **dict.fromkeys(("ConvNext", "Siglip"), _Defaults(True, _BICUBIC, False)),
    **dict.fromkeys(("Bit", "CLIP", "ChineseCLIP", "MobileViT"), _Defaults(True, _BICUBIC, True)),
    **dict.fromkeys(("MobileNetV1", "MobileNetV2"), _Defaults(True, _BILINEAR, True)),
}
"""Other classes take steps that their files do not show."""


def apply(model: ModelInterface, find: Callable[[], Path | None]) -> None:
    """Give an imported image model the preprocessor in the file, if `find` has a file.

    A fault is kept until images are asked for, since the model may only be given arrays.
    """
    if not takes_images(model):
        return
    try:
        if (path := find()) and not implied_color(model):
            model.preprocessor = _preprocessor(json.loads(path.read_bytes()), image_type(model))
    except (Dl4pyError, OSError, ValueError) as error:
        model._images = model._images._replace(
            fault=f"cannot follow the model's {FILE_NAME}: {error}"
        )
    except (KeyError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        model._images = model._images._replace(
            fault=f"the model's {FILE_NAME} lacks a setting or has a bad one ({error})"
        )


def _preprocessor(stored: dict[str, Any], type: ImageType) -> ImagePreprocessor:
    config = {key: value for key, value in stored.items() if value is not None}
    kind = config.get("image_processor_type") or config.get("feature_extractor_type", "")
    family = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", kind)
    if family not in _FAMILIES:
        raise UnsupportedError(f"dl4py does not know what {kind} does")
    if not family and "crop_pct" in config:
        family = "ConvNext"
    config = _FAMILIES[family]._asdict() | config
    steps = {key for key in config if key.startswith("do_")} - _STEPS - _HARMLESS_STEPS
    if unknown := sorted(key for key in steps | _OTHER_SETTINGS if config.get(key)):
        raise UnsupportedError(f"dl4py has nothing for {', '.join(unknown)}")
    if config["resample"] not in _FILTERS:
        raise UnsupportedError(f"expected a resample of {_FILTERS}, found {config['resample']}")

    settings = _geometry(config, family)
    if type.height not in (None, settings["height"]) or type.width not in (None, settings["width"]):
        raise UnsupportedError(
            f"it gives {settings['height']} × {settings['width']} pixels, and the model takes "
            f"{type.height} × {type.width}"
        )
    if config.get("do_rescale", True):
        settings["scale"] = float(config.get("rescale_factor", 1 / 255))
    if config.get("do_normalize", True) and family != "MobileViT":
        settings |= {"mean": config["image_mean"], "std": config["image_std"]}
    is_bgr = config.get("do_flip_channel_order", family == "MobileViT")
    if is_bgr and "mean" in settings:
        raise UnsupportedError("dl4py has nothing for do_flip_channel_order with do_normalize")
    settings |= {
        "color": "L" if type.channels == 1 else "BGR" if is_bgr else "RGB",
        "interpolation": _FILTERS[config["resample"]],
    }
    return ImagePreprocessor(format=type.format, transparency="drop", **settings)


def _geometry(config: dict[str, Any], family: str) -> dict[str, Any]:
    if not config.get("do_resize", True):
        raise UnsupportedError("without do_resize, images do not come to one size")
    resized, is_shortest = _sides(config["size"], config["size_is_shortest_edge"])
    kept = _sides(config["crop_size"], False)[0] if config["do_center_crop"] else None
    if family == "ConvNext" and is_shortest:
        kept, is_shortest = resized, resized[0] < _CROPS_BELOW
        if is_shortest:
            resized = (int(kept[0] / config.get("crop_pct", 0.875)),) * 2
    if not is_shortest and kept in (None, resized):
        return {"height": resized[0], "width": resized[1]}
    if not kept:
        raise UnsupportedError("with a shortest_edge and no crop, images do not come to one size")

    # The sides come back as ⌊side / fraction⌋, so the quotient must not be rounded up.
    fraction = min(new / old for new, old in zip(kept, resized, strict=True))
    if tuple(int(side / fraction) for side in kept) != resized:
        fraction = math.nextafter(fraction, 0)
    if fraction > 1 or tuple(int(side / fraction) for side in kept) != resized:
        raise UnsupportedError(
            f"a crop of {kept} from {resized} pixels pads, or keeps unequal shares of the sides"
        )
    return {
        "height": kept[0],
        "width": kept[1],
        "crop_fraction": fraction,
        "keep_aspect_ratio": is_shortest,
        "crop_rounding": "down",
    }


def _sides(size: Any, is_shortest_edge: bool) -> tuple[tuple[int, int], bool]:
    """(height, width), and whether they are only the least."""
    if isinstance(size, dict):
        size = {key: value for key, value in size.items() if value is not None}
    match size:
        case int(side):
            return (side, side), is_shortest_edge
        case {"shortest_edge": int(side)} if len(size) == 1:
            return (side, side), True
        case [int(height), int(width)] | {"height": int(height), "width": int(width)}:
            return (height, width), False
    raise UnsupportedError(f"expected a shortest_edge, or a height and a width, found {size}")
