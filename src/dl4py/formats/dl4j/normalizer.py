"""normalizer.bin, as ND4J's NormalizerSerializer writes it.

DL4J's statistics are [1, features], for axis 1. Those for the last axis are [1, 1, features],
which only dl4py can use.
"""

import copy
import io
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from dl4py.data.multi_normalizers import (
    MultiNormalizer,
    MultiNormalizerHybrid,
    MultiNormalizerMinMaxScaler,
    MultiNormalizerStandardize,
    Part,
)
from dl4py.data.normalizers import (
    ImagePreProcessingScaler,
    Normalizer,
    NormalizerMinMaxScaler,
    NormalizerStandardize,
)
from dl4py.errors import ConfigurationError, FormatError, check_name
from dl4py.nd4j.binary import read_array, read_number, read_text, write_array, write_text

_MAGIC, _VERSION = "NORMALIZER", 1
_TYPES = {
    "STANDARDIZE": NormalizerStandardize,
    "MIN_MAX": NormalizerMinMaxScaler,
    "IMAGE_MIN_MAX": ImagePreProcessingScaler,
    "MULTI_STANDARDIZE": MultiNormalizerStandardize,
    "MULTI_MIN_MAX": MultiNormalizerMinMaxScaler,
    "MULTI_HYBRID": MultiNormalizerHybrid,
}
_JAVA_ONLY = ("CUSTOM", "IMAGE_VGG16")
_NONE, _STANDARDIZE, _MIN_MAX = range(3)  # the kinds of a hybrid's parts

Stream = IO[bytes]
Names = Sequence[str]


def read_normalizer(stream: Stream, inputs: Names, outputs: Names) -> Normalizer | None:
    """None for one that only its own Java class can read."""
    if (read_text(stream), read_number(stream, ">i")) != (_MAGIC, _VERSION):
        raise FormatError(f"expected the header {_MAGIC} with version {_VERSION}")
    if (name := read_text(stream)) in _JAVA_ONLY:
        return None
    if name not in _TYPES:
        raise FormatError(f"expected one of the kinds {', '.join(_TYPES)}, found {name[:40]!r}")
    if name == "IMAGE_MIN_MAX":
        low, high, largest = _read_doubles(stream, 3)
        return ImagePreProcessingScaler(low, high, max_pixel_val=largest)
    if name == "MULTI_HYBRID":
        return _read_hybrid(stream, inputs, outputs)
    fit_label = read_number(stream, "?")
    counts = [read_number(stream, ">i") for _ in range(2 * name.startswith("MULTI"))]
    limits = _read_doubles(stream, 2 * name.endswith("MIN_MAX"))
    blank: Part = NormalizerMinMaxScaler(*limits) if limits else NormalizerStandardize()
    if not counts:
        return _with_statistics(blank, *(_read_pair(stream) for _ in range(1 + fit_label)))
    parts = [
        {_name(names, i): _with_statistics(blank, _read_pair(stream)) for i in range(count)}
        for names, count in zip((inputs, outputs), counts, strict=True)
    ]
    multi: Normalizer = _TYPES[name](
        *limits, fit_label=fit_label, inputs=parts[0], outputs=parts[1]
    )
    return multi


def _read_hybrid(stream: Stream, inputs: Names, outputs: Names) -> MultiNormalizerHybrid:
    def read_map(names: Names, read_value: Callable[[Stream], Any]) -> dict[str, Any]:
        return {
            _name(names, read_number(stream, ">i")): read_value(stream)
            for _ in range(read_number(stream, ">i"))
        }

    statistics = [read_map(names, _read_kind_and_pair) for names in (inputs, outputs)]
    common = [_read_strategy(stream) for _ in range(2)]
    own = [read_map(names, _read_strategy) for names in (inputs, outputs)]
    parts = [
        {
            name: _with_statistics(strategy, pair)
            for name, pair in statistics[side].items()
            if (strategy := own[side].get(name, common[side]))
        }
        for side in range(2)
    ]
    return MultiNormalizerHybrid(inputs=parts[0], outputs=parts[1])


def _read_strategy(stream: Stream) -> Part | None:
    if (kind := read_number(stream, ">i")) == _MIN_MAX:
        return NormalizerMinMaxScaler(*_read_doubles(stream, 2))
    if kind not in (_NONE, _STANDARDIZE):
        raise FormatError(f"expected a kind of normaliser from 0 to 2, found {kind}")
    return NormalizerStandardize() if kind == _STANDARDIZE else None


def _read_kind_and_pair(stream: Stream) -> list[Any]:
    read_number(stream, ">i")  # the strategy tells the kind again
    return _read_pair(stream)


def _read_pair(stream: Stream) -> list[Any]:
    first, second = (read_array(stream) for _ in range(2))
    if first.size != second.size or not first.size or first.dtype == bool:
        found = " and ".join(f"{x.size} of {x.dtype}" for x in (first, second))
        raise FormatError(f"expected two statistics for each feature, found {found}")
    return [first, second]


def _read_doubles(stream: Stream, count: int) -> list[float]:
    return [read_number(stream, ">d") for _ in range(count)]


