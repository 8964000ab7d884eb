"""A model as a flat list of calls: nested models are opened up, and each call has its own name.

A layer of a nested model is named "model/layer", and a layer's second call "layer#2".
"""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.keras.nodes import Tensor, flat, mapped, paths, tensors, wiring
from dl4py.formats.keras.stored import Json, Origin, is_model, is_operation, leaves, name_of

MASKING = "/masking"
"""The class of a call that puts its second input on its first as a mask."""

_FIRST_ARGUMENTS = ("inputs", "sequences", "x", "data")
_MASKS = {"query_mask": 0, "value_mask": 1, "key_mask": 2}
_OMITS_DEFAULTS = (3, 16)  # before, Keras 3 records training=False where nobody wrote it
_POSITIONAL = {
    r"(Simple)?RNN|LSTM|GRU|Bidirectional|ConvLSTM.D": (1, "initial_state mask training"),
    r"(MultiHead|Group\w+)Attention": (3, "query_mask value_mask key_mask attention_mask"),
    r"(Additive)?Attention|Softmax|GlobalAveragePooling1D": (1, "mask"),
    r"BatchNormalization|TimeDistributed|Functional|Sequential": (1, "training mask"),
}
"""How many arguments are inputs, and the names of those that may follow without a keyword."""


class Input(NamedTuple):
    shape: Sequence[int | None]
    dtype: str


class Handover(NamedTuple):
    """What a nested model is given, and the input that it declares."""

    model: str
    given: Tensor
    declared: Input


class Call(NamedTuple):
    name: str
    layer: Json
    args: list[Any]
    kwargs: Json
    frozen: bool = False
    infers: bool = False
    """It was called with training=False."""
    misses_mask: bool = False
    """Keras 3 fills in the argument `mask` only where no other argument is a tensor."""


