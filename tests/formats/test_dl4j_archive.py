"""Damaged files, and entries that dl4py does not interpret."""

import contextlib
import struct

import numpy as np
import pytest
from support.archives import configuration, entries, rewritten

import dl4py
from dl4py import nn
from dl4py.data import NormalizerStandardize
from dl4py.train import Adam

JAVA_OBJECT = b"\xac\xed\x00\x05t\x00\x02hi"


def saved(path, n_out=3):
    layers = [nn.OutputLayer(n_in=4, n_out=n_out)]
    network = nn.MultiLayerNetwork(layers, updater=Adam(0.1))
    network.preprocessor = NormalizerStandardize().fit(np.eye(4))
    dl4py.save(network, path)
    return path


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path / "model.zip")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("coefficients.bin", "describes 15 parameters, but coefficients.bin holds 10"),
        ("updaterState.bin", "30 state values, but 20"),
    ],
)
def test_a_vector_that_does_not_fit_gives_both_counts(path, tmp_path, entry, message):
    other = entries(saved(tmp_path / "other.zip", n_out=2))
    with pytest.raises(dl4py.FormatError, match=message):
        dl4py.load(rewritten(path, {entry: other[entry]}))


def test_missing_coefficients_are_named(path):
    with pytest.raises(dl4py.FormatError, match=r"expected the entry coefficients\.bin"):
        dl4py.load(rewritten(path, {"coefficients.bin": None}))


def test_a_cut_file_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(dl4py.FormatError):
            dl4py.load(path)


@pytest.mark.parametrize(
    "entry",
    ["configuration.json", "coefficients.bin", "updaterState.bin", "normalizer.bin", "dl4py.json"],
)
def test_a_cut_entry_is_named(path, entry):
    whole = entries(path)[entry]
    for length in 0, 5, len(whole) // 2, len(whole) - 1:
        with pytest.raises(dl4py.FormatError, match=entry):
            dl4py.load(rewritten(path, {entry: whole[:length]}))


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, params = path.read_bytes(), dl4py.load(path).params()
    directory = whole.index(b"PK\x01\x02")
    for at in [*range(0, directory, 13), *range(directory, len(whole))]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x89]) + whole[at + 1 :])
        with contextlib.suppress(dl4py.FormatError):
            np.testing.assert_array_equal(dl4py.load(path).params(), params)


@pytest.mark.parametrize("stored", ["[]", "3", "{}", '{"confs": []}', '{"confs": [{"layer": 1}]}'])
def test_json_of_another_kind_is_refused(path, stored):
    with pytest.raises(dl4py.FormatError, match=r"configuration\.json"):
        dl4py.load(rewritten(path, {"configuration.json": stored}))


def test_unknown_keys_are_ignored(path):
    stored = configuration(path) | {"later": {"a": 1}}
    stored["confs"][0]["layer"]["later"] = {"@class": "com.example.Unknown"}
    assert dl4py.load(rewritten(path, {"configuration.json": stored})).num_params() == 15


def test_unknown_entries_survive_but_folders_do_not(path):
    dl4py.save(dl4py.load(rewritten(path, {"notes/": b"", "notes/a.txt": b"kept"})), path)
    assert entries(path)["notes/a.txt"] == b"kept"
    assert "notes/" not in entries(path)


def utf(text):
    return struct.pack(">H", len(text)) + text.encode()


@pytest.mark.parametrize(
    ("entry", "data"),
    [
        ("preprocessor.bin", JAVA_OBJECT),
        ("objects/labels", JAVA_OBJECT),
        ("normalizer.bin", JAVA_OBJECT),
        ("normalizer.bin", utf("NORMALIZER") + b"\0\0\0\1" + utf("CUSTOM") + utf("com.example.A")),
    ],
)
def test_what_only_java_can_read_is_kept_with_a_warning(path, entry, data):
    with pytest.warns(UserWarning, match=f"{entry} .* kept for saving but not used") as caught:
        model = dl4py.load(rewritten(path, {"normalizer.bin": None} | {entry: data}))
    assert caught[0].filename == __file__
    assert model.preprocessor is None
    dl4py.save(model, path)
    assert entries(path)[entry] == data


def test_an_entry_that_is_too_large_for_java(tmp_path, monkeypatch):
    monkeypatch.setattr("dl4py.formats.dl4j.archive._LARGEST_JAVA_ENTRY", 60_000)
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=100, n_out=100)], updater=Adam())
    with pytest.warns(dl4py.PortabilityWarning, match="no reader for updaterState.bin of 2 GiB"):
        dl4py.save(net, path := tmp_path / "model.zip")
    dl4py.save(net, path, updater=False, strict=True)
    with pytest.raises(dl4py.UnsupportedError, match="2 GiB"):
        dl4py.save(net, path, strict=True)
    assert [*tmp_path.iterdir()] == [path]
    assert path.stat().st_size < 60_000
