"""What dl4py raises and warns of. A message says where, what was expected and what came."""

import difflib
from collections.abc import Collection, Iterable
from contextvars import ContextVar


class Dl4pyError(Exception):
    """The base of every error that dl4py raises on purpose."""


class ShapeError(Dl4pyError, ValueError):
    """Sizes or element types do not fit together."""


class FormatError(Dl4pyError):
    """A file is missing, damaged or not the kind of file that was expected."""


class UnsupportedError(Dl4pyError):
    """The request is valid, but dl4py cannot reproduce its numbers and so refuses it."""


class DataError(Dl4pyError, ValueError):
    """Features, labels or masks cannot be used as given."""


class ConfigurationError(Dl4pyError, ValueError):
    """A setting or a name is invalid."""


class ValidationError(Dl4pyError, AssertionError):
    """A check that was asked for found wrong numbers."""


class Note(UserWarning):
    """Something that a job had to assume, or that its result does not show."""


class PortabilityWarning(UserWarning):
    """A file was saved whole, but another framework will not understand all of it."""


class located:  # a generator would cost each training step several times as much
    """Put `place` in front of the message of any Dl4pyError raised inside."""

    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Dl4pyError) and not str(error).startswith(str(self._place)):
            error.args = (f"{self._place}: {error}",)


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ConfigurationError:
    """The error for a name that is not among `known`, with the likeliest intended ones."""
    choices = list(known)
    if nearest := difflib.get_close_matches(str(name), choices):
        hint = f"Did you mean {' or '.join(map(repr, nearest))}?"
    else:
        hint = f"Choose from {', '.join(choices[:24])}{', ...' if len(choices) > 24 else '.'}"
    return ConfigurationError(f"there is no {kind} {name!r}. {hint}")


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        raise unknown_name(kind, name, known)


in_command: ContextVar[bool] = ContextVar("in_command", default=False)


def option(name: str, value: object = None) -> str:
    """A setting as the caller writes it: `--held-out 0.1` in a command, else `held_out=0.1`."""
    if not in_command.get():
        return f"{name}={'' if value is None else repr(value)}"
    flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    return flag if isinstance(value, bool | None) else f"{flag} {value}"
