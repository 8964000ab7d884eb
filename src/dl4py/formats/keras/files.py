"""The ways in which Keras saves a model: `.keras`, its folder, `.h5`, JSON beside the weights."""

import re
import zipfile
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import IO

from dl4py.errors import FormatError, UnsupportedError, located
from dl4py.formats.keras import hdf5, weights_by_name, weights_by_path
from dl4py.formats.keras.custom import CustomLayers
from dl4py.formats.keras.model import convert
from dl4py.formats.keras.stored import OPTIMIZER_ARRAYS, Json, Origin, prepared
from dl4py.formats.parsing import beside, parse_json, read_json, reading
from dl4py.nn.network import Network

CONFIGURATION = "config.json"
_METADATA = "metadata.json"
_WEIGHTS = "model.weights.h5"
_HOW_TO_JOIN = 'dl4py.load("model.json", weights="model.weights.h5")'
_SOME_KERAS_3 = Origin((3, 0), is_guessed=True)


def read_archive(archive: zipfile.ZipFile, device: str, custom: CustomLayers) -> Network:
    with reading(CONFIGURATION):
        model = prepared(read_json(archive, CONFIGURATION))
    with reading(_METADATA):
        origin = Origin(_version(read_json(archive, _METADATA)["keras_version"]))
    if "model.weights.npz" in archive.namelist():
        raise UnsupportedError('weights in an .npz are not supported. Save them in the format "h5"')
    with reading(_WEIGHTS), hdf5.unpacked(archive, _WEIGHTS) as root:
        weights_by_path.attach(model, [root], origin)
    with reading(CONFIGURATION):
        return convert(model, origin, custom, device)


def is_unzipped(path: Path) -> bool:
    return all((path / name).is_file() for name in (CONFIGURATION, _METADATA, _WEIGHTS))


def read_folder(folder: Path, device: str, custom: CustomLayers) -> Network:
    """What `save(zipped=False)` writes, and Keras puts on Hugging Face."""
    with reading(CONFIGURATION):
        model = prepared(parse_json((folder / CONFIGURATION).read_bytes()))
    with reading(_METADATA):
        origin = Origin(written_by(folder))
    _attach_files(model, folder / CONFIGURATION, [_WEIGHTS], origin)
    with reading(CONFIGURATION):
        return convert(model, origin, custom, device)


def read_h5(file: IO[bytes], device: str, custom: CustomLayers) -> Network:
    with hdf5.opened(Path(file.name)) as root:
        if "model_config" not in root.attributes:
            if "layer_names" in root.attributes or weights_by_path.holds_a_model(root):
                raise FormatError(
                    "it holds a Keras model's weights, but not its layers. Save those with "
                    f"model.to_json(), and load both: {_HOW_TO_JOIN}"
                )
            raise FormatError(
                f"expected a Keras model, found HDF5 data with {list(root.members)[:5]}"
            )
        with reading("model_config"):
            model = prepared(parse_json(root.attributes["model_config"]))
        with reading("training_config"):
            model["compile_config"] = parse_json(root.attributes.get("training_config", "null"))
        with reading("model_weights"):
            origin = _attach(model, root, root.attributes["keras_version"])
        with reading("optimizer_weights"):
            if model["compile_config"] and (group := root.group("optimizer_weights")):
                model[OPTIMIZER_ARRAYS] = [*map(group.array, group.names("weight_names"))]
    with reading("model_config"):
        return convert(model, origin, custom, device)


def read_json_model(
    file: IO[bytes], weights: Path | None, device: str, custom: CustomLayers
) -> Network:
    """From what `model.to_json()` gives, and the weights in any of Keras's HDF5 files."""
    with reading("expected Keras's JSON"):
        stored = parse_json(file.read())
        if "weight_map" in stored:
            raise FormatError(
                "found the list of a model's shards, which goes with its layers: "
                'dl4py.load("model.json", weights="model.weights.json")'
            )
        if not stored.keys() >= {"class_name", "config"}:
            raise FormatError(f"expected a Keras model, found the keys {list(stored)[:5]}")
        model = prepared(stored)
    if weights is None:
        raise FormatError(f"it holds a Keras model's layers, but no weights. Use {_HOW_TO_JOIN}")
    with located(str(weights)), reading("weights"):
        if weights.suffix == ".json":  # as Keras tells sharded weights
            origin = _origin(model.get("keras_version"))
            _attach_files(model, weights, shard_names(weights), origin)
        else:
            with hdf5.opened(weights) as root:
                version = model.get("keras_version") or root.attributes.get("keras_version")
                origin = _attach(model, root, version)
    with reading("JSON"):
        return convert(model, origin, custom, device)


def written_by(path: Path) -> tuple[int, int]:
    """The version of Keras that saved a `.keras` or `.h5` model."""
    if path.is_dir():
        return _version(parse_json((path / _METADATA).read_bytes())["keras_version"])
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, reading(_METADATA):
            return _version(read_json(archive, _METADATA)["keras_version"])
    with hdf5.opened(path) as root, reading("keras_version"):
        return _version(root.attributes["keras_version"])


def shard_names(index: Path) -> list[str]:
    """Keras lists one file for a layer, or several."""
    listed = parse_json(index.read_bytes())["weight_map"].values()
    return sorted({name for x in listed for name in ([x] if isinstance(x, str) else x)})


def _attach_files(model: Json, index: Path, names: list[str], origin: Origin) -> None:
    def roots() -> Generator[hdf5.Group, None, None]:
        for name in names:
            if not (path := beside(index, name, "weights")).is_file():
                raise FormatError(f"expected weights in {index.parent / name}, found no file")
            with located(name), hdf5.opened(path) as root:
                yield root

    with closing(roots()) as shards, reading(""):
        weights_by_path.attach(model, shards, origin)


def _attach(model: Json, root: hdf5.Group, written_by: str | None) -> Origin:
    origin = _origin(written_by)
    if weights_by_path.holds_a_model(root):
        weights_by_path.attach(model, [root], origin)
        return origin
    group = root.group("model_weights") or root
    weights_by_name.attach(model, group, origin)
    says_which = origin.version < (2, 0) or "backend" in group.attributes
    return origin._replace(is_theano=says_which and weights_by_name.written_by_theano(group))


def _origin(written_by: str | None) -> Origin:
    return Origin(_version(written_by)) if written_by else _SOME_KERAS_3


def _version(text: str) -> tuple[int, int]:
    major, minor = re.findall(r"\d+", text)[:2]
    return int(major), int(minor)
