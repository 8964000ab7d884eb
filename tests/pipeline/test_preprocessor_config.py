import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from support.hub import Hub
from support.onnx_text import parsed
from torchvision.transforms import functional as F

import dl4py
from dl4py.data import ImagePreprocessor
from dl4py.pipeline.images import UnknownPixels, image_preprocessor

PHOTO = Image.fromarray(load_sample_image("china.jpg")).crop((100, 100, 231, 197))
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
PLAIN = {"image_mean": MEAN, "image_std": STD, "size": 20}
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def model_file(shape="n, c, h, w", start="Identity(x)"):
    text = f"""g (float[{shape}] x) => (float[] y) <
        float[1, 3, 1, 1] w = {{1, 2, 4}}, float most = {{255}}
    > {{ z = {start} y = Conv(z, w) }}"""
    return parsed(text).SerializeToString()


def beside(folder, config, **model):
    (folder / "model.onnx").write_bytes(model_file(**model))
    text = config if isinstance(config, str) else json.dumps(PLAIN | config)
    (folder / "preprocessor_config.json").write_text(text, "utf-8-sig")
    return dl4py.load(folder / "model.onnx")


def of(family, **settings):
    return {"image_processor_type": f"{family}ImageProcessor", **settings}


@pytest.mark.parametrize(
    ("config", "size", "resample", "crop"),
    [
        ({}, [20, 20], BILINEAR, None),
        (of("ViT", size={"height": 12, "width": 30}, resample=3), [12, 30], BICUBIC, None),
        (of("Bit", size={"shortest_edge": 29}, crop_size=26), [29], BICUBIC, 26),
        (of("CLIP", crop_size={"height": 20, "width": 20}), [20], BICUBIC, 20),
        (of("DeiT", size=32, crop_size=25), [32, 32], BICUBIC, 25),
        (of("Beit", crop_size=10, do_center_crop=False), [20, 20], BICUBIC, None),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.7},
            [28],
            BICUBIC,
            20,
        ),
        (of("ConvNext", size={"shortest_edge": 384}, crop_pct=0.7), [384, 384], BICUBIC, None),
    ],
)
def test_resizing_and_cropping(config, size, resample, crop, tmp_path):
    image = F.resize(PHOTO, size, resample)
    if crop:
        image = F.crop(image, (image.height - crop) // 2, (image.width - crop) // 2, crop, crop)
    expected = F.normalize(F.to_tensor(image), MEAN, STD)
    np.testing.assert_allclose(beside(tmp_path, config).preprocessor(PHOTO)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"do_normalize": False, "rescale_factor": 0.5}, [5, 10, 15]),
        ({"do_rescale": False, "image_mean": 10, "image_std": 2}, [0, 5, 10]),
        (of("MobileViT", crop_size=16, rescale_factor=1), [30, 20, 10]),
    ],
)
def test_scaling_and_channel_order(config, expected, tmp_path):
    x = beside(tmp_path, config).preprocessor(Image.new("RGB", (9, 7), (10, 20, 30)))
    assert x[0, :, 0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (of("Detr"), "what DetrImageProcessor does"),
        ({"do_pad": True}, "nothing for do_pad"),
        ({"size": {"shortest_edge": 20}}, "no crop"),
        ({"size": {"shortest_edge": 20, "longest_edge": 30}}, "longest_edge"),
        ({"resample": 1}, "resample"),
        (of("CLIP", crop_size=24), "pads"),
        ({"size": 21}, "21 × 21 pixels, and the model takes 20 × 20"),
        ({"image_std": None}, "image_std"),
        ("{", "line 1"),
        ("[]", "bad one"),
    ],
)
def test_what_cannot_be_followed_is_refused_once_images_are_asked_for(config, cause, tmp_path):
    model = beside(tmp_path, config, shape="n, 3, 20, 20")
    assert model.preprocessor is None
    with pytest.raises(UnknownPixels, match=f"preprocessor_config.json.*{cause}.*Pass pixels="):
        image_preprocessor(model)
    assert image_preprocessor(model, "unit").height == 20


def test_pixels_are_not_scaled_twice(tmp_path):
    assert beside(tmp_path, {}, start="Div(x, most)").preprocessor is None


def test_a_file_keeps_its_own_preprocessor(tmp_path):
    model = beside(tmp_path, {}, shape="n, 3, h, w")
    model.preprocessor = own = ImagePreprocessor(height=5, width=6)
    dl4py.save(model, tmp_path / "tuned.fb")
    assert dl4py.load(tmp_path / "tuned.fb").preprocessor == own


@pytest.fixture
def hub(monkeypatch, tmp_path):
    return Hub(monkeypatch, tmp_path / "cache")


@pytest.mark.parametrize(("folder", "its_folder"), [("", ""), ("onnx/", ""), ("a/", "a/")])
def test_on_the_hub_it_comes_from_the_models_commit(hub, folder, its_folder, monkeypatch):
    def push(size):
        config = json.dumps(PLAIN | {"size": size}).encode()
        files = {f"{folder}m.onnx": model_file(), f"{its_folder}preprocessor_config.json": config}
        return hub.push("owner/repo", files)

    first, _ = push(20), push(30)
    assert dl4py.load(f"hf:owner/repo@{first}/{folder}m.onnx").preprocessor.height == 20
    assert dl4py.load(f"hf:owner/repo/{folder}m.onnx").preprocessor.height == 30
    hub.failure = 503, {}
    assert dl4py.load(f"hf:owner/repo@{first}/{folder}m.onnx").preprocessor.height == 20


def test_a_repository_without_one_opens_as_any_file(hub):
    hub.push("owner/repo", {"m.onnx": model_file()})
    with pytest.raises(UnknownPixels, match="the model does not say"):
        image_preprocessor(dl4py.load("hf:owner/repo/m.onnx"))
