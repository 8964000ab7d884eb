"""LeNet (LeCun et al., 1998), as DL4J's zoo has it."""

from typing import Unpack

from dl4py import nn
from dl4py.data import ImagePreprocessor
from dl4py.nn.layer import LayerDefaults
from dl4py.train import AdaDelta


def LeNet(
    *,
    num_classes: int = 10,
    seed: int = 0,
    device: str = "cpu",
    **defaults: Unpack[LayerDefaults],
) -> nn.MultiLayerNetwork:
    """Takes [batch, 1, 28, 28] in 0…1, and ends in "ffn1" and the OutputLayer "output"."""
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
        input_type=nn.InputType.convolutional(28, 28, 1),
        seed=seed,
        device=device,
        **own | defaults,
    )
    network.preprocessor = ImagePreprocessor(height=28, width=28, color="L", scale=1 / 255)
    return network
