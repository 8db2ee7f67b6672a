import pytest


@pytest.fixture(autouse=True)
def _models(tiny_model, monkeypatch):
    monkeypatch.setenv("FLEET_MODELS", str(tiny_model.parent))
