"""Model files that are made once and kept between runs. Delete the folder to make them anew."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
from processes import apart

FOLDER_VARIABLE = "DL4PY_BENCH_FILES"
MADE = []
"""The files that this process had to wait for."""


def folder():
    return Path(os.environ.get(FOLDER_VARIABLE) or Path.home() / ".cache" / "dl4py-bench")


def prepared(name, write, *arguments):
    """The file's path. If it is missing, `write(path, *arguments)` runs in a process of its own."""
    if not (path := folder() / name).exists():
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:
            apart(write, Path(scratch, name), *arguments)
            Path(scratch, name).replace(path)
        MADE.append(path)
    return path


def network_file(name, build):
    return prepared(f"{name}.zip", _write_network, build)


def weights(name, build):
    """The parameter table of `network_file`, for peers that must not import dl4py."""
    return dict(np.load(prepared(f"{name}.npz", _write_table, network_file(name, build))))


def _write_network(path, build):
    import dl4py

    with warnings.catch_warnings(action="ignore", category=dl4py.PortabilityWarning):
        dl4py.save(build(), path)


def _write_table(path, source):
    import dl4py

    np.savez(path, **dl4py.load(source).param_table())
