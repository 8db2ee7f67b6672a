import contextlib
import gc
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from fleet.errors import BadInput, FleetError
from fleet.model import Host, Observation
from fleet.ops import history
from fleet.store import paths
from fleet.store.fleets import Store, every_store
from fleet.store.ledger import Ledger
from fleet_node.contract.status import Progress
from tests import builders


def test_a_failed_transaction_leaves_nothing():
    store = Store("default")
    with pytest.raises(KeyboardInterrupt), store.transaction():
        store.create()
        raise KeyboardInterrupt
    assert Store("default").find() is None


def test_writers_on_separate_connections_lose_no_update():
    def count_up(_):
        (store := Store("default")).create()
        for _ in range(10):
            store.fleets.update("default", lambda fleet: fleet.but(rented_gpus=fleet.rented_gpus + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count_up, range(4)))
    assert Store("default").fleet().rented_gpus == 40


def test_looking_at_every_fleet_leaves_no_file_open():
    (store := Store("default")).create()
    before = psutil.Process().num_fds()
    gc.disable()
    try:
        for _ in range(20):
            assert [one.name for one in every_store()] == [store.name]
        assert psutil.Process().num_fds() < before + 10
    finally:
        gc.enable()


def test_a_newer_ledger_is_refused():
    Store("default").create()
    sqlite3.connect(paths.state_folder() / "ledger.db").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(FleetError, match="newer fleet"):
        Store("default")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_released_ledger_opens_whole(version):
    with contextlib.closing(sqlite3.connect(paths.state_folder() / "ledger.db")) as db:
        db.executescript(Path(__file__).with_name(f"ledger-{version}.sql").read_text())
        written = [(kind, json.loads(text)) for kind, text in db.execute("SELECT kind, json FROM records")]

    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new.get(name), value) for name, value in old.items())
        return all(map(holds, new, old)) and len(new) == len(old) if isinstance(old, list) else new == old

    store = Store("default")
    tables = {"fleet": store.fleets, "host": store.hosts, "node": store.nodes}
    tables |= {"observation": store.observations, "ended-rental": store.ended_rentals}
    if version >= 3:
        tables |= {"curve": store.curves, "vitals": store.vitals, "incident": store.incidents, "pushed": store.pushes}
    assert dict(written).keys() == tables.keys()
    for kind, table in tables.items():
        records = [record.model_dump(mode="json") for record in table.all()]
        assert records and holds(records, [record for its_kind, record in written if its_kind == kind])
    assert store.usd_per_hour() == 0.103 and store.usd_spent(1798772400) == 0.35
    assert store.fleet().renting_since == store.rentals()[0].created_at


def test_a_key_that_outlived_its_ledger_is_not_overwritten():
    store = Store("default")
    store.paths.identity("node-1").write_bytes(b"the only copy")
    node = store.add_identity(builders.IDENTITIES[0])
    assert node.name == "node-2" and store.paths.identity("node-2").stat().st_mode & 0o777 == 0o600


def test_state_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("FLEET_HOME")
    for kind in ("state", "data"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(tmp_path / kind))
    assert Store("default").paths.identity("node-1").is_relative_to(tmp_path / "data/fleet")
    assert (tmp_path / "state/fleet/ledger.db").exists()


def test_a_name_cannot_leave_the_folder():
    with pytest.raises(BadInput):
        Store("../other")


def test_a_month_of_watching_leaves_the_ledger_as_small_as_six_days_do():
    store, sizes = Store("default"), {}
    store.create()
    store.hosts.put(Host(name="box", provider="ssh"))
    store.nodes.put(node := builders.node(host="box"))
    for minute in range(10, 30 * 1440 + 1, 10):
        progress = Progress(step=minute * 20, reward=minute % 7 / 7, accuracy=0.5)
        seen = Observation(name="box", at=minute * 60, nodes={node.name: builders.status(progress=progress)})
        with store.transaction():
            store.record(seen), history.record(store, [node], seen), store.add_incident("it restarted")
        if minute % (6 * 1440) == 0:
            sizes[minute // 1440] = Ledger(paths.state_folder()).execute("SELECT sum(length(json)) FROM records")[0][0]
    assert sizes[30] < 1.1 * sizes[6] < 200_000
