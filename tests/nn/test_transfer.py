import zipfile

import numpy as np
import pytest

import dl4py
from dl4py import ConfigurationError, ShapeError, TransferLearning, TransferLearningHelper, nn
from dl4py.train import Adam, Sgd

X = np.random.default_rng(0).normal(size=(6, 2, 9, 8))
Y = np.arange(6) % 3


@pytest.fixture
def net():
    layers = [
        nn.ConvolutionLayer(n_out=3, kernel_size=2, name="first"),
        nn.ConvolutionLayer(n_out=4, kernel_size=2, name="second", dropout=nn.Dropout(keep=0.5)),
        nn.BatchNormalization(name="norm"),
        nn.SubsamplingLayer(kernel_size=2, name="pool"),
        nn.DenseLayer(n_out=5, name="features"),
        nn.OutputLayer(n_out=3, name="out"),
    ]
    images = nn.InputType.convolutional(9, 8, 2)
    net = nn.MultiLayerNetwork(layers, input_type=images, activation="tanh", updater=Adam(0.01))
    net.fit(X, Y, progress=False)
    return net


def changed(before, after):
    """The layers with a parameter that differs."""
    differing = (key for key, value in after.items() if not np.array_equal(before.get(key), value))
    return {key.split("_")[0] for key in differing}


def learning(net):
    before = net.param_table()
    net.fit(X, Y, progress=False)
    return changed(before, net.param_table())


def test_a_new_head_keeps_the_rest_and_leaves_the_source_alone(net):
    net.class_names, before = ["a", "b", "c"], net.param_table()
    tuned = TransferLearning(net).remove_output_layer().add_layer(nn.OutputLayer(n_out=7)).build()
    assert isinstance(tuned, nn.MultiLayerNetwork)
    assert changed(before, tuned.param_table()) == {"5"}
    assert (tuned.class_names, tuned.iteration_count, tuned.updater_state().any()) == (
        None,
        0,
        False,
    )
    assert tuned.get_learning_rate(5) == 0.01
    tuned.fit(X, Y, progress=False)
    assert not changed(before, net.param_table())


def test_a_name_that_is_added_again_gets_fresh_weights(net):
    transfer = TransferLearning(net).remove_vertex_keep_connections("features")
    tuned = transfer.add_layer("features", nn.DenseLayer(n_out=5), "pool").build()
    assert changed(net.param_table(), tuned.param_table()) == {"features"}


def test_n_out_replace_holds_for_two_convolutions_in_a_row(net):
    tuned = TransferLearning(net).n_out_replace("first", 7).n_out_replace("second", 6).build()
    table = tuned.param_table()
    assert (table["first_W"].shape, table["second_W"].shape) == ((7, 2, 2, 2), (6, 7, 2, 2))
    assert table["features_W"].shape == (6 * 3 * 3, 5)
    assert changed(net.param_table(), table) == {"first", "second", "norm", "features"}


def test_n_in_replace_changes_the_input_or_says_why_not(net):
    tuned = TransferLearning(net).n_in_replace("first", 5).build()
    assert tuned.output(np.ones((1, 5, 9, 8))).shape == (1, 3)
    assert changed(net.param_table(), tuned.param_table()) == {"first"}
    with pytest.raises(ShapeError, match="is to take 9 features, but its input has 5"):
        TransferLearning(net).n_in_replace("out", 9).build()


def test_a_new_input_size_redraws_only_what_depends_on_it(net):
    tuned = (
        TransferLearning(net).set_input_types(input=nn.InputType.convolutional(12, 8, 2)).build()
    )
    assert changed(net.param_table(), tuned.param_table()) == {"features"}


def test_the_fine_tune_configuration_may_come_first_or_last(net):
    def edit(transfer):
        return (
            transfer.remove_vertex_and_connections("out")
            .remove_vertex_and_connections("features")
            .add_layer("conv", nn.ConvolutionLayer(n_out=3, kernel_size=3), "pool")
            .add_layer("loss", nn.LossLayer(activation="softmax"), "conv")
            .set_outputs("loss")
        )

    def configure(transfer):
        return transfer.fine_tune_configuration(updater=Sgd(0.2), l2=0.1, seed=4)

    graph = net.to_computation_graph()
    first = edit(configure(TransferLearning(graph))).build()
    last = configure(edit(TransferLearning(graph))).build()
    assert first.layers == last.layers
    assert (first.layers["conv"].l2, first.layers["first"].updater) == (0.1, Sgd(0.2))
    np.testing.assert_equal(first.params(), last.params())


