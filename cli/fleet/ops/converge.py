"""Makes the hosts match the fleet that the store says is wanted. It alone rents, releases and places.

Each host moves in a thread of its own. The store is read again all the while, so a `down` or a limit takes effect in
the middle of an `up`.
"""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from filelock import FileLock, Timeout

from fleet.errors import Cancelled, FleetError
from fleet.model import Host, Offer
from fleet.ops.bring_up import BringUp
from fleet.ops.parallel import Report, in_background
from fleet.ops.rentals import Rentals
from fleet.ops.wind_down import wind_down
from fleet.plan import money
from fleet.store.fleets import Store


def lock(store: Store) -> FileLock:
    return FileLock(store.paths.runtime_file("lock"))


@contextlib.contextmanager
def locked(store: Store, report: Report) -> Iterator[None]:
    fleet_lock = lock(store)
    try:
        fleet_lock.acquire(timeout=2)
    except Timeout:
        report(store.name, "waiting for another command, or the watcher, to finish with this fleet")
        fleet_lock.acquire()
    try:
        yield
    finally:
        fleet_lock.release()


class Converge:
    """The caller holds the fleet's lock."""

    def __init__(self, store: Store, report: Report) -> None:
        self._store, self._report = store, report
        self.rentals = Rentals(store)
        self.problems: dict[str, str] = {}
        self._moving: dict[str, Future[None]] = {}
        self._coming: dict[str, BringUp] = {}
        self._tried: set[tuple[str, bool]] = set()

    def run(self, rent: Sequence[Offer] = ()) -> None:
        with contextlib.suppress(FleetError):  # the store keeps the reason, and owned hosts need no provider
            self.rentals.refresh()
        # Those that leave go first: it frees their identities, and keeps the bill within the confirmed price.
        self._move_hosts(only_leaving=True)
        if rent:
            self._moving["renting"] = in_background(lambda: self.rentals.rent_all(rent, self._report))
        self._move_hosts(only_leaving=False)

    def _move_hosts(self, only_leaving: bool) -> None:
        while True:
            self._collect()
            hosts = {host.name: host for host in self._store.hosts.all()}
            for name, coming in self._coming.items():
                if name not in hosts or hosts[name].leaving:
                    coming.cancel()
            for host in hosts.values():
                is_due = host.leaving or (host.state == "pending" and not only_leaving)
                if is_due and host.name not in self._moving and (host.name, host.leaving) not in self._tried:
                    self._tried.add((host.name, host.leaving))
                    self._moving[host.name] = self._begin(host)
            if not self._moving:
                return
            wait(self._moving.values(), timeout=0.25, return_when=FIRST_COMPLETED)

    def _begin(self, host: Host) -> Future[None]:
        say = functools.partial(self._report, host.name)
        if host.leaving:
            return in_background(lambda: wind_down(self._store, self.rentals, host, say))
        self._coming[host.name] = BringUp(self._store, self.rentals, host.name, say)
        return in_background(self._coming[host.name].run)

    def _collect(self) -> None:
        for name in [name for name, future in self._moving.items() if future.done()]:
            error, was_coming = self._moving.pop(name).exception(), self._coming.pop(name, None) is not None
            host = self._store.hosts.get(name)
            if isinstance(error, Cancelled) or (was_coming and (host is None or host.leaving)):
                continue
            if error:
                self._fail(name, host, str(error) if isinstance(error, FleetError) else f"unexpected {error!r}")
            elif was_coming:
                self._store.hosts.set(name, state="ready", has_trained=True, problem=None)
                self._report(name, "ready")

    def _fail(self, name: str, host: Host | None, problem: str) -> None:
        self.problems[name] = "; ".join(filter(None, [self.problems.get(name), problem]))
        self._report(name, "failed")
        self._store.hosts.set(name, state="failed", problem=problem)
        if host and host.rental and not host.has_trained and not host.leaving:
            # Nodes may have trained on it for a while, if they resumed or another node was the one that failed.
            has_work = any(status.last_step_at for status in self._store.seen_on(name).nodes.values())
            self._store.hosts.set(name, leaving=True, save_until=time.time() + money.SAVE_SECONDS * has_work)
            self._store.add_notice(f"{name} did not come up, so fleet releases it: {problem}")
