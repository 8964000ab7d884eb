"""Puts a preprocessor's nodes around a model's finished graph, so that they can come off again."""

from collections.abc import Mapping
from functools import partial

from onnx import GraphProto, helper, numpy_helper

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.definitions import type_of
from dl4py.formats.onnx.preprocessing import NODE_PREFIX, scaled_name
from dl4py.formats.onnx.writing.encoding import Encoder
from dl4py.formats.onnx.writing.lowering import Lowering
from dl4py.formats.onnx.writing.rules.control import branch, length_of
from dl4py.graph import Placeholder, Type, Value
from dl4py.nn.assembly import mask_name
from dl4py.pipeline.graph import Preprocessing, raw_name


def surround(
    graph: GraphProto, steps: Preprocessing, taken: set[str]
) -> tuple[dict[str, Type], list[str]]:
    """Returns the inputs that nodes now compute, and the outputs that they scale.

    Those outputs have their `scaled_name` so far. `taken` are the names of the graph's values.
    """
    front, tail = _front(graph, steps, taken), _tail(graph, steps, taken)
    for position, node in enumerate(front.node):
        graph.node.insert(position, node)
    graph.node.extend(tail.node)
    graph.value_info.extend(front.output)  # a runtime cannot infer the size after a resize
    inputs = {x.name: type_of(x.type) for x in graph.input if x.name in steps.inputs}
    declared = {x.name: x for x in front.input}
    replacements = {x.name: declared[raw_name(x.name)] for x in front.output}
    replacements |= {scaled_name(x.name): x for x in tail.output}
    for value in (*graph.input, *(x for x in graph.output if x.name not in steps.inputs)):
        if value.name in replacements:
            value.CopyFrom(replacements[value.name])
    return inputs, [x.name for x in tail.output]


def _front(graph: GraphProto, steps: Preprocessing, taken: set[str]) -> GraphProto:
    lowering, types = Lowering({}), {x.name: type_of(x.type) for x in graph.input}
    inputs: dict[str, Value] = {}

    def features(name: str) -> Value:
        if (key := raw_name(name)) in taken:
            raise UnsupportedError(f"the raw input needs the name {key!r}, which is taken")
        [inputs[key]] = lowering.apply(Placeholder(steps.raw_type(name, types[name])))
        scaled = partial(steps.features, name, inputs[key], types[name])
        its_mask = steps.masks.get(name, mask_name(name))
        if its_mask not in types or inputs[key].rank != 3:
            return scaled()
        mask = inputs.setdefault(its_mask, lowering.apply(Placeholder(types[its_mask]))[0])
        is_given = ops.greater(length_of(mask), 0)
        return branch(is_given, lambda: [scaled(mask)], lambda: [scaled()])[0]

    outputs = {name: features(name) for name in types if name in steps.inputs}
    return _encoded(lowering, inputs, outputs, taken)


def _tail(graph: GraphProto, steps: Preprocessing, taken: set[str]) -> GraphProto:
    lowering, types = Lowering({}), {x.name: type_of(x.type) for x in graph.output}
    inputs, labels = {}, {}
    for name in steps.outputs:
        if (scaled := scaled_name(name)) in types:
            [inputs[scaled]] = lowering.apply(Placeholder(types[scaled]))
            labels[name] = steps.labels(name, inputs[scaled])
    return _encoded(lowering, inputs, labels, taken)


def _encoded(
    lowering: Lowering, inputs: Mapping[str, Value], outputs: Mapping[str, Value], taken: set[str]
) -> GraphProto:
    """Its statistics are Constant nodes, so the nodes alone say what it does."""
    encoder = Encoder(taken)
    part = encoder.main(lowering, inputs, outputs)
    for position, (name, array) in enumerate(encoder.arrays.items()):
        constant = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
        part.node.insert(position, constant)
    for node in part.node:
        node.name = NODE_PREFIX + node.output[0]
    return part
