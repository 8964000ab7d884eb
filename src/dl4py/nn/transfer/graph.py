"""Edits a SameDiff, by copying its graph and grafting layers onto the copy."""

import math
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dl4py.errors import ConfigurationError, Note, UnsupportedError, unknown_name
from dl4py.graph import Graph, Node, Value, Variable
from dl4py.graph.copying import Rebuild, add_copy, copied, copy_updates, same
from dl4py.graph.expansion import is_weighted
from dl4py.graph.scopes import is_within
from dl4py.graph.walks import ancestry, descendants, fed_values, stored_history, stored_inputs
from dl4py.nn.as_graph import fix_statistics
from dl4py.nn.assembly import labels_name
from dl4py.nn.configuration import layer_name
from dl4py.nn.dropout import CLOCK
from dl4py.nn.grafting import Graft
from dl4py.nn.initializers import WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import Layer
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.nn.transfer.editor import Editor, Result, Width
from dl4py.nn.transfer.training import GraphTraining
from dl4py.nn.transfer.widths import Resize, Resizer
from dl4py.ops.control import ByMode
from dl4py.ops.record import Array
from dl4py.runtime import to_numpy
from dl4py.runtime.feeds import converted
from dl4py.samediff import SameDiff
from dl4py.samediff.batch_norm import track_statistics
from dl4py.samediff.modes import resumed, suspend
from dl4py.samediff.stored_norms import batch_norms


