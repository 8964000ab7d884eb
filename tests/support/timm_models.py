"""timm's models as references, with random weights that stand in for the published ones."""

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image


def published(hub, name):
    """Batch norms with the statistics of real pictures keep the signal alive."""
    torch.manual_seed(0)
    model = timm.create_model(name, pretrained=False)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += torch.empty_like(parameter).uniform_(-0.2, 0.2)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        model(timms_batch(model))  # at another size, a deep model would blow up
    hub.push(f"timm/{name}", {"model.safetensors": safetensors.torch.save(model.state_dict())})
    return model.eval()


def photos():
    flower, china = (Image.fromarray(load_sample_image(f"{x}.jpg")) for x in ("flower", "china"))
    return [flower, china.crop((100, 0, 333, 427))]


def timms_batch(model):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(photo) for photo in photos()])


def assert_like_timm(network, model):
    """From the picture to the probabilities."""
    with torch.no_grad():
        expected = model(timms_batch(model)).softmax(1).numpy()
    assert not np.allclose(*expected, rtol=1e-2)
    found = network.output(network.preprocessor(photos()))
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-8)
