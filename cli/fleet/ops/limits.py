"""Turns a limit that has been reached into a change of the wanted fleet. `converge` does the rest."""

from fleet import units
from fleet.model import Host
from fleet.plan import money
from fleet.store.fleets import Store


class Limits:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_update: dict[str, tuple[int, float]] = {}

    def enforce(self, now: float, awake_seconds: float) -> None:
        """`awake_seconds` stands still while this machine sleeps, when nothing is seen of the hosts."""
        store = self._store
        with store.transaction():
            fleet, hosts = store.fleet(), store.hosts.all()
            reason = money.limit_reached(fleet, store.rentals(), store.usd_spent(now), now)
            if reason and fleet.active:
                store.fleets.put(fleet.but(active=False))
                store.add_notice(f"the fleet reached {reason}, so it was saved and brought down")
            for host in hosts:
                if reason:
                    self._dismiss(host, now)
                elif host.rental and self._is_idle(host, bool(fleet.provider_problem), awake_seconds):
                    store.add_notice(f"{host.name} made no update for {units.duration(money.IDLE_SECONDS)}: released")
                    self._dismiss(host, now)

    def _dismiss(self, host: Host, now: float) -> None:
        if host.rental and host.save_until is None:
            self._store.hosts.set(host.name, leaving=True, save_until=now + money.SAVE_SECONDS)
        elif not host.leaving:
            self._store.hosts.set(host.name, leaving=True)

    def _is_idle(self, host: Host, is_offline: bool, awake_seconds: float) -> bool:
        assert host.rental
        seen = self._store.seen_on(host.name)
        updates, since = self._last_update.get(host.rental.intent, (-1, awake_seconds))
        now_updates = sum(status.progress.updates for status in seen.nodes.values()) if seen.nodes else updates
        # While the provider cannot be reached either, it is this machine's network that is down.
        if now_updates != updates or is_offline or (host.state == "pending" and not host.leaving):
            since = awake_seconds
        self._last_update[host.rental.intent] = (now_updates, since)
        return host.save_until is None and awake_seconds - since >= money.IDLE_SECONDS