class Calls:
    def __init__(self, model: Json, origin: Origin) -> None:
        self._origin = origin
        self.inputs: dict[str, Input] = {}
        self.calls: list[Call] = []
        self.handovers: list[Handover] = []
        self.output_names: list[str] = []
        """As `compile` knows them."""
        self.outputs: Any = self._open(Call("", model, [], {}, self._is_frozen(model)))
        """Tensors, in the nesting that the model gives them in."""

    def _is_frozen(self, layer: Json) -> bool:
        """In Keras 3, a layer can be unfrozen inside a frozen model."""
        passes_down = self._origin.version < (3, 0) or not is_model(layer)
        return passes_down and not layer["config"].get("trainable", True)

    def _open(self, model: Call) -> Any:
        """Without arguments, the model's inputs become the network's."""
        is_functional = "input_layers" in model.layer["config"]
        if (kind := model.layer["class_name"]) not in ("Functional", "Model", "Sequential"):
            warnings.warn(
                f"the Keras model's class {kind} is code, which is not in the file. Its layers "
                "are read, but a `call` or `train_step` of its own is not",
                stacklevel=2,
            )
        return self._functional(model) if is_functional else self._sequential(model)

    def _sequential(self, model: Call) -> Any:
        layers = model.layer["config"]["layers"]
        if model.args:
            x = model.args[0]
            if layers[0]["class_name"] == "InputLayer" and isinstance(x, Tensor):
                self._hand_over(model, x, layers[0]["config"])
        elif branches := layers[0]["class_name"] == "Merge" and layers[0]["config"].get("layers"):
            x = [self._open(model._replace(layer=branch)) for branch in branches]
        else:
            x = self._first_input(model.layer)
        used = Counter[str]()
        for layer in layers:
            if layer["class_name"] != "InputLayer":
                if _has_several_outputs(layer):
                    raise UnsupportedError(
                        f"{name_of(layer)!r} gives several outputs inside a Sequential. "
                        "Rebuild that with Keras's functional API"
                    )
                results = self._call(model, layer, used[name_of(layer)], [x], {})
                x = results if is_model(layer) and len(results) > 1 else results[0]
                used[name_of(layer)] += 1
        if not model.name:
            self.output_names = [name_of(layers[-1])] * len(tensors(x))
        return x

    def _hand_over(self, model: Call, given: Tensor, config: Json) -> None:
        if shape := config.get("batch_shape") or config.get("batch_input_shape"):
            self.handovers.append(Handover(model.name, given, Input(shape, _dtype(config))))

    def _first_input(self, model: Json) -> Tensor:
        first = model["config"]["layers"][0]
        while is_model(first):
            first = next(leaves(first))
        shape = model["config"].get("build_input_shape")
        shape = shape or (model.get("build_config") or {}).get("input_shape")
        is_input = first["class_name"] == "InputLayer"
        name = name_of(first) + ("" if is_input else "_input")
        return self._input(name, first["config"], shape)

    def _input(self, name: str, config: Json, otherwise: Any = None) -> Tensor:
        shape = config.get("batch_shape") or config.get("batch_input_shape") or otherwise
        if not shape:
            raise UnsupportedError(
                "the model was never built, so it has no weights. Give it a keras.Input"
            )
        if config.get("ragged"):
            raise UnsupportedError(f"the input {name!r} is ragged. Pad it, and mask the padding")
        if "float16" in (dtype := _dtype(config)):
            raise UnsupportedError(f"the input {name!r} is rounded to {dtype}. Make it float32")
        self.inputs[name] = Input(shape, dtype)
        return Tensor(name)

    def _functional(self, model: Call) -> Any:
        config = model.layer["config"]
        inputs, nodes, outputs = wiring(config)
        layers = {name_of(layer): layer["config"] for layer in config["layers"]}
        if model.args:
            given = model.args[0]
            if isinstance(given, dict) and not isinstance(inputs, dict):
                given = [given[tensor.source] for tensor in tensors(inputs)]
            elif isinstance(given, dict):  # Keras ignores further keys
                given = {key: given[key] for key in inputs}
            fed = dict(zip(tensors(inputs), flat(given), strict=True))
            for x, y in fed.items():
                self._hand_over(model, y, layers[x.source])
        else:
            fed = {x: self._input(key or x.source, layers[x.source]) for key, x in keyed(inputs)}
            if len({*fed.values()}) < len(fed):
                raise UnsupportedError("an input has a name that another has for its key")
            self.output_names = self._told_apart([x.source for _, x in paths(outputs)])
        results: dict[tuple[str, int], list[Tensor]] = {(x.source, 0): [y] for x, y in fed.items()}

        def resolved(tensor: Tensor) -> Tensor:
            if (tensor.source, tensor.call) not in results:
                raise FormatError(f"call {tensor.call} of layer {tensor.source!r} is missing")
            given = results[tensor.source, tensor.call]
            if tensor.index >= len(given):
                return Tensor(given[0].source, tensor.index, shape=tensor.shape)
            return replace(given[tensor.index], shape=tensor.shape)

        for layer, call, *arguments in nodes:
            args, kwargs = mapped(arguments, resolved)
            results[name_of(layer), call] = self._call(model, layer, call, args, kwargs)
        return mapped(outputs, resolved)

    def _told_apart(self, names: list[str]) -> list[str]:
        """Keras 2 numbers the further outputs of one layer or model."""
        if self._origin.version >= (3, 0):
            return names
        used, numbered = Counter[str](), []
        for name in names:
            numbered.append(f"{name}_{used[name]}" if used[name] else name)
            used[name] += 1
        return numbered

    def _call(
        self, model: Call, layer: Json, number: int, args: list[Any], kwargs: Json
    ) -> list[Tensor]:
        """The outputs of a model. Of a layer only the first, since the others follow from it."""
        name = (
            f"{model.name}/" * bool(model.name) + name_of(layer) + f"#{number + 1}" * bool(number)
        )
        args, kwargs = _by_keyword(layer, args, kwargs)
        frozen = model.frozen or self._is_frozen(layer)
        is_default = (3, 0) <= self._origin.version < _OMITS_DEFAULTS and not (
            is_model(layer) or layer["class_name"] == "BatchNormalization"
        )
        infers = not kwargs.get("training") and kwargs.pop("training", None) is False
        call = Call(name, layer, args, kwargs, frozen, model.infers or (infers and not is_default))
        call = self._with_masks(call)
        if is_model(layer):
            if extra := [key for key, value in call.kwargs.items() if value is not None]:
                raise UnsupportedError(f"the model {name!r} is called with {extra[0]}")
            return tensors(self._open(call))
        if layer["class_name"] == "TimeDistributed" and is_model(layer["config"]["layer"]):
            return [self._on_each_step(call)]
        if (layer["config"].get("layer") or layer)["config"].get("time_major"):
            return self._time_major(call)
        self.calls.append(call)
        return [Tensor(name)]

    def _with_masks(self, call: Call) -> Call:
        """With all that a mask may lie on in the positional arguments, and the masks put on."""
        if is_operation(call.layer) or call.layer["class_name"].endswith("OpLambda"):
            return call
        args, kwargs = list(call.args), dict(call.kwargs)
        if call.layer["class_name"].endswith("Attention"):
            args += filter(None, [kwargs.pop(key, None) for key in ("query", "value", "key")])
        args = args or [kwargs.pop(key) for key in _FIRST_ARGUMENTS if key in kwargs]
        masks = dict(enumerate(flat(kwargs.pop("mask", None))))
        masks |= {place: kwargs.pop(key) for key, place in _MASKS.items() if key in kwargs}
        if takes_masks_away(call.layer, self._origin):
            masks.pop(0, None)  # it goes by the query's own, whatever query_mask says
        places, has_state = count(), bool(tensors(kwargs.get("initial_state")))
        misses_mask = self._origin.version >= (3, 0) and has_state and masks.get(0) is None

        def masked(x: Tensor) -> Tensor:
            if (mask := masks.get(place := next(places))) is None:
                return x
            name = f"{call.name}/masked_{place}"
            self.calls.append(Call(name, {"class_name": MASKING, "config": {}}, [x, mask], {}))
            return Tensor(name)

        return call._replace(
            args=mapped(_sorted(args), masked), kwargs=kwargs, misses_mask=misses_mask
        )

    def _on_each_step(self, call: Call) -> Tensor:
        [x] = tensors(call.args)
        rows = self._operation(f"{call.name}/steps_to_batch", "StepsToBatch", x)
        inner = call.layer["config"]["layer"]
        [y] = tensors(self._open(call._replace(layer=inner, args=[rows])))
        return self._operation(call.name + "/batch_to_steps", "BatchToSteps", y, x)

    def _time_major(self, call: Call) -> list[Tensor]:
        """The result, and as many states as any layer has."""
        x, *states = tensors(call.args)
        turned = self._operation(f"{call.name}/batch_major", "Swapaxes", x, 0, 1)
        self.calls.append(call._replace(args=[[turned, *states]]))
        config = (call.layer["config"].get("layer") or call.layer)["config"]
        outputs = [Tensor(call.name, index) for index in range(6)]
        if config["return_sequences"]:
            outputs[0] = self._operation(f"{call.name}/time_major", "Swapaxes", outputs[0], 0, 1)
        return outputs

    def _operation(self, name: str, function: str, *args: Any) -> Tensor:
        layer = {"class_name": function, "module": "keras.ops", "config": {}}
        self.calls.append(Call(name, layer, list(args), {}))
        return Tensor(name)