def test_a_feature_extractor_runs_as_in_inference_and_can_be_unfrozen(net):
    frozen = TransferLearning(net).set_feature_extractor("pool").build()
    np.testing.assert_equal(frozen.output(X, train=True), net.output(X))
    assert learning(frozen) == {"features", "out"}
    assert learning(TransferLearning(frozen).unfreeze("norm").build()) == {
        "norm",
        "features",
        "out",
    }
    assert learning(TransferLearning(frozen).unfreeze().build()) == {
        "first",
        "second",
        "norm",
        "features",
        "out",
    }


def test_frozen_batch_norm_lets_the_gradient_through(net):
    tuned = TransferLearning(net).fine_tune_configuration(freeze_batch_norm=True).build()
    assert learning(tuned) == {"first", "second", "features", "out"}


def test_featurizing_once_trains_as_the_whole_network_does(net):
    whole, top = (TransferLearning(net).set_feature_extractor("pool").build() for _ in range(2))
    helper = TransferLearningHelper(top)
    data = helper.featurize(X, Y, batch_size=4)
    assert {name: value.shape for name, value in data.features.items()} == {"pool": (6, 4, 3, 3)}
    options = {"epochs": 2, "batch_size": 4, "progress": False}
    np.testing.assert_allclose(
        helper.fit_featurized(data, **options).scores, whole.fit(X, Y, **options).scores, rtol=1e-5
    )
    np.testing.assert_allclose(helper.output_from_featurized(data), whole.output(X), rtol=1e-4)


def test_with_everything_frozen_featurizing_works_and_fit_says_so(net):
    frozen = TransferLearning(net).set_feature_extractor("out").build()
    helper = TransferLearningHelper(frozen)
    np.testing.assert_allclose(helper.output_from_featurized(helper.featurize(X, Y)), net.output(X))
    with pytest.raises(ConfigurationError, match="nothing is left to train"):
        frozen.fit(X, Y)


def test_a_file_without_an_input_size_can_have_its_dense_layers_replaced(net, tmp_path):
    dl4py.save(net, tmp_path / "ours.zip")
    with (
        zipfile.ZipFile(tmp_path / "ours.zip") as ours,
        zipfile.ZipFile(tmp_path / "m.zip", "w") as bare,
    ):
        for name in "configuration.json", "coefficients.bin":
            bare.writestr(name, ours.read(name))
    transfer = TransferLearning(dl4py.load(tmp_path / "m.zip")).n_out_replace("second", 6)
    tuned = transfer.remove_layers_from_output(2).add_layer(nn.OutputLayer(n_out=2)).build()
    assert tuned.output(X).shape == (6, 2)
    assert tuned.get_learning_rate(-1) == 0.01


def test_a_dangling_name_is_reported(net):
    with pytest.raises(
        ConfigurationError, match=r"layer 'out'.*no input or layer named 'features'"
    ):
        TransferLearning(net).remove_vertex_keep_connections("features").build()
    with pytest.raises(ConfigurationError, match="Did you mean 'second'"):
        TransferLearning(net).set_feature_extractor("secnod")


def test_class_names_go_with_the_layer_that_scores_the_classes():
    net = nn.MultiLayerNetwork([nn.DenseLayer(n_in=2, n_out=3), nn.LossLayer(activation="softmax")])
    net.class_names = "abc"
    assert TransferLearning(net).build().class_names == ["a", "b", "c"]
    assert TransferLearning(net).n_out_replace(0, 5).build().class_names is None


def test_a_frozen_activation_draws_no_random_slopes():
    net = nn.MultiLayerNetwork([nn.FrozenLayer(nn.DenseLayer(n_in=8, n_out=5, activation="rrelu"))])
    np.testing.assert_equal(net.output(X[0, 0], train=True), net.output(X[0, 0]))


def test_vertices_freeze_with_their_weights_and_thaw_again():
    source = (
        nn.GraphBuilder(seed=1)
        .add_input("in", nn.InputType.recurrent(4))
        .add_layer("steps", nn.SimpleRnn(n_out=6), "in")
        .add_vertex(
            "look", nn.AttentionVertex(n_out=6, project_input=True), "steps", "steps", "steps"
        )
        .add_layer("out", nn.RnnOutputLayer(n_out=3), "look")
        .set_outputs("out")
        .build()
    )
    x, y = np.random.default_rng(0).normal(size=(2, 4, 5)), np.ones((2, 5), int)
    frozen = TransferLearning(source).set_feature_extractor("look").build()
    assert frozen.gradients(x, y).keys() == {"out_W", "out_b"}
    thawed = TransferLearning(frozen).unfreeze("steps").build()
    np.testing.assert_equal(thawed.gradients(x, y), source.gradients(x, y))
