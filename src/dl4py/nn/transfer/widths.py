"""Carries a new width through a graph: to the weights, labels and reshapes that held the old one.

Sizes are followed in a trial copy, whose inputs have made-up sizes so that every shape is known.
What has to change there is then changed in the real graph.
"""

import itertools
import math
import zlib
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dl4py.errors import Dl4pyError, ShapeError, UnsupportedError
from dl4py.graph import Constant, Graph, Node, Placeholder, Shape, Trait, Type, Value, Variable
from dl4py.graph.copying import copied, with_input_types
from dl4py.graph.expansion import has_kernel, has_trait, is_reshape
from dl4py.graph.types import clash
from dl4py.graph.walks import ancestry, descendants, past_identities, placeholders, stored_inputs
from dl4py.nn.grafting import filled
from dl4py.nn.initializers import Fans, WeightInitLike, initializer
from dl4py.nn.transfer.factors import refit_factors
from dl4py.nn.transfer.reshapes import Reshape
from dl4py.ops.control import ControlFlow
from dl4py.ops.elementwise import floor_div
from dl4py.ops.passthrough import EnsureShape
from dl4py.ops.record import Array
from dl4py.samediff import SameDiff
from dl4py.samediff.free_batch import refine_types
from dl4py.samediff.stored_norms import batch_norms

_TRIAL_SIDES = 96, 160, 224, 256, 512
_FILLS = {"bias": 0.0, "norm_shift": 0.0, "statistic": 0.0, "norm_scale": 1.0}
_WAY_OUT = "Give the constants that hold the old size other values with TransferLearning.set_array"
_AS_PAIR = "give n_out_replace a pair, such as (anchors, classes)"

Inputs = Sequence[Value | None]


class Resize(NamedTuple):
    n_out: int
    last: int | None
    """The size of the last part, where a reshape splits the outputs."""
    init: WeightInitLike | None


