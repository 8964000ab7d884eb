"""ONNX's network ops against ONNX Runtime, on what the standard's own cases leave out."""

import itertools
import warnings

import numpy as np
import onnx
import pytest
from support.onnx_nodes import floats, in_onnx_runtime, integers, node

import dl4py
from dl4py.errors import Dl4pyError, UnsupportedError

f32, u8, i8 = np.float32, np.uint8, np.int8
IMAGE, LINE, VOLUME = floats(2, 4, 7, 10), floats(2, 4, 9), floats(2, 4, 3, 5, 6)
KERNEL, BIAS, SCALE = floats(6, 4, 3, 2), floats(6), floats(4, low=0.5, high=2)
STATISTICS = SCALE, floats(4), -floats(4), SCALE[::-1]
SAME = "SAME_UPPER", "SAME_LOWER"
UNEVEN = {"pads": [1, 0, 2, 1], "strides": [2, 3]}
POOL = {"kernel_shape": [3, 2], **UNEVEN}

WINDOWS = [
    node("Conv", 7, IMAGE, KERNEL[:, :2], BIAS, group=2, dilations=[1, 2], **UNEVEN),
    node("Conv", 22, LINE, KERNEL[..., 0], auto_pad="VALID", strides=[2]),
    node("Conv", 11, VOLUME, floats(6, 4, 2, 3, 4), auto_pad="SAME_LOWER"),
    *(node("Conv", 11, IMAGE, KERNEL, auto_pad=pad, strides=[4, 3]) for pad in SAME),
    node("ConvTranspose", 7, IMAGE, floats(4, 3, 3, 2), BIAS, group=2, dilations=[2, 1], **UNEVEN),
    node("ConvTranspose", 11, IMAGE, floats(4, 3, 3, 4), output_padding=[1, 2], **UNEVEN),
    node("ConvTranspose", 11, IMAGE, floats(4, 3, 3, 4), strides=[2, 3], output_shape=[12, 32]),
    node("ConvTranspose", 11, VOLUME, floats(4, 1, 2, 3, 1), strides=[1, 2, 3]),
    *(node("ConvTranspose", 11, LINE, floats(4, 3, 5), auto_pad=p, strides=[2]) for p in SAME),
    node(
        "DeformConv",
        19,
        *(IMAGE, KERNEL[:, :2], 2 * floats(2, 24, 4, 3), BIAS, floats(2, 12, 4, 3)),
        **{"group": 2, "offset_group": 2, "dilations": [1, 2], **UNEVEN},
    ),
    node("Col2Im", 18, floats(2, 18, 12), [7, 10], [3, 2], dilations=[1, 2], **UNEVEN),
    node("MaxPool", 7, IMAGE, **POOL),
    *(node("MaxPool", 12, IMAGE, outputs=2, storage_order=order, **POOL) for order in (0, 1)),
    node("MaxPool", 12, VOLUME, outputs=2, storage_order=1, kernel_shape=[2, 2, 3]),
    node("MaxPool", 12, integers(2, 3, 7, 10, dtype="int8"), dilations=[2, 1], **POOL),
    *(
        node(op, 19, floats(1, 2, n, 11), ceil_mode=1, **POOL, **options)
        for n in (6, 7)
        for op, options in [
            ("MaxPool", {}),
            ("AveragePool", {}),
            ("AveragePool", {"count_include_pad": 1}),
            ("LpPool", {"p": 3}),
        ]
    ),
    *(
        node(op, 11, IMAGE, kernel_shape=[4, 3], strides=[2, 2], auto_pad=pad)
        for op in ("MaxPool", "AveragePool", "LpPool")
        for pad in SAME
    ),
    node("AveragePool", 7, IMAGE, count_include_pad=1, **POOL),
    node("AveragePool", 19, IMAGE, dilations=[2, 3], **POOL),
    node("GlobalAveragePool", 7, VOLUME),
    node("GlobalMaxPool", 7, LINE),
    node("GlobalLpPool", 7, IMAGE, p=3),
    node("MaxUnpool", 9, floats(1, 2, 2), [[[1, 3], [6, 8]]], kernel_shape=[3], strides=[2]),
]

