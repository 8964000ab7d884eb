"""LeNet (LeCun et al., 1998), as DL4J's zoo has it."""

from typing import Unpack

from dl4py import nn
from dl4py.nn.layer import LayerDefaults
from dl4py.train import AdaDelta
from dl4py.zoo.parts import InputShape, check_untrained, image_type, preprocessor_for


def LeNet(
    *,
    pretrained: bool = False,
    num_classes: int = 10,
    input_shape: InputShape = (1, 28, 28),
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.MultiLayerNetwork:
    """Takes NCHW pixels in 0…1, and ends in "ffn1" and the OutputLayer "output"."""
    check_untrained("LeNet", pretrained, num_classes)
    images = image_type(input_shape, "NCHW", any_size=False)
    own = LayerDefaults(updater=AdaDelta(), weight_init="xavier", convolution_mode="same")
    network = nn.MultiLayerNetwork(
        [
            nn.ConvolutionLayer(name="cnn1", n_out=20, kernel_size=5, activation="relu"),
            nn.SubsamplingLayer(name="maxpool1", kernel_size=2, stride=2),
            nn.ConvolutionLayer(name="cnn2", n_out=50, kernel_size=5, activation="relu"),
            nn.SubsamplingLayer(name="maxpool2", kernel_size=2, stride=2),
            nn.DenseLayer(name="ffn1", n_out=500, activation="relu"),
            nn.OutputLayer(name="output", n_out=num_classes, activation="softmax"),
        ],
        input_type=images,
        seed=seed,
        device=device,
        precision=precision,
        **own | defaults,
    )
    network.preprocessor = preprocessor_for(images, scale=1 / 255)
    return network
