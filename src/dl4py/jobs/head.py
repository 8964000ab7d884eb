"""Finds a classifier's head, puts a new one in its place and gives that a good start."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from dl4py import nn, ops
from dl4py.data import DataSet
from dl4py.errors import ConfigurationError, DataError, Dl4pyError, unknown_name
from dl4py.graph import Constant, Node, Value
from dl4py.graph.scopes import is_within
from dl4py.graph.walks import ancestry, descendants
from dl4py.jobs.models import AnyModel, type_at
from dl4py.jobs.padding import padding_mask
from dl4py.nn.assembly import labels_name
from dl4py.nn.grafting import shape_of
from dl4py.nn.transfer import TransferLearning
from dl4py.samediff import SameDiff

_INVERSE_PENALTY = 10
_QUANTISERS = "QuantizeLinear", "DynamicQuantizeLinear"


def find_cut(model: AnyModel) -> str:
    """What feeds the last op with weights, if that op scores classes.

    A model without a head, such as a Keras application without its top, is cut at its output.
    """
    if len(outputs := model._prediction_outputs()) != 1:
        raise ConfigurationError(f"the model has the outputs {outputs}. Choose a --cut")
    graph, layers = model._graph, model._layer_types()
    nodes = ancestry(graph, [output := graph[outputs[0]]])
    fed = descendants(nodes, map(graph.__getitem__, model._feature_inputs()))
    matrices = (graph[x.name] for x in model._parameters() if x.role in ("weight", "embedding"))
    stored = (x.outputs[0] for x in nodes if isinstance(x.op, Constant))
    quantised = {x for x in stored if x.dtype in ("int8", "uint8") and x.rank > 1}
    weights = descendants(nodes, [*matrices, *quantised]) - fed

    def data_of(node: Node) -> list[Value]:
        """Floats first, since a reshape or a lookup also takes integers from the data."""
        return sorted((x for x in node.inputs if x and x in fed), key=lambda x: not x.type.is_float)

    last = next((x for x in reversed(nodes) if data_of(x) and weights & {*x.inputs}), None)
    cut = data_of(last)[0] if last else output
    while layers and cut.name not in layers:
        cut = data_of(cut.producer)[0]
    if cut.producer.op.label in _QUANTISERS:
        cut = data_of(cut.producer)[0]
    if last and not _is_bypassed(last, nodes, fed):
        # A map of features, still to be pooled, comes from a body's last layer and not from a head.
        sizes = (shape_of(last.outputs[0]) or (None, None, None))[1:]
        if sum(size != 1 for size in sizes) <= 1 or labels_name(output.name) in graph.values:
            if cut.type.is_float:
                return cut.name
            if quantised & {*last.inputs} and cut.dtype in ("int8", "uint8"):
                raise ConfigurationError(
                    f"the model's head takes {cut.name!r}, which is {cut.type}, and a new one "
                    "needs floats. Use the model from before it was quantised, or choose a --cut"
                )
    if logits := _logits(output):
        likely = cut if last and cut.type.is_float else logits
        raise ConfigurationError(
            f"found no head to replace, and {output.name!r} is the result of a softmax, which "
            f"keeps little of the features. Choose a --cut, such as {likely.name!r}"
        )
    return output.name


def _logits(value: Value) -> Value | None:
    """What the softmax takes, if `value` is the result of one."""
    op, source = value.producer.op, next(iter(value.producer.inputs), None)
    if op.label.lower().endswith("softmax"):
        return source
    only_moves = (op.usage and op.usage.form == "rearrange") or "quantize" in op.label.lower()
    return _logits(source) if source and only_moves else None


def _is_bypassed(node: Node, nodes: list[Node], fed: set[Value | None]) -> bool:
    """Whether other features join its result later, as in a residual block or between towers."""
    later = descendants(nodes, node.outputs)
    joined = {x for one in nodes if one is not node and later & {*one.inputs} for x in one.inputs}
    # Dynamic quantisation computes a scale from the data, and applies it after the op.
    scales = {x for one in nodes if one.op.label in _QUANTISERS for x in one.outputs[1:]}
    joined = {x for x in joined if x and scales.isdisjoint(x.producer.inputs)}
    return any(x and x.type.is_float and x.type.rank != 0 for x in (joined & fed) - later)


def with_new_head(model: AnyModel, cut: str, classes: int) -> TransferLearning[Any]:
    """Everything that `cut` does not need is removed. Feature maps and sequences are averaged."""
    layers, transfer = model._layer_types(), TransferLearning[Any](model)
    if layers and cut not in layers and not any(is_within(x, cut) for x in layers):
        raise unknown_name("layer to cut at named", cut, layers)
    cut = cut if cut in layers else _result_of(model, cut, transfer._editor._names(cut))
    type, unused = type_at(model, cut), model._layers_unused_by(cut)
    if isinstance(model, SameDiff):
        transfer = _declared(model, cut, type)
    transfer._editor.model_settings["tbptt_length"] = None  # the new head judges whole sequences
    for name in unused:
        transfer.remove_vertex_keep_connections(name)

    def free(name: str) -> str:
        return free(f"new_{name}") if name in model._graph.values.keys() - unused else name

    if type.rank > 2:
        transfer.add_layer(free("head_pool"), nn.GlobalPoolingLayer(pooling_type="avg"), cut)
        cut = free("head_pool")
    head = free("head")
    return transfer.add_layer(head, nn.OutputLayer(n_out=classes), cut).set_outputs(head)


def _result_of(model: AnyModel, scope: str, names: list[str]) -> str:
    """The one among a scope's layers or tensors that the others lead to."""
    graph = model._graph
    values = [x for x in map(graph.__getitem__, dict.fromkeys(names)) if x.type.is_float]
    taken = {x for node in ancestry(graph, values) for x in node.inputs}
    ends = [x.name for x in values if x not in taken] or names
    if len(ends) > 1:
        raise ConfigurationError(f"the scope {scope!r} ends in {ends}. Choose one as the --cut")
    return ends[0]


