"""Takes one host out of a fleet: stop, save, and only then release."""

import time
from collections.abc import Callable
from concurrent.futures import wait

from fleet import units
from fleet.errors import FleetError, HostError, TurnedAway, Unreachable
from fleet.model import Host
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.ops.placement import describe_loss, evict
from fleet.ops.rentals import Rentals
from fleet.plan import money
from fleet.store.fleets import Store

_TRIES = 3
_PAUSE_SECONDS = 3


def may_discard(host: Host) -> bool:
    return host.save_until is not None and time.time() >= host.save_until


class WindDown:
    def __init__(self, store: Store, rentals: Rentals, host: Host, say: Callable[[str], None]) -> None:
        self._store, self._rentals, self._host, self._say = store, rentals, host, say
        self._machine: Machine | None = None
        self._is_out_of_time = False

    def run(self) -> None:
        store, host = self._store, self._host
        try:
            if store.nodes_on(host.name):
                self._empty_in_time()
        except FleetError as error:
            self._judge(error)
        if host.rental:
            self._say("releasing")
            self._rentals.release(host.rental)
        else:
            store.remove_host(host.name)
        self._say("released" if host.rental else "stopped")

    def _judge(self, error: FleetError) -> None:
        """Raises unless the host is to go without having been saved."""
        store, host = self._store, self._store.hosts.get(self._host.name) or self._host
        if not host.rental:
            remedy = "--forget if it is off for good" + ("" if isinstance(error, Unreachable) else ", or --discard")
            raise FleetError(f"its nodes were not stopped and saved: {error}; try again, or use {remedy}") from error
        # Nothing can be saved from a rental that does not answer, so only a limit's grace is waited out.
        is_only_busy = isinstance(error, TurnedAway) and host.rental.trouble != "stopped"
        is_lost = isinstance(error, Unreachable) and not is_only_busy and host.save_until is None
        if not (may_discard(host) or is_lost):
            raise FleetError(f"it was kept, because it could not be saved: {error}; --discard releases it") from error
        for node in store.nodes_on(host.name):
            store.add_notice(describe_loss(store, node, error))

    def _empty_in_time(self) -> None:
        """A host that sends its checkpoint ever so slowly must not outlast a limit."""
        began, emptying = time.time(), in_background(self._empty)
        while not wait([emptying], timeout=0.25).done:
            host = self._store.hosts.get(self._host.name)
            if host and host.rental and host.save_until is not None:
                until = host.save_until if host.save_until > began else began + money.SAVE_SECONDS
                if time.time() >= until:
                    self._is_out_of_time = True
                    if self._machine:
                        self._machine.link.close()
                    raise HostError(f"saving took more than {units.duration(money.SAVE_SECONDS)}")
        emptying.result()

    def _empty(self) -> None:
        """Raises Unreachable only if no login succeeded."""
        store, host = self._store, self._host
        failure: FleetError | None = None
        for attempt in range(_TRIES if host.rental else 1):
            if not store.nodes_on(host.name) or self._is_out_of_time:
                return
            time.sleep(_PAUSE_SECONDS * bool(attempt))
            try:
                self._machine = Machine(store, host)
            except Unreachable as error:
                failure = failure or error
                continue
            with self._machine as machine:
                for node in machine.nodes():
                    self._say(f"stopping and saving {node.name}")
                    try:
                        evict(machine, node, may_discard(host))
                    except FleetError as error:  # the other nodes can still be saved
                        failure = HostError(str(error))
        if failure and store.nodes_on(host.name):
            raise failure
