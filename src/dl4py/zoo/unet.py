"""U-Net (Ronneberger et al., 2015), as DL4J's zoo has it."""

from typing import Unpack

from dl4py import nn
from dl4py.errors import ConfigurationError
from dl4py.nn.layer import LayerDefaults
from dl4py.train import AdaDelta
from dl4py.zoo.parts import INPUT, InputShape, Parts, check_untrained, image_type, preprocessor_for

_WIDTHS = (64, 128, 256, 512, 1024)
_LEVELS_WITH_DROPOUT = (4, 5)
_SHRINKAGE = 2 ** (len(_WIDTHS) - 1)


def UNet(
    *,
    pretrained: bool = False,
    num_classes: int = 1,
    input_shape: InputShape = (3, 512, 512),
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.ComputationGraph:
    """Takes NCHW pixels in 0…1, and gives `num_classes` probabilities for each pixel.

    One class is a sigmoid, and more are a softmax. Height and width must be multiples of 16.
    """
    check_untrained("UNet", pretrained, num_classes)
    images = image_type(input_shape, "NCHW")
    if any(side and side % _SHRINKAGE for side in images.space):
        raise ConfigurationError(
            f"UNet takes a height and a width that are multiples of {_SHRINKAGE}, "
            f"found input_shape={input_shape!r}"
        )
    own = LayerDefaults(updater=AdaDelta(), weight_init="relu", l2=5e-5)
    parts = Parts(images, seed, device, precision, own | defaults)

    def conv(name: str, x: str, width: int, kernel: int = 3) -> str:
        return parts.conv(name, x, width, kernel, convolution_mode="same", activation="relu")

    def two_convs(level: int, x: str, width: int) -> str:
        return conv(f"conv{level}-2", conv(f"conv{level}-1", x, width), width)

    x, skips = INPUT, []
    for level, width in enumerate(_WIDTHS, 1):
        x = two_convs(level, x, width)
        if level in _LEVELS_WITH_DROPOUT:
            x = parts.dropout(f"drop{level}", x, 0.5)
        if level < len(_WIDTHS):
            skips.append((x, width))
            x = parts.max_pool(f"pool{level}", x)
    for level, (skip, width) in enumerate(reversed(skips), len(_WIDTHS) + 1):
        x = conv(f"up{level}-2", parts.add(f"up{level}-1", nn.Upsampling2D(size=2), x), width, 2)
        x = two_convs(level, parts.add(f"merge{level}", nn.MergeVertex(), skip, x), width)
    x = parts.conv("conv10", conv("conv9-3", x, 2 * num_classes), num_classes)
    activation, loss = ("sigmoid", "xent") if num_classes == 1 else ("softmax", "mcxent")
    network = parts.build(parts.add("output", nn.CnnLossLayer(activation=activation, loss=loss), x))
    network.preprocessor = preprocessor_for(images, scale=1 / 255)
    return network
