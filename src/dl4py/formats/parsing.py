"""What the readers of all formats share."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError, located


class MissingCompanion(FormatError):
    """A model keeps some of its data in another file, which is not there."""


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
