import pytest

from dl4py.runtime.fused import methods


@pytest.fixture(autouse=True)
def _small_dense_layers_are_fused_too(monkeypatch):
    monkeypatch.setattr(methods, "LEAST_DENSE_WORK", 0)
