"""Whoever reads a model while it trains gets one whole step."""

import copy
import multiprocessing
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.distributed_cases import mlp, rows
from support.runs import At

import dl4py
from dl4py import nn
from dl4py.train import Adam, Schedule, TrainingListener
from dl4py.train.schedules import Clock

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")

DATA = rows(12)
BATCHES = [DATA[at : at + 4] for at in (0, 4, 8)]


def variables(model):
    return [x.numpy(force=True).tobytes() for _, x in sorted(model._variables.items())]


def state(model):
    trainer, bookmark = model._trainer, model.training_state.position
    moments = [
        x.numpy(force=True).tobytes()
        for _, parts in sorted(trainer.state.updater.items())
        for x in parts
    ]
    return variables(model), moments, trainer.state.clock, bookmark.batches, bookmark.score_sum


class States(TrainingListener, list):
    def iteration_done(self, model, score):
        self.append(state(model))

    on_epoch_end = iteration_done


class Pausing(Schedule):
    """It is asked for the second layer's rate when the first layer has been updated."""

    pause = None

    def value_at(self, iteration, epoch):
        if iteration == 4 and (pause := Pausing.pause):
            Pausing.pause = None
            pause()
        return 0.05


def network():
    (net := mlp(updater=Adam(0.1), l2=0)).set_learning_rate(Pausing(), 1)
    return net


def through(name):
    def read(model, folder):
        dl4py.save(model, folder / name)
        return dl4py.load(folder / name)

    return read


COPIES = {
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "copy": lambda model, _: copy.copy(model),
    "zip": through("m.zip"),
    "fb": through("m.fb"),
    "to_samediff": lambda model, _: model.to_samediff(),
}


@pytest.fixture(params=["plain", "late"])
def loop(request, monkeypatch):
    if request.param == "late":  # as on a GPU. The fused update rounds differently
        monkeypatch.setattr("dl4py.train.update.step.can_fuse", lambda weights: False)

    def begin():
        monkeypatch.setattr("dl4py.train.model.may_run_async", lambda *_: request.param == "late")

    return begin


@pytest.mark.parametrize("kind", COPIES)
def test_copies_made_all_through_a_fit(kind, loop, tmp_path):
    def make():
        net = mlp(updater=Adam(0.01), l2=0)
        net.fit(BATCHES, progress=False)
        return net.to_samediff() if kind == "pickle" else net

    model, twin, found = make(), make(), []
    options = {"validation_data": BATCHES, "progress": False}
    expected = States([state(twin)])
    loop()
    with ThreadPoolExecutor() as pool:
        fit = pool.submit(model.fit, BATCHES, epochs=10**6, **options)
        try:
            while len({x[2] for x in found}) < 15 and not fit.done():
                found.append(state(COPIES[kind](model, tmp_path)))
        finally:
            model.stop_training()
    fit.result()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dl4py.train.model.may_run_async", lambda *_: False)
        twin.fit(BATCHES, until_epoch=model.epoch_count + 1, listeners=[expected], **options)
    assert [x[2] for x in found if x not in expected] == []


@pytest.mark.parametrize(
    "read",
    [
        lambda net, _: net.params(),
        lambda net, _: net.param_table(),
        lambda net, _: net.updater_state(),
        lambda net, folder: through("m.onnx")(net, folder).output(DATA.features),
    ],
)
def test_a_reader_waits_for_the_update_to_end(read, tmp_path):
    net, twin, readings = network(), network(), []
    stop = At(5, lambda model: model.stop_training())
    twin.fit(BATCHES, epochs=2, listeners=[stop], progress=False)
    expected = read(twin, tmp_path)
    with ThreadPoolExecutor() as pool:
        Pausing.pause = lambda: (readings.append(pool.submit(read, net, tmp_path)), time.sleep(0.2))
        net.fit(BATCHES, epochs=2, listeners=[stop], progress=False)
    np.testing.assert_equal(readings[0].result(), expected)


def test_listeners_and_data_may_wait_for_a_thread_that_saves(loop, tmp_path):
    def save(model):
        saved.append(pool.submit(through("m.zip"), model, tmp_path).result(timeout=60))

    class Saving:
        def __iter__(self):
            for batch in BATCHES:
                save(net)
                yield batch

    net, saved = mlp(), []
    loop()
    with ThreadPoolExecutor() as pool:
        net.fit(Saving(), validation_data=Saving(), listeners=[At(3, save)], progress=False)
    places = {(x.iteration_count, x.epoch_count, x.training_state.position.batches) for x in saved}
    assert places == {(0, 0, 0), (1, 0, 1), (2, 0, 2), (3, 0, 3), (3, 1, 0)}


def test_a_save_that_finds_a_failed_step_leaves_the_error_to_fit(loop, tmp_path):
    def batches():
        yield BATCHES[0]
        yield dl4py.DataSet(BATCHES[1].features * np.nan, BATCHES[1].labels)
        yield BATCHES[2]
        assert through("m.zip")(net, tmp_path).iteration_count == 1
        yield from BATCHES

    net = mlp()
    loop()
    with pytest.raises(dl4py.Dl4pyError, match="nan at iteration 1"):
        net.fit(batches(), progress=False)
    assert net.iteration_count == 1


def test_pretraining_holds_the_networks_lock():
    net = nn.MultiLayerNetwork([nn.AutoEncoder(n_in=4, n_out=3, updater=Adam(Pausing()))])
    with ThreadPoolExecutor() as pool:
        readings = []
        Pausing.pause = lambda: (readings.append(pool.submit(net.params)), time.sleep(0.2))
        net.pretrain([DATA.features] * 5, progress=False)
    np.testing.assert_array_equal(readings[0].result(), net.params())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_a_whole_step():
    def step():
        with net.training_state.lock.mutex:
            is_held.set()
            time.sleep(0.2)
            net.training_state.clock = Clock(1)

    def read():
        net.params()
        sys.exit(net.iteration_count)

    net, is_held = mlp(), threading.Event()
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    threading.Thread(target=step).start()
    is_held.wait()
    child.start()
    child.join(60)
    assert child.exitcode == 1
