"""What stands for one call: the rule's layer, a user's, or an operation."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dl4py.formats.keras.rules  # noqa: F401 (fills RULES)
from dl4py import nn
from dl4py.errors import UnsupportedError
from dl4py.formats.keras import custom, functions, rule
from dl4py.formats.keras.calls import Call
from dl4py.formats.keras.nodes import Tensor, flat, tensors
from dl4py.formats.keras.operation import Operation, as_data
from dl4py.formats.keras.rule import GENERAL_SETTINGS, RULES, Imported, Site
from dl4py.formats.keras.rules.recurrent import passing_mask_on
from dl4py.formats.keras.stored import WEIGHTS, Json, Origin, is_operation, leaves, wrapped_layers
from dl4py.formats.keras.versions import RENAMED, upgraded
from dl4py.nn.keras.wiring import AsInInference, WithState
from dl4py.nn.keras.wrappers import TrainedAsInKeras
from dl4py.nn.layer import Layer
from dl4py.ops.record import Array

_TENSORFLOW_OPS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_WRAPPED = ("layer", "backward_layer")
_RECURRENT = re.compile("RNN|LSTM|GRU|Bidirectional")

SiteOf = Callable[[Call, list[Tensor], list[Array]], Site]


def is_built_in(layer: Json) -> bool:
    """A user's class may share a built-in layer's name. `.h5` files do not tell them apart."""
    if layer["class_name"] == "Lambda":
        return False
    if "module" in layer:
        return bool(re.match(r"(tf_)?keras(\.|$)", str(layer["module"])))
    return layer["class_name"] in _TENSORFLOW_OPS or is_operation(layer)


def function_of(layer: Json) -> str:
    """What an Operation calls it; nothing for a layer."""
    if is_operation(layer):
        return f"keras.ops.{layer['class_name']}"
    if layer["class_name"] == "TensorFlowOpLayer":
        return f"tf.raw_ops.{layer['config']['node_def']['op']}"
    return f"tf.{layer['config']['function']}" if layer["class_name"] in _TENSORFLOW_OPS else ""


def is_known(layer: Json) -> bool:
    if function := function_of(layer):
        return functions.find(function) is not None
    has_rule = layer["class_name"] in RULES or RENAMED.fullmatch(layer["class_name"])
    return bool(has_rule) and ("module" not in layer or is_built_in(layer))


def data_format_of(layer: Json) -> str | None:
    config = layer["config"]
    return config.get("data_format") or {"th": "channels_first"}.get(config.get("dim_ordering"))


def imported(
    call: Call,
    site_of: SiteOf,
    origin: Origin,
    key: str | None,
    given: custom.CustomLayers,
    weights: list[Array],
) -> tuple[Imported, list[Tensor]]:
    """With its inputs. `key` is its entry in the user's `custom_layers`."""
    if key is not None:
        layer, inputs = _users(call, key, given[key])
        result = Imported(layer)
    elif function := function_of(call.layer):
        arguments, inputs = as_data(*_operands(call))
        return Imported(Operation(function=function, arguments=arguments)), inputs
    else:
        result, inputs = _by_rule(call, site_of, *upgraded(call.layer, weights, origin))
    return replace(result, layer=_in_its_mode(call, result.layer, bool(weights))), inputs


def check_settings(call: Call, origin: Origin) -> None:
    """For a call whose inputs could not be built: refuse what the file alone tells."""
    if function_of(call.layer):
        return

    def as_stored(_: Call, inputs: list[Tensor], weights: list[Array]) -> Site:
        shapes = tuple(tuple(x.shape) for x in inputs)
        return Site(shapes[0], True, False, False, weights, origin.version, False, shapes)

    weights = next(leaves(call.layer))["config"].get(WEIGHTS, [])
    layer, weights = upgraded(call.layer, weights, origin)
    if all(x.shape for x in tensors([call.args, call.kwargs])):
        _by_rule(call, as_stored, layer, weights)
    else:
        rule.check_rule(layer["class_name"], _settings(layer["config"]))


