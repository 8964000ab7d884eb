"""Nodes remember what made them, also through a file."""

import dl4py
from dl4py import SameDiff, TransferLearning
from dl4py.graph import Origin
from dl4py.nn import DenseLayer


def test_a_renamed_variable_takes_its_origin_along():
    sd = SameDiff()
    y = sd.math.tanh(sd.placeholder("x", shape=(None, 3)), name="y")
    y.rename("z")
    origin = sd._graph["z"].producer.origin
    assert (origin.kind, origin.name, origin.op) == ("variable", "z", "tanh")
    assert str(origin).startswith("variable 'z' (tanh at test_origins.py:")


def test_a_file_keeps_layers_and_scopes_and_none_of_the_users_lines(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", shape=(None, 3))
    with sd.name_scope("stem"):
        sd.math.tanh(x, name="y")
    builder = TransferLearning(sd)
    model = builder.add_layer("head", DenseLayer(n_out=2), "stem/y").set_outputs("head").build()
    dl4py.save(model, path := tmp_path / "model.fb")
    graph = dl4py.load(path)._graph
    assert graph["stem/y"].producer.origin == Origin("node", "stem/y", scope="stem")
    for name in "head", "head_W":
        assert graph[name].producer.origin == Origin("layer", "head", "DenseLayer", "head")
    assert b"test_origins.py" not in path.read_bytes()
