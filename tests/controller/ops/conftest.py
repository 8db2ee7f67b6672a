import tempfile
from pathlib import Path

import pytest

from tests.rig.dry_dock import DryDock


@pytest.fixture
def dock_at(open_market, monkeypatch):
    """Takes the providers' names and the machines that each has."""
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None  # a ledger syncs each write
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        yield lambda names, machines: DryDock(
            monkeypatch, Path(folder), {name: open_market(name, machines) for name in names}
        )