NORMALIZATIONS = [
    node("BatchNormalization", 7, LINE, *(np.abs(floats(4, 9)) + k for k in range(4)), spatial=0),
    node("BatchNormalization", 9, floats(3, 4), *STATISTICS, epsilon=0.1),
    node("BatchNormalization", 15, VOLUME, *STATISTICS),
    node(
        "BatchNormalization",
        15,
        IMAGE,
        *STATISTICS,
        training_mode=1,
        momentum=0.7,
        outputs=3,
        fed=5,
    ),
    node("InstanceNormalization", 7, VOLUME, *STATISTICS[:2], epsilon=0.1),
    node("GroupNormalization", 21, IMAGE, *STATISTICS[:2], num_groups=2),
    node("GroupNormalization", 18, IMAGE, SCALE[:2], BIAS[:2], num_groups=2),
    node("LayerNormalization", 17, IMAGE, floats(7, 10), floats(7, 10), axis=2, outputs=3),
    node("LayerNormalization", 17, LINE, floats(9), axis=1),
    node("RMSNormalization", 23, LINE, floats(4, 9), axis=1),
    node("MeanVarianceNormalization", 9, IMAGE, axes=[1, 3]),
    *(node("LpNormalization", 7, LINE, axis=1, p=p) for p in (1, 2)),
    node("LRN", 7, IMAGE, size=3, alpha=0.5, beta=0.6, bias=1.5),
    node("Dropout", 7, LINE, ratio=0.3),
    node("Dropout", 13, LINE, f32(0.3), False, outputs=2),
    *(
        node(op, opset, IMAGE, **axis)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, axis in [(7, {}), (11, {"axis": -2}), (13, {"axis": 1})]
    ),
]

PRODUCTS = [
    node("Gemm", 7, floats(3, 2), floats(5, 3), floats(2, 1), transA=1, transB=1, alpha=0.5),
    node("Gemm", 13, floats(2, 3), floats(5, 3), floats(5), transB=1),
    node("MatMul", 7, LINE, floats(9)),
    node("MatMul", 13, integers(2, 3, dtype="uint32"), integers(3, 4, dtype="uint32")),
    node("Einsum", 12, LINE, floats(9, 3), floats(3, 4), equation="...ij, jk, ki -> k..."),
    node("Det", 11, floats(2, 3, 3)),
]


def recurrent(op, *, steps=5, lengths=None, state=True, peepholes=False, **attributes):
    gates, states = {"RNN": (1, 1), "GRU": (3, 1), "LSTM": (4, 2)}[op]
    ways = 1 + (attributes.get("direction") == "bidirectional")
    weights = floats(ways, gates * 3, 2), floats(ways, gates * 3, 3), floats(ways, gates * 6)
    initial = [floats(ways, 4, 3) * (k + 1) if state else None for k in range(states)]
    rest = [lengths and np.int32(lengths), *initial, *[floats(ways, 9)] * peepholes]
    x = floats(steps, 4, 2)
    return node(op, 14, x, *weights, *rest, outputs=1 + states, hidden_size=3, **attributes)


RECURRENT = [
    *(
        recurrent(op, **options)
        for op in ("RNN", "GRU", "LSTM")
        for options in [
            {"direction": "reverse", "state": False},
            {"direction": "bidirectional", "lengths": [2, 5, 0, 1]},
            {"clip": 0.4},
        ]
    ),
    recurrent("GRU", linear_before_reset=1, direction="bidirectional", clip=0.7),
    recurrent("GRU", activations=["HardSigmoid", "Elu"], activation_alpha=[0.3, 0.6]),
    recurrent("RNN", activations=["ScaledTanh"], activation_alpha=[0.7], activation_beta=[1.5]),
    recurrent("LSTM", lengths=[5, 5, 5, 5]),
    recurrent("RNN", steps=0),
    recurrent("LSTM", peepholes=True, clip=0.9),
    recurrent("LSTM", peepholes=True, input_forget=1),
    recurrent("LSTM", activations=["Softsign", "LeakyRelu", "Softplus"], activation_alpha=[0.2]),
]

