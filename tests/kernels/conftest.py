import pytest

from dl4py.runtime import replay
from dl4py.runtime.fused import methods


@pytest.fixture(autouse=True)
def _small_graphs_are_planned_like_large_ones(monkeypatch):
    monkeypatch.setattr(methods, "LEAST_DENSE_WORK", 0)
    monkeypatch.setattr(replay, "_MOST_TAPED_FLOATS", 0)
