"""Measurements in processes of their own, so that none inherits another's memory or threads."""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def apart(function, *arguments, environment=()):
    before = os.environ.copy()
    os.environ.update(environment)
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(function, *arguments).result()
    finally:
        os.environ.clear()
        os.environ.update(before)


def peak_bytes(who=resource.RUSAGE_SELF):
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
