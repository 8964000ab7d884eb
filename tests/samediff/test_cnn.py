"""`sd.cnn`, against TensorFlow, NumPy and values that ND4J's own tests pin."""

import numpy as np
import pytest
import tensorflow as tf
from support.namespaces import Call, each_call

import dl4py
from dl4py import ConfigurationError, SameDiff, nd4j
from dl4py.ops.record import distinct


def floats(*shape):
    return distinct(*shape).astype("float32") / 2


def first(x):
    return np.moveaxis(x, -1, 1)


STEPS, IMAGES, VOLUMES = floats(2, 7, 3), floats(2, 6, 8, 3), floats(2, 4, 6, 5, 3)
W1, W2, W3, BIAS = floats(2, 3, 4), floats(3, 2, 3, 4), floats(2, 3, 1, 3, 4), floats(4)
POINT, PADS = floats(1, 1, 12, 4), ((1, 1), (0, 2))
SAME, SAME_3D = ({"stride": 2, "mode": "same", "data_format": x} for x in ("NHWC", "NDHWC"))
COLUMNS = np.lib.stride_tricks.sliding_window_view(IMAGES, (3, 2), (2, 3)).transpose(
    0, 1, 4, 5, 2, 3
)

CALLS = [
    Call(
        "conv1d",
        first(STEPS),
        W1,
        BIAS,
        stride=2,
        expected=first(tf.nn.conv1d(STEPS, W1, 2, "VALID") + BIAS),
    ),
    Call(
        "conv1d",
        STEPS,
        W1,
        mode="causal",
        data_format="NWC",
        expected=tf.nn.conv1d(np.pad(STEPS, [(0, 0), (1, 0), (0, 0)]), W1, 1, "VALID"),
    ),
    Call("conv2d", IMAGES, W2, BIAS, **SAME, expected=tf.nn.conv2d(IMAGES, W2, 2, "SAME") + BIAS),
    Call(
        "conv2d",
        first(IMAGES),
        W2.transpose(3, 2, 0, 1),
        padding=(1, 0),
        weights_format="OIYX",
        expected=first(tf.nn.conv2d(IMAGES, W2, 1, [[0, 0], [1, 1], [0, 0], [0, 0]])),
    ),
    Call(
        "conv3d",
        VOLUMES,
        W3,
        **SAME_3D,
        expected=tf.nn.conv3d(VOLUMES, W3, [1, 2, 2, 2, 1], "SAME"),
    ),
    Call(
        "depthwise_conv2d",
        IMAGES,
        W2,
        **SAME,
        expected=tf.nn.depthwise_conv2d(IMAGES, W2, [1, 2, 2, 1], "SAME"),
    ),
    Call(
        "separable_conv2d",
        IMAGES,
        W2,
        POINT,
        BIAS,
        **SAME,
        expected=tf.nn.separable_conv2d(IMAGES, W2, POINT, [1, 2, 2, 1], "SAME") + BIAS,
    ),
    Call(
        "deconv2d",
        IMAGES,
        W2.mT,
        **SAME,
        expected=tf.nn.conv2d_transpose(IMAGES, W2.mT, (2, 12, 16, 4), 2),
    ),
    Call(
        "deconv3d",
        first(VOLUMES),
        W3.mT,
        expected=first(tf.nn.conv3d_transpose(VOLUMES, W3.mT, (2, 5, 8, 5, 4), 1, "VALID")),
    ),
    Call(
        "max_pooling2d",
        IMAGES,
        (3, 2),
        **SAME,
        expected=tf.nn.max_pool2d(IMAGES, (3, 2), 2, "SAME"),
    ),
    Call(
        "avg_pooling2d",
        IMAGES,
        (3, 2),
        **SAME,
        expected=tf.nn.avg_pool2d(IMAGES, (3, 2), 2, "SAME"),
    ),
    Call("max_pooling3d", VOLUMES, 3, **SAME_3D, expected=tf.nn.max_pool3d(VOLUMES, 3, 2, "SAME")),
    Call("avg_pooling3d", VOLUMES, 3, **SAME_3D, expected=tf.nn.avg_pool3d(VOLUMES, 3, 2, "SAME")),
    Call(
        "max_pool_with_argmax",
        IMAGES,
        3,
        **SAME,
        expected=tuple(tf.nn.max_pool_with_argmax(IMAGES, 3, 2, "SAME")),
    ),
    Call(
        "dilation2d",
        IMAGES,
        W2[..., 0],
        stride=(2, 1),
        dilation=2,
        mode="same",
        expected=tf.nn.dilation2d(IMAGES, W2[..., 0], [1, 2, 1, 1], "SAME", "NHWC", [1, 2, 2, 1]),
    ),
    Call(
        "extract_image_patches",
        IMAGES,
        (2, 5),
        stride=(3, 1),
        mode="same",
        expected=tf.image.extract_patches(IMAGES, [1, 2, 5, 1], [1, 3, 1, 1], [1] * 4, "SAME"),
    ),
    Call("im2col", IMAGES, (3, 2), expected=COLUMNS),
    Call(
        "col2im", COLUMNS, (8, 3), expected=IMAGES * np.outer([1, 2, 3, 3, 3, 3, 2, 1], [1, 2, 1])
    ),
    Call(
        "local_response_normalization",
        IMAGES,
        depth=1,
        expected=tf.nn.local_response_normalization(IMAGES, 1),
    ),
    Call("upsampling2d", IMAGES, (2, 3), expected=IMAGES.repeat(2, 2).repeat(3, 3)),
    Call(
        "upsampling3d",
        VOLUMES,
        (2, 1, 3),
        data_format="NDHWC",
        expected=VOLUMES.repeat(2, 1).repeat(3, 3),
    ),
    Call("space_to_depth", first(IMAGES), 2, expected=first(tf.nn.space_to_depth(IMAGES, 2))),
    Call("depth_to_space", W2, 2, data_format="NHWC", expected=tf.nn.depth_to_space(W2, 2)),
    Call("space_to_batch", IMAGES, 2, PADS, expected=tf.space_to_batch(IMAGES, [2, 2], PADS)),
    Call("batch_to_space", W2.T, 2, PADS, expected=tf.batch_to_space(W2.T, [2, 2], PADS)),
]


