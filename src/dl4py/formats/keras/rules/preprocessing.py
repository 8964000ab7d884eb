"""Layers that encode numbers, or prepare sound and images."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, require, rule
from dl4py.nn.keras.core import AutoContrast, Encoding
from dl4py.nn.keras.spectrograms import WINDOWS, MelSpectrogram, STFTSpectrogram


@rule("CategoryEncoding")
def category_encoding(site: Site, *, num_tokens: int, output_mode: str) -> Imported:
    return Imported(_encoding(site, num_tokens, output_mode))


@rule("Discretization")
def discretization(
    site: Site,
    *,
    bin_boundaries: list[float] | None,
    output_mode: str = "int",
    num_bins: int | None = None,
    epsilon: float = 0.0,
) -> Imported:
    if bin_boundaries is None:
        raise UnsupportedError("without bin_boundaries in the file")
    layer = _encoding(site, len(bin_boundaries) + 1, output_mode)
    return Imported(replace(layer, boundaries=tuple(np.array(bin_boundaries, "float32").tolist())))


def _encoding(site: Site, count: int, mode: str) -> Encoding:
    mode = "multi_hot" if mode == "binary" else mode
    if mode not in ("int", "one_hot", *(("multi_hot", "count") if site.rank == 2 else ())):
        raise UnsupportedError(f"output_mode={mode} on a value of rank {site.rank}")
    return Encoding(count=count, mode=mode)


@rule("IntegerLookup")
def integer_lookup(
    site: Site,
    *,
    vocabulary: list[int] | None,
    num_oov_indices: int,
    mask_token: int | None,
    oov_token: int,
    output_mode: str,
    oov_method: str = "floormod",
    max_tokens: int | None = None,
    vocabulary_size: int | None = None,
    vocabulary_dtype: str = "int64",
) -> Imported:
    if not isinstance(vocabulary, list):
        raise UnsupportedError("with an adapted vocabulary")
    require(oov_method=(oov_method, "floormod"), mask_token=(mask_token, None))
    if num_oov_indices < 1 or oov_token in vocabulary:
        raise UnsupportedError("with num_oov_indices=0, or oov_token in the vocabulary")
    layer = _encoding(site, num_oov_indices + len(vocabulary), output_mode)
    return Imported(replace(layer, vocabulary=tuple(vocabulary)))


@rule("AutoContrast")
def auto_contrast(
    site: Site, *, value_range: list[float], data_format: str = "channels_last"
) -> Imported:
    require(rank=(site.rank, 4), data_format=(data_format, "channels_last"))
    return Imported(AutoContrast(low=value_range[0], high=value_range[1], data_format="NHWC"))


@rule("STFTSpectrogram")
def stft_spectrogram(
    site: Site,
    *,
    mode: str,
    frame_length: int,
    frame_step: int | None,
    padding: str,
    expand_dims: bool,
    data_format: str,
    fft_length: int | None = None,
    window: Any = None,
    periodic: bool = False,
    scaling: str | None = None,
) -> Imported:
    """The last four settings only make its first weights."""
    weights = site.named(mode != "imag" and "W", mode != "real" and "iW")
    layer = STFTSpectrogram(
        mode=mode,
        frame_length=frame_length,
        frame_step=frame_step or frame_length // 2,
        n_frequencies=site.weights[0].shape[-1],
        pads=padding == "same",
        keeps_channels=expand_dims,
        data_format=site.format(data_format),
    )
    return Imported(layer, weights)


@rule("MelSpectrogram")
def mel_spectrogram(site: Site, *, window: Any, **settings: Any) -> Imported:
    require(rank=(site.rank, 2))
    if not isinstance(window, str | None) or window not in WINDOWS:
        raise UnsupportedError(f"window={window}")
    known = {field.name for field in fields(MelSpectrogram)}
    require(**{key: (value, None) for key, value in settings.items() if key not in known})
    return Imported(
        MelSpectrogram(window=window, **{k: x for k, x in settings.items() if k in known})
    )
