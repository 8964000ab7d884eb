import pytest


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from support.hub import Hub  # here, so that the other tests run without its HTTP client

    return Hub(monkeypatch, tmp_path / "cache")
