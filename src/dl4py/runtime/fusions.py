"""The last pass over a plan for the CPU: chains of float32 nodes become fused kernels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dl4py.graph import Function, Node, Op, Type, Value
from dl4py.kernels import attention, sparse
from dl4py.kernels.activations import ACTIVATIONS
from dl4py.kernels.images import Sliding
from dl4py.ops.attention import Attention
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.elementwise import Binary, Clip, Unary
from dl4py.ops.linalg import Linear
from dl4py.ops.normalization import BatchNorm, BatchNormTraining
from dl4py.ops.passthrough import Watch
from dl4py.ops.pooling import MaxPool
from dl4py.ops.reduction import Reduce
from dl4py.runtime.fused.attention import FixedAttention
from dl4py.runtime.fused.excitation import Excite, Squeeze
from dl4py.runtime.fused.methods import (
    Dense,
    Depthwise,
    Direct,
    Method,
    Winograd,
    method_for,
    sliding,
)
from dl4py.runtime.fused.normalization import FixedNormalize, Moments, Normalize, Scaling
from dl4py.runtime.fused.pooled import PooledProduct
from dl4py.runtime.fused.prepared import Prepared, recipes
from dl4py.runtime.fused.product import FixedProduct, Folding, Product, Readying
from dl4py.runtime.fused.replaying import joined
from dl4py.runtime.fused.spatial import ByColour, Gate, Largest, SpatialMean
from dl4py.runtime.planner import needed_nodes
from dl4py.runtime.tensors import Variables


def fuse(function: Function, variables: Variables, *, replayed: bool = False) -> None:
    """Edit the plan in place. The nodes that a chain leaves behind are no longer needed.

    If it will be `replayed`, Python's time does not count, and no weights can be made ready in it.
    """
    graph = function.graph
    results = [graph[name] for name in function.results]
    nodes = needed_nodes(graph, results)
    fuser = _Fuser(nodes, results, variables, replayed)
    graph.nodes = [new for node in nodes for new in fuser.in_place_of(node)]
    graph.nodes = [*joined(needed_nodes(graph, results), results, fuser.learning, variables)]


def _fits_kernels(node: Node) -> bool:
    """Shape inference looks only at the first axis of a bias or a norm's parameter."""
    match node.op:
        case BatchNorm() | BatchNormTraining():
            vectors = node.inputs[1:]
        case Conv() | DepthwiseConv() | Linear():
            vectors = node.inputs[2:]
        case _:
            vectors = ()
    is_plain = all(map(_is_plain, (*node.inputs, *node.outputs)))
    return is_plain and all(x.rank == 1 for x in vectors if x)


def _is_plain(x: Value | None) -> bool:
    """Whether kernels can take it: they trust the sizes, and have no case for empty tensors."""
    return not x or (x.dtype == "float32" and x.type.is_static and all(x.type.sizes))


@dataclass
class _Chain:
    """The nodes after a product or a norm that run inside it."""

    end: Value
    norm: Node | None = None
    residual: Value | None = None
    activation: str | None = None


