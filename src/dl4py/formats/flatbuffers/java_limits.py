"""What SameDiff 1.0.0-M2.1 cannot take from a file. tests/interop finds any op that is missing."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

from dl4py.graph import Shape, Type
from dl4py.graph.types import clash
from dl4py.library.table import Legacy, Named

_NUMBERS = {
    "TRANSFORM_FLOAT": (1, 3),
    "TRANSFORM_SAME": (0, 1, 3, 4, 5, 6, 7, 8, 11, 12, 13, 17, 18),
    "TRANSFORM_BOOL": (1, 2, 3, 5, 7),
    "TRANSFORM_STRICT": (*range(4, 14), 19, *range(21, 35), *range(36, 57)),
    "REDUCE_FLOAT": (0, 1, 2, 3, 4, 7, 8, 9, 10),
    "REDUCE_SAME": range(7),
    "REDUCE_LONG": range(3),
    "REDUCE_BOOL": (0, 1, 4, 5),
    "INDEX_REDUCE": (4, 5),
    "SCALAR": (*range(7), 13, 14, 17, 18, 31, 32, 35, *range(37, 42)),
    "SCALAR_BOOL": (0, 1, 2, 3, 4, 6, 8, 9, 10, 11),
    "PAIRWISE_BOOL": (7, 8, 9),
    "REDUCE_3": range(8),
    "SUMMARYSTATS": (0, 1),
    "RANDOM": range(13),
}
LOADABLE = {Legacy(family, number) for family, numbers in _NUMBERS.items() for number in numbers}
"""The legacy addresses for which Java finds the right class."""

UNREADABLE_TYPES = ("uint32", "uint64")
"""Of stored arrays."""

NEEDS_PRIMER = ("lstmLayer",)
"""Java looks these nodes' inputs up before it has read them, and so cannot open its own files. It
finds them if an earlier node of the same name, which this one then replaces, has left them."""

_Condition: TypeAlias = Callable[[Any], object]
"""Takes an op's arguments as attributes, with the types of its inputs as `inputs`."""


def _for_each(names: str, condition: _Condition = lambda call: True) -> dict[str, _Condition]:
    return dict.fromkeys(names.split(), condition)


def _broadcasts(call: Any) -> bool:
    first, second = call.inputs[:2]
    return bool(first.dims != second.dims)


def _more_inputs_than(count: int) -> _Condition:
    return lambda call: len(call.inputs) > count


# Java has no class for these, fails to rebuild or to run them, or rebuilds another op.
_UNREADABLE: dict[str, _Condition] = {
    **_for_each(
        """
        adabelief_updater adjust_contrast apply_sgd assign assign_bp avgpool2d_bp avgpool3dnew_bp
        axpy batched_gemm clip_by_global_norm clipbyavgnorm_bp ctc_loss ctc_loss_grad dropout
        dropout_bp dynamic_bidirectional_rnn dynamic_rnn eig eq_scalar equals_with_eps fill_as
        gt_scalar gte_scalar identity_bp lstm lstmLayerCell lstmLayerCellBp lstmLayer_bp lt_scalar
        lte_scalar maxpool2d_bp maxpool3dnew_bp minimum_bp neq_scalar norm percentile pnormpool2d
        pnormpool2d_bp pointwise_conv2d realdiv_bp reshapeas resize_images reversemod scatter_upd
        sru_bi static_bidirectional_rnn static_rnn tensormmul_bp tile_to_shape tile_to_shape_bp
        to_double to_float16 to_float32 to_int32 to_int64 xw_plus_b_bp
        """
    ),
    **_for_each(
        "cosinedistance cosinesimilarity euclidean hammingdistance jaccarddistance manhattan "
        "reduce_dot",
        _more_inputs_than(2),
    ),
    **_for_each("and or xor", lambda call: _broadcasts(call) or call.false),
    "distribution_bernoulli": lambda call: "float" not in call.dtype,
    "lstmLayer": lambda call: call.coefficients,
    "onehot": lambda call: call.depth is None,
    "range": lambda call: len(call.whole or call.bounds) in (1, 2),
    "reduce_variance": lambda call: not call.bias_corrected,
    "sru": lambda call: len(call.inputs) < 5,
    "upsampling3d": lambda call: call.unused is None,
}


