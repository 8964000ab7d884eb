"""Which other files an ONNX model keeps its tensors in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx


def external_locations(path: Path) -> list[str]:
    """Each once, and relative to the model's folder."""
    model = onnx.load_model(path, "protobuf", load_external_data=False)
    return list(dict.fromkeys(_locations(model)))


def _locations(message: Any) -> Iterator[str]:
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(part)
