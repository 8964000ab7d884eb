"""What whole networks do, against DL4J: parameter order, pieces of sequences, edits."""

import numpy as np
import pytest

import dl4py
from dl4py import DataSet, TransferLearning, UnsupportedError, nn
from dl4py.train import Adam, Nesterovs, Sgd

BUILDER = (
    "new NeuralNetConfiguration.Builder().dataType(DataType.DOUBLE).activation(Activation.TANH)"
)
RNG = np.random.default_rng(0)
ROWS = DataSet(RNG.normal(size=(5, 4)), np.eye(3)[[0, 1, 2, 1, 0]])
SEQUENCES = DataSet(
    RNG.normal(size=(2, 4, 7)), np.eye(3)[RNG.integers(3, size=(2, 7))].transpose(0, 2, 1)
)
MLP = (
    ".list().layer(new DenseLayer.Builder().nIn(4).nOut(6).build())"
    ".layer(new DenseLayer.Builder().nIn(6).nOut(2).build())"
    ".layer(new OutputLayer.Builder().nIn(2).nOut(3).build()).build()"
)
RNN = (
    ".updater(new Adam(0.05)).list().layer(new LSTM.Builder().nIn(4).nOut(5).build())"
    ".layer(new SimpleRnn.Builder().nIn(5).nOut(6).build())"
    ".layer(new RnnOutputLayer.Builder().nIn(6).nOut(3).build())"
)
UPDATERS = {
    "new Adam(0.01)": Adam(0.01),
    "new Adam(0.03)": Adam(0.03),
    "new Nesterovs(0.1, 0.9)": Nesterovs(0.1),
    "new Sgd(0.2)": Sgd(0.2),
}


@pytest.fixture
def to_python(tmp_path):
    return lambda theirs: dl4py.load(theirs.save(tmp_path / "theirs.zip"))


@pytest.fixture
def to_java(jvm, tmp_path):
    def cross(ours):
        dl4py.save(ours, tmp_path / "ours.zip")
        return jvm.load(tmp_path / "ours.zip")

    return cross


