import numpy as np
import pytest

import dl4py


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("channels", [3, 16])
def test_a_strided_pointwise_convolution_has_numpys_gradient(channels, padding):
    """Left to oneDNN, few channels crash the process or give other numbers."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(32, channels, 32, 30)).astype("float32")
    picked = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])[..., ::2, ::3]
    sd = dl4py.SameDiff()
    w = sd.var("w", np.ones((1, 1, channels, 8), "float32"))
    y = sd.cnn.conv2d(sd.placeholder("x", x.shape), w, stride=(2, 3), padding=padding)
    upstream = rng.normal(size=y.shape).astype("float32")
    sd.set_loss_variables(y * upstream)
    found = sd.calculate_gradients({"x": x})["w"][0, 0]
    np.testing.assert_allclose(found, np.einsum("nchw,nohw->co", picked, upstream), atol=2e-3)
