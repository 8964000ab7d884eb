"""hf: addresses, through the real huggingface_hub."""

import hashlib

import httpx2
import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from support.onnx_text import floats, parsed

import dl4py
from dl4py import ConfigurationError, FormatError

X = floats(2, 3)
MODEL = """g (float[n, 3] x) => (float[] y) <float[3] w = {1, -2, 3}> {
    b = Constant <value = float[3] {4, 5, -6}> ()
    scaled = Mul(x, w)
    y = Add(scaled, b)
}"""


def files(factor=1, *, folder="", external=False):
    """A model that gives factor · EXPECTED, with or without its two tensors in other files."""
    model, stored = parsed(MODEL), {}
    tensors = model.graph.initializer[0], model.graph.node[0].attribute[0].t
    for tensor, location in zip(tensors, ("model.onnx_data", "./more/b.bin"), strict=True):
        tensor.raw_data = (onnx.numpy_helper.to_array(tensor) * factor).tobytes()
        tensor.ClearField("float_data")
        if external:
            stored[folder + location.removeprefix("./")] = tensor.raw_data
            onnx.external_data_helper.set_external_data(tensor, location)
            tensor.ClearField("raw_data")
    return stored | {f"{folder}model.onnx": model.SerializeToString()}


def assert_gives(address, factor=1):
    expected = factor * (X * [1, -2, 3] + [4, 5, -6])
    np.testing.assert_allclose(dl4py.load(address).output({"x": X})["y"], expected, 1e-6)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("folder", ["", "onnx/", "a b/c@d/"])
def test_a_file_at_any_depth(hub, folder, external):
    hub.push("owner/repo", files(folder=folder, external=external))
    assert_gives(f"hf:owner/repo/{folder}model.onnx")
    assert_gives(f"hf://owner/repo/{folder}model.onnx")
    assert [method for method, *_ in hub.requests].count("GET") == (3 if external else 1)


def test_revisions(hub):
    commit = hub.push("owner/repo", files(2, external=True))
    for factor, revision in (1, "main"), (3, "v1.0"), (4, "refs/pr/7"), (5, "fix/bias"):
        hub.push("owner/repo", files(factor, external=True), revision)
    spellings = {"": 1, f"@{commit}": 2, "@v1.0": 3, "@refs/pr/7": 4, "@fix%2Fbias": 5}
    for revision, factor in spellings.items():
        assert_gives(f"hf:owner/repo{revision}/model.onnx", factor)


def test_external_data_comes_from_the_models_own_commit(hub):
    commit = hub.push("owner/repo", files(external=True))
    assert_gives("hf:owner/repo/model.onnx")
    assert {revision for _, revision, path in hub.requests if path != "model.onnx"} == {commit}


@pytest.mark.parametrize("shared", ["model.onnx", "model.onnx_data", "model.onnx*"])
def test_external_data_among_the_blobs_that_repositories_share(hub, shared):
    """Where huggingface_hub keeps the large files that it downloads through Xet."""
    hub.push("owner/repo", files(external=True))
    assert_gives("hf:owner/repo/model.onnx")
    for blob in [link.resolve() for link in hub.cache.glob(f"*/snapshots/*/{shared}")]:
        assert publish_blob_to_shared_store(
            blob_path=str(blob),
            xet_hash=hashlib.sha256(blob.read_bytes()).hexdigest(),
            cache_dir=hub.cache,
            expected_size=blob.stat().st_size,
        )
    assert_gives("hf:owner/repo/model.onnx")


def test_a_blob_that_leads_out_of_the_cache_is_not_read(hub, tmp_path):
    hub.push("owner/repo", files(external=True))
    assert_gives("hf:owner/repo/model.onnx")
    [blob] = [link.resolve() for link in hub.cache.glob("*/snapshots/*/model.onnx_data")]
    blob.symlink_to(blob.rename(tmp_path / "outside"))
    with pytest.raises(FormatError, match="must lie under the model's folder"):
        dl4py.load("hf:owner/repo/model.onnx")


