"""The image ops against TensorFlow: at many sizes, and wherever a sample says that ND4J errs."""

import numpy as np
import pytest
import tensorflow as tf
from support.named_ops import assert_same, each_sample, execute

from dl4py.library.rules.resize import Method
from dl4py.nd4j import exec_op
from dl4py.ops.record import distinct

# The old height and width, and the new. At some of these float32 and exact positions part ways.
SIZES = [(5, 11, 7, 4), (1, 9, 4, 1), (2, 14, 82, 46), (30, 21, 7, 9), (6, 8, 6, 4), (9, 13, 3, 39)]
each_size = pytest.mark.parametrize("sizes", SIZES, ids=str)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def images_and_size(sizes):
    return distinct(2, *sizes[:2], 3, low=0, high=1).astype("float32"), np.array(sizes[2:], "int32")


@each_size
@pytest.mark.parametrize("antialias", [False, True])
def test_every_method_of_image_resize(sizes, antialias):
    inputs = images_and_size(sizes)
    for code, method in enumerate(Method.__args__):
        [ours] = exec_op("image_resize", inputs, i_args=[code], b_args=[False, antialias])
        close(ours, tf.image.resize(*inputs, method, antialias=antialias))


@each_size
@pytest.mark.parametrize("name", ["resize_bilinear", "resize_nearest_neighbor", "resize_bicubic"])
def test_every_alignment(sizes, name):
    inputs = images_and_size(sizes)
    for corners, centers in (False, False), (True, False), (False, True):
        theirs = getattr(tf.compat.v1.image, name)(*inputs, corners, half_pixel_centers=centers)
        close(*exec_op(name, inputs, b_args=[corners, centers]), theirs)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_drawing(channels):
    images = distinct(2, 9, 12, channels).astype("float32")
    boxes = distinct(2, 40, 4, low=-0.4, high=1.4).astype("float32")
    for colors in None, distinct(3, 4).astype("float32"):
        for some in boxes, boxes[:, :0]:
            inputs = [images, some, colors][: 2 if colors is None else 3]
            close(
                *exec_op("draw_bounding_boxes", inputs),
                tf.image.draw_bounding_boxes(images, some, colors),
            )


def suppression(function):
    def call(
        boxes, scores, *inputs, max_output_size=None, overlap_threshold=0.5, score_threshold=-np.inf
    ):
        settings = [*inputs, *[max_output_size, overlap_threshold, score_threshold][len(inputs) :]]
        limit, *thresholds = settings
        return function(np.float32(boxes), np.float32(scores), int(limit), *map(float, thresholds))

    return call


def resize_images(images, size=None, *, size_then_method=(0,), align_corners=False):
    size = size_then_method[:2] if size is None else size
    method = ["bilinear", "nearest", "bicubic"][size_then_method[-1]]
    return tf.compat.v1.image.resize_images(images, size, method, align_corners)


WITNESSES = {
    "resize_images": resize_images,
    "crop_and_resize": tf.image.crop_and_resize,
    "hsv_to_rgb": tf.image.hsv_to_rgb,
    "image_resize": tf.image.resize,
    "non_max_suppression": suppression(tf.image.non_max_suppression),
    "non_max_suppression_v3": suppression(tf.image.non_max_suppression),
    "non_max_suppression_overlaps": suppression(tf.image.non_max_suppression_overlaps),
}


@each_sample(lambda op, sample: op.name in WITNESSES and "TensorFlow" in sample.differs)
def test_tensorflow_sides_with_us(op, sample):
    [ours] = execute(op, sample)
    theirs = WITNESSES[op.name](*sample.inputs, **sample.arguments)
    assert_same(sample, [ours], [theirs.numpy().astype(ours.dtype)])