@each_call(CALLS)
def test_methods(call):
    call.check("cnn")


def test_sizes_are_inferred_under_an_unknown_batch_size():
    sd = SameDiff()
    x = sd.cnn.conv2d(sd.placeholder("x", (None, 3, 6, 8)), W2, mode="same")
    x = sd.cnn.upsampling2d(sd.cnn.max_pool_with_argmax(x, 2, stride=2)[0], 3)
    assert sd.cnn.col2im(sd.cnn.im2col(x, 2), (9, 12)).shape == (None, 4, 9, 12)


def test_an_unknown_data_format_is_refused():
    with pytest.raises(ConfigurationError, match="NHWC"):
        SameDiff().cnn.upsampling2d(IMAGES, 2, data_format="NWHC")


AVERAGES = [
    (
        (2, 2, 5, 5),
        [2, 2, 2, 2, 1, 1, 1, 1, 0, 1, 0],
        (2, 2, 3, 3),
        [0.25, 1.25, 2.25, 4.25, 10, 12, 9.25, 20, 22, 6.5],
    ),
    (
        (2, 4, 4, 2),
        [2, 2, 2, 2, 0, 0, 1, 1, 0, 1, 1],
        (2, 2, 2, 2),
        [6, 7, 10, 11, 22, 23, 26, 27, 38, 39, 42, 43, 54, 55, 58, 59],
    ),
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("shape", "i_args", "pooled", "start"), AVERAGES)
def test_avgpool2d_fills_an_output_of_either_order(shape, i_args, pooled, start, order):
    x = np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape)
    output = np.empty(pooled, "float32", order)
    nd4j.exec_op("avgpool2d", [x], i_args=i_args, outputs=[output])
    assert output.ravel()[: len(start)].tolist() == start


SCATTERED = (37 * np.arange(60) % 61).reshape(2, 3, 5, 2).astype("float32")


def pooling_graph(x, kernel, **settings):
    sd = SameDiff()
    x = sd.placeholder("x", (None, *x.shape[1:]), x.dtype)
    values, _ = sd.cnn.max_pool_with_argmax(x, kernel, **settings, names=["values", "indices"])
    if x.dtype == "float32":
        sd.set_loss_variables(values * values)
    return sd


def pooled(sd, x):
    return sd.output({"x": x}, ["values", "indices"]).values()


def test_argmax_of_a_known_case():
    values, indices = pooled(pooling_graph(SCATTERED, 2, **SAME), SCATTERED)
    assert values.ravel()[:6].tolist() == [17, 54, 43, 19, 56, 32]
    assert indices.ravel()[:6].tolist() == [12, 13, 16, 17, 18, 19]


@pytest.mark.parametrize(
    ("data_format", "index_dtype"), [("NHWC", "int64"), ("NHWC", "int32"), ("NCHW", "int32")]
)
@pytest.mark.parametrize("mode", ["same", "valid"])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), ((3, 2), 1), (3, (2, 3)), (1, (3, 5))])
@pytest.mark.parametrize("images", [SCATTERED, SCATTERED // 25 + 1], ids=["distinct", "ties"])
def test_argmax_is_tensorflows(images, kernel, stride, mode, data_format, index_dtype, tmp_path):
    with tf.GradientTape() as tape:
        tape.watch(watched := tf.constant(images))
        values, indices = tf.nn.max_pool_with_argmax(watched, kernel, stride, mode.upper())
        loss = tf.reduce_sum(values * values)
    gradient = tape.gradient(loss, watched)
    if data_format == "NCHW":  # which TensorFlow runs only on a GPU
        row, column, channel = np.unravel_index(indices, images.shape[1:])
        indices = np.ravel_multi_index((channel, row, column), first(images).shape[1:])
        images, values, indices, gradient = map(first, (images, values, indices, gradient))

    settings = {"stride": stride, "mode": mode, "data_format": data_format}
    sd = pooling_graph(images, kernel, **settings, index_dtype=index_dtype)
    dl4py.save(sd, tmp_path / "pooling.fb")
    for model in sd, dl4py.load(tmp_path / "pooling.fb"):
        found = pooled(model, images)
        for ours, theirs in zip(found, [values, np.asarray(indices, index_dtype)], strict=True):
            np.testing.assert_array_equal(ours, np.asarray(theirs), strict=True)
        gradients = model.calculate_gradients({"x": images}, ["x"])
        np.testing.assert_array_equal(gradients["x"], gradient)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_argmax_of_integers_never_points_at_padding(dtype):
    images = (SCATTERED // 50).astype(dtype)
    expected = tf.nn.max_pool_with_argmax(images, (3, 2), 2, "SAME")
    np.testing.assert_equal(
        [*pooled(pooling_graph(images, (3, 2), **SAME), images)], [*map(np.asarray, expected)]
    )
