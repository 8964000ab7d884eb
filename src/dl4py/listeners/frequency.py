"""How often a listener acts."""

from numbers import Integral

from dl4py.errors import ConfigurationError


def checked_count(name: str, value: int) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise ConfigurationError(f"{name} must be a whole number from 1 up, found {value!r}")
    return value


def check_counts(**counts: int | None) -> None:
    """None stands for never, or for no limit."""
    for name, value in counts.items():
        if value is not None:
            checked_count(name, value)