def _with_statistics(blank: Part, *pairs: list[Any]) -> Part:
    """Those of the features, and perhaps those of the labels."""
    keys = ("min", "max") if isinstance(blank, NormalizerMinMaxScaler) else ("mean", "std")
    statistics: dict[str, Any] = {
        prefix + key: array.ravel()
        for prefix, pair in zip(("", "label_"), pairs, strict=False)
        for key, array in zip(keys, pair, strict=True)
    }
    part = replace(blank, fit_label=len(pairs) > 1, **statistics)
    part._layouts = {bool(side): pair[0].ndim == 3 for side, pair in enumerate(pairs)}
    return part


def _name(names: Names, index: int) -> str:
    if not 0 <= index < len(names):
        raise FormatError(
            f"it scales the array at index {index}, but the network has {list(names)}"
        )
    return names[index]


def write_normalizer(normalizer: Any, inputs: Names, outputs: Names) -> bytes | None:
    """None for a preprocessor that DL4J cannot store."""
    if not (name := next((n for n, cls in _TYPES.items() if type(normalizer) is cls), None)):
        return None
    stream = io.BytesIO()
    write_text(stream, _MAGIC)
    stream.write(struct.pack(">i", _VERSION))
    write_text(stream, name)
    if name == "IMAGE_MIN_MAX":
        stream.write(_limits(normalizer) + struct.pack(">d", normalizer.max_pixel_val))
    elif name == "MULTI_HYBRID":
        _write_hybrid(stream, normalizer, inputs, outputs)
    elif name.startswith("MULTI"):
        parts = _in_order(normalizer.inputs, inputs, "input")
        if normalizer.fit_label:
            parts += _in_order(normalizer.outputs, outputs, "output")
        counts = len(inputs), len(outputs) if normalizer.fit_label else -1
        stream.write(struct.pack(">?ii", normalizer.fit_label, *counts) + _limits(normalizer))
        for part in parts:
            _write_statistics(stream, part)
    else:
        stream.write(struct.pack("?", normalizer.fit_label) + _limits(normalizer))
        for of_labels in [False, True] if normalizer.fit_label else [False]:
            _write_statistics(stream, normalizer, of_labels)
    return stream.getvalue()


def scales_last_axis(normalizer: object) -> bool:
    """DL4J's never do."""
    return any(part._channels_last(side) for part in _parts(normalizer) for side in (False, True))


def as_java_needs(normalizer: Any, dtype: str) -> Any:
    """A copy for the channels-first arrays that DataVec reads, and for answers of this `dtype`.

    `revertLabels` throws on statistics of another.
    """
    of_outputs = getattr(normalizer := copy.deepcopy(normalizer), "outputs", {}).values()
    for part in _parts(normalizer):
        part._layouts, prefix = {}, "" if part in of_outputs else "label_"
        for key in (prefix + x for x in ("mean", "std", "min", "max")):
            if (statistic := getattr(part, key, None)) is not None:
                setattr(part, key, np.asarray(statistic, dtype))
    return normalizer


def _parts(normalizer: object) -> list[Part]:
    if isinstance(normalizer, MultiNormalizer):
        return [*normalizer.inputs.values(), *normalizer.outputs.values()]
    return [normalizer] if isinstance(normalizer, Part) else []


def _write_hybrid(
    stream: Stream, hybrid: MultiNormalizerHybrid, inputs: Names, outputs: Names
) -> None:
    if (hybrid.all_inputs and not hybrid.inputs) or (hybrid.all_outputs and not hybrid.outputs):
        raise ConfigurationError("the normaliser has no statistics yet. Call its fit first")
    sides = _numbered(hybrid.inputs, inputs, "input"), _numbered(hybrid.outputs, outputs, "output")

    def write_maps(write_value: Callable[[Part], object]) -> None:
        for parts in sides:
            stream.write(struct.pack(">i", len(parts)))
            for index, part in parts.items():
                kind = _MIN_MAX if isinstance(part, NormalizerMinMaxScaler) else _STANDARDIZE
                stream.write(struct.pack(">ii", index, kind))
                write_value(part)

    write_maps(lambda part: _write_statistics(stream, part))
    stream.write(struct.pack(">ii", _NONE, _NONE))  # once fitted, each array has its own part
    write_maps(lambda part: stream.write(_limits(part)))


def _numbered(parts: Mapping[str, Part], names: Names, kind: str) -> dict[int, Part]:
    for name in parts:
        check_name(f"{kind} of the network for the normaliser's", name, names)
    return {index: parts[name] for index, name in enumerate(names) if name in parts}


def _in_order(parts: Mapping[str, Part], names: Names, kind: str) -> list[Part]:
    numbered = _numbered(parts, names, kind)
    if missing := [name for name in names if name not in parts]:
        raise ConfigurationError(
            f"the normaliser has no statistics for the {kind} {missing[0]!r}. Call its fit first"
        )
    return list(numbered.values())


def _limits(normalizer: Any) -> bytes:
    if not hasattr(normalizer, "min_range"):
        return b""
    return struct.pack(">dd", normalizer.min_range, normalizer.max_range)


def _write_statistics(stream: Stream, part: Part, of_labels: bool = False) -> None:
    pair = np.stack(part._statistics(of_labels))
    for row in pair if pair.dtype.kind == "f" else pair.astype("float32"):
        write_array(stream, row[None, None] if part._channels_last(of_labels) else row[None])