NONE, SCALES = f32([]), f32([1, 1, 0.7, 1 / 0.6])
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
)
GRIDS = floats(2, 3, 5, 2) * 1.8, floats(2, 3, 2, 4, 3) * 1.8
RESIZING = [
    *(node("Upsample", 7, IMAGE, mode=m, scales=[1, 1, 1.5, 2.0]) for m in ("nearest", "linear")),
    node("Upsample", 9, IMAGE, f32([1, 1, 3, 2])),
    *(node("Resize", 10, IMAGE, SCALES, mode=mode) for mode in ("nearest", "linear")),
    node("Resize", 11, IMAGE, NONE, NONE, [2, 4, 3, 25], mode="linear"),
    node("Resize", 11, IMAGE, NONE, SCALES, coordinate_transformation_mode="tf_half_pixel_for_nn"),
    *(
        node("Resize", 19, IMAGE, None, SCALES, mode=mode, coordinate_transformation_mode=name)
        for mode, name in itertools.product(("nearest", "linear", "cubic"), COORDINATES)
    ),
    node("Resize", 13, IMAGE, None, f32([1, 1, 1.1, 1.05]), mode="linear"),  # adds no pixel
    node("Resize", 13, IMAGE, None, f32([1, 1, 1.1, 1.5]), mode="linear"),
    node("Upsample", 9, IMAGE, f32([1, 1, 1.1, 1])),
    node("Resize", 13, floats(1, 1, 9, 10), None, f32([1, 1, 1 / 3, 0.7]), nearest_mode="floor"),
    node("Resize", 18, IMAGE, None, None, [3, 4], axes=[2, 3], mode="cubic", antialias=1),
    node(
        "Resize", 18, IMAGE, None, None, [5, 5], axes=[3, 2], keep_aspect_ratio_policy="not_larger"
    ),
    *(
        node("GridSample", 20, IMAGE, GRIDS[0], mode=mode, padding_mode=pad, align_corners=corners)
        for mode in ("nearest", "linear", "cubic")
        for pad, corners in [("zeros", 0), ("border", 0), ("reflection", 0), ("reflection", 1)]
    ),
    node("GridSample", 20, VOLUME, GRIDS[1], padding_mode="border", align_corners=1),
    node("AffineGrid", 20, floats(2, 2, 3), [2, 4, 3, 5]),
    node("AffineGrid", 20, floats(1, 2, 3), [1, 4, 1, 5], align_corners=1, fed=2),
    node("AffineGrid", 20, floats(1, 3, 4), [1, 2, 3, 5, 7]),
    node("CenterCropPad", 18, IMAGE, [4, 13], axes=[2, 3]),
    *(node("DepthToSpace", 11, floats(2, 12, 3, 5), blocksize=2, mode=m) for m in ("DCR", "CRD")),
    node("DepthToSpace", 11, floats(0, 12, 3, 5), blocksize=2, mode="CRD"),
    node("SpaceToDepth", 7, floats(2, 3, 4, 6), blocksize=2),
]

