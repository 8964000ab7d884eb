"""`convert` checks the way from raw input to the labels' units, and not only the model between."""

from dataclasses import replace

import pytest
from cli.test_commands import dl4py_command
from formats.test_onnx_raw_input import PHOTO, X, Y, classifier, regression

import dl4py
from dl4py import nn
from dl4py.data import ImagePreprocessor, NormalizerStandardize
from dl4py.errors import ValidationError
from dl4py.pipeline.graph import Preprocessing

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.errors.PortabilityWarning")
IMAGES = ImagePreprocessor(height=28, width=33, scale=1 / 255, mean=(0.4, 0.5, 0.6), color="BGR")


def image_model():
    return classifier(nn.InputType.convolutional(28, 33, 3), IMAGES)


def write_with(monkeypatch, preprocessor):
    """As a writer would that gets the preprocessor wrong."""

    def save(model, path, **options):
        own, model.preprocessor = model.preprocessor, preprocessor
        dl4py.save(model, path, **options)
        model.preprocessor = own

    monkeypatch.setattr("dl4py.jobs.convert.save", save)


@pytest.mark.parametrize("suffix", ["onnx", "zip", "fb"])
@pytest.mark.parametrize("model", [regression, image_model])
def test_a_right_file_passes_a_tight_check(model, suffix, tmp_path):
    check = dl4py.convert(model(), tmp_path / f"a.{suffix}", eps=1e-5)
    assert len(check.differences) == 1


def test_a_graph_that_ends_in_scaled_labels_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(Preprocessing, "labels", lambda self, name, y: y * 1)
    with pytest.raises(ValidationError, match="'out' differs"):
        dl4py.convert(regression(), tmp_path / "a.onnx", preprocessing=True, strict=True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["onnx", "zip", "fb"])
@pytest.mark.parametrize(
    "wrong",
    [
        None,
        NormalizerStandardize().fit(X),
        NormalizerStandardize(fit_label=True).fit(X * 1.1, Y + 1e4),
        NormalizerStandardize(fit_label=True).fit(X, Y * 1.01 + 1e4),
    ],
)
def test_wrong_statistics_fail_even_behind_a_large_mean(wrong, suffix, tmp_path, monkeypatch):
    net = regression(normalizer=NormalizerStandardize(fit_label=True).fit(X, Y + 1e4))
    dl4py.convert(net, tmp_path / f"a.{suffix}")
    write_with(monkeypatch, wrong)
    with pytest.raises(ValidationError, match="'out' differs"):
        dl4py.convert(net, tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["onnx", "zip", "fb"])
@pytest.mark.parametrize(
    "fault", [{"color": "RGB"}, {"antialias": False}, {"crop_fraction": 0.97}, {"scale": 1 / 256}]
)
def test_other_pixels_fail(fault, suffix, tmp_path, monkeypatch):
    write_with(monkeypatch, replace(IMAGES, **fault))
    with pytest.raises(ValidationError, match="pixels that reach 'input' differ"):
        dl4py.convert(image_model(), tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["onnx", "zip", "fb"])
def test_a_file_that_takes_no_images_fails(suffix, tmp_path, monkeypatch):
    write_with(monkeypatch, None)
    with pytest.raises(ValidationError):
        dl4py.convert(image_model(), tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("given", [PHOTO[None], {"raw_input": PHOTO[None]}, IMAGES(PHOTO)])
def test_images_may_be_given_raw_or_as_the_first_layer_takes_them(given, tmp_path):
    assert dl4py.convert(image_model(), tmp_path / "a.onnx", input=given).differences["1"] < 1e-5


def test_the_debugger_compares_the_model_inside(tmp_path):
    dl4py.save(regression(), tmp_path / "a.onnx")
    dl4py_command("debug", tmp_path / "a.onnx", "--against", "onnxruntime")
