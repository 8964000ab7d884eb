"""As a program: forks at each stage of a model's life, and has the child predict and fit."""

import os
import signal
import sys
import threading
import traceback
from contextlib import contextmanager

import numpy as np
import torch

import dl4py
from dl4py import forking

X = np.random.default_rng(0).normal(size=(8, 3, 24, 20)).astype("float32")
Y = np.arange(8) % 3


def use(model, x=X):
    before = model.output(x)
    model.fit(x, Y[: len(x)], progress=False)
    return np.concatenate([before, model.output(x)]).tobytes()


def in_child(work):
    """The bytes that it gives there."""
    source, sink = os.pipe()
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            os.write(sink, work())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(sink)
    assert (status := os.waitpid(child, 0)[1]) == 0, f"the child ended with {status}"
    with os.fdopen(source, "rb") as pipe:
        return pipe.read()


@contextmanager
def held_by_another_thread(*locks):
    """Until a fork has begun."""
    taken, has_begun = threading.Event(), threading.Event()
    os.register_at_fork(before=has_begun.set)

    def hold():
        for lock in locks:
            lock.acquire()
        taken.set()
        has_begun.wait()
        threading.Event().wait(0.2)
        for lock in locks:
            lock.release()

    (thread := threading.Thread(target=hold)).start()
    taken.wait()
    yield
    thread.join()


def main(path):
    torch.set_num_threads(2)
    model = dl4py.load(path)
    after_load = in_child(lambda: use(model))
    model.output(X)
    after_output = in_child(lambda: use(model))
    assert after_load == after_output == use(model)
    assert in_child(lambda: use(model)) == use(model)  # after fit

    with held_by_another_thread(*forking._LOCKS):
        assert in_child(lambda: use(model, X[:3])) == use(model, X[:3])


if __name__ == "__main__":
    main(sys.argv[1])
