"""SameDiff files both ways, against the real SameDiff."""

from contextlib import closing

import numpy as np
import pytest
from support import flat_graphs, java_graphs
from support.flat_graphs import CONTROL_FEEDS, batch, fit, mlp, normal, op, parameters
from support.java_graphs import written_by_java
from support.jvm import JavaError, Jvm

import dl4py
from dl4py import ops, train
from dl4py.data import DataSet
from dl4py.formats.flatbuffers.java_limits import UNREADABLE_TYPES
from dl4py.library.dtypes import DATA_TYPES


def assert_same_parameters(sd, other):
    assert parameters(sd).keys() == parameters(other).keys()
    for name, value in parameters(other).items():
        np.testing.assert_allclose(parameters(sd)[name], value, 1e-5, 1e-6, err_msg=name)


def trained_by_java(jvm, sd, folder, steps):
    dl4py.save(sd, folder / "ours.fb", strict=True)
    jvm.fit_graph(folder / "ours.fb", folder / "theirs.fb", batch(sd), steps)
    return dl4py.load(folder / "theirs.fb")


@pytest.mark.parametrize("make", [mlp, flat_graphs.cnn, flat_graphs.lstm])
def test_java_runs_our_file_and_trains_on(jvm, make, tmp_path):
    sd = fit(make(), 2)
    theirs, feeds = trained_by_java(jvm, sd, tmp_path, 3), {"x": batch(sd).features}
    found = jvm.run_graph(tmp_path / "ours.fb", feeds, ["out"])
    np.testing.assert_allclose(found["out"], sd["out"].eval(feeds), 1e-6)
    assert theirs.iteration_count == 5
    assert_same_parameters(theirs, fit(sd, 3))
    assert_same_parameters(fit(theirs, 2), fit(sd, 2))


@pytest.mark.parametrize("name", java_graphs.CLASSIFIERS)
def test_we_run_javas_file_and_train_on(jvm, name, tmp_path):
    data = DataSet(normal(8, *java_graphs.SHAPES[name], seed=1), np.eye(3)[np.arange(8) % 3])
    then = f"""((java.util.concurrent.Callable<INDArray>) () -> {{
        var before = sd.output(Map.of("x", arrays[0]), "out").get("out").dup();
        for (int i = 0; i < 3; i++) sd.fit(batch);
        sd.save(new File("{tmp_path}/later.fb"), true);
        return before;
    }}).call()"""
    code, path = java_graphs.CLASSIFIERS[name], tmp_path / "model.fb"
    expected = written_by_java(jvm, code, path, data.features, data.labels, then=then)
    sd = dl4py.load(path)
    np.testing.assert_allclose(sd["out"].eval({"x": data.features}), expected, 1e-6)
    assert_same_parameters(fit(sd, 3), dl4py.load(tmp_path / "later.fb"))


@pytest.mark.parametrize(
    "settings",
    [
        {"minimize": False},
        {"l1": 0.02},
        {"l2": 0.03},
        {"weight_decay": 0.2},
        {"weight_decay": train.WeightDecay(0.02, apply_lr=False), "l1": 0.01},
        {"updater": train.Sgd(train.ExponentialSchedule(0.1, 0.8))},
        *(
            {"updater": updater()}
            for updater in (
                *(train.AdaDelta, train.AdaGrad, train.AdaMax, train.AMSGrad),
                *(train.Nadam, train.Nesterovs, train.RmsProp),
            )
        ),
    ],
    ids=str,
)
def test_java_trains_on_with_our_settings(jvm, settings, tmp_path):
    sd = fit(mlp(**settings), 2)
    theirs = trained_by_java(jvm, sd, tmp_path, 3)
    assert theirs.training_config == sd.training_config
    assert_same_parameters(fit(theirs, 1), fit(sd, 4))


@pytest.mark.parametrize("name", flat_graphs.CONTROL_FLOW)
def test_java_runs_our_control_flow(jvm, name, tmp_path):
    sd = flat_graphs.CONTROL_FLOW[name]()
    dl4py.save(sd, tmp_path / "model.fb", strict=True)
    for feeds in CONTROL_FEEDS:
        found = jvm.run_graph(tmp_path / "model.fb", feeds, ["out"])
        np.testing.assert_allclose(found["out"], sd["out"].eval(feeds))


@pytest.mark.parametrize("name", java_graphs.CONTROL_FLOW)
def test_we_run_javas_control_flow(jvm, name, tmp_path):
    code, reference = java_graphs.CONTROL_FLOW[name]
    feeds, then = CONTROL_FEEDS[-1], 'sd.output(Map.of("x", arrays[0], "n", arrays[1]), "out")'
    expected = written_by_java(jvm, code, tmp_path / "model.fb", *feeds.values(), then=then)
    np.testing.assert_allclose(expected["out"], reference(**feeds))
    np.testing.assert_allclose(
        dl4py.load(tmp_path / "model.fb")["out"].eval(feeds), expected["out"]
    )