class Resizer:
    """Copy `trial` through `follow`, `finish`, and then copy the graph through `rebuild`."""

    def __init__(
        self,
        source: SameDiff,
        graph: Graph,
        resizes: Mapping[str, Resize],
        given: Mapping[str, Array],
        seed: int,
    ) -> None:
        """`resizes` go by the results of convolutions and matmuls. `given` is from the user."""
        self._source, self._resizes, self._given, self._seed = source, resizes, given, seed
        self.arrays = dict(given)
        """For the variables and constants that change."""
        self.changed: set[str] = set()
        """The tensors that get another shape, and the arrays that are drawn anew."""
        self.guesses: list[str] = []
        labels = source.training_config.labels if source.training_config else ()
        self.trial = trial = _with_made_up_sizes(graph, labels)
        features = (x for x in placeholders(trial.nodes) if x.name not in labels)
        self._fed = descendants(trial.nodes, features)
        self._types = {trial[name]: Type.of(array) for name, array in given.items()}
        """Of the arrays and labels that change."""
        self._widths: dict[Value | None, Mapping[Any, int]] = {}
        """By tensor, the new size for each old one."""
        self._last: dict[str, int] = {}
        """By tensor, what `Reshape.resized` needs to know of its resized axis."""
        self._scales: dict[str, list[tuple[int, int]]] = {}
        """For each size of a reshape, the fraction to multiply it by."""
        self._ops: dict[str, EnsureShape] = {}
        self._first_readers: dict[Value, Node] = {}
        integers = (x for x in trial.nodes if not x.outputs[0].type.is_float)
        self._stated = descendants(integers, (x for x in self._types if not x.type.is_float))
        """The sizes and positions that the user has seen to."""

    @cached_property
    def _fills(self) -> Mapping[str, float]:
        """What the vectors whose role is known start as."""
        fills = {x.name: _FILLS[x.role] for x in self._source._parameters() if x.role in _FILLS}
        for norm in batch_norms(self.trial):  # a mean of 0, and a variance of 1
            fills |= {past_identities(x.value).name: i for i, x in enumerate(norm.statistics)}
        return fills

    def rebuild(self, graph: Graph, node: Node, inputs: Inputs) -> Sequence[Value]:
        name = node.outputs[0].name
        op = self._ops.get(name, node.op)
        if isinstance(op, Constant) and name in self.arrays:
            op = replace(op, array=self.arrays[name])
        elif isinstance(op, Variable | Placeholder) and (new := self._types.get(self.trial[name])):
            if isinstance(op, Placeholder):  # its batch size stays free
                new = new.with_shape(*_changed(op.type.shape, self.trial[name].type, new))
            op = replace(op, type=new)
        elif scales := self._scales.get(name):
            x, shape = _reshape_inputs(node, inputs)
            if len(inputs) == 1:
                op = replace(op, items=(("sizes", op.arguments["sizes"][: -len(scales)]),))  # type: ignore[type-var]
            inputs = x, _scaled(shape, scales)
        return graph.apply(op, *inputs)

    def follow(self, graph: Graph, node: Node, inputs: Inputs) -> Sequence[Value]:
        name, pairs = node.outputs[0].name, [*zip(node.inputs, inputs, strict=True)]
        changed = [(x, y) for x, y in pairs if x and y and x in self._fed and x.type != y.type]
        stored = self._stored(node)
        self._first_readers |= {x: node for x in stored if x not in self._first_readers}
        is_edited = name in self._resizes or any(x in self._types for x in stored)
        refine_types([new for _, new in changed])
        data = [(x, y) for x, y in changed if x.type.is_float and x.type.dims != y.type.dims]
        self._widths |= {x: _new_sizes(x.type, y.type) for x, y in data}
        sizes = {old: new for x, _ in data for old, new in self._widths[x].items()}
        if not changed and not is_edited:
            return graph.repeat(node, inputs)
        last = next((self._last[x.name] for x, _ in data if x.name in self._last), None)
        if data and isinstance(node.op, ControlFlow):
            raise UnsupportedError("a new width cannot be carried into a loop or a branch")
        if data and isinstance(node.op, EnsureShape):
            self._ops[name] = EnsureShape(_changed(node.op.shape, *(x.type for x in data[0])))
        last = self._refit_reshape(node, self._operands(graph, node, inputs, {}), last)
        self._refit_inputs(graph, node, inputs, sizes)
        if resize := self._resizes.get(name):
            self._refit_outputs(graph, node, inputs, resize)
            last = resize.last
        try:
            outputs = self._tried(graph, node, inputs, {})
        except ShapeError as error:
            raise ShapeError(f"{error}. {_WAY_OUT}") from None
        if data and has_trait(node, Trait.TAKES_POSITIONS) and not has_kernel(node):
            self._check_positions(node, inputs, outputs)
        results = zip(node.outputs, outputs, strict=True)
        self.changed.update(x.name for x, y in results if _changes(x.type, y.type))
        self._last |= {x.name: last for x in node.outputs if last is not None}
        return outputs

    def finish(self) -> None:
        """Sees to the numbers that depend on a width, once the whole trial has been followed."""
        resized = self._widths | {x: _new_sizes(x.type, type) for x, type in self._types.items()}
        for name, width in refit_factors(self.trial.nodes, self._fed, resized, self._given).items():
            self.arrays[name] = np.full_like(self._source[name].eval(), width)

    def _refit_reshape(self, node: Node, inputs: Inputs, last: int | None) -> int | None:
        """Returns `last`, or 0 if this is the split that it was meant for."""
        old = node.inputs[0]
        if not old or self._stated & {*node.inputs} or not is_reshape(node):
            return last
        x, shape = _reshape_inputs(node, inputs)
        if _known(x) == _known(old) or (_size(x) and _size(x) == _size(old)):
            return last
        refine_types([shape])
        result, before = node.outputs[0].type, _reshape_inputs(node, node.inputs)[1].type.values
        stated: Any = shape.type.values
        is_known = old.type.is_static and x.type.is_static and result.is_static and before
        if not is_known or not stated or None in stated or old.rank != x.rank:
            raise UnsupportedError(f"it reshapes {old.type}, which is now {x.type}. {_WAY_OUT}")
        followed = [j for j, size in enumerate(stated) if size != (before or stated)[j]]
        reshape = Reshape(old.type.sizes, result.sizes, stated)
        for axis, size in _changes(old.type, x.type).items():
            sizes, splits, guess = reshape.resized(axis, size, followed, last)
            resized = _with_size(old.type.with_shape(*reshape.input), axis, size).sizes
            reshape, last = Reshape(resized, sizes, stated), 0 if splits else last
            if guess:
                self.guesses.append(f"{node.origin} {guess}. For another split, {_AS_PAIR}")
        pairs = zip(stated, reshape.result, strict=True)
        scales = [(size, given) if given > 0 else (1, 1) for given, size in pairs]
        if any(a != b for a, b in scales):
            self._scales[node.outputs[0].name] = scales
        return last

    def _refit_inputs(
        self, graph: Graph, node: Node, inputs: Inputs, sizes: Mapping[Any, int]
    ) -> None:
        """Resizes the arrays that meet a resized input, as few as will do."""
        is_broadcast = 1 in (*sizes, *sizes.values()) and not has_kernel(node)
        for axes, _ in self._fitting(graph, node, inputs, sizes, greedy=is_broadcast):
            for x, axis in axes.items():
                self._redraw(node, x, axis, sizes[self._type(x).shape[axis]], None)
            return

    def _refit_outputs(self, graph: Graph, node: Node, inputs: Inputs, resize: Resize) -> None:
        """The outputs lie on the kernel's axis that, when doubled, doubles one of the result's."""
        result = self._tried(graph, node, inputs, {})[0].type
        for size in dict.fromkeys(self._type(self._kernel(node)).sizes):
            doubled = self._fitting(graph, node, inputs, {size: 2 * size}, greedy=size == 1)
            for axes, found in doubled:
                changes = [(result.shape[i], n) for i, n in _changes(result, found).items()]
                if changes != [(size, 2 * size)]:
                    continue
                if resize.last and resize.n_out == size:
                    raise UnsupportedError(
                        f"it has {size} outputs already. Give n_out as one number to draw it anew, "
                        "and split those otherwise with set_array on the reshapes' sizes"
                    )
                for x, axis in axes.items():
                    self._redraw(node, x, axis, resize.n_out, resize)
                return
        raise UnsupportedError(f"no axis of its weights is that of its outputs. {_WAY_OUT}")

    def _fitting(
        self, graph: Graph, node: Node, inputs: Inputs, sizes: Mapping[Any, int], *, greedy: bool
    ) -> Iterator[tuple[dict[Value, int], Type]]:
        """Axes of its arrays that the op's shape rule lets take these sizes, with the result.

        The fewest come first; but if `greedy` the most, since a size of 1 would merely broadcast.
        """
        options = [
            [None, *((x, i) for i, size in enumerate(self._type(x).dims or ()) if size in sizes)]
            for x in self._stored(node)
            if x.type.is_float and x.name not in self._given
        ]

        def cost(axes: Mapping[Value, int]) -> int:
            factors = sum(isinstance(x.producer.op, Constant) and _size(x) == 1 for x in axes)
            return 2 * factors - len(axes) if greedy else len(axes)

        for axes in sorted((dict(filter(None, x)) for x in itertools.product(*options)), key=cost):
            old = ((x, self._type(x), axis) for x, axis in axes.items())
            types = {x: _with_size(type, i, sizes[type.shape[i]]) for x, type, i in old}
            with suppress(ShapeError):
                yield axes, self._tried(graph, node, inputs, types)[0].type

    def _redraw(self, node: Node, x: Value, axis: int, size: int, resize: Resize | None) -> None:
        type = self._types[x] = _with_size(self._type(x), axis, size)
        if isinstance(op := x.producer.op, Placeholder):
            return
        # Later readers follow the new array, as those of a head on several maps do.
        if (reader := self._first_readers[x]) is not node and x.name not in self.changed:
            raise UnsupportedError(
                f"{x.name!r} would be drawn anew, but {reader.origin or reader.op.label} reads it "
                "too. Add a new layer in this one's place, or give both an array with set_array"
            )
        self.changed.add(x.name)
        is_matrix = (
            x is self._kernel(node) if has_kernel(node) else sum(n > 1 for n in type.sizes) > 1
        )
        if isinstance(op, Variable) and is_matrix:
            other = max([*type.sizes[:axis], *type.sizes[axis + 1 :], 1])
            count, init = math.prod(type.sizes), resize.init if resize else None
            fans = (
                Fans(count / size, count / other) if resize else Fans(count / other, count / size)
            )
            rng = np.random.default_rng([self._seed, zlib.crc32(x.name.encode())])
            array = initializer(init, fans).sample(rng, type.sizes, fans)
        else:
            array = np.full(
                type.sizes, self._fills[x.name] if x.name in self._fills else self._fill(x)
            )
        self.arrays[x.name] = array.astype(x.dtype)

    def _fill(self, x: Value) -> float:
        op, old = x.producer.op, self._source[x.name].eval()
        if isinstance(op, Constant) and old.min() != old.max():
            raise ShapeError(f"its constant {x.name!r} must become {self._type(x)}. {_WAY_OUT}")
        return float(old.mean())

    def _check_positions(self, node: Node, inputs: Inputs, outputs: Sequence[Value]) -> None:
        """Bounds and indices may count from the start, and be right, or from the old end."""
        pairs = [(x, y) for x, y in zip(node.inputs, inputs, strict=True) if x and y]
        old, new = next((x, y) for x, y in pairs if x.type.is_float)
        have_followed = any(x.type.values != y.type.values or x in self._stated for x, y in pairs)
        sizes = [_size(x) or 0 for x in (old, outputs[0], new, node.outputs[0])]
        if not have_followed and sizes[0] * sizes[1] != sizes[2] * sizes[3]:
            self.guesses.append(
                f"{node.origin} takes the same positions of {old.name!r} as before, which is now "
                f"{new.type} for {old.type}. If they should move: {_WAY_OUT}"
            )

    def _type(self, x: Value) -> Type:
        return self._types.get(x, x.type)

    def _kernel(self, node: Node) -> Value:
        return max(self._stored(node), key=lambda x: (x.type.is_float, len(x.type.dims or ())))

    def _stored(self, node: Node) -> list[Value]:
        return stored_inputs(node.inputs, self._fed) if node.outputs[0] in self._fed else []

    def _tried(
        self, graph: Graph, node: Node, inputs: Inputs, trying: Mapping[Value, Type]
    ) -> Sequence[Value]:
        return self.rebuild(graph, node, self._operands(graph, node, inputs, trying))

    def _operands(
        self, graph: Graph, node: Node, inputs: Inputs, trying: Mapping[Value, Type]
    ) -> Inputs:
        """The node's inputs, with the stored ones made again from arrays of their new types."""
        types, new = self._types | dict(trying), dict[Value | None, Value]()
        for x in filter(types.__contains__, self._stored(node)):
            is_given = x.name in self._given and isinstance(x.producer.op, Constant)
            op = Constant(self._given[x.name]) if is_given else Placeholder(types[x])
            [new[x]] = graph.apply(op)
        for step in ancestry(self.trial, (x for x in node.inputs if x and x not in self._fed)):
            self._scales.pop(step.outputs[0].name, None)
            if not new.keys().isdisjoint(step.inputs):
                operands = [new.get(x) or (x and graph[x.name]) for x in step.inputs]
                self._refit_reshape(step, operands, None)
                new.update(zip(step.outputs, self.rebuild(graph, step, operands), strict=True))
        return [new.get(old, x) for old, x in zip(node.inputs, inputs, strict=True)]


