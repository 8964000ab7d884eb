"""Finds a model's head, and puts a new one in its place."""

import math
from collections.abc import Sequence
from typing import Any, cast

from dl4py import nn, ops
from dl4py.errors import ConfigurationError, option, unknown_name
from dl4py.graph import Constant, Node, Value
from dl4py.graph.scopes import is_within
from dl4py.graph.walks import ancestry, descendants
from dl4py.jobs.models import AnyModel, type_at
from dl4py.jobs.padding import lost_mask, padding_mask
from dl4py.jobs.targets import Target
from dl4py.nn.assembly import labels_name
from dl4py.nn.grafting import shape_of
from dl4py.nn.keras.wiring import MaskVertex
from dl4py.nn.network import Network
from dl4py.nn.transfer import TransferLearning
from dl4py.ops.control import If, While
from dl4py.samediff import SameDiff

_QUANTISERS = "QuantizeLinear", "DynamicQuantizeLinear"
_IMAGENET_WIDTHS = 1000, 1001


def find_cut(model: AnyModel) -> str:
    """Of a model with one head."""
    return find_cuts(model)[0]


def find_cuts(model: AnyModel) -> list[str]:
    """What feeds the last op with weights, if that op scores classes; or each of several such.

    A model without a head, such as a Keras application without its top, is cut at its output.
    """
    if len(outputs := model._prediction_outputs()) != 1:
        raise ConfigurationError(f"the model has the outputs {outputs}. Choose a {option('cut')}")
    path = _Path(model, output := model._graph[outputs[0]])
    if heads := path.averaged_heads():
        return [*dict.fromkeys(path.features_of(head).name for head in heads)]
    last = next(filter(path.is_weighted, reversed(path.nodes)), None)
    cut = path.features_of(last) if last else output
    if last and not path.is_bypassed(last) and path.is_head(last):
        if cut.type.is_float:
            return [cut.name]
        if path.quantised & {*last.inputs} and cut.dtype in ("int8", "uint8"):
            raise ConfigurationError(
                f"the model's head takes {cut.name!r}, which is {cut.type}, and a new one needs "
                f"floats. Use the model from before it was quantised, or choose a {option('cut')}"
            )
    if logits := _logits(output):
        likely = cut if last and cut.type.is_float else logits
        raise ConfigurationError(
            f"found no head to replace, and {output.name!r} is the result of a softmax, which "
            f"keeps little of the features. Choose a {option('cut')}, such as {likely.name!r}"
        )
    return [output.name]


class _Path:
    """The ops between a model's inputs and its output."""

    def __init__(self, model: AnyModel, output: Value) -> None:
        self._model, self._output, graph = model, output, model._graph
        self.nodes = nodes = ancestry(graph, [output])
        self._fed = descendants(nodes, map(graph.__getitem__, model._feature_inputs()))
        matrices = (graph[x.name] for x in model._parameters() if x.role in ("weight", "embedding"))
        stored = (x.outputs[0] for x in nodes if isinstance(x.op, Constant))
        self.quantised = {x for x in stored if x.dtype in ("int8", "uint8") and x.rank > 1}
        self._weights = descendants(nodes, [*matrices, *self.quantised]) - self._fed

    def is_weighted(self, node: Node) -> bool:
        return bool(self._data_of(node) and self._weights & {*node.inputs})

    def features_of(self, node: Node) -> Value:
        """What it takes: in a network a layer's result, and from before any quantisation."""
        cut, layers = self._data_of(node)[0], self._model._layer_types()
        while layers and cut.name not in layers:
            cut = self._data_of(cut.producer)[0]
        return self._data_of(cut.producer)[0] if cut.producer.op.label in _QUANTISERS else cut

    def is_bypassed(self, node: Node) -> bool:
        """Whether other features join its result, as in a residual block or between towers."""
        nodes, later = self.nodes, descendants(self.nodes, node.outputs)
        joined = {x for y in nodes if y is not node and later & {*y.inputs} for x in y.inputs}
        # Dynamic quantisation computes a scale from the data, and applies it after the op.
        scales = {x for one in nodes if one.op.label in _QUANTISERS for x in one.outputs[1:]}
        joined = {x for x in joined if x and scales.isdisjoint(x.producer.inputs)}
        return any(x and x.type.is_float and x.type.rank != 0 for x in (joined & self._fed) - later)

    def is_head(self, node: Node) -> bool:
        """A map that is still to be pooled holds features, unless there is a sign of classes.

        SqueezeNet and MobileNet without its top both end in a 1×1 convolution and an average.
        One that makes features widens them, and not to ImageNet's number of classes.
        """
        model, output = self._model, self._output
        if isinstance(node.op, If | While):  # it may hold the whole model
            return False
        if _width(node.outputs[0]) or labels_name(output.name) in model._graph.values:
            return True
        if output.name in model._output_specs:  # an output layer, from a file that dl4py wrote
            return not model._output_specs[output.name].is_hidden
        if not (width := _width(output)):
            return False
        if _logits(output) or len(model.class_names or ()) == width:
            return True
        sizes = next(x for x in node.inputs if x and x in self._weights).type.dims or ()
        sides: list[Any] = [size for size in sizes if size != 1]
        is_pointwise = len(sides) == 2 and width in sides
        return is_pointwise and (width < max(sides) or width in _IMAGENET_WIDTHS)

    def averaged_heads(self) -> list[Node]:
        """Several that each give the output's width from one body, as in a distilled DeiT."""
        heads, reached = list[Node](), {self._output}
        for node in reversed(self.nodes):
            if reached.isdisjoint(node.outputs):
                continue
            if self.is_weighted(node):
                heads.insert(0, node)
            elif floats := [x for x in self._data_of(node) if x.type.is_float]:
                reached.update(floats)
            else:
                return []
        if not heads[1:] or not (width := _width(self._output)):
            return []
        bodies = [ancestry(self._model._graph, self._data_of(head)[:1]) for head in heads]
        is_body = all(any(map(self.is_weighted, x)) and {*heads}.isdisjoint(x) for x in bodies)
        return heads if is_body and all(_width(x.outputs[0]) == width for x in heads) else []

    def _data_of(self, node: Node) -> list[Value]:
        """Floats first, since a reshape or a lookup also takes integers from the data."""
        data = (x for x in node.inputs if x and x in self._fed)
        return sorted(data, key=lambda x: not x.type.is_float)


