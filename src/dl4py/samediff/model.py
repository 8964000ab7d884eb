"""SameDiff itself: the namespaces of ops, and running any part of a graph."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import ArrayLike

from dl4py.compiler.simplify.rows import keeps_rows_apart
from dl4py.data.dataset import Arrays, Data, DataSet, by_name
from dl4py.data.inference import in_batches
from dl4py.errors import ConfigurationError, DataError
from dl4py.evaluation.outcomes import OutputSpec
from dl4py.ops.record import Array
from dl4py.pipeline.prediction import Predictor
from dl4py.pipeline.sequences import are_sequences, unpadded_runs
from dl4py.runtime import OpListener, observed_by, to_numpy
from dl4py.samediff.batches import checked_layouts, features_masks, placeholders_of
from dl4py.samediff.builder import Builder
from dl4py.samediff.namespaces.base import SDBaseOps
from dl4py.samediff.namespaces.classes import (
    SDCNN,
    SDNN,
    SDRNN,
    SDBitwise,
    SDImage,
    SDLinalg,
    SDLoss,
    SDMath,
    SDRandom,
)
from dl4py.samediff.summary import plot, summary
from dl4py.samediff.targets import (
    class_axis_of,
    known_spec,
    output_spec_of,
    specs_to_keep,
    targets_of,
    unscored,
)
from dl4py.samediff.trainable import Key, TrainableGraph, listed
from dl4py.train.evaluation import BatchResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SameDiff(TrainableGraph, Predictor, SDBaseOps):
    """A graph of named variables, of which any part can be run, differentiated and trained."""

    _onnx_metadata = b""
    """What the ONNX file that it came from says about it, for the files that it is saved to."""

    @property
    def _sd(self) -> Builder:  # type: ignore[override]
        return self

    @property
    def math(self) -> SDMath:
        return SDMath(self)

    @property
    def nn(self) -> SDNN:
        return SDNN(self)

    @property
    def cnn(self) -> SDCNN:
        return SDCNN(self)

    @property
    def rnn(self) -> SDRNN:
        return SDRNN(self)

    @property
    def loss(self) -> SDLoss:
        return SDLoss(self)

    @property
    def linalg(self) -> SDLinalg:
        return SDLinalg(self)

    @property
    def image(self) -> SDImage:
        return SDImage(self)

    @property
    def random(self) -> SDRandom:
        return SDRandom(self)

    @property
    def bitwise(self) -> SDBitwise:
        return SDBitwise(self)

    def summary(self) -> str:
        """A table of the variables, with their shapes and the ops that make them."""
        return summary(self.variables, self.outputs, self._losses)

    def plot(self, outputs: Key | Sequence[Key] | None = None) -> Figure:
        """A diagram of the ops, up to the outputs and losses or to the named variables."""
        names = self._names([*self.outputs, *self._losses] if outputs is None else outputs)
        return plot(self._graph, self.variables, names)

    @overload
    def output(
        self,
        x: Mapping[str, ArrayLike],
        outputs: Key | Sequence[Key] | None = None,
        *,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> dict[str, Array]: ...

    @overload
    def output(
        self,
        x: Data,
        outputs: Key | Sequence[Key] | None = None,
        *,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> Any: ...

    def output(
        self,
        x: Data,
        outputs: Key | Sequence[Key] | None = None,
        *,
        batch_size: int | None = None,
        train: bool = False,
        listeners: Iterable[OpListener] = (),
    ) -> Any:
        """Compute the named variables, or the outputs that need no labels, by name.

        Only the feeds that those depend on are needed, and any variable may be fed. A bare array
        feeds the one placeholder that they need, and without `outputs` gives an array, or a list.
        `train` turns dropout on. Random ops draw anew in each call.

        Whatever `fit` takes goes batch by batch, and so does a large array if the graph keeps its
        rows apart. A `batch_size` cuts any array.
        """
        everyone = [*self._listeners, *listeners]

        def call(features: Arrays, mask: Arrays | None) -> tuple[dict[str, ArrayLike], list[str]]:
            names = self._predicted(features) if outputs is None else self._names(outputs)
            return checked_layouts(self._graph, self._output_feeds(features, mask, names)), names

        def run(features: Arrays, mask: Arrays | None) -> dict[str, Array]:
            feeds, names = call(features, mask)
            run = self._runs = self._runs + 1  # another thread may count on before this one starts
            found = self._executor.run(
                feeds, names, training=train, seed=self.training_state.seed, step=-run
            )
            if outputs is None:
                return {name: to_numpy(x) for name, x in found.items()}
            pairs = zip(listed(outputs), names, strict=True)
            return {x if isinstance(x, str) else name: to_numpy(found[name]) for x, name in pairs}

        def may_cut(features: Arrays, mask: Arrays | None) -> bool:
            is_plain = not train and not any(isinstance(one, OpListener) for one in everyone)
            return is_plain and keeps_rows_apart(self._graph, *call(features, mask))

        with observed_by(everyone):
            arrays, fed_by_name = in_batches(run, x, None, batch_size, may_cut, self._as_features)
        if fed_by_name or outputs is not None:
            return arrays
        first, *others = arrays.values()
        return [first, *others] if others else first

    def _evaluate_batch(self, batch: DataSet) -> BatchResult:
        if not self._is_scored:
            mask = batch.features_mask
            x = batch.features if mask is None else DataSet(batch.features, {}, mask)
            outputs = self.output(x, self._prediction_outputs())
            return BatchResult(math.nan, unscored(self, outputs, batch))
        feeder = self._feeder
        feeds, names = feeder.feeds(batch), [*self._losses, *feeder.predictions]
        results = self._executor.run(
            feeds, names, seed=self.training_state.seed, step=self.iteration_count
        )
        score = float(sum(results[name].sum() for name in self._losses) + self._trainer.penalty())
        predictions = {name: to_numpy(results[name]) for name in feeder.predictions}
        return BatchResult(score, feeder.outcomes(feeds, predictions))

    def _prediction_outputs(self) -> list[str]:
        names, hidden = (
            self._predicted({}),
            {k for k, x in self._output_specs.items() if x.is_hidden},
        )
        return [name for name in names if name not in hidden] or names

    def _feature_inputs(self) -> list[str]:
        return placeholders_of(self._graph, self._prediction_outputs())

    def _declared_masks(self) -> dict[str, str]:
        config = self._config
        pairs = zip(config.features, config.features_masks, strict=False) if config else ()
        return {name: mask for name, mask in pairs if mask}

    def _needs_unpadding(self, data: DataSet) -> bool:
        """A graph that takes no mask would run over the padding of a table's sequences."""
        return are_sequences(self, data) and not self._declared_masks()

    def _evaluated_parts(self, batch: DataSet) -> Iterable[DataSet]:
        return unpadded_runs(self, batch) if self._needs_unpadding(batch) else [batch]

    def _check(self, data: DataSet) -> None:
        if self._needs_unpadding(data):
            data = replace(data, features_mask=None, labels_mask=None)
        super()._check(data)

    def _output_spec(self, output: str) -> OutputSpec:
        value, config = self._graph[output], self._config
        recorded = known_spec(value, self._output_specs.get(output))
        spec = recorded or output_spec_of(value)
        targets = targets_of(self._graph, config, self._losses, self.outputs) if config else {}
        for labels, target in targets.items():
            if target.value is value and labels == f"{output}/labels":  # an output layer
                return target.spec._replace(activation=target.spec.activation or "identity")
            if target.value is value:
                spec = target.spec
        if spec.activation == "softmax" or spec is recorded:
            return spec
        return spec._replace(axis=class_axis_of(value, len(self.class_names or ())))

    def _copy_metadata(self, source: Any, *, inputs: bool = True, outputs: bool = True) -> None:
        super()._copy_metadata(source, inputs=inputs, outputs=outputs)
        if outputs and source.outputs:
            self._output_specs = specs_to_keep(source, source.outputs)

    def _training_value(self, batch: DataSet, name: str) -> Array:
        feeds, step = self._feeder.feeds(batch), self.iteration_count
        found = self._executor.run(
            feeds, [name], training=True, seed=self.training_state.seed, step=step
        )
        return to_numpy(found[name])

    def _predicted(self, feeds: Arrays) -> list[str]:
        """The outputs, without those that need labels which are not among the feeds."""
        absent = set(self._config.labels if self._config else ())
        absent -= self._feeds(feeds).keys() if absent and isinstance(feeds, Mapping) else set()
        names = self.outputs
        if absent:
            names = [x for x in names if absent.isdisjoint(placeholders_of(self._graph, [x]))]
            names = names or list(self._feeder.predictions)
        if not names:
            raise ConfigurationError("the graph has no outputs. Name the variables to compute")
        return names

    def _output_feeds(
        self, features: Arrays, mask: Arrays | None, outputs: Sequence[str]
    ) -> dict[str, ArrayLike]:
        masks = {} if mask is None else self._mask_feeds(mask)
        if isinstance(features, Mapping):
            return {**self._feeds(features), **masks}
        return {self._only_input(outputs, masks): features, **masks}

    def _mask_feeds(self, mask: Arrays) -> dict[str, Array]:
        """A network's `.onnx` file has inputs for its masks that may be left out."""
        if self._config and self._declared_masks():
            return features_masks(self._config, mask)
        masks = by_name(mask, self._feature_inputs(), "input")
        for name, x in masks.items():
            if f"{name}/mask" not in self._graph.values and not x.all():
                raise DataError(
                    f"{name!r} has a mask, but features_masks names no placeholder for it. "
                    "predict and evaluate run a table of sequences without its padding"
                )
        return {f"{name}/mask": x for name, x in masks.items() if not x.all()}

    def _only_input(self, outputs: Sequence[str], fed: Container[str] = ()) -> str:
        needed = [name for name in placeholders_of(self._graph, outputs) if name not in fed]
        if len(needed) != 1:
            raise DataError(f"{outputs} need the inputs {needed}. Pass a dict by those names")
        return needed[0]