@pytest.mark.parametrize("name", ["loop", "branch"])
def test_java_cannot_differentiate_control_flow(jvm, name, tmp_path):
    sd, feeds = flat_graphs.CONTROL_FLOW[name](), CONTROL_FEEDS[1]
    sd.set_loss_variables(op(sd, "reduce_sum", sd["out"]))
    assert sd.calculate_gradients(feeds)["w"].any()
    dl4py.save(sd, tmp_path / "model.fb")
    with pytest.raises(JavaError):
        jvm.run_graph(tmp_path / "model.fb", feeds, ["w"], gradients=True)


def test_java_takes_the_inference_side_of_a_mode(jvm, tmp_path):
    sd, x = dl4py.SameDiff(), normal(2, 3)
    inputs = [sd.placeholder("x", [2, 3], "float64") * 2, sd["x"]]
    sd._add("mode", inputs, ["out"], lambda *sides: [ops.by_mode(*sides)])
    dl4py.save(sd, tmp_path / "model.fb", strict=True)
    np.testing.assert_array_equal(jvm.run_graph(tmp_path / "model.fb", {"x": x}, ["out"])["out"], x)


@pytest.mark.parametrize("dtype", [x for x in DATA_TYPES if x not in UNREADABLE_TYPES])
def test_arrays_of_every_type_go_both_ways(jvm, dtype, tmp_path):
    array = np.array([[0, 1, 2], [3, 0, 100]]).astype(dtype)
    code = "sd.constant(\"c\", arrays[0].dup('f'));"
    written_by_java(jvm, code, tmp_path / "theirs.fb", array)
    sd = dl4py.load(tmp_path / "theirs.fb")
    np.testing.assert_array_equal(sd["c"].eval(), array, strict=True)
    dl4py.save(sd, tmp_path / "ours.fb")
    found = jvm.run_graph(tmp_path / "ours.fb", {}, ["c"])
    np.testing.assert_array_equal(found["c"], array, strict=True)


@pytest.fixture(scope="module")
def spare_jvm():
    """For ops that damage the native heap, which would fail some later test."""
    with closing(Jvm()) as jvm:
        yield jvm


@pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")
@pytest.mark.parametrize(("build", "warning"), flat_graphs.JAVA_LIMITS)
def test_java_differs_just_where_saving_warns(jvm, spare_jvm, build, warning, tmp_path):
    sd, feeds = flat_graphs.limit_graph(build), {"x": normal(3, 4), "k": np.array(-1)}
    dl4py.save(sd, path := tmp_path / "graph.fb")
    ours = sd["y"].eval(feeds)
    try:
        theirs = (spare_jvm if warning else jvm).run_graph(path, feeds, ["y"])["y"]
    except JavaError:
        assert warning
    else:
        assert (theirs.shape == ours.shape and np.allclose(theirs, ours)) == (not warning)


def test_javas_is_max_gives_booleans(jvm, tmp_path):
    jvm.evaluate(
        f"""
        var sd = SameDiff.create();
        sd.math().isMax("y", sd.var("x", arrays[0]));
        sd.save(new java.io.File("{tmp_path}/graph.fb"), false);
        return 0;
    """,
        x := normal(3, 4),
    )
    found = dl4py.load(tmp_path / "graph.fb")["y"].eval()
    np.testing.assert_array_equal(found, x == x.max(), strict=True)


def test_a_hang_fails_one_job_only(jvm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jvm, "timeout", 1)
        with pytest.raises(TimeoutError, match="in 1 s"):
            jvm.evaluate("Thread.sleep(60_000); return 0;")
    assert jvm.exec_op("identity", [np.ones(1)]) == [1]


def test_only_javas_training_depends_on_the_order_in_memory(jvm, tmp_path):
    data, ours, theirs = DataSet(normal(2, 2), normal(2, 3, seed=1)), {}, {}
    for order in "cf":
        code = f"""var x = sd.placeHolder("x", DataType.DOUBLE, -1, 2);
        var y = sd.placeHolder("y", DataType.DOUBLE, -1, 3);
        var w = sd.var("w", arrays[0].dup('{order}'));
        sd.loss().meanSquaredError("loss", y, x.mmul(w), null).markAsLoss();
        sd.setTrainingConfig(TrainingConfig.builder().updater(new Nesterovs(0.1))
            .dataSetFeatureMapping("x").dataSetLabelMapping("y").build());"""
        then = """((java.util.concurrent.Callable<INDArray>) () -> {
            for (int i = 0; i < 2; i++) sd.fit(new DataSet(arrays[1], arrays[2]));
            return w.getArr();
        }).call()"""
        arrays, path = (normal(2, 3, seed=2), data.features, data.labels), tmp_path / "model.fb"
        theirs[order] = written_by_java(jvm, code, path, *arrays, then=then)
        (sd := dl4py.load(path)).fit([data] * 2, progress=False)
        ours[order] = sd["w"].eval()
    for found in ours.values():
        np.testing.assert_allclose(found, theirs["c"], 1e-5)
    assert not np.allclose(theirs["f"], theirs["c"], 1e-2)
