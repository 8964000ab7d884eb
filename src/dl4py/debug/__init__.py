"""Finding out whether, and where, a graph goes wrong or is slow."""

from dl4py.debug.imports import ImportDebugListener
from dl4py.debug.profiles import Profile, profile
from dl4py.debug.validation import validate

__all__ = ["ImportDebugListener", "Profile", "profile", "validate"]
