"""A normaliser takes its layout from the network that stores it, and keeps it in files."""

import numpy as np
import pytest
from support.onnx_writing import run_file

import dl4py
from dl4py import data, nn

RNG = np.random.default_rng(0)
X = RNG.normal([0, 50, -9], [1, 20, 3], (6, 3, 3)).astype("float32")  # no shape tells the layout
Y = RNG.normal([100, 2], [9, 1], (6, 3, 2)).astype("float32")


def standardized(x):
    rows = x.reshape(-1, x.shape[-1])
    return (x - rows.mean(0)) / rows.std(0)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def recurrent():
    layers = [nn.LSTM(n_out=4), nn.RnnOutputLayer(n_out=2, loss="mse", activation="identity")]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3, format="NWC"))


def convolutional():
    image = nn.InputType.convolutional(5, 4, 3, format="NHWC")
    return nn.MultiLayerNetwork(
        [nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)], input_type=image
    )


NORMALIZERS = {
    "single": lambda: data.NormalizerStandardize(fit_label=True),
    "multi": lambda: data.MultiNormalizerStandardize(fit_label=True),
    "hybrid": lambda: data.MultiNormalizerHybrid(
        all_inputs=data.NormalizerStandardize(), all_outputs=data.NormalizerStandardize()
    ),
}


@pytest.mark.parametrize("is_stored_first", [False, True])
@pytest.mark.parametrize("kind", NORMALIZERS)
def test_the_layout_comes_from_the_network_and_is_saved(kind, is_stored_first, tmp_path):
    net, normalizer = recurrent(), NORMALIZERS[kind]()
    if is_stored_first:
        net.preprocessor = normalizer
    normalizer.fit({net.inputs[0]: X}, {net.outputs[0]: Y})
    if not is_stored_first:
        net.preprocessor = normalizer
    with pytest.warns(dl4py.PortabilityWarning, match="scale along axis 1"):
        dl4py.save(net, tmp_path / "a.zip")
    with pytest.raises(dl4py.UnsupportedError, match="scale along axis 1"):
        dl4py.save(net, tmp_path / "a.zip", strict=True)
    for found in normalizer, dl4py.load(tmp_path / "a.zip").preprocessor:
        assert_close(found(X), standardized(X))
        assert_close(found.transform_labels(Y), standardized(Y))
        np.testing.assert_allclose(found.revert_labels(standardized(Y)), Y, rtol=1e-5)


def test_images_follow_the_network_into_other_formats(tmp_path):
    net, x = convolutional(), RNG.normal([0, 50, -9], [1, 20, 3], (6, 5, 4, 3)).astype("float32")
    net.preprocessor = data.NormalizerStandardize().fit(x)
    dl4py.save(net.to_samediff(), tmp_path / "a.fb")
    assert_close(dl4py.load(tmp_path / "a.fb").preprocessor(x), standardized(x))
    given = data.NormalizerStandardize(mean=[1, 2, 3], std=[2, 2, 2])
    for normalizer, expected in (
        (net.preprocessor, standardized(x)),
        (given, (x - [1, 2, 3]) / 2),
    ):
        net.preprocessor = normalizer
        dl4py.save(net, tmp_path / "a.onnx")
        assert_close(*run_file(tmp_path / "a.onnx", {"raw_input": x}), net.output(expected))


def test_onnx_masks_channels_last_sequences(tmp_path):
    layers = [nn.LSTM(n_out=4), nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3, format="NWC"))
    mask = np.tri(6, 3, dtype="float32")[:, ::-1].copy()
    net.preprocessor = data.NormalizerStandardize().fit(X)
    dl4py.save(net, tmp_path / "a.onnx")
    [found] = run_file(tmp_path / "a.onnx", {"raw_input": X, "input/mask": mask})
    assert_close(found, net.output(standardized(X) * mask[..., None], features_mask=mask))


def test_one_that_has_scaled_time_steps_is_refused():
    normalizer = data.NormalizerStandardize().fit(X)
    normalizer(X)
    with pytest.raises(dl4py.ConfigurationError, match=r"already scaled.*format='NWC'"):
        recurrent().preprocessor = normalizer


def test_one_for_axis_1_stays_so_in_a_channels_last_network(tmp_path):
    """As in the files of DL4J and of earlier releases."""
    net, expected = recurrent(), standardized(X.swapaxes(1, 2)).swapaxes(1, 2)
    net.preprocessor = data.NormalizerStandardize(format="NCW").fit(X)
    dl4py.save(net, tmp_path / "a.zip")
    assert_close(dl4py.load(tmp_path / "a.zip").preprocessor(X), expected)
    net, x = convolutional(), RNG.normal(size=(6, 5, 4, 3))
    net.preprocessor = data.NormalizerStandardize().fit(turned := np.moveaxis(x, -1, 1))
    assert_close(net.preprocessor(turned), np.moveaxis(standardized(x), -1, 1))
