"""Makes an incident of each crash, and of each alert once it has lasted and once it is over."""

import time
from collections import defaultdict
from collections.abc import Iterator

from fleet import units
from fleet.ops.survey import Surveyed, survey
from fleet.plan import alerts
from fleet.plan.alerts import Alert
from fleet.store.fleets import Store
from fleet_node.contract.status import NodeStatus

_OVER = {"lost": "answers again", "isolated": "hears its peers again", "heat": "has cooled", "disk": "has room again"}
_CLEAR_SECONDS = 60
"""So that a fault which comes and goes is told once."""


class Alarms:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[tuple[str, str], tuple[float, float]] = {}
        """By kind and subject: when it was first and last seen."""
        self._raised: set[tuple[str, str]] = set()
        self._statuses: dict[str, NodeStatus] = {}
        self._restarts: dict[str, list[float]] = defaultdict(list)

    def check(self) -> None:
        store, now, fleet = self._store, time.monotonic(), self._store.fleet()
        hosts = [one for one in survey(store) if one.nodes and not one.host.leaving]
        found = list(alerts.of_fleet(fleet, store.usd_spent(time.time()))) if hosts else []
        for one in hosts:
            found += alerts.of_host(fleet, one.host, one.nodes, one.seen, one.vitals, one.possible_peers)
            found += self._count_restarts(one, now)
        for alert in found:
            since, _ = self._seen.get(key := (alert.kind, alert.subject), (now, now))
            self._seen[key] = since, now
            if key not in self._raised and now - since >= alerts.HOLD_SECONDS[alert.kind]:
                self._raised.add(key)
                store.add_incident(f"{alert.subject}: {alert.text}")
        answering = [one for one in hosts if not one.seen.error]
        heard = {name for one in answering for name in (one.host.name, *(node.name for node in one.nodes))}
        for (kind, subject), (_, last) in list(self._seen.items()):
            if now - last > _CLEAR_SECONDS:
                if (kind, subject) in self._raised and subject in heard and kind in _OVER:
                    store.add_incident(f"{subject} {_OVER[kind]}")
                self._raised.discard((kind, subject))
                del self._seen[kind, subject]

    def _count_restarts(self, one: Surveyed, now: float) -> Iterator[Alert]:
        """Only the runtime's: a node that fleet starts begins to count anew."""
        for node in one.nodes:
            lately = self._restarts[node.name] = [t for t in self._restarts[node.name] if now - t < alerts.LOOP_SECONDS]
            if status := one.seen.of(node):
                last, self._statuses[node.name] = self._statuses.get(node.name), status
                if last and last.generation == status.generation and status.starts > last.starts:
                    lately.append(now)
                    if len(lately) < alerts.LOOP_RESTARTS:
                        what = f"failed ({last.error})" if last.error else "died"
                        what = (status.program and status.program.last_end) or what
                        self._store.add_incident(f"{node.name} on {one.host.name} {what}, and was started again")
            if len(lately) >= alerts.LOOP_RESTARTS:
                within = units.duration(alerts.LOOP_SECONDS)
                yield Alert("loop", node.name, f"it restarted {len(lately)} times in {within}; see `fleet logs`")
