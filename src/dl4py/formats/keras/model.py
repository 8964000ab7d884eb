"""From a model's calls to a network, one vertex at a time, so that each rule knows its shapes."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial

from dl4py import nn
from dl4py.errors import FormatError, ShapeError, UnsupportedError
from dl4py.formats.keras import compiled, custom, layers, policies
from dl4py.formats.keras.calls import MASKING, Call, Calls, Handover, Input, keyed, takes_masks_away
from dl4py.formats.keras.masks import is_implicit, makes_mask, unordered_user
from dl4py.formats.keras.nodes import Tensor, paths, tensors
from dl4py.formats.keras.operation import Operation, as_data
from dl4py.formats.keras.optimizer_state import state_of
from dl4py.formats.keras.optimizers import optimizer_of
from dl4py.formats.keras.rule import Imported, Site
from dl4py.formats.keras.stored import WEIGHTS, Json, Origin, leaves
from dl4py.graph import Value
from dl4py.nn.assembly import Assembly
from dl4py.nn.configuration import Configuration, Vertex, in_dl4j_order
from dl4py.nn.input_type import is_channels_last
from dl4py.nn.keras.preprocessors import PermutePreprocessor
from dl4py.nn.keras.wiring import MaskVertex, OutputVertex, Shared
from dl4py.nn.keras.wrappers import WithLoss
from dl4py.nn.layer import GraphVertex, Layer, receiver, setting, unwrapped
from dl4py.nn.layers.masking import Unmasked
from dl4py.nn.network import Network
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.nn.signal import Signal
from dl4py.ops.record import Array
from dl4py.train.schedules import Clock

_SAME_FOR_INTEGERS = r"(?i)^$|\.(cast|NotEqual|TrueDivide|truediv)$"


def convert(model: Json, origin: Origin, given: custom.CustomLayers, device: str) -> Network:
    """Refuses with one error that lists everything unsupported."""
    converter = _Converter(model, origin, given)
    configuration = converter.configuration()
    try:
        assembly = Assembly(configuration)
    except ShapeError as error:  # Keras built it, so it uses its axes in a way that layers cannot
        raise UnsupportedError(str(error)) from None
    is_chain = model["class_name"] == "Sequential" and configuration.is_chain
    kind = nn.MultiLayerNetwork if is_chain else nn.ComputationGraph
    network = kind._from(assembly, converter.parameters, device)
    network._set_state(converter.updater_state, Clock(converter.stored_state.iteration))
    return network


class _Converter:
    def __init__(self, model: Json, origin: Origin, given: custom.CustomLayers) -> None:
        self._origin, self._custom = origin, given
        self._flat = flat = Calls(model, origin)
        self._calls = {call.name: call for call in flat.calls}
        self._compiled = model.get("compile_config") or {}
        self._outputs = keyed(flat.outputs)
        places = [path for path, _ in paths(flat.outputs)]
        self._losses = compiled.losses_of(self._compiled, places, flat.output_names)
        self._dtype = policies.dtype_of(model)
        formats = (layers.data_format_of(call.layer) for call in flat.calls)
        self._channels_last = next(filter(None, formats), None) != "channels_first"
        self._inputs = {name: self._input_type(x) for name, x in flat.inputs.items()}
        self._sketch = Assembly.of_inputs(self._inputs, self._dtype)
        self._vertices: dict[str, Vertex] = {}
        self._built: dict[Tensor, str] = {Tensor(name): name for name in flat.inputs}
        self._owners: dict[int, str] = {}
        self._unmasked: dict[Tensor, str] = {}
        self._mask_makers: dict[Value | None, Call] = {}
        self._refusals: dict[str, list[str]] = defaultdict(list)
        self._unknown: list[Json] = []
        self._optimizer = optimizer_of(self._compiled, origin)
        self.stored_state = state_of(model, flat.calls, self._optimizer, origin)
        self.parameters: dict[str, Array] = {}
        self.updater_state: dict[str, list[Array]] = defaultdict(list)

    def configuration(self) -> Configuration:
        for name, given in self._flat.inputs.items():
            if len(given.shape) == 1:  # fed as rows of one
                x = Tensor(name)
                self._built[x] = self._reshaped(f"{name}/squeezed", "Squeeze", x)
        for call in self._flat.calls:
            self._attempt(call)
        for handover in [] if self._refusals else self._flat.handovers:
            if reason := self._changed_on_entry(handover):
                self._refusals[f"a nested model that {reason}"].append(handover.model)
        self._unmasked.clear()  # outputs keep their names
        if not self._refusals:
            outputs = tuple(self._output(key, tensor) for key, tensor in self._outputs)
        if self._refusals:
            lines = [f"  {x} ({len(y)}×, as in {y[0]!r})" for x, y in self._refusals.items()]
            lines += [custom.how_to_give(self._unknown)] if self._unknown else []
            raise UnsupportedError("\n".join(["these layers are not supported:", *lines]))
        whole = Configuration(inputs=self._inputs, vertices=self._vertices, outputs=outputs)
        needed = whole.ancestors(*outputs)  # not so the operations by which Keras computes masks
        vertices = {name: vertex for name, vertex in self._vertices.items() if name in needed}
        for name, stored in zip(outputs, self._losses, strict=True):
            vertices[name] = self._with_loss(name, stored)
        return replace(
            whole,
            vertices=in_dl4j_order(list(self._inputs), vertices),
            dtype=self._dtype,
            **(self._optimizer.settings if self._optimizer else {}),
        )

    def _with_loss(self, output: str, stored: compiled.StoredLoss | bool | None) -> Vertex:
        """DL4J has classes with a loss for some layers, and their rules have chosen those."""
        vertex = self._vertices[output]
        loss = stored and compiled.loss_for(stored, "identity", self._origin.version)
        if not loss or setting(vertex.layer, "loss") or self._sketch.signal(output).rank < 2:
            return vertex
        return replace(vertex, layer=WithLoss(vertex.layer, loss))

    def _changed_on_entry(self, handover: Handover) -> str | None:
        """Keras casts what a model is given, and adds or drops a last axis of size one."""
        model, x, (shape, dtype) = handover
        value = self._signal(x).value
        if value.rank != len(shape):
            return f"takes {len(shape)} axes and is given {value.rank}"
        if value.dtype == dtype or ("float" in value.dtype and dtype in ("float32", "float64")):
            return None
        users = [
            call.layer
            for call in self._flat.calls
            if call.name.startswith(f"{model}/") and x in tensors([call.args, call.kwargs])
        ]
        if dtype in ("float32", "float64"):  # layers convert integers, and masks compare them
            is_same = all(re.search(_SAME_FOR_INTEGERS, layers.function_of(y)) for y in users)
        else:
            is_same = dtype in ("int32", "int64") and (
                "float" not in value.dtype
                or all(y["class_name"] in ("Embedding", "NotEqual") for y in users)
            )
        return None if is_same else f"casts {value.dtype} to {dtype}; cast before calling it"

    def _input_type(self, given: Input) -> nn.InputType:
        dtype = None if "float" in given.dtype else given.dtype
        if given.dtype == "string":
            raise UnsupportedError("inputs of text are not supported. Feed the token numbers")
        _, *sizes = given.shape
        if self._channels_last and len(sizes) > 1:
            return nn.InputType(sizes[-1], tuple(sizes[:-1]), channels_last=True, dtype=dtype)
        return nn.InputType(sizes[0] if sizes else 1, tuple(sizes[1:]), dtype=dtype)

    def _attempt(self, call: Call) -> None:
        kind = call.layer["class_name"]
        try:
            key = custom.key_for(call.name, call.layer, self._custom)
            if key is None and kind != MASKING and not layers.is_known(call.layer):
                self._unknown += [] if layers.is_built_in(call.layer) else [call.layer]
                raise UnsupportedError(layers.function_of(call.layer))
            if all(Tensor(x.source) in self._built for x in tensors([call.args, call.kwargs])):
                self._built[Tensor(call.name)] = self._place(call, key)
            elif key is None and kind != MASKING:  # it follows a refused layer
                layers.check_settings(call, self._origin)
        except FormatError as error:
            raise FormatError(f"layer {call.name!r}: {error}") from None
        except (UnsupportedError, ShapeError) as error:
            reason = str(error).removeprefix(f"layer {call.name!r} ")
            self._refusals[f"{kind} {reason}".strip()].append(call.name)

    def _place(self, call: Call, key: str | None) -> str:
        """The name of the vertex that gives the call's first output."""
        if (kind := call.layer["class_name"]) == MASKING:
            x, mask = call.args
            maker = self._mask_makers.get(self._signal(x).mask)
            if maker and is_implicit(mask, maker, self._calls):
                return self._name(x)
            if not isinstance(mask, Tensor):
                raise UnsupportedError("with a constant mask")
            return self._add(call.name, MaskVertex(), [self._name(x), self._name(mask)])
        if kind == "Softmax" and self._is_given_a_mask(call):
            raise UnsupportedError("on a masked input")
        if kind == "Embedding" and self._signal(tensors(call.args)[0]).rank == 1:
            column = Tensor(f"{call.name}/column")
            self._built[column] = self._reshaped(column.source, "ExpandDims", *tensors(call.args))
            self._built[Tensor(call.name)] = self._place(call._replace(args=[column]), key)
            return self._reshaped(f"{call.name}/squeezed", "Squeeze", Tensor(call.name))
        [leaf, *_] = leaves(call.layer)
        weights = leaf["config"].get(WEIGHTS, [])
        by_rule = partial(layers.imported, call, self._site, self._origin, key, self._custom)
        imported, inputs = by_rule(weights)
        if key is None:
            dtypes = (self._signal(x).value.dtype for x in inputs)
            policies.check_uncast(call.layer, dtypes, self._origin)
        name = next((k for k, x in self._outputs if k and x == Tensor(call.name)), call.name)
        layer, owner = imported.layer, self._owners.setdefault(id(leaf["config"]), name)
        if weights and owner != name:
            layer = Shared(layer, owner)
        self._add(name, layer, [*map(self._name, inputs)], imported.preprocessor)
        if owner == name or not weights:
            self.parameters |= self._by_name(name, imported, weights if key else None)
            for slot in self.stored_state.slots.get(id(leaf["config"]), ()):
                arrays = self._by_name(name, by_rule(slot)[0], slot if key else None)
                for parameter, array in arrays.items():
                    self.updater_state[parameter].append(array)
        if makes_mask(call) and (mask := self._sketch.signal(name).mask):
            self._mask_makers[mask] = call
        if takes_masks_away(call.layer, self._origin):
            self._unmask(name, call)
        return name

    def _is_given_a_mask(self, call: Call) -> bool:
        sources = (self._calls.get(x.source) for x in tensors(call.args))
        return any(x and x.layer["class_name"] == MASKING for x in sources)

    def _unmask(self, name: str, taker: Call) -> None:
        """For the calls that follow."""
        for place, x in enumerate(tensors(taker.args)):
            if (call := self._calls.get(x.source)) and call.layer["class_name"] == MASKING:
                x = call.args[0]
            if self._sketch.signal(source := self._name(x)).mask:
                if rival := unordered_user(x, taker, self._calls):
                    raise UnsupportedError(
                        f"beside {rival.layer['class_name']} on one masked input, where Keras's "
                        "result depends on which it runs first"
                    )
                layer = Unmasked(nn.ActivationLayer(activation="identity"))
                self._unmasked[x] = self._add(f"{name}/unmasked_{place}", layer, [source])

    def _reshaped(self, name: str, function: str, x: Tensor) -> str:
        """With or without an axis 1 of size one: layers take no less than rows."""
        operation = Operation(function=f"keras.ops.{function}", arguments=as_data([x, 1], {})[0])
        return self._add(name, operation, [self._name(x)])

    def _signal(self, tensor: Tensor) -> Signal:
        return self._sketch.signal(self._name(tensor))

    def _by_name(
        self, name: str, imported: Imported, custom_weights: list[Array] | None
    ) -> dict[str, Array]:
        """A user's layer takes the stored arrays in the order in which it declares parameters."""
        if custom_weights is None:
            return {f"{name}_{key}": x for key, x in imported.parameters.items()}
        declared = [p for p in self._sketch.parameters if p.vertex == name]
        wanted, found = [p.shape for p in declared], [x.shape for x in custom_weights]
        if wanted != found:
            raise FormatError(f"the file has weights of {found}, the given layer of {wanted}")
        return {p.name: x for p, x in zip(declared, custom_weights, strict=True)}

    def _site(self, call: Call, inputs: list[Tensor], weights: list[Array]) -> Site:
        signals = [*map(self._signal, inputs)]
        if any(x.rank < 2 for x in signals):
            raise UnsupportedError("on a value with fewer than two axes")
        shapes = tuple(
            (None, *(size if isinstance(size, int) else None for size in x.to_array().shape[1:]))
            for x in signals
        )
        layout = signals[0].channels_last if signals[0].rank > 2 else None
        places = [i for i, (_, x) in enumerate(self._outputs) if x == Tensor(call.name)]
        return Site(
            shape=shapes[0],
            channels_last=self._channels_last if layout is None else layout,
            loss=bool(places) and self._losses[places[0]],
            is_masked=any(x.mask and x.rank > 2 for x in signals),
            weights=weights,
            keras_version=self._origin.version,
            is_output=bool(places),
            shapes=shapes,
            is_version_guessed=self._origin.is_guessed,
        )

    def _name(self, tensor: Tensor) -> str:
        """A layer's further outputs become vertices "layer:1" and so on when they are used."""
        if tensor not in self._built:
            source = self._built[Tensor(tensor.source)]
            key = next((k for k, x in self._outputs if k and x == tensor), None)
            if tensor.index > len(self._sketch.signal(source).further):
                raise UnsupportedError(f"on output {tensor.index} of {source!r}")
            name = key or f"{source}:{tensor.index}"
            self._built[tensor] = self._add(name, OutputVertex(tensor.index), [source])
        return self._unmasked.get(tensor) or self._built[tensor]

    def _output(self, key: str | None, tensor: Tensor) -> str:
        name = self._name(tensor)
        is_repeated = sum(x == tensor for _, x in self._outputs) > 1
        if name in self._inputs or (key and key != name) or (is_repeated and not key):
            copies = (f"{name}/output_{number}" for number in range(len(self._outputs)))
            copy = key or next(x for x in copies if x not in self._vertices)
            return self._add(copy, nn.ActivationLayer(activation="identity"), [name])
        return name

    def _add(
        self,
        name: str,
        layer: Layer,
        inputs: list[str],
        preprocessor: InputPreProcessor | None = None,
    ) -> str:
        if name in self._vertices or name in self._inputs:
            raise UnsupportedError(f"with the name {name!r}, which another layer or key has too")
        is_plain = len(inputs) == 1 and not isinstance(unwrapped(layer), GraphVertex)
        for place in [] if preprocessor else self._misread(layer, inputs):
            # To Keras an array is an array, which each layer may read in its own layout.
            as_it_lies = PermutePreprocessor(range(1, self._sketch.signal(inputs[place]).rank))
            if is_plain:
                preprocessor = as_it_lies
            else:
                vertex = nn.PreprocessorVertex(as_it_lies)
                inputs[place] = self._add(f"{name}/input_{place}", vertex, [inputs[place]])
        self._vertices[name] = Vertex(layer, tuple(inputs), preprocessor)
        self._sketch.add(name, self._vertices[name])
        return name

    def _misread(self, layer: Layer, inputs: list[str]) -> list[int]:
        """Which inputs have another layout than the layer, or else than its first input."""
        if unwrapped(layer).any_layouts:
            return []
        signals = enumerate(map(self._sketch.signal, inputs))
        layouts = {i: x.channels_last for i, x in signals if x.rank > 2}
        layouts = {place: layout for place, layout in layouts.items() if layout is not None}
        format = getattr(receiver(layer), "data_format", None)
        first = next(iter(layouts.values()), False)
        wanted = is_channels_last(format, len(format)) if format else first
        return [place for place, layout in layouts.items() if layout != wanted]
