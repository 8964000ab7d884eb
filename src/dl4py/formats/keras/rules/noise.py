"""Layers that act only in training."""

from typing import Any

from dl4py import nn
from dl4py.formats.keras.rule import Imported, Site, rule
from dl4py.formats.keras.rules.core import identity
from dl4py.nn.keras.wrappers import OverAxes, TrainedAsInKeras

_RANDOM = """Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip
GaussianBlur Grayscale Height Hue Invert Perspective Posterization Rotation
Saturation Sharpness Shear Translation Width Zoom"""
AUGMENTATIONS = (
    *("AugMix", "CutMix", "Equalization", "MixUp", "RandAugment", "Solarization"),
    *(f"Random{name}" for name in _RANDOM.split()),
)


def _only_predicts(lacks: str) -> Imported:
    return Imported(TrainedAsInKeras(identity(), lacks=lacks))


@rule(*AUGMENTATIONS)
def augmentation(site: Site, **settings: Any) -> Imported:
    return _only_predicts(f"the augmentation {site.class_name}")


@rule("ActivityRegularization", takes_mask=True)
def activity_regularization(site: Site, *, l1: float, l2: float) -> Imported:
    return _only_predicts("penalties on outputs") if l1 or l2 else Imported(identity())


@rule("Dropout", takes_mask=True)
def dropout(site: Site, *, rate: float, noise_shape: Any = None) -> Imported:
    batch, *sizes = [*[1] * site.rank, *(noise_shape or site.shape)][-site.rank :]
    apart = tuple(a for a, size in enumerate(sizes, 1) if size != 1 or site.shape[a] == 1)
    if rate == 1 or (batch == 1 and site.shape[0] != 1):
        return _only_predicts(f"dropout with rate={rate} and noise_shape={noise_shape}")
    if len(apart) == len(sizes):
        return Imported(nn.DropoutLayer(dropout=nn.Dropout(rate=rate)))
    if not apart:
        return Imported(nn.DropoutLayer(dropout=nn.StochasticDepth(rate=rate)))
    layer = nn.DropoutLayer(dropout=nn.SpatialDropout(rate=rate))
    return Imported(layer if apart == (site.channel_axis,) else OverAxes(layer, apart))


@rule("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", takes_mask=True)
def spatial_dropout(
    site: Site, *, rate: float, data_format: str | None = None, noise_shape: Any = None
) -> Imported:
    """Keras 2 does not store the layout."""
    is_last = site.rank == 3 or (site.format(data_format) or "").endswith("C")
    space = [1] * (site.rank - 2)
    shape = [None, *space, None] if is_last else [None, None, *space]
    return dropout(site, rate=rate, noise_shape=shape)


@rule("AlphaDropout", takes_mask=True)
def alpha_dropout(site: Site, *, rate: float, noise_shape: Any = None) -> Imported:
    if noise_shape or rate == 1:
        return _only_predicts(f"AlphaDropout with rate={rate} and noise_shape={noise_shape}")
    return Imported(nn.DropoutLayer(dropout=nn.AlphaDropout(rate=rate)))


@rule("GaussianDropout", takes_mask=True)
def gaussian_dropout(site: Site, *, rate: float) -> Imported:
    return Imported(nn.DropoutLayer(dropout=nn.GaussianDropout(rate)))


@rule("GaussianNoise", takes_mask=True)
def gaussian_noise(site: Site, *, stddev: float) -> Imported:
    return Imported(nn.DropoutLayer(dropout=nn.GaussianNoise(stddev)))
