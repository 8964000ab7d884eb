"""Finds a model by its address: a path, the zoo, or Hugging Face."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dl4py import formats, zoo
from dl4py.errors import ConfigurationError, unknown_name
from dl4py.formats.parsing import MissingCompanion
from dl4py.limits import Limits, enforcing
from dl4py.nn.input_shapes import with_input_shapes
from dl4py.nn.network import Network
from dl4py.runtime.tensors import find_device
from dl4py.samediff import SameDiff
from dl4py.samediff.input_shapes import set_input_shapes
from dl4py.zoo.hub import download

_ZOO: dict[str, Callable[..., Network]] = {
    "efficientnetb0": zoo.EfficientNetB0,
    "resnet18": partial(zoo.ResNet18, pretrained=True),
    "resnet50": partial(zoo.ResNet50, pretrained=True),
}


def load(
    source: str | os.PathLike[str],
    *,
    device: str = "cpu",
    weights: str | os.PathLike[str] | None = None,
    custom_layers: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    limits: Limits | None = None,
) -> Any:
    """Open a model from a path, "zoo:NAME" or "hf:OWNER/REPO/FILE".

    A file's format is told by its content. DL4J zips and Keras files give a network, and the rest
    a SameDiff. Nothing that the file names is ever run or imported.

    `custom_layers` says what stands for each class in a DL4J file that a user wrote, be it a layer,
    a loss or an activation: a dataclass, whose fields are read from the keys of the same names in
    camel case; an instance; or a function from the object's JSON to an instance. For a Keras
    file, the keys are names of layers or classes, and a Lambda takes a function of `ops` values.

    `weights` is the HDF5 file that goes with a Keras model's JSON.

    `input_shapes` gives inputs other shapes, with None for a free size. That also frees a batch
    size that an export has pinned in its reshapes.

    `limits` bounds the memory and the work that the file may ask for.
    """
    find_device(device)
    if input_shapes is not None and not isinstance(input_shapes, Mapping):
        raise ConfigurationError(f"input_shapes takes {{name: shape}}, found {input_shapes!r}")
    model: Network | SameDiff
    if isinstance(source, str) and source.startswith("zoo:"):
        model = _from_zoo(source.removeprefix("zoo:"), device)
    else:
        beside = local_path(weights) if weights else None
        read = partial(formats.read, device=device, custom_layers=custom_layers, weights=beside)
        model = _read(source, read, limits)
    if not input_shapes:
        return model
    if isinstance(model, Network):
        return with_input_shapes(model, input_shapes)
    set_input_shapes(model, input_shapes)
    return model


def _read(
    source: str | os.PathLike[str],
    read: Callable[[Path], Network | SameDiff],
    limits: Limits | None,
) -> Network | SameDiff:
    """From Hugging Face, fetches each file beside the model that it turns out to need."""
    path, fetched = local_path(source), set[str]()
    while True:
        try:
            with enforcing(limits):
                return read(path)
        except MissingCompanion as missing:
            is_remote = isinstance(source, str) and source.startswith("hf:")
            if not is_remote or (location := missing.location) in fetched:
                raise
        fetched.add(location)
        local_path(f"{str(source).rpartition('/')[0]}/{location}")


def local_path(source: str | os.PathLike[str]) -> Path:
    """A file of Hugging Face's is downloaded first."""
    if isinstance(source, str) and source.startswith("hf:"):
        if source.count("/") < 2:
            raise ConfigurationError(f"expected hf:OWNER/REPO/FILE, found {source}")
        owner, repository, filename = source.removeprefix("hf:").split("/", 2)
        source = download(f"{owner}/{repository}", filename)
    return Path(source).expanduser()


def _from_zoo(name: str, device: str) -> Network:
    if (key := name.lower().replace("-", "").replace("_", "")) not in _ZOO:
        raise unknown_name("zoo model", name, _ZOO)
    network = _ZOO[key](device=device)
    if network.class_names is None:
        warnings.warn(f"zoo:{name} has no trained weights, so its own are random", stacklevel=3)
    return network