def _has_other_batch_axes(call: Any) -> bool:
    a, b = (x.dims for x in call.inputs)
    if a is None or b is None or max(len(a), len(b)) < 3:
        return False
    return len(a) != len(b) or any(map(clash, a[:-2], b[:-2]))


def _selects_by_broadcasting(call: Any) -> bool:
    condition, x, y = (type.dims for type in call.inputs)
    if None in (condition, x, y):
        return False
    picks_rows = len(condition) == 1 and len(x) > 1
    return _differ(x, y) or _differ(condition, x[:1] if picks_rows else x)


def _differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any((m == 1) != (n == 1) for m, n in zip(a, b, strict=True))


def _may_slice_backwards(call: Any) -> bool:
    """ND4J misreads a negative step, and a negative end that comes as an input."""
    if len(call.inputs) == 1:
        return any(step < 0 for step in call.bounds[len(call.bounds) // 3 * 2 :])
    ends, steps = (x.values or (None,) for x in call.inputs[2:])
    unused = call.end_mask | call.shrink_axis_mask
    used = [end for entry, end in enumerate(ends) if not unused >> entry & 1]
    return any(x is None or (isinstance(x, int) and x < 0) for x in (*used, *steps))


# Java loads these. With each, what it then does.
_OTHER_RESULT: dict[str, dict[str, _Condition]] = {
    "cannot run {}": _for_each("scatter_update"),
    "cannot run {} where it broadcasts": {
        "matmul": _has_other_batch_axes,
        "select": _selects_by_broadcasting,
    },
    "gives the mean itself for about one in forty draws of {}": _for_each("distribution_truncated"),
    "runs {} only on matrices": _for_each(
        "relu_layer xw_plus_b", lambda call: len(call.inputs[0].dims or ()) > 2
    ),
    "gets {} wrong if its step, or an end in a variable, is negative": {
        "strided_slice": _may_slice_backwards
    },
}

# Java runs these, but gives a wrong gradient once it has loaded them.
_OTHER_GRADIENT: dict[str, _Condition] = {
    **_for_each(
        """
        batchnorm crop_and_resize cross cumprod cumsum divide_no_nan fake_quant_with_min_max_vars
        floormod gru hardtanhderivative l2_loss lrn matrix_inverse meshgrid mod precise_gelu
        reduce_logsumexp scatter_div scatter_mul softsignderivative upsampling3d
        """
    ),
    **_for_each("maximum minimum tf_atan2", _broadcasts),
    **_for_each("avgpool2d avgpool3dnew", lambda call: call.count_padding),
    **_for_each("split transpose", _more_inputs_than(1)),
    **_for_each(
        "dot_product_attention multi_head_dot_product_attention", lambda call: call.with_weights
    ),
    **_for_each("scatter_max scatter_min", lambda call: len(call.inputs[1].dims or ()) > 1),
    "clipbynorm": lambda call: call.axis,
    "gather": lambda call: call.inputs[0].is_float and len(call.inputs[0].dims or ()) == 1,
    "log_softmax": lambda call: call.axis != -1,
    "lstmLayer": lambda call: call.has_lengths,
    "matmul": lambda call: call.alpha != 1 or any(x.dims and x.rank == 1 for x in call.inputs),
    "pad": lambda call: call.mode != "constant",
    "relu6": lambda call: call.cutoff,
    "upsampling2d": lambda call: call.scale[0] != call.scale[1],
}


def is_unreadable(op: Named, inputs: Sequence[Type]) -> bool:
    return _applies(_UNREADABLE, op, inputs)


def other_result(op: Named, inputs: Sequence[Type]) -> str:
    """What Java does in place of computing the op, or else nothing."""
    found = (text for text, table in _OTHER_RESULT.items() if _applies(table, op, inputs))
    return next((f"DL4J {text.format(op.name)}" for text in found), "")


def has_other_gradient(op: Named, inputs: Sequence[Type]) -> bool:
    return _applies(_OTHER_GRADIENT, op, inputs)


def ignores_incoming_gradient(op: Named) -> bool:
    """Java differentiates a weighted loss as if it were the graph's loss itself."""
    return "reduction" in op.arguments or op.name.endswith("_loss_with_logits")


def _applies(table: dict[str, _Condition], op: Named, inputs: Sequence[Type]) -> bool:
    return op.name in table and bool(table[op.name](SimpleNamespace(**op.arguments, inputs=inputs)))