class _Fuser:
    def __init__(
        self, nodes: Sequence[Node], results: Sequence[Value], variables: Variables, replayed: bool
    ) -> None:
        self._variables, self._replayed = variables, replayed
        self._recipes = {} if replayed else recipes(nodes)
        self._users: dict[Value | None, list[Node | None]] = defaultdict(list)
        self.learning: set[Value | None] = set()
        """The values that a gradient may pass through."""
        for node in nodes:
            for value in node.inputs:
                self._users[value].append(node)
            if isinstance(node.op, Watch) or not self.learning.isdisjoint(node.inputs):
                self.learning.update(node.outputs)
        for value in results:
            self._users[value].append(None)
        self._replaced: dict[Node, list[Node]] = {}

    def in_place_of(self, node: Node) -> list[Node]:
        """A chain's kernel takes the place of its last node, where all its inputs are there."""
        if node not in self._replaced and _fits_kernels(node):
            self._fuse(node)
        return self._replaced.get(node, [node])

    def _fuse(self, node: Node) -> None:
        inputs: Any = node.inputs
        y = node.outputs[0]
        if method := method_for(node, y in self.learning, self._replayed):
            self._fuse_product(node, method)
        match node.op:
            case BatchNorm() | BatchNormTraining() if y.rank in (2, 4):
                self._fuse_norm(node, node.op.eps)
            case MaxPool() if moves := _max_pooling(node):
                self._end(node, y, Largest(moves), *inputs)
            case Attention(scale) if y not in self.learning and attention.takes(
                inputs[1].shape[2], inputs[1].shape[3], inputs[2].shape[3]
            ):
                self._end(node, y, FixedAttention(scale), *inputs)
            case Reduce() if _is_spatial_mean(node):
                self._end(node, y, SpatialMean(y.type.sizes), *inputs)
            case Binary() if _are_colours(*inputs):
                self._end(node, y, ByColour(node.op), *inputs)
            case Binary() if image_and_gate := _gating(node):
                self._end(node, y, Gate(), *image_and_gate)

    def _fuse_product(self, node: Node, method: Method) -> None:
        x, *parameters = node.inputs
        y = node.outputs[0]
        chain = self._chain(y, with_norm=y.rank == 2 or not isinstance(method, Dense))
        folding = Folding(method, None)
        if chain.norm and isinstance(chain.norm.op, BatchNorm):
            folding = Folding(method, chain.norm.op.eps)
            parameters += chain.norm.inputs[1:]
        if ready := self._ready(chain, Readying(folding), parameters):
            op: Op = FixedProduct(method, chain.activation, y.type.sizes)
        else:
            if isinstance(method, Winograd) and not chain.norm and not self._is_normalized(y):
                # On a blank input, a ReLU's slope would hang on the sign of a rounding error.
                folding = Folding(Direct(method.sliding), None)
            op = self._with_pooling(chain, Product(folding, chain.activation, y.type.sizes, method))
        self._end(node, chain.end, op, x, chain.residual, *(ready or parameters))

    def _is_normalized(self, y: Value) -> bool:
        return all(user and isinstance(user.op, BatchNormTraining) for user in self._users[y])

    def _fuse_norm(self, node: Node, eps: float) -> None:
        (x, *parameters), (y, *moments) = node.inputs, node.outputs
        if not self.learning.isdisjoint(parameters[2:]):
            return
        chain = self._chain(y, keeps_inner=False)
        op: Op = Normalize(eps, chain.activation, by_batch=bool(moments))
        if moments:
            self._replaced[node] = [Node(Moments(), (x,), node.origin, tuple(moments))]
        elif ready := self._ready(chain, Scaling.of(eps, y.type.sizes), parameters):
            op, parameters = FixedNormalize(chain.activation), [*ready]
        if not (isinstance(op, Normalize) and self._excite(node, chain, op, *parameters, *moments)):
            self._end(node, chain.end, op, x, chain.residual, *parameters, *moments)

    def _excite(self, norm: Node, chain: _Chain, op: Normalize, *parameters: Value | None) -> bool:
        """Takes in a mean and a gate, if only these two read the chain's end."""
        users = self._users[chain.end]
        free = [x for x in users if x and x not in self._replaced and _fits_kernels(x)]
        if chain.residual or chain.end not in self.learning or not len(users) == len(free) == 2:
            return False
        mean, product = free
        image, gate = _gating(product) or (None, None)
        if not _is_spatial_mean(mean) or image is not chain.end:
            return False
        squeeze = Node(
            Squeeze(op, mean.outputs[0].type.sizes), (norm.inputs[0], *parameters), norm.origin
        )
        link = _opaque(squeeze, chain.end)
        squeeze.outputs = mean.outputs[0], link
        self._replaced.setdefault(norm, [])
        self._replaced[mean] = [squeeze]
        self._end(product, product.outputs[0], Excite(), link, gate)
        return True

    def _chain(self, start: Value, with_norm: bool = False, keeps_inner: bool = True) -> _Chain:
        """With `keeps_inner`, the kernel can keep an activation's input for the backward pass."""
        chain = _Chain(start)
        match self._follower(chain):
            case Node(op=BatchNorm(), inputs=[x, *_]) as norm if with_norm and x is start:
                chain.norm = self._absorb(chain, norm)
        match self._follower(chain):
            case Node(op=Binary("add"), inputs=[Value() as a, Value() as b]) as add if (
                a.shape == b.shape
            ):
                chain.residual = b if a is chain.end else a
                self._absorb(chain, add)
        node = self._follower(chain)
        name = node and _activation(node, learning=chain.end in self.learning)
        if node and name and (keeps_inner or not chain.residual or ACTIVATIONS[name].reads_output):
            chain.activation = name
            self._absorb(chain, node)
        return chain

    def _follower(self, chain: _Chain) -> Node | None:
        """The one user of the chain's end, if it is free to join."""
        match self._users[chain.end]:
            case [Node() as node] if node not in self._replaced and _fits_kernels(node):
                return node
        return None

    def _absorb(self, chain: _Chain, node: Node) -> Node:
        chain.end, self._replaced[node] = node.outputs[0], []
        return node

    def _with_pooling(self, chain: _Chain, product: Product) -> Op:
        """Takes in the max pooling after a convolution, if that shortens the backward pass."""
        node, method = self._follower(chain), product.backward
        if (
            isinstance(method, Direct)
            and not isinstance(method, Depthwise)
            and not chain.residual
            and ACTIVATIONS[chain.activation].reads_output
            and chain.end in self.learning
            and node
            and (pooling := _max_pooling(node))
            and sparse.pays(pooling, product.shape[0])
        ):
            self._absorb(chain, node)
            return PooledProduct(product, method.sliding, pooling)
        return product

    def _ready(
        self, chain: _Chain, function: Callable[..., Any], parameters: Sequence[Value | None]
    ) -> list[Value]:
        """A value for `function` of the parameters, if no gradient passes and they are stored."""
        if chain.end in self.learning or any(x and x not in self._recipes for x in parameters):
            return []
        inputs = [self._recipes[x] if x else None for x in parameters]
        node = Node(
            Prepared.shared(function, inputs, self._variables), (), chain.end.producer.origin
        )
        node.outputs = (_opaque(node, chain.end),)
        self._replaced.setdefault(chain.end.producer, []).append(node)
        return [*node.outputs]

    def _end(self, first: Node, result: Value, op: Op, *inputs: Value | None) -> None:
        self._replaced.setdefault(result.producer, []).append(
            Node(op, inputs, first.origin, (result,))
        )
        self._replaced.setdefault(first, [])