class GraphEditor(Editor[SameDiff]):
    def __init__(self, source: SameDiff) -> None:
        super().__init__(source)
        self._declared: dict[str, InputType] = {}
        self._masks: dict[str, str] = {}
        self._removed: set[str] = set()
        self._resizes: dict[str, Resize] = {}
        self._arrays: dict[str, Array] = {}

    def name(self, layer: str | int) -> str:
        if layer in self.vertices:
            return layer_name(layer, self.vertices)
        return self.source[str(layer)].name

    def names(self, layer: str | int) -> list[str]:
        if layer in self.vertices or str(layer) in self.source:
            return [self.name(layer)]
        if nodes := self._nodes_in(str(layer)):
            return [node.outputs[0].name for node in nodes]
        scopes = dict.fromkeys(x.scope for x in self.source._parameters())
        raise unknown_name("tensor or scope", layer, [*scopes, *self.source._graph.values])

    def _nodes_in(self, scope: str) -> list[Node]:
        """Those that run on the data, and are from the scope or the first to use its weights."""
        graph = self.source._graph
        fed, found = fed_values(graph), []
        unused = {graph[x.name] for x in self.source._parameters() if x.is_in(scope)}
        for node in (x for x in graph.nodes if x.inputs and x.outputs[0] in fed):
            used = unused.intersection(stored_inputs(node.inputs, fed))
            if used or is_within(node.origin.scope, scope):
                found.append(node)
                unused -= used
        return _with_siblings(graph, found)

    def _is_tensor(self, name: str) -> bool:
        return name in self.source and name not in self._removed

    def declare(self, tensor: str, type: InputType, mask: str | None) -> None:
        if not isinstance(type, InputType):
            raise ConfigurationError(f"expected an nn.InputType, found {type!r}")
        self._declared[name := self.name(tensor)] = type
        self._masks |= {name: self.name(mask)} if mask else {}

    def add(
        self, name: str, layer: Layer, inputs: Sequence[str], preprocessor: InputPreProcessor | None
    ) -> None:
        inputs = [self.name(x) if self._is_tensor(x) else x for x in inputs]  # "node:0"
        super().add(name, layer, inputs, preprocessor)

    def remove(self, name: str) -> None:
        if not self.vertices.pop(name, None):
            self._removed.add(name)

    def replace_n_out(self, layer: str | int, n_out: Width, init: WeightInitLike | None) -> None:
        if (name := str(layer)) in self.vertices:
            raise ConfigurationError(f"give the added layer {name!r} its n_out directly")
        parts = n_out if isinstance(n_out, tuple) else (n_out,)
        if len(parts) not in (1, 2) or not all(isinstance(x, Integral) and x > 0 for x in parts):
            raise ConfigurationError(f"n_out must be a positive whole number or two, found {n_out}")
        resize = Resize(int(math.prod(parts)), int(parts[-1]) if parts[1:] else None, init)
        self._resizes |= dict.fromkeys(self._last_kernels(name), resize)

    def _last_kernels(self, layer: str) -> list[str]:
        """The results of the convolutions or matmuls that a tensor, variable or scope ends in."""
        graph, fed = self.source._graph, fed_values(self.source._graph)
        ends = [graph[name].producer for name in self.names(layer)]
        if ends[0].outputs[0] not in fed:
            ends = self._nodes_in(ends[0].outputs[0].name)
        found = {x for x in ends if is_weighted(x, fed)}
        node = ends[-1] if ends else None
        while node and not found:  # back from a bias, a norm or an activation
            floats = {x.producer for x in node.inputs if x and x in fed and x.type.is_float}
            node = floats.pop() if len(floats) == 1 else None
            found = {node} if node and is_weighted(node, fed) else set()
        if not found:
            raise ConfigurationError(
                f"{layer!r} does not come from one convolution or matmul with weights. Name such "
                "an op's result, its weights or its scope"
            )
        earlier = ancestry(graph, (x for node in found for x in node.inputs if x))
        return _names(found.difference(earlier))

    def set_array(self, name: str, array: ArrayLike) -> None:
        value = self.source._stored(self.source._graph[self.name(name)])
        self._arrays[value.name] = converted(f"the array for {name!r}", array, value.dtype).copy()

    def _resized(self, graph: Graph, defaults: Any, seed: int) -> Resizer | None:
        """Only where a kept op may meet another shape."""
        taken = {x.name for node in graph.nodes for x in node.inputs if x}
        if not (self._resizes or self._arrays or taken & self.vertices.keys()):
            return None
        resizer = Resizer(self.source, graph, self._resizes, self._arrays, seed)
        self._grafted(resizer.trial, defaults, resizer.follow)
        resizer.finish()
        if guesses := [*dict.fromkeys(resizer.guesses)]:
            more = f". There are {len(guesses) - 1} more such guesses" if guesses[1:] else ""
            warnings.warn(guesses[0] + more, Note, stacklevel=5)
        return resizer

    def _assemble(self) -> Result[SameDiff]:
        source, seed = self.source, self.model_settings.get("seed", self.source.training_state.seed)
        training = GraphTraining(source, {**self.settings, **self.model_settings})
        original, suspended = resumed(source._graph)
        resizer = self._resized(original, training.layer_defaults, seed)
        rebuild = resizer.rebuild if resizer else same
        graft = self._grafted(original, training.layer_defaults, rebuild)
        graph, added = graft.graph, {x.name: x for x in graft.parameters}
        outputs = [graph[source[x].name if x in source else x] for x in self.outputs]
        heads = [x.name for x in outputs if x.name in graft.objectives]
        losses = [*self._kept_losses(graph, outputs, bool(heads)), *map(graft.score, heads)]

        decided = self._frozen(graph.values, partial(_before, graph), partial(_after, graph))
        if self.freezes_batch_norm:
            decided |= dict.fromkeys(self._batch_norm_parts(graph), True)
        fixed = {
            x for x, is_frozen in (dict.fromkeys(suspended, True) | decided).items() if is_frozen
        }
        statistics = {*original.updates, *(x for x in added if added[x].role == "state")}
        frozen = source._frozen - added.keys() | {x for x in added if not added[x].trainable}
        frozen = frozen - decided.keys() | fixed | statistics

        sd = SameDiff(seed=seed, device=source.device, precision=source.precision)
        sd._graph = _pruned(graph, [*outputs, *losses])
        fresh = (resizer.arrays if resizer else {}) | {x: added[x].drawn(seed) for x in added}
        for name in _variables(sd._graph.nodes):
            array = fresh[name] if name in fresh else to_numpy(source._variables[name])
            type = sd._graph[name].type
            sd._variables.assign(name, np.broadcast_to(array, type.sizes), type.dtype)
        sd._frozen = frozen & set(sd._variables)
        fix_statistics(sd, statistics)
        if self.updates_batch_norm:
            fixed |= self._track_batch_norms(sd, fixed)
        suspend(sd._graph, fixed)
        sd.set_outputs(*(x.name for x in outputs))
        sd.set_loss_variables(*(x.name for x in losses))
        if losses or self.new_controls or training.waits_for_a_loss:
            training.configure(sd, graft, self.vertices, heads, self._controls_for(sd))
        sd._onnx_metadata = source._onnx_metadata
        return Result(sd, {*self.vertices, *added, *(resizer.changed if resizer else ())})

    def _grafted(self, source: Graph, defaults: Any, rebuild: Rebuild) -> Graft:
        """The source without what was removed or has lost an input, and with the added layers."""
        graph, gone = Graph(reserved=source.values), self._removed | self._left_behind()
        graft = Graft(graph, self.vertices, self._declared, self._masks, defaults)
        waiting = dict.fromkeys(self.vertices)

        def add_what_is_ready() -> None:
            while ready := [x for x in waiting if all(y in graph.values for y in graft.needs(x))]:
                graft.attach(ready[0])
                del waiting[ready[0]]

        for node in source.nodes:
            if any(x and x.name in self.vertices for x in node.inputs):
                add_what_is_ready()
            has_inputs = all(not x or x.name in graph.values for x in node.inputs)
            if has_inputs and gone.isdisjoint(_names([node])):
                add_copy(graph, node, rebuild)
        copy_updates(graph, source)
        add_what_is_ready()
        for name in waiting:
            missing = next(x for x in graft.needs(name) if x not in graph.values)
            if missing not in source.values and missing not in self.vertices:
                source[missing]  # raises, with the nearest names
            raise ConfigurationError(f"layer {name!r} takes {missing!r}, which was cut off")
        if CLOCK in graph.values and CLOCK not in source.values:
            raise UnsupportedError("in a graph, dropout and noise cannot follow a schedule")
        if lost := [x for x in self.outputs if x in source.values and x not in graph.values]:
            raise ConfigurationError(f"the output {lost[0]!r} was cut off. Call set_outputs")
        return graft

    def _left_behind(self) -> set[str]:
        """The parameters and labels of replaced layers, whose names their successors need."""
        replaced = self._removed & self.vertices.keys()
        own = (x for x in self.source._parameters() if x.scope in replaced)
        names = {x.name for x in own if x.name.removeprefix(f"{x.scope}_").isidentifier()}
        return names | {*map(labels_name, replaced)}

    def _kept_losses(self, graph: Graph, outputs: Sequence[Value], has_heads: bool) -> list[Value]:
        """The source's losses, unless they belong to a head that is no longer an output."""
        if has_heads and not any(x.name in self.source.outputs for x in outputs):
            return []
        kept = {*_variables(ancestry(graph, outputs))}
        losses = [graph[name] for name in self.source.loss_variables if name in graph.values]
        return [x for x in losses if kept.issuperset(_variables(ancestry(graph, [x])))]

    def _track_batch_norms(self, sd: SameDiff, fixed: Collection[str]) -> set[str]:
        """Gives the results and statistics of the frozen ones, which wait until they are thawed."""
        norms = [x for x in batch_norms(sd._graph) if self._is_kept(x.node)]
        self._check_batch_norms(norms)
        frozen = {x.node for x in norms if _is_frozen(x.node, sd, fixed)}
        tracked = track_statistics(sd, norms).items()
        return {x for node, own in tracked if node in frozen for x in (*own, node.outputs[0].name)}

    def _is_kept(self, node: Node) -> bool:
        return node.origin.kind != "layer" or node.origin.name not in self.vertices

    def _batch_norm_parts(self, graph: Graph) -> list[str]:
        """The kept batch norms, their parameters, and the switches between their two modes."""
        marked = (x.name for x in self.source._parameters() if x.in_batch_norm)
        nodes = [graph[name].producer for name in marked if name in graph.values]
        nodes += _with_siblings(graph, [x.node for x in batch_norms(graph)])
        parts = {*_names(_with_weights(graph, [*filter(self._is_kept, nodes)]))}
        switches = (x for x in graph.nodes if isinstance(x.op, ByMode))
        return [*parts, *_names(x for x in switches if x.inputs[1] and x.inputs[1].name in parts)]