def _width(value: Value) -> int | None:
    """Of a value that is a row for each example, apart from axes of size 1."""
    sizes = [size for size in (shape_of(value) or (None, None, None))[1:] if size != 1]
    return None if sizes[1:] else math.prod(size or -1 for size in sizes)


def _logits(value: Value) -> Value | None:
    """What the softmax takes, if `value` is the result of one."""
    op, source = value.producer.op, next(iter(value.producer.inputs), None)
    if op.label.lower().endswith("softmax"):
        return source
    only_moves = (op.usage and op.usage.form == "rearrange") or "quantize" in op.label.lower()
    return _logits(source) if source and only_moves else None


def with_new_head(
    model: AnyModel, cuts: Sequence[str], target: Target, *, is_padded: bool
) -> TransferLearning[Any]:
    """Everything that the `cuts` do not need is removed. Feature maps and sequences are averaged.

    `is_padded` says that the features come with a mask.
    """
    layers, transfer = model._layer_types(), TransferLearning[Any](model)
    cut, *others = cuts
    if layers and cut not in layers and not any(is_within(x, cut) for x in layers):
        raise unknown_name("layer to cut at named", cut, layers)
    cut = cut if cut in layers else _result_of(model, cut, transfer.layers_in(cut))
    type = type_at(model, cut)
    unused = set.intersection(*map(model._layers_unused_by, (cut, *others)))
    if target.per_step and type.rank != 3:
        raise ConfigurationError(
            f"the label changes within a sequence, but {cut!r} has no features for each step. "
            f"Give each sequence one label, or choose a {option('cut')} before the pooling"
        )
    if not layers:
        transfer = _declared(cast(SameDiff, model), cut, type)
    transfer.fine_tune_configuration(tbptt_length=0)  # one update for each batch
    for name in unused:
        transfer.remove_vertex_keep_connections(name)

    def added(name: str, layer: Any, *inputs: str) -> str:
        while name in model._graph.values.keys() - unused:
            name = f"new_{name}"
        transfer.add_layer(name, layer, *inputs)
        return name

    if others:
        cut = added("head_merge", nn.MergeVertex(), cut, *others)
    if type.rank > 2 and not target.per_step:
        if layers and (masked := lost_mask(cast(Network, model), cut, is_padded)):
            cut = added("head_mask", MaskVertex(), cut, masked)
        cut = added("head_pool", nn.GlobalPoolingLayer(pooling_type="avg"), cut)
    return transfer.set_outputs(added("head", target.layer(), cut))


def _result_of(model: AnyModel, scope: str, names: list[str]) -> str:
    """The one among a scope's layers or tensors that the others lead to."""
    graph = model._graph
    values = [x for x in map(graph.__getitem__, dict.fromkeys(names)) if x.type.is_float]
    taken = {x for node in ancestry(graph, values) for x in node.inputs}
    ends = [x.name for x in values if x not in taken] or names
    if len(ends) > 1:
        raise ConfigurationError(
            f"the scope {scope!r} ends in {ends}. Choose one as {option('cut')}"
        )
    return ends[0]


def _declared(model: SameDiff, cut: str, type: nn.InputType) -> TransferLearning[Any]:
    found = padding_mask(model, cut, 1 if type.channels_last else 2) if type.rank == 3 else None
    mask, padding = found or (None, False)
    if mask and padding:  # pooling needs the opposite, and the caller's model stays as it is
        model = TransferLearning[Any](model).set_outputs(cut).build()
        mask = ops.equal(ops.cast(model._graph[mask], "float32"), 0).name
    return TransferLearning[Any](model).declare(cut, type, mask=mask)
