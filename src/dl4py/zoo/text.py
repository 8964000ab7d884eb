"""A model of the next character (Graves, 2013), as DL4J's zoo has it."""

from typing import Unpack

from dl4py import nn
from dl4py.nn.layer import LayerDefaults
from dl4py.train import RmsProp
from dl4py.zoo.parts import check_untrained


def TextGenerationLSTM(
    *,
    pretrained: bool = False,
    num_classes: int = 47,
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.MultiLayerNetwork:
    """Takes one-hot characters as [batch, num_classes, time], and predicts each one's successor.

    `num_classes` is the size of the alphabet. It trains on 50 steps at a time.
    """
    check_untrained("TextGenerationLSTM", pretrained, num_classes)
    lstm = nn.GravesLSTM(n_out=256, activation="tanh")
    return nn.MultiLayerNetwork(
        [lstm, lstm, nn.RnnOutputLayer(n_out=num_classes, activation="softmax")],
        input_type=nn.InputType.recurrent(num_classes),
        seed=seed,
        device=device,
        precision=precision,
        tbptt_length=50,
        **LayerDefaults(updater=RmsProp(0.01), weight_init="xavier", l2=1e-3) | defaults,
    )
