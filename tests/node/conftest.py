import pytest

from tests.rig.task_files import prepared, write_rows


@pytest.fixture(autouse=True)
def _models(tiny_model, monkeypatch):
    monkeypatch.setenv("FLEET_MODELS", str(tiny_model.parent))


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """Takes a kind of task and its files or rows, and gives its name and what was counted."""
    (folder := tmp_path / "tasks").mkdir()
    monkeypatch.setenv("FLEET_TASKS", str(folder))

    def listed(kind, *sources):
        files = [
            write_rows(tmp_path / f"{n}.jsonl", one) if isinstance(one, list) else one for n, one in enumerate(sources)
        ]
        return prepared(folder, kind, *files)

    return listed
