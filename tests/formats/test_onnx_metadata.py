"""What a file says about its model comes through opening and saving."""

import json

import onnx
import pytest
from support.onnx_text import floats, parsed, runtime_outputs, saved

import dl4py
from dl4py import TransferLearning, nn

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")

TEXT = """
tagger (float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    scores = MatMul(x, w)
    y = Relu(scores)
}"""
PROPERTIES = {"license": "CC-BY-4.0", "characters": "ä\n字", "feature_names": "no JSON list"}


@pytest.fixture
def original():
    model = parsed(TEXT)
    model.doc_string, model.domain, model.model_version = "Tags rows.", "org.example", 7
    model.producer_name = "another program"
    onnx.helper.set_model_props(model, PROPERTIES | {"class_names": '["cat", "dog"]'})
    for part in model.graph, *model.graph.input, *model.graph.output:
        part.doc_string = f"About {part.name}."
        part.metadata_props.add(key="name", value=part.name)
    model.graph.input[0].type.denotation = "TENSOR"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


def written(model, folder):
    dl4py.save(model, path := folder / "written.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert runtime_outputs(path, {"x": floats(3, 2)})
    return onnx.load(path)


def properties(model):
    return {x.key: x.value for x in model.metadata_props}


def description(model):
    graph = model.graph
    of_graph = graph.name, graph.doc_string, properties(graph), [*graph.input]
    return model.doc_string, model.domain, model.model_version, *of_graph


def through_fb(model, folder):
    dl4py.save(model, folder / "model.fb")
    return dl4py.load(folder / "model.fb")


@pytest.mark.parametrize(
    "route",
    [lambda model, _: model, through_fb, lambda model, _: TransferLearning(model).build()],
    ids=["directly", ".fb", "TransferLearning"],
)
def test_it_is_kept(original, route, tmp_path):
    found = written(route(dl4py.load(saved(original, tmp_path)), tmp_path), tmp_path)
    assert description(found) == description(original)
    assert properties(found) == properties(original)
    assert found.graph.output == original.graph.output
    assert found.producer_name == "dl4py"


def test_a_new_head_drops_only_what_described_the_old_one(original, tmp_path):
    transfer = TransferLearning(dl4py.load(saved(original, tmp_path)))
    model = transfer.add_layer("out", nn.OutputLayer(n_out=3), "scores").set_outputs("out").build()
    found = written(model, tmp_path)
    assert description(found) == description(original)
    assert properties(found) == PROPERTIES
    assert not found.graph.output[0].doc_string


def test_the_models_own_names_replace_the_files(original, tmp_path):
    model = dl4py.load(saved(original, tmp_path))
    model.class_names, model.feature_names = None, ["width", "height"]
    expected = PROPERTIES | {"feature_names": json.dumps(model.feature_names)}
    assert properties(written(model, tmp_path)) == expected
