"""timm's ImageNet weights, in DL4J's shapes."""

from collections.abc import Callable
from importlib.resources import files

from safetensors import SafetensorError
from safetensors.numpy import load_file

from dl4py import nn
from dl4py.errors import FormatError
from dl4py.nn.assembly import Assembly
from dl4py.ops.record import Array
from dl4py.zoo.hub import HubFile
from dl4py.zoo.parts import IMAGENET_CLASSES, Parts

_TIMM_KEYS = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def with_timm_weights(
    parts: Parts, head: str, repository: str, timm_name: Callable[[str], str | None]
) -> nn.ComputationGraph:
    """`timm_name` gives timm's module for a layer. A head for other classes stays untrained."""
    source = HubFile(repository, "model.safetensors")
    path = source.download()
    try:
        stored = load_file(path)
    except SafetensorError as error:
        raise FormatError(
            f"{source} is damaged ({error}). Delete {path.resolve()} to download it again"
        ) from error

    def weights(assembly: Assembly) -> dict[str, Array]:
        found, keeps_head = {}, assembly.types[head].output.size == IMAGENET_CLASSES
        for parameter in assembly.parameters:
            if (module := timm_name(parameter.vertex)) and (keeps_head or parameter.vertex != head):
                key = f"{module}.{_TIMM_KEYS[parameter.key]}"
                if key not in stored:
                    raise FormatError(f"{source}: expected the tensor {key!r}, which is missing")
                layer = assembly.configuration.vertices[parameter.vertex].layer
                found[parameter.name] = _in_dl4j_shape(stored[key], layer)
        return found

    network = parts.build(head, weights)
    if network._assembly.types[head].output.size == IMAGENET_CLASSES:
        listing = files(__package__).joinpath("imagenet_classes.txt")
        network.class_names = listing.read_text("utf-8").splitlines()
    return network


def _in_dl4j_shape(array: Array, layer: nn.Layer) -> Array:
    if isinstance(layer, nn.DepthwiseConvolution2D):
        return array.transpose(2, 3, 0, 1)
    return array.T if array.ndim == 2 else array
