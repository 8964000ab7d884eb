"""The entries of a ModelSerializer archive."""

import io
import json
import warnings
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dl4py.data.images import ImagePreprocessor
from dl4py.data.multi_normalizers import MultiNormalizer
from dl4py.data.normalizers import FittedNormalizer
from dl4py.errors import FormatError, ShapeError
from dl4py.formats.dl4j.codec import Json, collecting_remarks, remark
from dl4py.formats.dl4j.configuration import (
    JAVA_DTYPES,
    check_outline,
    read_clock,
    read_configuration,
    write_configuration,
)
from dl4py.formats.dl4j.extras import Extras, read_extras, read_policy, write_extras
from dl4py.formats.dl4j.faults import faults_in
from dl4py.formats.dl4j.images import SWAPPED_COLORS, as_normalizer, loader_difference
from dl4py.formats.dl4j.legacy import upgraded
from dl4py.formats.dl4j.normalizer import (
    as_java_needs,
    read_normalizer,
    scales_last_axis,
    write_normalizer,
)
from dl4py.formats.parsing import parse_json, read_json, reading
from dl4py.nd4j.binary import read_array, write_array
from dl4py.nn import flat
from dl4py.nn.assembly import Assembly
from dl4py.nn.builders import ComputationGraph, MultiLayerNetwork
from dl4py.nn.network import Network
from dl4py.pipeline.graph import swaps_java_colors
from dl4py.pipeline.images import image_type, implied_color, takes_images
from dl4py.pipeline.metadata import ImageMetadata
from dl4py.train.position import Position

CONFIGURATION = "configuration.json"
_PARAMETERS = "coefficients.bin"
_NO_PARAMETERS = "noParams.marker"
_UPDATER_STATE = "updaterState.bin"
_JAVA_UPDATER = "updater.bin"
_NORMALIZER = "normalizer.bin"
_EXTRAS = "dl4py.json"
_INTERPRETED = {CONFIGURATION, _PARAMETERS, _NO_PARAMETERS, _UPDATER_STATE, _EXTRAS}
_JAVA_SERIALIZED = b"\xac\xed"
_LARGEST_JAVA_ENTRY = 2**31 - 1  # DL4J reads each one into an array, even if it is not needed


def read(archive: zipfile.ZipFile, device: str) -> Network:
    entries = archive.namelist()
    with reading(_EXTRAS):
        own = read_json(archive, _EXTRAS) if _EXTRAS in entries else {}
        extras = read_extras(own) if _EXTRAS in entries else Extras({})
    with reading(CONFIGURATION):
        # As DL4J reads it. Before Java 18, it wrote layers' names in the system's encoding.
        text = archive.read(CONFIGURATION)
        stored = parse_json(text.decode(json.detect_encoding(text), "replace"))
        check_outline(stored)
        configuration = upgraded(stored)
    network = _read_network(archive, configuration, extras, device)
    network.class_names, network.preprocessor = extras.class_names, extras.preprocessor
    network.feature_names = extras.feature_names
    with reading(_EXTRAS):
        network.training_state.position = Position.from_json(extras.bookmark)
        network._set_policy(read_policy(extras.policy))
    # DL4J cannot open an archive that lists folders.
    network._file_entries = {
        entry.filename: archive.read(entry)
        for entry in archive.infolist()
        if entry.filename not in _INTERPRETED and not entry.filename.endswith("/")
    }
    left_out = [
        f"{name} holds a Java object, which is kept for saving but not used"
        for name, data in network._file_entries.items()
        if data.startswith(_JAVA_SERIALIZED)
    ]
    left_out += _restore_normalizer(network)
    with reading(_EXTRAS):
        images = own or _images_in_java(network).to_json()
        network._images = ImageMetadata.from_json(images, network.preprocessor)
    if _UPDATER_STATE in entries:
        left_out += _restore_updater(network, archive, is_old=configuration != stored)
    for message in left_out:
        warnings.warn(f"{archive.filename}: {message}", stacklevel=7)
    return network


def _images_in_java(network: Network) -> ImageMetadata:
    """A channels-last network that scales its own pixels has come to Java from Keras."""
    is_bare = not network.preprocessor and takes_images(network)
    if is_bare and image_type(network).format == "NHWC" and implied_color(network):
        return ImageMetadata("keras", is_bgr=False)
    return ImageMetadata("dl4j", is_bgr=True)


def _read_network(archive: zipfile.ZipFile, stored: Json, extras: Extras, device: str) -> Network:
    entries = archive.namelist()
    if _NO_PARAMETERS not in entries and _PARAMETERS not in entries:
        raise FormatError(f"expected the entry {_PARAMETERS}, found only {entries[:5]}")
    if _PARAMETERS not in entries or not archive.getinfo(_PARAMETERS).file_size:
        declared = [name for name, java in JAVA_DTYPES.items() if java == stored.get("dataType")]
        values = np.empty(0, declared[0] if declared else "float32")
    else:
        values = _read_vector(archive, _PARAMETERS)
    with reading(CONFIGURATION):
        assembly = Assembly(read_configuration(stored, values.dtype.name, extras.input_types))
        clock = read_clock(stored.get("iterationCount", 0), stored.get("epochCount", 0))
        count = sum(parameter.size for parameter in assembly.parameters)
    if values.size != count:
        raise FormatError(
            f"{CONFIGURATION} describes {count} parameters, but {_PARAMETERS} holds {values.size}"
        )
    cls = MultiLayerNetwork if "confs" in stored else ComputationGraph
    network = cls._from(assembly, flat.views(assembly.parameters, values), device)
    network.training_state.clock = clock
    return network


