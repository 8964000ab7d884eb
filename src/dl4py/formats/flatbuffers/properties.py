"""A node's properties: the fields of Java's op object, from which it builds the op's gradient.

They repeat the op's arguments. Java rebuilds most objects from those; the table has the others.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dl4py.formats.flatbuffers.tables import Table
from dl4py.library.arguments import Positional


class _Fields(NamedTuple):
    """For each list of arguments, the field that each value goes to.

    "-" skips a value, "name?" makes it a boolean, "name#" an int rather than a long, "name=A/B"
    picks a word by it, and "name*" takes all that are left.
    """

    i_args: str = ""
    t_args: str = ""
    b_args: str = ""


_WINDOW_2D = "kH kW sH sW pH pW dH dW"
_WINDOW_3D = "kD kH kW sD sH sW pD pH pW dD dH dW"
_PADDING = "paddingMode=VALID/SAME/CAUSAL"
_CONVOLUTION_2D = f"{_WINDOW_2D} {_PADDING} dataFormat=NCHW/NHWC weightsFormat=YXIO/OIYX/OYXI"
_ACTIVATION = (
    "TANH/RELU/SIGMOID/AFFINE/LEAKY_RELU/THRESHHOLD_RELU/SCALED_TAHN/HARD_SIGMOID/ELU/SOFTSIGN/"
    "SOFTPLUS"
)
_GROUPS = {
    "conv1d": _Fields(f"k s p d {_PADDING} dataFormat=NCW/NWC"),
    "conv2d depthwise_conv2d sconv2d": _Fields(_CONVOLUTION_2D),
    "conv3dnew": _Fields(f"{_WINDOW_3D} {_PADDING} dataFormat=NCDHW/NDHWC"),
    "deconv2d": _Fields(f"{_WINDOW_2D} isSameMode? dataFormat=NCHW/NHWC"),
    "deconv3d": _Fields(f"{_WINDOW_3D} isSameMode? dataFormat=NCDHW/NDHWC"),
    "im2col": _Fields(f"{_WINDOW_2D} {_PADDING}"),
    "maxpool3dnew avgpool3dnew": _Fields(f"{_WINDOW_3D} isSameMode?"),
    "depth_to_space space_to_depth": _Fields("block_size isNHWC"),
    "lrn": _Fields("depth#", "bias alpha beta"),
    "batchnorm": _Fields("applyGamma? applyBeta? jaxis*", "epsilon"),
    "lstmLayer": _Fields(
        "lstmdataformat=TNS/NTS/NST/T2NS "
        "directionMode=FWD/BWD/BIDIR_SUM/BIDIR_CONCAT/BIDIR_EXTRA_DIM "
        f"gateAct={_ACTIVATION} outAct={_ACTIVATION} cellAct={_ACTIVATION}",
        "cellClip",
        "- - - - - retFullSequence retLastH retLastC",
    ),
    "dot_product_attention multi_head_dot_product_attention": _Fields("scaled? withWeights?"),
    "softmax": _Fields("dimension"),
    "softmax_cross_entropy_loss_with_logits": _Fields("classesDim"),
    "huber_loss": _Fields(t_args="delta"),
    "log_loss": _Fields(t_args="epsilon"),
    "log_poisson_loss": _Fields("- full?"),
    "biasadd": _Fields(b_args="nchw"),
    "concat": _Fields("concatDimension", b_args="isDynamicAxis"),
    "split": _Fields("numSplit splitDim"),
    "split_v": _Fields("splitDim numSplit"),
    "transpose": _Fields("permuteDims*"),
    "reverse_sequence": _Fields("seqDim batchDim"),
    "dynamic_partition": _Fields("numPartitions"),
    "cumprod": _Fields("exclusive? reverse? jaxis*"),
    "top_k": _Fields("k", b_args="sorted"),
    "clipbyvalue": _Fields(t_args="clipValueMin clipValueMax"),
    "elu": _Fields(t_args="alpha"),
    "thresholdedrelu": _Fields(t_args="cutoff"),
    " ".join(f"unsorted_segment_{x}" for x in ("max", "mean", "min", "prod", "sqrt_n", "sum")): (
        _Fields("numSegments")
    ),
}
_FIELDS = {name: fields for names, fields in _GROUPS.items() for name in names.split()}
_KEYS = {bool: "b", int: "l", float: "d", str: "s"}


def of_arguments(op: str, given: Positional) -> dict[str, Any]:
    lists = zip(_FIELDS.get(op, ()), given, strict=False)
    return dict(field for words, values in lists for field in _paired(words.split(), values))


def _paired(words: Sequence[str], values: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for index, (word, value) in enumerate(zip(words, values, strict=False)):
        name, _, choices = word.rstrip("?*#").partition("=")
        if word.endswith("*"):
            yield name, {"i": values[index:], "shape": [len(values) - index]}
        elif word.endswith("#"):
            yield name, {"i": [value]}
        elif choices:
            yield name, choices.split("/")[value]
        elif name != "-":
            yield name, bool(value) if word.endswith("?") else value


def to_tables(properties: Mapping[str, Any]) -> list[Table] | None:
    """A value is a number, a word, or the fields of its table."""
    return [
        {"name": name} | (value if isinstance(value, dict) else {_KEYS[type(value)]: [value]})
        for name, value in properties.items()
    ] or None


def from_tables(tables: Sequence[Table] | None) -> dict[str, Any]:
    properties = {}
    for table in tables or ():
        values: list[Any] = next(filter(None, map(table.get, "bilds")), [])
        properties[table["name"]] = values if table.get("shape") else next(iter(values), None)
    return properties
