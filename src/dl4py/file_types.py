"""Files that people take for models: what each one is, and what to do instead."""

import re
from collections.abc import Sequence
from pathlib import Path

from dl4py.errors import FormatError

_START_SIZE = 4096
_TO_ONNX = "Export the model with torch.onnx.export, and load the .onnx file"
_SOURCE = "Load the Keras, TensorFlow or ONNX model that it was made from"
_UNPACK = "Unpack it, and load the model inside"
_TEXT = rb"(\xef\xbb\xbf)?\s*"
_FIRST_KEY = _TEXT + rb'\{\s*"'

_BY_START = {
    rb"\Z": "an empty file",
    rb"\0{64}": "zeros, as a download leaves that did not finish. Fetch it again",
    _TEXT + rb"version https://(git-lfs|hawser)": (
        "a Git LFS pointer. Run `git lfs pull`, or download the file itself"
    ),
    rb"[./]*(git/)?annex/objects/": "a git-annex pointer. Run `git annex get`",
    rb"(?i:%b<(!doctype html|html|head|body|!--))" % _TEXT: (
        "an HTML page, as a failed download or a link to a file's page gives. Fetch the raw file"
    ),
    _TEXT + rb"<(\?xml|Error>)": "XML, such as a server's error message or an OpenVINO model",
    rb"\x80[\x02-\x05][^\0]": f"a pickle, as from torch.save, which is never opened. {_TO_ONNX}",
    rb'.{4}\0{4}\{"': f"safetensors, which are weights without a model. {_TO_ONNX}",
    rb".{4}TFL3": f"a TensorFlow Lite model. {_SOURCE}",
    rb".{4}ORTM": f"a model in ONNX Runtime's .ort format. {_SOURCE}",
    rb".{4}ET\d\d": f"an ExecuTorch program. {_TO_ONNX}",
    rb"\0\0.\x08.\x1a\x02\x08\x01": (
        "a TensorFlow checkpoint, which is weights without a model. Restore it in TensorFlow, and "
        "save the model as .keras or .h5"
    ),
    rb"GGUF": "a GGUF file, which is for llama.cpp",
    rb"\x93NUMPY": "a NumPy array. Read it with numpy.load",
    rb"\xac\xed\0\x05": "a serialised Java object, which is never opened. Use ModelSerializer",
    rb"\0\x0aNORMALIZER": (
        "a DL4J normaliser. Put it into the model's .zip with ModelSerializer.addNormalizerToModel"
    ),
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": f"a compressed file. {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a|[^\0].{256}ustar(\x0000|  \0)": f"a tar, 7z or RAR archive. {_UNPACK}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    _FIRST_KEY + rb'backprop(Type)?"': "a DL4J configuration alone. Load the whole .zip",
    _FIRST_KEY + rb'format"\s*:\s*"(layers|graph)-model"': f"a TensorFlow.js model. {_SOURCE}",
    _FIRST_KEY + rb'(_name_or_path|architectures)"': f"a Hugging Face configuration. {_TO_ONNX}",
}
_ND4J_ARRAY = rb"\0.(DIRECT|HEAP|JAVACPP|LONG_SHAPE|MIXED_DATA_TYPES)"
_BY_ENTRY = {
    r"(.*/)?data\.pkl": f"a PyTorch archive, whose pickles are never opened. {_TO_ONNX}",
    r"(.*/)?archive_format": f"a PyTorch export. {_TO_ONNX}",
    r".+/(configuration\.json|model\.weights\.h5)": (
        "a model that was zipped with its folder. Zip the files inside the folder instead"
    ),
    r".+\.(zip|fb|h5|keras|onnx|pb)": f"an archive of files. {_UNPACK}",
    r".+\.npy": "NumPy arrays. Read them with numpy.load",
    r"syn0\.txt": "DL4J's word vectors, which are not a network",
    r"coefficients\.bin": "DL4J's parameters without their configuration.json",
}


def checked_start(path: Path, expected: str, *, is_array: bool = False) -> bytes:
    """The first bytes of a file, unless they show it to be something other than `expected`."""
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a device or a pipe"
            raise FormatError(f"expected {expected}, found {kind}")
        with path.open("rb") as file:
            start = file.read(_START_SIZE)
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror or error}") from None
    kinds = dict(_BY_START)
    if not is_array:
        kinds[_ND4J_ARRAY] = "an ND4J array. Read it with dl4py.nd4j.read_binary"
    for pattern, kind in kinds.items():
        if re.match(pattern, start, re.DOTALL):
            raise FormatError(f"expected {expected}, found {kind}")
    return start


def of_unknown_start(start: bytes) -> str:
    """Text is worth showing, since it is often what a server answered."""
    if re.fullmatch(rb"[ -~\s]+", start):
        return f"text that starts with {start[:80].decode().strip()!r}"
    return f"one that starts with {start[:8]!r}"


def of_archive(names: Sequence[str]) -> str:
    for pattern, kind in _BY_ENTRY.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return kind
    return f"an archive of {names[:5]}"