def takes_masks_away(layer: Json, origin: Origin) -> bool:
    """Whether running it takes the masks off its inputs, for every layer that runs later."""
    return layer["class_name"] == "MultiHeadAttention" and origin.version >= (3, 8)


def keyed(structure: Any) -> list[tuple[str | None, Tensor]]:
    """A model's inputs or outputs in the stored order, each with its key if it is in a dict.

    Where several dicts have one key, its whole path stands for it.
    """
    found = [(path or (0,), x) for path, x in paths(structure)]
    uses = Counter(path[-1] for path, _ in found)

    def key(path: tuple[Any, ...]) -> str:
        return "/".join(map(str, path if uses[path[-1]] > 1 else path[-1:]))

    return [(key(path) if isinstance(path[-1], str) else None, x) for path, x in found]


def _by_keyword(layer: Json, args: list[Any], kwargs: Json) -> tuple[list[Any], Json]:
    """Keras 3 stores the arguments as they were written."""
    for kinds, (inputs, names) in _POSITIONAL.items():
        if len(args) > inputs and re.fullmatch(kinds, layer["class_name"]):
            named = dict(zip(names.split(), args[inputs:], strict=False))
            given = {key: x for key, x in named.items() if x is not None}
            return args[:inputs] + args[inputs + len(named) :], kwargs | given
    return args, dict(kwargs)


def _has_several_outputs(layer: Json) -> bool:
    config = layer["config"]
    if layer["class_name"] == "Bidirectional":
        return config["merge_mode"] is None or _has_several_outputs(config["layer"])
    return bool(config.get("return_state"))


def _dtype(config: Json) -> str:
    dtype = config.get("input_dtype") or config.get("dtype")
    return dtype if isinstance(dtype, str) else "float32"


def _sorted(args: list[Any]) -> list[Any]:
    return [dict(sorted(x.items())) if isinstance(x, dict) else x for x in args]