def _restore_updater(network: Network, archive: zipfile.ZipFile, *, is_old: bool) -> list[str]:
    """Returns what was left out."""
    state = _read_vector(archive, _UPDATER_STATE)
    try:
        network.set_updater_state(state)
    except ShapeError as error:
        if not is_old:
            raise FormatError(f"{_UPDATER_STATE}: {error}") from None
        return [f"{_UPDATER_STATE} is from an old DL4J and is left out: {error}"]
    return []


def _restore_normalizer(network: Network) -> list[str]:
    """Returns what was left out."""
    data, own = network._file_entries.get(_NORMALIZER), network.preprocessor
    if isinstance(own, FittedNormalizer | MultiNormalizer):  # it only refines normalizer.bin
        network.preprocessor = None
    if data is None or data.startswith(_JAVA_SERIALIZED):
        return []
    with reading(_NORMALIZER):
        normalizer = read_normalizer(io.BytesIO(data), network.inputs, network.outputs)
    if normalizer is None:
        return [f"{_NORMALIZER} is of a custom Java class, and is kept for saving but not used"]
    # Java code may have put a normaliser into the file since. Ours counts only if it agrees.
    network.preprocessor = own if _for_java(network, own) == data else normalizer
    del network._file_entries[_NORMALIZER]
    return []


def write(
    network: Network, file: IO[bytes], *, updater: bool, strict: bool, preprocessing: bool
) -> list[str]:
    """Returns what a JVM will not understand of the file."""
    with collecting_remarks() as remarks:
        as_chain = isinstance(network, MultiLayerNetwork)
        configuration = write_configuration(
            network._assembly, network.training_state.clock, as_chain=as_chain
        )
        extras, normalizer = write_extras(network), _normalizer_entry(network, preprocessing)
    if strict:
        remarks.differences.update(faults_in(network._assembly, as_chain=as_chain))
    entries = {
        n: data for n, data in network._file_entries.items() if updater or n != _JAVA_UPDATER
    }
    if normalizer:
        entries[_NORMALIZER] = normalizer
    # Stored, not deflated: weights shrink by a tenth, in a hundred times the time.
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (CONFIGURATION, configuration), (_EXTRAS, extras):
            archive.writestr(name, json.dumps(content, indent=2), zipfile.ZIP_DEFLATED)
        if network.num_params():
            _write_vector(archive, _PARAMETERS, network.params())
        else:
            archive.writestr(_PARAMETERS, b"")
            archive.writestr(_NO_PARAMETERS, b"")
        if updater and (state := network.updater_state()).size:
            _write_vector(archive, _UPDATER_STATE, state)
        for name, data in entries.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED)
    for entry in archive.infolist():
        if entry.file_size > _LARGEST_JAVA_ENTRY:
            remarks.unreadable.add(f"reader for {entry.filename} of 2 GiB or more")
    return remarks.messages(strict=strict)


def _for_java(network: Network, preprocessor: Any) -> bytes | None:
    """normalizer.bin, for what DataVec reads."""
    if isinstance(preprocessor, ImagePreprocessor):
        preprocessor = as_normalizer(preprocessor)
    dtype = "float64" if network._configuration.dtype == "float64" else "float32"
    return write_normalizer(as_java_needs(preprocessor, dtype), network.inputs, network.outputs)


def _normalizer_entry(network: Network, preprocessing: bool) -> bytes | None:
    preprocessor = network.preprocessor
    if isinstance(preprocessor, ImagePreprocessor):
        if not preprocessing:
            return None
        remark(loader_difference(preprocessor))
    elif preprocessing and swaps_java_colors(network):
        remark(SWAPPED_COLORS)
    if not (entry := _for_java(network, preprocessor)) and preprocessor is not None:
        name = type(preprocessor).__name__
        remark(f"DL4J's files cannot hold this {name}, so Java code must make its own")
    if scales_last_axis(preprocessor):
        remark(
            "DL4J's normalisers scale along axis 1, and the model is channels-last. In Java, scale "
            "DataVec's channels-first array, and then move that axis: normalizer.transform(x); "
            "model.output(x.permute(0, 2, 1)) for sequences"
        )
    return entry


def _read_vector(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with reading(name), archive.open(name) as entry:
        values = read_array(entry).reshape(-1)
        while entry.read(1 << 20):  # reaching the end checks the CRC
            pass
        return values


def _write_vector(archive: zipfile.ZipFile, name: str, values: NDArray[Any]) -> None:
    with archive.open(name, "w", force_zip64=values.nbytes > zipfile.ZIP64_LIMIT // 2) as entry:
        write_array(entry, values.reshape(1, -1))
