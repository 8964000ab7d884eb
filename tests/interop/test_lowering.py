"""Every core op, saved by dl4py and run by SameDiff: nothing is silently wrong or unreadable."""

from collections import Counter

import numpy as np
import pytest
from support.core_samples import RECORDS, model_of, saved_for_java
from support.flat_graphs import normal, op
from support.jvm import JavaError

import dl4py
from dl4py import ops
from dl4py.formats.flatbuffers.lowering.arithmetic import FUNCTIONS
from dl4py.formats.flatbuffers.lowering.table import RULES
from dl4py.ops.elementwise import _BINARY, _UNARY, Binary, Cast, Clip, Unary
from dl4py.ops.lookup import AsIndices
from dl4py.ops.randomness import Random
from dl4py.ops.record import Composite, distinct
from dl4py.ops.reduction import ArgMax, Cumulative
from dl4py.ops.requiring import Require
from dl4py.ops.shape import squeeze
from dl4py.train import Sgd, TrainingConfig

LOWERED = [x for x in RECORDS if (x in RULES or issubclass(x, Composite)) and x is not Random]
each_record = pytest.mark.parametrize("record", LOWERED, ids=lambda record: record.__name__)

_ALWAYS = Counter(
    Unary=5, Binary=8, ShapeOf=1, Reshape=1, Reduce=2, ArgMax=1, Cumulative=1, AvgPool=2, Einsum=2
)
WARNED = {False: _ALWAYS + Counter(Slice=1), True: _ALWAYS + Counter(Resize=2)}
"""How many of an op's samples are saved with a warning, by whether the batch size is free."""
NO_GRADIENT_IN_JAVA = Counter(
    Unary=5, Binary=1, Where=1, Gather=1, Expand=1, MatMul=2, WithGradientOf=1, LSTM=4, GRU=2,
    LastUnmasked=1, GatherND=2, Resize=19, SoftmaxCrossEntropy=2, Einsum=1, Attention=3,
)  # fmt: skip
"""For how many of them Java raises an error when it is asked for one."""


def portable(record, path, free_batch=False):
    warned = 0
    for sample in record.samples():
        if not sample.rejected:
            sd, feeds, names = model_of(sample, free_batch=free_batch)
            if saved_for_java(sd, path):
                yield sample.op, sd, feeds, names
            else:
                warned += 1
    assert warned == WARNED[free_batch][record.__name__]


@each_record
@pytest.mark.parametrize("free_batch", [False, True], ids=["static", "free-batch"])
def test_java_computes_what_is_saved_without_a_warning(jvm, record, free_batch, tmp_path):
    path, misses = tmp_path / "op.fb", []
    for core, sd, feeds, names in portable(record, path, free_batch=free_batch):
        try:
            theirs = jvm.run_graph(path, feeds, names)
            for name, ours in sd.output(feeds, names).items():
                np.testing.assert_allclose(theirs[name], ours, 1e-5, 1e-6, strict=True)
        except (AssertionError, JavaError) as error:
            misses.append(f"{core}: {' '.join(str(error).split())[:300]}")
    assert not misses, "\n".join(misses)


@each_record
def test_java_gives_the_same_gradient_or_an_error(jvm, record, tmp_path):
    path, errors = tmp_path / "op.fb", 0
    for core, sd, _, names in portable(record, path):
        results, varied = sd.output({}, names), list(sd._variables)
        floats = {name: x for name, x in results.items() if x.dtype == "float64"}
        sd.set_loss_variables(
            *(op(sd, "reduce_sum", sd[n] * normal(*x.shape)) for n, x in floats.items())
        )
        sd.training_config = TrainingConfig(updater=Sgd(), features=[])
        if floats and varied and saved_for_java(sd, path):
            ours = sd.calculate_gradients({}, varied)
            try:
                theirs = jvm.run_graph(path, {}, varied, True)
            except JavaError:
                errors += 1
                continue
            for name, x in theirs.items():
                np.testing.assert_allclose(
                    x.ravel(), ours[name].ravel(), 1e-4, 1e-5, err_msg=str(core)
                )
    assert errors == NO_GRADIENT_IN_JAVA[record.__name__]


@pytest.mark.parametrize("name", ["sub", "pow", "maximum", "floor_mod", "less", "logical_and"])
def test_java_broadcasts_as_numpy_does(jvm, name, tmp_path):
    shapes = [(), (1,), (3,), (1, 1), (1, 3), (3, 1), (2, 1, 3), (1, 1, 1)]
    sd, feeds = dl4py.SameDiff(), {}
    for index, shape in enumerate(shapes):
        x = feeds[f"in{index}"] = np.asarray(_BINARY[name].sample(*shape))
        sd.placeholder(f"in{index}", shape, x.dtype.name)
    names = [Binary(name)(sd._graph[a], sd._graph[b]).name for a in feeds for b in feeds]
    dl4py.save(sd, tmp_path / "op.fb", strict=True)
    theirs = jvm.run_graph(tmp_path / "op.fb", feeds, names)
    for each, ours in sd.output(feeds, names).items():
        np.testing.assert_allclose(theirs[each], ours, 1e-6, 1e-9, strict=True, err_msg=each)


