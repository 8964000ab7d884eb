"""A model carries the names of the classes that it was last trained on."""

import numpy as np
import pytest
from PIL import Image

import dl4py
from dl4py import DataError, TransferLearning, nn
from dl4py.data import ImageFolder, ImagePreprocessor, Table
from dl4py.listeners import CheckpointListener

X = np.random.default_rng(0).normal(size=(12, 4))
OLD, NEW = ["cat", "dog", "eel"], ["ant", "bee", "fly"]


def table(names):
    return Table(X, np.arange(12) % len(names), class_names=list(names))


def network():
    net = nn.MultiLayerNetwork([nn.DenseLayer(n_in=4, n_out=5), nn.OutputLayer(n_out=3)])
    net.class_names = OLD
    return net


both = pytest.mark.parametrize("make", [network, lambda: network().to_samediff()])
FORMS = {"table": lambda x: x, "list": lambda x: [x[:5], x[5:]], "stream": lambda x: iter([x])}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def test_other_folders_rename_the_model_and_every_checkpoint(tmp_path):
    for name in "ant", "bee":
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / "photos" / name / "0.png")
    folder = ImageFolder(tmp_path / "photos", ImagePreprocessor(height=4, width=4))
    image = nn.InputType.convolutional(4, 4, 3)
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_out=2)], input_type=image)
    net.class_names = ["cat", "dog"]
    saver = CheckpointListener(tmp_path / "run", every_n_iterations=1)
    net.fit(folder, batch_size=1, listeners=[saver], progress=False)
    models = [net, *map(dl4py.load, saver.checkpoints)]
    assert [model.class_names for model in models] == [["ant", "bee"]] * 3


@both
@forms
@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (NEW, NEW),
        (OLD, OLD),
        (OLD[:2], OLD),
        (NEW[:2], None),
        (["0", "1", "2"], OLD),
        (["10", "20", "30"], ["10", "20", "30"]),
    ],
)
def test_names_after_a_fit(make, form, found, expected):
    (model := make()).fit(form(table(found)), progress=False)
    assert model.class_names == expected


@both
@forms
@pytest.mark.parametrize("found", [OLD[::-1], OLD[1:], ["cat", "dog", "fly"], ["ant", "cat"]])
def test_some_of_the_models_classes_under_other_numbers_are_refused(make, form, found):
    model = make()
    with pytest.raises(DataError, match=r"class_names of the model.*model\.class_names = None"):
        model.fit(form(table(found)), progress=False)
    assert (model.class_names, model.iteration_count) == (OLD, 0)


def test_the_parts_of_the_data_must_agree():
    net = network()
    with pytest.raises(DataError, match="class 0 is 'ant' for the training data and 'cat'"):
        net.fit(table(NEW), validation_data=table(OLD))
    assert net.class_names == OLD
    with pytest.raises(DataError, match="class 0 is 'ant' for the earlier batches and 'bee'"):
        net.fit(iter([table(["ant"]), table(["bee"])]), progress=False)
    assert net.iteration_count == 1


def test_a_fit_without_an_update_renames_nothing():
    (net := network()).fit(table(OLD), progress=False)
    net.fit(table(NEW), until_epoch=1, progress=False)
    assert net.class_names == OLD


def test_a_kept_head_is_renamed_through_featurized_data():
    source = network()
    tuned = TransferLearning(source).set_feature_extractor(0).build()
    helper = dl4py.TransferLearningHelper(tuned)
    helper.fit_featurized(helper.featurize(table(NEW)), progress=False)
    assert (source.class_names, tuned.class_names) == (OLD, NEW)
