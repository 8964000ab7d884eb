"""Layers that change how another one runs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dl4py.errors import UnsupportedError
from dl4py.formats.keras.rule import Imported, Site, rule, wrapped
from dl4py.formats.keras.rules.recurrent import passing_mask_on
from dl4py.nn.keras.wrappers import EachStep, TrainedAsInKeras
from dl4py.nn.layer import setting, unwrapped, with_settings

_ALONG_LAST_AXIS = ("Dense", "Activation")


@rule("TimeDistributed", takes_mask=True)
def time_distributed(site: Site, *, layer: Mapping[str, Any]) -> Imported:
    kind = layer["class_name"]
    if kind in _ALONG_LAST_AXIS:
        along = wrapped(site, layer)
        if loss := setting(along.layer, "loss"):
            loss = replace(loss, sees_logits=False)
            along = replace(along, layer=with_settings(along.layer, {"loss": loss}))
        return passing_mask_on(site, along, needs_mask=False)
    shape = (None, *site.shape[2:])
    step = replace(site, shape=shape, shapes=(shape,), loss=False, is_masked=False)
    inner = wrapped(step, layer)
    if (
        kind == "Masking"
        or layer["config"].get("mask_zero")
        or (site.is_masked and kind in ("Reshape", "RepeatVector"))
    ):
        raise UnsupportedError(f"around {kind}, with a mask for more than time")
    format = setting(inner.layer, "data_format")
    is_last = format.endswith("C") if format else site.channels_last and step.rank > 2
    each = EachStep(inner.layer, channels_last=is_last, preprocessor=inner.preprocessor)
    imported = Imported(each, inner.parameters)
    if type(unwrapped(each)).__name__ == "BatchNormalization" and site.keras_version >= (3, 0):
        lacks = "batch statistics for each step apart"
        imported = replace(imported, layer=TrainedAsInKeras(each, lacks=lacks))
    return passing_mask_on(site, imported)


@rule("SpectralNormalization")
def spectral_normalization(
    site: Site, *, layer: Mapping[str, Any], power_iterations: int
) -> Imported:
    """Keras stores the kernel as the last training step normalised it."""
    # Beside the layer's weights lies a vector: last, or first and after a copy of the kernel.
    has_copy = len(site.weights) > 2 + layer["config"].get("use_bias", False)
    weights = site.weights[2:] if has_copy else site.weights[:-1]
    inner = wrapped(replace(site, weights=weights, is_masked=False), layer)
    return replace(inner, layer=TrainedAsInKeras(inner.layer, lacks="spectral normalisation"))
