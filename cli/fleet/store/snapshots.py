"""A fleet's status as the watcher last drew it, which `fleet status` prints without loading the rest of fleet.

One counts only for seconds, while its watcher lives, and until the ledger next has news.
"""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import NamedTuple

from fleet.store.paths import FleetPaths, state_folder
from fleet_node.contract.files import write_atomically

WIDTH = 80
_STAMP = "ledger.news"


class Snapshot(NamedTuple):
    json: str
    plain: str
    coloured: str


def outdate(state: Path) -> None:
    with contextlib.suppress(OSError):  # on a full disk, no snapshot is written either
        (state / _STAMP).touch()
        os.utime(state / _STAMP, ns=(time.time_ns(),) * 2)


def stamp() -> str:
    """To be read before what goes into a snapshot."""
    with contextlib.suppress(FileNotFoundError):
        return str((state_folder() / _STAMP).stat().st_mtime_ns)
    return ""


def save(paths: FleetPaths, snapshot: Snapshot, its_stamp: str, seconds: float) -> None:
    parts = [its_stamp, str(time.time()), str(seconds), *snapshot]
    write_atomically(paths.runtime_file("status"), "\0".join(parts).encode(), durable=False)


def load(paths: FleetPaths) -> Snapshot | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        its_stamp, at, seconds, *forms = paths.runtime_file("status").read_bytes().decode().split("\0")
        if its_stamp == stamp() and 0 <= time.time() - float(at) < float(seconds) and is_watched(paths):
            return Snapshot(*forms)
    return None


def is_watched(paths: FleetPaths) -> bool:
    with contextlib.suppress(FileNotFoundError), paths.runtime_file("watcher.lock").open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
