"""Reads and alters the entries of a saved model."""

import json
import zipfile

import dl4py


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def configuration(path):
    return json.loads(entries(path)["configuration.json"])


def rewritten(path, changes):
    """A dict goes in as JSON, and None removes the entry."""
    contents = entries(path) | changes
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            if data is not None:
                archive.writestr(name, json.dumps(data) if isinstance(data, dict) else data)
    return path


def as_java_writes(network, path):
    """A zip without what dl4py adds to it."""
    dl4py.save(network, path, preprocessing=False)
    return rewritten(path, {"dl4py.json": None})
