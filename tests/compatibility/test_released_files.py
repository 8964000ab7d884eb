"""Files that earlier releases wrote still open, and those of later ones are refused."""

import json

import numpy as np
import pytest
from compatibility.released_models import (
    CLASS_NAMES,
    FILES,
    behaviour,
    finished,
    load,
    preprocessed,
)
from support.archives import entries, rewritten

import dl4py
from dl4py.ops.randomness import Random


@pytest.mark.parametrize(
    "record", sorted(FILES.glob("*/*.npz")), ids=lambda x: f"{x.parent.name}/{x.stem}"
)
def test_a_released_file_gives_the_same_outputs_and_trains_on(record):
    model, expected = load(record.with_suffix("")), dict(np.load(record))
    x, y = expected.pop("x"), expected.pop("y")
    assert (model.class_names, model.iteration_count) == (CLASS_NAMES, 2)
    found = behaviour(model, x, y) | {"preprocessed": preprocessed(model, x)}
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "path", sorted(FILES.glob("*/checkpoint.zip")), ids=lambda x: x.parent.name
)
def test_a_released_checkpoint_goes_on_from_the_middle_of_its_batch(path, monkeypatch):
    # Its recorded end had dropout masks from PyTorch's generator, which a CPU no longer uses.
    monkeypatch.setattr(Random, "is_counter_based", lambda *_: False)
    model = load(path)
    assert model.feature_names == ["a", "b"]
    np.testing.assert_allclose(finished(model), np.load(path.with_suffix(".npy")), rtol=1e-4)


def test_a_zip_from_a_later_release_asks_for_an_upgrade(tmp_path):
    (path := tmp_path / "later.zip").write_bytes((FILES / "0.1.0" / "images.zip").read_bytes())
    extras = json.loads(entries(path)["dl4py.json"])
    rewritten(path, {"dl4py.json": extras | {"version": 9, "input_types": "in another form"}})
    with pytest.raises(dl4py.UnsupportedError, match=r"later\.zip.*version 9.*Upgrade dl4py"):
        load(path)


def test_an_fb_from_a_later_release_asks_for_an_upgrade(tmp_path):
    data = (FILES / "0.1.0" / "graph.fb").read_bytes()
    later = data.replace(b'"version": 1, "originals"', b'"version": 9, "newfields"')
    (path := tmp_path / "later.fb").write_bytes(later)
    with pytest.raises(dl4py.UnsupportedError, match=r"later\.fb.*version 9.*Upgrade dl4py"):
        load(path)
