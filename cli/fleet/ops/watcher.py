"""Starts, finds and ends a fleet's watcher. No signal is sent: a watcher ends when its token is replaced."""

import contextlib
import os
import secrets
import subprocess
import sys
import threading
import time

from filelock import FileLock, Timeout

from fleet.errors import FleetError
from fleet.store import ledger
from fleet.store.fleets import Store
from fleet.store.paths import state_folder
from fleet_node.contract.files import write_atomically
from fleet_node.contract.value import Value

_START_SECONDS = 60


class Running(Value):
    token: str
    pid: int
    metrics_port: int
    ledger_version: int = 1


def lock(store: Store) -> FileLock:
    """Held for as long as the watcher lives."""
    return FileLock(store.paths.runtime_file("watcher.lock"))


def is_wanted(store: Store, token: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        if store.paths.runtime_file("watcher.token").read_text() == token:
            return store.fleet().active or bool(store.hosts.all())
    return False


def announce(store: Store, running: Running) -> None:
    write_atomically(store.paths.runtime_file("watcher.json"), running.model_dump_json().encode(), durable=False)


def find(store: Store) -> Running | None:
    with contextlib.suppress(Timeout), lock(store).acquire(blocking=False):
        return None
    with contextlib.suppress(FileNotFoundError, ValueError):
        running = Running.model_validate_json(store.paths.runtime_file("watcher.json").read_bytes())
        return running if running.ledger_version == ledger.VERSION else None  # an older one is to be replaced
    return None


def start(store: Store) -> Running:
    """Replaces any that is running, so that the watcher has this command's version and API keys."""
    token, log = secrets.token_hex(8), store.paths.runtime_file("log")
    home = {"FLEET_HOME": str(state_folder())} if os.environ.get("FLEET_HOME") else {}
    with FileLock(store.paths.runtime_file("launch.lock")), log.open("ab") as output:
        write_atomically(store.paths.runtime_file("watcher.token"), token.encode(), durable=False)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fleet.watch", store.name, token],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=os.environ | home,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
        deadline = time.monotonic() + _START_SECONDS
        while process.returncode is None and time.monotonic() < deadline:
            if (running := find(store)) and running.token == token:
                return running
            time.sleep(0.05)
    raise FleetError(f"the watcher did not start, so no limit would be enforced; see {log}")


def revive(store: Store) -> Running:
    """Start one, unless this command lacks an API key that the watcher would need."""
    if rentals := store.rentals():
        from fleet.ops import accounts

        for provider in {rental.offer.provider for rental in rentals}:
            accounts.connect(provider)
    return start(store)


def await_end(store: Store) -> None:
    with contextlib.suppress(Timeout), lock(store).acquire(timeout=5):
        pass