def assert_same_training(ours, theirs, data, steps=3):
    np.testing.assert_allclose(
        ours.fit([data] * steps, progress=False).scores, theirs.fit(data, steps), rtol=1e-5
    )
    np.testing.assert_allclose(ours.params(), theirs.params(), rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(ours.updater_state(), theirs.updater_state(), rtol=1e-4, atol=1e-9)


def random_graph(seed):
    """Equal widths, so that a wrong order passes every length check; added in a random order."""
    rng, entries, names = np.random.default_rng(seed), [], ["in"]
    for index in range(rng.integers(18, 40)):
        name, java = f"v{index}", rng.choice(list(UPDATERS))
        sources = [str(rng.choice(names[: 3 if rng.random() < 0.5 else None]))]
        if (kind := rng.random()) < 0.2:
            sources.append(str(rng.choice(names)))
            layer, code = (
                nn.ElementWiseVertex("average"),
                "new ElementWiseVertex(ElementWiseVertex.Op.Average)",
            )
        elif kind < 0.35:
            layer = nn.BatchNormalization(updater=UPDATERS[java])
            code = f"new BatchNormalization.Builder().updater({java}).build()"
        else:
            layer = nn.DenseLayer(n_out=4, updater=UPDATERS[java])
            code = f"new DenseLayer.Builder().nOut(4).updater({java}).build()"
        entries.append((name, layer, code, sources))
        names.append(name)
    consumed = {source for *_, sources in entries for source in sources}
    leaves = [name for name in names if name not in consumed]
    entries.append(
        ("out", nn.OutputLayer(n_out=3), "new OutputLayer.Builder().nOut(3).build()", leaves)
    )

    builder = nn.GraphBuilder(activation="tanh", dtype="float64").add_input(
        "in", nn.InputType.feed_forward(4)
    )
    java = f'{BUILDER}.graphBuilder().addInputs("in").setInputTypes(InputType.feedForward(4))'
    for index in rng.permutation(len(entries)):
        name, layer, code, sources = entries[index]
        builder.add_layer(name, layer, *sources)
        call = "addVertex" if isinstance(layer, nn.GraphVertex) else "layer"
        java += f""".{call}("{name}", {code}, "{'", "'.join(sources)}")"""
    return builder.set_outputs("out").build(), f'{java}.setOutputs("out").build()'


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_keep_their_order_across_both_crossings(seed, jvm, to_python, to_java):
    twin, code = random_graph(seed)
    theirs = jvm.build(code)
    twin.set_params(theirs.params())
    assert_same_training(twin, theirs, ROWS, steps=2)
    assert_same_training(ours := to_python(theirs), theirs, ROWS)
    assert_same_training(ours, theirs := to_java(ours), ROWS)
    np.testing.assert_allclose(ours.output(ROWS.features), theirs.output(ROWS.features), rtol=1e-5)


def test_score_gradients_and_activations(jvm, to_python):
    theirs = jvm.build(f"{BUILDER}.l2(0.1){MLP}")
    ours, (score, gradients) = to_python(theirs), theirs.gradients(ROWS)
    assert ours.score(ROWS) == pytest.approx(score)
    for name, gradient in ours.gradients(ROWS).items():
        np.testing.assert_allclose(gradient * len(ROWS), gradients[name], rtol=1e-6)
    expected = theirs.evaluate("model.feedForward(arrays[0])", ROWS.features)
    for found, value in zip(ours.feed_forward(ROWS.features).values(), expected, strict=True):
        np.testing.assert_allclose(found, value, rtol=1e-6)


def test_a_score_that_is_not_averaged(jvm, to_python, to_java):
    theirs = jvm.build(f"{BUILDER}.miniBatch(false).updater(new Sgd(0.1)){MLP}")
    assert_same_training(ours := to_python(theirs), theirs, ROWS)
    assert_same_training(ours, to_java(ours), ROWS)


@pytest.mark.parametrize(
    ("java", "dtype", "rtol"), [("HALF", "float16", 2e-2), ("FLOAT", "float32", 1e-5)]
)
def test_narrower_types(java, dtype, rtol, jvm, to_python, to_java):
    theirs = jvm.build(f"{BUILDER}.dataType(DataType.{java}){MLP}")
    ours, x = to_python(theirs), ROWS.features.astype(dtype)
    np.testing.assert_allclose(ours.output(x), theirs.output(x), rtol=rtol, strict=True)
    np.testing.assert_array_equal(to_java(ours).output(x), theirs.output(x), strict=True)


def test_one_layers_rate_changes_in_the_middle_of_training(jvm, to_python, to_java):
    theirs = jvm.build(f"{BUILDER}.updater(new Adam(0.01)){MLP}")
    theirs.fit(ROWS, 2)
    ours = to_python(theirs)
    ours.set_learning_rate(0.2, layer=1)
    theirs.evaluate("model.setLearningRate(1, 0.2); return null;")
    crossed = to_java(ours)
    assert_same_training(ours, theirs, ROWS)
    crossed.fit(ROWS, 3)
    np.testing.assert_allclose(crossed.params(), ours.params(), rtol=1e-4)


def test_to_computation_graph(jvm, to_python, to_java):
    theirs = jvm.build(f"{BUILDER}.updater(new Adam(0.01)){MLP}")
    theirs.fit(ROWS, 2)
    graph = to_python(theirs).to_computation_graph()
    crossed = to_java(graph)
    assert_same_training(graph, theirs, ROWS)
    np.testing.assert_allclose(crossed.fit(ROWS, 4)[-1], graph.score(ROWS), rtol=1e-5)


def test_a_line_search_file_predicts_and_fit_says_why_not(jvm, to_python, to_java):
    theirs = jvm.build(f"{BUILDER}.optimizationAlgo(OptimizationAlgorithm.LBFGS){MLP}")
    ours = to_python(theirs)
    np.testing.assert_allclose(ours.output(ROWS.features), theirs.output(ROWS.features), rtol=1e-6)
    assert to_java(ours).evaluate("model.conf().getOptimizationAlgo()") == "LBFGS"
    with pytest.raises(UnsupportedError, match="LBFGS, a line search"):
        ours.fit(ROWS)
    descending = TransferLearning(ours).fine_tune_configuration(updater=Sgd(0.1)).build()
    assert_same_training(descending, to_java(descending), ROWS)


def test_rnn_time_step(jvm, to_python):
    theirs = jvm.build(f"{BUILDER}{RNN}.build()")
    ours, x = to_python(theirs), SEQUENCES.features
    for piece in x[..., :3], x[..., 3], x[..., 4:]:
        expected = theirs.evaluate("model.rnnTimeStep(arrays[0])", piece)
        np.testing.assert_allclose(ours.rnn_time_step(piece), expected, rtol=1e-6, strict=True)


def test_truncated_bptt_agrees_until_dl4j_backpropagates_from_a_zero_state(jvm, to_python, to_java):
    theirs = jvm.build(
        f"{BUILDER}{RNN}.backpropType(BackpropType.TruncatedBPTT).tBPTTLength(3).build()"
    )
    ours = to_python(theirs)
    crossed = to_java(ours)
    scores, expected = ours.fit([SEQUENCES], progress=False).scores, theirs.fit(SEQUENCES)
    assert len(scores) == ours.iteration_count == 3
    np.testing.assert_allclose(scores[:2], expected[:2], rtol=1e-6)
    assert crossed.fit(SEQUENCES) == expected


def test_transfer_learning_keeps_and_freezes_the_same_layers(jvm, to_python):
    source = jvm.build(f"{BUILDER}.l2(0.2){MLP}")
    theirs = source.derive(
        "new TransferLearning.Builder(model).fineTuneConfiguration("
        "new FineTuneConfiguration.Builder().updater(new Nesterovs(0.1, 0.9)).build())"
        ".setFeatureExtractor(0).nOutReplace(1, 7, WeightInit.XAVIER).build()"
    )
    transfer = TransferLearning(to_python(source)).fine_tune_configuration(updater=Nesterovs(0.1))
    ours = transfer.set_feature_extractor(0).n_out_replace(1, 7).build()
    np.testing.assert_array_equal(ours.params()[:30], theirs.params()[:30])
    ours.set_params(theirs.params())
    assert_same_training(ours, theirs, ROWS)


@pytest.mark.parametrize("last", ["both", "sum", "c"])
def test_dl4j_trains_a_graph_whose_frozen_part_has_vertices(last, to_java):
    source = (
        nn.GraphBuilder(updater=Adam(0.01), activation="tanh", dtype="float64", seed=1)
        .add_input("in", nn.InputType.feed_forward(4))
        .add_layer("a", nn.DenseLayer(n_out=2), "in")
        .add_vertex("both", nn.MergeVertex(), "in", "a")
        .add_layer("b", nn.DenseLayer(n_out=6), "both")
        .add_vertex("sum", nn.ElementWiseVertex("add"), "both", "b")
        .add_layer("c", nn.DenseLayer(n_out=7), "sum")
        .add_layer("out", nn.OutputLayer(n_out=3, activation="softmax"), "c")
        .set_outputs("out")
        .build()
    )
    ours = TransferLearning(source).set_feature_extractor(last).build()
    assert_same_training(ours, to_java(ours), ROWS)
