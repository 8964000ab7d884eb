"""The samples of ND4J's ops give in ONNX Runtime what they give here, or are listed as refused."""

import numpy as np
import pytest
from support.named_ops import CASES, each_sample, execute, listed
from support.onnx_writing import Refusals, session_of

from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.writing.storing import with_arrays
from dl4py.formats.onnx.writing.writer import Export
from dl4py.graph import Graph, Type
from dl4py.library.backward import BackwardOp

pytestmark = pytest.mark.whole_model

NUMBERS = {(op.name, id(sample)): number for op, number, sample in CASES}
NEEDS_DATA, NO_GRADIENTS = "that only the data tells", "ONNX has no gradients"
REFUSED = Refusals(
    {
        "ONNX has no such function": "lgamma digamma polygamma igamma igammac zeta betainc",
        NO_GRADIENTS: """
            dot_product_attention_bp multi_head_dot_product_attention_bp sconv2d_bp concat_bp
            ctc_loss_grad batchnorm_bp upsampling2d_bp upsampling3d_bp pnormpool2d_bp
            strided_slice_bp""",  # and every derived backward op
        "ONNX has no such loss": "ctc_loss",
        "ONNX has no decomposition or solver": """
            cholesky logdet log_matrix_determinant matrix_inverse sqrtm lu svd lstsq solve-0
            solve-1 triangular_solve-0 triangular_solve-1 triangular_solve-2""",
        "ONNX takes boxes, not their overlaps": "non_max_suppression_overlaps",
        NEEDS_DATA: """
            deconv2d_tf split-3 lstmBlock solve-2 triangular_solve-3 broadcast_dynamic_shape
            broadcastgradientargs evaluate_reduction_shape sufficient_statistics-1""",
    }
)
REFUSED_WITH_AN_OPEN_BATCH = Refusals(
    {
        NEEDS_DATA: """
            squeeze-1 squeeze-2 squeeze-3 matrix_diag_part-1 matrix_set_diag-1 diag_part trace-1
            split_v-1 tensormmul-2 cross-1 repeat-2 pad-4 mirror_pad roll-0 roll-2 roll-3
            fused_batch_norm-0 fused_batch_norm-1 upsampling2d_bp upsampling3d_bp choose-2 choose-3
            where_np-1 where_np-2 where_np-3 percentile-0 percentile-1 percentile-2 percentile-3""",
        "ONNX needs the rank of every input and output": "create fill",
        "needs sizes that are fixed": "resize_bicubic-1 resize_area-1",
    }
)


def is_comparable(op, sample):
    is_plain = not any(x.dtype == "bfloat16" for x in sample.inputs)
    return is_plain and not (
        sample.rejected or sample.holds or sample.canonical or op.takes_context
    )


def refusal_of(op, sample, open_batch):
    key = op.name, NUMBERS[op.name, id(sample)]
    reason = (open_batch and REFUSED_WITH_AN_OPEN_BATCH.reason(*key)) or REFUSED.reason(*key)
    return reason or (isinstance(op, BackwardOp) and NO_GRADIENTS)


def test_every_listed_refusal_has_a_sample():
    samples = [(op.name, number) for op, number, sample in CASES if is_comparable(op, sample)]
    assert not REFUSED.without_a_sample(samples)
    assert not REFUSED_WITH_AN_OPEN_BATCH.without_a_sample(samples)


@pytest.mark.parametrize("open_batch", [False, True], ids=["static", "open"])
@each_sample(is_comparable)
def test_a_named_op_in_onnx_runtime(op, sample, open_batch):
    open_batch &= op.name != "unstack"  # that size is the number of its outputs
    graph, feeds, inputs = Graph(), {}, []
    for position, x in enumerate(sample.inputs):
        if x.dtype.kind == "i" and position:
            inputs.append(graph.constant(x))
            continue
        dims = (None, *x.shape[1:]) if open_batch and x.ndim and not position else x.shape
        inputs.append(graph.placeholder(f"x{position}", Type(x.dtype.name, dims)))
        feeds[f"x{position}"] = x
    outputs = {x.name: x.name for x in op.apply(graph, *inputs, **sample.arguments)}
    if reason := refusal_of(op, sample, open_batch):
        with pytest.raises(UnsupportedError, match=reason):
            Export(graph, {}, outputs).run()
        return
    model, arrays, *_ = Export(graph, {}, outputs).run()
    session = session_of(with_arrays(model, arrays).SerializeToString())
    found = session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()})
    for ours, expected in zip(found, listed(execute(op, sample)), strict=True):
        tolerance = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-4}.get(ours.dtype.name, 0)
        np.testing.assert_allclose(ours, expected, tolerance, tolerance, strict=True)
