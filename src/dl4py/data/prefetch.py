"""Reads on several threads, ahead of the model that takes the results."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8
_ITEMS_PER_TURN = 4
"""For each thread, where reading and the model take turns."""


def prefetched(read: Callable[[T], R], items: Iterable[T], device: str) -> Iterator[R]:
    """As `map`, a few items ahead. `Executor.map` would hold all results.

    A kernel waits for the last of its threads, so reading beside it on the same cores takes longer
    than the two in turns. They overlap only where the model on `device` leaves cores free.
    """
    cores = os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
    overlaps = device != "cpu" or torch.get_num_threads() < cores
    pool, pending = ThreadPoolExecutor(threads, "dl4py-prefetch"), deque[Future[R]]()
    try:
        for item in items:
            pending.append(pool.submit(read, item))
            if overlaps and len(pending) > threads:
                yield pending.popleft().result()
            elif len(pending) == threads * _ITEMS_PER_TURN:
                yield from _when_all_done(pending)
        yield from _when_all_done(pending)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _when_all_done(pending: deque[Future[R]]) -> Iterator[R]:
    wait(pending)
    while pending:
        yield pending.popleft().result()
