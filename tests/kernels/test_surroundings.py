"""Kernels among what a program does around them: PyTorch's modes, processes, memory, threads."""

import copy
import ctypes
import gc
import mmap
import pickle
import weakref
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from support.oracle import needs_kernels

import dl4py
from dl4py import ops, train
from dl4py.graph import Graph, Type
from dl4py.kernels.assembly import Assembly, Call, Launch
from dl4py.kernels.buffer import ITEM_BYTES, Buffer, Held, Storage
from dl4py.ops.attention import Attention
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.normalization import BatchNorm, BatchNormTraining
from dl4py.ops.pooling import MaxPool
from dl4py.ops.shape import Expand
from dl4py.ops.window import Window
from dl4py.runtime import Executor, Variables
from dl4py.runtime.program import Program

pytestmark = needs_kernels


def model(build, dtype="float32", optimize=True, **shapes):
    graph, variables, rng = Graph(), Variables(), np.random.default_rng(0)
    for name, shape in shapes.items():
        variables.assign(name, rng.standard_normal(shape).astype("float32") / 3, dtype)
    y = build(**{name: graph.variable(name, Type(dtype, x)) for name, x in shapes.items()})
    ops.named(ops.named(y, "y") * rng.standard_normal(y.shape).astype(dtype), "loss")
    return Executor(graph, variables, optimize=optimize)


def output(executor):
    return executor.run({}, ["y"])["y"]


def layers():
    def build(x, w, b):
        for _ in range(9):
            x = ops.tanh(ops.linear(x, w, b))
        return x

    return model(build, x=(3, 7), w=(7, 7), b=(7,))


def test_a_dropped_model_frees_its_weights_at_once():
    gc.disable()
    try:
        output(executor := layers())
        weights = weakref.ref(executor.variables["w"])
        del executor
        assert weights() is None
    finally:
        gc.enable()


def test_another_process_gets_weights_of_its_own():
    before = output(executor := layers())
    sent = pickle.loads(ForkingPickler.dumps(executor.variables))
    sent.assign("b", np.ones(7), "float32")
    assert not executor.variables["b"].is_shared()  # a program would point to where it was
    assert not executor.variables["b"].equal(sent["b"])
    assert output(executor).equal(before)


@pytest.mark.parametrize("copied", [lambda x: x, copy.deepcopy])
def test_weights_are_followed_under_inference_mode(copied):
    with torch.inference_mode():
        first = model(lambda x, w: Conv(Window((3, 2)))(x, w, None), x=(1, 3, 5, 6), w=(4, 3, 3, 2))
        executor = Executor(first.graph, copied(first.variables))
        before = output(executor)
        executor.variables.assign("w", -executor.variables["w"].numpy(), "float32")
        assert output(executor).equal(-before)


def test_the_callers_autocast_changes_nothing():
    executor = model(lambda x, z, w: ops.linear(x @ z, w), x=(2, 3, 4), z=(2, 4, 5), w=(5, 6))
    expected = output(executor)
    with torch.autocast("cpu"):
        assert output(executor).equal(expected)


def test_a_bias_that_is_no_vector_is_left_to_pytorch():
    shapes = {"x": (3, 5), "w": (5, 3), "b": (3, 3)}
    x, w, b = (executor := model(ops.linear, **shapes)).variables.values()
    torch.testing.assert_close(output(executor), x @ w + b)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("by_batch", [False, True])
def test_a_norm_with_expanded_parameters(optimize, by_batch):
    def gradients(run):
        def build(x, gamma, mean):
            gamma, mean = (Expand()(number, [7]) for number in (gamma, mean))
            operands = (x, gamma, mean) if by_batch else (x, gamma, mean, mean, gamma * gamma)
            return run(*(ops.stop_gradient(x) if n > 2 else x for n, x in enumerate(operands)))

        executor = model(build, optimize=optimize, x=(5, 7), gamma=(1,), mean=(1,))
        return executor.gradients({}, "loss", ["x", "gamma"]).gradients

    op = BatchNormTraining(0.1) if by_batch else BatchNorm(0.1)
    expected = gradients(lambda *x: op.decompose(*x)[0] if by_batch else op.decompose(*x))
    torch.testing.assert_close(gradients(lambda *x: op.outputs(*x)[0]), expected)


def test_with_stored_statistics_a_nan_stays_in_its_example():
    executor = model(lambda x, v: BatchNorm(0.1)(x, v, v, v, v * v), x=(5, 7), v=(7,))
    expected = executor.gradients({}, "loss", ["x"]).gradients
    executor.variables["x"][2] = np.nan
    torch.testing.assert_close(executor.gradients({}, "loss", ["x"]).gradients, expected)


