"""Starts, finds and ends a fleet's watcher. No signal is sent: a watcher ends when its token is replaced."""

import contextlib
import os
import secrets
import subprocess
import sys
import threading
import time

from filelock import FileLock, Timeout

from fleet import assets
from fleet.environment import own_variables
from fleet.errors import BadInput, FleetError
from fleet.store import ledger, snapshots
from fleet.store.fleets import Store, every_store
from fleet.store.paths import home_variable
from fleet_node.contract.files import write_atomically
from fleet_node.contract.value import Value

_START_SECONDS = 60
REVIVED = "the watcher was not running, and has been started again"


class Running(Value):
    token: str
    pid: int
    metrics_port: int
    ledger_version: int = 1
    footing: str = ""

    @property
    def metrics_url(self) -> str:
        return f"http://127.0.0.1:{self.metrics_port}/metrics"


def footing() -> str:
    """A digest of what a watcher takes from the command that starts it: its code and its variables."""
    return assets.digest(assets.controller_digest(), repr(sorted(own_variables().items())))


def lock(store: Store) -> FileLock:
    """Held for as long as the watcher lives."""
    return FileLock(store.paths.runtime_file("watcher.lock"))


def has_token(store: Store, token: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return store.paths.runtime_file("watcher.token").read_text() == token
    return False


def is_wanted(store: Store, token: str) -> bool:
    return has_token(store, token) and (store.fleet().active or bool(store.hosts.count()))


def announce(store: Store, running: Running) -> None:
    write_atomically(store.paths.runtime_file("watcher.json"), running.model_dump_json().encode(), durable=False)


def is_alive(store: Store) -> bool:
    return snapshots.is_watched(store.paths)


def last_announced(store: Store) -> Running | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return Running.model_validate_json(store.paths.runtime_file("watcher.json").read_bytes())
    return None


def find(store: Store) -> Running | None:
    running = last_announced(store) if is_alive(store) else None
    return running if running and running.ledger_version == ledger.VERSION else None  # an older one is to be replaced


def is_needed(store: Store) -> bool:
    return bool(store.hosts.count() or ((fleet := store.find()) and fleet.vacancy))


def is_missing(store: Store) -> bool:
    return not find(store) and is_needed(store)


def launch_lock(store: Store) -> FileLock:
    """Held from the change of the token until its watcher has announced itself."""
    return FileLock(store.paths.runtime_file("launch.lock"), is_singleton=True)


def new_token(store: Store) -> str:
    token = secrets.token_hex(8)
    write_atomically(store.paths.runtime_file("watcher.token"), token.encode(), durable=False)
    return token


def spawn(store: Store, token: str) -> subprocess.Popen[bytes]:
    with store.paths.runtime_file("log").open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fleet.watch", store.name, token],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=os.environ | home_variable(),
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def start(store: Store) -> Running:
    """Replaces any that is running, so that the watcher has this command's version and API keys."""
    with launch_lock(store):
        process, deadline = spawn(store, token := new_token(store)), time.monotonic() + _START_SECONDS
        while process.returncode is None and time.monotonic() < deadline:
            if (running := find(store)) and running.token == token:
                return running
            time.sleep(0.05)
    raise FleetError(f"the watcher did not start, so no limit would be enforced; see {store.paths.runtime_file('log')}")


def require_keys(store: Store) -> None:
    """A watcher gets this process's API keys, so they must be able to release what is rented."""
    if rentals := store.rentals():
        from fleet.ops import accounts

        for name in {rental.offer.provider for rental in rentals}:
            provider = accounts.connect(name)
            others = {one.id for one in rentals if one.offer.provider == name and one.account != provider.account}
            if others and others.isdisjoint(listing.id for listing in provider.rentals()):
                raise BadInput(f"the fleet was rented with another API key of {provider.title}; use that one")


def revive(store: Store) -> bool:
    """Start one if it is needed and missing. Returns whether that was so."""
    if not is_missing(store):
        return False
    require_keys(store)
    with launch_lock(store):
        if find(store):  # another command was starting it
            return False
        start(store)
    store.add_incident(REVIVED)
    return True


def revive_all(but: str | None = None) -> None:
    for store in (store for store in every_store() if store.name != but):
        with contextlib.suppress(FleetError):  # `status`, and any command that fails, says that it is missing
            revive(store)


def await_end(store: Store) -> None:
    with contextlib.suppress(Timeout), lock(store).acquire(timeout=5):
        pass
