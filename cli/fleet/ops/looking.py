"""A command's own look at the hosts that the watcher has not seen lately."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from filelock import FileLock, Timeout

from fleet.model import Host, Observation
from fleet.ops.parallel import on_each
from fleet.ops.survey import FRESH_SECONDS
from fleet.store.fleets import Store

_SILENT_SECONDS, _RETRY_SECONDS = 5.0, 30.0


def patience(hosts: int) -> float:
    """In seconds, for one of so many logins at once."""
    return _SILENT_SECONDS + 0.1 * hosts


def unseen_hosts(store: Store, is_watched: bool) -> list[Host]:
    """A host that the watcher keeps trying in vain is not waited for."""
    placed, since = store.placed_nodes(), time.time() - FRESH_SECONDS
    seen = {name: store.seen_on(name) for name in placed}
    old = {name for name, one in seen.items() if one.at < since - _RETRY_SECONDS * bool(is_watched and one.error)}
    return [host for host in store.hosts.all() if host.name in old]


def look(store: Store, hosts: Sequence[Host]) -> None:
    def observe(host: Host) -> None:
        from fleet.ops.machine import Machine

        with Machine(store, host, patience(len(hosts))) as machine:
            machine.observe()

    for host, outcome in zip(hosts, on_each(hosts, observe, _SILENT_SECONDS + 0.02 * len(hosts)), strict=True):
        if outcome:
            store.record(Observation(name=host.name, at=time.time(), error=str(outcome)))


@contextlib.contextmanager
def right_of_way(store: Store) -> Iterator[bool]:
    """While a command has it, a new watcher waits with its own logins. Yields whether it could be had."""
    lock = FileLock(store.paths.runtime_file("look.lock"))
    with contextlib.suppress(Timeout, OSError):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()
