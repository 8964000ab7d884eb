"""A forked child predicts, fits and loads, as under `gunicorn --preload` or a `Pool`."""

import multiprocessing
import subprocess
import sys
import threading

import pytest
from support import forks

import dl4py
from dl4py import forking, nn
from dl4py.formats.keras import hdf5_process

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def test_after_load_output_and_fit_and_while_a_thread_holds_the_locks(tmp_path):
    layers = [
        nn.ConvolutionLayer(n_out=8, kernel_size=3, activation="relu"),
        nn.DenseLayer(n_out=64),  # enough weights that loading starts PyTorch's threads
        nn.OutputLayer(n_out=3),
    ]
    model = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(24, 20, 3))
    dl4py.save(model, path := tmp_path / "model.zip")
    subprocess.run([sys.executable, "-P", forks.__file__, path], check=True)


def test_a_child_never_sees_half_of_a_change_whichever_way_locks_nest():
    locks = [forking.new_lock() for _ in range(4)]
    pairs, is_done = [[0, 0], [0, 0]], threading.Event()

    def change(outer, inner, pair):
        while not is_done.wait(0.002):
            with outer:
                pair[0] += 1
                is_done.wait(0.001)
                with inner:
                    pair[1] += 1

    def look():
        with locks[0], locks[1], locks[2], locks[3]:
            return bytes(a - b for a, b in pairs)

    jobs = (locks[0], locks[1], pairs[0]), (locks[3], locks[2], pairs[1])
    threads = [threading.Thread(target=change, args=job) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        assert [forks.in_child(look) for _ in range(10)] == [bytes(2)] * 10
    finally:
        is_done.set()
        for thread in threads:
            thread.join()


def test_the_hdf5_process_stays_its_parents():
    def own_process():
        with hdf5_process.borrowed() as process:
            return process._child.pid

    def work(answers, is_done):
        answers.put(own_process())
        is_done.wait(60)

    context = multiprocessing.get_context("fork")
    answers, is_done, pid = context.Queue(), context.Event(), own_process()
    (child := context.Process(target=work, args=(answers, is_done))).start()
    try:
        assert answers.get(timeout=60) != pid
        with hdf5_process.borrowed() as process:
            assert process._child.pid == pid
            process.is_sound = False
            process._requests.close()  # as when its parent is killed
            assert process._child.wait(30) == 0
    finally:
        is_done.set()
        child.join()
