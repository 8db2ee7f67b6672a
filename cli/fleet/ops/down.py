"""`fleet down`: store that the hosts are no longer wanted, then converge."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.errors import FleetError, StillBilling
from fleet.model import Host
from fleet.ops import watcher
from fleet.ops.converge import Converge, locked
from fleet.ops.parallel import Report
from fleet.settings import Settings
from fleet.store.fleets import Store


@dataclass(frozen=True)
class Departure:
    left: list[str]
    remaining: list[Host]
    """Hosts that should have left and have not, each with its problem."""
    notices: list[str]

    def require_all_gone(self) -> None:
        lines = [
            f"{one.name} (rental {one.rental.id or 'without an id'}) may still be billing: {one.problem}"
            if one.rental
            else f"{one.name}: {one.problem}"
            for one in self.remaining
        ]
        if lines:
            raise (StillBilling if any(one.rental for one in self.remaining) else FleetError)("\n".join(lines))


def down(store: Store, names: Sequence[str], discard: bool, forget: bool, report: Report) -> Departure:
    """Without names, the whole fleet."""
    old_notices = store.fleet().notices
    dismissed = _dismiss(store, names, discard)  # before the lock, so that an `up` in progress gives way
    with locked(store, report):
        # That `up` may have added hosts, or put back an owned one. A rental's name may by now be another's.
        owned = [host.name for host in store.hosts.all() if host.name in names and not host.rental]
        if owned or not names:
            dismissed |= _dismiss(store, owned, discard)
        converge = Converge(store, report)
        converge.shrink()
        if forget:
            for host in store.hosts.all():
                is_unlisted = converge.rentals.absences.get(host.name) in ("other-account", "untagged-twin")
                if host.name in dismissed and (is_unlisted or not host.rental):
                    store.end_rental(host.name, time.time())
                    store.add_notice(f"{host.name} was forgotten without being seen to stop")
        remaining = [host for host in store.hosts.all() if host.leaving]
        if not store.hosts.all():
            watcher.await_end(store)
    notices = [notice for notice in store.fleet().notices if notice not in old_notices]
    return Departure(sorted(dismissed - {host.name for host in remaining}), remaining, notices)


def _dismiss(store: Store, names: Sequence[str], discard: bool) -> set[str]:
    with store.transaction():
        fleet, hosts = store.fleet(), store.hosts.all()
        chosen = [host for host in hosts if not names or host.name in names]
        if all(host in chosen or (host.leaving and not host.to_be_replaced) for host in hosts):
            store.fleets.put(fleet.but(active=False, gpus_to_replace=0, vacancy=None))
        else:
            settings = _without(fleet.settings, [host for host in chosen if not host.leaving])
            gone = sum(host.gpus for host in chosen if host.rental and not host.leaving)
            vacancy = None if any(host.rental and host.leaving for host in chosen) else fleet.vacancy
            store.fleets.put(
                fleet.but(settings=settings, rented_gpus=max(0, fleet.rented_gpus - gone), vacancy=vacancy)
            )
        for host in chosen:
            save_until = 0.0 if discard else host.save_until
            store.hosts.set(host.name, leaving=True, save_until=save_until, to_be_replaced=False)
    return {host.name for host in chosen}


def _without(settings: Settings, hosts: Sequence[Host]) -> Settings:
    """So that a later `up` does not bring these hosts back."""
    names = {host.name for host in hosts}
    kept = tuple(name for name in settings.host if name not in names)
    dropped = {"local"} & names | (set() if kept else {"ssh"})
    cpu_nodes = sum(host.share.cpu_nodes for host in hosts if host.share)
    if settings.gpus is None and any(host.rental for host in hosts):  # a market without --gpus means one rental
        dropped |= {"any", *settings.markets}
    return settings.but(
        host=kept,
        logins={name: login for name, login in settings.logins.items() if name in kept},
        provider=tuple(name for name in settings.provider if name not in dropped),
        gpus=settings.gpus and max(0, settings.gpus - sum(host.gpus for host in hosts)),
        nodes=settings.nodes and max(0, settings.nodes - cpu_nodes),
    )
