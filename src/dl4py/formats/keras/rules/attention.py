"""Attention layers."""

from typing import Any

import numpy as np

from dl4py import nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, rule
from dl4py.formats.keras.settings import dropout_at
from dl4py.nn.keras.attention import ScoredAttention


@rule("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention", takes_mask=True)
def multi_head_attention(
    site: Site,
    *,
    dropout: float,
    use_bias: bool,
    num_heads: int = 0,
    key_dim: int = 0,
    value_dim: int | None = None,
    output_shape: Any = None,
    attention_axes: Any = None,
    num_query_heads: int = 0,
    num_key_value_heads: int | None = None,
    head_dim: int = 0,
    sliding_window: int | None = None,
    use_gate: bool = False,
    flash_attention: Any = None,
    softmax_robust_masking: bool = False,
    use_causal_mask: bool = False,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
) -> Imported:
    if np.size(output_shape) > 1 or site.rank < 3:
        raise UnsupportedError(f"output_shape={output_shape}" if output_shape else "on rows")
    if site.rank > 3 and (
        use_causal_mask or attention_mask or sliding_window or return_attention_scores
    ):
        raise UnsupportedError(f"with a mask or scores, on a value of rank {site.rank}")
    if site.class_name == "MultiHeadAttention":
        site.require_version()
    parts = "qkgvo" if use_gate else "qkvo"
    weights = site.named(*(key for part in parts for key in (f"W{part}", use_bias and f"b{part}")))
    if attention_mask and len(attention_mask) not in (3, 4):
        raise UnsupportedError(f"with an attention_mask of shape {attention_mask}")
    layer = nn.MultiHeadAttention(
        n_heads=num_heads or num_query_heads,
        head_size=key_dim or head_dim,
        value_size=value_dim,
        n_key_value_heads=num_key_value_heads,
        n_out=weights["Wo"].shape[-1],
        has_bias=use_bias,
        has_gate=use_gate,
        causal=use_causal_mask,
        sliding_window=sliding_window,
        attention_axes=site.axes(attention_axes) if attention_axes else None,
        attention_dropout=dropout_at(dropout),
        takes_attention_mask=bool(attention_mask),
        gives_weights=return_attention_scores,
        # For these, Keras 3 takes another way, through its Softmax layer.
        zeroes_unattended=(dropout > 0 or return_attention_scores) and site.keras_version >= (3, 0),
        data_format=site.format("channels_last"),
    )
    return Imported(layer, weights)


@rule("Attention", "AdditiveAttention", takes_mask=True)
def attention(
    site: Site,
    *,
    use_scale: bool,
    dropout: float = 0.0,
    score_mode: str = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> Imported:
    if {len(shape) for shape in site.shapes} != {site.rank} or site.rank < 3:
        raise UnsupportedError("on rows, or on values of different ranks")
    score_mode = "additive" if site.class_name == "AdditiveAttention" else score_mode
    weights = site.named(use_scale and "scale", score_mode == "concat" and "w")
    layer = ScoredAttention(
        score_mode=score_mode,
        has_scale=use_scale,
        gives_weights=return_attention_scores,
        causal=causal or use_causal_mask,
        attention_dropout=dropout_at(dropout),
        zeroes_unattended=site.keras_version >= (3, 0),
        data_format=site.format("channels_last"),
    )
    return Imported(layer, {key: np.ravel(array) for key, array in weights.items()})
