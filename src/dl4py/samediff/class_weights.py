"""Class weights for a graph's own loss: a factor on its terms, just before they are reduced."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.graph import Graph, Macro, Node, Type, Value
from dl4py.graph.copying import copied, same
from dl4py.graph.walks import descendants
from dl4py.library.table import Named, find
from dl4py.ops.record import Array
from dl4py.ops.reduction import Reduce
from dl4py.samediff.targets import Target
from dl4py.train.class_weights import CLASS_WEIGHTS, by_class

DIVISIONS = ("div", "divide", "realdiv", "divide_no_nan", "divnonan")
_REDUCTIONS = ("reduce_sum", "reduce_mean", "reducesum", "reducemean", "sum", "mean")
_LINEAR = ("identity", "add", "sub", "subtract", "neg", "cast")
_SCALINGS = ("mul", "multiply", *DIVISIONS)


def weights_of(labels: Array, target: Target, classes: int | None, given: Sequence[float]) -> Array:
    """[batch, *steps or pixels], for labels as they are fed."""
    spec = target.spec
    picks_one = spec.activation != "sigmoid" or classes == 1
    weights = by_class(given, classes if picks_one and spec.activation != "identity" else None)
    if target.is_sparse:
        return np.take(weights, labels.astype(int))
    shares = np.moveaxis(labels, spec.axis, -1) if labels.ndim > 1 else labels[:, None]
    result: Array = (np.concatenate([1 - shares, shares], -1) if classes == 1 else shares) @ weights
    return result


def weighted(graph: Graph, losses: Sequence[str], labels: str, target: Target) -> Graph:
    """A copy whose losses take `weights_of` as the feed CLASS_WEIGHTS."""
    fitted = descendants(graph.nodes, [graph[labels]])
    fitted &= descendants(graph.nodes, _sources(target.value))
    sites = {node for name in losses for node in _reducers(graph[name], fitted)}

    def rebuild(copy: Graph, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        if node not in sites:
            return same(copy, node, inputs)
        weights = copy.values.get(CLASS_WEIGHTS)
        weights = weights or copy.placeholder(CLASS_WEIGHTS, Type("float32", None))
        # A layer's terms have their classes second. Any other loss has them where the labels do.
        weigh = _Weigh(isinstance(node.op, Reduce) or target.spec.axis == 1)
        if isinstance(node.op, Named) and "reduction" in node.op.arguments:
            return [_loss_op(copy, node.op, inputs, weigh, weights)]
        if _reduces_all(node):
            return same(copy, node, [weigh(inputs[0], weights), *inputs[1:]])
        return [weigh(same(copy, node, inputs)[0], weights)]

    return copied(graph, rebuild)


def _sources(scores: Value) -> list[Value]:
    """With the logits, from which a cross-entropy branches off before the activation."""
    found = [scores]
    while not found[-1].producer.op.label.lower().endswith(("softmax", "sigmoid")):
        if not (inputs := found[-1].producer.inputs)[:1] or not inputs[0]:
            return found
        found.append(inputs[0])
    return [x for x in found[-1].producer.inputs if x]


def _reducers(loss: Value, fitted: set[Value | None]) -> list[Node]:
    """The nodes that make one number of each example's terms, or make the terms that are left."""
    node, label = loss.producer, loss.producer.op.label.lower()
    if loss not in fitted:
        return []
    if _reduces_all(node) or "reduction" in node.op.arguments or loss.type.dims:
        return [node]
    terms = [x for x in node.inputs if x and x in fitted]
    is_scaled = label in _SCALINGS and len(terms) == 1
    if label in _LINEAR or (is_scaled and (label not in DIVISIONS or terms[0] is node.inputs[0])):
        return [site for x in terms for site in _reducers(x, fitted)]
    raise UnsupportedError(
        f"class weights need a loss that is a sum or a mean of the examples' terms, but "
        f"{loss.name!r} comes from {node.op.label}. Weight the terms in the graph instead"
    )


def _reduces_all(node: Node) -> bool:
    is_sum = node.op.kind in ("sum", "mean") if isinstance(node.op, Reduce) else False
    is_sum = is_sum or node.op.label.lower() in _REDUCTIONS
    takes_terms = bool(node.inputs[0] and node.inputs[0].type.dims != ())
    return is_sum and takes_terms and not node.outputs[0].type.dims


def _loss_op(
    graph: Graph, op: Named, inputs: Sequence[Value | None], weigh: "_Weigh", weights: Value
) -> Value:
    reduction, own = op.arguments["reduction"], inputs[1]
    [terms] = find(op.name).apply(graph, *inputs, **op.arguments | {"reduction": "none"})
    terms = weigh(terms, weights)
    if reduction in ("none", "sum") or not own:
        return terms if reduction == "none" else ops.reduce("sum", terms)
    counted = own if reduction == "mean_by_weight" else ops.not_equal(own, 0)
    divisor = ops.reduce("mean", ops.cast(counted, terms.dtype))
    return ops.reduce("mean", terms) / ops.where(ops.equal(divisor, 0), 1, divisor)


@dataclass(frozen=True)
class _Weigh(Macro):
    classes_second: bool

    def expand(self, terms: Value, weights: Value) -> tuple[Value, ...]:
        if (missing := terms.rank - weights.rank) < 0:
            raise UnsupportedError("class weights need a term of the loss for each label")
        first = 1 if self.classes_second and weights.rank > 1 else weights.rank
        factors = ops.unsqueeze(ops.cast(weights, terms.dtype), *range(first, first + missing))
        return (ops.ensure_shape(terms * factors, terms.shape),)

    def infer_unranked(self, *types: Type) -> Type:
        return types[0]
