"""In ONNX a network takes floats, whatever its Keras file declared. A graph keeps its types."""

import keras
import numpy as np
import pytest
from cli.test_commands import dl4py_command
from support.keras_files import imported, quietly, shaken
from support.onnx_writing import session_of

import dl4py

pytestmark = quietly


def saved(model, folder):
    dl4py.save(model, path := folder / "model.onnx")
    return session_of(path)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "bool"])
def test_a_network_takes_floats_and_its_graph_the_declared_type(dtype, tmp_path):
    ids = keras.Input((5,), dtype=dtype, name="ids")
    model = shaken(keras.Model(ids, keras.layers.Embedding(7, 3)(ids)))
    net, x = imported(model, tmp_path), (np.arange(10).reshape(2, 5) % 7).astype(dtype)
    for exported, feed in (net.to_samediff(), x), (net, x.astype("float32")):
        session = saved(exported, tmp_path)
        np.testing.assert_allclose(session.run(None, {"ids": feed})[0], model(x), atol=1e-6)
    with pytest.raises(Exception, match=f"input 'ids' takes {dtype} values"):
        session.run(None, {"ids": feed + 0.5})
    assert "Wrote" in dl4py_command("convert", tmp_path / "model.keras", tmp_path / "m.onnx").stdout


def test_ids_that_float32_would_round_are_warned_of_and_refused(tmp_path):
    ids, large = keras.Input((2,), dtype="int64", name="ids"), 2**24 + 1
    model = keras.Model(ids, keras.layers.IntegerLookup(vocabulary=[5, large])(ids))
    net, x = imported(model, tmp_path), np.array([[large, 5]])
    with pytest.warns(dl4py.PortabilityWarning, match=f"only below 16777216.* knows {large}"):
        session = saved(net, tmp_path)
    with pytest.raises(Exception, match="below 16777216"):
        session.run(None, {"ids": x.astype("float32")})
    [found] = saved(net.to_samediff(), tmp_path).run(None, {"ids": x})
    np.testing.assert_array_equal(found, model(x))