def test_a_cache_without_links(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    hub.push("owner/repo", files(folder="onnx/", external=True))
    assert_gives("hf:owner/repo/onnx/model.onnx")


def test_offline_mode_serves_the_cache_and_asks_nothing(hub, monkeypatch):
    hub.push("owner/repo", files(external=True) | files(folder="other/"))
    assert_gives("hf:owner/repo/model.onnx")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_gives("hf:owner/repo/model.onnx")
    with pytest.raises(FormatError, match="not in the cache, and HF_HUB_OFFLINE"):
        dl4py.load("hf:owner/repo/other/model.onnx")
    assert not hub.requests


def test_the_cache_serves_when_the_connection_fails(hub):
    hub.push("owner/repo", files(external=True))
    assert_gives("hf:owner/repo/model.onnx")
    hub.failure = httpx2.ConnectError("no route")
    assert_gives("hf:owner/repo/model.onnx")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("owner/other/model.onnx", "missing or private.*HF_TOKEN"),
        ("owner/repo@v2/model.onnx", "no branch, tag or commit 'v2'"),
        ("owner/repo/other.onnx", "has no file 'other.onnx'"),
        ("owner/repo/blob/main/model.onnx", "no blob/BRANCH"),
        ("owner/repo/model.onnx", "has no file 'more/b.bin'"),
        ("owner/repo/../model.onnx", "cannot contain a '..'"),
        ("owner/re po/model.onnx", "Repo id must"),
    ],
)
def test_what_is_not_there(hub, address, message):
    hub.push("owner/repo", files(external=True) | {"more/b.bin": None})
    with pytest.raises(FormatError, match=message):
        dl4py.load(f"hf:{address}")


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), "is gated. Ask for access"),
        ((403, {"X-Error-Code": "GatedRepo"}), "is gated. Ask for access"),
        ((403, {"X-Error-Message": "Access to this resource is disabled."}), "has been disabled"),
        ((401, {"X-Error-Message": "Invalid credentials in Authorization header"}), r"\(401\)"),
        ((403, {}), r"refused access \(403\)"),
        ((402, {"X-Error-Code": "EgressLimitReached", "X-Error-Message": "Used up"}), "2. Used up"),
        ((404, {}), "404. Check the address and HF_ENDPOINT"),
        ((429, {}), "answered 429. Try again"),
        ((503, {}), "answered 503"),
        ((200, {}), "does not seem to be served by a Hugging Face"),
        (httpx2.ConnectError("no route"), "ConnectError: no route"),
        (httpx2.ProxyError("407 from the proxy"), "ProxyError: 407 from the proxy"),
    ],
)
def test_a_failure_is_one_line_with_its_true_cause(hub, failure, message):
    hub.failure = failure
    with pytest.raises(FormatError, match=f"^cannot get hf:owner/repo/m.onnx .*{message}.*$"):
        dl4py.load("hf:owner/repo/m.onnx")


@pytest.mark.parametrize("address", ["", "o/r", "o/r/", "o/r@v1", "o/r@/m", "/r/m", "o/r/onnx/"])
def test_an_incomplete_address(hub, address):
    with pytest.raises(ConfigurationError, match="expected hf:OWNER/REPO/FILE"):
        dl4py.load(f"hf:{address}")


def test_a_web_link_is_answered_with_its_address(hub):
    hub.push("owner/repo", files(folder="a b/"), "v1")
    with pytest.raises(FormatError, match="is a web link") as refusal:
        dl4py.load("https://huggingface.co/owner/repo/resolve/v1/a%20b/model.onnx?download=true")
    assert not hub.requests
    assert_gives(str(refusal.value).partition("Write it as ")[2])


@pytest.mark.sweep
def test_keras_shards_come_with_their_list(hub, tmp_path):
    import keras

    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(7), keras.layers.Dense(4)])
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=125 / 2**30)
    stored = {f"k/{path.name}": path.read_bytes() for path in tmp_path.glob("m*")}
    assert len(stored) > 2
    hub.push("owner/repo", stored | {"k/m.json": model.to_json().encode()})
    loaded = dl4py.load("hf:owner/repo/k/m.json", weights="hf:owner/repo/k/m.weights.json")
    np.testing.assert_allclose(loaded.output(X), model(X), atol=1e-6)
