import gc
import os
from pathlib import Path

import pytest
from support.jvm import CLASSPATH, Jvm

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"

# TensorFlow turns to oneDNN on some processors, and then gives an empty convolution another shape.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("the corpus of real models is not at ../shared/corpus")
    return CORPUS


@pytest.fixture(scope="session")
def jvm():
    if not CLASSPATH.exists():
        pytest.skip("DL4J is not built: run `make interop`")
    machine = Jvm()
    yield machine
    machine.close()


def pytest_collection_modifyitems(items):
    for item in items:
        if "jvm" in item.fixturenames:
            item.add_marker(pytest.mark.interop)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks TensorFlow, torch and all collected tests


def pytest_sessionfinish():
    gc.unfreeze()
