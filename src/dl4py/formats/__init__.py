"""Model files: which format one is in, and reading and writing it. Internal but for `save`."""

import importlib
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dl4py import file_types
from dl4py.data.images import ImagePreprocessor
from dl4py.errors import (
    ConfigurationError,
    FormatError,
    PortabilityWarning,
    UnsupportedError,
    located,
)
from dl4py.files import as_path, fingerprint, replacing, writable
from dl4py.formats import dl4j, flatbuffers, keras_in_dl4j, tensorflow, zips
from dl4py.formats.dl4j.custom import CustomLayers, reading_with
from dl4py.formats.dl4j.images import SWAPPED_COLORS
from dl4py.formats.keras import files as keras
from dl4py.nn.network import Network
from dl4py.pipeline.codec import is_data
from dl4py.pipeline.graph import Preprocessing, swaps_java_colors
from dl4py.samediff.model import SameDiff
from dl4py.train.distributed.group import is_rank_zero

_DROPS_TRAINING = (
    "the network's layers learn by different rules, which a .fb cannot hold, so their settings and "
    "the updater's state are left out. Save a .zip to train on, or pass updater=False"
)
_READABLE = "a DL4J .zip, a SameDiff .fb, or a Keras, ONNX or TensorFlow file"
_ONNX_START = b"\x08"  # the tag of the first field
_HDF5_START = b"\x89HDF"
_JSON_START = rb'(\xef\xbb\xbf)?\s*\{\s*"'

keras_in_dl4j.register()