def test_java_refuses_the_data_that_a_check_refuses(jvm, tmp_path):
    sd = dl4py.SameDiff()
    name = AsIndices(4)(sd.placeholder("x", [None], "float32")._value).name
    dl4py.save(sd, path := tmp_path / "op.fb", strict=True)
    assert jvm.run_graph(path, {"x": np.float32([3, 0])}, [name])[name].tolist() == [3, 0]
    for wrong in 4, -1, 0.5:
        with pytest.raises(JavaError):
            jvm.run_graph(path, {"x": np.float32([1, wrong])}, [name])


def test_java_computes_extreme_values(jvm, tmp_path):
    x = np.float32([-np.inf, -200, -30, -2.5, -0.5, 0, 0.5, 1.5, 30, 200, np.inf, np.nan])
    sd = dl4py.SameDiff()
    given = sd.placeholder("x", x.shape, "float32")._value
    functions = [Unary(name) for name in _UNARY if name in FUNCTIONS and "_not" not in name]
    names = [each(given).name for each in (*functions, Clip(-1, 2), Clip(0), Cast("bool"))]
    dl4py.save(sd, tmp_path / "op.fb", strict=True)
    theirs, ours = jvm.run_graph(tmp_path / "op.fb", {"x": x}, names), sd.output({"x": x}, names)
    close = {k: np.isclose(theirs[k], ours[k], 1e-4, 1e-6, equal_nan=True) for k in names}
    assert {k: x[~each].tolist() for k, each in close.items() if not each.all()} == {}


ON_SMALL_ARRAYS = {
    "unsqueeze": lambda x: ops.unsqueeze(x, 0, -1),
    "squeeze": lambda x: squeeze(ops.unsqueeze(x, 1), 1),
    "scalar": lambda x: ops.reshape(ops.reduce("sum", x, keep_dims=True), []),
    "transpose": lambda x: ops.move_axis(x, 0, -1),
    "expand": lambda x: ops.expand(x, [1, 1, 1, 1]),
    "concat": lambda x: ops.concat([x, x], -1),
    "split": lambda x: ops.split(ops.concat([x, x * 2], 0), 2, 0)[1],
    "slice": lambda x: ops.slice_axis(x, 0, -1),
    "stride": lambda x: ops.slice_axis(x, -1, step=2),
    "flip": lambda x: ops.flip(x, 0),
    "gather one": lambda x: ops.gather(x, -1, 0),
    "gather last": lambda x: ops.gather(x, 0, -1),
    "gather some": lambda x: ops.gather(x, [0], -1),
    "gather more": lambda x: ops.gather(x, [0, 0], 0),
    "check": lambda x: Require("")(x, ops.less(x, 9)),
    "pad": lambda x: ops.pad(x, [(1, 2)], 0.5),
    "where": lambda x: ops.where(ops.less(x, 0), x, 2),
    "mean": lambda x: ops.reduce("mean", x, (0,)),
    "max": lambda x: ops.reduce("max", x, (-1,), keep_dims=True),
    "argmax": lambda x: ArgMax(0)(x),
    "argmin": lambda x: ArgMax(-1, smallest=True)(x),
    "cumsum": lambda x: Cumulative(0)(x),
    "softmax": lambda x: ops.softmax(x, -1),
    "softmax first": lambda x: ops.softmax(x, 0),
    "product": lambda x: ops.unsqueeze(x, -1) @ ops.unsqueeze(x, -2),
    "sum of products": lambda x: ops.unsqueeze(x, -2) @ ops.unsqueeze(x, -1),
}


@pytest.mark.parametrize("name", ON_SMALL_ARRAYS)
def test_java_keeps_axes_of_size_1(jvm, name, tmp_path):
    """ND4J has paths of its own for arrays of one element, one row or one column."""
    for shape in (1,), (3,), (1, 1), (1, 3), (3, 1), (1, 1, 1), (1, 3, 1), (3, 1, 1):
        sd, feeds = dl4py.SameDiff(), {"x": distinct(*shape)}
        x = sd.placeholder("x", [None, *shape[1:]], "float64")._value
        out = ON_SMALL_ARRAYS[name](x).name
        dl4py.save(sd, tmp_path / "op.fb", strict=True)
        theirs, ours = jvm.run_graph(tmp_path / "op.fb", feeds, [out]), sd.output(feeds, [out])
        np.testing.assert_allclose(theirs[out], ours[out], 1e-6, strict=True, err_msg=str(shape))
