"""Makes the hosts match the fleet that the store says is wanted. It alone rents, releases and places.

Each host moves in a thread of its own. The store is read again all the while, so a `down` or a limit takes effect in
the middle of an `up`.
"""

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from filelock import FileLock, Timeout

from fleet.errors import Cancelled, FleetError
from fleet.market import Offer
from fleet.model import Host
from fleet.ops import rejection
from fleet.ops.bring_up import BringUp
from fleet.ops.parallel import Report, in_background
from fleet.ops.rentals import Rentals
from fleet.ops.renting import Renting
from fleet.ops.wind_down import WindDown, may_discard
from fleet.store.fleets import Store

_RENTING = "renting"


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


def move_of(host: Host) -> Hashable:
    """It changes when there is something new to try with the host."""
    return host.rental.intent if host.rental else host.name, host.leaving, may_discard(host), host.repairs


class Converge:
    """The caller holds the fleet's lock."""

    def __init__(self, store: Store, report: Report) -> None:
        self._store, self._report = store, report
        self.rentals = Rentals(store)
        self.problems: dict[str, str] = {}
        self.came_up: dict[str, Host] = {}
        self._renting = Renting(store, self.rentals, report)
        self._moving: dict[str, Future[None]] = {}
        self._coming: dict[str, BringUp] = {}
        self._tried: set[Hashable] = set()

    def shrink(self) -> None:
        self.rentals.refresh_all()  # the store keeps the reason of a failure, and owned hosts need no provider
        self._move_hosts(only_leaving=True)

    def run(self, rent: Sequence[Offer] = ()) -> None:
        self.shrink()  # first: it frees identities, and keeps the bill within the confirmed price
        if rent:
            self._moving[_RENTING] = in_background(lambda: self._renting.rent_plan(rent))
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
                if is_due and host.name not in self._moving and (move := move_of(host)) not in self._tried:
                    self._tried.add(move)
                    self._moving[host.name] = self._begin(host)
            if not only_leaving and _RENTING not in self._moving and self._store.fleet().gpus_to_replace:
                self._moving[_RENTING] = in_background(self._renting.replace)
            if not self._moving:
                return
            wait(self._moving.values(), timeout=0.25, return_when=FIRST_COMPLETED)

    def _begin(self, host: Host) -> Future[None]:
        say = functools.partial(self._report, host.name)
        if host.leaving:
            return in_background(WindDown(self._store, self.rentals, host, say).run)
        self._coming[host.name] = BringUp(self._store, self.rentals, host.name, say)
        return in_background(self._coming[host.name].run)

    def _collect(self) -> None:
        for name in [name for name, future in self._moving.items() if future.done()]:
            error, was_coming = self._moving.pop(name).exception(), self._coming.pop(name, None) is not None
            host = self._store.hosts.get(name)
            if isinstance(error, Cancelled) or (was_coming and (host is None or host.leaving)):
                continue
            if error:
                self._fail(name, host, error)
            elif was_coming and host:
                self._store.hosts.set(name, state="ready", has_trained=True, problem=None, restarts=())
                if host.repairs.count:
                    self._store.add_incident(f"{name} trains again")
                self.came_up[name] = host
                self._report(name, "ready")

    def _fail(self, name: str, host: Host | None, error: BaseException) -> None:
        problem = str(error) if isinstance(error, FleetError) else f"unexpected {error!r}"
        self._report(name, "failed")
        if host and host.rental and not host.has_trained and not host.leaving:
            rejection.reject(self._store, host, problem, rejection.cause_of(error))
            return
        self.problems[name] = "; ".join(filter(None, [self.problems.get(name), problem]))
        self._store.hosts.set(name, state="failed", problem=problem, restarts=())
        if name == _RENTING and problem not in self._store.fleet().notices:
            self._store.add_notice(problem)
        elif host and host.repairs.count and not host.leaving and problem != host.problem:
            self._store.add_incident(f"{name} could not be repaired: {problem}")
