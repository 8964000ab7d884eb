"""Dtype policies: the element types in which Keras's layers compute."""

from collections.abc import Iterable, Iterator

from dl4py.errors import UnsupportedError
from dl4py.formats.keras.stored import Json, Origin, is_model, is_operation, parts, wrapped_layers

_NEVER_CAST = ("CategoryEncoding", "Discretization", "IntegerLookup")


def dtype_of(model: Json) -> str:
    """The one float type of all its layers."""
    # Before Keras 2.3, a policy is the type of a layer's input, which may be an integer.
    floats = {x for x in map(_policy, _computing(model)) if "float" in x} or {"float32"}
    if floats not in ({"float32"}, {"float64"}):
        raise UnsupportedError(
            f"the dtype policies {sorted(floats)} are not supported. Save a model that is not "
            'quantised, with "float32" or "float64" in all layers'
        )
    return floats.pop()


def check_uncast(layer: Json, dtypes: Iterable[str], origin: Origin) -> None:
    """Keras 3 casts a layer's inputs also to a policy of integers, which cuts them off."""
    if origin.version < (3, 0) or is_operation(layer) or layer["class_name"] in _NEVER_CAST:
        return
    if (policy := _policy(layer)) and "float" not in policy and {*dtypes} != {policy}:
        raise UnsupportedError(f"dtype={policy}")


def _computing(layer: Json) -> Iterator[Json]:
    """A wrapper and what it wraps each have a policy."""
    holds_layers = is_model(layer) or layer["class_name"] == "Merge"
    if not holds_layers and layer["class_name"] != "InputLayer":
        yield layer
    for part in parts(layer) if holds_layers else wrapped_layers(layer):
        yield from _computing(part)


def _policy(layer: Json) -> str:
    """By the name that Keras shows."""
    match layer["config"].get("dtype") or "":
        case {"config": {"name": name}} | str(name):
            return str(name)
        case {"config": {"mode": mode, "source_name": source}}:
            return f"{mode}_from_{source or 'float32'}"
        case stored:
            raise UnsupportedError(f"the dtype policy {stored['class_name']} is not supported")