def _users(call: Call, key: str, given: Any) -> tuple[Layer, list[Tensor]]:
    if call.layer["class_name"] == "Lambda" and callable(given) and not isinstance(given, type):
        [x] = call.args  # Keras 2 lists even a single input
        x = x[0] if isinstance(x, list) and len(x) == 1 else x
        arguments, inputs = as_data([x], call.layer["config"].get("arguments") or {})
        return custom.Lambda(key=key, function=given, arguments=arguments), inputs
    _check_tensors_only(call.args, {k: x for k, x in call.kwargs.items() if x is not None})
    return custom.layer_from(key, given, call.layer), tensors([call.args, [*call.kwargs.values()]])


def _check_tensors_only(args: list[Any], kwargs: Json) -> None:
    for key, argument in [("a constant", args), *kwargs.items()]:
        if not all(isinstance(x, Tensor | None) for x in flat(argument)):
            raise UnsupportedError(f"called with {key}")


def _operands(call: Call) -> tuple[list[Any], Json]:
    config = call.layer["config"]
    if call.layer["class_name"] == "TensorFlowOpLayer":
        operands: list[Any] = tensors(call.args)
        for place, constant in sorted((int(k), x) for k, x in (config["constants"] or {}).items()):
            operands.insert(place, constant)
        return operands, config["node_def"].get("attr", {})
    settings = config if is_operation(call.layer) else {}
    return call.args, {key: x for key, x in (settings | call.kwargs).items() if key != "name"}


def _by_rule(
    call: Call, site_of: SiteOf, layer: Json, weights: list[Array]
) -> tuple[Imported, list[Tensor]]:
    kind, config, arguments = layer["class_name"], layer["config"], dict(call.kwargs)
    inputs, states = tensors(call.args), []
    _check_tensors_only(call.args, {"initial_state": arguments.get("initial_state")})
    if _RECURRENT.search(kind):
        inputs, states = inputs[:1], inputs[1:] + tensors(arguments.pop("initial_state", None))
    named = {key: x for key, x in arguments.items() if isinstance(x, Tensor)}
    inputs += named.values()
    site = site_of(call, inputs, weights)
    arguments |= {key: site.shapes[inputs.index(x)] for key, x in named.items()}
    ignores_mask = call.misses_mask and site.is_masked
    seen = replace(site, is_masked=site.is_masked and not ignores_mask, is_given_state=bool(states))
    result = rule.apply_rule(kind, seen, _settings(config) | arguments)
    recurrent = config.get("layer", layer)["config"]
    if states or recurrent.get("return_state"):
        result = replace(result, layer=WithState(result.layer, ignores_mask))
    if ignores_mask and recurrent["return_sequences"]:
        result = passing_mask_on(site, result)
    return result, inputs + states


def _settings(config: Json) -> Json:
    settings = {key: value for key, value in config.items() if key not in GENERAL_SETTINGS}
    for key in filter(settings.get, _WRAPPED):  # their rules see neither
        inner = settings[key]["config"]
        off = dict.fromkeys(inner.keys() & {"time_major", "return_state"}, False)
        inner = {name: value for name, value in inner.items() if name != WEIGHTS} | off
        settings[key] = settings[key] | {"config": inner}
    return settings


def _trained(layer: Json) -> set[bool]:
    """Whether it is, for each direction and cell."""
    if not layer["config"].get("trainable", True):
        return {False}
    return {flag for part in wrapped_layers(layer) for flag in _trained(part)} or {True}


def _in_its_mode(call: Call, layer: Layer, has_weights: bool) -> Layer:
    """Unfreezing a layer does not end the training=False that it was called with."""
    kind, config = call.layer["class_name"], call.layer["config"].get("layer", call.layer)["config"]
    trained = {False} if call.frozen else _trained(call.layer)
    drops = any(config.get(key) for key in ("rate", "stddev", "dropout", "recurrent_dropout"))
    has_modes = drops or "momentum" in config or ("seed" in config and not has_weights)
    if has_weights and trained == {False} and kind != "Normalization":
        layer = nn.FrozenLayerWithBackprop(layer, keeps_dropout=drops and not call.infers)
    elif len(trained) > 1:
        return TrainedAsInKeras(layer, lacks="layers that are frozen only in part")
    return AsInInference(layer) if call.infers and has_modes else layer
