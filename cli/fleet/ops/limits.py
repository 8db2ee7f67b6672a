"""Turns a limit that has been reached into a change of the wanted fleet. `converge` does the rest."""

import contextlib

from fleet import units
from fleet.errors import FleetError
from fleet.model import Host
from fleet.ops import accounts
from fleet.plan import money
from fleet.store.fleets import Store


class Limits:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_update: dict[str, tuple[float, float]] = {}

    def enforce(self, now: float, awake_seconds: float) -> None:
        """`awake_seconds` stands still while this machine sleeps, when nothing is seen of the hosts."""
        store = self._store
        with store.transaction():
            fleet, hosts = store.fleet(), store.hosts.all()
            finished = [host for host in hosts if fleet.settings.steps and self._has_finished(host)]
            reason = money.limit_reached(fleet, store.is_renting(), store.usd_spent(now), now)
            is_done = all(host in finished or host.leaving or self._is_empty(host) for host in hosts)
            if finished and is_done and not fleet.vacancy:
                reason = reason or f"its {fleet.settings.steps} steps (--steps)"
            if reason and fleet.active:
                store.fleets.put(fleet.but(active=False, vacancy=None))
                store.add_notice(f"the fleet reached {reason}, so it was saved and brought down")
            for host in hosts:
                if reason:
                    self._dismiss(host, now)
                elif host in finished:
                    self._dismiss(host, now, "has finished its steps")
                elif host.rental and self._is_idle(host, host.provider in fleet.provider_problems, awake_seconds):
                    sign = "progress" if (stalls := self._stalls(host)) else "update"
                    self._dismiss(host, now, f"made no {sign} for {units.duration(money.idle_seconds(stalls))}")

    def check_balances(self, now: float) -> None:
        """A balance that cannot be read is not a low one."""
        store = self._store
        for name in {rental.offer.provider for rental in store.rentals()}:
            with contextlib.suppress(FleetError):
                provider = accounts.connect(name)
                if money.is_low(balance := provider.balance_usd(), accounts.usd_per_hour(name, provider)):
                    with store.transaction():
                        for host in store.hosts.all():
                            if host.rental and (host.provider, host.rental.account) == (name, provider.account):
                                self._dismiss(host, now, f"is on a balance that is down to {units.usd(balance)}")

    def _dismiss(self, host: Host, now: float, why: str | None = None) -> None:
        """What a limit releases is not replaced."""
        store = self._store
        if host.rental and not host.leaving:
            store.fleets.update(store.name, lambda fleet: fleet.but(rented_gpus=max(0, fleet.rented_gpus - host.gpus)))
        if not host.leaving or (host.rental and host.save_until is None):
            store.hosts.set(host.name, leaving=True, save_until=now + money.SAVE_SECONDS if host.rental else None)
            if why:
                store.add_notice(f"{host.name} {why}, so it was saved and {'released' if host.rental else 'stopped'}")

    def _stalls(self, host: Host) -> list[float | None]:
        return [node.copy_spec.stall_seconds for node in self._store.nodes_on(host.name) if node.copy_spec]

    def _is_empty(self, host: Host) -> bool:
        return host.state == "failed" and not self._store.nodes_on(host.name)

    def _has_finished(self, host: Host) -> bool:
        if host.leaving or host.state != "ready":
            return False
        seen, nodes = self._store.seen_on(host.name), self._store.nodes_on(host.name)
        return bool(nodes) and all(seen.health(node) == "finished" for node in nodes)

    def _is_idle(self, host: Host, is_offline: bool, awake_seconds: float) -> bool:
        assert host.rental
        seen = self._store.seen_on(host.name)
        updates, since = self._last_update.get(host.rental.intent, (-1, awake_seconds))
        # A node that is sitting the judge's exam makes no update, and is not idle.
        signs = [
            s.program.advances if s.program else s.progress.updates + (s.examined_at or 0) for s in seen.nodes.values()
        ]
        now_updates = sum(signs) if signs else updates
        is_coming_up = host.state == "pending" and not host.leaving and not host.repairs.count
        # While the provider cannot be reached either, it is this machine's network that is down.
        if now_updates != updates or is_offline or is_coming_up:
            since = awake_seconds
        self._last_update[host.rental.intent] = (now_updates, since)
        if seen.error and not host.leaving:  # nothing is known of its nodes, and healing will replace it
            return False
        return host.save_until is None and awake_seconds - since >= money.idle_seconds(self._stalls(host))
