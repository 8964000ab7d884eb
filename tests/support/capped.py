"""Loads each file that is named, with 2 GB of memory to grow by, and prints what came of it."""

import json
import resource
import sys
import time
from pathlib import Path

import dl4py
from dl4py import load

pages = int(Path("/proc/self/statm").read_text().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2 * 10**9,) * 2)
for path in sys.argv[1:]:
    start, message = time.process_time(), "loaded"
    try:
        load(path)
    except dl4py.FormatError as error:
        message = str(error)
    print(json.dumps([message, time.process_time() - start]), flush=True)
