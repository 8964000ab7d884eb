"""What the architectures are put together from."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from dl4py import nn
from dl4py.data import ImagePreprocessor
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.nn.activations import ActivationLike
from dl4py.nn.assembly import Assembly
from dl4py.nn.layer import Layer, LayerDefaults
from dl4py.ops.record import Array

InputShape: TypeAlias = Sequence[int | None]
"""Of one image, in the network's layout."""

INPUT = "input"
IMAGENET_CLASSES = 1000


class Parts:
    """A graph with one input. Each method adds layers and returns the name of the last."""

    def __init__(
        self, images: nn.InputType, seed: int, device: str, precision: str, defaults: LayerDefaults
    ) -> None:
        self._device, self._precision = device, precision
        self._graph = nn.GraphBuilder(seed=seed, **defaults)
        self._graph.add_input(INPUT, images)

    def add(self, name: str, layer: Layer, *inputs: str) -> str:
        self._graph.add_layer(name, layer, *inputs)
        return name

    def conv(self, name: str, x: str, channels: int, kernel: int = 1, **settings: Any) -> str:
        """Linear, unless it is given an activation."""
        settings.setdefault("activation", "identity")
        layer = nn.ConvolutionLayer(n_out=channels, kernel_size=kernel, **settings)
        return self.add(name, layer, x)

    def depthwise(self, name: str, x: str, kernel: int, stride: int, **settings: Any) -> str:
        """As in Keras's models, it pads for itself only at stride 1."""
        layer = nn.DepthwiseConvolution2D(
            kernel_size=kernel,
            stride=stride,
            convolution_mode="truncate" if stride > 1 else "same",
            has_bias=False,
            activation="identity",
            **settings,
        )
        return self.add(name, layer, x)

    def keras_norm(self, name: str, x: str, eps: float = 1e-3) -> str:
        return self.add(name, nn.BatchNormalization(decay=0.99, eps=eps, use_log_std=False), x)

    def activate(self, name: str, x: str, activation: ActivationLike) -> str:
        return self.add(name, nn.ActivationLayer(activation=activation), x)

    def pad(self, name: str, x: str, *top_bottom_left_right: int) -> str:
        return self.add(name, nn.ZeroPaddingLayer(padding=top_bottom_left_right), x)

    def max_pool(self, name: str, x: str, kernel: int = 2, stride: int = 2, **settings: Any) -> str:
        return self.add(name, nn.SubsamplingLayer(kernel_size=kernel, stride=stride, **settings), x)

    def average(self, name: str, x: str) -> str:
        return self.add(name, nn.GlobalPoolingLayer(pooling_type="avg"), x)

    def dropout(self, name: str, x: str, rate: float) -> str:
        return self.add(name, nn.DropoutLayer(dropout=nn.Dropout(rate=rate)), x)

    def classify(self, name: str, x: str, num_classes: int, **settings: Any) -> str:
        settings.setdefault("weight_init", "xavier")
        layer = nn.OutputLayer(n_out=num_classes, activation="softmax", **settings)
        return self.add(name, layer, x)

    def build(
        self, output: str, weights: Callable[[Assembly], dict[str, Array]] | None = None
    ) -> nn.ComputationGraph:
        """Only the parameters that `weights` leaves out are drawn."""
        assembly = self._graph.set_outputs(output)._assemble()
        given = weights(assembly) if weights else {}
        return nn.ComputationGraph._from(assembly, given, self._device, self._precision)


def check_classes(num_classes: int) -> None:
    if not isinstance(num_classes, Integral) or num_classes < 1:
        raise ConfigurationError(
            f"num_classes must be a positive whole number, found {num_classes!r}"
        )


def check_untrained(model: str, pretrained: bool, num_classes: int) -> None:
    """The arguments of a model for which there are no trained weights."""
    check_classes(num_classes)
    if pretrained:
        raise UnsupportedError(
            f"the zoo has no trained weights for {model}, only for ResNet18, ResNet50 and "
            "EfficientNetB0 to B7. To use those of Keras or DL4J, save the model there and open "
            "the file with dl4py.load"
        )


def image_type(shape: InputShape, format: str, *, any_size: bool = True) -> nn.InputType:
    """With `any_size`, the height and the width may be None."""
    axes = ("height", "width", "channels") if format == "NHWC" else ("channels", "height", "width")
    sizes = dict(zip(axes, shape, strict=False)) if isinstance(shape, Sequence) else {}
    free = ("height", "width") if any_size else ()
    given = [size for axis, size in sizes.items() if size is not None or axis not in free]
    if not sizes or len(shape) != 3 or not all(isinstance(size, Integral) for size in given):
        raise ConfigurationError(
            f"input_shape takes ({', '.join(axes)}) as whole numbers, found {shape!r}"
        )
    return nn.InputType.convolutional(**sizes, format=format)


def preprocessor_for(images: nn.InputType, **settings: Any) -> ImagePreprocessor | None:
    """None where the size is free, or where the channels are not those of an image file."""
    height, width = images.space
    if not height or not width or images.size not in (1, 3):
        return None
    if images.size == 1:
        settings["color"] = "L"
    format = "NHWC" if images.channels_last else "NCHW"
    return ImagePreprocessor(height=height, width=width, **{"format": format, **settings})