def _with_made_up_sizes(source: Graph, labels: Container[str]) -> Graph:
    """A copy for the first sizes that fit it. If none do, its free sizes stay unknown."""
    inputs = placeholders(source.nodes)
    for side in _TRIAL_SIDES:
        types = {x.name: filled(x.type, 2, None if x.name in labels else side) for x in inputs}
        with suppress(Dl4pyError):
            graph = with_input_types(source, types)
            refine_types([*graph.values.values()])
            return graph
    return copied(source)


def _reshape_inputs(node: Node, inputs: Inputs) -> tuple[Value, Value]:
    """ND4J's op may have the sizes as an argument, after one for the order."""
    x, *shape = filter(None, inputs)
    if shape:
        return x, shape[0]
    return x, x.graph.constant([n for n in node.op.arguments["sizes"] if n >= -1], "int64")


def _scaled(shape: Value, scales: Sequence[tuple[int, int]]) -> Value:
    """Not simply the new sizes, since some may follow the input's."""
    numerators, denominators = np.array(scales, shape.dtype).T
    if isinstance(op := shape.producer.op, Constant):
        return shape.graph.constant(op.array * numerators // denominators)
    return floor_div(shape * numerators, denominators)


def _size(x: Value) -> int | None:
    return math.prod(x.type.sizes) if x.type.is_static else None


def _known(x: Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in x.type.dims or ()]


def _changes(old: Type, new: Type) -> dict[int, int]:
    """The new size of each axis that is known to have changed."""
    if old.dims is None or new.dims is None or old.rank != new.rank:
        return {}
    pairs = enumerate(zip(old.dims, new.dims, strict=True))
    return {i: b for i, (a, b) in pairs if isinstance(b, int) and clash(a, b)}


def _new_sizes(old: Type, new: Type) -> dict[Any, int]:
    return {old.shape[axis]: size for axis, size in _changes(old, new).items()}


def _changed(declared: Shape, old: Type, new: Type) -> Shape:
    changes = _changes(old, new)
    return tuple(changes.get(axis, size) for axis, size in enumerate(declared))


def _with_size(type: Type, axis: int, size: int) -> Type:
    return type.with_shape(*type.shape[:axis], size, *type.shape[axis + 1 :])
