"""Keras 3 stores the masks that it passes on by itself as if they were explicit arguments."""

from collections.abc import Mapping
from typing import Any

from dl4py.formats.keras.calls import Call
from dl4py.formats.keras.nodes import Tensor, tensors
from dl4py.formats.keras.rule import TAKE_MASKS


def makes_mask(call: Call) -> bool:
    return call.layer["class_name"] == "Masking" or bool(call.layer["config"].get("mask_zero"))


def is_implicit(mask: Any, maker: Call, calls: Mapping[str, Call]) -> bool:
    """Whether `mask` is computed just as the Masking or Embedding layer `maker` computes it."""
    steps = ["Any", "NotEqual"] if maker.layer["class_name"] == "Masking" else ["NotEqual"]
    for step in steps:
        call = calls.get(mask.source) if isinstance(mask, Tensor) else None
        if call is None or call.layer["class_name"] != step or not call.args:
            return False
        if step == "Any" and call.layer["config"].get("axis") not in (-1, [-1]):
            return False
        mask, *compared = call.args
    return [mask] == maker.args and compared == [maker.layer["config"].get("mask_value", 0)]


def unordered_user(x: Tensor, call: Call, calls: Mapping[str, Call]) -> Call | None:
    """Another layer that heeds the mask of `x`, and neither follows from `call` nor leads to it."""
    sources = {name: {y.source for y in tensors([c.args, c.kwargs])} for name, c in calls.items()}
    earlier, later = {call.name}, {call.name}
    for name in reversed(sources):
        earlier |= sources[name] if name in earlier else set()
    for name in sources:
        later |= {name} if sources[name] & later else set()
    others = (x for name, x in calls.items() if name not in earlier and name not in later)
    return next(
        (c for c in others if c.layer["class_name"] in TAKE_MASKS and x in tensors(c.args)), None
    )
