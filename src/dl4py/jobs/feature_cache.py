"""Keeps what a frozen base makes of the data, in place of the data."""

from dataclasses import replace

import numpy as np

from dl4py.data import DataSet, ImageFolder
from dl4py.jobs.labelled import LabelledData
from dl4py.jobs.messages import Tell
from dl4py.jobs.models import AnyModel
from dl4py.nn.featurize import featurized, frozen_features
from dl4py.train.distributed.group import is_distributed

MAX_BYTES = 2 * 2**30


def with_cached_base(
    model: AnyModel, parts: list[LabelledData], batch_size: int, tell: Tell
) -> list[LabelledData]:
    """Each part with the base's results as its features, if those are the same in each epoch.

    Processes that train together share each epoch's work instead.
    """
    if is_distributed() or _is_augmented(parts[0]) or not _has_frozen_base(model):
        return parts
    if parts[0].unpadded_for or not (names := frozen_features(model)):
        return parts
    if parts[0].features_mask is not None:
        names = [*dict.fromkeys([*model._feature_inputs(), *names])]  # later masks follow from them
    if not (example_bytes := _bytes_for_each_example(model, names, parts[0])):
        return parts
    size = example_bytes * sum(map(len, parts))
    if size > MAX_BYTES:
        tell(f"The frozen base runs in each epoch: its results would take {size / 2**30:.1f} GiB")
        return parts
    tell(f"The frozen base runs once; its results take {size / 2**20:.1f} MiB")

    def cached(part: LabelledData) -> LabelledData:
        features = featurized(model, names, part.batches(batch_size), len(part))
        data = DataSet(features, part.labels, part.features_mask, part.labels_mask)
        return replace(part, data=data)

    return [*map(cached, parts)]


def _bytes_for_each_example(model: AnyModel, names: list[str], data: LabelledData) -> int | None:
    """None unless each value has a row for each example, on which the others have no effect.

    The ops alone cannot show that behind an exporter's computed reshapes.
    """
    alone, mixed = (
        model.output(data.take(np.array(rows)).batches(2), names) for rows in ([0, 0], [0, -1])
    )
    for name in names:
        if alone[name].shape[:1] != (2,) or alone[name].shape != mixed[name].shape:
            return None
        if not np.allclose(alone[name][0], mixed[name][0], equal_nan=True):
            return None
    return sum(x[0].nbytes for x in alone.values())


def _has_frozen_base(model: AnyModel) -> bool:
    """Scaling an input is not worth a cache. A quantised base has no weights but constants."""
    *base, _head = (x for x in model._parameters() if x.role in ("weight", "embedding"))
    return not base or not all(x.trainable for x in base)


def _is_augmented(part: LabelledData) -> bool:
    return isinstance(part.data, ImageFolder) and bool(part.data._flip or part.data._crop)
