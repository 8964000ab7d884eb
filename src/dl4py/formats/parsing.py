"""What the readers of all formats share."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError, located


class MissingCompanion(FormatError):
    """A model keeps some of its data in another file, which is not there."""


def beside(model_path: Path, location: str, what: str) -> Path:
    """A file that the model names. Neither the name nor a link may lead out of its folder."""
    folders = [model_path.parent.resolve(), model_path.resolve().parent]  # these differ for a link
    # Hugging Face's cache links each file to a blob of its repository, or to one that all share.
    for repository in folders[0].parents:
        if repository.name.startswith("models--"):
            folders += repository / "blobs", repository.parent / "blobs"
    relative = Path(location)
    path = Path(os.path.realpath(folders[0] / relative))
    if (
        relative.is_absolute()
        or ".." in relative.parts
        or not any(map(path.is_relative_to, folders))
    ):
        raise FormatError(f"{what} must lie under the model's folder, found {location!r}")
    return path


@contextmanager
def reading(entry: str) -> Iterator[None]:
    """Inside, a missing key or a value of the wrong kind is the file's fault, and is named so."""
    with located(entry):
        try:
            yield
        except (FormatError, UnsupportedError):
            raise
        except KeyError as error:
            raise FormatError(f"expected {error}, which is missing") from error
        except (ValueError, RecursionError) as error:
            raise FormatError(str(error)) from error
        except (TypeError, AttributeError, IndexError, ArithmeticError) as error:
            raise FormatError(f"a value is of the wrong kind or size ({error})") from error


def parse_json(text: str | bytes) -> Any:
    """No deeper than the limit, so that whatever walks it may recurse."""
    try:
        parsed = json.loads(text)
    except RecursionError:
        raise limits.exceeded("nesting", "its JSON is nested too deeply to parse") from None
    depth, level = 0, [parsed]
    while level := [x for x in level if isinstance(x, dict | list)]:
        limits.check("nesting", depth := depth + 1, "the depth of its JSON")
        level = [*chain.from_iterable(x.values() if isinstance(x, dict) else x for x in level if x)]
    return parsed


def read_json(archive: zipfile.ZipFile, entry: str) -> Any:
    with reading(entry):
        return parse_json(archive.read(entry))
