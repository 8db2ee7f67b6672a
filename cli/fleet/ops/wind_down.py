"""Takes one host out of a fleet: stop, save, and only then release."""

import time
from collections.abc import Callable

from fleet.errors import FleetError, HostError, Unreachable
from fleet.model import Host
from fleet.ops.machine import Machine
from fleet.ops.placement import evict
from fleet.ops.rentals import Rentals
from fleet.store.fleets import Store

_TRIES = 3
_PAUSE_SECONDS = 3


def wind_down(store: Store, rentals: Rentals, host: Host, say: Callable[[str], None]) -> None:
    may_discard = host.save_until is not None and time.time() >= host.save_until
    try:
        _empty(store, host, may_discard, say)
    except FleetError as error:
        if not host.rental:
            remedy = "--forget if it is off for good" + ("" if isinstance(error, Unreachable) else ", or --discard")
            raise FleetError(f"its nodes were not stopped and saved: {error}; try again, or use {remedy}") from error
        # Nothing can be saved from a rental that does not answer, so only a limit's grace is waited out.
        is_lost = isinstance(error, Unreachable) and host.save_until is None
        if not (may_discard or is_lost):
            raise FleetError(f"it was kept, because it could not be saved: {error}; --discard releases it") from error
        for node in store.nodes_on(host.name):
            assert node.placement
            step = store.saved_step(node.placement.spec.run.id) or 0
            store.add_notice(f"{host.name} could not be saved ({error}); {node.name} loses what followed step {step}")
    if host.rental:
        say("releasing")
        rentals.release(host.name)
    else:
        store.remove_host(host.name)
    say("released" if host.rental else "stopped")


def _empty(store: Store, host: Host, may_discard: bool, say: Callable[[str], None]) -> None:
    """Raises Unreachable only if no login succeeded."""
    failure: FleetError | None = None
    for attempt in range(_TRIES if host.rental else 1):
        if not store.nodes_on(host.name):
            return
        time.sleep(_PAUSE_SECONDS * bool(attempt))
        try:
            machine = Machine(store, host)
        except Unreachable as error:
            failure = failure or error
            continue
        with machine:
            for node in machine.nodes():
                say(f"stopping and saving {node.name}")
                try:
                    evict(machine, node, may_discard)
                except FleetError as error:  # the other nodes can still be saved
                    failure = HostError(str(error))
    if failure and store.nodes_on(host.name):
        raise failure
