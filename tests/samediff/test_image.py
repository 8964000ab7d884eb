"""`sd.image`, against TensorFlow, whose definitions ND4J's image ops follow."""

from functools import partial

import numpy as np
import tensorflow as tf
from support.namespaces import Call, each_call

import dl4py
from dl4py.ops.record import distinct

IMAGES = distinct(2, 5, 11, 3, low=0, high=1).astype("float32")
BOXES = distinct(30, 4, low=-0.2, high=1.2).astype("float32")
SCORES = distinct(30).astype("float32")
OWNERS = np.arange(30, dtype="int32") % 2
V1 = tf.compat.v1.image


def like(function, method, /, *args, **kwargs):
    """A call that TensorFlow's function takes in the same words."""
    return Call(method, *args, expected=partial(function, **kwargs), **kwargs)


CALLS = [
    like(tf.image.resize, "image_resize", IMAGES, [7, 4]),
    like(tf.image.resize, "image_resize", IMAGES, np.array([7, 4]), "lanczos3", antialias=True),
    like(tf.image.resize, "image_resize", IMAGES, [10, 99], preserve_aspect_ratio=True),
    Call("resize_bilinear", IMAGES, (7, 4), expected=V1.resize_bilinear(IMAGES, [7, 4])),
    Call(
        "resize_bilinear",
        IMAGES,
        np.array([7, 4]),
        align_corners=True,
        expected=V1.resize_bilinear(IMAGES, [7, 4], align_corners=True),
    ),
    like(V1.resize_bicubic, "resize_bicubic", IMAGES, [7, 4], half_pixel_centers=True),
    like(tf.image.crop_and_resize, "crop_and_resize", IMAGES, BOXES, OWNERS, [3, 4]),
    like(
        tf.image.crop_and_resize,
        "crop_and_resize",
        *(IMAGES, BOXES, OWNERS, [3, 4]),
        method="nearest",
        extrapolation_value=7,
    ),
    like(tf.image.non_max_suppression, "non_max_suppression", BOXES, SCORES, 8),
    like(
        tf.image.non_max_suppression,
        "non_max_suppression",
        *(BOXES, SCORES, 30),
        iou_threshold=0.1,
        score_threshold=-1.0,
    ),
    Call(
        "random_crop",
        np.arange(40).reshape(5, 8),
        [2, 3],
        holds=lambda x: (x - x[0, 0]).tolist() == [[0, 1, 2], [8, 9, 10]],
    ),
    Call(
        "extract_image_patches",
        IMAGES,
        (2, 5),
        stride=2,
        dilation=(2, 1),
        mode="same",
        expected=tf.image.extract_patches(IMAGES, [1, 2, 5, 1], [1, 2, 2, 1], [1, 2, 1, 1], "SAME"),
    ),
    like(tf.image.adjust_contrast, "adjust_contrast", IMAGES, 1.7),
    like(tf.image.adjust_hue, "adjust_hue", IMAGES, -0.3),
    like(tf.image.adjust_saturation, "adjust_saturation", IMAGES, 1.7),
    *(
        like(getattr(tf.image, name), name, IMAGES)
        for space in ("hsv", "yiq", "yuv")
        for name in (f"rgb_to_{space}", f"{space}_to_rgb")
    ),
]


@each_call(CALLS)
def test_methods(call):
    call.check("image")


def test_gray_pixels_have_finite_gradients():
    sd = dl4py.SameDiff()
    images = sd.placeholder("images", (None, 2, 2, 3))
    sd.image.adjust_saturation(images, 1.5, name="loss")
    sd.set_loss_variables("loss")
    gray = np.array([0, 0.5, 1, 0], "float32").reshape(1, 2, 2, 1).repeat(3, axis=3)
    assert np.isfinite(sd.calculate_gradients({"images": gray}, ["images"])["images"]).all()