def _opaque(producer: Node, neighbour: Value) -> Value:
    """A value that is no tensor, and passes only between fused ops."""
    return Value("", Type("opaque", None), producer, neighbour.graph)


def _is_spatial_mean(node: Node) -> bool:
    match node.op, node.inputs:
        case Reduce("mean", [2, 3]), [Value() as x]:
            return x.rank == 4
    return False


def _gating(node: Node) -> tuple[Value, Value] | None:
    """The image and the gate, if it multiplies by a factor for each example and channel."""
    match node.op, node.inputs, node.outputs[0].shape:
        case Binary("mul"), [Value() as a, Value() as b], (examples, channels, _, _) as shape:
            for x, gate in (a, b), (b, a):
                if gate.shape == (examples, channels, 1, 1) != x.shape == shape and channels != 1:
                    return x, gate
    return None


def _max_pooling(node: Node) -> Sliding | None:
    match node.op, node.inputs:
        case MaxPool(window), [Value() as x] if moves := sliding(window, node):
            return moves if moves.always_touches(x.type.sizes[2:]) else None
    return None


def _are_colours(images: Value, vector: Value) -> bool:
    if images.rank != 4 or not 1 < (channels := images.type.sizes[3]) <= 4:
        return False
    return vector.shape in ((channels,), (1, 1, channels), (1, 1, 1, channels))


def _activation(node: Node, learning: bool) -> str | None:
    match node.op:
        case Unary(name) if name in ACTIVATIONS:
            return name
        case Clip(0, 6) if not learning:  # the gradients differ at the bounds
            return "relu6"
    return None
