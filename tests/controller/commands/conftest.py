import pytest

from fleet.ops import watcher
from fleet.store import ledger
from fleet.store.fleets import Store


@pytest.fixture
def unwatched():
    """Holds the watcher's place, so that no command starts one to change the ledger or use up faults."""
    with watcher.lock(store := Store("default")):
        watcher.announce(store, watcher.Running(token="", pid=0, metrics_port=0, ledger_version=ledger.VERSION))
        yield