BOXES = f32([[1, 0.5, 17, 11], [-4, 3, 6, 20], [5, 5, 5.5, 5], [30, 30, 34, 35]])
CANDIDATES = floats(2, 12, 4, low=0.1), floats(2, 3, 12)
ALIGN = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "fed": 3}
DETECTION = [
    *(
        node("RoiAlign", opset, IMAGE, BOXES, [1, 0, 1, 0], sampling_ratio=n, mode=mode, **ALIGN)
        for opset, n, mode in [(10, 0, "avg"), (16, 0, "avg"), (16, 2, "avg"), (16, 0, "max")]
    ),
    node("RoiAlign", 16, IMAGE, BOXES[:0], np.int64([]), **ALIGN),
    node(
        "MaxRoiPool",
        7,
        IMAGE,
        np.c_[f32([1, 0, 1, 0]), BOXES],
        pooled_shape=[2, 3],
        spatial_scale=0.5,
        fed=2,
    ),
    node("NonMaxSuppression", 10, *CANDIDATES, [4], f32([0.2]), fed=2),
    node("NonMaxSuppression", 11, *CANDIDATES, 9, f32(0.3), f32(0), center_point_box=1, fed=2),
    node("NonMaxSuppression", 11, *CANDIDATES, fed=2),
]

QUERIES, KEYS = floats(2, 4, 3, 6), floats(2, 2, 5, 6)
OTHERS = [
    node("DFT", 17, floats(2, 6, 3, 1), 9, onesided=1),
    node("DFT", 20, floats(2, 6, 3, 2), None, 1, inverse=1),
    node("STFT", 17, floats(2, 21, 1), 3, floats(8)),
    node("STFT", 17, floats(2, 21), 5, None, 6, onesided=0),
    node("MelWeightMatrix", 17, 20, 256, 16000, f32(60), f32(7600), fed=0),
    node("HammingWindow", 17, 9, periodic=0, fed=0),
    node("Attention", 23, QUERIES, KEYS, -KEYS, floats(3, 5), fed=3),
    node("Attention", 23, QUERIES, KEYS, -KEYS, is_causal=1, softcap=1.5, fed=3),
    node("RotaryEmbedding", 23, QUERIES, floats(7, 3), -floats(7, 3), [[0, 4, 2], [6, 1, 1]]),
    node(
        "SoftmaxCrossEntropyLoss",
        13,
        floats(2, 4, 3),
        [[0, 3, 1], [2, 2, 0]],
        SCALE,
        ignore_index=2,
        fed=2,
    ),
    node("NegativeLogLikelihoodLoss", 13, floats(3, 4), [0, 3, 1], reduction="sum", fed=2),
]

# Weights have 7 bits: on some processors ONNX Runtime saturates a sum of two products at 16.
BYTES, SIGNED = integers(2, 4, 7, 10), integers(6, 4, 3, 2, dtype="int8") // 2
IN, OUT = (f32(0.02), u8(120)), (f32(0.03), u8(77))
PER_OUTPUT = floats(6, low=0.001, high=0.002), i8([0] * 6)
MATRIX = integers(10, 6, dtype="int8") // 2
QUANTIZED = [
    node("QuantizeLinear", 10, f32([0.5, 1.5, -2.5, 1e9, -1e9]), f32(1), i8(3)),
    node("QuantizeLinear", 13, IMAGE, floats(7, low=0.004, high=0.01), integers(7), axis=-2),
    node("QuantizeLinear", 21, LINE, floats(2, 4, 3, low=0.004, high=0.01), axis=2, block_size=4),
    *(node("QuantizeLinear", n, np.float16(9 * IMAGE), np.float16(0.07), i8(0)) for n in (21, 23)),
    node("DequantizeLinear", 13, BYTES, SCALE, integers(4)),
    node(
        "DequantizeLinear",
        21,
        BYTES,
        floats(2, 4, 3, 10),
        integers(2, 4, 3, 10),
        axis=2,
        block_size=3,
    ),
    *(node("DynamicQuantizeLinear", 11, x, outputs=3) for x in (IMAGE, 0 * LINE, LINE[:0])),
    node("MatMulInteger", 10, np.full((2, 3001), 255, u8), np.full((3001, 3), 253, u8)),
    node("MatMulInteger", 10, BYTES, MATRIX, u8(9), integers(6, dtype="int8")),
    node("ConvInteger", 10, BYTES, integers(6, 2, 3, 2), u8(9), u8(200), group=2, **UNEVEN),
    node("com.microsoft.QLinearWhere", 17, IMAGE > 0, BYTES, *IN, ~BYTES, *OUT, *OUT),
    node("QLinearMatMul", 10, BYTES, *IN, MATRIX, *PER_OUTPUT, *OUT),
    node("QLinearConv", 10, BYTES, *IN, SIGNED, *PER_OUTPUT, *OUT, np.int32(BIAS * 900), **UNEVEN),
]
CASES = WINDOWS + NORMALIZATIONS + PRODUCTS + RECURRENT + RESIZING + DETECTION + OTHERS + QUANTIZED


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.op_type}-{case.opset}")


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(model):
        onnx.save(model, tmp_path / "node.onnx")
        return dl4py.load(tmp_path / "node.onnx")

    return saved_and_loaded


