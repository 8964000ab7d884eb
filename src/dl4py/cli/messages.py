"""What the commands say beside their results. A name in it cannot steer the terminal."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from dl4py.display.text import printable
from dl4py.errors import Dl4pyError, Note, UnsupportedError, ValidationError, in_command


def tell(kind: str, message: object) -> None:
    """One line on standard error."""
    line = re.sub(r"([.:]?)\n\s*", lambda end: f"{end[1] or ';'} ", str(message).strip())
    print(f"{kind}: {printable(line)}", file=sys.stderr)


@contextmanager
def reporting(debug: bool) -> Iterator[None]:
    """An error is a message and exit status 1. With `debug`, it is a traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("always", Note)
        outside = in_command.set(True)
        try:
            yield
        except Exception as error:
            if debug or isinstance(error, BrokenPipeError):
                raise
            _tell_error(error)
            raise typer.Exit(1) from None
        finally:
            in_command.reset(outside)


def _show_warning(message: object, category: type[Warning], *_: object, **__: object) -> None:
    tell("note" if category is Note else "warning", message)


def _tell_error(error: Exception) -> None:
    if isinstance(error, UnsupportedError | ValidationError):  # findings, which come as tables
        print(*map(printable, f"error: {error}".split("\n")), sep="\n", file=sys.stderr)
    elif isinstance(error, OSError) and error.filename:
        tell("error", f"{error.filename}: {error.strerror}")
    elif isinstance(error, Dl4pyError | OSError):
        tell("error", error)
    else:
        tell("error", f"unexpected {type(error).__name__}: {error} (--debug shows where)")