def _before(graph: Graph, *names: str) -> list[str]:
    return _names(ancestry(graph, [graph[name] for name in names]))


def _after(graph: Graph, *names: str) -> list[str]:
    """What makes these tensors, all that is computed from them, and the weights of both."""
    first = _names(_with_siblings(graph, [graph[name].producer for name in names]))
    later = descendants(graph.nodes, map(graph.__getitem__, first))
    return _names(_with_weights(graph, [x.producer for x in later if x]))


def _names(nodes: Iterable[Node]) -> list[str]:
    return [value.name for node in nodes for value in node.outputs]


def _variables(nodes: Iterable[Node]) -> list[str]:
    return [node.op.name for node in nodes if isinstance(node.op, Variable)]


def _with_siblings(graph: Graph, nodes: Collection[Node]) -> list[Node]:
    """A layer makes several nodes, and so may a node of a file."""
    origins = {node.origin for node in nodes if node.origin}
    return [*nodes, *(node for node in graph.nodes if node.origin in origins)]


def _with_weights(graph: Graph, nodes: Collection[Node]) -> set[Node]:
    """These nodes, and the part of their inputs' history that the data has no part in."""
    stored = stored_history((x for node in nodes for x in node.inputs), fed_values(graph))
    return {*nodes, *(x.producer for x in stored)}


def _is_frozen(norm: Node, sd: SameDiff, fixed: Collection[str]) -> bool:
    """By this transfer or an earlier one. Without a scale or a shift, it goes by its input."""
    graph = sd._graph
    own = _variables(_with_weights(graph, [norm])) or _variables(ancestry(graph, norm.outputs))
    return norm.outputs[0].name in fixed or (bool(own) and sd._frozen.issuperset(own))


def _pruned(graph: Graph, results: Sequence[Value]) -> Graph:
    """Only what the results need, and the updates of that."""
    needed = {*_variables(ancestry(graph, results))}
    graph.updates = {name: new for name, new in graph.updates.items() if name in needed}
    return copied(graph, nodes=ancestry(graph, [*results, *graph.updates.values()]))