@each(CASES)
def test_onnx_runtime_agrees_whether_sizes_are_declared_or_not(case, load):
    expected = in_onnx_runtime(case.model(), case.feeds)
    for declared in (lambda shape: shape, lambda shape: [None] * len(shape), lambda shape: None):
        model = load(case.model(declared))
        found = model.output(case.feeds, case.names)
        for name, array in zip(case.names, expected, strict=True):
            assert model._graph[name].type.admits(array.shape)
            tolerance = {"rtol": 1e-4, "atol": 2e-5} if array.dtype.kind == "f" else {"rtol": 0}
            np.testing.assert_allclose(found[name], array, strict=True, **tolerance)


STEPWISE = "Hardmax", "NonMaxSuppression", "QuantizeLinear", "DynamicQuantizeLinear"
SMOOTH = [x for x in CASES if x.op_type not in STEPWISE and x.fed and x.inputs[0].dtype == f32]


@each({case.op_type: case for case in reversed(SMOOTH)}.values())
def test_the_gradient_is_the_slope_that_onnx_runtime_shows(case, load):
    x, model = case.feeds["x0"], load(case.model())
    weights = np.cos(9 * floats(*in_onnx_runtime(case.model(), case.feeds)[0].shape))
    model.set_loss_variables(model["y0"] * model.constant("weights", weights))
    gradient = model.calculate_gradients(case.feeds, ["x0"])["x0"]
    step = f32(1e-3) * np.sign(gradient)
    up, down = (in_onnx_runtime(case.model(), case.feeds | {"x0": x + d})[0] for d in (step, -step))
    assert (gradient * step).sum() == pytest.approx(((up - down) * weights).sum() / 2, rel=0.02)
    assert gradient.any()


def test_conv_and_max_pool_apply_their_defaults_without_a_warning(load):
    for case in node("Conv", 13, IMAGE, KERNEL), node("MaxPool", 13, IMAGE, kernel_shape=[3, 2]):
        with warnings.catch_warnings(action="error"):
            found = load(case.model()).output(case.feeds, ["y0"])["y0"]
        np.testing.assert_allclose(found, in_onnx_runtime(case.model(), case.feeds)[0], atol=1e-5)