def read(
    path: Path, device: str, custom_layers: CustomLayers | None = None, weights: Path | None = None
) -> Network | SameDiff:
    """The format is told by the content, not by the name."""
    with reading_with(custom_layers or {}), located(str(path)):
        try:
            model = _read_any(path, device, custom_layers or {}, weights)
            model.training_state.files.add(fingerprint(path))
            return model
        except OSError as error:
            raise FormatError(f"cannot read it: {error.strerror or error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise FormatError(f"the archive is cut short or damaged ({error})") from None
        except MemoryError:
            raise FormatError("it needs more memory than this process can have") from None


def _read_any(
    path: Path, device: str, custom_layers: CustomLayers, weights: Path | None
) -> Network | SameDiff:
    if path.is_dir() and tensorflow.recognizes(path):
        return _read_protobuf("tensorflow", path, device)
    if keras.is_unzipped(path) and not weights:
        return keras.read_folder(path, device, custom_layers)
    start = file_types.checked_start(path, _READABLE)
    if weights:
        _check_keras_pair(start, weights)
    with path.open("rb") as file:
        if weights or re.match(_JSON_START, start):
            return keras.read_json_model(file, weights, device, custom_layers)
        if tensorflow.recognizes(path):
            return _read_protobuf("tensorflow", path, device)
        if start.startswith(_HDF5_START):
            return keras.read_h5(file, device, custom_layers)
        if flatbuffers.could_start(start):
            return flatbuffers.read(file.read(), device)
        if start.startswith(_ONNX_START):
            return _read_protobuf("onnx", path, device)
        if not start.startswith(b"PK"):
            raise FormatError(f"expected {_READABLE}, found {file_types.of_unknown_start(start)}")
        with zips.opened(file) as archive:
            return _read_archive(archive, device, custom_layers)


def _check_keras_pair(start: bytes, weights: Path) -> None:
    if not re.match(_JSON_START, start):
        raise FormatError("weights= goes with the JSON of a Keras model, which this file is not")
    with located(str(weights)):
        its_start = file_types.checked_start(weights, expected := "Keras's weights in HDF5")
        if not its_start.startswith(_HDF5_START) and weights.suffix != ".json":
            raise FormatError(
                f"expected {expected}, found {file_types.of_unknown_start(its_start)}"
            )


def _read_protobuf(framework: str, path: Path, device: str) -> SameDiff:
    """A framework's protocol buffers are slow to import, so that waits until one is read."""
    reader = importlib.import_module(f"dl4py.formats.{framework}.reader")
    graph: SameDiff = reader.read(path, device)
    return graph


def _read_archive(archive: zipfile.ZipFile, device: str, custom_layers: CustomLayers) -> Network:
    if dl4j.CONFIGURATION in archive.namelist():
        return dl4j.read(archive, device)
    if keras.CONFIGURATION in archive.namelist():
        return keras.read_archive(archive, device, custom_layers)
    raise FormatError(f"expected {_READABLE}, found {file_types.of_archive(archive.namelist())}")


def save(
    model: Network | SameDiff,
    path: str | os.PathLike[str],
    *,
    updater: bool = True,
    outputs: Sequence[str] | None = None,
    strict: bool = False,
    preprocessing: bool | None = None,
) -> None:
    """Write a network as a DL4J `.zip`, or any model's graph as a SameDiff `.fb` or as `.onnx`.

    The updater's state goes along unless `updater` is False. `outputs` become the saved graph's.
    Nothing is lost: parts that DL4J has no class or op for go under dl4py's own names, with
    a PortabilityWarning. `strict` refuses whatever the file's runtime would run or train otherwise.
    ONNX is for inference. If the model has a preprocessor, an `.onnx` or `.fb` takes raw input
    under the name `raw_` + the input's, and gives the labels' units; a `.zip` has its arithmetic as
    a normaliser. `preprocessing=False` is for programs that prepare the input themselves.
    An earlier file stays whole until the new one is, and a write-protected one is refused. Of
    processes that trained the model together, only rank 0 writes. While another thread trains,
    the file holds one whole step, and the next update waits for it.
    """
    if not isinstance(model, Network | SameDiff):
        raise ConfigurationError(f"save takes a model and then a path, found {model!r} first")
    if model.training_state.is_replicated and not is_rank_zero():
        return
    target = checked_target(path)
    if target.suffix.lower() == ".onnx":
        writer = importlib.import_module("dl4py.formats.onnx.writing.writer")  # slow to import
        write = partial(writer.write, model, target, outputs, preprocessing, strict)
    else:
        write = partial(_write_for_dl4j, model, target, updater, outputs, strict, preprocessing)
    with model.training_state.lock.whole_step():
        remarks = write()
    for remark in remarks:
        warnings.warn(f"{target}: {remark}", PortabilityWarning, stacklevel=2)


def _write_for_dl4j(
    model: Network | SameDiff,
    target: Path,
    updater: bool,
    outputs: Sequence[str] | None,
    strict: bool,
    preprocessing: bool | None,
) -> Sequence[str]:
    remarks = []
    if target.suffix.lower() == ".fb":
        graph = model.to_samediff() if isinstance(model, Network) else model
        # One that is code is refused by the writer, with or without `preprocessing`.
        is_code = model.preprocessor is not None and not is_data(model.preprocessor)
        steps = Preprocessing.of(model, False if is_code else preprocessing, for_java=True)
        are_swapped = preprocessing is not False and swaps_java_colors(model)
        if are_swapped and not any(isinstance(x, ImagePreprocessor) for x in steps.inputs.values()):
            remarks.append(SWAPPED_COLORS)
        write = partial(flatbuffers.write, graph, outputs=outputs, steps=steps)
        if updater and model.training_state.updater and not graph.training_config:
            remarks.append(_DROPS_TRAINING)
    elif not isinstance(model, Network):
        raise UnsupportedError(
            f"cannot save {target}: a graph has no layers, so it needs a name that ends in .fb"
        )
    elif outputs is not None and list(outputs) != model.outputs:
        raise UnsupportedError(
            "a .zip keeps the network's own outputs. Set others with TransferLearning"
        )
    elif preprocessing and model.preprocessor is None:
        raise ConfigurationError("the model has no preprocessor for the .zip to hold")
    else:
        write = partial(dl4j.write, model, preprocessing=preprocessing is not False)
    if strict and remarks:
        raise UnsupportedError(f"cannot save {target}: {remarks[0]}")
    with replacing(target) as file:
        return [*remarks, *write(file, updater=updater, strict=strict)]


def checked_target(path: str | os.PathLike[str]) -> Path:
    """Raise now what saving to `path` would raise after the work is done."""
    target = as_path(path)
    if target.suffix.lower() not in (".zip", ".fb", ".onnx"):
        raise UnsupportedError(
            f"cannot save {target}: expected a name that ends in .zip, .fb or .onnx"
        )
    return writable(target)
