"""A folder of arrays that a framework computed, in the layout of DL4J's import debugger."""

import io
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dl4py.errors import DataError, FormatError
from dl4py.files import as_path, replacing
from dl4py.ops.record import Array

_FEEDS = "__placeholders"


class Recording:
    """Output i of a node is `<node name>__<i>.npy`. A slash in the name makes a subfolder."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = as_path(folder)
        if not self.folder.is_dir():
            raise DataError(f"expected a folder of recorded arrays, but {self.folder} is none")

    def read(self, node: str, position: int = 0) -> Array | None:
        if not (path := self._path(node, position)).is_file():
            return None
        try:
            return np.asarray(np.load(path))
        except (ValueError, EOFError) as error:
            raise FormatError(f"{path} is not a NumPy array of numbers: {error}") from None

    def write(self, node: str, position: int, array: Array) -> None:
        (path := self._path(node, position)).parent.mkdir(parents=True, exist_ok=True)
        array = array.astype("float32") if array.dtype.name == "bfloat16" else array
        np.save(encoded := io.BytesIO(), array)  # on a file, NumPy would drop the system's error
        with replacing(path) as file:
            file.write(encoded.getbuffer())

    def feeds(self, names: list[str]) -> dict[str, Array]:
        found = {name: self.read(f"{_FEEDS}/{name}") for name in names}
        return {name: array for name, array in found.items() if array is not None}

    def write_feeds(self, feeds: Mapping[str, Array]) -> None:
        for name, array in feeds.items():
            self.write(f"{_FEEDS}/{name}", 0, array)

    def _path(self, node: str, position: int) -> Path:
        # The name comes from a model's file, and must not lead out of the folder.
        parts = f"{node}__{position}.npy".replace("\\", "/").split("/")
        return self.folder.joinpath(*(part.replace("..", "__") for part in parts if part))
