"""Overlaps reading with whatever consumes the results."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8


def prefetched(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, on threads that each work one item ahead. `Executor.map` would hold all results."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pool, pending = ThreadPoolExecutor(threads, "dl4py-prefetch"), deque[Future[R]]()
    try:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