def _declared(model: SameDiff, cut: str, type: nn.InputType) -> TransferLearning[Any]:
    found = padding_mask(model, cut, 1 if type.channels_last else 2) if type.rank == 3 else None
    mask, padding = found or (None, False)
    if mask and padding:  # pooling needs the opposite, and the caller's model stays as it is
        model = TransferLearning[Any](model).set_outputs(cut).build()
        mask = ops.equal(ops.cast(model._graph[mask], "float32"), 0).name
    return TransferLearning[Any](model).declare(cut, type, mask=mask)


def solve_head(model: AnyModel, source: str, batches: Iterable[DataSet]) -> None:
    """Fit the new head alone, by logistic regression on its features.

    A random head would need more steps than a small folder gives, and until then its gradients
    would be noise that damages the trained layers.
    """
    [head] = model.outputs
    pairs, averaged = list[tuple[Any, Any]](), 0.0
    for batch in batches:
        averaged = averaged if pairs else _size_before_pooling(model, source, batch)
        pairs.append((model.output([batch], [source])[source], batch.labels))
    features, labels = (np.concatenate(parts) for parts in zip(*pairs, strict=True))
    if not np.isfinite(features).all():
        raise DataError(
            f"the model gives NaN or infinity at {source!r} for this data. Check the features "
            "for missing or huge values"
        )
    centre = features.mean(axis=0, dtype=float)
    centred = features - centre
    # Scaled up, rounding errors would get huge weights, and each runtime rounds differently.
    varies = centred.std(axis=0) > 2 * np.finfo(features.dtype).eps * np.fmax(abs(centre), averaged)
    if not varies.any():
        raise DataError(
            f"the model gives the same features at {source!r} for all examples, up to rounding. "
            "Check that the examples differ and how they are scaled, or choose an earlier --cut"
        )
    centred *= varies
    # One scale for all features: the penalty then means the same for every model.
    spread = np.linalg.norm(centred) / np.sqrt(len(features))
    fitted = LogisticRegression(C=_INVERSE_PENALTY, max_iter=500).fit(centred / spread, labels)
    weights, bias = fitted.coef_.T / spread, fitted.intercept_
    if weights.shape[1] == 1:  # for two classes, scikit-learn gives the difference of the logits
        weights, bias = weights * [-0.5, 0.5], bias * [-0.5, 0.5]
    for key, array in ("W", weights), ("b", bias - centre @ weights):
        model._variables.assign(f"{head}_{key}", array, features.dtype.name)


def _size_before_pooling(model: AnyModel, source: str, batch: DataSet) -> float:
    """An average near 0 has the rounding errors of the larger numbers that went into it."""
    nodes = ancestry(model._graph, [model._graph[source]])
    pool = next((x for x in nodes if x.origin.scope.endswith("head_pool") and x.inputs), None)
    if pool and (maps := pool.inputs[0]):
        with suppress(Dl4pyError):  # a frozen base's cache may hold only the averages
            return float(abs(model.output([batch], [maps.name])[maps.name]).mean(dtype=float))
    return 0.0
