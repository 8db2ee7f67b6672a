import pytest

from fleet.providers import api


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(api, "_BACKOFF_SECONDS", 0)
