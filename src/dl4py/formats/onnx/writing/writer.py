"""From a network or a graph to an ONNX file."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper
from torch import Tensor

from dl4py import ops
from dl4py.compiler.simplify.planner import plan
from dl4py.errors import Dl4pyError, UnsupportedError, located
from dl4py.formats.onnx.metadata import add_metadata
from dl4py.formats.onnx.preprocessing import add_record, scaled_name
from dl4py.formats.onnx.writing.encoding import Encoder
from dl4py.formats.onnx.writing.kernels import IR_VERSION, OPSET
from dl4py.formats.onnx.writing.lowering import Lowering, Stored
from dl4py.formats.onnx.writing.masks import MAX_MASKS, last_masked, maskable_inputs, masked_graph
from dl4py.formats.onnx.writing.native import Native
from dl4py.formats.onnx.writing.preprocessing import surround
from dl4py.formats.onnx.writing.rules.control import branch, length_of
from dl4py.formats.onnx.writing.storing import store
from dl4py.formats.onnx.writing.whole_numbers import as_declared, remarks_on_ids
from dl4py.graph import Constant, Default, Graph, Placeholder, Type, Value
from dl4py.nn.assembly import mask_name
from dl4py.nn.network import Network
from dl4py.ops.normalization import MovingAverage
from dl4py.pipeline.codec import is_data
from dl4py.pipeline.graph import Preprocessing
from dl4py.samediff import SameDiff
from dl4py.samediff.batches import placeholders_of


class Exported(NamedTuple):
    model: ModelProto
    arrays: Mapping[str, NDArray[Any]]
    """Its initializers, which are yet to be stored."""
    remarks: list[str]
    """On what the file does less well than the model."""
    names: set[str]
    """Of all its values."""


def write(
    model: Network | SameDiff,
    path: Path,
    outputs: Sequence[str] | None,
    preprocessing: bool | None,
    strict: bool,
) -> list[str]:
    """Returns the remarks. With `strict`, any is an error."""
    with located(f"cannot save {path}"):
        steps = Preprocessing.of(model, preprocessing)
        keys = [outputs] if isinstance(outputs, str) else list(outputs or ())
        export = _of_network if isinstance(model, Network) else _of_graph
        proto, arrays, remarks, names = export(model, keys, steps)  # type: ignore[arg-type]
        if strict and remarks:
            raise UnsupportedError(f"{'; '.join(remarks)}. Save without strict to accept that")
        inputs, scaled = surround(proto.graph, steps, names)
        add_metadata(proto, model._onnx_metadata if isinstance(model, SameDiff) else b"", model)
        if model.preprocessor is None or is_data(model.preprocessor):
            add_record(proto, model, inputs, scaled)
    store(proto, arrays, path)
    return remarks


def _of_graph(sd: SameDiff, keys: Sequence[Any], steps: Preprocessing) -> Exported:
    keys = keys or sd._predicted({})
    outputs = {x if isinstance(x, str) else x.name: sd._own(x).name for x in keys}
    return Export(sd._graph, sd._variables, _before_labels(outputs, steps)).run()


def _of_network(network: Network, keys: Sequence[str], steps: Preprocessing) -> Exported:
    outputs = _before_labels({name: name for name in keys or network.outputs}, steps)
    graph, dtype = network._assembly.graph, network._configuration.dtype
    exported = _with_masks(network, Export(graph, network._variables, outputs, dtype))
    return exported._replace(remarks=[*exported.remarks, *remarks_on_ids(network)])


def _before_labels(outputs: Mapping[str, str], steps: Preprocessing) -> dict[str, str]:
    return {scaled_name(x) if x in steps.outputs else x: own for x, own in outputs.items()}


def _with_masks(network: Network, export: "Export") -> Exported:
    outputs = [*export.outputs.values()]
    if not (maskable := maskable_inputs(network, outputs)):
        return export.run()
    try:
        if len(maskable) > MAX_MASKS:
            raise UnsupportedError(f"more than {MAX_MASKS} inputs could have one")
        branched = last_masked(network, maskable, outputs)
        return export.run(maskable, partial(masked_graph, network), branched)
    except Dl4pyError as error:
        exported = export.run()
        return exported._replace(remarks=[*exported.remarks, f"it takes no masks, as {error}"])


@dataclass
class Export:
    graph: Graph
    variables: Mapping[str, Tensor]
    outputs: Mapping[str, str]
    """For each name in the file, that of the graph's value."""
    input_dtype: str | None = None
    """The floats that all inputs arrive as, whatever they declare."""

    def run(
        self,
        maskable: Sequence[str] = (),
        masked: Callable[[Collection[str]], Graph] | None = None,
        branched: Sequence[str] = (),
    ) -> Exported:
        """`masked` gives the graph in which some of the `maskable` inputs have masks.

        Only the `branched` values come from such graphs, and the outputs go on from those.
        """
        main = Lowering(self.variables)
        needed = self._needed_inputs(self.graph)
        types = {name: Type(self.input_dtype or x.dtype, x.dims) for name, x in needed.items()}
        masks = {x: types[x] for x in types if isinstance(self.graph[x].producer.op, Default)}
        masks |= {
            mask_name(x): Type(masked([x])[mask_name(x)].dtype, (None, None))
            for x in maskable
            if masked
        }
        inputs = {
            name: main.apply(Placeholder(_at_border(x)))[0] for name, x in (types | masks).items()
        }

        def results(given: Sequence[str], open: Sequence[str]) -> Sequence[Value]:
            if not open:
                graph = masked(given) if masked and given else self.graph
                return self._results(main, graph, branched, inputs, {})
            first, *rest = open
            is_given = ops.greater(length_of(inputs[mask_name(first)]), 0)
            return branch(
                is_given, lambda: results([*given, first], rest), lambda: results(given, rest)
            )

        joined = dict(zip(branched, results([], maskable), strict=True)) if branched else {}
        values = self._results(main, self.graph, [*self.outputs.values()], inputs, joined)
        exact = dict(zip(self.outputs, values, strict=True))
        found = {name: ops.cast(x, _at_border(x.type).dtype) for name, x in exact.items()}
        _describe_batch_norms(self.graph, main)
        names: set[str] = set()
        encoder = Encoder(names)
        model = helper.make_model(
            encoder.main(main, inputs, found | {x: inputs[x] for x in found if x in inputs}),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="dl4py",
            producer_version=version("dl4py"),
        )
        defaults = {name: np.zeros((0, 0), type.dtype) for name, type in masks.items()}
        borders = {name: x.dtype for name, x in exact.items()}
        borders |= {name: type.dtype for name, type in types.items()}
        remarks = [
            f"it has {name!r} as float32, not as {dtype}"
            for name, dtype in borders.items()
            if (found | inputs)[name].dtype != dtype
        ]
        return Exported(model, encoder.arrays | defaults, [*encoder.remarks(), *remarks], names)

    def _needed_inputs(self, graph: Graph) -> dict[str, Type]:
        """With the masks that a graph has from the network whose file it was read from."""
        types = {x: graph[x].type for x in placeholders_of(graph, [*self.outputs.values()])}
        for mask in [graph[x] for x in map(mask_name, types) if x in graph.values]:
            if isinstance(op := mask.producer.op, Default) and op.array.shape == (0, 0):
                types[mask.name] = op.declared
        return types

    def _results(
        self,
        main: Lowering,
        graph: Graph,
        names: Sequence[str],
        inputs: Mapping[str, Value],
        known: Mapping[str, Value],
    ) -> list[Value]:
        types = self._needed_inputs(graph)
        fed = types | {name: graph[name].type for name in known}
        function = plan(graph, fed, names, training=False, keep_sources=True)
        feeds = {
            name: as_declared(name, inputs[name], type.dtype)
            if self.input_dtype and not type.is_float
            else ops.cast(inputs[name], type.dtype)
            for name, type in types.items()
        }
        return main.active.inline(function, [*feeds.values(), *known.values()])


def _at_border(type: Type) -> Type:
    """ONNX Runtime neither takes nor gives NumPy arrays of bfloat16."""
    return Type("float32", type.dims) if type.dtype == "bfloat16" else type


def _describe_batch_norms(source: Graph, main: Lowering) -> None:
    """The core op has no momentum, which `update_batch_norm` needs, and no names for constants."""
    momenta, names = {}, {}
    for node in (x for x in source.nodes if x.origin):
        if isinstance(node.op, MovingAverage):
            momenta[node.origin] = node.op.decay
        elif "momentum" in node.op.arguments:
            momenta[node.origin] = node.op.arguments["momentum"]
        for x in filter(None, node.inputs):
            if isinstance(x.producer.op, Constant):
                names[id(x.producer.op.array)] = x.name
    for node in main.nodes:
        if not isinstance(op := node.op, Native) or op.op_type != "BatchNormalization":
            continue
        if (momentum := momenta.get(node.origin)) is not None:
            node.op = replace(op, attributes={**op.attributes, "momentum": float(momentum)})
        for read in (x.producer for x in node.inputs if x):
            if isinstance(read.op, Constant) and (name := names.get(id(read.op.array))):
                read.op = Stored(read.op.array, name)
