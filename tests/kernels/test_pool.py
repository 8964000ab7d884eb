"""The threads that run launches: each task once, on the threads allowed, among other work."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import forks
from support.launches import ROUNDS, count_rounds, program_of, sleep, thread_ids
from support.oracle import needs_kernels

from dl4py import forking, nn
from dl4py.kernels import openmp, pool, walking
from dl4py.kernels.assembly import Call, Jump, Label, emit
from dl4py.kernels.buffer import empty
from dl4py.kernels.compiling import Kernel
from dl4py.runtime.program import Program

pytestmark = [needs_kernels, pytest.mark.filterwarnings("ignore:.*fork")]


@pytest.fixture(autouse=True)
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["own", "borrowed"])
def workers(request, monkeypatch):
    monkeypatch.setattr(openmp, "should_borrow", lambda: request.param == "borrowed")
    return request.param


def in_new_process(script, **environment):
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = sys.executable, "-c", "from support.launches import *\n" + script
    subprocess.run(command, env=os.environ | environment, check=True, timeout=120)


@pytest.mark.parametrize("threads", [1, 2, 3, 37])
def test_each_task_runs_once_and_after_the_whole_launch_before(workers, threads):
    torch.set_num_threads(threads)
    for _ in range(3):
        assert count_rounds() == {ROUNDS}


def test_the_number_of_threads_holds_as_it_changes(workers):
    for threads in 5, 2, 1, 3:
        torch.set_num_threads(threads)
        seen = thread_ids()
        assert min(threads, 2) <= len(seen) <= threads
        assert threading.get_native_id() in seen


def test_several_callers_at_once(workers):
    with ThreadPoolExecutor(5) as callers:
        assert [*callers.map(lambda _: count_rounds(), range(20))] == [{ROUNDS}] * 20


def test_callers_share_the_cores(monkeypatch):
    monkeypatch.setattr(pool, "_BUSY", {0})
    for cores, most in (4, 2), (1, 2), (6, 3), (64, 4):
        monkeypatch.setattr(pool, "_cores", lambda cores=cores: cores)
        assert 1 < len(thread_ids()) <= most


def test_a_launch_does_not_wait_for_a_worker_that_has_not_begun(monkeypatch):
    """As if no thread could be had: the seats are taken, and nobody comes."""
    monkeypatch.setattr(openmp, "should_borrow", lambda: False)
    monkeypatch.setitem(pool._IDLE, False, [team := pool._new_team()])
    for n in 1, 2, 3:
        state = team + 8 * (pool._FIRST_SEAT + n * pool._APART + 1)
        ctypes.c_int64.from_address(state).value = pool._ASLEEP
    assert thread_ids() == {threading.get_native_id()}
    assert count_rounds() == {ROUNDS}


def test_idle_workers_sleep_and_single_tasks_leave_them_so(monkeypatch):
    def activity():
        return [Path(f"/proc/self/task/{n}/status").read_text() for n in workers]

    def switches(status):
        return [line for line in status.splitlines() if "ctxt_switches" in line]

    monkeypatch.setattr(openmp, "should_borrow", lambda: False)
    workers = thread_ids() - {threading.get_native_id()}
    assert workers
    for _ in range(600):
        time.sleep(0.05)
        if all("S (sleeping)" in status for status in activity()):
            break
    before = activity()
    for _ in range(20):
        thread_ids(tasks=1)
    assert all("S (sleeping)" in status for status in activity())
    assert [*map(switches, activity())] == [*map(switches, before)]


def test_workers_take_the_callers_float_mode(workers):
    @Kernel
    def halve(task, out, tiny):
        sleep()
        (out + task).store_first(tiny * 0.5)

    program = program_of(lambda: halve(32, out := empty(32), 2e-38) or out)
    try:
        for flushes in True, False, True:
            torch.set_flush_denormal(flushes)
            assert set(program()[0].view(torch.int32).bool().tolist()) == {not flushes}
    finally:
        torch.set_flush_denormal(False)
    assert (torch.full([1 << 18], 2e-38) * 0.5).view(torch.int32).all()  # OpenMP has its own again


@pytest.mark.parametrize("size", [openmp.GRAIN, openmp.GRAIN + 1])
def test_only_a_large_call_out_has_threads_and_then_lends_them(size, monkeypatch):
    def note(_):
        seen.append(torch.get_num_threads())

    monkeypatch.setattr(openmp, "_borrow_until", 0.0)
    seen, is_large = [], size > openmp.GRAIN
    program_of(lambda: emit(Call("note", note, [empty(size)])))()
    assert seen == [4 if is_large else 1]
    assert (openmp._borrow_until > 0) == is_large
    assert torch.get_num_threads() == 4


def test_a_walk_goes_on_where_its_time_was_up(workers, monkeypatch):
    monkeypatch.setattr(walking, "_LONGEST_WALK", 0)
    monkeypatch.setattr(pool, "_compiled", functools.cache(pool._compiled.__wrapped__))
    assert count_rounds(rounds=9) == {9}


def test_a_signal_ends_an_endless_loop(workers):
    @Kernel
    def nothing(task):
        pass

    def endless():
        emit(top := Label())
        nothing(4)
        emit(Jump(top))

    def interrupt(*_):
        raise KeyboardInterrupt

    program = program_of(endless)
    count_rounds()
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(KeyboardInterrupt):
            program()
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not pool._BUSY
    assert count_rounds() == {ROUNDS}


def test_a_fork_from_a_thread_while_another_is_in_a_launch(workers):
    def keep_busy():
        while not is_done.is_set():
            assert count_rounds() == {ROUNDS}

    def child():
        return bytes([count_rounds() == {ROUNDS}, len(thread_ids()) > 1])

    def fork():
        count_rounds()
        return forks.in_child(child)

    is_done = threading.Event()
    thread_ids()
    with ThreadPoolExecutor(2) as threads:
        busy = threads.submit(keep_busy)
        try:
            assert [threads.submit(fork).result() for _ in range(3)] == [b"\1\1"] * 3
        finally:
            is_done.set()
        busy.result()


def wide_network():
    layers = [nn.DenseLayer(n_out=300, activation="relu"), nn.OutputLayer(n_out=200)]
    x = np.random.default_rng(0).normal(size=(190, 250)).astype("float32")
    return (
        nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(250)),
        x,
        np.arange(190),
    )


def test_training_gives_the_same_bits_whichever_threads_ran_the_tasks(monkeypatch):
    def trained(cores):
        monkeypatch.setattr(pool, "_cores", lambda: cores)
        network, x, y = wide_network()
        network.fit(x, y, batch_size=190, epochs=3, progress=False)
        return network.params().tobytes()

    monkeypatch.setattr(pool, "_BUSY", {0, 1, 2})
    assert trained(4) == trained(12) == trained(16)


def test_a_model_takes_up_threads_that_it_is_given_later(monkeypatch):
    def noting(self, *arguments):
        tasks.append(max(step.tasks for step in self.table.listing.values()))
        return call(self, *arguments)

    (network, x, _), call, tasks, most = wide_network(), Program.__call__, [], []
    monkeypatch.setattr(Program, "__call__", noting)
    for threads in 1, 8:
        torch.set_num_threads(threads)
        network.output(x)
        most.append(tasks[-1])
    assert most[0] < 8 <= most[1]


@pytest.mark.parametrize("job", ["output", "fit"])
def test_the_usual_calls_start_no_openmp_region(job, monkeypatch):
    """A region would start OpenMP's threads again."""

    def work():
        if job == "fit":
            network.fit(x, y, batch_size=190, epochs=2, progress=False)
        network.output(x)
        return set(Path("/proc/self/task").iterdir())

    network, x, y = wide_network()
    monkeypatch.setattr(openmp, "should_borrow", lambda: False)
    work()
    forking._stop_openmp_threads()
    before = set(Path("/proc/self/task").iterdir())
    assert work() <= before


@pytest.mark.sweep
def test_the_interpreter_exits_while_a_daemon_thread_launches():
    in_new_process(
        "import threading; count_rounds()\n"
        "threading.Thread(target=count_rounds, args=[10**9], daemon=True).start(); count_rounds()"
    )


@pytest.mark.sweep
def test_openmps_variables_hold():
    in_new_process("assert len(thread_ids()) == 1", OMP_NUM_THREADS="1")
    in_new_process(
        "import os; cores = {min(os.sched_getaffinity(n)) for n in thread_ids()}\n"
        f"assert len(cores) == {min(len(os.sched_getaffinity(0)), 2)}",
        OMP_NUM_THREADS="2",
        OMP_PROC_BIND="true",
    )
