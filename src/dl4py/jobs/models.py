"""Gets a job's model, and finds out what it does not declare: its batch size and its layouts."""

import os
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import torch

from dl4py.data import ImagePreprocessor
from dl4py.errors import ConfigurationError, Dl4pyError, option
from dl4py.jobs.channels import channel_axis
from dl4py.nn import InputType
from dl4py.nn.grafting import shape_of
from dl4py.nn.network import Network
from dl4py.nn.transfer import TransferLearning
from dl4py.pipeline.images import image_type_of, resizes_images
from dl4py.samediff import SameDiff
from dl4py.samediff.batches import placeholders_of
from dl4py.sources import load
from dl4py.tensors import find_device
from dl4py.train.distributed.group import ProcessGroup, is_distributed
from dl4py.train.model import Model

T = TypeVar("T")
AnyModel: TypeAlias = Network | SameDiff
Source: TypeAlias = AnyModel | str | os.PathLike[str]


def opened(source: Source, device: str | None) -> AnyModel:
    """A model that is loaded already stays where it is."""
    if isinstance(source, str | os.PathLike):
        return cast(AnyModel, load(source, device=device or "cpu"))
    if not isinstance(source, Model):
        advice = "Save it to a file, and pass that"
        if isinstance(source, torch.nn.Module) and not hasattr(source, "save_weights"):  # Keras's
            advice = "Export the model with torch.onnx.export, and pass the .onnx file"
        raise ConfigurationError(
            f"expected a dl4py model or a path, found a {type(source).__name__}. {advice}"
        )
    if device and find_device(device) != find_device(source.device):
        raise ConfigurationError(
            f"the model is on {source.device}, found device={device!r}. Load it on that device"
        )
    return source


def with_free_batch(model: AnyModel, *, in_place: bool) -> AnyModel:
    if pinned := model._pinned_inputs():
        model = model if in_place else TransferLearning[Any](model).build()
        shapes = {name: (None, *shape[1:]) for name, shape in pinned.items()}
        model._with_input_shapes(shapes)  # in place, since no network pins it
    return model


def with_free_steps(model: AnyModel) -> AnyModel:
    """A copy of a network that takes sequences of any length, if none of its layers minds."""
    name, *others = model._feature_inputs()
    type = model._layer_types().get(name)
    if others or not type or type.rank != 3 or not (type.size and type.space[0]):
        return model
    free, longer = (replace(type, space=(steps,)).shape for steps in (None, type.space[0] + 1))
    try:
        freed = model._with_input_shapes({name: (None, *free)})
        freed.output(np.zeros((1, *longer)))
    except Dl4pyError:  # as where the steps are flattened
        return model
    return freed


def with_stored_size(model: AnyModel) -> AnyModel:
    """A model that resizes any image, for its preprocessor's size alone. Java needs to know it."""
    how, [name, *_] = model.preprocessor, model._feature_inputs()
    if not isinstance(how, ImagePreprocessor) or not resizes_images(model):
        return model
    sides, channels = (how.height, how.width), len(how.color)
    shape = (channels, *sides) if how.format == "NCHW" else (*sides, channels)
    return model._with_input_shapes({name: (None, *shape)})


def from_rank_zero(model: AnyModel, choice: T) -> T:
    """That of rank 0. The processors of a distributed run round differently."""
    return ProcessGroup(find_device(model.device)).gather(choice)[0] if is_distributed() else choice


def type_at(model: AnyModel, tensor: str) -> InputType:
    """Unless declared or traced, a map lies as its image does, and tokens have features last."""
    if declared := model._layer_types().get(tensor):
        return declared
    value = model._graph[tensor]
    if not (inputs := placeholders_of(model._graph, [tensor])):
        raise ConfigurationError(
            f"{tensor!r} does not depend on the input. Choose another {option('cut')}"
        )
    layouts = {type.format for name in inputs if (type := image_type_of(model, name))}
    shape = shape_of(value) or ()
    axis = channel_axis(value) if len(shape) > 2 else None
    if axis is None and len(shape) == 4 and len(layouts) == 1:
        axis = 1 if layouts == {"NCHW"} else 3
    match shape, axis:
        case (_, int(size)), _:
            return InputType.feed_forward(size)
        case (_, int(size), steps), 1:
            return InputType.recurrent(size, steps, format="NCW")
        case (_, steps, int(size)), 2 | None:
            return InputType.recurrent(size, steps, format="NWC")
        case (_, height, width, int(size)), 3:
            return InputType.convolutional(height, width, size, format="NHWC")
        case (_, int(size), height, width), 1:
            return InputType.convolutional(height, width, size, format="NCHW")
    raise ConfigurationError(
        f"a head cannot go on {tensor!r}, which is {value.type}. Choose another {option('cut')}"
    )
