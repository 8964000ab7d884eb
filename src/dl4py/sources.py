"""Finds a model by its address: a path, the zoo, or Hugging Face."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dl4py import formats, zoo
from dl4py.errors import ConfigurationError, FormatError, unknown_name
from dl4py.files import as_path
from dl4py.formats import tensorflow
from dl4py.formats.keras.files import shard_names
from dl4py.formats.parsing import MissingCompanion, reading
from dl4py.limits import Limits, enforcing
from dl4py.nn.network import Network
from dl4py.pipeline import preprocessor_config
from dl4py.samediff import SameDiff
from dl4py.tensors import checked_precision, find_device
from dl4py.zoo.hub import HubFile

_ZOO = {name.lower(): getattr(zoo, name) for name in zoo.__all__}
_TRAINED = "-imagenet"
_ALWAYS_TRAINED = ("resnet18", "resnet50")


def load(
    source: str | os.PathLike[str],
    *,
    device: str = "cpu",
    precision: str = "float32",
    weights: str | os.PathLike[str] | None = None,
    custom_layers: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    limits: Limits | None = None,
) -> Any:
    """Open a model from a path, "zoo:NAME" or "hf:OWNER/REPO/FILE".

    A file's format is told by its content. DL4J zips and Keras files give a network, and the rest
    a SameDiff. Nothing that the file names is ever run or imported.

    "zoo:NAME-imagenet" asks for trained weights, and "hf:OWNER/REPO@REVISION/FILE" for a branch,
    a tag or a commit.

    `custom_layers` says what stands for each class in a DL4J file that a user wrote, be it a layer,
    a loss or an activation: a dataclass, whose fields are read from the keys of the same names in
    camel case; an instance; or a function from the object's JSON to an instance. For a Keras
    file, the keys are names of layers or classes, and a Lambda takes a function of `ops` values.

    `precision="bfloat16"` computes convolutions, products and attention in that type. "tf32"
    lets a GPU round their float32 inputs to TF32.

    `weights` is the HDF5 file that goes with a Keras model's JSON, or the `.json` list of shards.

    `input_shapes` gives inputs other shapes, with None for a free size. That also frees a batch
    size that an export has pinned in its reshapes.

    An image model from Keras, ONNX or TensorFlow follows a `preprocessor_config.json` beside it.

    `limits` bounds the memory and the work that the file may ask for.
    """
    find_device(device)
    checked_precision(precision)
    if input_shapes is not None and not isinstance(input_shapes, Mapping):
        raise ConfigurationError(f"input_shapes takes {{name: shape}}, found {input_shapes!r}")
    model: Network | SameDiff
    path = None
    if isinstance(source, str) and source.startswith("zoo:"):
        model = _from_zoo(source.removeprefix("zoo:"), device)
    else:
        beside = _with_shards(weights) if weights else None
        read = partial(formats.read, device=device, custom_layers=custom_layers, weights=beside)
        path = local_path(source)
        model = _read(source, path, read, limits)
    if input_shapes:
        model = model._with_input_shapes(input_shapes)
    if path and not model._images.is_native:
        is_keras = isinstance(model, Network) or tensorflow.recognizes(path)
        loader = model._images.loader or ("keras" if is_keras else "pillow")
        model._images = model._images._replace(loader=loader, is_bgr=False)
        preprocessor_config.apply(model, partial(_config_beside, source, path))
    model.precision = precision
    return model


def _read(
    source: str | os.PathLike[str],
    path: Path,
    read: Callable[[Path], Network | SameDiff],
    limits: Limits | None,
) -> Network | SameDiff:
    """From Hugging Face, also fetches the files beside the model if it turns out to need them."""
    try:
        with enforcing(limits):
            return read(path)
    except MissingCompanion:
        if not (remote := _on_hub(source)):
            raise
    from dl4py.formats.onnx.external_data import external_locations

    for location in external_locations(path):
        remote.beside(path, location).download()
    with enforcing(limits):
        return read(path)


def _config_beside(source: str | os.PathLike[str], path: Path) -> Path | None:
    """A repository keeps it at its root also for the models in its folder "onnx"."""
    remote, name = _on_hub(source), preprocessor_config.FILE_NAME
    folder = path if path.is_dir() else path.absolute().parent
    if remote:
        names = [name, f"../{name}"] if "onnx" in remote.path.split("/")[-2:-1] else [name]
        found = (remote.beside(path, x).download_if_present() for x in names)
        return next(filter(None, found), None)
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((x / name for x in folders if (x / name).is_file()), None)


def _with_shards(weights: str | os.PathLike[str]) -> Path:
    path = local_path(weights)
    if path.suffix == ".json" and (remote := _on_hub(weights)):
        with reading(str(remote)):
            names = shard_names(path)
        for name in names:
            remote.beside(path, name).download()
    return path


def local_path(source: str | os.PathLike[str]) -> Path:
    """A file of Hugging Face's is downloaded first."""
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        address = HubFile.address_for(source)
        advice = f"Write it as {address}" if address else "Download the file first"
        raise FormatError(f"{source} is a web link. {advice}")
    remote = _on_hub(source)
    return remote.download() if remote else as_path(source)


def _on_hub(source: str | os.PathLike[str]) -> HubFile | None:
    return HubFile.at(source) if isinstance(source, str) and source.startswith("hf:") else None


def _from_zoo(name: str, device: str) -> Network:
    spelt = name.lower().replace("_", "-")
    if (key := spelt.removesuffix(_TRAINED).replace("-", "")) not in _ZOO:
        raise unknown_name("zoo model", name, _ZOO)
    pretrained = spelt.endswith(_TRAINED) or key in _ALWAYS_TRAINED
    network: Network = _ZOO[key](pretrained=pretrained, device=device)
    if not pretrained:
        hint = f". For trained ones, use zoo:{key}{_TRAINED}" if "efficientnet" in key else ""
        message = f"zoo:{name} has no trained weights, so its own are random{hint}"
        warnings.warn(message, stacklevel=3)
    return network
