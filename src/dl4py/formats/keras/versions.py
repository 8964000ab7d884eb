"""One form for the layers of all versions: Keras 3's."""

import re

from dl4py.formats.keras import keras1, keras2
from dl4py.formats.keras.stored import Json, Origin
from dl4py.ops.record import Array

RENAMED = re.compile(
    r"(Atrous|Separable)?Convolution[123]D|Deconvolution2D|TimeDistributedDense|Merge"
    r"|ThresholdedReLU|CuDNN(LSTM|GRU)"
)
"""The classes that only earlier versions have."""
_WRAPPED = ("layer", "backward_layer", "cell")


def upgraded(layer: Json, weights: list[Array], origin: Origin) -> tuple[Json, list[Array]]:
    """A layer with those that it wraps, and its weights in the order of Keras 3's `weights`."""
    if origin.version >= (3, 0):
        return layer, weights
    if origin.version < (2, 0):
        layer, weights = keras1.upgraded(layer, weights)
    layer, weights = keras2.upgraded(layer, weights, origin)
    config = layer["config"]
    if layer["class_name"] == "Bidirectional":
        half, forward = len(weights) // 2, config["layer"]
        turned = forward["config"] | {"go_backwards": not forward["config"]["go_backwards"]}
        backward = config.get("backward_layer") or forward | {"config": turned}
        config["layer"], first = upgraded(forward, weights[:half], origin)
        config["backward_layer"], second = upgraded(backward, weights[half:], origin)
        return layer, first + second
    for key in config.keys() & _WRAPPED:
        config[key], weights = upgraded(config[key], weights, origin)
    for key in config.keys() & {"cells"}:  # their weights need no change
        config[key] = [upgraded(inner, [], origin)[0] for inner in config[key]]
    return layer, weights