@each([recurrent(op, direction="bidirectional", lengths=[2, 5, 0, 1]) for op in ("GRU", "LSTM")])
def test_the_batch_first_layout_is_the_other_one_transposed(case, load):
    steps, *last = in_onnx_runtime(case.model(), case.feeds)  # which has only the other one
    x, *weights, lengths = case.inputs[:5]
    inputs = x.swapaxes(0, 1), *weights, lengths, *(s.swapaxes(0, 1) for s in case.inputs[5:])
    turned = node(case.op_type, 14, *inputs, outputs=case.outputs, layout=1, **case.attributes)
    found = load(turned.model()).output(turned.feeds, turned.names)
    expected = [steps.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    for name, array in zip(turned.names, expected, strict=True):
        np.testing.assert_allclose(found[name], array, atol=1e-5)


@pytest.mark.parametrize("pad", SAME)
def test_a_transposed_stride_that_exceeds_the_kernel_adds_cells_at_the_end(pad, load):
    case = node("ConvTranspose", 11, LINE, floats(4, 6, 1), BIAS, auto_pad=pad, strides=[3])
    [shorter] = in_onnx_runtime(case.model(), case.feeds)
    found = load(case.model()).output(case.feeds)["y0"]
    assert found.shape == (2, 6, 9 * 3)
    np.testing.assert_allclose(found[..., :-2], shorter, atol=1e-6)


def test_dropout_in_training_mode_drops_its_ratio_and_scales_the_rest(load):
    case = node("Dropout", 13, x := floats(40, 50), f32(0.3), True, outputs=2, fed=3)
    model = load(case.model())
    y, kept = model.output(case.feeds, case.names).values()
    assert kept.mean() == pytest.approx(0.7, abs=0.04)
    np.testing.assert_allclose(y, x * kept / 0.7, rtol=1e-6)
    np.testing.assert_array_equal(model.output(case.feeds | {"x2": False}, ["y0"])["y0"], x)


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (node("Conv", 13, floats(1, 1, 2, 2, 2, 2), floats(1, 1, 1, 1, 1, 1)), "4 spatial axes"),
        (node("BatchNormalization", 9, IMAGE, *STATISTICS, outputs=5), "in training mode"),
        (
            node(
                "AveragePool", 19, IMAGE, ceil_mode=1, count_include_pad=1, dilations=[2, 2], **POOL
            ),
            "dilations, ceil_mode",
        ),
        (node("Resize", 13, BYTES, None, SCALES, mode="linear"), "'linear' on uint8"),
        (node("Conv", 13, IMAGE, KERNEL, auto_pad="SAME_UPPER", strides=[1, 4]), "strides"),
        (node("Conv", 13, IMAGE[:, :0], KERNEL[:, :0]), "empty kernel"),
        (node("LpNormalization", 7, LINE, p=3), "p=3"),
        (recurrent("RNN", activations=["Gelu"]), "activation Gelu"),
        (recurrent("RNN", activations=["Affine"]), "Affine and no activation_alpha"),
        (recurrent("GRU", activations=["Tanh", "ThresholdedRelu"]), "no activation_alpha"),
        (recurrent("RNN", activations=["ScaledTanh"], activation_alpha=[2.0]), "activation_beta"),
    ],
)
def test_what_has_no_rule_is_refused_at_load(case, complaint, load):
    with pytest.raises(UnsupportedError, match=complaint):
        load(case.model(lambda shape: [None] * len(shape)))


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (node("Conv", 13, IMAGE, KERNEL, strides=[0, 1]), "strides"),
        (node("Conv", 13, IMAGE, KERNEL[:5, :2], group=2), "divide into 2 groups"),
        (node("LRN", 13, IMAGE, size=0), "kernel sizes"),
        (node("STFT", 17, floats(2, 21, 1), -1, floats(8)), "positive frame_step"),
        (node("MaxPool", 13, IMAGE, kernel_shape=[2, 2], pads=[1, 1]), "pads"),
        (node("Resize", 13, IMAGE, None, f32([2, 2])), "4 positive scales"),
        (node("DepthToSpace", 13, IMAGE, blocksize=0), "[Bb]locksize"),
        (node("DequantizeLinear", 13, BYTES, floats(3)), "one for each of axis 1"),
        (node("GRU", 14, floats(5, 4, 2), floats(1, 9, 3), floats(1, 9, 3)), "W of shape"),
        (node("RoiAlign", 16, IMAGE, BOXES, [0, 1, 2, 0], fed=3), "batch indices"),
    ],
)
def test_a_node_that_makes_no_sense_is_an_error_that_says_why(case, complaint, load):
    with pytest.raises(Dl4pyError, match=complaint):
        load(case.model()).output(case.feeds, case.names)
