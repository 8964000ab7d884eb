"""The files of Keras 1, 2 and 3, read without Keras."""

from dl4py.formats.keras.files import (
    CONFIGURATION,
    is_unzipped,
    read_archive,
    read_folder,
    read_h5,
    read_json_model,
)

__all__ = [
    "CONFIGURATION",
    "is_unzipped",
    "read_archive",
    "read_folder",
    "read_h5",
    "read_json_model",
]