@pytest.fixture(params=["before", "after"])
def fenced(request, monkeypatch):
    """Each launch works on copies of its storages, which touch a page that cannot be read."""
    link, libc, page = Program.__init__, ctypes.CDLL(None), mmap.PAGESIZE

    def fence(size):
        end = page + size + -size % page
        memory = torch.frombuffer(mmap.mmap(-1, end + page), dtype=torch.uint8)
        for guard in memory, memory[end:]:
            assert libc.mprotect(ctypes.c_void_p(guard.data_ptr()), ctypes.c_size_t(page), 0) == 0
        return Storage(
            size, Held(memory[page if request.param == "before" else end - size :][:size])
        )

    def move(source, target):
        ctypes.memmove(target.data_ptr(), source.data_ptr(), source.nbytes)

    def around(step):
        if not isinstance(step, Launch):
            return [step]
        types = {x.storage: x.dtype for x in step.operands if isinstance(x, Buffer)}
        copies = {storage: fence(storage.size) for storage in types}
        pairs = [
            [Buffer(x, dtype, (x.size // ITEM_BYTES[dtype],), (1,)) for x in (own, copies[own])]
            for own, dtype in types.items()
        ]
        operands = [
            replace(x, storage=copies[x.storage]) if isinstance(x, Buffer) else x
            for x in step.operands
        ]
        there, back = ([Call("move", move, pair[::way]) for pair in pairs] for way in (1, -1))
        return [*there, step._replace(operands=operands), *back]

    def link_fenced(self, assembly, *rest, **options):
        steps = [part for step in assembly.steps for part in around(step)]
        link(self, Assembly(steps, [None] * len(steps)), *rest, **options)

    monkeypatch.setattr(Program, "__init__", link_fenced)


@pytest.mark.sweep
@pytest.mark.usefixtures("fenced")
@pytest.mark.parametrize(
    ("n", "c", "height", "width"), [(1, 1, 1, 1), (2, 7, 1, 5), (1, 17, 6, 1), (5, 33, 11, 13)]
)
def test_no_access_outside_a_tensor(n, c, height, width):
    def build(x, w, d, s, v, dense):
        x = Conv(Window((3, 3), padding="same"))(x, w, None)
        x = ops.tanh(BatchNormTraining(0.1).outputs(x, v, v)[0] + x)
        x = DepthwiseConv(Window((3, 3), (2, 2), padding=((4, 0), (1, 5))))(x, d, v)
        x = MaxPool(Window((2, 3), padding="same"))(
            x * ops.reduce("mean", x, (2, 3), keep_dims=True)
        )
        x = Conv(Window((2, 1), (3, 4), padding=((3, 1), (0, 6))))(x, s, v)
        x = ops.linear(ops.transpose(x, (0, 2, 3, 1)), dense)
        return Attention(0.3)(x, x, x, None)

    shapes = {"w": (c, c, 3, 3), "d": (3, 3, c, 1), "s": (c, c, 2, 1), "dense": (c, 3), "v": (c,)}
    shapes["x"] = n, c, height, width
    sides = model(build, **shapes), model(build, "float64", False, **shapes)
    found, expected = (
        side.gradients({}, "loss", [*shapes]).gradients | {"y": output(side)} for side in sides
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.sweep
@pytest.mark.usefixtures("fenced")
@pytest.mark.parametrize(("steps", "size"), [(1, 1), (17, 3), (33, 35)])
def test_no_access_outside_a_table_or_a_bias(steps, size):
    def build(table, bias):
        x = ops.gather(table, np.arange(2 * steps).reshape(2, 1, steps) % 10 - 5, 0)
        return Attention(0.3)(x, x, x, bias, ops.greater(bias, -1), None)

    shapes = {"table": (5, size), "bias": (steps, steps)}
    sides = model(build, **shapes), model(build, "float64", False, **shapes)
    found, expected = (side.gradients({}, "loss", [*shapes]).gradients for side in sides)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("updater", [train.Adam, train.RmsProp, train.AdaBelief, train.Nadam])
def test_a_gradient_whose_square_overflows_leaves_finite_weights(updater):
    sd = dl4py.SameDiff()
    w = sd.var("w", np.ones(3, "float32"))
    sd.set_loss_variables(sd.sum(sd.placeholder("x", (None, 3), "float32") * w))
    sd.training_config = train.TrainingConfig(updater=updater(), features=["x"])
    sd.fit(np.array([[1e25, 1, -1]], "float32"), epochs=3, progress=False)
    assert np.sign(w.eval() - 1).tolist() == [0, -1, 1]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("padding", [(), ((1, 1), (2, 2))])
def test_a_pad_that_crops_does_not_cancel_a_windows_padding(order, padding):
    def build(x, w):
        cropped = ops.pad(ops.relu(x), [[(0, 0), (0, 0), (-1, -1), (-1, 0)][n] for n in back])
        cropped = ops.transpose(cropped, order)
        window = Window((3, 5), padding=padding)
        return Conv(window)(cropped, w, None) + MaxPool(window)(cropped)

    back = np.argsort(order)
    shapes = {"x": tuple((2, 3, 7, 9)[n] for n in back), "w": (3, 3, 3, 5)}
    found, expected = (output(model(build, optimize=x, **shapes)) for x in (True, False))
    torch.testing.assert_close(found, expected)
